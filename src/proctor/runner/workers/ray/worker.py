"""The worker's side of an attempt on a node, which shares no files with the driver."""

import asyncio
import itertools
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path

from proctor.core.errors import Fault, RunStopped
from proctor.core.journal import Journal, ended_attempt
from proctor.core.resources import Resources, cache_folder
from proctor.core.trees import Tree
from proctor.runner.workers import file_transfer
from proctor.runner.workers.channel import Channel, Disconnected
from proctor.runner.workers.protocol import Coordinator, WorkerResult
from proctor.runner.workers.ray.persistent import PersistentJournal
from proctor.runner.workers.ray.requirements import Requirements, unmet_reason
from proctor.runner.workers.remote_services import RemoteBudget, RemoteJournal, RemoteThrottles
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.scratch import remove_tree, scratch_folder
from proctor.trial.faults import explain
from proctor.trial.hooks import hooks_for
from proctor.trial.run import Outcome, run_attempt
from proctor.trial.spec import Services, TrialSpec


class Worker:
    """Runs one attempt after another. They share an event loop, resources and a scratch folder."""

    def __init__(self, run_id: str, node: str) -> None:
        self._run_id = run_id
        self._node = node
        self._runner = asyncio.Runner()
        self._stack = AsyncExitStack()
        self._resources = Resources(self._stack)
        self._checked: set[str] = set()

    def run(self, channel: Channel, required: Requirements, gpus: tuple[str, ...]) -> None:
        """Run the attempt of the channel's coordinator, and send that the outcome or the error."""
        with suppress(Disconnected, asyncio.CancelledError):
            result: WorkerResult
            try:
                result = self._attempt(channel, required, gpus)
            except RunStopped as stopped:
                result = stopped
            except Exception as error:
                result = explain(error, RemoteJournal(channel))
            channel.call(Coordinator.finish, result)

    @cached_property
    def _scratch(self) -> Path:
        # Until a new scratch folder is locked, another worker would take it for a leftover.
        with file_transfer.file_lock(_store(self._run_id, self._node) / "scratch.lock"):
            return self._stack.enter_context(scratch_folder(_scratch_name(self._run_id, self._node)))

    def _attempt(self, channel: Channel, required: Requirements, gpus: tuple[str, ...]) -> Outcome:
        # The node may have joined since the driver checked the others.
        if reason := unmet_reason(required):
            raise RunStopped(f"the node {socket.gethostname()}: {reason} Then resume.")
        given, store = channel.call(Coordinator.begin, self._node), _store(self._run_id, self._node)
        spec = file_transfer.unpack(given.packed, given.trees, store, partial(_fetch, channel))
        # The listed GPUs are the driver's, and only say whether this task shares one.
        pools = {"gpus": gpus, "shared_gpus": gpus if spec.machine.shared_gpus else ()}
        spec = spec.model_copy(update={"machine": spec.machine.model_copy(update=pools)})
        variables = {name: value for name, value in {**os.environ, **given.variables}.items() if value is not None}
        services = Services(self._resources, self._scratch, RemoteBudget(channel), RemoteThrottles(channel), variables)
        journal = RemoteJournal(channel)
        with ExitStack() as stack:
            if spec.task.is_resumable and not spec.task.problem and not ended_attempt(journal.events()):
                self._check(spec)
                journal = PersistentJournal(channel, store)
                stack.enter_context(journal.keeping())
                spec = spec.model_copy(update={"persistent_folder": journal.folder})
            return self._runner.run(_run_until_dismissed(channel, spec, journal, services))

    def _check(self, spec: TrialSpec) -> None:
        """Raise `Fault` if this node cannot run a task's evaluator, since the agent would be blamed for that."""
        task = spec.task
        if task.id not in self._checked:
            sandbox = SandboxSpec(task.environment, spec.run_id, self._scratch, self._resources)
            if problems := self._runner.run(hooks_for(task).preflight(task, spec.sandbox, sandbox)):
                raise Fault(f"on the node {socket.gethostname()}, {' '.join(problems)}", retry=False)
            self._checked.add(task.id)


def remove_files(run_id: str, node: str) -> None:
    """Remove the files that a run's workers left on this node."""
    for scratch in Path(tempfile.gettempdir()).glob(f"proctor-{_scratch_name(run_id, node)}-*"):
        remove_tree(scratch)
    remove_tree(_store(run_id, node))


def _scratch_name(run_id: str, node: str) -> str:
    """Return a name that the driver's scratch folder, which may be on the same machine, does not have."""
    return f"{run_id}-{node[:4]}"


async def _run_until_dismissed(channel: Channel, spec: TrialSpec, journal: Journal, services: Services) -> Outcome:
    working = asyncio.create_task(run_attempt(spec, journal, services))
    dismissed = asyncio.create_task(channel.call_async(Coordinator.await_dismissal))
    await asyncio.wait([working, dismissed], return_when=asyncio.FIRST_COMPLETED)
    dismissed.cancel()
    working.cancel()
    return await working


def _fetch(channel: Channel, tree: Tree) -> Iterator[file_transfer.SentFile]:
    channel.call(Coordinator.open_tree, tree)
    return itertools.chain.from_iterable(iter(lambda: channel.call(Coordinator.next_files), None))


def _store(run_id: str, node: str) -> Path:
    """Return the folder for the files that a node is sent. It is named for the node, as several may share a home."""
    folder = cache_folder().resolve() / "shipped" / f"{run_id}-{node[:12]}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
