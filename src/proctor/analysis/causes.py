"""Why a trial failed, from its record alone."""

from collections.abc import Sequence

from proctor.core.records import Grade, StepWork, TrialRecord
from proctor.core.skill_evals import TRIGGER_CHECK

CAUSES = {
    "tampered": "tampered",
    "crashed": "crashed",
    "looped": "looped",
    "out_of_time": "out of time",
    "out_of_turns": "out of turns",
    "out_of_budget": "out of tokens or money",
    "malformed_calls": "malformed tool calls",
    "edits_rejected": "edit calls rejected",
    "no_edit": "no edit made",
    "syntax_broken": "syntax broken",
    "formatting_only": "formatting only",
    "wrong_file": "wrong file",
    "wrong_place": "wrong place",
    "wrong_change": "right place, wrong change",
    "incomplete": "part of the change missing",
    "extra_changes": "extra changes",
    "not_fixed": "not fixed",
    "broke_other_tests": "broke something else",
    "tests_failed": "tests failed",
    "no_score": "no score",
    "low_score": "score below the published result",
    "output_wrong": "output files missing or wrong",
    "assertion_failed": "an assertion failed",
    "judge_rejected": "the judge rejected the work",
    "behaviour_failed": "a behaviour check failed",
    "check_failed": "another check failed",
}
"""Each cause in words. Where several apply, the first is given."""

_STOPS = {
    **dict.fromkeys(("crashed", "out_of_memory"), "crashed"),
    "timeout": "out_of_time",
    "turn_limit": "out_of_turns",
    "malformed_calls": "malformed_calls",
    **dict.fromkeys(
        ("cost_limit", "token_limit", "output_limit", "context_overflow", "student_prefix_limit"), "out_of_budget"
    ),
}
_GRADERS = {
    "files": "wrong_change",
    **dict.fromkeys(("command", "tests", "reward", "swe-bench"), "tests_failed"),
    "artifacts": "output_wrong",
    "behaviour": "behaviour_failed",
    "size": "extra_changes",
    "require_edit": "no_edit",
}


def cause_of(record: TrialRecord) -> str | None:
    """Return the key of `CAUSES` for a failed trial, or None for any other.

    Tampering in any step comes first. Otherwise the cause is that of the first step that failed.
    """
    attempt, grading = record.attempt, record.grading
    if record.status != "failed" or not attempt or not grading:
        return None
    if grading.tampered:
        return "tampered"
    for work, verdict in zip(attempt.final_steps, grading.steps, strict=False):
        if verdict.status == "failed":
            return _of_step(work, [grade for grade in verdict.grades if not grade.passed])
    return "check_failed"


def _of_step(work: StepWork, failures: Sequence[Grade]) -> str:
    found = {grade.typed_facts.diagnosis or "" for grade in failures} & CAUSES.keys()
    if _made_no_edit(work, failures):
        found.add("no_edit")
    editors = [tool for tool in work.tools if tool.kind in ("edit", "write")]
    if found & {"no_edit", "incomplete"} and any(tool.errors for tool in editors):
        all_were_cut = all(tool.errors <= tool.cut_short for tool in editors)
        found.add("out_of_budget" if all_were_cut else "edits_rejected")
    # A skill's trigger query is meant to end at its few turns.
    is_planned_stop = work.stop.reason == "turn_limit" and [grade.name for grade in failures] == [TRIGGER_CHECK]
    if work.stop.reason in _STOPS and not is_planned_stop:
        found.add(_STOPS[work.stop.reason])
    if not found:
        decisive = [grade for grade in failures if not grade.is_about_tools] or failures
        found = set(map(_of_grade, decisive))
    return next((cause for cause in CAUSES if cause in found), "check_failed")


def _of_grade(grade: Grade) -> str:
    if grade.grader == "best_score":
        return "no_score" if grade.facts.get("best_submission") is None else "low_score"
    if grade.is_judge:
        return "assertion_failed" if grade.checks else "judge_rejected"
    return _GRADERS.get(grade.grader, "check_failed")


def _made_no_edit(work: StepWork, failures: Sequence[Grade]) -> bool:
    # A judge or a behaviour check may have wanted no edit.
    grades = [grade for grade in failures if not grade.is_judge and grade.grader != "behaviour"]
    if work.changed or work.oversize or not grades:
        return False
    only_looked = work.spend.calls > 0 and all(tool.kind in ("read", "search") for tool in work.tools)
    return only_looked or not any(grade.sees_beyond_changes for grade in grades)
