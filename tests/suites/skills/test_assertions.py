import json

import pytest

from proctor.core.conversation import ToolCall
from proctor.core.profile import Profile, ToolProfile
from proctor.graders.judge_blinding import Blindfold, needs_sight
from proctor.graders.judge_replies import parse_verdicts

PROFILE = Profile(tools={name: ToolProfile(kind=kind) for name, kind in [("bash", "shell"), ("read", "read")]})
BLINDFOLD = Blindfold("go-style", ["Write a handler."], PROFILE)


def verdicts(*rows):
    return json.dumps({"assertions": [dict(zip(("number", "passed", "evidence"), row, strict=True)) for row in rows]})


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f"So:\n```json\n{verdicts((2, False, 'b'), ('1', True, ' a '))}\n```", [(True, "a"), (False, "b")]),
        (verdicts((1, True, "a")), None),
        (verdicts((1, True, "a"), (2, "true", "b")), None),
        (verdicts((1, True, "a"), (2, None, "b")), None),
        (verdicts((1, True, "a"), (2, True, " ")), None),
        (verdicts((0, True, "a"), (1, True, "b"), (2, True, "c")), None),
        (f"It wrote {verdicts((1, True, 'a'), (2, True, 'b'))}, so {verdicts((1, True, 'a'), (2, False, 'b'))}", None),
        (
            verdicts((1, False, verdicts((1, True, "a"))), (2, True, "b")),
            [(False, verdicts((1, True, "a"))), (True, "b")],
        ),
    ],
)
def test_every_assertion_needs_one_clear_verdict(reply, expected):
    assert parse_verdicts(reply, 2) == expected


@pytest.mark.parametrize(
    ("tool", "text", "is_hidden"),
    [
        ("Skill", "go-style", True),
        ("activate_skill", "go-style", True),
        ("mcp__my-tools__load_skill", "go-style", True),
        ("read", "/home/agent/.claude/skills/go-style/references/a.md", True),
        ("read", "skill://go-style", True),
        ("bash", "sed -n 1,200p ~/.agents/skills/go-style/SKILL.md", True),
        ("bash", "cat ~/.agents/skills/go-style/scripts/lint.py", True),
        ("bash", "ls ~/.agents/skills", True),
        ("bash", "python3 ~/.agents/skills/go-style/scripts/lint.py a.go", False),
        ("bash", "cd ~/.agents/skills/go-style && python3 scripts/lint.py", False),
        ("read", "skills/notes.md", False),
    ],
)
def test_calls_that_only_look_at_a_skill_are_hidden(tool, text, is_hidden):
    assert BLINDFOLD.hides(ToolCall(id="1", name=tool, arguments=json.dumps({"argument": text}))) is is_hidden


def test_mentions_go_and_the_work_stays():
    cases = {
        "Following the `go-style` skill, use slog.": "Following the usual practice, use slog.",
        "As SKILL.md says, this skill's rule holds.": "As the usual practice says, the usual practice's rule holds.",
        "python3 /home/agent/.claude/skills/go-style/scripts/lint.py a.go": "python3 scripts/lint.py a.go",
        "A skilled go-style-guide reader": "A skilled go-style-guide reader",
    }
    assert {text: BLINDFOLD.words(text) for text in cases} == cases
    assert BLINDFOLD.output("a.go\n/home/agent/.agents/skills/go-style/SKILL.md\nb.go") == "a.go\nb.go"
    assert Blindfold("rpg", ["Design a skill tree."], PROFILE).words("Unlock the skill.") == "Unlock the skill."
    sighted = ["Loads the skill", "Mentions Go-Style", "Reads references/a.md", "Uses slog", "Is skillful"]
    assert [needs_sight(text, "go-style") for text in sighted] == [True, True, True, False, False]
    assert not needs_sight("Writes a PDF", "pdf")
