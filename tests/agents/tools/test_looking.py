"""read and grep."""

import re


def test_a_large_file_is_read_whole_by_following_the_hints(bench):
    text = "".join(f"{number} {'x' * 300}\n" for number in range(1000))
    b, pages, offset = bench(text, tools=()), [], 1
    while offset:
        page, _, hint = b.ok("read", path="f", offset=offset).partition("\n[")
        pages.append(page)
        offset = hint and int(re.search(r"offset=(\d+)", hint)[1])
    assert "".join(pages) == text and len(pages) == 4


def test_a_huge_line_is_cut_and_can_be_searched(bench):
    b = bench("x" * 300_000 + "needle\nend\n", tools=())
    shown = b.ok("read", path="f")
    assert len(shown) < 101_000 and "Line 1 is cut" in shown and "offset=2" in shown
    assert b.ok("grep", pattern="needle") == f"f:1: [...] {'x' * 100}needle"


def test_grep_searches_text_files_below_a_folder(bench):
    b = bench({"a.py": "x\r\nHit\r\n", "d/b.js": "hit\n", "bin": b"hit\0", ".git/c": "hit\n"}, tools=())
    assert b.ok("grep", pattern="^hit$", ignore_case=True) == "a.py:2: Hit\nd/b.js:1: hit"
    assert b.ok("grep", pattern="it", glob="**/*.py") == "a.py:2: Hit"
    assert b.ok("grep", pattern="it", path="d") == b.ok("grep", pattern="it", path="d/b.js") == "d/b.js:1: hit"
    assert b.ok("grep", pattern="none") == "[No matches.]"
    assert "does not exist" in b.error("grep", pattern="x", path="missing")


def test_grep_shows_anchors_beside_hashline(bench):
    assert bench("abc\n").ok("grep", pattern="b") == "f:1:ff| abc"


def test_grep_has_limits(bench):
    b = bench({"f": "a" * 200 + "b\n", "g": "x\n" * 500}, grep_timeout=0.2)
    assert "not valid" in b.error("grep", pattern="(")
    assert "too large" in b.error("grep", pattern="(a{1000}){1000}")
    assert "too long" in b.error("grep", pattern="^(a|aa)+$")
    assert bench({}).ok("grep", pattern="x").endswith("Narrow the pattern, path or glob.]")
