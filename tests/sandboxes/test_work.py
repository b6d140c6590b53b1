"""Ordinary work on repositories: builds, ignored files, installed packages, set-ups, git and large files."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from support import containers, needs
from support.cli import wait_until
from support.inprocess import in_own_folder, run_command  # noqa: F401
from support.suites import write_files

IMAGE = f'image = "{containers.DEBIAN}"\n'
EVERYWHERE = pytest.mark.parametrize("place", ["", IMAGE], ids=["bubblewrap", "docker"])


def trial(command, files, check=None, toml="", **settings):
    if "image" in toml:
        containers.need()
    toml += f'[[grade]]\ntype = "command"\nrun = {json.dumps(check)}\n' if check else ""
    write_files("suite/t", {"prompt.md": "Do it.", "task.toml": toml} | files)
    run = run_command("suite", command, retries=0, **settings)
    return run, run.trials[0]


def git(*words):
    line = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *words]
    return subprocess.check_output(line, cwd="suite/t/input", text=True).strip()


@pytest.mark.parametrize("set_up", ["", 'set_up = "make out"\n'], ids=["plain", "built-by-set-up"])
@pytest.mark.parametrize(("last", "status"), [("good", "passed"), ("bad", "failed")])
def test_make_rebuilds_what_the_agent_changed_after_its_last_build(set_up, last, status):
    needs.program("make")
    files = {"input/Makefile": "out: a.txt\n\tcp a.txt out\n", "input/a.txt": "old\n"}
    first = "bad" if last == "good" else "good"
    command = f"echo {first} > a.txt; make; sleep 0.02; echo {last} > a.txt"
    assert trial(command, files, "make && grep good out", set_up)[1].status == status


def test_hidden_tests_are_newer_than_a_product_dated_in_the_future():
    files = {"input/a": "", "tests/check": "x"}
    assert trial("touch -d '+1 day' product", files, "test check -nt product")[1].status == "passed"


def test_a_shipped_file_counts_whatever_gitignore_says_and_a_by_product_is_no_stray():
    both = {".gitignore": "lib/\n*.log\n", "lib/keep.py": "k"}
    files = {f"{side}/{name}": text for side in ("input", "expected") for name, text in both.items()}
    files |= {"input/lib/a.py": "old\n", "expected/lib/a.py": "new\n"}
    assert trial("echo new > lib/a.py; touch run.log lib/new.py", files)[1].changed == ("lib/a.py",)
    assert trial("echo new > lib/a.py; touch run.log", files)[1].status == "passed"
    assert trial("echo new > lib/a.py; rm lib/keep.py", files)[1].findings == ("files: missing: lib/keep.py",)


def test_a_lost_executable_bit_fails():
    task = write_files("suite/t", {"input/run.sh": "a\n", "expected/run.sh": "b\n"})
    for side in ("input", "expected"):
        (task / side / "run.sh").chmod(0o755)
    assert trial("echo b > run.sh", {})[1].status == "passed"
    assert trial("echo b > new; mv new run.sh", {})[1].status == "failed"


@pytest.mark.parametrize(
    ("bulk", "named"),
    [
        ("mkdir -p app/node_modules/x; cd app/node_modules/x; seq 30 | xargs touch", "app/node_modules"),
        ("echo out > .gitignore; mkdir out; cd out; seq 30 | xargs touch", "out"),
        ("mkdir -p app/samples; cd app/samples; seq 30 | xargs touch", "app/samples"),
        ("head -c 3000000 /dev/zero > app/model.bin", "app/model.bin"),
    ],
)
def test_bulk_is_left_out_by_name_and_never_takes_the_edits_with_it(bulk, named):
    command = f"seq 400000 > a.txt; mkdir app; echo new > app/main.py; {bulk}"
    check = f"grep 400000 a.txt && grep new app/main.py && test ! -e {named}"
    run, row = trial(command, {"input/a.txt": "a"}, check, "sizes = { changed_files = 20, changes_mb = 1 }\n")
    assert row.status == "passed" and row.caveats[0].endswith(f" 20 files: {named}.")
    assert b"+new" in run.patch("t", row.variant)


def test_what_was_left_out_is_still_a_stray():
    files = {"input/a": "a", "expected/a": "b\n"}
    row = trial("echo b > a; mkdir x; cd x; seq 9 | xargs touch", files, toml="sizes = { changed_files = 5 }\n")[1]
    assert row.findings == ("files: stray: x",)


def test_pipes_and_unusual_caches_are_named():
    work = "mkdir __pycache__ .tox; touch __pycache__/a.pyc .tox/a; mkfifo pipe"
    row = trial(work, {"input/a": "a"}, "test ! -e pipe")[1]
    assert row.status == "passed" and row.changed == ()
    cache, pipe = row.caveats
    assert cache.startswith(".tox is a cache") and pipe.endswith(": pipe.")


@EVERYWHERE
def test_what_set_up_and_installs_wrote_is_the_starting_state_and_reaches_the_grader(place):
    toml = place + 'set_up = "mkdir -p .venv/bin __pycache__; touch .venv/bin/python __pycache__/a; echo 1 > made"\n'
    toml += 'install = [{ source = "notes.md", target = "AGENTS.md" }]\n'
    files, check = (
        {"input/a": "a", "notes.md": "notes"},
        "test -e .venv/bin/python && grep notes AGENTS.md && grep 2 made",
    )
    idle = trial("true", files, check, toml)[1]
    assert (idle.cause, idle.changed, idle.caveats) == ("no_edit", (), ())
    run, row = trial("echo 2 > made", files, check, toml)
    assert row.status == "passed" and run.patch("t", row.variant).endswith(b"-1\n+2\n")


def test_a_reference_may_hold_what_set_up_wrote():
    files = {"input/a": "a", "expected/a": "b\n", "expected/made": "1\n"}
    row = trial("echo b > a", files, toml='set_up = "echo 1 > made"\n')[1]
    assert (row.status, row.changed) == ("passed", ("a",))


def test_a_reference_may_lack_a_folder_that_set_up_removed():
    files = {"input/a": "a", "input/old/deep/b": "b", "expected/a": "b\n"}
    assert trial("echo b > a", files, toml='set_up = "rm -r old"\n')[1].status == "passed"


@EVERYWHERE
def test_a_repository_in_the_input_has_its_past_and_none_of_its_future(place):
    def commit(text):
        write_files("suite/t/input", {"a.txt": f"{text}\n"})
        git("add", "-A"), git("commit", "-qm", text), git("tag", f"tag-{text}")
        return git("rev-parse", "HEAD")

    write_files("suite/t/input", {"a.txt": ""})
    git("init", "-q")
    commit("good")
    start, future = commit("bad"), commit("future")
    git("checkout", "-q", "-b", "work", start)
    looks = 'test "$(git tag | xargs) $(git branch --show-current)" = "tag-bad tag-good work"'
    command = f'{looks} && test -z "$(git status -s)" && ! git cat-file -e {future} && git show HEAD~:a.txt > a.txt'
    check = 'test "$(git diff --numstat HEAD | xargs)" = "1 1 a.txt" && git diff --quiet HEAD~'
    row = trial(f"{command} && git commit -qam mine", {}, check, place)[1]
    assert row.status == "passed" and "commits and checkouts were left out" in row.caveats[0]
    assert git("rev-parse", "HEAD") == start and not git("status", "-s")


@EVERYWHERE
def test_a_grader_can_ask_git_what_changed(place):
    check = 'test "$(git diff --numstat HEAD | xargs)" = "500 0 a.txt"'
    assert trial("seq 500 >> a.txt", {"input/a.txt": "a\n"}, check, place + "git = true\n")[1].status == "passed"


def test_a_grader_whose_container_is_killed_is_an_error(proctor):
    containers.need()
    proctor.env["DOCKER_HOST"] = os.environ["DOCKER_HOST"]
    toml = IMAGE + '[[grade]]\ntype = "command"\nrun = "touch /began; sleep 100"\n'
    write_files("suite/t", {"prompt.md": "Do it.", "task.toml": toml})

    def grading():
        run = json.loads(Path("out/manifest.json").read_bytes())["id"]
        names = containers.docker("ps", "-q", "--filter", f"label=proctor.run={run}").split()
        began = ["docker", "exec", *names[:1], "test", "-e", "/began"]
        return names and not subprocess.run(began, capture_output=True).returncode and names[0]

    with proctor.start("run", "suite", "--agent", "noop", "--out", "out", "--retries", 0) as process:
        wait_until(Path("out/history.jsonl").exists)
        containers.docker("kill", wait_until(grading))
        process.communicate()
    assert "the container ended" in proctor.report()["trials"][0]["error"]


PEAK = """
import json, proctor, sys, tracemalloc
proctor.run("suite", agent="noop", tasks="small")
tracemalloc.start()
run = proctor.run("suite", agent="command", command=sys.argv[1], tasks="t", out="run")
print(json.dumps([run.trials[0].status, tracemalloc.get_traced_memory()[1]]))
"""


@EVERYWHERE
def test_a_large_file_is_never_held_in_memory_and_is_scrubbed_and_patched(proctor, place):
    containers.need() if place else needs.bubblewrap()
    key, size = "sk-" + "k" * 20, 40 << 20
    toml = place + f'[[grade]]\ntype = "command"\nrun = "test $(wc -c < out.txt) -gt {size} && test -s big"\n'
    for name, data in (("t", bytes(size)), ("small", b"x")):
        write_files(f"suite/{name}", {"prompt.md": "Do it.", "task.toml": toml, "input/big": data, "input/key": key})
    # The key lies across the boundary of two chunks.
    command = f"{{ yes | head -c {size - 5}; cat key; }} > out.txt"
    env = proctor.env | {"OPENAI_API_KEY": key, "DOCKER_HOST": os.environ.get("DOCKER_HOST", "")}
    status, peak = json.loads(subprocess.check_output([sys.executable, "-c", PEAK, command], env=env))
    assert status == "passed" and peak < size // 2
    (stored,), (patch,) = (list(Path("run").rglob(name)) for name in ("changes.tar", "changes.patch"))
    subprocess.run(["git", "apply", patch], check=True)
    with tarfile.open(stored) as archive:
        assert archive.extractfile("after/out.txt").read() == Path("out.txt").read_bytes()
    assert Path("out.txt").read_bytes().endswith(b"y[secret]")
