"""Pulling a run's images shortly before their trials, and releasing each after its last trial."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import islice

from proctor.core.errors import Fault
from proctor.core.machine import MachineSettings
from proctor.core.records import TrialKey
from proctor.core.resources import Resources
from proctor.core.task import Task
from proctor.core.watcher import Watcher
from proctor.graders import grader_for
from proctor.sandboxes import backend_for
from proctor.sandboxes.docker import images, layers
from proctor.sandboxes.docker.workspace import ContainerWorkspace

_PULLS_AT_ONCE = 3
_PULL_SECONDS = 3600


def pulled_images(task: Task, sandbox: str | None, *, only_grades: bool) -> tuple[str, ...]:
    """Return the images of a trial that come from a registry."""
    places = [place for place in task.environments() if place.image and not (place.build or place.compose)]
    grading = (grader_for(spec).runs_in(step) for step in task.steps for spec in step.graders)
    if not places or task.problem or (only_grades and "fresh_sandbox" not in grading):
        return ()
    names = (p.image for p in places if p.image not in p.local_images and backend_for(p, sandbox).name == "docker")
    return tuple(dict.fromkeys(filter(None, names)))


class RunImages:
    """The images of some trials, which are given in running order."""

    def __init__(
        self, needs: Mapping[TrialKey, tuple[str, ...]], settings: MachineSettings, kept: Resources, watcher: Watcher
    ) -> None:
        self._needs = needs
        self._settings = settings
        self._kept = kept
        self._watcher = watcher
        self._uses_left = Counter(name for names in needs.values() for name in names)
        self._not_begun = dict.fromkeys(self._uses_left)
        self._pulls: dict[str, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(_PULLS_AT_ONCE)
        self._own: set[str] = set()
        """The images that this run pulled. No other is ever removed."""

    @asynccontextmanager
    async def held(self, key: TrialKey) -> AsyncIterator[None]:
        """Wait for a trial's images, and start to pull the next ones."""
        names = self._needs.get(key, ())
        for name in names:
            self._not_begun.pop(name, None)
        for name in (*names, *islice(self._not_begun, self._settings.pull_ahead)):
            if name not in self._pulls:
                self._pulls[name] = asyncio.create_task(self._pull(name, len(self._pulls) + 1))
        for name in names:
            await asyncio.shield(self._pulls[name])
        yield
        for name in names:
            self._uses_left[name] -= 1
            if not self._uses_left[name]:
                await self._release(name)

    async def aclose(self) -> None:
        """End the pulls, and release the images of the trials that did not finish."""
        for pull in self._pulls.values():
            pull.cancel()
        await asyncio.gather(*self._pulls.values(), return_exceptions=True)
        for name in list(self._own):
            await self._release(name)

    async def _pull(self, name: str, number: int) -> None:
        # After a failure the trial tries once more, and the cause becomes its error.
        with suppress(Fault, TimeoutError):
            if await images.details(name):
                return
            async with self._turns, asyncio.timeout(_PULL_SECONDS):
                self._own.add(name)
                self._watcher.noted(f"pulling image {number} of {len(self._uses_left)}: {name}")
                began = time.monotonic()
                size = await images.pull(name)
            self._watcher.noted(f"pulled {name}: {size / 1e6:,.0f} MB in {time.monotonic() - began:.0f} s")

    async def _release(self, name: str) -> None:
        is_removed = self._settings.remove_images and name in self._own
        try:
            if found := await images.details(name):
                await self._kept.close_under(images.ensure, name)
                # A copy of its workspace is kept on disk, to find the changes of its trials.
                await self._kept.close_under(ContainerWorkspace, found["Id"])
                if is_removed:
                    await layers.remove_from(found["Id"])
                    await images.remove(name)
                    self._watcher.noted(f"removed {name}")
        except Fault as fault:
            if is_removed:
                self._watcher.noted(f"{name} was not removed: {fault}")
        self._own.discard(name)
