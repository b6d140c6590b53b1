"""The timing of a run that grew by `extend` or `merge`, which decides its tests and notes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from proctor.analysis.trials import TrialRow
from proctor.core.manifest import Manifest
from proctor.core.text import some

_NAMED_STAGES = 6


class Timing(NamedTuple):
    """When a comparison first had a result, and when its last trials were planned. Only a grown run has them."""

    first_result: datetime | None = None
    last_plan: datetime | None = None

    @classmethod
    def of_all(cls, parts: Sequence["Timing"]) -> "Timing":
        results, plans = [part.first_result for part in parts], [part.last_plan for part in parts]
        return cls(min(filter(None, results), default=None), max(filter(None, plans), default=None))

    @property
    def grew_after_result(self) -> bool:
        """Whether trials were planned after a result was known, which would make a fixed-size test err too often."""
        return bool(self.first_result and self.last_plan and self.last_plan > self.first_result)


class Stages:
    """When each variant's trials were planned, and when its results came."""

    def __init__(self, manifest: Manifest, rows: Sequence[TrialRow]) -> None:
        self._planned: dict[str, dict[str, datetime]] = defaultdict(dict)
        """By variant and task, when the last trial was planned."""
        self._first_result: dict[str, dict[str, datetime]] = defaultdict(dict)
        self._stages: dict[str, set[tuple[str | None, datetime]]] = defaultdict(set)
        self._starts: dict[str, list[datetime]] = defaultdict(list)
        if not manifest.has_grown:
            return
        segments = {key: segment for segment in manifest.segments for key in segment.trials}
        for row in rows:
            segment = segments[row.key]
            at, planned = segment.added or manifest.created, self._planned[row.variant]
            planned[row.task] = max(at, planned.get(row.task, at))
            if row.ended:
                results = self._first_result[row.variant]
                results[row.task] = min(row.ended, results.get(row.task, row.ended))
            if row.started:
                self._stages[row.variant].add((segment.origin, at))
                self._starts[row.variant].append(row.started)

    def timing(self, *variants: str) -> Timing:
        """Return the timing of these variants on the tasks that they share."""
        planned, results = ([times[name] for name in variants] for times in (self._planned, self._first_result))
        return Timing(min(_latest_by_task(results), default=None), max(_latest_by_task(planned), default=None))

    def notes(self, *, sequential: bool) -> Iterator[str]:
        """Yield warnings about the run's growth. `sequential` says whether it changed any comparison's test."""
        if sequential or any(self.timing(name).grew_after_result for name in list(self._planned)):
            tests = "Comparisons that gained trials use the sequential test, which allows for that. "
            yield (
                f"The run was extended after it had results. {tests if sequential else ''}The intervals of single pass "
                "rates and of cost, and a gate's tests, hold only if those results did not decide how much "
                "to add."
            )
        alike = defaultdict(list)
        for name, stages in self._stages.items():
            alike[frozenset(stages)].append(name)
        if len(alike) > 1:
            spans = [f"{some(names)} ran {self._span(names)}" for names in alike.values()]
            yield (
                "The variants ran at different times, so a change in a provider's model or load can look like a "
                f"difference between them: {some(spans, _NAMED_STAGES, '; ')}."
            )

    def _span(self, variants: Sequence[str]) -> str:
        starts = [start.astimezone(UTC) for name in variants for start in self._starts[name]]
        first, last = (f"{start:%Y-%m-%d %H:%M}" for start in (min(starts), max(starts)))
        return f"at {first} UTC" if first == last else f"from {first} to {last} UTC"


def _latest_by_task(times: Sequence[dict[str, datetime]]) -> Iterator[datetime]:
    """Yield the latest time of each task that all the variants have."""
    return (max(own[task] for own in times) for task in times[0] if all(task in own for own in times))
