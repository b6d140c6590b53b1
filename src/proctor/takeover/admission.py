"""Deciding which trials may become training data."""

import json
from collections.abc import Iterator
from pathlib import Path

from proctor.core.profile import Profile
from proctor.core.records import TrialRecord
from proctor.core.takeover import FORCED, Handoff, TakeoverProgress
from proctor.core.transcript import Transcript
from proctor.core.values import Json, Settings
from proctor.takeover import receipts
from proctor.takeover.testruns import is_test_file, runs_tests
from proctor.takeover.triggers import command_of
from proctor.takeover.view import View, digest, view_of

DROPS = {
    "evaluation_task": "its task is in a suite that is kept for evaluation",
    "no_verdict": "it ended in an error, or is pending; include_ungraded=true keeps the ungraded work of a proxy",
    "damaged_journal": "its journal has a bad line, or has lost one",
    "bad_receipts": "its receipts are missing, or do not match its journal",
    "tampered": "the agent tampered with the grading, or changed a hook of the tests",
    "forced": "its handoff was forced, to test the set-up",
    "failed": "it did not pass",
    "no_teacher_turn": "no teacher took part",
    "no_model_turn": "no model call crossed the gateway",
    "no_change": "it changed no file",
    "touched_tests": "it changed a test",
    "untested": "no tests ran after its last edit",
    "repetitive": "it made the same tool call three times in a row",
}


class Admission(Settings):
    include_failed: bool = False
    """Also use the trials that failed."""
    include_forced: bool = False
    """Also use the trials whose handoff was forced."""
    include_tampered: bool = False
    """Also use the trials in which the agent tampered with the tests."""
    include_ungraded: bool = False
    """Also use finished work that Proctor has not graded, such as the takeover proxy's."""
    strict: bool = False
    """Require a change that touches no test, a test run after the last edit, and no call made three times in a row."""

    def considers(self, record: TrialRecord) -> bool:
        return record.decided or (self.include_ungraded and record.has_work and not record.grading)

    def objections(self, record: TrialRecord, transcript: Transcript, profile: Profile) -> Iterator[str]:
        assert record.attempt
        handoff, grading = handoff_of(record), record.grading
        # A hook that the work did not need is no tampering, but no example to learn from either.
        has_hooks = grading and any(grade.typed_facts.put_back for grade in grading.grades)
        if not self.include_tampered and grading and (grading.tampered or has_hooks):
            yield "tampered"
        if not self.include_forced and handoff and handoff.trigger.kind == FORCED:
            yield "forced"
        if not self.include_failed and record.status == "failed":
            yield "failed"
        if self.strict:
            changed = [path for step in record.attempt.steps for path in step.changed]
            yield from _strict_objections(changed, transcript, handoff.call if handoff else 0, profile)


def handoff_of(record: TrialRecord) -> Handoff | None:
    progress = TakeoverProgress.of(record.attempt.facts) if record.attempt else None
    return progress.handoff if progress else None


def verified_prefix(folder: Path, handoff: Handoff | None, transcript: Transcript) -> tuple[View, Json] | None:
    """Return the request at the handoff and its receipt. Raises `ValueError` unless receipts and journal agree."""
    try:
        state = json.loads((folder / receipts.STATE).read_bytes())
        _require(state["handoff_request_index"] == (handoff and handoff.request_index))
        _require((folder / receipts.HANDOFF).exists() == bool(handoff))
        if not handoff:
            return None
        receipt = json.loads((folder / receipts.HANDOFF).read_bytes())
        last = json.loads((folder / receipts.EVALUATIONS).read_bytes().splitlines()[-1])
        call = {call.asked.call: call for call in transcript.calls}[handoff.call]
        view = view_of(call.messages, call.tools)
        _require(receipt["prefix_view_sha256"] == digest(view))
        _require(receipt["trigger"] == handoff.trigger.model_dump(mode="json"))
        _require(receipt["boundary_request_index"] == receipt["student_decisions"] + 1 == handoff.request_index)
        _require((last["action"], last["request_index"]) == ("handoff", handoff.request_index))
        _require(all(receipt[key] == last[key] for key in ("prefix_tokens", "workspace_state")))
    except (OSError, LookupError, TypeError) as error:
        raise ValueError(error) from None
    return view, receipt


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError("the receipts do not match the journal")


def _strict_objections(changed: list[str], transcript: Transcript, first_call: int, profile: Profile) -> Iterator[str]:
    if not changed:
        yield "no_change"
    if any(map(is_test_file, changed)):
        yield "touched_tests"
    # The student's loop is what the teacher is there to fix, so only the teacher's calls are held against it.
    calls = [use.call for use in transcript.tool_uses() if use.turn >= first_call]
    last_edit = max((index for index, call in enumerate(calls) if profile.tool(call.name).changes_files), default=-1)
    if not any(runs_tests(command_of(call, profile)) for call in calls[last_edit + 1 :]):
        yield "untested"
    if any(a.gist == b.gist == c.gist for a, b, c in zip(calls, calls[1:], calls[2:], strict=False)):
        yield "repetitive"
