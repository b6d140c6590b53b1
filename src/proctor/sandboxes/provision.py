"""What a task may need of any sandbox before a clock starts: its cards, and its set-up."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace

from proctor.core.errors import Fault
from proctor.core.machine import MachineSettings
from proctor.core.task import SetUp
from proctor.sandboxes.base import Command, Sandbox, SandboxSpec

_SHOWN_CHARACTERS = 3000
_NO_CARD = "Tasks that can use a GPU ran without one, since --gpus listed none."
_outer: ContextVar[SandboxSpec | None] = ContextVar("outer", default=None)
"""The sandbox with cards that this trial already has open."""


@asynccontextmanager
async def opened(
    kind: type[Sandbox], spec: SandboxSpec, machine: MachineSettings, cards: int
) -> AsyncIterator[Sandbox]:
    environment, pool = spec.task.environment, machine.pool_for(spec.task.id)
    goes_without = cards and environment.gpus_optional and not pool.cards
    async with _leased(kind, spec, machine, 0 if goes_without else cards) as spec, kind.open(spec) as sandbox:
        if spec.cards:
            if wrong := next((card for card in spec.cards if not card.is_among(environment.gpu_types)), None):
                wanted = " or ".join(environment.gpu_types)
                raise Fault(f"the task needs {wanted}, and was given GPU {wrong.index}, {wrong.name}.", retry=False)
            await check_gpus(sandbox, spec)
            listed = [{"index": card.index, "uuid": card.uuid, "name": card.name} for card in spec.cards]
            sandbox.facts = {**sandbox.facts, "gpus": [{**card, "slots": pool.slots} for card in listed]}
        elif goes_without and environment.image:
            sandbox.add_caveat(_NO_CARD)
        if environment.set_up:
            await _set_up(sandbox, spec, environment.set_up)
        if environment.set_up or spec.task.scoring:
            network = spec.network if sandbox.closes_network else "open"
            sandbox.facts = {**sandbox.facts, "network": network if isinstance(network, str) else [*network]}
        yield sandbox


@asynccontextmanager
async def _leased(
    kind: type[Sandbox], spec: SandboxSpec, machine: MachineSettings, count: int
) -> AsyncIterator[SandboxSpec]:
    if not count:
        yield spec
    elif outer := _outer.get():
        # Grading between steps would wait for ever for the cards that its own agent holds.
        if count > len(outer.cards):
            raise Fault("grading between steps cannot have more GPUs than the agent has", retry=False)
        yield replace(spec, cards=outer.cards[:count], lease=outer.lease)
    else:
        from proctor.sandboxes.docker.engine import Engine
        from proctor.sandboxes.leases import Claim, lease

        pool = machine.pool_for(spec.task.id)
        claim = Claim(run_id=spec.run_id, slots=pool.slots, engine=Engine.find().path if kind.runs_images else None)
        async with lease(machine, pool, count, claim, spec.resources) as held:
            _outer.set(spec := replace(spec, cards=held.cards, lease=held.name))
            try:
                yield spec
            finally:
                _outer.set(None)


async def check_gpus(sandbox: Sandbox, spec: SandboxSpec) -> None:
    """An engine may accept a request for cards and ignore it, and the agent would then fail for want of one."""
    if sandbox.closes_network:
        line = 'for device in /dev/nvidia[0-9]*; do [ ! -e "$device" ] || echo "${device#/dev/}"; done'
        seen = sorted((await sandbox.run(Command.shell(line))).text.split())
        if seen != (leased := sorted(card.device.name for card in spec.cards)):
            raise Fault(
                f"the sandbox was to have the GPU {', '.join(leased)}, and has {', '.join(seen) or 'none'}.",
                retry=False,
            )


async def _set_up(sandbox: Sandbox, spec: SandboxSpec, set_up: SetUp) -> None:
    values = " ".join(f'"${name}"' for name in set_up.exports)
    line = f"{{\n{set_up.command}\n}} >&2 || exit\nprintf '%s\\000' {values}"
    await sandbox.use_network("open")
    finished = await sandbox.run(Command.bash(line, user=set_up.user), timeout=set_up.timeout)
    if finished.exit_code != 0:
        ending = f"exit code {finished.exit_code}" if finished.exit_code else f"no end within {set_up.timeout:g} s"
        said = finished.stderr.decode(errors="replace").strip()[-_SHOWN_CHARACTERS:]
        # Most set-ups that fail could not reach a package server, and that passes.
        raise Fault(f"the task's set-up failed ({ending}): {said}", retry=finished.exit_code is not None)
    exported = zip(set_up.exports, os.fsdecode(finished.stdout).split("\0"), strict=False)
    sandbox.variables = {**sandbox.variables, **dict(exported)}
    await sandbox.use_network(spec.network)
    await sandbox.protect_services()
