"""A sandbox's network policy: letting allowed connections out, and recording all of them."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from proctor.core.journal import Event, Journal, Noted, notes_on
from proctor.core.network import Network
from proctor.sandboxes.base import Sandbox
from proctor.sandboxes.egress import proxied

_TOPIC = "contact"


@asynccontextmanager
async def network_policy(
    sandbox: Sandbox, network: Network, journal: Journal, *, watch: bool = False
) -> AsyncIterator[None]:
    """Apply a network policy inside the block.

    With `watch`, blocked connections are logged even when no host is allowed.
    """
    await sandbox.use_network(network)
    if network == "open" or not sandbox.closes_network or (network == "none" and not watch):
        yield
        return
    async with proxied(sandbox, network, lambda contact: journal.append(Noted(topic=_TOPIC, data=contact._asdict()))):
        yield


def refused_contacts(events: Iterable[Event]) -> tuple[str, ...]:
    contacts = notes_on(_TOPIC, events)
    return tuple(dict.fromkeys(f"{c['host']}:{c['port']}" for c in contacts if not c["allowed"]))


def caveat(network: Network) -> str | None:
    if network == "open":
        return "The agent had an open network, so it could look for answers outside."
    return None if network == "none" else f"The agent could reach these hosts: {', '.join(network)}."
