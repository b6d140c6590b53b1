"""Isolated processes, and the workspace that they work in."""

from proctor.core.errors import BadInput
from proctor.core.plugins import Registry
from proctor.core.task import Environment
from proctor.sandboxes.base import Sandbox

SANDBOXES: Registry[type[Sandbox]] = Registry(
    "sandbox",
    "sandboxes",
    {
        "bubblewrap": "proctor.sandboxes.bubblewrap:Bubblewrap",
        "docker": "proctor.sandboxes.docker.sandbox:Docker",
        "none": "proctor.sandboxes.host:NoSandbox",
    },
)


def backend_for(environment: Environment, chosen: str | None) -> type[Sandbox]:
    """Return the run's sandbox, or the usual one for an environment that it cannot run.

    `chosen` is None for a run that starts no process, which needs only a folder for each workspace.
    """
    backend = SANDBOXES.load(chosen or "none")
    return backend if backend.supports(environment) else SANDBOXES.load(_usual(needs_image=bool(environment.image)))


def choose(wanted: str, *, needs_image: bool) -> str:
    """Return the name of a sandbox that works here. `auto` never settles for less isolation."""
    name = _usual(needs_image=needs_image) if wanted == "auto" else wanted
    sandbox = SANDBOXES.load(name)
    if needs_image and not sandbox.runs_images:
        raise BadInput(f"this suite names a container image, which the {name} sandbox cannot run.")
    if sandbox.runs_images and not needs_image:
        raise BadInput(f'the {name} sandbox needs an image. Name one in suite.toml: image = "python:3.12".')
    if problem := sandbox.unavailable_reason():
        if needs_image:
            raise BadInput(f"This suite runs in containers, and {problem}")
        raise BadInput(f"This run starts processes, and {problem} To run without isolation: --sandbox none.")
    return name


def _usual(*, needs_image: bool) -> str:
    return "docker" if needs_image else "bubblewrap"
