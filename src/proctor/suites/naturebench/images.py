"""Where a NatureBench package runs: its image, its mounts and its set-up."""

import hashlib
import os
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from proctor.core.errors import BadInput
from proctor.core.scored import PROBLEM
from proctor.core.task import Environment, Limits, SetUp, Sizes, built_image
from proctor.core.text import some
from proctor.core.values import Duration
from proctor.scored.task import Scoring
from proctor.suites import dockerfiles
from proctor.suites.naturebench.data import large_tree
from proctor.suites.naturebench.proxy import ProxyOptions, proxy_for

BASE_IMAGE = "naturebench-base:v3"
_GET_BASE = (
    "Build it from NatureBench's checkout, as docs/guides/scored-tasks.md shows, "
    "or name another: --set base_image=NAME."
)
_ROOM_FOR_CHECKPOINTS = {"changes_mb": 4096, "changed_files": 200_000, "workspace_mb": 65_536, "disk_mb": 131_072}


class ImageOptions(ProxyOptions):
    image_mode: Literal["replay", "build"] = "replay"
    """`replay` runs the Dockerfile's steps in each attempt's container. `build` makes an image once."""
    base_image: str | None = Field(default=None, pattern=r"^\w[\w./:@-]*$")
    """The image for a replay. By default NatureBench's own, and a package with no Dockerfile needs no container."""
    setup_timeout: Duration = 14_400
    """The time limit for the build or the replay."""
    task_gpus: int | None = Field(default=None, ge=0)
    """How many GPUs each task gets. By default one, if `gpus` lists any."""
    shared_memory_mb: int = Field(default=8192, gt=0)
    """The size of `/dev/shm`."""
    limits: Limits = Limits()
    """The container's resource limits."""
    sizes: Sizes = Sizes(**_ROOM_FOR_CHECKPOINTS)
    """Limits on what one attempt may write, print and start, with room for checkpoints."""

    @field_validator("sizes", mode="before")
    @classmethod
    def _keeps_the_other_caps(cls, given: object) -> object:
        return _ROOM_FOR_CHECKPOINTS | given if isinstance(given, dict) else given


def environment_for(scoring: Scoring, options: ImageOptions, start: Environment | None = None) -> Environment:
    """Return the agent's environment for a package. It keeps the variables and the network of `start`."""
    start = start or Environment()
    image = options.base_image or (BASE_IMAGE if scoring.environment else None)
    if not image and (options.limits != Limits() or options.proxy_mode in ("sidecar", "embedded")):
        raise BadInput("limits and this proxy_mode need a container, and a package has no Dockerfile. Set base_image.")
    proxy, lines = proxy_for(options)
    mounts = {PROBLEM: scoring.problem, **scoring.paper, **proxy.mounts}
    variables, exports, needed = proxy.variables | start.variables, list[str](), [image] if image else []
    built: dict[str, object] = {}
    if scoring.environment and scoring.dockerfile:
        dockerfile = scoring.environment.root / scoring.dockerfile
        if options.image_mode == "build":
            named = hashlib.sha256(os.fsencode(scoring.dockerfile)).hexdigest()[:8]
            image, needed = f"{built_image(scoring.environment)}-{named}", _bases(dockerfile, options)
            built = {"build": scoring.environment, "dockerfile": scoring.dockerfile}
            built["start_timeout"] = options.setup_timeout
        else:
            script = dockerfiles.replay(dockerfile, partial(_sources, scoring.environment.root))
            mounts |= {target: large_tree(source) for target, source in script.mounts.items()}
            lines += tuple(script.lines) if script.lines[1:] else ()
            exports = [name for name in dict.fromkeys(script.exports) if name not in variables]
    command = "\n".join(f"{line} || exit" for line in lines)
    set_up = SetUp(command=command, timeout=options.setup_timeout, user="0", exports=tuple(exports))
    settings = {
        "image": image,
        "local_images": dict.fromkeys(needed, _GET_BASE),
        "mounts": mounts,
        "set_up": set_up if lines else None,
        "variables": variables,
        "network": start.network,
        "gpus": 1 if options.task_gpus is None else options.task_gpus,
        "gpus_optional": options.task_gpus is None,
        "shared_memory_mb": options.shared_memory_mb,
        "limits": options.limits,
        "sizes": options.sizes,
    }
    return proxy.model_copy(update=settings | built)


def copy_notes(scoring: Scoring, options: ImageOptions) -> tuple[str, ...]:
    """Return warnings on a replayed Dockerfile's COPY lines: files that are missing, or that may give answers away."""
    if not (scoring.environment and scoring.dockerfile and options.image_mode == "replay"):
        return ()
    context = scoring.environment.root
    script = dockerfiles.replay(context / scoring.dockerfile, partial(_sources, context))
    copied = dict.fromkeys(source.resolve().relative_to(context.parent) for source in script.mounts.values())
    notes = []
    if hidden := [str(path) for path in copied if path.parts[:1] not in (("environment",), ("problem",))]:
        notes.append(
            f"The Dockerfile copies {some(hidden)} into the agent's container. The evaluator's files, the targets and "
            "the paper are otherwise kept from the agent, so check that this gives no answer away."
        )
    if script.missing:
        notes.append(f"The Dockerfile's COPY of {some(script.missing)} is left out, as the package has no such file.")
    return tuple(notes)


def _bases(dockerfile: Path, options: ImageOptions) -> list[str]:
    """Return the Dockerfile's base images that must be on this machine, as a build could not pull them."""
    bases = dockerfiles.bases(dockerfile)
    if options.base_image and options.base_image not in bases:
        raise BadInput(
            f"{dockerfile}: is built from {', '.join(bases) or 'no image'}, and not from the base_image "
            f"{options.base_image}. Tag your image with that name, or --set image_mode=replay."
        )
    return [name for name in bases if name == options.base_image or name.startswith("naturebench-base")]


def _sources(context: Path, pattern: str) -> list[Path]:
    """Return the files that a COPY names in the build context, or else in the package."""
    inner = os.path.normpath(pattern.lstrip("/") or ".")
    found = [context] if inner == "." else sorted(context.glob(inner)) or sorted(context.parent.glob(inner))
    if not all(path.resolve().is_relative_to(context.parent) for path in found):
        raise ValueError(f"{pattern} lies outside the package")
    return [Path(os.path.normpath(path)) for path in found]
