"""Keeping the caps in a container, which is restarted when its commands pass one."""

import asyncio
from contextlib import suppress

from proctor.core.errors import Fault
from proctor.sandboxes.docker import scripts
from proctor.sandboxes.docker.container import Container, Exec
from proctor.sandboxes.resource_limits import Cap, ResourceLimits


class ResourceMonitor:
    """Polls a container's use of resources, from its first command until `stop_watching`."""

    def __init__(self, container: Container, resource_limits: ResourceLimits) -> None:
        self._container = container
        self._limits = resource_limits
        self._processes: list[Exec] = []
        self._cutting: asyncio.Task[None] | None = None

    @property
    def has_commands(self) -> bool:
        return bool(self._processes)

    def follow(self, process: Exec) -> Exec:
        if not self._processes:
            self._limits.watch(self._poll)
        self._processes.append(process)
        return process

    async def finish_cut(self) -> None:
        """Wait until the container can take commands again."""
        if self._cutting:
            await asyncio.shield(self._cutting)

    async def stop_watching(self) -> list[Exec]:
        """Stop polling, and return the commands that it has followed."""
        await self._limits.stop_watching()
        # A restart that failed is reported to whoever uses the container next.
        with suppress(Fault):
            await self.finish_cut()
        processes, self._processes = self._processes, []
        return processes

    async def explain_failure(self) -> None:
        """Record a limit that the kernel enforced between two polls, if the last command failed at one."""
        await self._limits.stop_watching()
        await self.finish_cut()
        if self._processes and not self._processes[-1].has_succeeded:
            with suppress(Fault):
                if await self._is_out_of_processes():
                    self._cut("processes")
                elif (await self._container.script(scripts.FREE_SHARED_MEMORY)).stdout.strip() == b"0":
                    self._limits.record("shared_memory")
            await self.finish_cut()

    async def _poll(self) -> None:
        # An engine that cannot answer now is asked again.
        with suppress(Fault):
            if await self._is_out_of_processes():
                self._cut("processes")
            elif await self._limits.is_over_disk(
                (await self._container.call("GET", "json", size=1)).get("SizeRw") or 0
            ):
                self._cut("disk")
        await self.finish_cut()

    async def _is_out_of_processes(self) -> bool:
        """Say whether the container is within a few of its limit. A process that failed to fork may have ended."""
        stats = await self._container.call("GET", "stats", **{"stream": 0, "one-shot": 1}) or {}
        running: int = (stats.get("pids_stats") or {}).get("current", 0)
        return running >= self._limits.processes - scripts.KEEPER_PROCESSES

    def _cut(self, cap: Cap) -> None:
        line, self._cutting = self._limits.record(cap), asyncio.create_task(self._container.restart())
        for process in self._processes:
            process.cut(line, self._cutting)
