"""Telling a model that its server could not parse its tool call. The agent never sees that call, so it cannot."""

from proctor.core.conversation import Message, Request, Wire
from proctor.core.values import Json
from proctor.gateway.errors import Refused, UpstreamError

MALFORMED_CALLS = "malformed_calls"
MOST_IN_A_ROW = 10
"""The limit on malformed calls. Servers seldom count their tokens, so no other limit might end the loop."""
_STAND_IN = "I will make a tool call."
"""Replaces the malformed reply, as many chat templates need an assistant message between two user messages."""
_NOTICE = (
    "Your call could not be parsed, so nothing was run. The server said: {error}\n"
    "Make the call again, with arguments that fit the tool. If it was cut off, make it shorter."
)


class MalformedCalls:
    """Tracks the errors of each request whose last replies were malformed, until it gets a valid reply."""

    def __init__(self) -> None:
        self._errors: dict[tuple[Message, ...], list[str]] = {}

    def add(self, request: Request, error: UpstreamError) -> None:
        self._errors.setdefault(request.messages, []).append(str(error))

    def forget(self, request: Request) -> None:
        if self._errors:
            self._errors.pop(request.messages, None)

    def check(self, request: Request) -> None:
        """Raise `Refused` if the model has had enough tries at this request."""
        if len(errors := self._of(request)) >= MOST_IN_A_ROW:
            raise Refused(MALFORMED_CALLS, f"{len(errors)} calls in a row could not be parsed. {errors[-1]}")

    def with_notices(self, request: Request) -> Request:
        """Return the request, followed by a notice of each malformed reply to it."""
        added: list[Message] = []
        for error in self._of(request):
            added += Message.of("assistant", _STAND_IN), Message.of("user", _NOTICE.format(error=error))
        if not added:
            return request
        wire = request.wire and request.wire.model_copy(update={"body": _extended(request.wire, added)})
        return request.model_copy(update={"messages": (*request.messages, *added), "wire": wire})

    def _of(self, request: Request) -> list[str]:
        # Hashing a conversation is slow, and most attempts have no malformed call.
        return self._errors.get(request.messages, []) if self._errors else []


def _extended(wire: Wire, added: list[Message]) -> Json:
    if wire.protocol == "gemini":
        turns = [{"role": "user" if m.role == "user" else "model", "parts": [{"text": m.text}]} for m in added]
        return wire.body | {"contents": [*wire.body["contents"], *turns]}
    field = "input" if wire.protocol == "responses" else "messages"
    given = wire.body.get(field) or []
    earlier = [{"role": "user", "content": given}] if isinstance(given, str) else given
    return wire.body | {field: [*earlier, *({"role": m.role, "content": m.text} for m in added)]}
