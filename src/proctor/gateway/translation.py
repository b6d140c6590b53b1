"""Preparing a request for a provider: unchanged if the protocols match, and translated if they do not."""

import re
from collections.abc import Hashable
from itertools import chain
from typing import NamedTuple

from proctor.core.conversation import (
    Message,
    Part,
    Reasoning,
    Reply,
    Request,
    Text,
    ToolCall,
    ToolSpec,
    once_per_message,
)
from proctor.core.values import Json
from proctor.core.variant import Model
from proctor.gateway import servers
from proctor.gateway.codecs.base import SHAPE_ERRORS, Codec, Outgoing
from proctor.gateway.errors import MalformedRequest
from proctor.gateway.providers import ProviderConnection

_OTHER_MODELS = ("models", "fallbacks")
"""Fields with which a client could get its reply from a model other than the variant's."""
_CHAT_REASONING = ("reasoning_content", "reasoning")


class _Original(NamedTuple):
    message: Message
    before: tuple[Message, ...]
    provider: str
    prefix: int | None
    """A hash of all that came before it, where the model binds its thinking to that."""


class Originals:
    """An attempt's replies as they came, since a client of another protocol sends them back without signatures."""

    def __init__(self) -> None:
        self._replies: dict[Hashable, _Original] = {}
        # Making a reply's key parses its calls, and most attempts never restore one.
        self._without_keys: list[_Original] = []
        self._providers: set[str] = set()

    def keep(self, message: Message, request: Request, model: Model) -> None:
        prefix = None
        if request.wire and re.search(servers.BINDS_THINKING, model.name):
            prefix = _hash_of(self.restore(request, model).messages, request.tools)
        self._without_keys.append(_Original(message, request.messages[-1:], model.provider, prefix))
        self._providers.add(model.provider)

    def restore(self, request: Request, model: Model) -> Request:
        """Return the request with each earlier reply as it came, except for what this model's server would refuse."""
        self._replies |= {_key(kept.message, kept.before): kept for kept in self._without_keys}
        self._without_keys.clear()
        messages: list[Message] = []
        prefix = _hash_of((), request.tools) if any(kept.prefix for kept in self._replies.values()) else None
        before: tuple[Message, ...] = ()
        for message in request.messages:
            restored = message
            if message.role == "assistant" and (kept := self._replies.get(_key(message, before))):
                restored = kept.message if request.wire else message
                if kept.provider != model.provider:
                    restored = _as_foreign(restored)
                elif kept.prefix not in (None, prefix):
                    restored = restored.with_parts(p for p in restored.parts if not isinstance(p, Reasoning))
            messages.append(restored)
            before = (message,)
            prefix = prefix and hash((prefix, restored))
        return request.model_copy(update={"messages": tuple(messages)})

    def all_from(self, provider: str) -> bool:
        return self._providers <= {provider}


def _key(message: Message, before: tuple[Message, ...]) -> Hashable:
    """Return a key that identifies a reply. One without tool calls has no id, so the message before it is included."""
    calls = tuple((call.id, call.gist) for call in message.tool_calls)
    return "".join(message.text.split()), calls or before


def _hash_of(messages: tuple[Message, ...], tools: tuple[ToolSpec, ...]) -> int:
    prefix = hash(repr(tools))
    for message in messages:
        prefix = hash((prefix, message))
    return prefix


def _as_foreign(message: Message) -> Message:
    """Return another provider's message without the fields that only that provider understands."""
    parts = (
        Reasoning(text=part.text, signature=part.signature, summary=part.summary)
        if isinstance(part, Reasoning)
        else part.model_copy(update={"unknown": None})
        for part in message.parts
    )
    return Message(role=message.role, parts=tuple(parts))


def prepare(
    request: Request, originals: Originals, model: Model, codec: Codec, connection: ProviderConnection
) -> tuple[Outgoing, set[str]]:
    """Return the HTTP request to send, and the names of what was left out of it."""
    wire, headers, dropped = request.wire, {}, set[str]()
    if wire and wire.protocol == codec.name:
        dropped = {name for name in _OTHER_MODELS if name in wire.body}
        body, headers = {k: v for k, v in wire.body.items() if k not in dropped}, wire.headers
    else:
        if wire:
            if wire.untranslatable:
                what = ", ".join(wire.untranslatable)
                raise MalformedRequest(f"{what:.500} cannot be translated from {wire.protocol} to {codec.name}")
            dropped = {*wire.hints, *wire.headers}
        if wire or not originals.all_from(model.provider):
            request = originals.restore(request, model)
        tied = chain.from_iterable(map(_tied_to_protocols, request.messages))
        dropped |= {name for protocol, name in tied if protocol != codec.name}
        if dropped and codec.name == "chat" and re.search(servers.WANTS_ANY_REASONING, model.name.lower()):
            dropped.discard("foreign reasoning")
        if "foreign reasoning" in dropped:
            request = _without_foreign_reasoning(request, codec.name)
        body = codec.translate(request, model)
    try:
        call = codec.address(body, model, connection.key, stream=request.stream, is_vendor=connection.is_vendor)
    except SHAPE_ERRORS as error:
        # The fields that only a provider reads were not checked when the request came.
        raise MalformedRequest(f"the request is not valid {codec.name}: {error!r:.300}") from None
    return Outgoing(call.path, call.headers | headers, _merged(call.body, model.extra)), dropped


def _protocol_of(part: Reasoning) -> str:
    return "chat" if part.origin in _CHAT_REASONING else part.origin.partition("/")[0]


def _is_foreign_reasoning(part: Part, protocol: str) -> bool:
    return part.type == "reasoning" and _protocol_of(part) != protocol


@once_per_message
def _tied_to_protocols(message: Message) -> list[tuple[str, str]]:
    """Return the parts of a message that only one protocol can carry, each as that protocol and a label."""
    carriers = (message, *(part for part in message.parts if isinstance(part, Text | Reasoning | ToolCall)))
    tied = [(carrier.unknown.protocol, "foreign fields") for carrier in carriers if carrier.unknown]
    for part in message.parts:
        if part.type == "reasoning":
            held = {"foreign reasoning": part.text, "foreign signature": part.signature}
            tied += [(_protocol_of(part), name) for name, value in held.items() if value]
    return tied


def _without_foreign_reasoning(request: Request, protocol: str) -> Request:
    messages = (m.with_parts(p for p in m.parts if not _is_foreign_reasoning(p, protocol)) for m in request.messages)
    return request.model_copy(update={"messages": tuple(messages)})


def _merged(body: Json, extra: Json) -> Json:
    both = (name for name in extra if isinstance(extra[name], dict) and isinstance(body.get(name), dict))
    return body | extra | {name: _merged(body[name], extra[name]) for name in both}


def with_fresh_ids(reply: Reply, request: Request) -> Reply:
    """Give a new id to each tool call whose id the conversation already has.

    Some servers use the same id in every turn, which the clients of other protocols take for one call.
    """
    taken = {call.id for message in request.messages for call in message.tool_calls}
    parts = list(reply.message.parts)
    for index, part in enumerate(parts):
        if isinstance(part, ToolCall):
            if part.id in taken:
                parts[index] = part.model_copy(update={"id": f"{part.id}_{len(request.messages)}_{index}"})
            taken.add(part.id)
    return reply.model_copy(update={"message": reply.message.with_parts(parts)})


def as_offered(reply: Reply, request: Request) -> Reply:
    """Turn the JSON-wrapped calls of a free-form tool back into the plain text that the client expects."""
    freeform = {tool.name for tool in request.tools if tool.freeform}
    if not freeform:
        return reply

    def restored(part: Part) -> Part:
        if not isinstance(part, ToolCall) or part.freeform or part.name not in freeform:
            return part
        values = list((part.parsed() or {}).values())
        text = values[0] if len(values) == 1 and isinstance(values[0], str) else part.arguments
        return part.model_copy(update={"arguments": text, "freeform": True})

    return reply.model_copy(update={"message": reply.message.with_parts(map(restored, reply.message.parts))})
