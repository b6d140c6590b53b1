"""replace, batch and write."""

import pytest


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a = 1\n", "1", "2", "a = 2\n"),
        ("a\r\nb\r\n", "a\r\nb", "a\r\nc", "a\r\nc\r\n"),
        ("a\r\nb\nc\r\n", "b", "x\ny", "a\r\nx\ny\nc\r\n"),
        ("    if a:\n        b()\n", "if a:\n    b()", "if a:\n    c()\nd()", "    if a:\n        c()\n    d()\n"),
        ("if a:\n  b()\n", "  if a:\n    b()", "  if a:\n    c()", "if a:\n  c()\n"),
        ("  if a:\n    b()\n", "\tif a:\n\t\tb()", "\tif a:\n\t\t\tc()", "  if a:\n      c()\n"),
        ("\tif a:\n\t\tb()\n", "    if a:\n        b()", "    if a:\n        c()", "\tif a:\n\t\tc()\n"),
        ("    a\n    b\n", "a\nb", "  a\n  b", "  a\n  b\n"),
        ("s = 'a\u2013b'\nx = 1\n", "s = 'a-b'\nx = 1", "s = 'a-b'\nx = 2", "s = 'a\u2013b'\nx = 2\n"),
    ],
)
def test_replace_changes_only_what_was_asked(bench, before, old, new, after):
    b = bench(before)
    b.ok("replace", path="f", old_text=old, new_text=new)
    assert b.text() == after


@pytest.mark.parametrize(
    ("before", "old", "new", "words"),
    [
        ("a\n", "", "b", "is empty"),
        ("a\u2013b\n", "a-b", "a-b", "nothing would change"),
        ("x\ny\nx\n", "x", "z", "2 times, at lines 1, 3"),
        ("aaa\n", "aa", "b", "2 times"),
        ("a = 1\na = 1\n", "a  = 1", "b", "2 places are like it"),
        ("x\ntotal = price * 2\n", "total = cost * 2", "b", "file:  total = price * 2"),
        ("hello\n", "zzzzzzzz", "b", "begins:\nhello\n\nNothing was changed."),
        (b"\0\1", "a", "b", "not a text file"),
    ],
)
def test_replace_says_why_it_refuses(bench, before, old, new, words):
    assert words in bench(before).error("replace", path="f", old_text=old, new_text=new)


def test_the_threshold_and_the_switch_decide_a_near_miss(bench):
    edit = {"path": "f", "old_text": "total = prize", "new_text": "total = 0"}
    assert "95% alike" in bench("total = price\n").error("replace", **edit)
    assert "exactly" in bench("total = price\n", fuzzy=False, fuzzy_threshold=0.9).error("replace", **edit)
    assert "nearly matched" in bench("total = price\n", fuzzy_threshold=0.9).ok("replace", **edit)


def test_exact_replace_shows_its_result(bench):
    assert "2\tc" in bench("a\nb\n", fuzzy=False).ok("replace", path="f", old_text="b", new_text="c")


@pytest.mark.parametrize("old", ["a = 1", "a  = 1"])
def test_all_replaces_each_match_once(bench, old):
    b = bench("a = 1\nb\na = 1\n")
    assert "2 occurrences" in b.ok("replace", path="f", old_text=old, new_text="a = 1\nc", all=True)
    assert b.text() == "a = 1\nc\nb\na = 1\nc\n"


def test_all_cannot_fill_the_memory(bench):
    assert "64 MiB" in bench("a" * 10_000).error("replace", path="f", old_text="a", new_text="b" * 10_000, all=True)


def test_a_batch_runs_in_order_on_one_buffer_for_each_file(bench):
    b = bench({"f": "a a\n", "g": "x\n"})
    edits = [
        {"path": "f", "old_text": "a", "new_text": "b", "count": 2},
        {"path": "./f", "old_str": "b b", "new_str": "c"},
        {"path": "g", "old_text": "x", "new_text": "y"},
    ]
    b.ok("batch", edits=edits)
    assert b.files() == {"f": b"c\n", "g": b"y\n"}


def test_a_batch_lists_every_problem(bench):
    edits = [("f", "b"), ("f", "a"), ("f", "q"), ("missing", "a"), ("../f", "a")]
    said = bench("a\na\nb\n").error("batch", edits=[{"path": p, "old_text": o, "new_text": "z"} for p, o in edits])
    for words in ("4 of 5", "at lines 1, 2, but count is 1", "not found", "does not exist", "outside"):
        assert words in said


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("write", {"path": "new.py", "content": "def ("}, "would not parse"),
        ("write", {"path": "new.json", "content": "{"}, "would not parse"),
        ("write", {"path": "f", "content": "a"}, "would shrink"),
        ("replace", {"path": "f", "old_text": "long line", "new_text": ""}, "would shrink"),
    ],
)
def test_guards_refuse_until_forced(bench, tool, arguments, words):
    assert words in bench("a long line\n", write_guards=True).error(tool, **arguments)
    bench("a long line\n", write_guards=True).ok(tool, **arguments, force=True)
    bench("a long line\n").ok(tool, **arguments)


@pytest.mark.parametrize("guards", [False, True])
def test_force_is_offered_only_with_guards(bench, guards):
    specs = bench("", write_guards=guards).toolbox.specs
    assert sum("force" in spec.parameters["properties"] for spec in specs) == 2 * guards


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_write_keeps_a_files_form_and_shows_the_change(bench, encoding):
    b = bench("a\r\nb".encode(encoding))
    assert "+c" in b.ok("write", path="f", content="a\nc\n")
    assert b.files()["f"] == "a\r\nc".encode(encoding)


def test_bytes_that_are_not_utf8_survive(bench):
    b = bench(b"caf\xe9\nx\n")
    b.ok("replace", path="f", old_text="x", new_text="y")
    assert b.files()["f"] == b"caf\xe9\ny\n"


@pytest.mark.parametrize("path", ["../secret", "link"])
def test_no_tool_leaves_the_workspace(bench, tmp_path, path):
    b = bench("a\n")
    (tmp_path / "secret").write_text("a\n")
    (b.folder / "link").symlink_to(tmp_path / "secret")
    swap = {"old_text": "a", "new_text": "b"}
    for tool, arguments in [
        ("read", {"path": path}),
        ("grep", {"path": path, "pattern": "a"}),
        ("write", {"path": path, "content": "b"}),
        ("replace", {"path": path, **swap}),
        ("batch", {"edits": [{"path": path, **swap}]}),
        ("hashline", {"path": path, "edits": [{"replace": swap}]}),
        ("patch", {"path": "f", "rename": path}),
        ("apply_patch", {"patch": f"*** Delete File: {path}"}),
    ]:
        assert "outside the workspace" in b.error(tool, **arguments)
    assert (tmp_path / "secret").read_text() == "a\n"
