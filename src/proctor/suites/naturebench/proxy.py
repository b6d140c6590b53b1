"""NatureBench's proxy modes, as presets over an environment's general settings."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from proctor.core.errors import BadInput
from proctor.core.task import Environment
from proctor.core.trees import Tree
from proctor.core.values import Settings, UserPath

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


class ProxyOptions(Settings):
    proxy_mode: Literal["none", "host", "sidecar", "embedded"] = "none"
    """How the container reaches a web proxy: by the host's variables, in a sidecar container, or by its own copy."""
    proxy_container: str | None = Field(default=None, pattern=_DOCKER_NAME)
    """The sidecar's container."""
    proxy_network: str | None = Field(default=None, pattern=_DOCKER_NAME)
    """The sidecar's Docker network."""
    proxy_bundle: UserPath | None = None
    """The folder with `clash` and `config/config.yaml`, for an embedded proxy. By default `.clash-bundle`."""
    proxy_http_port: int = Field(default=7890, ge=1, le=65_535)
    """The proxy's HTTP port."""
    proxy_socks_port: int = Field(default=7891, ge=1, le=65_535)
    """The proxy's SOCKS port."""


class ProxySetUp(NamedTuple):
    environment: Environment
    start: tuple[str, ...] = ()


def proxy_for(options: ProxyOptions) -> ProxySetUp:
    if options.proxy_mode == "none":
        return ProxySetUp(Environment())
    if options.proxy_mode == "host":
        names = (*_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES))
        return ProxySetUp(Environment(variables={name: f"${{{name}}}" for name in names}, host_variables=names))
    if options.proxy_mode == "embedded":
        bundle = {_BUNDLE: _bundle(options.proxy_bundle or Path(".clash-bundle").absolute())}
        return ProxySetUp(Environment(variables=_pointing_at("127.0.0.1", options), mounts=bundle), (_START_PROXY,))
    if not (container := options.proxy_container) or not (network := options.proxy_network):
        raise BadInput("proxy_mode sidecar needs proxy_container and proxy_network. Set both.")
    variables = _pointing_at(container, options)
    return ProxySetUp(Environment(variables=variables, docker_network=network, docker_neighbours=(container,)))


def _bundle(folder: Path) -> Tree:
    if not (folder / "config" / "config.yaml").is_file() or not os.access(folder / "clash", os.X_OK):
        raise BadInput(f"{folder}: must hold an executable clash, and config/config.yaml. Check proxy_bundle.")
    # The way out is no part of the task, so a new list of servers must not keep a run from resuming.
    return Tree(root=folder.resolve(), digest="")


def _pointing_at(host: str, options: ProxyOptions) -> dict[str, str]:
    own = (entry.strip() for name in ("NO_PROXY", "no_proxy") for entry in os.environ.get(name, "").split(","))
    http, direct = f"http://{host}:{options.proxy_http_port}", dict.fromkeys((*_DIRECT, *filter(None, own)))
    values = (http, http, f"socks5://{host}:{options.proxy_socks_port}", ",".join(direct))
    variables = dict(zip(_PROXY_VARIABLES, values, strict=True))
    return variables | {name.lower(): value for name, value in variables.items()}
