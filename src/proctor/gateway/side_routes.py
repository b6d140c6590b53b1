"""What clients ask for besides model calls: token counts, model lists, and a websocket."""

import re

from aiohttp import web

from proctor.core.conversation import Image, Request, Text, ToolResult
from proctor.core.values import Json
from proctor.core.variant import Model
from proctor.gateway.codecs.base import Outgoing

_COUNT_SUFFIXES = {"messages": "/count_tokens", "responses": "/input_tokens", "gemini": ":countTokens"}
_MODELS = re.compile(r"/models(?:/(.+))?$")
_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1500


def counted_protocol(path: str) -> str | None:
    """Return the protocol in which this path asks for a token count, or None if it asks for none."""
    return next((name for name, suffix in _COUNT_SUFFIXES.items() if path.endswith(suffix)), None)


def counted_body(body: Json) -> Json:
    return body.get("generateContentRequest") or body


def count_request(protocol: str, call: Outgoing, model: Model) -> Outgoing:
    """Return the request that asks the provider to count a call's tokens."""
    path = call.path.removesuffix(":generateContent") + _COUNT_SUFFIXES[protocol]
    if protocol != "gemini":
        return call._replace(path=path)
    return call._replace(path=path, body={"generateContentRequest": call.body | {"model": f"models/{model.name}"}})


def estimated_count(protocol: str, request: Request) -> Json:
    """Estimate a request's tokens, for a provider that cannot count them.

    Agents use the estimate to decide when to compact. It is never recorded as usage.
    """
    parts = [
        inner for m in request.messages for p in m.parts for inner in (p.content if isinstance(p, ToolResult) else [p])
    ]
    texts = [
        p.text if isinstance(p, Text) else p.model_dump_json()
        for p in [*parts, *request.tools]
        if not isinstance(p, Image)
    ]
    tokens = -(-sum(map(len, texts)) // _CHARACTERS_PER_TOKEN) + _TOKENS_PER_IMAGE * sum(
        isinstance(p, Image) for p in parts
    )
    return (
        {"totalTokens": tokens} if protocol == "gemini" else {"object": "response.input_tokens", "input_tokens": tokens}
    )


def answer_get(http: web.BaseRequest, model: Model | None) -> web.Response | None:
    if http.path.endswith("/responses"):
        # Codex tries a websocket first. This status, and no other, makes it use HTTP at once.
        return web.json_response({"error": {"message": "use POST: the gateway has no websocket"}}, status=426)
    if not (match := _MODELS.search(http.path)):
        return None
    # The variant's model answers to every name, so any that is asked for exists.
    names = [match[1]] if match[1] else [model.name] if model else []
    if http.path.startswith("/v1beta") or "X-Goog-Api-Key" in http.headers:
        methods = ["generateContent", "countTokens"]
        entries: list[Json] = [
            {"name": f"models/{name}", "displayName": name, "supportedGenerationMethods": methods} for name in names
        ]
        return web.json_response(entries[0] if match[1] else {"models": entries})
    # OpenAI and Anthropic share the path, so each entry has the fields of both.
    fixed = {
        "object": "model",
        "type": "model",
        "created": 0,
        "created_at": "1970-01-01T00:00:00Z",
        "owned_by": "proctor",
    }
    entries = [fixed | {"id": name, "display_name": name} for name in names]
    return web.json_response(entries[0] if match[1] else {"object": "list", "data": entries, "has_more": False})
