"""Images: built once for each content of their folder, or pulled, and then shared by all trials."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from proctor.core.errors import Fault
from proctor.core.resources import Resources
from proctor.core.task import Environment
from proctor.core.trees import Tree
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.engine import Engine, Refusal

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
    @asynccontextmanager
    async def once() -> AsyncIterator[ImageDetails]:
        try:
            found = await engine.call("GET", f"/images/{name}/json")
        except Refusal:
            try:
                await make()
            except Fault as fault:
                raise Fault(f"the image {name} is not to be had: {fault}", retry=False) from None
            found = await engine.call("GET", f"/images/{name}/json")
        yield found

    return await resources.get((ensure, name), once)
