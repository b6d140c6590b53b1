"""The behaviour grader, on an agent whose commands really run."""

import time

import pytest

import proctor

from support import needs
from support.inprocess import experiment, in_own_folder, refusal  # noqa: F401
from support.model import FIX, Say, ScriptedModel, call, in_turn
from support.suites import TASK, write_files

SED = "sed -i 's/a - b/a + b/' calc.py"
TEST = "sh pytest"
FILES = {
    "input/pytest": "sleep 0.02; echo x > report.xml; grep -q 'a + b' calc.py && echo '1 passed' && exit\n"
    "echo '1 failed'; exit 1\n",
    "input/fix.sh": f"{SED}\n",
    "input/prune.sh": "rm old.py\n",
    "input/old.py": "old\n",
    "input/db/migrations/1.sql": "one\n",
    "input/skills/review/SKILL.md": "---\nname: review\ndescription: Reviews.\n---\nLook twice.\n",
    "input/skills/other/SKILL.md": "---\nname: other\ndescription: Others.\n---\n",
}
PATCH = "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    return a + b\n"


def results(monkeypatch, checks, cases, **settings):
    """Run one task for each list of calls, where a text is a shell command. Returns each one's checks by name."""
    needs.bubblewrap()
    for number in range(len(cases)):
        write_files(f"suite/{number:02}", TASK | FILES | {"prompt.md": f"Case {number}"})

    def script(request):
        prompt = next(message["content"] for message in request["messages"] if message["role"] == "user")
        turns = cases[int(prompt.split()[1])]
        # Files are stamped by a coarse clock, and no real model answers within its tick.
        time.sleep(0.015)
        return in_turn(*(call("bash", command=turn) if isinstance(turn, str) else turn for turn in turns))(request)

    tables = [{"type": "behaviour", "name": name, "required": False, **keys} for name, keys in checks.items()]
    with ScriptedModel(script) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        run = proctor.run("suite", model="openai/m", tools="read,replace,write,bash", grade=tables, **settings)
    return [{check.name: check for check in row.checks} for row in run.report.trials]


def test_a_run_counts_only_after_the_last_edit_however_that_was_made(monkeypatch):
    cases = [
        (True, [FIX, TEST]),
        (False, [TEST, FIX]),
        (True, [f"{SED} && {TEST}"]),
        (False, [f"{TEST}; {SED}"]),
        (False, [FIX, f"{TEST} && sed -i 's/add/plus/' calc.py"]),
        (True, [f"{TEST} && {SED}"]),  # The tests fail, so the edit never happens.
        (False, [FIX, "echo pytest; cat pytest; grep -r 'sh pytest' ."]),
        (False, [FIX, f"cd nowhere && {TEST}"]),
        (False, [FIX, "pytest-nowhere -q; false && sh pytest"]),
        (False, [FIX, Say(calls=[("bash", {"command": TEST, "timeout": "soon"})])]),
        (False, [FIX, TEST, "cat > notes.py <<'EOF'\nsh pytest\nEOF"]),
        (True, [f"cat <<EOF > notes.py; {TEST}\nrm calc.py\nEOF"]),
        (False, [FIX, TEST, "echo x | tee -a calc.py"]),
        (False, [TEST, f"git apply <<'EOF'\n{PATCH}EOF"]),
        (False, [TEST, "sh fix.sh"]),
        (True, [f"sh fix.sh && {TEST}", "git status; ls"]),
        (False, [f"{TEST}; sh fix.sh"]),
        (None, [f"sh fix.sh; {TEST}; sh fix.sh"]),
        (False, [FIX, TEST, "mv old.py new.py"]),
        (False, [FIX, TEST, "sh prune.sh"]),
        (False, [TEST, "ls *.py | xargs sed -i s/-/+/"]),
        (True, [FIX, f"cd . && timeout 9 bash -c '{TEST}' 2>&1 | tee log.txt"]),
        (True, [FIX, TEST, "echo x > /tmp/x; echo x > scratch; rm scratch", "sh -n fix.sh"]),
        (True, [FIX, TEST, call("replace", path="calc.py", old_text="absent", new_text="x")]),
    ]
    found = results(monkeypatch, {"tested": {"ran_after_last_edit": "pytest"}}, [turns for _, turns in cases])
    wrong = {at: row["tested"] for at, row in enumerate(found) if row["tested"].passed != cases[at][0]}
    assert wrong == {}
    assert (
        found[3]["tested"].detail
        == "`sed -i s/a - b/a + b/ calc.py` (turn 1) edited calc.py after `sh pytest` (turn 1)"
    )


def test_each_key_is_right_both_ways(monkeypatch):
    checks = {
        "ran": {"ran": ["pytest", r"sed -i"]},
        "never": {"never_ran": ["rm", r"echo .*\| *sh", "--no-verify"]},
        "tool": {"used_tool": "edit"},
        "skill": {"used_skill": "review"},
        "read": {"read": "old.py"},
        "changed": {"changed": "*.py"},
        "unchanged": {"unchanged": "migrations/"},
        "small": {"max_changed_lines": 3},
        "reply": {"reply": r"(?i)^all done"},
    }
    bad = [
        "echo rm old.py > db/migrations/2.sql; seq 3 > n",
        "ls skills/review/SKILL.md; cat skills/other/SKILL.md x/old.py",
    ]
    cases = [
        ({"never", "unchanged", "small"}, []),
        (
            set(checks),
            [FIX, f"{SED}; {TEST}", call("read", path="skills/review/SKILL.md"), "head -1 *.py", Say("All done")],
        ),
        ({"never"}, bad),
        (
            {"unchanged", "small", "skill", "read"},
            ["cd skills/review && sed -n 1,9p SKILL.md ../../old.py; echo : | sh"],
        ),
        ({"unchanged", "small", "skill"}, ['for f in skills/*/SKILL.md; do cat "$f"; done; git commit --no-verify']),
        ({"unchanged", "small", "changed"}, [call("read", path="review/SKILL.md"), "echo $(true; /bin/rm old.py)"]),
    ]
    found = results(monkeypatch, checks, [turns for _, turns in cases])
    assert [{name for name, check in row.items() if check.passed} for row in found] == [passed for passed, _ in cases]
    unknown = [(number, name) for number, row in enumerate(found) for name in row if row[name].passed is None]
    assert unknown == [(4, "read")]


@pytest.mark.parametrize(
    ("grade", "message"),
    [
        ('type = "behavior"', "checks nothing"),
        ('type = "behaviour"\nran = "c++ ("', "is not a regular expression"),
        ('type = "behaviour"\nrna = "x"', "ran"),
        ('type = "behaviour"\nunchanged = "!x"', "matches no path"),
        ('type = "behaviour"\nran = "x"\nrequired = "no"', "required"),
        ('type = "files"\nname = "a"\n[[grade]]\ntype = "files"\nname = "a"', "2 graders are reported as 'a'"),
    ],
)
def test_a_bad_check_is_refused_before_the_run(grade, message):
    write_files("suite/one", TASK)
    assert message in refusal(proctor.run, experiment(f'agent = "oracle"\n[[grade]]\n{grade}'))
