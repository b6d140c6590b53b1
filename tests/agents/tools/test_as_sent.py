"""What a model sends in good faith is what reaches the file, whichever tool it uses."""

import json

import pytest

from support.tools import EDIT_TOOLS

LATIN = "a = 10  # fidélité\r\nb = 5  # été, ètè\r\nc = 1\r\n".encode("latin-1")


def line_edit(b, tool, number, change):
    """The arguments that change one line, quoted as `read` shows it."""
    lines = [row.partition("| ")[2] for row in b.ok("read", path="f").splitlines()]
    old = lines[number - 1]
    lines[number - 1] = new = change(old)
    swap, hunk = {"path": "f", "old_text": old, "new_text": new}, f"@@\n-{old}\n+{new}\n"
    return {
        "replace": swap,
        "batch": {"edits": [swap]},
        "hashline": {"path": "f", "edits": [{"set_line": {"anchor": b.anchors()[number], "new_text": new}}]},
        "patch": {"path": "f", "diff": hunk},
        "apply_patch": {"patch": f"*** Update File: f\n{hunk}"},
        "write": {"path": "f", "content": "\n".join(lines)},
    }[tool]


@pytest.mark.parametrize("tool", EDIT_TOOLS)
def test_bytes_that_are_not_utf8_survive_being_quoted(bench, tool):
    b = bench(LATIN, fuzzy=False)
    for number in (1, 2):
        b.ok(tool, **line_edit(b, tool, number, lambda line: line.replace(" = ", " = 9")))
    assert b.files()["f"] == LATIN.replace(b" = ", b" = 9", 2)
    assert "not UTF-8" in b.error(tool, **line_edit(b, tool, 1, lambda line: line.replace("fid", "infid")))
    assert "not UTF-8" in b.error(tool, **line_edit(b, tool, 3, lambda line: line + " \ufffdt\ufffd"))


def test_a_moved_line_keeps_its_bytes(bench):
    b = bench(LATIN, tools=["write"])
    b.ok("write", path="f", content="\n".join(reversed(b.ok("read", path="f").splitlines())))
    assert b.files()["f"] == b"".join(reversed(LATIN.splitlines(keepends=True)))


def test_lists_and_objects_sent_as_json_text_are_decoded_and_text_is_not(bench):
    b = bench("[1]\n")
    b.ok("batch", edits=json.dumps([{"path": "f", "old_text": "[1]", "new_text": "[2]"}]))
    b.ok("hashline", path="f", edits=[json.dumps({"replace": json.dumps({"old_text": "[2]", "new_text": "{}"})})])
    assert b.text() == "{}\n"
    for broken in ("[{", "[" * 100_000, "null"):
        assert "valid list" in b.error("batch", edits=broken)


def test_patch_says_when_it_reads_a_new_file_as_a_diff(bench):
    assert "+ was removed" in bench({"f": ""}).ok("patch", path="g", op="create", diff="+44\n+33\n")
