"""Predicts where other trigger settings would have handed off, by replaying a stored P3 run to the triggers.

Until its handoff a P2 trial is the same as a P3 trial, so the stored requests and workspace states are enough.
"""

from collections import Counter, deque
from collections.abc import Sequence
from datetime import datetime
from statistics import median_low
from typing import Literal

from pydantic import Field

from proctor.core.conversation import Request
from proctor.core.errors import BadInput, DamagedJournal
from proctor.core.journal import CallAsked, CallEnded, Event
from proctor.core.manifest import PlannedVariant
from proctor.core.records import TrialRecord
from proctor.core.takeover import PREFIX_LIMIT, Trigger
from proctor.core.transcript import Call, Transcript
from proctor.core.values import Value
from proctor.core.variant import Takeover, TriggerRules
from proctor.store.directory import RunDirectory
from proctor.takeover import receipts
from proctor.takeover.history import Arrival
from proctor.takeover.probe import WorkspaceState
from proctor.takeover.settings import check_triggers
from proctor.takeover.triggers import Triggers

Outcome = Literal["handoff", "alone", "stopped", "unknown"]


class ForecastSettings(TriggerRules):
    """The trigger settings to try. Those that are given replace the run's."""

    prefix_limit: int | None = Field(default=None, ge=0)


class Prediction(Value):
    outcome: Outcome
    """`alone` means that there is no handoff, and `stopped` that the prefix limit ends the trial."""
    request_index: int | None = None
    prefix_tokens: int | None = None
    trigger: Trigger | None = None
    other_triggers: tuple[str, ...] = ()
    unknown_because: str | None = None


class TrialForecast(Prediction):
    task: str
    repeat: int
    status: str
    """How the student did alone, in the stored run."""


class VariantForecast(Value):
    """The forecast for one variant. Each trial counts once: handed off, alone, stopped or unknown."""

    name: str
    settings: ForecastSettings
    handed_off: int
    alone: int
    stopped: int
    unknown: int
    needless: int
    """Handoffs in trials that the student went on to pass."""
    missed: int
    """Trials that the student failed, with no handoff and no stop."""
    by_trigger: dict[str, int]
    median_request: int | None
    trials: tuple[TrialForecast, ...]


class Forecast(Value):
    variants: tuple[VariantForecast, ...]
    notes: tuple[str, ...]


class _Row(Value):
    """A row of takeover-evaluations.jsonl."""

    request_index: int
    prefix_tokens: int | None
    workspace_state: WorkspaceState | None
    triggers: tuple[Trigger, ...]
    at: datetime
    only_tests: bool | None = None
    """Whether every changed file was a test. Version 0.1 did not store it."""


class _Unknown(Exception):
    """The stored trial is not enough for a forecast. The message says why."""


def forecast(directory: RunDirectory, given: ForecastSettings) -> Forecast:
    variants, notes = [], []
    records = sorted(directory.records(), key=lambda record: record.key)
    for planned in directory.manifest.variants:
        name, takeover = planned.variant.name, planned.variant.takeover
        if not (takeover and takeover.kind == "P3"):
            notes.append(f"{name} is left out, as it is not a P3 variant (a student that works alone).")
            continue
        settings = _settings(takeover, given)
        if settings.takeover_turn and len(set(settings.takeover_turn)) > 1:
            notes.append(
                f"The random takeover turns apply only to a run with the same seed and the variant name {name}."
            )
        own = (record for record in records if record.variant == name)
        variants.append(_summary(name, settings, [_trial(directory, planned, record, settings) for record in own]))
    if not variants:
        raise BadInput(f"{directory.path}: has no P3 variant. Run the student alone with --takeover P3 first.")
    return Forecast(variants=tuple(variants), notes=tuple(notes))


def _settings(takeover: Takeover, given: ForecastSettings) -> ForecastSettings:
    stored = takeover.rules.model_dump(include=set(TriggerRules.model_fields)) | {"prefix_limit": takeover.prefix_limit}
    settings = ForecastSettings.model_validate(stored | given.model_dump(exclude_unset=True))
    if settings.prefix_limit and not takeover.tokenizer:
        raise BadInput("the run had no tokenizer, so no prefix was counted. Leave prefix_limit out.")
    check_triggers(settings, has_limit=bool(settings.prefix_limit))
    return settings


def _summary(name: str, settings: ForecastSettings, trials: Sequence[TrialForecast]) -> VariantForecast:
    outcomes = Counter(trial.outcome for trial in trials)
    with_status = Counter((trial.outcome, trial.status) for trial in trials)
    requests = [trial.request_index for trial in trials if trial.trigger and trial.request_index]
    return VariantForecast(
        name=name,
        settings=settings,
        handed_off=outcomes["handoff"],
        alone=outcomes["alone"],
        stopped=outcomes["stopped"],
        unknown=outcomes["unknown"],
        needless=with_status["handoff", "passed"],
        missed=with_status["alone", "failed"],
        by_trigger=dict(Counter(trial.trigger.kind for trial in trials if trial.trigger).most_common()),
        median_request=median_low(requests) if requests else None,
        trials=tuple(trials),
    )


def _trial(
    directory: RunDirectory, planned: PlannedVariant, record: TrialRecord, settings: ForecastSettings
) -> TrialForecast:
    try:
        prediction = _predict(directory, planned, record, settings)
    except (_Unknown, DamagedJournal) as cause:
        prediction = Prediction(outcome="unknown", unknown_because=str(cause).removesuffix("."))
    return TrialForecast(task=record.task, repeat=record.repeat, status=record.status, **dict(prediction))


def _predict(
    directory: RunDirectory, planned: PlannedVariant, record: TrialRecord, settings: ForecastSettings
) -> Prediction:
    if not record.attempts:
        raise _Unknown("it has not run")
    attempt, folder, takeover = record.attempts[-1], directory.last_attempt(record), planned.variant.takeover
    assert takeover
    if attempt.continues:
        raise _Unknown("it continued an earlier attempt")
    try:
        rows = list(map(_Row.model_validate_json, folder.read_log(receipts.EVALUATIONS).splitlines()))
    except (OSError, ValueError):
        raise _Unknown(f"its {receipts.EVALUATIONS} is damaged") from None
    identity = record.key._asdict() | {"seed": directory.manifest.seed}
    triggers = Triggers(settings, settings.prefix_limit, planned.profile, identity)
    if prediction := _Playback(triggers, settings, takeover.prefix_limit, rows).play(folder.events()):
        return prediction
    if any(stop.reason == PREFIX_LIMIT for stop in (attempt.stop, *(step.stop for step in attempt.steps))):
        raise _Unknown("it stopped at the run's own prefix limit")
    if attempt.outcome != "worked":
        raise _Unknown("it was cut short before any trigger fired")
    return Prediction(outcome="alone")


class _Playback:
    """Shows the triggers an attempt's requests and replies in their order, each with what was measured then."""

    def __init__(self, triggers: Triggers, settings: ForecastSettings, own_limit: int | None, rows: list[_Row]) -> None:
        self._triggers, self._settings = triggers, settings
        limit = settings.prefix_limit
        self._has_lower_limit = bool(limit and (not own_limit or limit < own_limit))
        # A reply that sets off a trigger adds a second row for its request.
        self._rows = deque(row for row in rows if all(trigger.kind != "no_change" for trigger in row.triggers))
        self._measured: dict[int, _Row] = {}

    def play(self, events: Sequence[Event]) -> Prediction | None:
        """Return the first handoff or stop, if there is one."""
        calls = {call.asked.call: call for call in Transcript.from_events(events).calls}
        arrivals: dict[int, Arrival] = {}
        for event in events:
            found = None
            if isinstance(event, CallAsked):
                call = calls[event.call]
                if not self._was_judged(call, calls.get(event.call + 1)):
                    continue
                request = Request(messages=call.messages, tools=call.tools)
                arrival = arrivals[event.call] = self._triggers.history.arrive(request, event.step)
                found = self._on_request(arrival, event.step)
            elif isinstance(event, CallEnded) and (reply := calls[event.call].reply):
                arrival = arrivals[event.call]
                if arrival.thread:
                    row, step = self._measured[arrival.index], calls[event.call].asked.step
                    trigger = self._triggers.on_reply(arrival, step, row.workspace_state, reply)
                    found = _handoff(row, [trigger] if trigger else [])
            if found:
                return found
        return None

    def _was_judged(self, call: Call, following: Call | None) -> bool:
        """Say whether a call reached the router. One that a limit of the trial refused did not, and left no row."""
        if call.ended and call.ended.model:
            return True
        return bool(self._rows) and (following is None or self._rows[0].at <= following.asked.at)

    def _on_request(self, arrival: Arrival, step: int) -> Prediction | None:
        if not arrival.thread and self._has_lower_limit:
            raise _Unknown("the size of a side request was not stored, and may be over the new limit")
        # A side request has a row only if it was over the limit, and then that is the last.
        is_stop = not arrival.thread and len(self._rows) == 1 and self._rows[0].request_index == arrival.index
        if not (arrival.is_new or is_stop):
            return None
        if not self._rows or (row := self._rows.popleft()).request_index != arrival.index:
            raise _Unknown(f"its {receipts.EVALUATIONS} does not match its journal")
        if self._triggers.is_over_limit(row.prefix_tokens):
            return Prediction(outcome="stopped", request_index=row.request_index, prefix_tokens=row.prefix_tokens)
        if is_stop:
            return None
        self._measured[arrival.index] = row
        state = row.workspace_state and row.workspace_state.model_copy(update={"only_tests": bool(row.only_tests)})
        fired = self._triggers.on_request(arrival, step, state, row.prefix_tokens)
        if self._settings.spare_new_tests and row.only_tests is None and any(t.kind == "wrong_step" for t in fired):
            raise _Unknown("version 0.1 did not store whether only tests had changed")
        return _handoff(row, fired)


def _handoff(row: _Row, fired: Sequence[Trigger]) -> Prediction | None:
    if not fired:
        return None
    return Prediction(
        outcome="handoff",
        request_index=row.request_index,
        prefix_tokens=row.prefix_tokens,
        trigger=fired[0],
        other_triggers=tuple(trigger.kind for trigger in fired[1:]),
    )
