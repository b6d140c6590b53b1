"""What Azure, Bedrock and Vertex change about a call: its path, its body, its credentials and its stream's framing."""

import asyncio
import base64
import importlib
import json
import threading
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote

from proctor.core.errors import RunStopped
from proctor.core.values import Json
from proctor.core.variant import Model
from proctor.gateway.codecs import sse
from proctor.gateway.codecs.base import Outgoing
from proctor.gateway.errors import UpstreamError
from proctor.gateway.providers import ProviderConnection

_AWS_STATUSES = {"throttlingException": 429, "validationException": 400, "serviceUnavailableException": 503}


class Platform:
    """A server that takes each protocol as its vendor defines it. Each cloud overrides what differs there."""

    def __init__(self, connection: ProviderConnection) -> None:
        self._connection = connection

    def protocol_for(self, model: Model) -> str:
        return self._connection.protocol

    async def address(self, call: Outgoing, protocol: str, model: Model) -> Outgoing:
        return call

    async def credentials(self, url: str, headers: dict[str, str], data: bytes) -> dict[str, str]:
        """Return the headers that authorise a request, beyond those of a fixed key."""
        return {}

    def unframed(self, content_type: str, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Return a reply's bytes without any framing that the cloud adds to the protocol."""
        return chunks


class _Cloud(Platform):
    """A cloud whose SDK finds and renews the credentials. The SDK blocks, so it runs in a thread."""

    def __init__(self, connection: ProviderConnection) -> None:
        super().__init__(connection)
        self._lock = threading.Lock()
        self._source: Any = None
        self._has_worked = False

    async def credentials(self, url: str, headers: dict[str, str], data: bytes) -> dict[str, str]:
        if self._connection.has_fixed_credentials:
            return {}
        return await asyncio.to_thread(self._credentials, url, headers, data)

    def _credentials(self, url: str, headers: dict[str, str], data: bytes) -> dict[str, str]:
        with self._lock:
            try:
                self._source = self._source or self._find_source()
                found = self._authorise(url, headers, data)
            except Exception as error:
                # Each library has its own errors, and passes on those of files, programs and the network.
                cause = f"{self._connection.name} has no usable credentials ({' '.join(str(error).split()):.400})"
                if self._has_worked:
                    raise UpstreamError("outage", cause) from None
                raise RunStopped(f"{cause}. Log in to {self._connection.cloud}, then resume.") from None
            self._has_worked = True
            return found

    def _find_source(self) -> Any:
        raise NotImplementedError

    def _authorise(self, url: str, headers: dict[str, str], data: bytes) -> dict[str, str]:
        raise NotImplementedError


class _Azure(_Cloud):
    async def address(self, call: Outgoing, protocol: str, model: Model) -> Outgoing:
        headers = {name: value for name, value in call.headers.items() if name != "Authorization"}
        if key := self._connection.key:
            headers["api-key"] = key
        # Routes with a dated version name the deployment in the path, except for Responses.
        if protocol != "chat" or not self._connection.base_url.endswith("/openai"):
            return call._replace(headers=headers)
        return Outgoing(f"/deployments/{quote(model.name, safe='')}{call.path}", headers, call.body)

    def _find_source(self) -> Any:
        identity = importlib.import_module("azure.identity")
        scope = "https://cognitiveservices.azure.com/.default"
        return identity.get_bearer_token_provider(identity.DefaultAzureCredential(), scope)

    def _authorise(self, url: str, headers: dict[str, str], data: bytes) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._source()}"}


class _Bedrock(_Cloud):
    async def address(self, call: Outgoing, protocol: str, model: Model) -> Outgoing:
        headers = {name: value for name, value in call.headers.items() if name != "x-api-key"}
        if key := self._connection.key:
            headers["Authorization"] = f"Bearer {key}"
        if protocol != "messages":
            return Outgoing(f"/openai/v1{call.path}", headers, call.body)
        body = _with_version(call, "bedrock-2023-05-31")
        if betas := headers.pop("anthropic-beta", None):
            body["anthropic_beta"] = [beta.strip() for beta in betas.split(",")]
        verb = "invoke-with-response-stream" if body.pop("stream", False) else "invoke"
        return Outgoing(f"/model/{quote(body.pop('model'), safe=':')}/{verb}", headers, body)

    def protocol_for(self, model: Model) -> str:
        return self._connection.settings.protocol or ("chat" if "openai." in model.name else "messages")

    def unframed(self, content_type: str, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        return _aws_events(chunks) if content_type == "application/vnd.amazon.eventstream" else chunks

    def _find_source(self) -> Any:
        given = self._connection.variables
        session = importlib.import_module("botocore.session").Session()
        # On a worker these come from the machine that started the run, and are not in the environment.
        if "AWS_ACCESS_KEY_ID" in given and "AWS_SECRET_ACCESS_KEY" in given:
            keys = given["AWS_ACCESS_KEY_ID"], given["AWS_SECRET_ACCESS_KEY"], given.get("AWS_SESSION_TOKEN")
            session.set_credentials(*keys)
        if (found := session.get_credentials()) is None:
            raise LookupError("AWS's library found none")
        return found

    def _authorise(self, url: str, headers: dict[str, str], data: bytes) -> dict[str, str]:
        request = importlib.import_module("botocore.awsrequest").AWSRequest("POST", url, headers, data)
        signer = importlib.import_module("botocore.auth").SigV4Auth
        signer(self._source.get_frozen_credentials(), "bedrock", self._connection.region).add_auth(request)
        return {name: value for name, value in request.headers.items() if name not in headers}


class _Vertex(_Cloud):
    def __init__(self, connection: ProviderConnection) -> None:
        super().__init__(connection)
        given = connection.variables
        self._project = given.get("GOOGLE_CLOUD_PROJECT") or given.get("ANTHROPIC_VERTEX_PROJECT_ID")

    def protocol_for(self, model: Model) -> str:
        return self._connection.settings.protocol or ("messages" if model.name.startswith("claude") else "gemini")

    async def address(self, call: Outgoing, protocol: str, model: Model) -> Outgoing:
        if not self._project:
            # The credentials may name one.
            await self.credentials("", {}, b"")
        if not self._project:
            raise RunStopped("Vertex needs a project. Export GOOGLE_CLOUD_PROJECT, then resume.")
        place = f"projects/{quote(self._project)}/locations/{self._connection.region}"
        headers = {name: value for name, value in call.headers.items() if name not in ("x-api-key", "x-goog-api-key")}
        if key := self._connection.key:
            headers["Authorization"] = f"Bearer {key}"
        if protocol == "gemini":
            return Outgoing(
                f"/v1beta1/{place}/publishers/google{call.path.removeprefix('/v1beta')}", headers, call.body
            )
        if protocol != "messages":
            return Outgoing(f"/v1/{place}/endpoints/openapi{call.path}", headers, call.body)
        body = _with_version(call, "vertex-2023-10-16")
        verb = "streamRawPredict" if body.get("stream") else "rawPredict"
        name = quote(body.pop("model"), safe="@")
        return Outgoing(f"/v1/{place}/publishers/anthropic/models/{name}:{verb}", headers, body)

    def _find_source(self) -> Any:
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        found, project = importlib.import_module("google.auth").default(scopes=scopes)
        self._project = self._project or project
        return found

    def _authorise(self, url: str, headers: dict[str, str], data: bytes) -> dict[str, str]:
        if not self._source.valid:
            self._source.refresh(importlib.import_module("google.auth.transport.requests").Request())
        found = {"Authorization": f"Bearer {self._source.token}"}
        if billed_project := self._source.quota_project_id:
            found["x-goog-user-project"] = billed_project
        return found


def platform_for(connection: ProviderConnection) -> Platform:
    return {None: Platform, "azure": _Azure, "bedrock": _Bedrock, "vertex": _Vertex}[connection.cloud](connection)


def _with_version(call: Outgoing, first_version: str) -> Json:
    """Return the body with Anthropic's API version, which the clouds read there.

    `first_version` is the cloud's own name for version 2023-06-01.
    """
    asked = call.headers["anthropic-version"]
    return {"anthropic_version": first_version if asked == "2023-06-01" else asked} | call.body


async def _aws_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Turn AWS's binary frames into the server-sent events that they carry."""
    eventstream = importlib.import_module("botocore.eventstream")
    frames = eventstream.EventStreamBuffer()
    async for chunk in chunks:
        frames.add_data(chunk)
        try:
            for frame in frames:
                if frame.headers.get(":message-type") != "event":
                    kind = frame.headers.get(":exception-type")
                    raise UpstreamError.from_response(_AWS_STATUSES.get(kind, 502), frame.payload)
                event = json.loads(base64.b64decode(json.loads(frame.payload)["bytes"]))
                yield sse.encode(event, event["type"])
        except eventstream.ParserError as error:
            raise UpstreamError("outage", f"the stream is damaged: {error}") from None
