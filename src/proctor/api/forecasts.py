"""Trying other takeover triggers on a stored run."""

from typing import Any

from proctor.api.runs import AnyPath, Run, as_run
from proctor.core.userfiles import validate
from proctor.store.directory import RunDirectory
from proctor.takeover.forecast import Forecast, ForecastSettings, forecast


def handoffs(run: Run | AnyPath, **settings: Any) -> Forecast:
    """Say where a P3 run's trials would have been handed off with these trigger settings. No model is called."""
    return forecast(RunDirectory(as_run(run).path), validate(ForecastSettings, settings, "handoffs"))
