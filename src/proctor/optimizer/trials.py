"""Running texts on tasks. Each such step is an ordinary run, so one that is stored is resumed and never paid again."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from proctor.analysis.trials import TrialRow, trial_row
from proctor.core.errors import RunStopped
from proctor.core.manifest import Manifest
from proctor.core.records import Spend, TrialRecord
from proctor.core.task import Suite
from proctor.core.watcher import Watcher
from proctor.optimizer.objectives import result_of
from proctor.optimizer.study import Study
from proctor.runner.resume import cost_of
from proctor.store.directory import MANIFEST, RunDirectory

Say = Callable[[str], None]
_SECONDS_BETWEEN_LINES = 5


class Runner(Protocol):
    """Starts and resumes runs. Both methods return why trials were left undone, if something stopped them."""

    def start(self, suite: Suite, settings: Mapping[str, Any], watcher: Watcher) -> str | None: ...

    def resume(self, path: Path, suite: Suite, settings: Mapping[str, Any], watcher: Watcher) -> str | None: ...


class OutOfMoney(RunStopped):
    """A step reached its share of the cost cap."""


@dataclass(frozen=True)
class Step:
    """A finished run."""

    directory: RunDirectory
    records: Sequence[TrialRecord]
    rows: Sequence[TrialRow]


class Trials:
    """The runs of one optimization, and what they have used."""

    def __init__(self, study: Study, out: Path, runner: Runner, say: Say) -> None:
        self._study, self._out, self._runner, self._say = study, out, runner, say
        runs = (manifest.parent for manifest in (out / "runs").glob(f"*/{MANIFEST}"))
        self._begun = {run.name: _begun(RunDirectory(run)) for run in runs}

    def count(self, besides: str = "") -> int:
        return len(self._records(besides))

    def cost(self, besides: str = "") -> float:
        return sum(map(cost_of, self._records(besides)))

    @property
    def spend(self) -> Spend:
        graders = (spend for record in self._records() for spend in record.grader_spends)
        return Spend.total([*(record.spend for record in self._records()), *graders])

    @property
    def caveats(self) -> list[str]:
        """The distinct caveats of all trials, such as a weaker sandbox."""
        return sorted({caveat for record in self._records() for caveat in trial_row(record).caveats})

    def usual_cost(self, prefix: str = "") -> float | None:
        """Return the mean cost of a finished trial, in the steps whose names start with `prefix`."""
        records = (r for name, own in self._begun.items() if name.startswith(prefix) for r in own)
        costs = [cost_of(record) for record in records if record.decided]
        return sum(costs) / len(costs) if costs else None

    def finished(self, name: str) -> Step | None:
        """Return a stored step if every trial has ended, and at least half of them with a result."""
        if name not in self._begun:
            return None
        directory = RunDirectory(self._out / "runs" / name)
        records = list(directory.records())
        rows = [trial_row(record) for record in records]
        unknown = sum(result_of(row, self._study.settings) is None for row in rows)
        is_open = any(row.status == "pending" for row in rows) or 2 * unknown > len(rows)
        return None if is_open else Step(directory, records, rows)

    def run(self, name: str, texts: Mapping[str, str], tasks: Sequence[str], max_cost: float | None) -> Step:
        """Run the trials of a step that have no verdict. `texts` maps each variant's name to its text."""
        study, path = self._study, self._out / "runs" / name
        if max_cost is not None and max_cost <= 0:
            raise OutOfMoney("the cost cap is reached. Run the same command with a higher --max-cost.")
        watcher = _Progress(self._say)
        if name in self._begun:
            suite = study.suite.model_copy(update={"tasks": tuple(t for t in study.suite.tasks if t.id in tasks)})
            limits = study.plan.settings.model_dump(include={"jobs", "retries"}) | {"max_cost": max_cost}
            stopped = self._runner.resume(path, suite, limits, watcher)
        else:
            tables = [
                {**study.table, "name": variant, **study.target.settings_for(text, self._out / "texts")}
                for variant, text in texts.items()
            ]
            own = {"out": path, "variants": tables, "variant": [*texts], "tasks": [*tasks], "max_cost": max_cost}
            stopped = self._runner.start(study.suite, {**study.flags, **own}, watcher)
        directory = RunDirectory(path)
        self._begun[name] = _begun(directory)
        if step := self.finished(name):
            return step
        if stopped and "--max-cost" in stopped:
            raise OutOfMoney("the cost cap does not cover the test. Run the same command with a higher --max-cost.")
        errors = Counter(record.error for record in directory.records() if record.error)
        cause = (
            errors.most_common(1)[0][0] if errors else "the check or the cost is unknown. `proctor regrade` may help"
        )
        why = stopped or f"most trials in {path} have no result: {cause.rstrip('.')}."
        raise RunStopped(f"{why}\nThat counts against no text. Run the same command again to resume.")

    def _records(self, besides: str = "") -> list[TrialRecord]:
        return [record for name in sorted(self._begun) if name != besides for record in self._begun[name]]


def _begun(directory: RunDirectory) -> list[TrialRecord]:
    return [record for record in directory.records() if record.attempts]


class _Progress(Watcher):
    def __init__(self, say: Say) -> None:
        self._say = say
        self._planned = self._ended = 0
        self._shown = time.monotonic()

    def begin(self, manifest: Manifest, path: Path) -> None:
        self._planned = sum(1 for _ in manifest.trials())

    def skipped(self, record: TrialRecord) -> None:
        self._ended += 1

    def ended(self, record: TrialRecord) -> None:
        self._ended += 1
        if record.status == "error":
            self._say(f"  error in {record.task}: {record.error}")
        if time.monotonic() - self._shown >= _SECONDS_BETWEEN_LINES and self._ended < self._planned:
            self._shown = time.monotonic()
            self._say(f"  {self._ended}/{self._planned} trials")
