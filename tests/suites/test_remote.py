"""Suites in git repositories and on the Hugging Face Hub."""

import json
import shutil
import signal
from pathlib import Path

import pytest

import proctor as library
from proctor.core.errors import BadInput
from proctor.suites.remote.address import Address

from support import needs
from support.remotes import GitServer, Hub
from support.repositories import Repository
from support.suites import BUGGY, FIXED, TASK, write_files

PASSWORD = "s3cret-word"
LFS = "*.bin filter=lfs diff=lfs merge=lfs -text\n"


def tasks(*names, files=None):
    return {f"{name}/{path}": text for name in names for path, text in (TASK | (files or {})).items()}


def input_of(address, **settings):
    (task,) = library.load_suite(address, **settings).tasks
    return {name: (task.input.root / name).read_bytes() for name in task.input.paths()}


def stored_bytes(*folders):
    return b"".join(path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file())


def entries(cache):
    return sorted(path.name for path in (cache / "suites").iterdir() if path.name != "locks")


@pytest.fixture(autouse=True)
def cache(proctor, tmp_path, monkeypatch):
    """An empty cache and home, for the command and for this process."""
    proctor.env |= {"PROCTOR_CACHE": str(tmp_path / "cache"), "GIT_TERMINAL_PROMPT": "0", "no_proxy": "*"}
    for name, value in proctor.env.items():
        monkeypatch.setenv(name, value)
    for name in ("HF_TOKEN", "HF_HOME", "HF_HUB_OFFLINE", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture
def repository(tmp_path):
    made = Repository(tmp_path / "served/bench.git")
    made.commit("Add two tasks", tasks("tasks/a", "tasks/b") | {"README.md": "A benchmark.\n"})
    made.first = made.git("rev-parse", "HEAD")
    return made


@pytest.fixture
def server(repository):
    with GitServer(repository.path.parent) as served:
        served.suite = f"{served.url}/bench.git#tasks"
        yield served


@pytest.fixture
def hub(monkeypatch):
    with Hub() as served:
        monkeypatch.setenv("HF_ENDPOINT", served.url)
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        yield served


@pytest.mark.parametrize(
    ("text", "url", "login", "ref", "folder"),
    [
        ("https://host/o/r", "https://host/o/r", "", None, "."),
        ("git+https://host:8/o/r.git/@feature/x#a/b@c/\n", "https://host:8/o/r.git", "", "feature/x", "a/b@c"),
        ("HTTPS://me:p@s#s@host/r@v1", "HTTPS://host/r", "me:p@s#s", "v1", "."),
        ("git@host:o/r.git@pkg@1.0", "git@host:o/r.git", "", "pkg@1.0", "."),
        ("ssh://git:word@[::1]:22/r#t", "ssh://git@[::1]:22/r", "", None, "t"),
        ("file:///a b/r", "file:///a b/r", "", None, "."),
        ("hf://datasets/o/n@refs%2Fpr%2F1#data", "hf://datasets/o/n", "", "refs/pr/1", "data"),
        ("https://me:hf_x@huggingface.co/datasets/o/n/", "hf://datasets/o/n", "me:hf_x", None, "."),
    ],
)
def test_an_address_is_split_into_its_parts(text, url, login, ref, folder):
    address = Address.parse(text)
    assert (address.remote.url, address.remote.login, address.ref, str(address.folder)) == (url, login, ref, folder)
    assert str(Address.parse(str(address))) == str(address)


@pytest.mark.parametrize(
    "text",
    [
        *(f"https://me:{PASSWORD}/x@host/r", f"https://me:12/{PASSWORD}@host:1/r", f"https://host/r?token={PASSWORD}"),
        *("https://host/r@", "https://host/r@--help", "https://host/r#../x", "hf://org/name", "hf://datasets/o/n/data"),
    ],
)
def test_a_wrong_address_is_refused_and_shows_no_password(text):
    with pytest.raises(BadInput, match=r"URL\[@REF\]|leaves the repository") as refusal:
        Address.parse(text)
    assert PASSWORD not in str(refusal.value)


def test_a_run_keeps_its_commit_after_the_branch_moves_and_the_cache_is_pruned(proctor, repository, server, cache):
    proctor("run", server.suite, "--agent", "oracle", "--task", "a", "--out", "out")
    revision = {"address": server.suite, "commit": repository.first}
    assert json.loads(Path("out/manifest.json").read_text())["order"]["revisions"] == [revision]
    repository.commit("Change all", tasks("tasks/a", "tasks/b", "tasks/c", files={"expected/calc.py": "other\n"}))

    (entry,) = json.loads(proctor("cache", "list", "--json").stdout)
    assert (entry["suite"], entry["in_use"]) == (f"{server.url}/bench.git@{repository.first}#tasks", False)
    assert "and 1 suite," in proctor("cache", "prune").stdout and not entries(cache)
    shutil.rmtree("out/trials")
    run = library.load("out").resume().extend(tasks="*").regrade()
    assert [(row.task, row.status) for row in run.trials] == [("a", "passed"), ("b", "passed")]
    assert run.report.model_dump()["revisions"] == (revision,) and repository.first in run.markdown()
    assert "a run is using it" in proctor("cache", "prune").stdout

    newest = repository.git("rev-parse", "HEAD")
    run = run.regrade(suite=f"{server.url}/bench.git@{newest}#tasks")
    assert run.report.failed == 2 and [item.commit for item in run.report.revisions] == [repository.first, newest]

    server.stop()
    assert run.regrade().report.failed == 2
    with pytest.raises(BadInput, match=f"name this suite: {entry['suite']}"):
        library.load_suite(server.suite)
    assert len(library.load_suite(entry["suite"]).tasks) == 2


def test_a_url_works_wherever_a_suite_is_named(repository, tmp_path):
    url = f"file://{repository.path}#tasks"
    write_files(tmp_path, {"experiment.toml": f'suite = "{url}"\nagent = "oracle"\n'})
    assert library.check(url, repeats=1).passed
    assert library.ci(url, agent="oracle", out="gated").status == "pass"
    assert library.dry_run(url, agent="noop").manifest.revisions[0].commit == repository.first
    loaded = library.load_suite(url)
    library.run("experiment.toml", out="one", tasks="a")
    repository.commit("Change a task", {"tasks/b/prompt.md": "Another prompt.\n"})
    library.run(loaded, agent="oracle", out="two", tasks="b")
    merged = library.merge("one", "two", out="both").extend(repeats=2)
    assert merged.report.passed == 4 and [item.commit for item in merged.report.revisions] == [repository.first]


def test_a_ref_is_a_branch_a_tag_or_a_commit(repository, tmp_path):
    (tmp_path / "home/.gitconfig").write_text("[core]\nautocrlf = true\n")
    repository.git("tag", "-a", "v1", "-m", "First")
    repository.git("branch", "old/main")
    (repository.path / "out").symlink_to(tmp_path / "home")
    repository.commit("Change a task", {"tasks/a/input/calc.py": "new\n"})
    url = f"file://{repository.path}"
    for ref, text in {"v1": BUGGY, "old/main": BUGGY, repository.first: BUGGY, "main": "new\n"}.items():
        assert input_of(f"{url}@{ref}#tasks/a") == {"calc.py": text.encode()}
    assert library.dry_run(f"{url}@v1#tasks", agent="noop").manifest.revisions[0].commit == repository.first
    wrong = {"@v2": "no branch or tag 'v2'", f"@{'1' * 40}": "no commit 1111", "#task": "no 'task'", "x": "fetched"}
    for rest, message in (wrong | {"#out": "no 'out'"}).items():
        with pytest.raises(BadInput, match=message):
            library.load_suite(url + rest)


def test_a_login_is_used_and_never_stored_or_shown(proctor, server, cache, tmp_path):
    (tmp_path / "home/.gitconfig").write_text("[credential]\nhelper = store\n")
    server.require(f"me:{PASSWORD}/'$x")
    url = server.suite.replace("://", f"://me:{PASSWORD}%2F'$x@")
    with pytest.raises(BadInput, match="Authentication failed") as refusal:
        library.load_suite(url.replace("me:", "you:"))
    done = proctor("--debug", "ci", url, "--agent", "oracle", "--out", "out")
    assert PASSWORD.encode() not in stored_bytes(cache)
    shutil.rmtree(cache)
    with pytest.raises(BadInput, match="cannot be fetched"):
        library.load("out").regrade()
    assert library.load("out").regrade(suite=url).resume(suite=url).extend(suite=url, repeats=2).report.passed == 4
    write_files(tmp_path, {"experiment.toml": f'suite = "{url}"\nagent = "oracle"\n'})
    library.run("experiment.toml", out="other").extend(repeats=2)
    assert PASSWORD not in done.stdout + done.stderr + str(refusal.value)
    assert PASSWORD.encode() not in stored_bytes(*(tmp_path / name for name in ("out", "other", "home", "cache")))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_fetch_that_is_stopped_leaves_no_entry_and_waiting_runs_share_the_next(proctor, server, cache, stop):
    server.may_send.clear()
    line = ("run", server.suite, "--agent", "oracle", "--out")
    with proctor.start(*line, "stopped") as first:
        assert server.waiting.wait(120)
        others = [proctor.start(*line, name) for name in ("one", "two")[: 2 if stop == signal.SIGKILL else 0]]
        assert all("Waiting for another run" in other.stderr.readline() for other in others)
        first.send_signal(stop)
        first.wait()
    assert all(name.endswith(".partial") for name in entries(cache)) if others else not entries(cache)
    server.may_send.set()
    for other, name in zip(others, ("one", "two"), strict=False):
        other.communicate()
        assert library.load(name).report.passed == 2
    assert (server.fetches, len(entries(cache))) == ((2, 1) if others else (1, 0))


def test_the_agent_cannot_see_the_cache_under_a_mount(repository, cache):
    needs.bubblewrap()
    write_files(cache, {"plain.txt": FIXED})
    library.load_suite(f"file://{repository.path}#tasks/b")
    script = "grep -rq 'a + b' /shown/suites || cp /shown/plain.txt calc.py"
    mounts = [{"source": cache, "target": "/shown", "snapshot": False}]
    run = library.run(f"file://{repository.path}#tasks/a", agent="command", command=script, mounts=mounts, out="out")
    assert run.report.passed == 1


def test_submodules_and_large_files_are_fetched_or_named(repository, server, monkeypatch, tmp_path):
    needs.program("git-lfs")
    inner = Repository(repository.path.with_name("inner.git"))
    inner.commit("Start", {"lib.py": "pinned\n", ".gitattributes": LFS, "y.bin": server.pointer_to(b"inner")})
    repository.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", "../inner.git", "tasks/a/input/lib")
    inner.commit("Move on", {"lib.py": "later\n"})
    large = {"tasks/a/input/x.bin": server.pointer_to(b"outer"), "tasks/b/input/lost.bin": server.pointer_to(b"lost")}
    repository.commit("Add large files", large | {".gitattributes": LFS})
    server.large_files.popitem()
    server.require(f"{PASSWORD}:")
    url = server.suite.replace("://", f"://{PASSWORD}@")

    files = input_of(f"{url}/a")
    assert (files["x.bin"], files["lib/y.bin"], files["lib/lib.py"]) == (b"outer", b"inner", b"pinned\n")
    assert library.load_suite(f"{url}/a").notes[0].endswith("were not fetched: tasks/b/input/lost.bin.")
    with pytest.raises(BadInput, match="no such object"):
        library.load_suite(url)
    repository.git("rm", "-q", ".gitmodules")
    repository.git("commit", "-q", "-m", "Lose the submodule's URL")
    with pytest.raises(BadInput, match="No url found for submodule"):
        library.load_suite(f"{url}/a")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(BadInput, match=r"keeps lost\.bin in Git LFS\. Install git-lfs"):
        library.load_suite(f"{url}/b")


def test_a_data_set_is_fetched_from_the_hub_at_one_commit(hub, cache):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n"
    first = hub.commit(tasks("all [1]/a", "all [1]/b") | {"other/large.bin": pointer})
    hub.login = f"Bearer {PASSWORD}"
    run = library.run(f"hf://{PASSWORD}@datasets/org/tasks#all [1]", agent="oracle", out="out")
    assert run.report.passed == 2
    assert [str(item) for item in run.report.revisions] == [f"hf://datasets/org/tasks#all [1] at commit {first}"]
    assert sorted(hub.downloads) == sorted(tasks("all [1]/a", "all [1]/b"))
    assert PASSWORD.encode() not in stored_bytes(run.path, cache)

    hub.login = None
    hub.commit(tasks("all [1]/a", files={"prompt.md": "Changed.\n"}))
    shutil.rmtree(cache / "suites" / entries(cache)[0])
    assert run.extend(repeats=2).report.passed == 4
    with pytest.raises(BadInput, match="RevisionNotFound"):
        library.load_suite("hf://datasets/org/tasks@v2")
    with pytest.raises(BadInput, match=r"pointers in place of other/large\.bin"):
        library.load_suite(f"hf://datasets/org/tasks@{first}#other")
    hub.stop()
    assert run.regrade().report.passed == 4 and len(entries(cache)) == 1
