"""Opening a sandbox with all that its environment needs before a clock starts: dependencies, GPUs and set-up."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from proctor.core.errors import Fault
from proctor.core.logs import TrialLogger
from proctor.core.machine import MachineSettings, Pool
from proctor.core.task import SetUp
from proctor.sandboxes.base import Command, Sandbox, SandboxSpec

_SHOWN_CHARACTERS = 3000
_NO_GPU = "Tasks that can use a GPU ran without one, since --gpus listed none."

_log = TrialLogger(__name__)


@dataclass(frozen=True)
class GpuRequest:
    count: int
    pool: Pool
    machine: MachineSettings
    lender: Sandbox | None = None
    """An open sandbox of the same trial. Its GPUs are shared, since waiting for them would never end."""


@asynccontextmanager
async def open_sandbox(backend: type[Sandbox], spec: SandboxSpec, gpus: GpuRequest) -> AsyncIterator[Sandbox]:
    """Open a sandbox with its prepared dependencies, lease its GPUs and run its environment's set-up command."""
    environment, prepared = spec.environment, None
    if environment.prepare:
        from proctor.sandboxes.prepared.sharing import prepared_for

        prepared = await prepared_for(backend, spec, environment.prepare)
        spec = prepared.applied_to(spec)
    goes_without = gpus.count and environment.gpus_optional and not gpus.pool.gpus
    _log.debug("opening a %s sandbox", backend.name)
    async with (
        _leased(backend, spec, replace(gpus, count=0) if goes_without else gpus) as spec,
        backend.open(spec) as sandbox,
    ):
        if prepared:
            await prepared.settle(sandbox)
        if spec.gpus:
            await _check_gpus(sandbox, gpus.pool)
        elif goes_without and backend.runs_images:
            sandbox.add_caveat(_NO_GPU)
        if environment.set_up:
            await _set_up(sandbox, environment.set_up)
            record_network(sandbox)
        yield sandbox
        _log.debug("closing the sandbox")


def record_network(sandbox: Sandbox) -> None:
    """Add the network that commands really have to the sandbox's facts."""
    network = sandbox.spec.network if sandbox.closes_network else "open"
    sandbox.facts = {**sandbox.facts, "network": network if isinstance(network, str) else [*network]}


@asynccontextmanager
async def _leased(backend: type[Sandbox], spec: SandboxSpec, request: GpuRequest) -> AsyncIterator[SandboxSpec]:
    if not request.count:
        yield spec
    elif request.lender and (lent := request.lender.spec).gpus:
        if request.count > len(lent.gpus):
            raise Fault("grading between steps cannot have more GPUs than the agent has", retry=False)
        yield replace(spec, gpus=lent.gpus[: request.count], lease=lent.lease)
    else:
        from proctor.sandboxes.leases import Claim, lease

        _log.debug("waiting for %d GPU(s)", request.count)
        claim = Claim(run_id=spec.run_id, slots=request.pool.slots, engine=backend.engine_address())
        async with lease(request.machine, request.pool, request.count, claim, spec.resources) as held:
            yield replace(spec, gpus=held.gpus, lease=held.name)


async def _check_gpus(sandbox: Sandbox, pool: Pool) -> None:
    gpus, types = sandbox.spec.gpus, sandbox.spec.environment.gpu_types
    if wrong := next((gpu for gpu in gpus if not gpu.is_among(types)), None):
        raise Fault(f"the task needs {' or '.join(types)}, and was given GPU {wrong.index}, {wrong.name}.", retry=False)
    await sandbox.check_gpus()
    sandbox.facts = {
        **sandbox.facts,
        "gpus": [{"index": gpu.index, "uuid": gpu.uuid, "name": gpu.name, "slots": pool.slots} for gpu in gpus],
    }


async def _set_up(sandbox: Sandbox, set_up: SetUp) -> None:
    values = " ".join(f'"${name}"' for name in set_up.exports)
    line = f"{{\n{set_up.command}\n}} >&2 || exit\nprintf '%s\\000' {values}"
    _log.debug("running the set-up command")
    await sandbox.use_network("open")
    finished = await sandbox.run(Command.bash(line, user=set_up.user), timeout=set_up.timeout)
    if finished.exit_code != 0:
        ending = f"exit code {finished.exit_code}" if finished.exit_code else f"no end within {set_up.timeout:g} s"
        said = finished.stderr.decode(errors="replace").strip()[-_SHOWN_CHARACTERS:]
        # Most set-ups that fail could not reach a package server, and that passes.
        raise Fault(f"the task's set-up failed ({ending}): {said}", retry=finished.exit_code is not None)
    exported = zip(set_up.exports, os.fsdecode(finished.stdout).split("\0"), strict=False)
    sandbox.variables = {**sandbox.variables, **dict(exported)}
    await sandbox.use_network(sandbox.spec.network)
    await sandbox.protect_services()
