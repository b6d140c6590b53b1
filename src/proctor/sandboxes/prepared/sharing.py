"""Finding the result of a sandbox's `prepare` in the cache, or building it there once."""

import hashlib
import json
import textwrap
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from proctor.core.errors import Fault, RunStopped
from proctor.core.logs import TrialLogger
from proctor.core.task import Prepare
from proctor.core.text import printable, storable
from proctor.core.threads import offload
from proctor.core.trees import Tree, size_of
from proctor.sandboxes.base import Sandbox, SandboxSpec
from proctor.sandboxes.prepared.build import build, with_folders
from proctor.sandboxes.prepared.cache import Entry, Slot
from proctor.sandboxes.prepared.keepers import KEEPERS, Keeper

_LAYOUT = 1
"""Raise it when entries that earlier releases built must no longer be used."""

_log = TrialLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """An entry of the cache, fitted to one task's input."""

    keeper: Keeper
    slot: Slot
    entry: Entry
    untracked: tuple[str, ...]

    def applied_to(self, spec: SandboxSpec) -> SandboxSpec:
        return self.keeper.with_entry(replace(spec, untracked=self.untracked), self.slot, self.entry)

    async def settle(self, sandbox: Sandbox) -> None:
        """Record it in a sandbox that has just opened with it."""
        sandbox.facts = {**sandbox.facts, "prepared": {"key": self.slot.key, "folders": [*self.untracked]}}
        for caveat in self.entry.caveats:
            sandbox.add_caveat(caveat)
        # An image's files are starting state already.
        if not sandbox.runs_images and (self.entry.has_loose_files or self.untracked != self.entry.folders):
            await sandbox.workspace.mark_start()


def refusal(backend: type[Sandbox]) -> str | None:
    """Say why a sandbox cannot run a task that has `prepare`."""
    if backend.name in KEEPERS:
        return None
    return (
        f"prepare does not work with --sandbox {backend.name}, as installed packages need the workspace at one fixed "
        "path. Use bubblewrap or docker, or install them in set_up."
    )


async def prepared_for(backend: type[Sandbox], spec: SandboxSpec, prepare: Prepare) -> Prepared:
    """Return the result of `prepare` for a spec. It is not pruned until the spec's resources close."""
    if problem := refusal(backend):
        raise Fault(problem, retry=False)
    if spec.persistent_workspace or spec.environment.compose:
        raise Fault("prepare does not work for a scored task or with a compose file. Use set_up", retry=False)
    keeper, environment = KEEPERS[backend.name], spec.environment
    source = replace(spec, files=prepare.files or spec.files)
    mounts = {target: tree.digest for target, tree in environment.mounts.items()}
    recipe = [
        _LAYOUT,
        backend.name,
        prepare.command,
        environment.workdir,
        environment.user,
        environment.variables,
        mounts,
    ]

    @asynccontextmanager
    async def fit() -> AsyncIterator[Prepared]:
        inputs = await offload(partial(_deciding_content, prepare, source.files))
        slot = Slot(_hash([recipe, inputs, await keeper.identity(spec)]))
        entry = await spec.resources.get(slot, partial(_held, keeper, source, prepare, slot))
        if isinstance(entry, Fault):
            raise Fault(str(entry), retry=False)
        yield Prepared(keeper, slot, entry, await offload(partial(_untracked, entry, spec.files)))

    task = [recipe, prepare.inputs, environment.image, [files and files.digest for files in (spec.files, source.files)]]
    prepared = await spec.resources.get((Prepared, _hash(task)), fit)
    # A folder in which the reference changes a file must count, or the task could never be passed.
    needed = with_folders(await offload(lambda: list(spec.never_ignored()), size_of(spec.files)))
    return replace(prepared, untracked=tuple(folder for folder in prepared.untracked if folder not in needed))


@asynccontextmanager
async def _held(keeper: Keeper, spec: SandboxSpec, prepare: Prepare, slot: Slot) -> AsyncIterator[Entry | Fault]:
    """Give the slot's entry, or why the command failed, and keep the slot from being pruned."""
    async with slot.using():
        yield await _filled(keeper, spec, prepare, slot)


async def _filled(keeper: Keeper, spec: SandboxSpec, prepare: Prepare, slot: Slot) -> Entry | Fault:
    async with slot.building():
        if (entry := slot.read()) and await keeper.is_whole(slot, entry):
            slot.mark_used()
            return entry
        # The checks before a run have resources of their own, and share only the scratch folder with it.
        if (failure := spec.scratch / f"prepare-{slot.key}.failed").exists():
            return Fault(failure.read_text(encoding="utf-8"))
        try:
            return await _build(keeper, spec, prepare, slot)
        except Fault as fault:
            if fault.retry:
                raise
            failure.write_text(storable(str(fault)), encoding="utf-8")
            return fault


async def _build(keeper: Keeper, spec: SandboxSpec, prepare: Prepare, slot: Slot) -> Entry:
    first_line = prepare.command.strip().partition("\n")[0]
    _log.warning("Preparing dependencies, once: %s", printable(textwrap.shorten(first_line, 100)))
    try:
        await keeper.discard(slot)
        slot.partial.mkdir()
        (slot.partial / "sandbox").write_text(keeper.backend.name)
        slot.publish(entry := await build(keeper, spec, prepare, slot))
    except BaseException:
        with suppress(Fault, RunStopped):
            await keeper.discard(slot)
        raise
    return entry


def _deciding_content(prepare: Prepare, files: Tree | None) -> object:
    if files is None or prepare.inputs is None:
        return files.digest if files else None
    # A link stands for what it leads to, which is what the command reads.
    paths = ((name, files.root / name) for name in files.paths() if prepare.depends_on(name))
    return {name: Tree.scan(path).digest for name, path in paths if path.exists()}


def _untracked(entry: Entry, files: Tree | None) -> tuple[str, ...]:
    """Return the prepared folders, but for those in which this task has files of its own."""
    shipped = with_folders(files.paths() if files else ())
    if lost := sorted(set(entry.replaced) - shipped):
        raise Fault(
            f"prepare ran for a task whose input replaces the image's {lost[0]}, which this task's does not. "
            "Add that path to prepare_inputs",
            retry=False,
        )
    return tuple(folder for folder in entry.folders if folder not in shipped)


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]
