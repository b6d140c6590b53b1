"""Letting a simulated teacher follow a simulated student."""

from dataclasses import dataclass, replace

from proctor.core.conversation import Message, Part, Reply, ToolCall, ToolResult
from proctor.core.variant import Model
from proctor.gateway.protocols import Exchange, Upstream

_MARK = "teacher_"


@dataclass(frozen=True)
class Afresh:
    """Wraps a simulated teacher so that its tool call ids differ from the student's.

    A simulated model reads those ids to find its place in a task.
    """

    simulated: Upstream

    async def complete(self, model: Model, exchange: Exchange) -> Reply:
        request = exchange.request.model_copy(update={"messages": tuple(map(_swapped, exchange.request.messages))})
        reply = await self.simulated.complete(model, replace(exchange, request=request))
        return reply.model_copy(update={"message": _swapped(reply.message)})


def _swapped(message: Message) -> Message:
    """Toggle the teacher's prefix on every tool call id in a message."""

    def swap(part: Part) -> Part:
        if not isinstance(part, ToolCall | ToolResult):
            return part
        key = "id" if isinstance(part, ToolCall) else "call_id"
        old: str = getattr(part, key)
        return part.model_copy(update={key: old.removeprefix(_MARK) if old.startswith(_MARK) else _MARK + old})

    return Message(role=message.role, parts=tuple(map(swap, message.parts)))
