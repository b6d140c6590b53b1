import json
import os
import subprocess
from pathlib import Path

import pytest

import proctor

from support.inprocess import in_own_folder, refusal  # noqa: F401
from support.skills import SKILL, case, write_skill
from support.suites import write_files


def read(folder, **settings):
    return {task.id: task for task in proctor.load_suite(folder, **settings).tasks}


def assertions(task):
    return task.steps[0].graders[0].settings["assertions"]


def inputs(task):
    return {path: blob.data.decode() for path, blob in task.input.files()} if task.input else {}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ({"evals": [{"prompt": "P", "expectations": ["A"], "assertions": ["B"]}]}, ["B", "A"]),
        (
            [{"task": "P", "assertions": [{"id": "1.1", "text": "A", "trap": "T"}, {"name": "n", "description": "B"}]}],
            ["A", "B"],
        ),
        ({"testCases": [{"Prompt": " P\r\n", "assertions": [], "expectedOutput": "A"}]}, ["A"]),
        ({"cases": [{"query": "P", "expected_behavior": ["A", "A"], "expected_output": "O"}]}, ["A", "A (2)"]),
        ({"prompt": "P", "assertions": "A"}, ["A"]),
        ([{"prompt": "P", "assertions": {"must": ["A"], "must_not": [{"text": "B"}]}}], ["must: A", "must_not: B"]),
        (
            [{"prompt": "P", "assertions": [{"type": "not_contains", "value": "x"}]}],
            ['{"type": "not_contains", "value": "x"}'],
        ),
        (
            [
                {
                    "prompt": "P",
                    "assertions": [{"text": "A", "type": "regex", "pattern": "x"}, {"text": "B", "type": "semantic"}],
                }
            ],
            [{"text": "A", "detail": '{"type": "regex", "pattern": "x"}'}, "B"],
        ),
    ],
)
def test_cases_are_read_as_people_write_them(written, expected):
    (task,) = read(write_skill("skill", files={"evals/evals.json": json.dumps(written).encode("utf-16")})).values()
    assert (task.id, task.steps[0].prompt, assertions(task)) == ("go-style/1", "P", expected)


def test_every_problem_is_named_at_once_and_a_bad_case_can_be_left_out():
    write_files(".", {"secret.txt": "s"})
    cases = [
        case(1, "a"),
        {"id": 2, "turns": ["hello"], "assertions": ["A"]},
        {"id": 3, "prompt": "P", "must_have": ["x"]},
        case(4, "a", files=["evals/files/gone.csv"]),
        case(5, "a", files=["../secret.txt"]),
        case(6, "a", files=["evals/link"]),
        case(7, assertions=[{"name": "has_docs"}]),
        case(8, "a", should_trigger="maybe"),
    ]
    os.symlink("../../secret.txt", write_skill("skill", cases) / "evals/link")
    causes = ['no "prompt"', "nothing to judge", "not exist", "outside", "outside", "states nothing", "true, false"]
    *lines, way_on = refusal(read, "skill").splitlines()
    assert way_on.endswith("--exclude go-style/7 --exclude go-style/8")
    assert len(lines) == len(causes)
    for number, (line, cause) in enumerate(zip(lines, causes, strict=True), 2):
        assert f"evals.json: case {number}: " in line and cause in line
    assert list(read("skill", exclude=[f"go-style/{number}" for number in range(2, 9)])) == ["go-style/1"]
    assert 'has no cases. They go in a list under "evals"' in refusal(read, write_skill("empty", {"version": 2}))
    assert "has no evals/evals.json" in refusal(read, write_skill("bare"))
    assert "no SKILL.md" in refusal(read, write_skill("lost", [case(1, "a")], {"SKILL.md": None}) / "evals/evals.json")


def test_input_files_go_where_the_prompt_says_and_bring_neither_answers_nor_the_skill():
    cases = [
        case(1, "a", files=["evals/files/app/a.py", {"path": "evals/files/app/lib/b.py", "purpose": "p"}]),
        case(2, "a", prompt="Fix repo/evals/files/app/a.py.", files=["repo/evals/files/app/a.py"]),
        case(3, "a", files=["evals\\files\\app", {"path": "n.txt", "content": "N"}], must_have=["x"]),
        case(4, "a", files=["SKILL.md", "references/r.md", "evals/evals.json", "data/d.csv", "data/alias"]),
        case(5, "a", files=["."]),
    ]
    files = {"evals/files/app/a.py": "A", "evals/files/app/lib/b.py": "B", "references/r.md": "R", "data/d.csv": "D"}
    os.symlink("../evals/evals.json", write_skill("skill", cases, files | {"evals/key.md": "K"}) / "data/alias")
    tasks = list(read("skill").values())
    assert [inputs(task) for task in tasks] == [
        {"a.py": "A", "lib/b.py": "B"},
        {"repo/evals/files/app/a.py": "A"},
        {"a.py": "A", "lib/b.py": "B", "n.txt": "N"},
        {"data/d.csv": "D"},
        {"data/d.csv": "D"},
    ]
    notes = " ".join(proctor.dry_run("skill", agent="noop").manifest.notes)
    for text in ('"must_have"', "keys or the answers (go-style/4, go-style/5)", "must not have them (go-style/4"):
        assert text in notes
    (skill,) = proctor.load_suite("skill").variants[0].skills
    assert [path for path, blob in skill.files.files() if blob.kind != "link"] == [
        "SKILL.md",
        "data/d.csv",
        "references/r.md",
    ]


def test_evals_find_their_skills_in_a_repository():
    queries = {"should_trigger": ["Q1"], "should_not_trigger": [{"query": "Q2"}]}
    write_skill(
        "repo/skills/a", [case(1, "a"), case(1, "b")], {"evals/trigger-eval.json": json.dumps(queries)}, name="a"
    )
    write_skill("repo/skills/a/evals/fixtures/x", [case(9, "a")], name="fixture")
    write_skill("repo/.claude/skills/a", [case(8, "a")], name="a")
    for name in "bcd":
        write_skill(f"repo/skills/{name}", [] if name == "d" else None, name=name)
    root = {"skill_name": "b", "evals": [case("first", "a")]}
    write_files("repo/evals", {"evals.json": json.dumps(root), "c/evals.json": json.dumps([case(0, "a")])})
    suite = proctor.load_suite("repo")
    assert [task.id.partition("-")[0] for task in suite.tasks] == [
        "a/1",
        "a/1~2",
        "a/trigger",
        "a/trigger",
        "b/first",
        "c/0",
    ]
    assert suite.notes == (
        "These skills are left out, as another skill has the same name: .claude/skills/a.",
        "Skills with no evals, which are not tested: d.",
    )
    assert list(read("repo/evals/evals.json")) == ["b/first"]
    write_files("repo/evals", {"evals.json": json.dumps([case(1, "a")])})
    assert 'Set its "skill_name"' in refusal(read, "repo")
    mixed = [
        case(1, "a", skill="d"),
        {"query": "Q", "should_trigger": "b"},
        {"query": "R", "shouldTrigger": "no", "skill": "b"},
    ]
    write_files("repo/evals", {"evals.json": json.dumps(mixed), "more.yaml": ""})
    suite = proctor.load_suite("repo/evals/evals.json")
    rules = [(task.skill, [*task.steps[0].graders[0].settings][-1]) for task in suite.tasks]
    assert rules == [("b", "used_skill"), ("b", "never_used_skill"), ("d", "assertions")]
    assert "These files were not read as evals: evals/more.yaml." in proctor.load_suite("repo").notes
    # A skill among a task's files makes no suite of skills.
    write_skill("outer/suite/task/input", [case(1, "a")], {"../prompt.md": "P", "../expected/x": "x"})
    assert proctor.load_suite("outer").format == "native"


def test_an_old_copy_comes_from_a_folder_or_a_revision():
    def old_text(source):
        suite = proctor.load_suite("repo", old_skill=source)
        (skill,) = suite.variants[1].skills
        return [variant.name for variant in suite.variants[:2]], {p: b.data.decode() for p, b in skill.files.files()}

    write_skill("repo/skills/s", [case(1, "a")], words="old")
    git = ["git", "-C", "repo", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "one"]):
        subprocess.run([*git, *command], check=True)
    write_skill("repo/skills/s", words="new", files={"../../README.md": "r"})
    write_skill("snapshot", [case(1, "a")], words="old")
    expected = ["with_skill", "old_skill"], {"SKILL.md": SKILL.format(name="go-style", words="old")}
    assert old_text("HEAD") == old_text("snapshot") == old_text(Path("snapshot")) == expected
    assert "no such revision" in refusal(read, "repo", old_skill="v9")
    assert "only other" in refusal(read, "repo", old_skill=write_skill("renamed", name="other"))
