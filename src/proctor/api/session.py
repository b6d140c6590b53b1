"""Running suites and single trials from asynchronous code."""

import asyncio
import os
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

from proctor.analysis.trials import TrialRow, trial_row
from proctor.api.loop import finish
from proctor.api.runs import AnyPath, Run, source_of
from proctor.checks.precheck import Prechecks
from proctor.core.errors import BadInput
from proctor.core.manifest import RunRequest
from proctor.core.task import Suite, Task
from proctor.core.watcher import Watcher
from proctor.planning import loading
from proctor.planning.segments import WHOLE_RUN_KEYS
from proctor.planning.settings import asks_for_dry_run, make_request, storable_flags
from proctor.runner.new_run import NewRun

T = TypeVar("T")


def load_suite(path: AnyPath, **settings: Any) -> Suite:
    """Read a suite once, to run it or its tasks many times. It takes the task filters and the format's settings."""
    return loading.load_suite(os.fspath(path), settings)


class Session:
    """One run that trials can be added to. They share its jobs, budget, connections and caches.

    Use it in `async with`. Its settings are defaults for every call.
    """

    def __init__(self, **settings: Any) -> None:
        self._settings = storable_flags(settings)
        self._stack = AsyncExitStack()
        self._run: NewRun | None = None
        self._is_open = False
        self._calls: set[asyncio.Task[Any]] = set()

    @property
    def path(self) -> Path | None:
        """The run's directory, once a call has made it."""
        return self._run.path if self._run else None

    async def __aenter__(self) -> Self:
        if self._run:
            raise BadInput("a session can be opened only once. Make a new one.")
        self._run, self._is_open = NewRun(self._stack, Prechecks().check, self._calls), True
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Wait for the calls that are under way, or cancel them after an error, and then close the run."""
        self._is_open = False
        async with self._stack:
            try:
                if self._calls and error is None:
                    await asyncio.wait(self._calls)
            finally:
                for call in self._calls:
                    if not call.cancelling():
                        call.cancel()
                await asyncio.gather(*self._calls, return_exceptions=True)

    async def run(
        self, suite: AnyPath | Suite, *, loaded: Suite | None = None, watcher: Watcher | None = None, **settings: Any
    ) -> Run:
        """Run a suite or an experiment file, and return the session's run as it then stands.

        `loaded` is the experiment's suite, if that has been read already.
        """
        return Run(*await self._run_suite(suite, watcher, loaded=loaded, **settings))

    async def _run_suite(
        self, suite: AnyPath | Suite, watcher: Watcher | None, /, loaded: Suite | None = None, **settings: Any
    ) -> tuple[Path, str | None]:
        """Return the run's directory, and why it stopped early."""
        path, given = source_of(suite)
        run, request = self._opened(), self._request(path, settings)
        stopped = await self._call(run.run(request, given or loaded, watcher or Watcher()))
        assert run.path
        return run.path, stopped

    async def trial(self, task: Task, *, name: str | None = None, **settings: Any) -> TrialRow:
        """Run one trial, and return its row of the report. `name` names its variant.

        The same task with the same settings is the next repeat. It raises `RunStopped` where a whole run would stop,
        as at the cost cap or for a bad key.
        """
        if not isinstance(task, Task):
            raise BadInput(f"`trial` takes a task, such as load_suite(path).tasks[0], and not {task!r:.80}.")
        if name is not None:
            settings["variants"] = _named((self._settings | storable_flags(settings)).get("variants"), name)
        run, request = self._opened(), self._request(None, settings)
        return trial_row(await self._call(run.trial(request, task)))

    def _opened(self) -> NewRun:
        if not (self._run and self._is_open):
            raise BadInput("the session is not open. Use it in: async with proctor.Session(...) as session.")
        return self._run

    def _request(self, path: str | None, settings: dict[str, Any]) -> RunRequest:
        given = storable_flags(settings)
        for key in given.keys() & self._settings.keys() & set(WHOLE_RUN_KEYS):
            if given[key] != self._settings[key]:
                raise BadInput(f"{key!r} is the same for a whole session, so a call cannot change it.")
        return _request_to_start(path, self._settings | given)

    async def _call(self, work: Coroutine[Any, Any, T]) -> T:
        """Await work in a task of its own, which the session can wait for or cancel without touching the caller's."""
        call = asyncio.create_task(work)
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return await call


def _request_to_start(path: str | None, settings: dict[str, Any]) -> RunRequest:
    request = make_request(path, settings)
    if "estimate_from" in request.flags:
        raise BadInput("--estimate-from only estimates, and this would start the run. Add --dry-run.")
    if asks_for_dry_run(path):
        raise BadInput(f"{path}: sets dry_run, and this would start the run. Call `dry_run`, or set the key to false.")
    return request


def _named(tables: Any, name: str) -> Any:
    """Return the `variants` setting with this name in each table. Planning refuses one of the wrong shape."""
    if not tables:
        return [{"name": name}]
    if not isinstance(tables, list):
        return tables
    return [table | {"name": name} if isinstance(table, dict) else table for table in tables]


def run(suite: AnyPath | Suite, *, watcher: Watcher | None = None, **settings: Any) -> Run:
    """Run a suite or an experiment file. Settings have the names that they have in an experiment.

    Raises `BadInput` before anything is spent. Errors of single trials are in the report, never raised.
    NatureBench's config.yaml adds its tasks to the run that its out_dir holds.
    """

    async def in_a_session() -> tuple[Path, str | None]:
        async with Session() as session:
            return await session._run_suite(suite, watcher, **settings)

    request = _request_to_start(source_of(suite)[0], settings)
    if request.is_from_config:
        from proctor.planning.extension import run_to_join
        from proctor.runner import extend

        if held := run_to_join(request):
            act = partial(extend.extend, held, {}, watcher or Watcher(), Prechecks().check, request=request)
            return Run(held, finish(act))
    # The run is read once the session is gone, so that a large plan is not in memory twice.
    return Run(*finish(in_a_session))
