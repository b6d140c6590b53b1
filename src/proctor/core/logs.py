"""Debug logging, in which each line names the trial that it belongs to."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_trial: ContextVar[str] = ContextVar("trial", default="")


class TrialLogger(logging.LoggerAdapter[logging.Logger]):
    """A standard logger whose messages start with the current trial."""

    def __init__(self, name: str) -> None:
        super().__init__(logging.getLogger(name))

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if not self.logger.isEnabledFor(level):
            return
        if trial := _trial.get():
            msg, args = f"%s: {msg}", (trial, *args)
        super().log(level, msg, *args, **kwargs)


@contextmanager
def logging_as(trial: str) -> Iterator[None]:
    """Name a trial in every line that is logged inside the block, also by the tasks that it starts."""
    token = _trial.set(trial)
    try:
        yield
    finally:
        _trial.reset(token)
