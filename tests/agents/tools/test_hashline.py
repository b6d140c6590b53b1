import pytest


def set_line(anchor, text):
    return {"set_line": {"anchor": anchor, "new_text": text}}


def replace_lines(first, last, text):
    return {"replace_lines": {"start_anchor": first, "end_anchor": last, "new_text": text}}


def insert_after(anchor, text):
    return {"insert_after": {"anchor": anchor, "text": text}}


def test_read_shows_xxhash32_without_whitespace(bench):
    # The xxHash32 of no bytes is 02cc5d05, and that of "abc" is 32d153ff.
    assert bench("\n a b\tc\n").ok("read", path="f") == "1:05| \n2:ff|  a b\tc\n"


def test_anchors_refer_to_the_file_before_the_call(bench):
    b = bench("a\nb\nc\nd\ne\n")
    at = b.anchors()
    edits = [
        {"replace": {"old_text": "y", "new_text": "z"}},
        insert_after(at[1], "x\ny"),
        insert_after(at[1], "x\ny"),
        set_line(f"{at[1]}| a", "A"),
        replace_lines(at[2], at[3], ""),
        set_line(at[4], "\n"),
    ]
    b.ok("hashline", path="f", edits=edits)
    assert b.text() == "A\nx\nz\n\ne\n"


@pytest.mark.parametrize(("given", "kept"), [("1:ab| x\n2:cd|  y", "x\n y\n"), ("+x\n+y", "x\ny\n")])
def test_pasted_prefixes_are_dropped_and_named(bench, given, kept):
    b = bench("a\n")
    assert "was removed" in b.ok("hashline", path="f", edits=[set_line(b.anchors()[1], given)])
    assert b.text() == kept


@pytest.mark.parametrize("given", ["+ x", "+44 20", "+44 20\n+33 1", "+x", "+x\ny"])
def test_a_plus_that_may_be_content_is_written(bench, given):
    b = bench("a\n")
    b.ok("hashline", path="f", edits=[set_line(b.anchors()[1], given)])
    assert b.text() == given + "\n"


def test_a_stale_anchor_is_shown_and_never_moved(bench):
    b = bench("a\nb\nc\n")
    at = b.anchors()
    moved = "1" + at[3][1:]
    said = b.error("hashline", path="f", edits=[set_line(moved, "x")])
    assert f">>> {at[1]}| a" in said and f"{moved} is now {at[1]}" in said and "found at line 3" in said


def test_likely_slips_are_pointed_out_and_left(bench):
    b = bench("if a:\n  b\n")
    said = b.ok("hashline", path="f", edits=[set_line(b.anchors()[2], "if a:\n  c")])
    assert "repeats its neighbour" in said and "was indented" in said
    assert b.text() == "if a:\nif a:\n  c\n"


def test_hashline_says_why_it_refuses(bench):
    b = bench("a\nb\nx\u2013y\n")
    at = b.anchors()
    for edits, words in [
        ([set_line("one", "x")], "no anchor"),
        ([set_line("9:00", "x")], "no line 9"),
        ([replace_lines(at[2], at[1], "x")], "backwards"),
        ([replace_lines(at[1], at[2], "x"), set_line(at[2], "y")], "overlap"),
        ([replace_lines(at[1], at[2], "x"), insert_after(at[1], "y")], "overlap"),
        ([set_line(at[3], "x\u2013y")], "as it is"),
        ([set_line(at[1], "x"), {"replace": {"old_text": "qqq", "new_text": "r"}}], "not found"),
        ([insert_after(at[1], "")], "at least 1"),
        ([set_line(at[1], "x") | insert_after(at[1], "y")], "exactly one"),
        ([{"old_text": "a", "new_text": "b"}], "old_text"),
    ]:
        assert words in b.error("hashline", path="f", edits=edits)
