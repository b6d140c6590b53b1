"""A release may add to what a run stores, and may remove or rename nothing.

Each test makes a new run like a stored one, and looks in it for every file name and key that the stored one has.
"""

import json
import shutil
from pathlib import Path

from support import containers, needs
from support.model import Fail, Say, call, in_turn
from support.takeover import NO_LIMIT, PAIR, read_lines

COMMON = ("--set", "price={input=1.0, output=4.0}", "--jobs", 1, "--retries", 0)


def paths_in(value, at):
    yield at
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from paths_in(inner, f"{at}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from paths_in(inner, f"{at}[]")


def keys_in(run):
    """Such as `journal.jsonl note rewards.data.step`. A line goes by its action, or its event and topic."""
    found = set()
    for path in filter(Path.is_file, run.rglob("*")):
        found.add(path.name)
        if path.suffix == ".json":
            found.update(paths_in(json.loads(path.read_bytes()), path.name))
        for line in read_lines(path) if path.suffix == ".jsonl" else ():
            kind = (line[key] for key in ("action", "event", "topic") if key in line)
            found.update(paths_in(line, " ".join([path.name, *kind])))
    return found


def stored(name, folder):
    """Copy a stored run's suite, with its tokenizer if it has one, and give the folder that holds them all."""
    source = Path(__file__).with_name(name)
    shutil.copytree(source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("run", "counted"))
    return source


def lost(old, new):
    wanted = keys_in(old)
    assert "manifest.json.format_version" in wanted
    return sorted(wanted - keys_in(new))


def test_a_native_run_keeps_its_keys(proctor, model, tmp_path):
    old = stored("version-1", tmp_path)
    flags = ("--model", "openai/m", "--tools", "read,replace", "--tools", "read,write", *COMMON)
    model.script = lambda request: Fail(401 if "crlf.txt" in json.dumps(request) else 500)
    proctor("run", "suite", *flags, "--out", "run", expect=3)
    replies = (
        call("read", path="menu.txt"),
        call("replace", path="menu.txt", old_text="no such words", new_text=""),
        call("replace", path="menu.txt", old_text="helo", new_text="hallo"),
        call("write", path="menu.txt", content="A café\nhello\n"),
    )
    model.script = in_turn(*replies)
    proctor("resume", "run", "--task", "menu", expect=3)
    proctor("regrade", "run", expect=3)
    assert lost(old / "run", tmp_path / "run") == []


def test_a_harbor_run_keeps_its_keys(proctor, model, tmp_path):
    containers.need(proctor)
    old = stored("version-1-harbor", tmp_path)
    work = in_turn(call("bash", command="echo 42 > answer; cp ready done"))
    model.script = lambda request: Fail(500) if request["model"] == "down" else work(request)
    flags = ("--model", "openai/up", "--model", "openai/down", "--tools", "bash", "--no-precheck", *COMMON)
    proctor("run", "suite", *flags, "--out", "run", expect=3)
    assert lost(old / "run", tmp_path / "run") == []


def test_a_scored_run_keeps_its_keys(proctor, model, tmp_path):
    needs.bubblewrap()
    old = stored("version-1-scored", tmp_path)
    work = in_turn(call("bash", command="cp $DATA_DIR/submit.py run.py; python3 run.py 120"))
    valid = Say('{"is_valid": true, "reason": "Fitted."}')
    model.script = lambda request: valid if request["model"] == "judge" else work(request)
    judge = ("--judge-model", "openai/judge", "--set", "judge={price={input=1.0, output=4.0}}")
    flags = ("--model", "openai/m", "--tools", "bash", "--timeout", "10m", *judge, *COMMON)
    proctor("run", "suite", *flags, "--out", "run")
    proctor("resume", "run", "--task", "killed", "--timeout", "20m")
    assert lost(old / "run", tmp_path / "run") == []


def test_a_takeover_run_keeps_its_keys(proctor, model, tmp_path):
    old = stored("version-1-takeover", tmp_path)

    def script(request):
        text = json.dumps(request["messages"])
        if "barred.txt" in text:
            return Fail(401)
        if "hello" in text or "unaided.txt" in text:
            return Say("Mended.")
        if request["model"] == "student":
            return call("read", path="helped.txt")
        return call("replace", path="helped.txt", old_text="helo", new_text="hello")

    model.script = script
    flags = (*PAIR, "--tools", "read,replace", "--set", "teacher_price={input=10.0, output=40.0}", *COMMON)
    proctor("run", "suite", *flags, *NO_LIMIT, "--out", "run", expect=3)
    proctor("run", "suite", *flags, "--tokenizer", "tokenizer", "--task", "helped", "--out", "counted")
    assert lost(old / "run", tmp_path / "run") == []
    assert lost(old / "counted", tmp_path / "counted") == []
