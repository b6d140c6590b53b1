"""Which servers hold which models, and their keys. Keys live only in this process's memory."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from proctor.core.errors import BadInput
from proctor.core.userfiles import unknown
from proctor.core.variant import Provider
from proctor.gateway.codecs import CODECS


@dataclass(frozen=True)
class _Known:
    base_url: str
    url_variable: str | None
    key_variable: str | None
    protocol: str = "chat"


KNOWN = {
    "openai": _Known("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY", "responses"),
    "anthropic": _Known("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "messages"),
    "gemini": _Known("https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", "gemini"),
    "openrouter": _Known("https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY"),
    "ollama": _Known("http://127.0.0.1:11434/v1", "OLLAMA_BASE_URL", None),
}


@dataclass(frozen=True)
class ProviderConnection:
    """A provider as the environment gives it now."""

    name: str
    base_url: str
    protocol: str
    settings: Provider
    key_variable: str | None
    key: str | None = field(repr=False)
    is_vendor: bool
    """Whether it is the known provider's own server."""
    may_speak: str | None = None
    """A second protocol. A client that speaks it is passed through, unless the server turns out not to."""

    @property
    def public_url(self) -> str:
        """Without any password or query, so that it can be stored."""
        parts = urlsplit(self.base_url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @property
    def lacks_key(self) -> bool:
        """A server at another address may well need no key, unless the user named one."""
        needed = self.settings.api_key_env or (self.is_vendor and self.key_variable)
        return bool(needed) and not self.key


def connect(
    name: str, defined: Mapping[str, Provider], variables: Mapping[str, str] = os.environ
) -> ProviderConnection:
    """Return a provider's address, protocol and key, from its settings and the environment's variables."""
    known, settings = KNOWN.get(name), defined.get(name, Provider())
    if known is None and name not in defined:
        choices = [*KNOWN, *defined, "sim"]
        raise BadInput(f"{unknown('provider', name, choices)} An experiment adds one as [providers.{name}].")
    base_url = settings.base_url or (known and (variables.get(known.url_variable or "") or known.base_url))
    if not base_url or not _is_http(base_url.strip()):
        source = known.url_variable if known and not settings.base_url else f"providers.{name}.base_url"
        raise BadInput(f"{source} must be an address such as http://127.0.0.1:8000/v1.")
    base_url = base_url.strip().rstrip("/")
    protocol = settings.protocol or (known.protocol if known else "chat")
    is_vendor, may_speak = bool(known and base_url == known.base_url), None
    if name == "openai" and not settings.protocol:
        # Every server that imitates OpenAI has Chat Completions, and only some have Responses.
        protocol, may_speak = ("responses", "chat") if is_vendor else ("chat", "responses")
    CODECS.load(protocol)
    variable = settings.api_key_env or (known and known.key_variable) or None
    key = variables.get(variable or "", "").strip() or None
    if key and not (key.isascii() and key.isprintable()):
        raise BadInput(f"{variable} holds characters that no key has. Copy the key again.")
    return ProviderConnection(name, base_url, protocol, settings, variable, key, is_vendor, may_speak)


def secrets(defined: Mapping[str, Provider]) -> list[str]:
    """The values of every key variable that Proctor knows of, used in this run or not."""
    variables = [known.key_variable for known in KNOWN.values()] + [p.api_key_env for p in defined.values()]
    return [value for variable in variables if (value := os.environ.get(variable or "", "").strip())]


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
