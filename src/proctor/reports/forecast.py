"""The report on where trigger settings would have handed off."""

import json
from collections.abc import Iterator

from proctor.reports.blocks import Block, Heading, Paragraph, Table
from proctor.reports.numbers import number
from proctor.takeover.forecast import Forecast, TrialForecast

_FIGURES = {
    "handed_off": "Handed off",
    "needless": "  of those, the student passed alone",
    "alone": "Left to the student",
    "missed": "  of those, the student failed",
    "stopped": "Stopped at the prefix limit",
    "unknown": "Unknown",
    "median_request": "Median request of a handoff",
}


def forecast_blocks(forecast: Forecast) -> Iterator[Block]:
    for variant in forecast.variants:
        yield Heading(variant.name)
        settings = variant.settings.model_dump(exclude={"triggers"}, exclude_defaults=True)
        named = "".join(f", {key} = {json.dumps(value)}" for key, value in settings.items())
        yield Paragraph(f"With triggers = {json.dumps(','.join(variant.settings.triggers))}{named}.")
        yield Table(
            ("Task", "Student alone", "With these settings", "Repeat", "Request", "Prefix tokens"),
            [
                (t.task, t.status, _outcome(t), *map(number, (t.repeat, t.request_index, t.prefix_tokens)))
                for t in variant.trials
            ],
            labels=3,
        )
        figures = [(label, number(getattr(variant, key))) for key, label in _FIGURES.items()]
        causes = [(f"Handed off by {kind}", number(times)) for kind, times in variant.by_trigger.items()]
        yield Table(("Trials", number(len(variant.trials))), figures + causes)
    for note in forecast.notes:
        yield Paragraph(note, warning=True)


def _outcome(trial: TrialForecast) -> str:
    if trial.trigger:
        return f"handoff: {', '.join((trial.trigger.kind, *trial.other_triggers))}"
    return f"unknown, as {trial.unknown_because}" if trial.unknown_because else trial.outcome
