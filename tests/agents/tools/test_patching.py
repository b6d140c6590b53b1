"""patch and apply_patch."""

import pytest

TWINS = "def a():\n    return 1\n\ndef b():\n    return 1\n"
FIRST, SECOND = TWINS.replace("1", "2", 1), TWINS[:-2] + "2\n"
CHANGE = "-    return 1\n+    return 2\n"
METHODS = "class A:\n  def f():\n    x\nclass B:\n  def f():\n    x\n"


@pytest.mark.parametrize(
    ("before", "diff", "after"),
    [
        (TWINS, f" def b():\n{CHANGE}", SECOND),
        (TWINS, f"def b():\n{CHANGE}\n\n", SECOND),
        (TWINS, f"@@ def a():\n{CHANGE}", FIRST),
        (TWINS, f"@@ def b\n{CHANGE}".replace("\n", "\r\n"), SECOND),
        (TWINS, f"@@ line 5\n{CHANGE}", SECOND),
        (TWINS, f"@@\n{CHANGE}*** End of File\n", SECOND),
        (TWINS, f"diff --git a/f b/f\nindex 1..2\n--- a/f\n+++ b/f\n@@ -2 +2 @@ nonsense\n{CHANGE}", FIRST),
        (TWINS, f"*** Begin Patch\n*** Update File: f\n@@ def b():\n...\n{CHANGE}*** End Patch", SECOND),
        (TWINS, "@@\n 4\tdef b():\n-5\t    return 1\n+5\t    return 2\n", SECOND),
        (TWINS, f"@@\n invented\n def b():\n{CHANGE}", SECOND),
        (METHODS, "@@ class B:\n@@ def f():\n-    x\n+    y\n", METHODS[:-2] + "y\n"),
        ("  a\n  b\n", "@@\n a\n-b\n+c\n", "  a\n  c\n"),
        ("// a\u2013b\nx\n", "@@\n # a-b\n-x\n+y\n", "// a\u2013b\ny\n"),
        ("call(first, second)\nx\n", "@@\n call(first\n-x\n+y\n", "call(first, second)\ny\n"),
        ("x = a + b\n", "-a + b\n+a - b\n", "x = a - b\n"),
        ("a\n-- x\n", "@@\n a\n--- x\n+++ y\n", "a\n++ y\n"),
        ("a\nb\n", "@@ a\n+x\n", "a\nx\nb\n"),
        ("a\nb\n", "@@ -1,0 +2 @@\n+x\n", "a\nx\nb\n"),
        ("a\nb\n", "@@ top of file\n+x\n", "x\na\nb\n"),
        ("a\nb\n", "@@\n+x\n", "a\nb\nx\n"),
        ("a\nb\n", "@@\n-b\n+y\n@@\n-a\n+x\n", "x\ny\n"),
    ],
)
def test_patch_reads_the_forms_that_models_write(bench, before, diff, after):
    b = bench(before)
    b.ok("patch", path="f", diff=diff)
    assert b.text() == after


@pytest.mark.parametrize(
    ("before", "diff", "words"),
    [
        (TWINS, "\n", "no hunks"),
        (TWINS, "@@\n", "is empty"),
        (TWINS, CHANGE, "at lines 2, 5"),
        ("a\nb\na\nb\n", "@@\n a\n-b\n+c\n", "at lines 1, 3"),
        (TWINS, f"@@ line 3\n{CHANGE}", "at lines 2, 5"),
        (TWINS, f"@@ line 99\n{CHANGE}", "past the end"),
        (TWINS, f"@@ def\n{CHANGE}", "anchor 'def' is in 2 places"),
        (TWINS, f"@@ class Z\n{CHANGE}", "was not found"),
        (TWINS, "@@\n def a():\n-    yield\n+    pass\n", "not found:\ndef a():\n    yield"),
        (TWINS, f"@@ line 2\n{CHANGE}@@ line 2\n{CHANGE}", "overlap"),
        (TWINS, f"*** Update File: f\n{CHANGE}*** Update File: g\n{CHANGE}", "several files"),
        ("x\na\u2013b\n", "@@\n x\n-a-b\n+a-b\n", "as it is"),
    ],
)
def test_patch_says_why_it_refuses(bench, before, diff, words):
    assert words in bench(before).error("patch", path="f", diff=diff)


def test_patch_takes_no_part_of_a_line_with_fuzzy_off(bench):
    bench("call(first, second)\nx\n", fuzzy=False).error("patch", path="f", diff="@@\n call(first\n-x\n+y\n")


def test_patch_creates_renames_and_deletes(bench):
    b = bench({"f": "a\r\n", "old": "x"})
    (b.folder / "f").chmod(0o755)
    b.ok("patch", path="d/plain", op="create", diff="a\n+b")
    b.ok("patch", path="marked", op="create", diff="+a\n+b\n")
    assert "already exists" in b.error("patch", path="f", rename="old", diff="-a\n+b")
    b.ok("patch", path="old", op="delete")
    b.ok("patch", path="f", rename="g", diff="-a\n+b")
    assert b.files() == {"d/plain": b"a\n+b\n", "marked": b"a\nb\n", "g": b"b\r\n"}
    assert (b.folder / "g").stat().st_mode & 0o100


def test_apply_patch_changes_several_files(bench):
    b = bench({"f": TWINS, "g": "a  \nb\n", "old": "x"})
    patch = f"*** Update File: f ***\n@@ def b\n{CHANGE}@@ return\n+x\n"
    assert "hunk 2" in b.error("apply_patch", patch=patch)
    patch = f"*** Update File: f ***\n@@ def b\n{CHANGE}*** Update File: g\n a\n-b\n+c\n*** Update File: g\n@@ c\n+d\n"
    said = b.ok("apply_patch", patch=patch + "*** Add File: d/n\n+1\n\n+2\n\n*** Delete File: old\n")
    assert "ignoring trailing whitespace" in said
    assert b.files() == {"f": SECOND.encode(), "g": b"a  \nc\nd\n", "d/n": b"1\n\n2\n"}


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        ("*** Begin Patch\n*** End Patch", "no operations"),
        ("hello", "needs a section"),
        ("*** Update File: f\n*** Move to: g", "unknown directive"),
        ("*** Update File: f\n@@\ndef a():", "must start with a space"),
        ("*** Update File: f\n", "empty hunk"),
        ("*** Add File: g\nx", "must start with +"),
        ("*** Add File: f\n+x", "already exists"),
        ("*** Delete File: f\n-x", "no body"),
        ("*** Add File: g\n+x\n*** Delete File: h", "does not exist"),
        (f"*** Update File: f\n@@ def a\n{CHANGE}", "at lines 2, 5"),
        ("*** Update File: f\n@@\n+x", "only adds lines"),
        ("*** Update File: f\n@@ def\n+x", "at lines 1, 4"),
        ("*** Update File: f\n-def b():\n+x\n@@\n-def a():\n+y", "file order"),
        ("*** Update File: f\n-def c():\n+x", "nearest text is at line 1"),
    ],
)
def test_apply_patch_says_why_it_refuses(bench, patch, words):
    assert words in bench(TWINS).error("apply_patch", patch=patch)


def test_a_write_that_fails_part_way_is_undone(bench):
    bench("a\n").error("apply_patch", patch="*** Update File: f\n-a\n+b\n*** Add File: g\n+x\n*** Add File: g/h\n+y")
