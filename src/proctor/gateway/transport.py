"""Connecting to a provider with this machine's proxy and certificate settings."""

import os
import socket
import ssl
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from proctor.core.errors import RunStopped

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def proxy_for(url: str) -> str | None:
    """Return the proxy for a URL, from HTTPS_PROXY and the related variables.

    aiohttp can read them itself, but would then also send logins from ~/.netrc.
    """
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(parts.netloc):
        return None
    proxy = getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def trust() -> ssl.SSLContext:
    """Return a TLS context that trusts the system's certificates, and those that `CA_VARIABLES` name."""
    context = ssl.create_default_context()
    for path, variable in {os.environ[name]: name for name in CA_VARIABLES if os.environ.get(name)}.items():
        try:
            context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
        except OSError as error:
            raise RunStopped(
                f"{variable} must name a file of PEM certificates, and {path} is not one: {error}"
            ) from None
    return context


def kept_alive(address: tuple[Any, ...]) -> socket.socket:
    """Make a socket that sends TCP keep-alives, since routers drop a connection that is idle during a long reply."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), 60)
    return made
