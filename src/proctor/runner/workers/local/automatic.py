"""What `workers = "auto"` decides: when further processes would help, and which trials they may take."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from proctor.agents import AGENTS
from proctor.graders import GRADERS
from proctor.sandboxes import SANDBOXES
from proctor.trial.spec import TrialSpec

_SECONDS_PER_SAMPLE = 1
_BUSY_SHARE = 0.7
"""Of one core. The event loop also waits for the disk and for its threads, so it never reaches all of it."""
_SECONDS_TO_REPAY = 5
"""A worker takes most of a second to start, and as much memory as the driver."""
_MOST_PROCESSES = 16
"""The driver schedules and records every trial, so it could not keep more of them busy."""


class Backlog(NamedTuple):
    trials: int
    """How many are known that have yet to begin."""
    may_grow: bool = False
    """Whether a session adds trials one by one."""


TrialsLeft = Callable[[], Backlog]


def most_processes(jobs: int) -> int:
    """Return how many processes may run trials. Each needs a core, and two trials so that it is never idle."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, jobs // 2, _MOST_PROCESSES))


class Demand:
    """Judges from one sample after another whether a further process would repay its start."""

    def __init__(self) -> None:
        self._busy_seconds = 0.0

    def is_high(self, *, seconds: float, cpu_seconds: float, begun: int, left: Backlog) -> bool:
        """Take a sample of the event loop, in which `begun` attempts began that a worker could have run."""
        is_busy = cpu_seconds >= _BUSY_SHARE * seconds
        self._busy_seconds = self._busy_seconds + seconds if is_busy else 0
        # A loop that begins no attempt may be busy with its host's work.
        if not (is_busy and begun):
            return False
        # Work of an unknown length is taken to be half done.
        guessed = self._busy_seconds if left.may_grow else 0
        return max(guessed, left.trials * seconds / begun) >= _SECONDS_TO_REPAY


async def overloads(attempts_begun: Callable[[], int], trials_left: TrialsLeft) -> AsyncIterator[None]:
    """Sample this event loop each second, and yield whenever a further process is worth starting."""
    demand = Demand()
    while True:
        began, cpu, earlier = time.monotonic(), time.thread_time(), attempts_begun()
        await asyncio.sleep(_SECONDS_PER_SAMPLE)
        seconds, used = time.monotonic() - began, time.thread_time() - cpu
        if demand.is_high(seconds=seconds, cpu_seconds=used, begun=attempts_begun() - earlier, left=trials_left()):
            yield


def has_plugins(spec: TrialSpec) -> bool:
    """Say whether a trial runs code that is not Proctor's. Such code may rely on the state of the host's process."""
    task = spec.task
    # A worker would import the module of each class, and a module without a guard would run its program again.
    parts = (task, *task.members, *task.steps, *task.extensions, *task.environments())
    return bool(
        spec.variant.options.get("tool_files")
        or not AGENTS.is_built_in(spec.variant.agent)
        or not SANDBOXES.is_built_in(spec.sandbox or "none")
        or not all(GRADERS.is_built_in(grader.type) for step in task.steps for grader in step.graders)
        or not all(type(part).__module__.startswith("proctor.") for part in parts)
    )
