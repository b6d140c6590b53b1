"""The worker's side of an attempt that runs in another process than the driver."""

import asyncio
import itertools
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from pathlib import Path

from proctor.core.errors import RunStopped
from proctor.core.journal import Journal
from proctor.core.resources import Resources, cache_folder
from proctor.core.trees import Tree
from proctor.runner.workers import file_transfer
from proctor.runner.workers.channel import Channel, Disconnected
from proctor.runner.workers.protocol import Coordinator, WorkerResult
from proctor.runner.workers.remote_services import RemoteBudget, RemoteJournal, RemoteThrottles
from proctor.runner.workers.requirements import Requirements, unmet_reason
from proctor.sandboxes.scratch import remove_tree, scratch_folder
from proctor.trial.faults import explain
from proctor.trial.run import Outcome, run_attempt
from proctor.trial.spec import Services, TrialSpec


class Worker:
    """Runs one attempt after another. They share an event loop and resources, which end with the process."""

    def __init__(self, run_id: str, node: str) -> None:
        self._run_id = run_id
        self._node = node
        self._runner = asyncio.Runner()
        self._resources = Resources(AsyncExitStack())

    def run(self, channel: Channel, required: Requirements, gpus: tuple[str, ...]) -> None:
        """Run the attempt of the channel's coordinator, and send that the outcome or the error."""
        journal = RemoteJournal(channel)
        with suppress(Disconnected, asyncio.CancelledError):
            result: WorkerResult
            try:
                result = self._attempt(channel, journal, required, gpus)
            except RunStopped as stopped:
                result = stopped
            except Exception as error:
                result = explain(error, journal)
            channel.call(Coordinator.finish, result)

    def _attempt(self, channel: Channel, journal: Journal, required: Requirements, gpus: tuple[str, ...]) -> Outcome:
        # The node may have joined since the driver checked the others.
        if reason := unmet_reason(required):
            raise RunStopped(f"the node {socket.gethostname()}: {reason} Then resume.")
        given, store = channel.call(Coordinator.begin, self._node), _store(self._run_id, self._node)
        spec = file_transfer.unpack(given.packed, given.trees, store, partial(_fetch, channel))
        # An overlay's shared copy would lie in the scratch folder, which ends with this attempt.
        machine = spec.machine.model_copy(update={"gpus": gpus, "overlay_min_files": sys.maxsize})
        spec = spec.model_copy(update={"machine": machine})
        variables = {name: value for name, value in {**os.environ, **given.variables}.items() if value is not None}
        with ExitStack() as stack:
            # Until a new scratch folder is locked, another worker would take it for a leftover.
            with file_transfer.file_lock(store / "scratch.lock"):
                scratch = stack.enter_context(scratch_folder(self._run_id))
            services = Services(self._resources, scratch, RemoteBudget(channel), RemoteThrottles(channel), variables)
            return self._runner.run(_run_until_dismissed(channel, spec, journal, services))


def remove_files(run_id: str, node: str) -> None:
    """Remove the files that a run's workers left on this node."""
    # Opening a scratch folder removes those of killed workers.
    with scratch_folder(run_id):
        remove_tree(_store(run_id, node))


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
