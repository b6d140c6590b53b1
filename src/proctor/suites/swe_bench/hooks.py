"""SWE-bench's hooks in a trial, which keep the files that git ignores out of the patch."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import PurePosixPath

from proctor.core.errors import Fault
from proctor.core.text import some, storable
from proctor.sandboxes.base import Command, Sandbox
from proctor.trial.hooks import Collected, TrialHooks

_LIST_IGNORED = "git ls-files -z --others --ignored --exclude-standard --directory"
_LISTING_BYTES = 64 << 20


class SweBenchHooks(TrialHooks):
    _ignored: frozenset[PurePosixPath] | None = None
    """The image's files and folders that git ignores, such as built extensions."""

    @asynccontextmanager
    async def around_step(self, number: int, sandbox: Sandbox) -> AsyncIterator[None]:
        # Asked before the first try only, since the agent may change the repository.
        if self._ignored is None:
            self._ignored = await _ignored_in(sandbox)
        yield

    async def collect(self, number: int, sandbox: Sandbox) -> Collected:
        collected = await super().collect(number, sandbox)
        work = collected.work
        if not self.agent.starts_processes:
            # Nothing was built, so each file was meant. A prediction is thus graded whole.
            return replace(collected, work=replace(work, changes=(*work.changes, *work.by_products), by_products=()))
        built = {change.path: change for change in work.changes if change.before and self._is_ignored(change.path)}
        edits = tuple(change for change in work.changes if change.path not in built)
        work = replace(work, changes=edits, by_products=(*work.by_products, *built.values()))
        if names := [storable(change.path) for change in work.by_products]:
            self.context.add_caveat(f"Git ignores these files, so they are not in the graded patch: {some(names)}.")
        return replace(collected, work=work)

    def _is_ignored(self, path: str) -> bool:
        return not {PurePosixPath(path), *PurePosixPath(path).parents}.isdisjoint(self._ignored or ())


async def _ignored_in(sandbox: Sandbox) -> frozenset[PurePosixPath]:
    listed = await sandbox.run(Command.shell(_LIST_IGNORED), limit=_LISTING_BYTES)
    if listed.exit_code != 0:
        raise Fault(f"the image has no usable repository in /testbed: {listed.text.strip()}", retry=False)
    return frozenset(PurePosixPath(os.fsdecode(name)) for name in listed.stdout.split(b"\0") if name)
