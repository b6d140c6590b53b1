"""A grade's checks and facts, as they are stored and as they reach the report."""

import json

from support.suites import write_files

PLUGIN = """
from proctor.plugin import Check, Grade, Grader

class Own(Grader):
    def describe(self):
        return "its own"

    async def grade(self, evidence):
        checks = [Check(name=status, status=status) for status in ("passed", "failed", "skipped", "unknown")]
        facts = {"files": 3, "model": {}, "files_total": "7", "lines_changed": 2.0, "tampered": True}
        return Grade(grader="own", passed=False, checks=checks, facts=facts)
"""


def stored_grade(proctor, out):
    (path,) = (proctor.folder / out).rglob("record.json")
    (grade,) = json.loads(path.read_text())["gradings"][0]["steps"][0]["grades"]
    return grade


def test_wrong_files_are_checks_and_the_stored_facts_keep_their_keys(proctor, suite):
    (right,) = proctor.run(suite, "--agent", "oracle", out="right")["trials"]
    (wrong,) = proctor.run(suite, "--agent", "noop", out="wrong")["trials"]
    assert right["checks"] == [] and "checks" not in stored_grade(proctor, "right")
    assert wrong["checks"] == [{"name": "calc.py", "passed": False, "detail": "mismatch"}]
    grade = stored_grade(proctor, "wrong")
    assert grade["checks"] == [{"name": "calc.py", "status": "failed", "message": "mismatch"}]
    counts = {"files_matched": 0, "files_total": 1, "lines_changed": 2, "chars_changed": 34, "indent_score": 0}
    assert grade["facts"] == {"compare": "bytes", "files": {"calc.py": "mismatch"}, "diagnosis": "no_edit"} | counts
    assert {key: wrong[key] for key in counts} == counts


def test_a_plugins_checks_are_reported_and_its_own_use_of_a_key_does_no_harm(proctor, suite, tmp_path):
    files = {
        "own.py": PLUGIN,
        "own-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: own\nVersion: 1\n",
        "own-1.dist-info/entry_points.txt": "[proctor.graders]\nown = own:Own\n",
    }
    proctor.env["PYTHONPATH"] = str(write_files(tmp_path / "plugin", files))
    write_files(suite, {"task-0/task.toml": '[[grade]]\ntype = "own"\n'})
    (trial,) = proctor.run(suite, "--agent", "oracle")["trials"]
    assert [tuple(check.values()) for check in trial["checks"]] == [
        ("passed", True, ""),
        ("failed", False, ""),
        ("skipped", None, "skipped"),
        ("unknown", None, "unknown"),
    ]
    assert (trial["cause"], trial["lines_changed"], trial["files_total"]) == ("tampered", 2, None)
    assert stored_grade(proctor, "out")["facts"]["files"] == 3
