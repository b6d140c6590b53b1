"""Why a trial failed, from its record alone."""

from collections.abc import Sequence

from proctor.core.records import Grade, StepWork, TrialRecord

DIAGNOSIS = "diagnosis"
"""The fact of a failing grade that holds what the changes and the transcript showed."""

CAUSES = {
    "tampered": "tampered",
    "crashed": "crashed",
    "looped": "looped",
    "out_of_time": "out of time",
    "out_of_turns": "out of turns",
    "out_of_budget": "out of tokens or money",
    "edits_rejected": "edit calls rejected",
    "no_edit": "no edit made",
    "syntax_broken": "syntax broken",
    "formatting_only": "formatting only",
    "wrong_file": "wrong file",
    "wrong_place": "wrong place",
    "wrong_change": "right place, wrong change",
    "incomplete": "part of the change missing",
    "extra_changes": "extra changes",
    "tests_failed": "tests failed",
    "check_failed": "another check failed",
}
"""Each cause in words. Where several apply, the first is given."""

_STOPS = {
    **dict.fromkeys(("crashed", "out_of_memory"), "crashed"),
    "timeout": "out_of_time",
    "turn_limit": "out_of_turns",
    **dict.fromkeys(
        ("cost_limit", "token_limit", "output_limit", "context_overflow", "student_prefix_limit"), "out_of_budget"
    ),
}
_GRADERS = {
    "files": "wrong_change",
    **dict.fromkeys(("command", "reward"), "tests_failed"),
    "size": "extra_changes",
    "require_edit": "no_edit",
}
BEYOND_CHANGES = frozenset({"reward", "best_score"})
"""Graders of work that the stored changes need not show: anywhere in a container, or a scored task's output."""


def cause_of(record: TrialRecord) -> str | None:
    """That of the first step that failed, unless any was tampered with. None for a trial that did not fail."""
    attempt, grading = record.attempt, record.grading
    if record.status != "failed" or not attempt or not grading:
        return None
    if any(grade.facts.get("tampered") for grade in grading.grades):
        return "tampered"
    for work, verdict in zip(attempt.steps, grading.steps, strict=False):
        if verdict.status == "failed":
            return _of_step(work, [grade for grade in verdict.grades if not grade.passed])
    return "check_failed"


def _of_step(work: StepWork, failures: Sequence[Grade]) -> str:
    found = {str(grade.facts.get(DIAGNOSIS)) for grade in failures} & CAUSES.keys()
    if _made_no_edit(work, failures):
        found.add("no_edit")
    editors = [tool for tool in work.tools if tool.kind in ("edit", "write")]
    if found & {"no_edit", "incomplete"} and any(tool.errors for tool in editors):
        found.add("edits_rejected")
    if work.stop.reason in _STOPS:
        found.add(_STOPS[work.stop.reason])
    if not found:
        decisive = [grade for grade in failures if grade.grader != "require_edit"] or failures
        found = {_GRADERS.get(grade.grader, "check_failed") for grade in decisive}
    return next((cause for cause in CAUSES if cause in found), "check_failed")


def _made_no_edit(work: StepWork, failures: Sequence[Grade]) -> bool:
    # A judge may have wanted an answer and no edit.
    graders = {grade.grader for grade in failures} - {"judge"}
    if work.changed or work.oversize or not graders:
        return False
    only_looked = work.spend.calls > 0 and all(tool.kind in ("read", "search") for tool in work.tools)
    return only_looked or not graders & BEYOND_CHANGES
