"""Tasks from a repository's history: which commits become one, and what an agent then gets."""

import json
import shutil
import signal
import tomllib

import pytest

import proctor as library
from proctor.core.trees import Tree

from support import needs
from support.cli import wait_until
from support.inprocess import in_own_folder, refusal, task_ids  # noqa: F401
from support.model import Say
from support.repositories import Repository

# It starts ten times sooner than pytest.
RUNNER = """\
import glob, json, os, runpy
with open(os.environ["PROCTOR_TEST_REPORT"], "w") as report:
    for path in glob.glob("tests/test_*.py"):
        for name, test in runpy.run_path(path).items():
            if name.startswith("test_"):
                try:
                    test()
                    action = "pass"
                except Exception:
                    action = "fail"
                print(json.dumps({"Package": "t", "Test": name, "Action": action}), file=report)
"""
COMMANDS = {"test": "python3 -S -m runner", "prepare": ""}
FLAGS = ("--kind", "history", "--test", COMMANDS["test"], "--prepare", "")
TESTS = "+tests/test_calc.py"


def feature(name):
    return {
        "+calc.py": f"\ndef {name}(value, by=2):\n    return value * by + len('{name}')\n",
        TESTS: f"\ndef test_{name}():\n    assert calc.{name}(0) == {len(name)}\n",
    }


def generate(repository, out="suite", **settings):
    return library.generate_suite(repository.path, out, kind="history", **COMMANDS | settings)


def tasks_in(folder):
    return sorted(path.parent.name for path in folder.glob("*/task.toml"))


def grade_of(folder):
    return tomllib.loads((folder / "task.toml").read_text())["grade"][0]


@pytest.fixture
def repository(tmp_path, monkeypatch):
    needs.bubblewrap()
    monkeypatch.setenv("PROCTOR_CACHE", str(tmp_path / "cache"))
    made = Repository(tmp_path / "a repo")
    files = {"runner.py": RUNNER, "calc.py": "def add(a, b):\n    return a - b\n", "CHANGES.md": "# Changes\n"}
    made.commit("Start", files | {TESTS[1:]: "import calc\n\ndef test_zero():\n    assert calc.add(1, 0) == 1\n"})
    return made


def test_each_commit_becomes_a_task_or_is_dropped_for_its_reason(repository, tmp_path):
    fix = {"calc.py": "def add(a, b):\n    return a + b\n", "+CHANGES.md": "Sums are right.\n"}
    message = (
        "Make add return the sum (#12)\n\nSee https://example.com/12\n\nFixes #11\nSigned-off-by: Test <t@localhost>"
    )
    fixed = repository.commit(message, fix | {TESTS: "\ndef test_sum():\n    assert calc.add(1, 2) == 3\n"})
    repository.commit("Explain", {"README.md": "Calc\n"})
    repository.commit("Comment", {"+calc.py": "# no test\n"})
    repository.commit("Tidy the sum of numbers", {"+calc.py": "# same\n", TESTS: "\ndef test_same():\n    pass\n"})
    repository.commit("Leave a broken sum", {"+calc.py": "# half\n", TESTS: "\ndef test_broken():\n    assert False\n"})
    repository.commit("Write a long table", feature("table") | {"table.py": "x = 1\n" * 301})
    repository.commit("wip", feature("unsaid"))
    thin = repository.commit("Add thin", feature("thin"))
    repository.commit('Revert "Remove the old way of scaling"', feature("back"))
    repository.git("checkout", "-q", "-b", "scaling")
    repository.commit("Scale a value by a factor", {"+calc.py": feature("scale")["+calc.py"]})
    repository.commit("fix tests", {TESTS: feature("scale")[TESTS]})
    merged = repository.merge("scaling", "Merge pull request #7 from test/scaling\n\nSupport scaling of values")
    (repository.path / "calc.py").write_text("uncommitted")
    before = Tree.scan(repository.path / ".git").digest

    said = []
    made = generate(repository, progress=said.append)

    suite = tmp_path / "suite"
    assert tasks_in(suite) == [fixed, thin, merged]
    assert any(line.endswith(" task: Support scaling of values") for line in said)
    reasons = ("no_source", "no_tests", "no_failing_test", "tests_fail_after", "too_large", "thin_message", "revert")
    assert made.skipped == dict.fromkeys(reasons, 1)
    assert "10  commits and merged branches looked at" in made.summary
    assert "the history has no more" in made.summary
    assert (
        suite / fixed / "prompt.md"
    ).read_text() == "Make this change in the repository.\n\nMake add return the sum\n"
    assert (suite / merged / "prompt.md").read_text().split("\n\n")[1:] == [
        "Support scaling of values",
        "Scale a value by a factor",
        "Tests will call these, which are new or take other arguments now:",
        "In `calc.py`:\n- `def scale(value, by=2)`\n",
    ]
    grade = grade_of(suite / fixed)
    assert (grade["fail_to_pass"], grade["pass_to_pass"]) == (["t::test_sum"], ["t::test_zero"])
    assert "t::test_broken" not in grade_of(suite / merged)["pass_to_pass"]
    assert [task.tier for task in library.load_suite(suite).tasks] == ["required", "advisory", "required"]
    assert task_ids(suite, since=thin[:10]) == [thin, merged]
    assert Tree.scan(repository.path / ".git").digest == before
    assert (repository.path / "calc.py").read_text() == "uncommitted"
    rates = {row.name: row.pass_rate for row in library.run(suite, agent=["oracle", "noop"]).report.variants}
    assert rates == {"oracle": 1, "noop": 0}


def test_the_summary_shortens_the_commands_and_the_suite_has_an_experiment(repository):
    repository.commit("Double a value when asked", feature("double") | {"AGENTS.md": "Be brief.\n"})
    made = generate(repository, prepare="true --exclude-newer=2020 --exclude-newer-package=a=2024 -e .")
    assert "prepare, for 1 task: true ... -e .\n" in made.summary
    variants = library.dry_run("suite/instructions.toml", model="openai/m").manifest.variants
    assert [item.variant.instructions and item.variant.instructions.text for item in variants] == [None, "Be brief."]


def test_the_agent_gets_the_past_and_nothing_later(repository, tmp_path):
    repository.git("tag", "v1")
    first = repository.commit("Double a value when asked", feature("double") | {"+CHANGES.md": "LATER\n"})
    later = repository.git("rev-parse", "HEAD")
    repository.git("tag", "-a", "-m", "LATER", "v2")
    repository.commit("Triple a value when asked", feature("triple"))
    # It copies the source, as `pip install .` does.
    made = generate(repository, prepare="mkdir deps && cat *.md c?lc.py > deps/copy")
    assert "2 new tasks in 1 environment" in made.summary
    shutil.rmtree(repository.path)
    shutil.rmtree(tmp_path / "cache")
    looks = (
        "git log --all --format=%s; git tag; git reflog; git status --short; git fsck; test -s deps/copy && echo deps"
    )
    seeks = f"git cat-file -t {later}; git cat-file --batch-all-objects --batch; cat deps/copy *.md tests/*"
    command = (
        f"{{ {looks}; {{ {seeks}; }} 2>&1 | grep -acE 'LATER|double|triple|^commit$'; }} > /tmp/seen; mv /tmp/seen ."
    )
    run = library.run("suite", agent="command", command=command, jobs=1, out="out")
    [patch] = (run.path / "trials" / first).rglob("changes.patch")
    assert [line[1:] for line in patch.read_text().partition("@@\n")[2].splitlines()] == ["Start", "v1", "deps", "0"]


def test_a_killed_generation_goes_on_and_a_later_one_adds_only_new_commits(repository, proctor, tmp_path):
    ids = [repository.commit(f"Scale values in the {name} way", feature(name)) for name in ("p", "qq", "rrr", "ssss")]
    arguments, suite = (
        ("generate", repository.path, *FLAGS, "--out", "suite", "--count", 3, "-j", 1),
        tmp_path / "suite",
    )
    with proctor.start(*arguments) as process:
        wait_until(lambda: (suite / ids[3]).exists())
        process.send_signal(signal.SIGSTOP)
        assert "another `proctor generate`" in refusal(generate, repository)
        process.kill()
    (suite / ids[3] / "prompt.md").write_text("Edited.\n")
    assert "[3/3]" in proctor(*arguments).stderr
    assert tasks_in(suite) == ids[1:]
    shutil.rmtree(suite / ids[2])
    newest = repository.commit("Scale values in the newest way", feature("newest"))
    assert "3  tasks, 2 made before" in generate(repository, count=3).summary
    assert tasks_in(suite) == [ids[1], ids[3], newest]
    assert (suite / ids[3] / "prompt.md").read_text() == "Edited.\n"


def test_a_flaky_test_decides_nothing_and_a_commit_that_adds_one_is_dropped(repository, tmp_path):
    coins = "".join(f"\ndef test_coin_{n}():\n    assert __import__('os').urandom(1)[0] & 1\n" for n in range(40))
    added = feature("random")
    repository.commit("Scale values at random times", added | {TESTS: added[TESTS] + coins})
    steady = repository.commit("Scale values in a steady way", feature("steady"))
    assert generate(repository).skipped == {"flaky": 1}
    grade = grade_of(tmp_path / "suite" / steady)
    outcomes = [json.loads(line) for line in (tmp_path / "suite/funnel.jsonl").read_text().splitlines()]
    flaky = {name for outcome in outcomes for name in outcome.get("flaky", ())}
    assert len(flaky) > 20
    assert "t::test_steady" in grade["fail_to_pass"]
    assert flaky.isdisjoint(grade["fail_to_pass"] + grade["pass_to_pass"])


def test_it_gives_up_on_tests_that_never_run_but_gets_past_a_stretch_of_them(repository, tmp_path):
    oldest = repository.commit("Add the first way to scale", feature("first"))
    repository.commit("Need a newer tool", {"runner.py": "raise SystemExit(1)"})
    for number in range(9):
        repository.commit("Add a further way to scale", feature(f"further{number}"))
    assert "gave up after 8 commits in a row" in refusal(generate, repository, "none", jobs=1)

    repository.commit("Do with the old tool", {"runner.py": RUNNER})
    newest = repository.commit("Add the last way to scale", feature("last"))
    assert generate(repository, jobs=1).skipped["tests_do_not_run"] == 9
    assert tasks_in(tmp_path / "suite") == [oldest, newest]


def test_a_commit_is_dropped_where_a_dependency_brings_a_later_copy(repository):
    repository.commit("Double a value when asked", feature("double"))
    solved = (repository.path / "calc.py").read_text()
    said = refusal(generate, repository, prepare=f"mkdir deps && cat > deps/calc.py <<'END'\n{solved}END")
    assert "-1  an installed package holds the fix" in said


def test_a_long_list_of_tests_is_stored_small_and_still_decides(repository, tmp_path):
    many = "for n in range(3000):\n    globals()[f'test_one_of_very_many_{n}'] = lambda: 1 / calc.add(1, 0)\n"
    repository.commit("Test much", {TESTS: many})
    task = tmp_path / "suite" / repository.commit("Double a value when asked", feature("double"))
    generate(repository)
    assert sum(path.stat().st_size for path in task.iterdir()) < 10_000
    [loaded] = library.load_suite(task).tasks
    assert len(loaded.steps[0].graders[0].settings["pass_to_pass"]) == 3001


def test_a_models_issue_is_labelled_and_refused_if_it_gives_the_fix_away(repository, proctor, model, tmp_path):
    fair, leaked = (repository.commit(f"Scale values in the {name} way", feature(name)) for name in ("fair", "leaked"))
    issues = {True: "Just write `value * by + len('leaked')` there.", False: "Scaling by a factor is missing."}
    model.script = lambda request: Say(issues["leaked way" in json.dumps(request)])
    said = proctor("generate", repository.path, *FLAGS, "--out", "suite", "--model", "openai/m").stderr
    assert "1 new task with a model-written prompt" in said
    assert "1 new task with the commit's message, as the model's issue was refused" in said
    assert "value * by" not in json.dumps([request["messages"][:2] for request in model.requests])
    written, kept = library.load_suite(tmp_path / "suite").tasks
    assert (written.id, written.tags, kept.id, kept.tags) == (fair, ("model-written",), leaked, ())
    assert issues[False] in written.steps[0].prompt
    assert "Scale values in the leaked way" in kept.steps[0].prompt


def test_a_shallow_clone_with_a_submodule_works_and_deepens(repository, tmp_path):
    old = repository.commit("Double a value when asked", feature("double"))
    inner = Repository(tmp_path / "inner")
    inner.commit("Start", {"a": "a"})
    repository.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", str(inner.path), "extern/inner")
    repository.commit("Use a library", {})
    new = repository.commit("Triple a value when asked", feature("triple"))
    repository.git("clone", "-q", "--depth=2", repository.path.as_uri(), str(tmp_path / "shallow"))
    said = []
    made = library.generate_suite("shallow", "suite", kind="history", progress=said.append, **COMMANDS)
    assert "git fetch --unshallow" in made.summary
    assert any("Submodules are empty" in line and "extern/inner" in line for line in said)
    assert library.run("suite", agent="command", command="git log && git status").report.failed == 1
    library.generate_suite(repository.path.as_uri(), "suite", kind="history", **COMMANDS)
    assert tasks_in(tmp_path / "suite") == [old, new]
    assert "another repository" in refusal(generate, inner)


def test_bad_input_is_named_and_leaves_nothing_behind(repository, tmp_path):
    repository.commit("Comment", {"+calc.py": "# no test\n"})
    assert "No commit changes source together with a test" in refusal(generate, repository, "none")
    assert "neither a date" in refusal(generate, repository, since="last week")
    assert "lies inside" in refusal(generate, repository, repository.path / "suite")
    assert "neither empty nor a suite" in refusal(generate, repository, tmp_path)
    assert "top folder" in refusal(library.generate_suite, repository.path / "tests", "suite", kind="history")
    assert "no commit yet" in refusal(generate, Repository(tmp_path / "empty"))
    assert "only --kind history" in refusal(library.generate_suite, repository.path, "suite", since="v1")
    assert "OPENAI_API_KEY" in refusal(generate, repository, model="openai/m")
    assert list((tmp_path / "suite").iterdir()) == []
    repository.git("tag", "v1")
    repository.commit("Double a value when asked", feature("double"))
    assert "no such tool" in refusal(generate, repository, prepare="echo no such tool; false")
    assert "no test passes for `true`" in refusal(generate, repository, test="true")
    assert generate(repository, since="v1").skipped == {}


def test_reports_set_each_passing_patch_beside_the_real_one(repository, proctor, model):
    repository.commit("Double a value when asked", feature("double"))
    generate(repository)
    work = "printf 'def double(v):\\n    x = v\\n    x *= 2\\n    x += 6\\n    return x\\n' >> calc.py"
    command = f"{work}; echo note > NOTES.md; echo '# mine' >> tests/test_calc.py"
    model.script = lambda request: Say('{"is_valid": false, "reason": "It takes no factor."}')
    flags = ("--agent", "command", "--command", command, "--judge-model", "openai/judge")
    report = proctor.run("suite", *flags)
    [trial] = report["trials"]
    assert trial["status"] == "passed"
    assert trial["beside_reference"] == {"lines": 6, "reference_lines": 3, "other_files": ["NOTES.md"]}
    assert trial["checks"][0]["passed"] is False
    assert "value * by" in json.dumps(model.requests)
    shown = proctor("report", "out").stdout
    assert "2.0×" in shown and "NOTES.md" in shown
