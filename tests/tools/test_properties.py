"""Any change can be made with any edit tool, and no input breaks a parser."""

import difflib
import random
import tempfile

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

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
