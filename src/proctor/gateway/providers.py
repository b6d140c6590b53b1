"""Providers' addresses, protocols and keys. Keys are held only in this process's memory."""

import importlib.util
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from proctor.core.errors import BadInput
from proctor.core.extras import needs_extra
from proctor.core.userfiles import unknown
from proctor.core.variant import VARIABLE_IN_TEXT, Cloud, Provider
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
_ANTHROPIC_TOKEN = "ANTHROPIC_AUTH_TOKEN"
_AZURE_TOKEN = "AZURE_OPENAI_AD_TOKEN"
_AWS_SECRETS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


@dataclass(frozen=True)
class _KnownCloud:
    url_variable: str
    key_variable: str | None
    protocol: str
    library: str
    variables: tuple[str, ...]
    """The other environment variables that are read for this cloud."""


CLOUDS: dict[Cloud, _KnownCloud] = {
    "azure": _KnownCloud(
        "AZURE_OPENAI_ENDPOINT",
        "AZURE_OPENAI_API_KEY",
        "responses",
        "azure.identity",
        (_AZURE_TOKEN, "OPENAI_API_VERSION"),
    ),
    "bedrock": _KnownCloud(
        "ANTHROPIC_BEDROCK_BASE_URL",
        "AWS_BEARER_TOKEN_BEDROCK",
        "messages",
        "botocore",
        ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ACCESS_KEY_ID", *_AWS_SECRETS),
    ),
    "vertex": _KnownCloud(
        "GOOGLE_VERTEX_BASE_URL",
        None,
        "gemini",
        "google.auth",
        ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"),
    ),
}


@dataclass(frozen=True)
class ProviderConnection:
    """A provider's settings, resolved with the current environment variables."""

    name: str
    base_url: str
    protocol: str
    settings: Provider
    key_variable: str | None
    key: str | None = field(repr=False)
    is_vendor: bool
    """Whether it is the known provider's own server."""
    may_speak: str | None = None
    """A second protocol that the server may support. Calls in it are passed through until the server refuses it."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    query: Mapping[str, str] = field(default_factory=dict, repr=False)
    cloud: Cloud | None = None
    region: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values of the provider's environment variables that are set."""

    @property
    def public_url(self) -> str:
        """The base URL without any password or query, so that it can be stored."""
        parts = urlsplit(self.base_url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @property
    def is_redirected(self) -> bool:
        """Whether it is a built-in provider whose address the user has changed to another host."""
        known = KNOWN.get(self.name)
        return bool(known and urlsplit(known.base_url).hostname != urlsplit(self.base_url).hostname)

    @property
    def has_fixed_credentials(self) -> bool:
        return bool(self.key) or any(name.lower() in ("authorization", "api-key", "x-api-key") for name in self.headers)

    @property
    def credential_names(self) -> list[str]:
        """What the user should check when the provider refuses the credentials."""
        if self.cloud and not self.has_fixed_credentials:
            return [f"your login to {self.cloud} and its permissions"]
        named = [name for name in (_ANTHROPIC_TOKEN, _AZURE_TOKEN, *self.settings.variables) if name in self.variables]
        return [self.key_variable, *named] if self.key_variable and (self.key or not named) else named

    @property
    def secrets(self) -> list[str]:
        names = (_ANTHROPIC_TOKEN, _AZURE_TOKEN, *_AWS_SECRETS, *self.settings.variables)
        return [value for value in (self.key, *map(self.variables.get, names)) if value]

    @property
    def unset_variables(self) -> list[str]:
        """The required environment variables that are not set. A server at another address may need no key."""
        needs_key = self.settings.api_key_env or (self.is_vendor and not self.has_fixed_credentials)
        unset = [name for name in self.settings.variables if name not in self.variables]
        return [self.key_variable, *unset] if needs_key and self.key_variable and not self.key else unset

    @property
    def lacks_key(self) -> bool:
        return bool(self.unset_variables)


def connect(
    name: str, defined: Mapping[str, Provider], variables: Mapping[str, str] = os.environ
) -> ProviderConnection:
    """Return a provider's address, protocol and key, from its settings and the environment's variables."""
    known, settings = KNOWN.get(name), defined.get(name, Provider())
    if known is None and name not in defined and name not in CLOUDS:
        choices = [*KNOWN, *CLOUDS, *defined, "sim"]
        raise BadInput(f"{unknown('provider', name, choices)} An experiment adds one as [providers.{name}].")
    given = {key: value for key in variable_names(name, defined) if (value := variables.get(key, "").strip())}
    cloud, region = _cloud_of(name, settings), None
    if cloud:
        region = _region(cloud, given)
        known = _Known(
            _cloud_url(cloud, region), CLOUDS[cloud].url_variable, CLOUDS[cloud].key_variable, CLOUDS[cloud].protocol
        )
    base_url, query = _address(name, settings, known, given)
    protocol = settings.protocol or (known.protocol if known else "chat")
    is_vendor, may_speak = bool(known and not cloud and base_url == known.base_url), None
    if name == "openai" and not settings.protocol:
        # Every server that imitates OpenAI has Chat Completions, and only some have Responses.
        protocol, may_speak = ("responses", "chat") if is_vendor else ("chat", "responses")
    if cloud == "azure":
        base_url, query = _azure_address(base_url, query, given)
        may_speak = None if settings.protocol else "chat"
    CODECS.load(protocol)
    variable = settings.api_key_env or (known and known.key_variable) or None
    for secret in (variable, _ANTHROPIC_TOKEN, _AZURE_TOKEN, *settings.variables):
        if not ((value := given.get(secret or "", "")).isascii() and value.isprintable()):
            raise BadInput(f"{secret} holds characters that no key has. Copy the key again.")
    key, headers = given.get(variable or ""), _filled(settings.headers, given)
    if not settings.api_key_env and (token := given.get(_ANTHROPIC_TOKEN) or given.get(_AZURE_TOKEN)):
        headers = {"Authorization": f"Bearer {token}"} | headers
        # Azure's SDK sends only the token, and Anthropic's sends both.
        key = None if cloud else key
    connection = ProviderConnection(
        name, base_url, protocol, settings, variable, key, is_vendor, may_speak, headers, query, cloud, region, given
    )
    # Bedrock's streams need its library, whatever the credentials.
    if cloud and (cloud == "bedrock" or not connection.has_fixed_credentials):
        _require_library(cloud)
    return connection


def variable_names(name: str, defined: Mapping[str, Provider]) -> set[str]:
    """Return the variables that are read for a provider."""
    settings = defined.get(name, Provider())
    cloud = _cloud_of(name, settings)
    known = CLOUDS[cloud] if cloud else KNOWN.get(name)
    names = {settings.api_key_env or (known.key_variable if known else None), known.url_variable if known else None}
    if cloud:
        names.update(CLOUDS[cloud].variables)
    elif name == "anthropic":
        names.add(_ANTHROPIC_TOKEN)
    return {*filter(None, names), *settings.variables}


def secrets(defined: Mapping[str, Provider]) -> list[str]:
    """Return the value of every secret variable that Proctor knows of, whether or not this run uses it."""
    return [value for variable in _secret_names(defined) if (value := os.environ.get(variable or "", "").strip())]


def _secret_names(defined: Mapping[str, Provider]) -> Iterator[str | None]:
    yield from (known.key_variable for known in KNOWN.values())
    yield from (cloud.key_variable for cloud in CLOUDS.values())
    yield from (_ANTHROPIC_TOKEN, _AZURE_TOKEN, "AZURE_CLIENT_SECRET", *_AWS_SECRETS)
    for provider in defined.values():
        yield from (provider.api_key_env, *provider.variables)


def _cloud_of(name: str, settings: Provider) -> Cloud | None:
    """Return a provider's cloud, or None. One with its own `base_url` has none unless it sets `cloud`."""
    named = next((cloud for cloud in CLOUDS if cloud == name), None)
    return settings.cloud or (None if settings.base_url else named)


def _address(
    name: str, settings: Provider, known: _Known | None, given: Mapping[str, str]
) -> tuple[str, dict[str, str]]:
    """Return the base URL, and the query of each request."""
    url = settings.base_url or (known and (given.get(known.url_variable or "") or known.base_url))
    if not url or not _is_http(url.strip()):
        source = known.url_variable if known and not settings.base_url else f"providers.{name}.base_url"
        example = "https://NAME.openai.azure.com" if source == "AZURE_OPENAI_ENDPOINT" else "http://127.0.0.1:8000/v1"
        raise BadInput(f"{source} must be an address such as {example}.")
    base_url, _, query = url.strip().partition("?")
    return base_url.rstrip("/"), dict(parse_qsl(query)) | _filled(settings.query, given)


def _filled(texts: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    return {name: VARIABLE_IN_TEXT.sub(lambda match: given.get(match[1], ""), text) for name, text in texts.items()}


def _azure_address(url: str, query: dict[str, str], given: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Return Azure's base URL and query: the routes with a dated API version if one is set, or else those under /v1."""
    if url.endswith("/openai/v1"):
        return url, query
    if "OPENAI_API_VERSION" in given:
        query = {"api-version": given["OPENAI_API_VERSION"]} | query
    is_dated = query.get("api-version", "")[:1].isdigit()
    return url.removesuffix("/openai") + ("/openai" if is_dated else "/openai/v1"), query


def _region(cloud: Cloud, given: Mapping[str, str]) -> str | None:
    if cloud == "azure":
        return None
    if cloud == "vertex":
        variable, region = (
            "GOOGLE_CLOUD_LOCATION",
            given.get("GOOGLE_CLOUD_LOCATION") or given.get("CLOUD_ML_REGION", "global"),
        )
    else:
        variable, region = (
            "AWS_REGION",
            given.get("AWS_REGION") or given.get("AWS_DEFAULT_REGION") or _profiles_region(),
        )
    if not re.fullmatch(r"[a-z0-9-]+", region):
        raise BadInput(f"{cloud} needs a region. Set {variable} to its name.")
    return region


def _profiles_region() -> str:
    _require_library("bedrock")
    try:
        return str(importlib.import_module("botocore.session").Session().get_config_variable("region") or "")
    except importlib.import_module("botocore.exceptions").BotoCoreError as error:
        raise BadInput(f"AWS's settings cannot be read: {error}.") from None


def _cloud_url(cloud: Cloud, region: str | None) -> str:
    match cloud, region:
        case "bedrock", _:
            return f"https://bedrock-runtime.{region}.amazonaws.com"
        case "vertex", "global":
            return "https://aiplatform.googleapis.com"
        case "vertex", "us" | "eu":
            return f"https://aiplatform.{region}.rep.googleapis.com"
        case "vertex", _:
            return f"https://{region}-aiplatform.googleapis.com"
    return ""


def _require_library(cloud: Cloud) -> None:
    try:
        is_installed = importlib.util.find_spec(CLOUDS[cloud].library) is not None
    except ModuleNotFoundError:
        is_installed = False
    if not is_installed:
        what = f"without {CLOUDS[cloud].key_variable}, azure" if cloud == "azure" else cloud
        raise BadInput(needs_extra(what, cloud))


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
