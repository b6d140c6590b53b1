"""What runs on the cluster's nodes. Results and errors go to the driver by its line, so Ray logs none of them."""

import asyncio
import hashlib
import itertools
import os
import socket
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import ray

from proctor.agents import programs
from proctor.core.clock import Clock
from proctor.core.errors import BadInput, RunStopped
from proctor.core.journal import Journal
from proctor.core.resources import Resources, cache_folder
from proctor.core.trees import Tree
from proctor.core.variant import Variant
from proctor.gateway.errors import UpstreamError
from proctor.gateway.protocols import Guard
from proctor.runner.workers.coordinator import JOURNAL, WorkerInput
from proctor.runner.workers.ray import file_transfer
from proctor.runner.workers.ray.wire import HungUp, Proxy
from proctor.sandboxes import SANDBOXES
from proctor.sandboxes.scratch import remove_tree, scratch_folder
from proctor.trial import run as trial
from proctor.trial.faults import explain
from proctor.trial.spec import Services

_slot_numbers = itertools.count()


class Needs(NamedTuple):
    """What a node must have of its own."""

    run_id: str
    source: str
    sandbox: str | None
    clis: tuple[tuple[str, str, str], ...]
    """Each one's name, version and source."""

    @classmethod
    def of(cls, run_id: str, sandbox: str | None, variants: Sequence[Variant]) -> "Needs":
        found = (v for v in variants if v.facts.get("source") in ("cache", "PATH"))
        return cls(run_id, _source(), sandbox, tuple({(v.agent, v.facts["version"], v.facts["source"]) for v in found}))


def prepare_node(needs: Needs) -> str | None:
    """Remove what a killed run left here, or say what the node lacks."""
    if not (problem := _problem(needs)) and needs.sandbox:
        asyncio.run(SANDBOXES.load(needs.sandbox).remove_orphans(needs.run_id))
    return problem


def clear_node(run_id: str) -> None:
    # Opening a scratch folder removes those of killed workers.
    with scratch_folder(run_id):
        remove_tree(_store(run_id))


def attempt(board: Any, line: int, needs: Needs) -> None:
    desk, journal = Proxy(board, line), cast(Journal, Proxy(board, line, JOURNAL))
    with suppress(HungUp, asyncio.CancelledError):
        try:
            desk.finish(_attempt(desk, journal, needs))
        except RunStopped as stopped:
            desk.finish(stopped)
        except Exception as error:
            desk.finish(explain(error, journal))


def _attempt(desk: Proxy, journal: Journal, needs: Needs) -> trial.Outcome:
    # It may have joined since the run began.
    if problem := _problem(needs):
        raise RunStopped(f"the node {socket.gethostname()}: {problem} Then resume.")
    briefing: WorkerInput = desk.begin(_node())
    for name, value in briefing.variables.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    store = _store(needs.run_id)
    spec = file_transfer.unpack(briefing.packed, briefing.trees, store, partial(_fetch, desk))
    # An overlay's shared copy would lie in the scratch folder, which ends with this attempt.
    here = {"gpus": tuple(map(str, ray.get_gpu_ids())), "overlay_min_files": sys.maxsize}
    spec = spec.model_copy(update={"machine": spec.machine.model_copy(update=here)})
    runner, resources = _process(needs.run_id)

    async def run(scratch: Path) -> trial.Outcome:
        throttles = cast(Any, SimpleNamespace(slot=partial(_slot, desk)))
        working = asyncio.create_task(
            trial.run_attempt(spec, journal, Services(resources, scratch, cast(Guard, desk), throttles, os.environ))
        )
        dismissed = asyncio.create_task(desk.awaited("await_dismissal"))
        await asyncio.wait([working, dismissed], return_when=asyncio.FIRST_COMPLETED)
        dismissed.cancel()
        working.cancel()
        return await working

    with ExitStack() as stack:
        # Until a new scratch folder is locked, another worker would take it for a leftover.
        with file_transfer.alone(store / "scratch.lock"):
            scratch = stack.enter_context(scratch_folder(needs.run_id))
        return runner.run(run(scratch))


@asynccontextmanager
async def _slot(desk: Proxy, provider: str, clock: Clock) -> AsyncIterator[None]:
    number = next(_slot_numbers)
    failure: UpstreamError | None = UpstreamError("outage", "cut off")
    try:
        with clock.paused():
            await desk.awaited("take_slot", number, provider)
        yield
        failure = None
    except UpstreamError as error:
        failure = error
        raise
    finally:
        desk.free_slot(number, failure)


def _fetch(desk: Proxy, tree: Tree) -> Iterator[file_transfer.SentFile]:
    desk.ship(tree)
    return itertools.chain.from_iterable(iter(desk.next_files, None))


@cache
def _process(run_id: str) -> tuple[asyncio.Runner, Resources]:
    """Ray gives a worker one attempt after another. What they share ends with the process."""
    return asyncio.Runner(), Resources(AsyncExitStack())


@cache
def _problem(needs: Needs) -> str | None:
    if _source() != needs.source:
        return "its Proctor is not the same code as the driver's. Install the same commit on both."
    try:
        sandbox = SANDBOXES.load(needs.sandbox or "none")
        for name, version, source in needs.clis:
            if source == "cache":
                programs.from_cache(name, version, in_container=sandbox.runs_images)
            elif (found := programs.version_of(programs.on_path(name))) != version:
                return f"its {name} is {found}, and the driver's is {version}. Install the same on both."
    except BadInput as error:
        return str(error)
    return sandbox.unavailable_reason()


def _source() -> str:
    """Two commits can have one version number, and grade differently."""
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def _store(run_id: str) -> Path:
    """Named for the node too, since several may share a home."""
    folder = cache_folder().resolve() / "shipped" / f"{run_id}-{_node()[:12]}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
