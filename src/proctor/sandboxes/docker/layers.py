"""A large input as a layer on its image, which is kept in the cache for all containers that start with it."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

from proctor.core.task import Environment
from proctor.core.threads import offload
from proctor.core.trees import Tree
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.docker import images
from proctor.sandboxes.docker.workspace import ContainerWorkspace
from proctor.sandboxes.engine import Engine, Refusal
from proctor.sandboxes.inputs import CachedInput, InputSlot, input_key
from proctor.sandboxes.recent import Recent

_WHITEOUT = "/.wh."
"""In a layer, a name that starts like this stands for a deleted file."""

Filler = Callable[[SandboxSpec], AbstractAsyncContextManager[ContainerWorkspace]]
"""Opens a container that holds a spec's files, and in which nothing else has run."""


@asynccontextmanager
async def layered(spec: SandboxSpec, image: str, filler: Filler) -> AsyncIterator[str | None]:
    """Give an image that is this one with the spec's files. None if they are few, or cannot be a layer."""
    least, environment = spec.overlay_min_files, spec.environment
    is_large = spec.files and least is not None and spec.files.count >= least
    # The environment's folders are emptied in each new container.
    if not is_large or spec.persistent_workspace or _overlaps(environment.workdir or "/", environment.folders):
        yield None
        return
    # Two caches must not share a tag, as each prunes by its own locks.
    place = [Engine.find().path, str(InputSlot.root()), image, environment.workdir, environment.user, spec.changes]
    slot = InputSlot(hashlib.sha256(json.dumps([*place, await input_key(spec)]).encode()).hexdigest()[:32])
    # Under this key, they are closed when the run lets go of the image.
    layers = await spec.resources.get((ContainerWorkspace, image, layered), lambda: aclosing(Recent[str | None]()))
    async with layers.using(slot, partial(_held, slot, spec, image, filler)) as layer:
        # The user may have pruned the engine's images since.
        yield layer if layer and await images.details(layer) else None


async def remove_from(image: str) -> None:
    """Remove the layers that no run uses from an image. They would keep its files on disk."""
    with suppress(OSError):
        for slot in InputSlot.all():
            if (entry := slot.read()) and entry.base_image == image:
                await slot.discard_if_unused()


@asynccontextmanager
async def _held(slot: InputSlot, spec: SandboxSpec, image: str, filler: Filler) -> AsyncIterator[str | None]:
    async with AsyncExitStack() as stack:
        layer = None
        # A cache that cannot be written, or an engine that commits nothing, leaves each container its own copy.
        with suppress(OSError, Refusal):
            await stack.enter_async_context(slot.using())
            async with slot.building():
                layer = await _found(slot) or await _built(slot, spec, image, filler, stack)
        if layer:
            stack.push_async_callback(spec.resources.close_under, ContainerWorkspace, layer)
        yield layer


async def _found(slot: InputSlot) -> str | None:
    if (entry := slot.read()) and await images.details(entry.signature):
        slot.mark_used()
        return entry.signature
    return None


async def _built(slot: InputSlot, spec: SandboxSpec, image: str, filler: Filler, later: AsyncExitStack) -> str | None:
    assert spec.files
    if await offload(partial(_has_whiteout, spec.files)):
        return None
    await slot.begin(spec.files, Engine.find())
    async with AsyncExitStack() as filling:
        workspace = await filling.enter_async_context(filler(_bare(spec, image)))
        container = workspace.container
        # An image keeps nothing of a volume.
        if _overlaps(
            workspace.path, (mount["Destination"] for mount in (await container.call("GET", "json"))["Mounts"])
        ):
            return None
        repository, tag = slot.image_name.split(":")
        made = await container.engine.call("POST", "/commit", {}, container=container.name, repo=repository, tag=tag)
        slot.publish(CachedInput.of(spec.files, made["Id"], image))
        # Removing the container takes as long as filling it did, so the trials go ahead.
        removal = asyncio.create_task(filling.pop_all().aclose())
        later.push_async_callback(lambda: asyncio.gather(removal, return_exceptions=True))
    return str(made["Id"])


def _overlaps(folder: str, others: Iterable[str]) -> bool:
    return any(PurePosixPath(a).is_relative_to(b) for other in others for a, b in ((folder, other), (other, folder)))


def _has_whiteout(files: Tree) -> bool:
    return any(_WHITEOUT in f"/{path}" for path in (*files.paths(), *files.empty_folders()))


def _bare(spec: SandboxSpec, image: str) -> SandboxSpec:
    """Leave out all that does not decide the files. An image would keep its container's variables."""
    own = spec.environment
    bare = Environment(
        image=image, workdir=own.workdir, user=own.user, sizes=own.sizes, start_timeout=own.start_timeout
    )
    spec = replace(spec, environment=bare, overlay_min_files=None)
    return replace(spec, network="none", later_networks=(), mounts=(), gpus=(), lease=None)
