"""Any change can be made with any edit tool, and no input breaks a parser."""

import difflib
import json
import random
import tempfile

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from proctor.agents.tools.anchors import Anchor
from proctor.core.trees import Blob, Change
from proctor.gateway.simulated.script import Actor, ToolOutcome

from support.tools import EDIT_TOOLS, Bench

QUICK = settings(max_examples=50, derandomize=True, deadline=None, database=None)
AWKWARD = ["", " ", "a", "aa", "  a", "a ", "\tb", "}", "...", "@@", "-- x", "++ y", "+ z", "***", "1: q", "é\u2028\f"]
LINES = st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=8)
MARKERS = [
    "@@",
    "@@ a",
    "@@ -1,0 +1 @@",
    "@@ line 0",
    "@@ line 3",
    "*** End of File",
    "*** End Patch",
    "*** Add File: g",
]
ROWS = st.sampled_from([*MARKERS, "*** Delete File: f", " a", "-a", "-b", "-", "+c", "", "...", "-1 a"]) | st.text(
    "@*-+ a\\\r\t", max_size=4
)


def act_out(bench, change):
    script = Actor(bench.toolbox.profile.tools, random.Random(0), 0).solve([change])
    outcomes = None
    while True:
        try:
            moves = script.send(outcomes)
        except StopIteration:
            return
        outcomes = [ToolOutcome(bench.ok(move.tool, **move.arguments), False) for move in moves]


@pytest.mark.parametrize("tool", EDIT_TOOLS)
@QUICK
@given(LINES, LINES, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "\ufeff"]), st.booleans())
def test_any_change_comes_out_byte_for_byte(tool, old, new, end, mark, ended):
    assume(old != new and (ended or (old[-1] and new[-1] and len(old) > 1)))
    before, after = ((mark + end.join(lines) + end * ended).encode() for lines in (old, new))
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(folder, {"f": before}, tools=[tool])
        act_out(bench, Change(path="f", before=Blob(data=before), after=Blob(data=after)))
        assert bench.files() == {"f": after}


@QUICK
@given(LINES, LINES, st.integers(0, 3))
def test_patch_applies_what_difflib_writes(old, new, context):
    assume(old != new)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(folder, {"f": "\n".join(old) + "\n"})
        bench.ok(
            "patch", path="f", diff="\n".join(difflib.unified_diff(old, new, "a/f", "b/f", n=context, lineterm=""))
        )
        assert bench.text() == "\n".join(new) + "\n"


@QUICK
@given(st.sampled_from(["", "a", "a\nb\n", "a\n\na\n"]), st.lists(ROWS, max_size=6))
def test_any_patch_changes_something_or_is_refused(text, rows):
    body = "\n".join(rows)
    for tool, arguments in [
        ("patch", {"path": "f", "diff": body}),
        ("apply_patch", {"patch": f"*** Update File: f\n{body}"}),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(folder, {"f": text})
            assert bench.call(tool, **arguments).is_error == (bench.files() == {"f": text.encode()})


FILES = {"f": b"def f():\r\n    a = 1\r\n    return a  # caf\xe9\r\n", "g": b"one\ntwo\n", "d/h": b"x"}
HUNKS = (
    "@@ def f():\n-    a = 1\n+    a = 2\n@@ -3,1 +3,1 @@\n-    return a  # caf\ufffd\n+    return -a  # caf\ufffd\n"
)
SWAP = {"path": "f", "old_text": "a = 1\n    return", "new_text": "a = 2\n    yield"}
SECTIONS = "*** Add File: d/n\n+new\n*** Delete File: d/h\n*** Update File: g\n@@\n one\n-two\n+2\n*** End Patch"
GOOD_CALLS = {
    "replace": SWAP,
    "write": {"path": "f", "content": "def f():\n    return 1  # caf\ufffd\n"},
    "patch": {"path": "f", "diff": HUNKS, "rename": "d/moved"},
    "apply_patch": {"patch": f"*** Begin Patch\n*** Update File: f\n{HUNKS.replace(' -3,1 +3,1 @@', '')}{SECTIONS}"},
    "batch": {"edits": [SWAP, {"path": "g", "old_text": "two", "new_text": "2", "count": 1}]},
    "hashline": {
        "path": "g",
        "edits": [
            {"insert_after": {"anchor": str(Anchor.of(1, "one")), "text": "1.5"}},
            {"replace": {"old_text": "two", "new_text": "2"}},
        ],
    },
}
NOISE = [*"\n\r\0\\/+- \ufffd\ud800\udce9\ufeff", "@@", "***", "../", "/..", "/x", "9" * 5000, "\n@@ -0,0 +0,0 @@\n"]


def damaged(value, chance):
    """The value with one part cut short, dropped, repeated, moved or given noise."""
    if chance.random() < 0.05 or not isinstance(value, str | list | dict):
        return chance.choice([None, -1, 10**30, "", "d", [], {}, json.dumps(value)[: chance.randrange(200)]])
    if not value:
        return value
    if isinstance(value, dict):
        key = chance.choice(list(value))
        return value | {key: damaged(value[key], chance)}
    start, end = sorted(chance.randrange(len(value) + 1) for _ in range(2))
    if isinstance(value, list):
        return [damaged(item, chance) if index == start else item for index, item in enumerate(value + value[:start])]
    head, middle, tail = value[:start], value[start:end], value[end:]
    noisy = head + chance.choice(NOISE) + middle + tail
    return chance.choice([head, head + tail, head + middle * 2 + tail, head + tail + middle, noisy, noisy])


@pytest.mark.parametrize("tool", EDIT_TOOLS)
def test_a_damaged_call_is_made_or_leaves_everything_as_it_was(tool, tmp_path):
    Bench(tmp_path / "whole", FILES).ok(tool, **GOOD_CALLS[tool])
    for seed in range(120):
        chance, arguments = random.Random(seed), dict(GOOD_CALLS[tool])
        for key in chance.choices(list(arguments), k=chance.randint(1, 2)):
            arguments[key] = damaged(arguments[key], chance)
        bench = Bench(tmp_path / str(seed), FILES)
        if bench.call(tool, **arguments).is_error:
            assert [path.name for path in bench.folder.rglob("*") if path.is_dir()] == ["d"], arguments
