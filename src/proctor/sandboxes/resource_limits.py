"""Caps on what commands print, start and write, so that one runaway agent cannot take the machine from the rest."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from proctor.sandboxes.base import Process, Sandbox, SandboxSpec, Sink

Cap = Literal["output", "processes", "disk", "shared_memory"]
_SECONDS_BETWEEN_POLLS = 0.5
_WAIT_PER_POLL_SECOND = 20
_LEAST_FILE_BYTES = 4096


class ResourceLimits:
    """One sandbox's caps, and the record of those that were reached."""

    def __init__(self, sandbox: Sandbox, spec: SandboxSpec, usual_shared_memory_mb: int) -> None:
        environment = spec.environment
        self.processes = environment.limits.processes or environment.sizes.processes
        self.shared_memory_mb = environment.shared_memory_mb or usual_shared_memory_mb
        self._sandbox = sandbox
        self._sizes = environment.sizes
        self._persistent_folders = spec.persistent_folders
        self._disk_allowed = environment.sizes.disk_mb << 20
        self._tasks: set[asyncio.Task[None]] = set()

    def record(self, cap: Cap) -> bytes:
        """Record that a cap was reached, and return a line for the output of the commands that are ended."""
        setting = {
            "output": f"sizes.output_mb = {self._sizes.output_mb}",
            "processes": f"processes = {self.processes}",
            "disk": f"sizes.disk_mb = {self._sizes.disk_mb}",
            "shared_memory": f"shared_memory_mb = {self.shared_memory_mb}",
        }[cap]
        sandbox, text = self._sandbox, f"Commands were cut off at the cap {setting}."
        sandbox.facts = {**sandbox.facts, "cut": cap}
        sandbox.add_caveat(text)
        return f"\n[{text}]\n".encode()

    async def metered(
        self, start: Callable[[Sink, Sink | None], Awaitable[Process]], stdout: Sink, stderr: Sink | None
    ) -> Process:
        """Start a command, which is killed once its two streams together pass the cap."""
        left, started = self._sizes.output_mb << 20, asyncio.get_running_loop().create_future()

        async def kill() -> None:
            await (await started).kill()

        def counting(sink: Sink) -> Sink:
            def write(data: bytes) -> None:
                nonlocal left
                if left >= 0:
                    sink(data[:left])
                    if (left := left - len(data)) < 0:
                        (stderr or stdout)(self.record("output"))
                        self._tasks.add(asyncio.create_task(kill()))

            return write

        started.set_result(process := await start(counting(stdout), counting(stderr) if stderr else None))
        return process

    async def allow_earlier_work(self) -> None:
        """Raise the disk limit if the persistent folders are already over it, so that the agent can clean up."""
        await self.is_over_disk(0)

    async def is_over_disk(self, used: int) -> bool:
        """Say whether `used` plus the persistent folders is over the disk limit, and if so raise the limit."""
        for folder in self._persistent_folders:
            used += await asyncio.to_thread(bytes_under, folder)
        is_over = used > self._disk_allowed
        if is_over:
            # Later commands need some room, to clean up or to run a verifier.
            self._disk_allowed = used + (self._sizes.disk_mb << 20) // 4
        return is_over

    def watch(self, poll: Callable[[], Awaitable[None]]) -> None:
        """Poll until `stop_watching`. A short trial ends before the first poll, and slow polls are made less often."""

        async def keep_polling() -> None:
            took = 0.0
            while True:
                await asyncio.sleep(max(_SECONDS_BETWEEN_POLLS, min(took * _WAIT_PER_POLL_SECOND, 10)))
                began = time.monotonic()
                await poll()
                took = time.monotonic() - began

        self._tasks.add(asyncio.create_task(keep_polling()))

    async def stop_watching(self) -> None:
        tasks, self._tasks = self._tasks, set()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def bytes_under(folder: Path) -> int:
    """Return a folder's disk use, following no link. An empty file counts as a block, as files can run out too."""
    total, left = 0.0, [str(folder)]
    while left:
        with suppress(OSError), os.scandir(left.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    facts, is_folder = entry.stat(follow_symlinks=False), entry.is_dir(follow_symlinks=False)
                    total += max(facts.st_blocks * 512, _LEAST_FILE_BYTES) / (1 if is_folder else facts.st_nlink or 1)
                    left += [entry.path] * is_folder
    return int(total)
