"""Checking that the container engine has the images, networks and containers that an environment names."""

from collections.abc import Sequence
from dataclasses import replace

from proctor.core.task import Environment
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.engine import Engine, Refusal


async def missing_images(environment: Environment) -> list[str]:
    return [
        f"the image {name} is not on this machine. {fix}"
        for name, fix in environment.local_images.items()
        if not await _exists(f"/images/{name}/json")
    ]


async def network_problems(environment: Environment) -> list[str]:
    if not (network := environment.docker_network):
        return []
    if not await _exists(f"/networks/{network}"):
        return [f"there is no Docker network {network}. Make it: docker network create {network}"]
    running, problems = await Engine.find().call("GET", "/containers/json"), []
    for name in environment.docker_neighbours:
        found = next((item for item in running if f"/{name}" in item["Names"]), None)
        if found is None:
            problems.append(f"no container called {name} is running. Start it.")
        elif network not in found["NetworkSettings"]["Networks"]:
            problems.append(f"{name} is not on {network}. Join it: docker network connect {network} {name}")
    return problems


async def with_present_image(specs: Sequence[SandboxSpec]) -> SandboxSpec | None:
    """Return a spec for a bare container of the first image among these that the engine already has."""
    by_image = {name: spec for spec in specs for name in (spec.environment.image, *spec.environment.local_images)}
    for image, spec in by_image.items():
        if await _exists(f"/images/{image}/json"):
            return replace(spec, environment=Environment(image=image), changes="unused")
    return None


async def _exists(path: str) -> bool:
    try:
        await Engine.find().call("GET", path)
    except Refusal:
        return False
    return True
