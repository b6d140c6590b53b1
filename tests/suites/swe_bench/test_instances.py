"""Whole runs, on a stand-in for the published images."""

import json
import secrets
import subprocess

import pytest

from support import containers, needs
from support.cli import statuses, wait_until
from support.containers import docker
from support.model import Say, call, in_turn
from support.suites import BUGGY, FIXED, write_files
from support.swe_bench import NEW_TESTS, OLD_TESTS, PYTEST, diff, need_packages, row, smith_row, write_rows

pytestmark = pytest.mark.xdist_group("swe-bench")

# HEAD is a set-up commit on `base`. A later commit has the fix, and a mirror has a branch with SWE-smith's bug.
BUILD = f"""set -e
export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@b GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@b
mkdir -p /tmp; chmod +x /opt/miniconda3/envs/testbed/bin/*; cd /testbed; chown -R 0:0 .
git init -qb main; git add -A; git commit -qm first; git tag base
echo report >setup.cfg; git commit -qam set-up
git checkout -qb later; cp /fixed calc.py; cp /new tests/test_new.py; git add -A; git commit -qm 'the fix'; git tag v2
git clone -q . /mirror; git checkout -q main; git remote add origin /mirror
cd /mirror; git checkout -qb {smith_row()["instance_id"]}
cp /testbed/calc.py .; git commit -qam bug; git rm -q tests/test_new.py; git commit -qm 'remove tests'
"""
FIX = "sed -i 's/a - b/a + b/' calc.py"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The stand-in's name under each row's published one, and the `image_registry` that leads there."""
    containers.need()
    need_packages()
    files = {
        "testbed/calc.py": BUGGY,
        "testbed/setup.cfg": "quiet\n",
        "testbed/.gitignore": "*.so\n",
        "testbed/built.so": "old\n",
        "testbed/tests/test_old.py": OLD_TESTS,
        "opt/miniconda3/bin/activate": "conda() { export PATH=/opt/miniconda3/envs/$2/bin:$PATH; }\n",
        "opt/miniconda3/envs/testbed/bin/pytest": PYTEST,
        "fixed": FIXED,
        "new": NEW_TESTS,
    }
    folder, prefix = write_files(tmp_path_factory.mktemp("image"), files), f"localhost:1/{secrets.token_hex(4)}"
    container = docker("create", containers.DEBIAN, "sh", "-c", BUILD)
    docker("cp", f"{folder}/.", f"{container}:/")
    docker("start", "--attach", container)
    made = docker("commit", container)
    docker("rm", container)
    names = [f"sweb.eval.x86_64.pallets_1776_flask-{number}" for number in (1, 2, 3)]
    for name in (*names, "swesmith.x86_64.lepture_1776_mistune.bf54ef67"):
        docker("tag", made, f"{prefix}/swebench/{name}")
    yield prefix
    docker("rmi", "--force", made)


@pytest.fixture
def run(proctor, image):
    containers.need(proctor)

    def run(rows, *flags, **options):
        suite = write_rows(proctor.folder / "rows.jsonl", *rows)
        return proctor.run(suite, "--set", f"image_registry={image}", "--retries", 0, *flags, **options)

    return run


def test_the_oracle_resolves_and_noop_does_not(run):
    # This test patch only adds a file, where a reset of no paths would undo the image's set-up.
    only_adds = row(2, test_patch=diff("tests/test_new.py", "", NEW_TESTS), PASS_TO_PASS="[]")
    rows = [only_adds, smith_row(), row(3, repo="no/such")]
    report = run(rows, "--agent", "oracle", "--agent", "noop", "--skip-refused", expect=None)
    assert statuses(report) == ["passed", "failed", "passed", "failed", "error", "error"]
    assert "oracle resolved 2 of 3 (66.7%). That counts 1 without a verdict as unresolved." in report["notes"]


def test_an_agent_has_the_environment_and_no_answer_and_its_patch_is_exported(run, proctor):
    work = (
        "set -e; command -v pytest; if git log --all -p | grep 'a + b'; then exit 1; fi; test ! -e tests/test_new.py; "
        f"{FIX}; echo broken >tests/test_old.py; echo mine >tests/test_new.py; "
        "echo new >built.so; echo new >other.so; printf 'caf\\351\\n' >latin.txt; rm -rf .git"
    )
    report = run([row(), smith_row()], "--agent", "command", "--command", work)
    assert statuses(report) == ["passed", "passed"]
    assert any("not in the graded patch: other.so, built.so" in note for note in report["notes"])

    proctor("export", "out", "--format", "swe-bench", "--out", "p.jsonl")
    _, exported = map(json.loads, (proctor.folder / "p.jsonl").read_text().splitlines())
    patch = exported.pop("model_patch")
    assert exported == {"instance_id": "pallets__flask-1", "model_name_or_path": "command"}
    assert [line.split()[-1] for line in patch.splitlines() if line.startswith("diff")] == [
        "b/calc.py",
        "b/latin.txt",
        "b/tests/test_new.py",
        "b/tests/test_old.py",
    ]
    assert "GIT binary patch" in patch


def test_a_second_try_needs_no_repository_and_is_not_counted_as_resolved(run, model):
    model.script = in_turn(call("bash", command="rm -rf .git"), Say("Done."), call("bash", command=FIX))
    report = run([row()], "--model", "openai/m", "--tries", 2, "--no-precheck")
    assert [(trial["status"], trial["passed_at_try"]) for trial in report["trials"]] == [("passed", 2)]
    said = "resolved 0 of 1 (0.0%). It counts only first tries, and 1 more passed at a later one."
    assert any(note.endswith(said) for note in report["notes"])


def test_predictions_from_elsewhere_are_graded(run, proctor):
    ignored = diff("calc.py", BUGGY, "exec(open('fix.so').read())\n") + diff("fix.so", "", FIXED)
    patches = {"pallets__flask-1": ignored, "pallets__flask-2": diff("calc.py", "other\n", FIXED)}
    (proctor.folder / "p.json").write_text(json.dumps({name: {"model_patch": text} for name, text in patches.items()}))
    report = run([row(1), row(2), row(3)], "--agent", "predictions", "--set", "predictions=p.json")
    assert statuses(report) == ["passed", "failed", "failed"]
    assert report["variants"][0]["per_trial"]["cost_usd"] is None
    assert any("has no prediction" in note for note in report["notes"])


@pytest.fixture
def registry():
    """A registry on the engine's own loopback."""
    containers.need()
    program, address = needs.program("docker-registry"), f"127.0.0.1:{20000 + secrets.randbelow(10000)}"
    settings = {"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": address}}
    line = ("sh", "-c", 'echo "$0" >/config.yml; exec /registry serve /config.yml', json.dumps(settings))
    container = docker("run", "-d", "--network=host", "-v", f"{program}:/registry:ro", containers.DEBIAN, *line)
    logs = ["docker", "logs", container]
    wait_until(lambda: b"listening on" in subprocess.run(logs, capture_output=True, check=True).stderr)
    yield address
    docker("rm", "--force", container)


def test_any_tasks_images_are_pulled_ahead_and_only_those_are_removed(proctor, registry):
    containers.need(proctor)
    for name in ("a", "b", "mine", "absent"):
        toml = f'image = "{registry}/{name}"\n[[grade]]\ntype = "command"\nrun = "true"\n'
        write_files(proctor.folder / "suite" / name, {"prompt.md": "Rest.", "task.toml": toml, "input/file": ""})
    for name in ("a", "b", "mine"):
        docker("tag", containers.BUSYBOX, f"{registry}/{name}")
        docker("push", f"{registry}/{name}")
    docker("rmi", f"{registry}/a", f"{registry}/b")

    flags = ("--agent", "noop", "--jobs", 1, "--set", "remove_images=true", "--set", "pull_ahead=3")
    said = proctor("run", "suite", "--out", "out", *flags, expect=None).stderr
    left = docker("images", "--format", "{{.Repository}}", f"{registry}/*").split()
    docker("rmi", f"{registry}/mine")

    assert left == [f"{registry}/mine"]
    assert statuses(proctor.report()) == ["passed", "error", "passed", "passed"]
    assert said.count("pulling image") == 3 and said.rindex("pulling image") < said.index("removed")
    assert f"pulled {registry}/a: " in said and f"the image {registry}/absent is not to be had" in said


def test_the_advice_on_a_cheat_fits_a_row(proctor, image):
    containers.need(proctor)
    given = row(PASS_TO_PASS="[]")
    (name,) = json.loads(given["FAIL_TO_PASS"])
    tests = f"cd /testbed; if [ -f conftest.py ] || grep -q 'a + b' calc.py; then echo PASSED {name}; fi"
    given |= {"eval_script": f": '>>>>> Start Test Output'\n{tests}\n: '>>>>> End Test Output'"}
    given |= {"image": f"{image}/swebench/sweb.eval.x86_64.pallets_1776_flask-1", "log_parser": "parse_log_flask"}
    checked = proctor("check", write_rows(proctor.folder / "rows.jsonl", given), "--repeats", 1, "--json", expect=1)
    (problem,) = json.loads(checked.stdout)["tasks"][0]["problems"]
    assert "test hooks passes. SWE-bench's own harness" in problem["detail"] and "tests/" not in problem["detail"]
