"""An agent's process: starting it, logging its output, and reading its events."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass

from proctor.agents.base import Assignment
from proctor.core.journal import Log
from proctor.core.records import Stop
from proctor.core.values import Json
from proctor.sandboxes.base import BothEnds, Command, Process, Sink

Logs = Callable[[str], AbstractContextManager[Log]]


@dataclass(frozen=True)
class Running:
    process: Process
    complaints: BothEnds

    async def until(self, awaited: Awaitable[object]) -> None:
        """Wait until `awaited` is done or the process exits."""
        waits = [asyncio.ensure_future(awaited), asyncio.ensure_future(self.process.wait())]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
            await asyncio.gather(*waits, return_exceptions=True)

    async def finish(self, stdin: bytes = b"") -> Stop:
        await self.process.send(stdin)
        self.process.close_stdin()
        if (exit_code := await self.process.wait()) == 0:
            return Stop()
        said = self.complaints.value().decode(errors="replace").strip()
        return Stop(reason="crashed", detail=f"exit code {exit_code}" + (f": {said}" if said else ""))


@asynccontextmanager
async def logged(
    assignment: Assignment, command: Command, listener: Sink | None = None, logs: Logs | None = None
) -> AsyncIterator[Running]:
    """Start an agent's process, with its output in the attempt's logs. A `listener` also receives its stdout."""
    complaints = BothEnds(1000)
    logs = logs or assignment.journal.log
    with logs("stdout.log") as stdout, logs("stderr.log") as stderr:

        def on_stdout(data: bytes) -> None:
            stdout.write(data)
            if listener:
                listener(data)

        def on_stderr(data: bytes) -> None:
            stderr.write(data)
            complaints.write(data)

        process = await assignment.sandbox.start(command, on_stdout, on_stderr)
        try:
            yield Running(process, complaints)
        except BaseException:
            # What it printed last belongs in the logs, which close here.
            await assignment.sandbox.halt()
            raise


async def run_logged(assignment: Assignment, command: Command, stdin: bytes = b"") -> Stop:
    """Run an agent's process to its end, with its output in the attempt's logs."""
    async with logged(assignment, command) as running:
        return await running.finish(stdin)


class JsonLines:
    """Parses a stream of JSON objects, one per line, and skips other lines."""

    def __init__(self, heard: Callable[[Json], None]) -> None:
        self._heard = heard
        self._rest = bytearray()

    def write(self, data: bytes) -> None:
        self._rest += data
        if b"\n" in data:
            *lines, self._rest = self._rest.split(b"\n")
            for line in lines:
                try:
                    event = json.loads(line)
                except (ValueError, RecursionError):
                    continue
                if isinstance(event, dict):
                    self._heard(event)
