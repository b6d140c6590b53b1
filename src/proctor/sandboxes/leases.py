"""Leases on GPUs, across all the processes of a machine.

A lease is a file that its holder keeps locked. The kernel unlocks it however the holder ends, so no process id is
trusted. A container outlives a killed holder, so an unlocked lease still counts while its container runs.
"""

import asyncio
import fcntl
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from proctor.core.errors import Fault
from proctor.core.machine import MachineSettings, Pool
from proctor.core.resources import Resources
from proctor.core.values import Value
from proctor.sandboxes import nvidia
from proctor.sandboxes.engine import LEASE_LABEL, Engine
from proctor.sandboxes.nvidia import Gpu

_SECONDS_BETWEEN_TRIES = 1
_TRIES_BEFORE_SAYING = 30


class Claim(Value):
    """What a lease's file holds."""

    run_id: str
    slots: int
    engine: str | None
    """The socket of the engine that runs its container, if it has one."""
    gpus: tuple[str, ...] = Field(default=(), alias="cards")
    """Their UUIDs. Other releases on the machine read the same files, so the stored key stays."""


class Holder(NamedTuple):
    name: str
    claim: Claim
    is_orphan: bool
    """Whether only its container is left."""

    @property
    def removal_command(self) -> str:
        return f"docker rm -f $(docker ps -q --filter label={LEASE_LABEL}={self.name})"


class Lease(NamedTuple):
    name: str
    gpus: tuple[Gpu, ...]


@asynccontextmanager
async def lease(
    machine: MachineSettings, pool: Pool, count: int, claim: Claim, resources: Resources
) -> AsyncIterator[Lease]:
    """Wait for as long as it takes. The GPUs are taken all at once, so two trials never wait for each other."""

    @asynccontextmanager
    async def listed() -> AsyncIterator[tuple[Gpu, ...]]:
        yield await asyncio.to_thread(nvidia.find, pool.gpus, machine.gpu_device_folder)

    gpus = await resources.get((nvidia.find, pool.gpus), listed)
    if len(gpus) < count:
        raise Fault(f"the task needs {count} GPU(s), and {len(gpus)} are listed. Add to --gpus.", retry=False)
    queue = await resources.get((lease, pool), lambda: nullcontext(asyncio.Lock()))
    with ExitStack() as held:
        async with queue:
            tries = 0
            while not (taken := await _take(machine, gpus, count, claim, held)):
                if (tries := tries + 1) == _TRIES_BEFORE_SAYING and await _others_hold_all(machine, gpus, claim):
                    logging.getLogger("proctor").warning("Waiting for a GPU: %s in use.", ", ".join(pool.gpus))
                await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
        yield taken


@asynccontextmanager
async def holders(folder: Path) -> AsyncIterator[list[Holder]]:
    """Give the leases that count, and let nobody take another inside the block."""
    with ExitStack() as stack:
        try:
            with suppress(FileExistsError):
                folder.mkdir(parents=True)
                folder.chmod(0o777)
            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            while not _locks(handle):
                await asyncio.sleep(0.02)
            found = [holder for path in sorted(folder.glob("*.lease")) if (holder := await _holder(path))]
            yield found
        except OSError as error:
            fix = "Set gpu_lease_folder to one that every user of the GPUs can write in."
            raise Fault(f"{folder}: cannot hold GPU leases ({error.strerror}). {fix}", retry=False) from None


async def _take(
    machine: MachineSettings, gpus: Sequence[Gpu], count: int, claim: Claim, held: ExitStack
) -> Lease | None:
    busy = await asyncio.to_thread(nvidia.busy, machine) if claim.slots == 1 else set()
    async with holders(machine.gpu_lease_folder) as others:
        for name, left, is_orphan in others:
            # A lost Ray worker leaves its container, and its run would wait for that GPU for ever.
            if is_orphan and left.engine and left.run_id == claim.run_id:
                await Engine(left.engine).remove_labelled(f"{LEASE_LABEL}={name}")
        # Every holder's number of slots holds, so a GPU is never shared with a trial that has it alone.
        slots = {gpu: [other.claim.slots for other in others if gpu.uuid in other.claim.gpus] for gpu in gpus}
        free = [gpu for gpu in gpus if gpu.uuid not in busy and len(slots[gpu]) < min([claim.slots, *slots[gpu]])]
        if len(free) < count:
            return None
        taken = Lease(secrets.token_hex(8), tuple(sorted(free, key=lambda gpu: len(slots[gpu]))[:count]))
        file = held.enter_context((machine.gpu_lease_folder / f"{taken.name}.lease").open("x"))
        os.fchmod(file.fileno(), 0o644)
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(
            claim.model_copy(update={"gpus": tuple(gpu.uuid for gpu in taken.gpus)}).model_dump_json(by_alias=True)
        )
        file.flush()
        return taken


async def _others_hold_all(machine: MachineSettings, gpus: Sequence[Gpu], claim: Claim) -> bool:
    """Say whether this run holds none of these GPUs. A wait for its own trials needs no warning."""
    async with holders(machine.gpu_lease_folder) as found:
        own = {uuid for holder in found if holder.claim.run_id == claim.run_id for uuid in holder.claim.gpus}
    return own.isdisjoint(gpu.uuid for gpu in gpus)


async def _holder(path: Path) -> Holder | None:
    """Return a lease's holder, or remove the lease if it no longer counts."""
    with path.open("rb") as file:
        is_orphan, text = _locks(file.fileno()), file.read()
    try:
        claim = Claim.model_validate_json(text)
    except ValueError:
        if not is_orphan:
            raise Fault(f"{path}: is in use, and is no lease that this Proctor can read.", retry=False) from None
    else:
        if not is_orphan or (claim.engine and await _has_container(claim.engine, path.stem)):
            return Holder(path.stem, claim, is_orphan)
    with suppress(PermissionError):
        path.unlink()
    return None


async def _has_container(engine: str, name: str) -> bool:
    """Say whether a lease's container still runs. If the engine is there and does not answer, assume so."""
    try:
        with socket.socket(socket.AF_UNIX) as client:
            client.setblocking(False)
            client.connect(engine)
        async with asyncio.timeout(10):
            found = await Engine(engine).labelled("containers", f"{LEASE_LABEL}={name}")
    except (FileNotFoundError, ConnectionRefusedError):
        return False
    except (OSError, Fault):
        return True
    return any(container["State"] not in ("created", "exited", "dead") for container in found)


def _locks(handle: int) -> bool:
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
