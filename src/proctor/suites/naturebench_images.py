"""Where a NatureBench package runs: its image, its mounts, and the proxy modes as presets over general settings."""

import hashlib
import os
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from proctor.core.errors import BadInput
from proctor.core.scored import PROBLEM, Scoring
from proctor.core.task import Environment, Limits, SetUp, Sizes, built_image
from proctor.core.trees import Tree
from proctor.core.values import Duration, Settings, UserPath
from proctor.suites import dockerfiles
from proctor.suites.naturebench_files import large_tree

BASE_IMAGE = "naturebench-base:v3"
_GET_BASE = "Build it from NatureBench's checkout, as docs/gpus.md shows, or name another: --set base_image=NAME."
_DOCKER_NAME = r"^\w[\w.-]*$"
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_DIRECT = ("127.0.0.1", "localhost", "::1", "host.docker.internal")
_BUNDLE = "/clash-bundle"
_START_PROXY = f"""(
cp -R {_BUNDLE}/config /tmp/clash || exit
{_BUNDLE}/clash -d /tmp/clash </dev/null >/tmp/clash.log 2>&1 &
ask='import http.client as h; c = h.HTTPConnection("127.0.0.1", 9090, timeout=2); c.request("GET", "/version")'
for try in $(seq 60); do
    curl -s --noproxy '*' -m 2 127.0.0.1:9090/version || python3 -c "$ask; c.getresponse()" && exit
    sleep 0.5
done >/dev/null 2>&1
echo "The embedded proxy did not start:"; tail -n 50 /tmp/clash.log; exit 1
)"""


class ImageOptions(Settings):
    image_mode: Literal["replay", "build"] = "replay"
    base_image: str | None = Field(default=None, pattern=r"^\w[\w./:@-]*$")
    """Unset, it is NatureBench's own, and a package with no Dockerfile needs no container."""
    setup_timeout: Duration = 14_400
    """For the build or the replay."""
    task_gpus: int | None = Field(default=None, ge=0)
    """Unset, a task gets one card if any is listed."""
    shared_memory_mb: int = Field(default=8192, gt=0)
    limits: Limits = Limits()
    sizes: Sizes = Sizes(changes_mb=4096, changed_files=200_000, workspace_mb=65_536)
    proxy_mode: Literal["none", "host", "sidecar", "embedded"] = "none"
    proxy_container: str | None = Field(default=None, pattern=_DOCKER_NAME)
    proxy_network: str | None = Field(default=None, pattern=_DOCKER_NAME)
    proxy_bundle: UserPath | None = None
    proxy_http_port: int = Field(default=7890, ge=1, le=65_535)
    proxy_socks_port: int = Field(default=7891, ge=1, le=65_535)


class _Proxy(NamedTuple):
    environment: Environment
    start: tuple[str, ...] = ()


def environment_for(scoring: Scoring, options: ImageOptions, start: Environment | None = None) -> Environment:
    """The agent's. `start` is that of the package's task, whose variables and network it keeps."""
    start = start or Environment()
    image = options.base_image or (BASE_IMAGE if scoring.environment else None)
    if not image and (options.limits != Limits() or options.proxy_mode in ("sidecar", "embedded")):
        raise BadInput("limits and this proxy_mode need a container, and a package has no Dockerfile. Set base_image.")
    proxy, lines = _proxy(options)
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


def _bases(dockerfile: Path, options: ImageOptions) -> list[str]:
    """Those that the build could not pull."""
    bases = dockerfiles.bases(dockerfile)
    if options.base_image and options.base_image not in bases:
        raise BadInput(
            f"{dockerfile}: is built from {', '.join(bases) or 'no image'}, and not from the base_image "
            f"{options.base_image}. Tag your image with that name, or --set image_mode=replay."
        )
    return [name for name in bases if name == options.base_image or name.startswith("naturebench-base")]


def _sources(context: Path, pattern: str) -> list[Path]:
    """In the build context, or else in the package, where the ground truth and the paper are out of bounds."""
    inner = os.path.normpath(pattern.lstrip("/") or ".")
    found = [context] if inner == "." else sorted(context.glob(inner)) or sorted(context.parent.glob(inner))
    allowed = (context, context.parent / "problem")
    return [path for path in found if any(map(path.resolve().is_relative_to, allowed))]


def _proxy(options: ImageOptions) -> _Proxy:
    if options.proxy_mode == "none":
        return _Proxy(Environment())
    if options.proxy_mode == "host":
        names = (*_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES))
        return _Proxy(Environment(variables={name: f"${{{name}}}" for name in names}, host_variables=names))
    if options.proxy_mode == "embedded":
        bundle = {_BUNDLE: _bundle(options.proxy_bundle or Path(".clash-bundle").absolute())}
        return _Proxy(Environment(variables=_pointing_at("127.0.0.1", options), mounts=bundle), (_START_PROXY,))
    if not (container := options.proxy_container) or not (network := options.proxy_network):
        raise BadInput("proxy_mode sidecar needs proxy_container and proxy_network. Set both.")
    variables = _pointing_at(container, options)
    return _Proxy(Environment(variables=variables, docker_network=network, docker_neighbours=(container,)))


def _bundle(folder: Path) -> Tree:
    if not (folder / "config" / "config.yaml").is_file() or not os.access(folder / "clash", os.X_OK):
        raise BadInput(f"{folder}: must hold an executable clash, and config/config.yaml. Check proxy_bundle.")
    # The way out is no part of the task, so a new list of servers must not keep a run from resuming.
    return Tree(root=folder.resolve(), digest="")


def _pointing_at(host: str, options: ImageOptions) -> dict[str, str]:
    own = (entry.strip() for name in ("NO_PROXY", "no_proxy") for entry in os.environ.get(name, "").split(","))
    http, direct = f"http://{host}:{options.proxy_http_port}", dict.fromkeys((*_DIRECT, *filter(None, own)))
    values = (http, http, f"socks5://{host}:{options.proxy_socks_port}", ",".join(direct))
    variables = dict(zip(_PROXY_VARIABLES, values, strict=True))
    return variables | {name.lower(): value for name, value in variables.items()}
