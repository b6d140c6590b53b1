"""Images: built once for each content of their folder, or pulled, and then shared by all trials."""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, cast

from proctor.core.errors import Fault
from proctor.core.resources import Resources
from proctor.core.task import Environment
from proctor.core.trees import Tree
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.engine import Engine, Refusal
from proctor.sandboxes.inputs import InputSlot

ImageDetails = dict[str, Any]
"""As the engine describes it."""


async def image(engine: Engine, spec: SandboxSpec, name: str, build: Tree | None = None, *flags: str) -> ImageDetails:
    """Return an image's details, first building or pulling it if the engine lacks it."""
    line = ["build", "--force-rm", "--tag", name, *flags, str(build.root)] if build else ["pull", "--", name]
    make = partial(engine.cli, *line, variables=spec.allowed_host_variables())
    return await ensure(engine, spec.resources, name, make)


async def details(name: str) -> ImageDetails | None:
    """Return None only if the engine says that it lacks the image."""
    try:
        found: ImageDetails = await Engine.find().call("GET", f"/images/{name}/json")
    except Refusal as refusal:
        if refusal.status == 404:
            return None
        raise
    return found


async def pull(name: str) -> int:
    """Pull an image, and return its size in bytes."""
    await Engine.find().cli("pull", "--", name, variables={})
    return int((await details(name) or {}).get("Size", 0))


async def remove(name: str) -> None:
    """Remove an image. The engine refuses while any container uses it."""
    await Engine.find().call("DELETE", f"/images/{name}")


def build_flags(environment: Environment) -> list[str]:
    """Return the flags for the Dockerfile and the task's allowed proxy, which the engine keeps out of the image."""
    if environment.build is None:
        return []
    proxies = (name for name in environment.host_variables if name.lower().endswith("_proxy"))
    return [f"--file={environment.build.root / environment.dockerfile}", *(f"--build-arg={name}" for name in proxies)]


async def ensure(
    engine: Engine, resources: Resources, name: str, make: Callable[[], Awaitable[object]]
) -> ImageDetails:
    """Return an image's details, after calling `make` if the engine lacks it and no other process makes it."""

    async def found() -> ImageDetails | None:
        with suppress(Refusal):
            return cast(ImageDetails, await engine.call("GET", f"/images/{name}/json"))
        return None

    async def made() -> ImageDetails:
        try:
            await make()
        except Fault as fault:
            raise Fault(f"the image {name} is not to be had: {fault}", retry=False) from None
        return cast(ImageDetails, await engine.call("GET", f"/images/{name}/json"))

    @asynccontextmanager
    async def once() -> AsyncIterator[ImageDetails]:
        if not (image := await found()):
            async with _making(name):
                image = await found() or await made()
        yield image

    return await resources.get((ensure, name), once)


@asynccontextmanager
async def _making(name: str) -> AsyncIterator[None]:
    """Keep other processes from making this image. Workers that each built it would run one task on several images."""
    async with AsyncExitStack() as lock:
        # A cache that cannot be written must not stop the run.
        with suppress(OSError, RuntimeError):
            await lock.enter_async_context(InputSlot(hashlib.sha256(name.encode()).hexdigest()[:32]).building())
        yield
