import os
import subprocess

import pytest

import proctor

from support import needs
from support.inprocess import in_own_folder, run_command  # noqa: F401
from support.suites import FIXED, write_files, write_suite

FIX = "sed -i s/-/+/ calc.py"
SCRIPT = "function f(a) {\n  return g('x', a);\n}\n"


def judge(answers, expected, name="a.js", **settings):
    """Each answer is one task's input, which the noop agent hands in."""
    for number, answer in enumerate(answers):
        write_files(f"suite/t{number}", {"prompt.md": "Go.", f"input/{name}": answer, f"expected/{name}": expected})
    return proctor.run("suite", agent="noop", **settings)


def passes(run):
    assert run.report.complete
    return [row.status == "passed" for row in run.trials]


@pytest.mark.parametrize(("compare", "accepted"), [("bytes", 1), ("lines", 4)])
def test_what_bytes_and_lines_accept(compare, accepted):
    answers = ["a\n b\n", "a\r\n b\r\n", "a \n b\t\n\n\n", "a\n b", "a\nb\n", "a\n\n b\n", b"a\n b\xff\n"]
    assert passes(judge(answers, "a\n b\n", compare=compare)) == [True] * accepted + [False] * (7 - accepted)


def test_binary_files_are_always_compared_as_bytes():
    assert passes(judge([b"\0\n", b"\0\r\n"], b"\0\n", compare="lines")) == [True, False]


def test_prettier_forgives_style_and_nothing_else():
    needs.pinned_prettier()
    answers = [
        'function f(a){\r\n\t\treturn g("x",a)\r\n}',
        SCRIPT.replace("'x'", "'x '"),
        SCRIPT + "(",
        SCRIPT + "// c",
    ]
    run = judge(answers, SCRIPT, compare="prettier")
    assert passes(run) == [True, False, False, False]
    assert not run.report.notes
    assert (run.trials[1].lines_changed, run.trials[1].chars_changed) == (2, 41)
    assert "-  return g('x', a);\n+  return g('x ', a);\n" in run.trials[1].output


def test_prettier_leaves_other_languages_as_they_are():
    needs.pinned_prettier()
    assert passes(judge(['x = "a"\n', "x = 'a'\r\n"], "x = 'a'\n", "a.py", compare="prettier")) == [False, True]


def test_without_prettier_lines_are_compared_and_every_report_says_so(proctor, tmp_path):
    write_suite("suite", files={"input/calc.py": FIXED + "\n", "metadata.json": '{"mutation_type": "m"}'})
    proctor.env |= {"PROCTOR_CACHE": str(tmp_path / "cache"), "PATH": str(tmp_path)}
    shown = [proctor("run", "suite", "--agent", "noop", "--out", "out").stdout]
    shown += [proctor("report", "out", *form).stdout for form in ([], ["--json"], ["--markdown"])]
    assert "1 passed" in shown[0]
    assert all("proctor install prettier" in text and "compared as lines" in text for text in shown)


def test_the_indent_score_is_the_mean_distance_from_the_expected_indentation():
    assert judge(["a\n\t\t\tb\n c\n"], "a\n  b\n  c\n").trials[0].indent_score == 2.5


@pytest.mark.parametrize(
    ("also", "finding", "matched"),
    [
        ("mkdir __pycache__; touch __pycache__/x.pyc", None, 2),
        ("echo x >> other.txt", "mismatch: other.txt", 1),
        ("rm other.txt", "missing: other.txt", 1),
        ("touch calc.py.bak", "stray: calc.py.bak", 2),
        ("touch $(printf 'a\\377')", "stray: a\ufffd", 2),
        ("ln -sf kept other.txt", "mismatch: other.txt", 1),
        ("echo '*' > .gitignore; touch x", "stray: .gitignore, stray: x", 2),
    ],
)
def test_damage_and_strays_fail_a_right_fix(also, finding, matched):
    suite = write_suite("suite", files={"input/other.txt": "kept", "expected/other.txt": "kept"})
    run = run_command(suite, f"{FIX}; {also}")
    [row] = run.trials
    assert (row.status, row.findings) == (("failed", (f"files: {finding}",)) if finding else ("passed", ()))
    assert (row.files_matched, row.files_total) == (matched, 2)
    assert run.report.model_dump_json().encode()


def test_field_fault_20_a_stored_patch_applies_with_git_byte_for_byte(tmp_path):
    git = needs.program("git")
    before = {"crlf": b"a\r\nb\r\n", "latin": b"\xe9\n", "bin": b"\0a", "gone": b"x\n", "no end": b"a", "run": b"x\n"}
    after = {"crlf": b"a\r\nc\r\n", "latin": b"\xe8\rx\n", "bin": b"\0" + os.urandom(300), "no end": b"a\nb"}
    after |= {"run": b"x\n", 'new/é "q"': b"n\n", "empty": b"", "gone/inner": b"y\n"}
    write_files("suite/t", {"prompt.md": "Go."})
    write_files("suite/t/input", before)
    expected = write_files("suite/t/expected", after)
    (expected / "run").chmod(0o755)
    (expected / "link").symlink_to("crlf")
    run = proctor.run("suite", agent="oracle")
    copy = write_files(tmp_path / "copy", before)
    subprocess.run([git, "init", "-q"], cwd=copy, check=True)
    subprocess.run([git, "-c", "core.autocrlf=false", "apply"], input=run.patch("t", "oracle"), cwd=copy, check=True)
    assert passes(run) == [True]
    assert {name: (copy / name).read_bytes() for name in after} == after
    assert os.readlink(copy / "link") == "crlf" and os.access(copy / "run", os.X_OK)
