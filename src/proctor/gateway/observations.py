"""Signs in successful calls that the server is not set up as the user thinks. They become the attempt's facts."""

import re
from collections.abc import Iterable, Iterator, Mapping

from pydantic import JsonValue

from proctor.core.conversation import Message, Reply, Request, Text, ToolCall, ToolResult, once_per_message
from proctor.core.journal import CALLS_AS_TEXT, PROMPT_CUT, REPLY_CUT, SERVED_BY
from proctor.gateway.servers import CALL_MARKUP

_MARKUP = re.compile("|".join(CALL_MARKUP))
_SEARCHED_CHARACTERS = 100_000
_SMALLEST_CONTEXT = 500
"""The fewest tokens to which a server could truncate a prompt. A lower count is only a placeholder."""
_TELLING_WORDS = 200
_ASKS_FOR_A_CUT = frozenset({"context_management", "truncation"})


class Observations:
    def __init__(self) -> None:
        self._served_by: dict[str, list[str]] = {}
        self._previous: dict[str, tuple[Request, int]] = {}
        self._facts: dict[str, JsonValue] = {}

    def continue_after(self, facts: Mapping[str, JsonValue]) -> None:
        """Take over the served model names from an earlier attempt's facts, which a new fact would replace."""
        if isinstance(served := facts.get(SERVED_BY), dict):
            self._served_by = {model: [*map(str, names)] for model, names in served.items() if isinstance(names, list)}

    def new_facts(self, model: str, request: Request, reply: Reply) -> dict[str, JsonValue]:
        """Return the facts that this call adds or changes."""
        found: dict[str, JsonValue] = {}
        if reply.served_by and reply.served_by not in self._served_by.setdefault(model, []):
            self._served_by[model].append(reply.served_by)
            found[SERVED_BY] = {asked: [*names] for asked, names in self._served_by.items()}
        if CALLS_AS_TEXT not in self._facts and _has_call_as_text(request, reply):
            found[CALLS_AS_TEXT] = model
        # Agents keep their side calls short on purpose, and those have no tools.
        if REPLY_CUT not in self._facts and reply.finish == "length" and request.tools:
            found[REPLY_CUT] = model
        if reply.usage and PROMPT_CUT not in self._facts:
            counted = reply.usage.total - reply.usage.output
            if _was_cut(request, counted, self._previous.get(model)):
                found[PROMPT_CUT] = model
            self._previous[model] = request, counted
        self._facts |= found
        return found


def _has_call_as_text(request: Request, reply: Reply) -> bool:
    # A call that the output limit has cut short cannot be parsed by any server.
    if reply.message.tool_calls or reply.finish == "length":
        return False
    text = (reply.message.text.strip() or reply.message.raw_reasoning)[:_SEARCHED_CHARACTERS]
    return bool(_MARKUP.search(text)) and any(tool.name in text for tool in request.tools)


def _was_cut(request: Request, counted: int, previous: tuple[Request, int] | None) -> bool:
    """Say whether the server seems to have truncated the prompt.

    The sign is far fewer tokens than words, in the whole prompt or in what was added since the previous call.
    """
    if counted < _SMALLEST_CONTEXT or (request.wire and _ASKS_FOR_A_CUT.intersection(request.wire.hints)):
        return False
    messages = request.messages
    characters = sum(map(_characters, messages))
    # Counting words is slow, and characters rule most prompts out.
    if counted < characters / 6 and counted < _words(messages) * 0.7:
        return True
    if previous is None or counted > characters / 2:
        return False
    earlier, counted_before = previous
    shared, gained = len(earlier.messages), counted - counted_before
    added = messages[shared:]
    # Chat templates drop earlier reasoning when the user speaks again, so only a tool's result must add tokens.
    if not added or added[-1].role != "tool" or gained > sum(map(_characters, added)) / 6:
        return False
    words = _words(added)
    continues = messages[:shared] == earlier.messages and request.tools == earlier.tools
    return continues and words >= _TELLING_WORDS and gained < words / 2


def _texts(messages: Iterable[Message]) -> Iterator[str]:
    for message in messages:
        for part in message.parts:
            if isinstance(part, Text | ToolResult):
                yield part.text
            elif isinstance(part, ToolCall):
                yield part.arguments


@once_per_message
def _characters(message: Message) -> int:
    return sum(map(len, _texts([message])))


def _words(messages: Iterable[Message]) -> int:
    return sum(len(text.split()) for text in _texts(messages))
