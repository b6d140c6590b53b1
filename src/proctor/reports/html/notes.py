"""A journal's notes in words."""

from contextlib import suppress

from proctor.core.journal import CAVEAT, Noted
from proctor.core.scored import SUBMISSION, Submission
from proctor.core.takeover import FORCED, HANDOFF, Handoff, Trigger
from proctor.core.values import Json
from proctor.reports.html.texts import fields, improvement, shown
from proctor.reports.numbers import seconds

_REASONS = {
    "loop": "The student repeated a call of {tool} and got the same result, with no change to the files.",
    "tool_contract_error": "The student's call of {tool} failed.",
    "visible_test_failure_after_modification": "The tests failed after the student had changed files.",
    "stall": "The student changed no file in {decisions} turns.",
    "near_limit": "The conversation reached {prefix_tokens:,} tokens, close to the limit of {prefix_limit:,}.",
    "no_change": "The student ended its work without changing a file, so its last reply was withheld.",
    "turn": "The settings hand off at request {request_index}, whatever the student has done.",
    FORCED: "The settings forced a handoff, to test the set-up.",
}
"""By a trigger's kind, or by the `reason` in its evidence."""
_QUOTED = {"command": "Command", "observation_prefix": "Result", "observation_tail": "End of the result"}


def note(event: Noted) -> Json:
    """Return a note as an entry of a transcript."""
    if event.topic == HANDOFF:
        return _handoff(Handoff.model_validate(event.data))
    if event.topic == SUBMISSION:
        return _submission(Submission.model_validate(event.data))
    if event.topic == CAVEAT:
        return _entry("Caveat", str(event.data.get("text", "")), {})
    return _entry(f"Note: {event.topic.replace('_', ' ')}", "", event.data)


def _entry(title: str, text: str, data: Json) -> Json:
    return {"kind": "note", "title": shown(title), "text": shown(text), "fields": fields(data)}


def _handoff(handoff: Handoff) -> Json:
    trigger = handoff.trigger
    data: Json = {"Trigger": ", ".join([trigger.kind, *handoff.other_triggers])}
    data |= {label: quoted for key, label in _QUOTED.items() if (quoted := trigger.evidence.get(key))}
    return _entry("Handed off to the teacher", handoff_reason(trigger), data) | {"author": "teacher"}


def _submission(made: Submission) -> Json:
    title = f"Submission {made.number}, at {seconds(made.seconds)}"
    if made.aggregate is None:
        return _entry(title, "The evaluation failed.", {"Error": made.error}) | {"failed": True}
    gains = {instance: improvement(gain) for instance, gain in (made.improvements or {}).items()}
    return _entry(title, f"Score: {improvement(made.aggregate)}", {"improvement": gains, "raw": made.raw_scores})


def handoff_reason(trigger: Trigger) -> str:
    # Another release may have stored other triggers, or other evidence.
    with suppress(KeyError, TypeError, ValueError):
        return _REASONS[str(trigger.evidence.get("reason", trigger.kind))].format_map(trigger.evidence)
    return f"The trigger {trigger.kind} fired."
