"""Isolated processes, and the workspace that they work in."""

from proctor.core.errors import BadInput
from proctor.core.plugins import Registry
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


def fitting(name: str | None, image: str | None) -> str | None:
    """The run's sandbox, unless that is of the wrong sort for a task or an evaluator with this image or with none."""
    if name is None or SANDBOXES.load(name).runs_images == bool(image):
        return name
    return "docker" if image else "bubblewrap"


def choose(wanted: str, *, needs_image: bool) -> str:
    """The name of a sandbox that works here. `auto` never settles for less isolation."""
    name = ("docker" if needs_image else "bubblewrap") if wanted == "auto" else wanted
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
