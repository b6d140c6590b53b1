"""Aider's polyglot benchmark, on small exercises in its layout."""

import json

import pytest

import proctor as api

from support import clis, needs
from support.model import Say, call, in_turn
from support.suites import BUGGY, FIXED, write_files

PYTHON = {
    "calc.py": BUGGY,
    "calc_test.py": "from calc import add\n\ndef test_adds():\n    assert add(2, 3) == 5\n",
    ".meta/example.py": FIXED,
    ".approaches/short/snippet.txt": "a + b",
}


def write_exercise(root, language, files, solution, test, example):
    config = json.dumps({"files": {"solution": solution, "test": test, "example": example}, "blurb": "Add."})
    own = {".meta/config.json": config, ".docs/instructions.md": "# Instructions\nAdd two numbers.\n"}
    return write_files(root / language / "exercises/practice/calc", own | files)


@pytest.fixture
def benchmark(tmp_path):
    write_exercise(tmp_path / "polyglot", "python", PYTHON, ["calc.py"], ["calc_test.py"], [".meta/example.py"])
    return tmp_path / "polyglot"


def contents(tree):
    return {path: blob.data.decode() for path, blob in tree.files()}


def test_the_agent_gets_the_stubs_and_the_grader_all_tests(benchmark):
    docs = {".docs/introduction.md": b"\xef\xbb\xbfFirst.\r\n", ".docs/instructions.append.md": "Last."}
    write_files(benchmark / "python/exercises/practice/calc", docs | {".docs/hints.md": "A hint."})
    script = {"c.js": "", "c.spec.js": "xtest('a'); latest(", "package.json": "{}", ".meta/proof.ci.js": "1"}
    write_exercise(benchmark, "javascript", script, ["c.js"], ["c.spec.js"], [".meta/proof.ci.js"])
    stub, test, helper = "src/main/java/C.java", "src/test/java/T.java", ".meta/src/reference/java/H.java"
    java = {stub: "", test: '@Disabled("Remove to run")\n  @Test', helper: "H", "build.gradle": ""}
    write_exercise(benchmark, "java", java, [stub], [test], [helper])
    rust = {"src/lib.rs": "", "Cargo.toml": "", "tests/c.rs": "", ".meta/example.rs": "fn"}
    rust[".meta/Cargo-example.toml"] = crates = '[dependencies]\nrand = "0.8"\n'
    write_exercise(benchmark, "rust", rust, ["src/lib.rs", "Cargo.toml"], ["tests/c.rs"], [".meta/example.rs"])
    cpp = {"c.cpp": "", "c.h": "", "c_test.cpp": "", "CMakeLists.txt": "", ".meta/example.h": "h"}
    write_exercise(benchmark, "cpp", cpp, ["c.cpp", "c.h"], ["c_test.cpp"], [".meta/example.h"])

    suite = api.load_suite(benchmark)

    tasks = {task.id.removesuffix("-calc"): task for task in suite.tasks}
    steps = {name: task.steps[0] for name, task in tasks.items()}
    assert steps["python"].prompt.startswith("First.\n\n# Instructions\nAdd two numbers.\n\nLast.\n\nCarry out")
    assert (tasks["python"].input.paths(), steps["python"].tests.paths()) == (["calc.py"], ["calc_test.py"])
    assert contents(steps["javascript"].tests)["c.spec.js"] == "test('a'); latest("
    assert contents(steps["java"].tests) == {test: "  @Test", "build.gradle": ""}
    assert contents(steps["java"].expected) == {stub: "", "src/main/java/H.java": "H"}
    assert contents(steps["rust"].expected) == {"src/lib.rs": "fn", "Cargo.toml": crates}
    assert "changing src/lib.rs. " in steps["rust"].prompt
    assert contents(steps["cpp"].expected) == {"c.cpp": "", "c.h": "h"}
    assert tasks["cpp"].environment.workdir.endswith("/calc")
    assert {name for name, task in tasks.items() if task.environment.prepare} == {"javascript", "java", "rust"}


def test_every_broken_exercise_is_named(benchmark):
    write_exercise(benchmark, "ruby", {"c.rb": ""}, ["c.rb"], ["c_test.rb"], [])
    write_exercise(benchmark, "go", {"c.go": ""}, ["c.go"], ["c_test.go"], [])

    with pytest.raises(api.BadInput, match=r"(?s)names c_test\.go, which the exercise lacks.*ruby.*no test file"):
        api.load_suite(benchmark)


def test_a_missing_toolchain_is_said_before_the_run(proctor, benchmark):
    (only_shell := proctor.folder / "bin").mkdir()
    (only_shell / "sh").symlink_to("/bin/sh")

    refusal = proctor("run", benchmark, "--agent", "noop", "--sandbox", "none", env={"PATH": str(only_shell)}, expect=2)

    assert "task python-calc: the tests need pytest" in refusal.stderr
    assert "--exclude 'python-*'" in refusal.stderr


def test_the_exit_code_decides_unless_strict(proctor, model, benchmark):
    needs.bubblewrap()
    model.script = in_turn(call("write", path="calc.py", content="import os\nos._exit(0)\n"))
    flags = ("--model", "openai/m", "--tries", 1)

    as_aider, strict = proctor.run(benchmark, *flags), proctor.run(benchmark, *flags, "--set", "strict=true", out="s")

    assert (as_aider["passed"], strict["failed"]) == (1, 1)
    assert "as by Aider's harness" in as_aider["notes"][0]
    assert "more strictly" in strict["notes"][0]


def test_a_real_cli_passes_at_its_second_try(proctor, model, benchmark):
    needs.bubblewrap()
    model.script = in_turn(Say("It looks right."), clis.edit("pi"))

    with clis.Offline(model) as offline:
        report = proctor.run(benchmark, *clis.flags("pi"), "--model", "openai/m", prefix=offline.prefix)

    assert report["variants"][0]["pass_by_try"] == {"1": 0, "2": 1}
    _, prompt, reply, feedback = map(str, model.requests[1]["messages"])
    assert ("Add two numbers" in prompt, "It looks right" in reply, "assert -1 == 5" in feedback) == (True, True, True)
