"""The tools in real runs: the simulated models, the examples, and a public benchmark over HTTP."""

import difflib
import re
import tarfile
from pathlib import Path

import pytest

from support import needs
from support.cli import statuses
from support.model import Say, call
from support.suites import write_files
from support.tools import EDIT_TOOLS

EXAMPLES = Path(__file__).parents[3] / "examples"
LONG = "".join(f"line {number} {'x' * 50}\n" for number in range(3000))
EDITS = {
    "crlf": ("a\r\nb\r\nc\r\n", "top\r\na\r\nc\r\nd\r\n"),
    "bom": ("\ufeffa\nb\n", "\ufeffx\nb\n"),
    "unended": ("a\nb", "a\nb\nc"),
    "emptied": ("a\n", ""),
    "long": (LONG, LONG.replace("line 2900 ", "last ").replace("line 1900 ", "new\nline 1900 ")),
}
CREATIONS = {"new": (None, "a\n"), "new-odd": (None, "\ufeffa\r\nb"), "new-empty": (None, ""), "filled": ("", "a\n")}


def test_the_perfect_model_passes_all_that_each_tool_can_do(proctor, tmp_path):
    for name, (before, after) in (EDITS | CREATIONS | {"deleted": ("a\n", None)}).items():
        files = {"prompt.md": "Change f.", "input/f": before, "expected/f": after, "input/k": "k", "expected/k": "k"}
        write_files(tmp_path / "suite" / name, files)
    sets = [f"--tools=read,{tool}" for tool in EDIT_TOOLS]
    report = proctor.run("suite", "--model", "sim/perfect", "--set", "compare=bytes", *sets)
    failed = {(trial["variant"], trial["task"]) for trial in report["trials"] if trial["status"] != "passed"}
    beyond = {(tool, task) for tool in ("replace", "hashline", "batch") for task in (*CREATIONS, "deleted")}
    assert failed == beyond | {("write", "deleted")}
    assert not any(variant["edit_failures"] for variant in report["variants"])


@pytest.mark.parametrize(("name", "variants"), [("edit-tools", 3), ("tool-sets", 6), ("custom-tool/experiment", 2)])
def test_an_example_runs_as_it_is(proctor, name, variants):
    report = proctor.run(EXAMPLES / f"{name}.toml", "--repeats", 1)
    assert set(statuses(report)) == {"passed", "failed"}
    assert len(report["variants"]) == variants
    assert all(variant["passed"] and variant["edit_successes"] for variant in report["variants"])
    if name == "tool-sets":
        tasks = {variant["name"]: variant["tasks"] for variant in report["variants"]}
        assert tasks["default"] < tasks["write_file_only"] < tasks["full"]


def test_the_example_tool_can_make_every_edit(proctor, tmp_path):
    for name, (before, after) in EDITS.items():
        write_files(tmp_path / "suite" / name, {"prompt.md": "Change f.", "input/f": before, "expected/f": after})
    own = ["--tools=read,edit_lines", "--set", f"tool_files={EXAMPLES / 'custom-tool/edit_lines.py'}"]
    assert set(statuses(proctor.run("suite", "--model", "sim/perfect", "--set", "compare=bytes", *own))) == {"passed"}


def answers_in(archive):
    """For each task: its prompt, its file's name, and that file's lines before and after."""
    with tarfile.open(archive) as tar:
        texts = {member.name: tar.extractfile(member).read().decode() for member in tar if member.isfile()}
    for name, text in texts.items():
        task, is_input, file = name.partition("/input/")
        if is_input:
            after = texts[f"{task}/expected/{file}"]
            yield texts[f"{task}/prompt.md"].strip(), file, text.splitlines(True), after.splitlines(True)


def edit_call(tool, path, old, new, anchors):
    """One call that covers everything from the first difference to the last."""
    changes = [op for op in difflib.SequenceMatcher(None, old, new).get_opcodes() if op[0] != "equal"]
    start, end = max(changes[0][1] - 1, 0), min(changes[-1][2] + 1, len(old))
    while "".join(old).count("".join(old[start:end])) > 1:
        start, end = max(start - 1, 0), min(end + 1, len(old))
    removed, added = old[start:end], new[start : end + len(new) - len(old)]
    swap = {"path": path, "old_text": "".join(removed), "new_text": "".join(added)}
    hunk = "".join(["@@\n", *("-" + line for line in removed), *("+" + line for line in added)])
    if tool == "hashline":
        span = {"start_anchor": anchors[start], "end_anchor": anchors[end - 1], "new_text": "".join(added)}
        return call(tool, path=path, edits=[{"replace_lines": span}])
    forms = {
        "replace": swap,
        "batch": {"edits": [swap]},
        "patch": {"path": path, "diff": "".join(difflib.unified_diff(old, new, path, path))},
        "apply_patch": {"patch": f"*** Begin Patch\n*** Update File: {path}\n{hunk}*** End Patch"},
        "write": {"path": path, "content": "".join(new)},
    }
    return call(tool, **forms[tool])


@pytest.mark.parametrize("tool", EDIT_TOOLS)
def test_react_60_passes_over_http_and_the_tokens_are_the_servers_own(proctor, model, tool):
    archive = needs.sample("edit/react-60.tar.gz")
    answers = list(answers_in(archive))

    def script(request):
        asked = next(message["content"] for message in request["messages"] if message["role"] == "user")
        results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
        fitting = [answer for answer in answers if answer[0] in asked]
        if not results:
            return call("read", path=fitting[0][1])
        if len(results) > 1:
            return Say("Done.")
        # Tasks can share a prompt, so the file's text decides.
        label = re.compile(r"^(\d+:[0-9a-f]{2})\| ", re.MULTILINE)
        _, path, old, new = next(answer for answer in fitting if "".join(answer[2]) == label.sub("", results[0]))
        return edit_call(tool, path, old, new, label.findall(results[0]))

    model.script = script
    report = proctor.run(archive, "--model", "openai/m", "--tools", f"read,{tool}", "--set", "compare=bytes")
    assert statuses(report) == ["passed"] * 60
    assert report["variants"][0]["usage"] == model.tokens
    assert report["variants"][0]["tool_calls"] == {"read": 60, tool: 60}
