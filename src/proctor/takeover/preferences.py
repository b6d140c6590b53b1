"""Finding a better and a worse reply to one and the same request."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from proctor.core.profile import Profile
from proctor.core.values import Json
from proctor.takeover.history import call_key, without_noise
from proctor.takeover.samples import Masked
from proctor.takeover.turns import Turn
from proctor.takeover.view import digest, with_parsed_arguments

UNPAIRED = {
    "crashed": "its agent crashed, so the model's reply may not be why it failed",
    "no_passing_trial": "no trial of its task passed with the same settings, models aside, and without a handoff",
    "other_prompt": "no passing trial began with the same prompt and tools",
    "same_replies": "it replied as a passing trial did, for as long as both were asked the same",
    "same_action": "its first reply of its own differs from a better one only in wording; see multi_turn",
    "nothing_withheld": "the student never answered a request that the teacher did; only no_change leaves such a reply",
    "duplicate": "another trial gave the same pair",
    "not_needed": "it passed, and no failed trial was paired with it",
}

# Such a turn is not what the model wrote, so it is no example of a bad reply either.
_UNFAITHFUL = ("INCOMPLETE_RESPONSE", "SUMMARY_IS_NOT_RAW_REASONING", "OPAQUE_REASONING_UNAVAILABLE")


class Fork(NamedTuple):
    place: int
    """The index of the failed trial's first reply that no passing trial gave."""
    rivals: list[int]
    """The passing trials that were sent the same request there."""


def fork_of(failed: Sequence[Turn], passed: Sequence[Sequence[Turn]]) -> Fork:
    """Find where a failed trial first replied differently from the passing ones to the same request.

    Raises `Masked` if there is no such request.
    """
    rivals = list(range(len(passed)))
    for place, turn in enumerate(failed):
        request, reply = request_key(turn), content_key([turn.reply])
        asked = [n for n in rivals if place < len(passed[n]) and request_key(passed[n][place]) == request]
        if not asked:
            raise Masked("same_replies" if place else "other_prompt")
        rivals = [n for n in asked if content_key([passed[n][place].reply]) == reply]
        if not rivals:
            return Fork(place, asked)
    raise Masked("same_replies" if failed else "other_prompt")


def withheld_in(turns: Sequence[Turn]) -> tuple[Turn, Turn]:
    """Return the teacher's first turn, and the student's answer to that very request."""
    taught = next((turn for turn in turns if turn.author == "teacher"), None)
    for turn in reversed(turns):
        if taught and turn.author == "student" and turn.prompt == taught.prompt:
            return taught, turn
    raise Masked("nothing_withheld")


def actions_of(turns: Sequence[Turn], profile: Profile) -> list[Hashable]:
    """Return what each turn does: its calls, or else its answer."""
    replies = filter(None, (turn.call.reply for turn in turns))
    return [tuple(call_key(call, profile) for call in reply.tool_calls) or reply.text.strip() for reply in replies]


def check_sides(chosen: Sequence[Turn], rejected: Sequence[Turn]) -> None:
    """Raise `Masked` unless the chosen side begins with a sound turn, and both are as the models wrote them."""
    flaws = [flaw for flaw in chosen[0].flaws if flaw != "STUDENT_TURN"]
    for turn in (*chosen, *rejected):
        flaws += [flaw for flaw in turn.flaws if flaw in _UNFAITHFUL]
        # Templates take arguments as an object, and would fail on broken ones or quote them.
        if turn.call.reply and any(call.parsed() is None for call in turn.call.reply.tool_calls):
            flaws.append("INVALID_TOOL_CALL")
    if flaws:
        raise Masked(flaws[0])


def completion_of(turns: Sequence[Turn]) -> list[Json]:
    """Return the messages from the first turn's reply to the last one's."""
    prompt, whole = turns[0].prompt["messages"], turns[-1].whole["messages"]
    if (
        content_key(whole[: len(prompt)]) != content_key(prompt)
        or turns[0].prompt["tools"] != turns[-1].prompt["tools"]
    ):
        raise Masked("FORMAT_CANNOT_HOLD")
    return whole[len(prompt) :]


def request_key(turn: Turn) -> str:
    return digest([content_key(turn.prompt["messages"]), turn.prompt["tools"]])


def content_key(messages: Iterable[Json]) -> str:
    """Hash messages without what differs from trial to trial by chance: the calls' ids, and timings in results."""
    return digest([_content(with_parsed_arguments(message)) for message in messages])


def _content(message: Json) -> Json:
    if message["role"] == "tool":
        return {"result": without_noise(message["content"])}
    return message | {"tool_calls": [call["function"] for call in message.get("tool_calls", ())]}
