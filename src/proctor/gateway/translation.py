"""A request on its way to a provider: as it came where the protocols match, and translated where they do not."""

from collections.abc import Hashable

from proctor.core.conversation import Message, Part, Reasoning, Reply, Request, ToolCall
from proctor.core.values import Json
from proctor.core.variant import Model
from proctor.gateway.codecs.base import SHAPE_ERRORS, Codec, Outgoing
from proctor.gateway.errors import MalformedRequest
from proctor.gateway.providers import ProviderConnection

_OTHER_MODELS = ("models", "fallbacks")
"""Fields with which a client could have a model other than the variant's answer."""


class Originals:
    """An attempt's replies. A client of another protocol sends them back without their signatures."""

    def __init__(self) -> None:
        self._replies: dict[Hashable, Message] = {}

    def keep(self, message: Message) -> None:
        if message.tool_calls:
            self._replies[_key(message)] = message

    def restore(self, request: Request) -> Request:
        messages = tuple(self._replies.get(_key(m), m) if m.tool_calls else m for m in request.messages)
        return request.model_copy(update={"messages": messages})


def _key(message: Message) -> Hashable:
    return "".join(message.text.split()), tuple((call.id, call.gist) for call in message.tool_calls)


def prepare(
    request: Request, originals: Originals, model: Model, codec: Codec, connection: ProviderConnection
) -> tuple[Outgoing, set[str]]:
    """What to send, and the names of what was left out of it."""
    wire, headers, dropped = request.wire, {}, set[str]()
    if wire and wire.protocol == codec.name:
        dropped = {name for name in _OTHER_MODELS if name in wire.body}
        body, headers = {k: v for k, v in wire.body.items() if k not in dropped}, wire.headers
    else:
        if wire:
            if wire.untranslatable:
                what = ", ".join(wire.untranslatable)
                raise MalformedRequest(f"{what:.500} cannot be translated from {wire.protocol} to {codec.name}")
            request = originals.restore(request)
            dropped = {*wire.hints, *wire.headers}
        dropped |= _foreign_reasoning(request, codec.name)
        body = codec.translate(request, model)
    try:
        call = codec.address(body, model, connection.key, stream=request.stream, is_vendor=connection.is_vendor)
    except SHAPE_ERRORS as error:
        # The fields that only a provider reads were not checked when the request came.
        raise MalformedRequest(f"the request is not valid {codec.name}: {error!r:.300}") from None
    return Outgoing(call.path, call.headers | headers, _merged(call.body, model.extra)), dropped


def _foreign_reasoning(request: Request, protocol: str) -> set[str]:
    thoughts = [p for message in request.messages for p in message.parts if isinstance(p, Reasoning)]
    foreign = [thought for thought in thoughts if thought.origin.partition("/")[0] != protocol]
    # Only Chat Completions has a place for reasoning that the provider has not signed.
    lost = {"foreign reasoning" for thought in foreign if thought.text and protocol != "chat"}
    return lost | {"foreign signature" for thought in foreign if thought.signature}


def _merged(body: Json, extra: Json) -> Json:
    both = (name for name in extra if isinstance(extra[name], dict) and isinstance(body.get(name), dict))
    return body | extra | {name: _merged(body[name], extra[name]) for name in both}


def with_fresh_ids(reply: Reply, request: Request) -> Reply:
    """Some servers use one id in every turn, which the clients of other protocols take for one call."""
    taken = {call.id for message in request.messages for call in message.tool_calls}
    parts = list(reply.message.parts)
    for index, part in enumerate(parts):
        if isinstance(part, ToolCall):
            if part.id in taken:
                parts[index] = part.model_copy(update={"id": f"{part.id}_{len(request.messages)}_{index}"})
            taken.add(part.id)
    return reply.model_copy(update={"message": Message(role="assistant", parts=tuple(parts))})


def as_offered(reply: Reply, request: Request) -> Reply:
    """Turn calls of a free-form tool's JSON stand-in back into the text that the client expects."""
    freeform = {tool.name for tool in request.tools if tool.freeform}
    if not freeform:
        return reply

    def restored(part: Part) -> Part:
        if not isinstance(part, ToolCall) or part.freeform or part.name not in freeform:
            return part
        values = list((part.parsed() or {}).values())
        text = values[0] if len(values) == 1 and isinstance(values[0], str) else part.arguments
        return ToolCall(id=part.id, name=part.name, arguments=text, freeform=True)

    return reply.model_copy(
        update={"message": Message(role="assistant", parts=tuple(map(restored, reply.message.parts)))}
    )
