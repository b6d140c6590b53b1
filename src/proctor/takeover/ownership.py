"""Telling the requests of a proxy's one agent from those of another, which would mix two tasks in one trajectory."""

from collections.abc import Iterator

from proctor.core.conversation import Message, Request
from proctor.core.profile import Profile

_SHORTEST_QUOTE = 30
"""The fewest characters that count as a quote of a reply. A shorter line may be in another task's prompt too."""

ANOTHER_AGENT = (
    "this proxy serves one agent on one task, and the request seems to be another's. Start a proxy for each, "
    "with its own --out. If it is the same agent's, start the proxy with --any-conversation."
)
BEGUN_ELSEWHERE = (
    "this conversation began before the proxy did, so a teacher may have taken it over already. Start the agent "
    "afresh, or start the proxy with --any-conversation, and with --takeover P1 if the teacher is to go on."
)


class Ownership:
    """Recognizes the requests of the proxy's one agent.

    Each request after the first holds something that the models have told the agent: an earlier reply, a summary of its
    conversation, or the prompt that it gave a sub-agent.
    """

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._opening: str | None = None
        self._is_under_way = False
        self._marks: set[object] = set()
        self._quotes: set[str] = set()
        self._first_calls: set[str] = set()
        """The ids of the calls in every reply to the opening. Only one such reply may be taken up."""
        self._taken_up: set[str] = set()

    def objection(self, request: Request) -> str | None:
        """Return why the request is not this agent's, or else record it and return None."""
        turns = [message for message in request.messages if message.role == "assistant"]
        if any(mark in self._marks for turn in turns for mark in _marks_of(turn)):
            first_calls = self._first_calls.intersection(call.id for turn in turns for call in turn.tool_calls)
            self._is_under_way, self._taken_up = True, self._taken_up or first_calls
            return ANOTHER_AGENT if first_calls and first_calls.isdisjoint(self._taken_up) else None
        said = _user_text(request)
        is_side_request = self._opening is not None and not request.tools
        if is_side_request or any(quote in said for quote in self._quotes):
            return None
        if self._is_under_way or self._opening not in (None, said):
            return ANOTHER_AGENT
        # A single turn of text may be an example, or an agent's way to pass on its context.
        if len(turns) > 1 or any(turn.tool_calls for turn in turns):
            return BEGUN_ELSEWHERE
        if request.tools:
            self._opening = said
        return None

    def replied(self, request: Request, reply: Message) -> None:
        is_opening = not self._is_under_way and request.tools and _user_text(request) == self._opening
        if is_opening:
            self._first_calls.update(call.id for call in reply.tool_calls)
        self._marks.update(_marks_of(reply))
        # What the opening holds, another agent's may hold too.
        opening = self._opening or _user_text(request)
        self._quotes.update(quote for quote in self._quotable(reply) if quote not in opening)

    def _quotable(self, reply: Message) -> Iterator[str]:
        yield from (line for line in map(str.strip, reply.text.splitlines()) if len(line) >= _SHORTEST_QUOTE)
        for call in reply.tool_calls:
            if self._profile.tool(call.name).kind == "other":
                texts = (value.strip() for value in (call.parsed() or {}).values() if isinstance(value, str))
                if " " in (prompt := max(texts, key=len, default="")):
                    yield prompt


def _marks_of(turn: Message) -> list[object]:
    """Return the values that identify a turn. Some clients send a call back with another id or other arguments."""
    calls = turn.tool_calls
    return [*filter(None, [turn.text.strip(), *(call.id for call in calls)]), *(call.gist for call in calls)]


def _user_text(request: Request) -> str:
    return "\n".join(message.text for message in request.messages if message.role == "user")
