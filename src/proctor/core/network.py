"""What a sandbox may reach: nothing, a list of hosts, or everything."""

import ipaddress
import re
from typing import Annotated, Literal

from pydantic import BeforeValidator

_NAME = re.compile(r"(\*\.)?[a-z0-9_]([a-z0-9_.-]*[a-z0-9])?")


def _parse(value: object) -> object:
    if value in ("none", "open"):
        return value
    given = value.split(",") if isinstance(value, str) else value
    if not isinstance(given, list | tuple):
        raise ValueError(f'{value!r} is not a network setting. Write "none", "open", or a list of hosts.')
    hosts = tuple(str(host).strip().lower() for host in given)
    for host in hosts:
        # A lone word is far more often a misspelt mode than a host.
        is_word = isinstance(value, str) and host.isalpha() and host != "localhost"
        if is_word or not (_NAME.fullmatch(host) or _addresses(host)):
            raise ValueError(
                f'{host!r} is not "none", "open" or a host. Hosts are written example.org, *.example.org, '
                "an address or a CIDR range, with no scheme, port or path."
            )
    return hosts or "none"


Network = Annotated[Literal["none", "open"] | tuple[str, ...], BeforeValidator(_parse)]


def allows(network: Network, host: str) -> bool:
    if isinstance(network, str):
        return network == "open"
    host = host.lower().rstrip(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return any(host.endswith(rule[1:]) if rule.startswith("*.") else host == rule for rule in network)
    return any(address in addresses for addresses in map(_addresses, network) if addresses)


def _addresses(rule: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    try:
        return ipaddress.ip_network(rule, strict=False)
    except ValueError:
        return None
