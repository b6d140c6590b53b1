"""An attempt's model turns as training material: who wrote each, and why one may carry no loss."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from proctor.core.conversation import Message, Reasoning, ToolCall, ToolSpec
from proctor.core.profile import Profile
from proctor.core.takeover import Phase
from proctor.core.transcript import Call, ToolUse, Transcript
from proctor.core.values import Json
from proctor.takeover.view import View, view_of, without_reasoning

MASKS = {
    "STUDENT_TURN": "the student wrote it, so it is context only",
    "SIDE_REQUEST": "it is a title, a summary or the like, asked for without the agent's tools",
    "OVER_LENGTH": "it is longer than max_length, and nothing is truncated",
    "INCOMPLETE_RESPONSE": "the reply was cut short or refused",
    "SUMMARY_IS_NOT_RAW_REASONING": "the provider gave only a summary of the reasoning; reasoning=false keeps the turn",
    "OPAQUE_REASONING_UNAVAILABLE": "the provider hid the reasoning; reasoning=false keeps the turn",
    "EMPTY_RESPONSE": "the reply has no text and no call",
    "INVALID_TOOL_CALL": "an id is missing or repeated, a tool is undeclared, or arguments are malformed or missing",
    "MISSING_TOOL_RESULT": "no later request shows a call's result",
    "TOOL_CONTRACT_ERROR": "a file tool refused a call",
    "TEMPLATE_MISMATCH": "the chat template fails on it, or renders the prompt differently once the reply follows",
    "TEMPLATE_DROPS_CALLS": "the chat template does not render tool calls; give a chat_template that does",
    "FORMAT_CANNOT_HOLD": "the format has no place for this order of messages",
}
"""The reasons why a turn carries no loss, from the strongest to the weakest."""


@dataclass(frozen=True)
class Turn:
    call: Call
    author: Phase | None
    """Whether the student or the teacher wrote the turn. None in a run without takeover."""
    prompt: View
    reply: Json
    flaws: tuple[str, ...]
    """The keys of `MASKS` that hold for it, the strongest first."""

    @property
    def mask(self) -> str | None:
        return next(iter(self.flaws), None)

    @property
    def whole(self) -> View:
        return View(messages=[*self.prompt["messages"], self.reply], tools=self.prompt["tools"])


def turns_of(
    transcript: Transcript, authors: Mapping[int, Phase], profile: Profile, *, reasoning: bool
) -> Iterator[Turn]:
    uses: defaultdict[int, list[ToolUse]] = defaultdict(list)
    for use in transcript.tool_uses():
        uses[use.turn].append(use)
    has_tools = any(call.tools for call in transcript.calls)
    for call in transcript.calls:
        if call.reply is None:
            continue
        author = authors.get(call.asked.call)
        prompt, reply = view_of(call.messages, call.tools), view_of([call.reply])["messages"][-1]
        if not reasoning:
            prompt["messages"], reply = list(map(without_reasoning, prompt["messages"])), without_reasoning(reply)
        found = {
            "STUDENT_TURN": author == "student",
            "SIDE_REQUEST": has_tools and not call.tools,
            **_flaws(call, call.reply, uses[call.asked.call], profile),
            **(_reasoning_flaws(call.reply) if reasoning else {}),
        }
        yield Turn(call, author, prompt, reply, tuple(mask for mask in MASKS if found.get(mask)))


def _flaws(call: Call, reply: Message, uses: Sequence[ToolUse], profile: Profile) -> dict[str, bool]:
    ids = [made.id for made in reply.tool_calls]
    on_files = [use for use in uses if profile.tool(use.call.name).kind in ("read", "edit", "write")]
    return {
        "INCOMPLETE_RESPONSE": call.ended is None or call.ended.finish not in ("stop", "tool_calls"),
        "EMPTY_RESPONSE": not reply.text.strip() and not ids,
        "INVALID_TOOL_CALL": len(set(ids)) < len(ids) or not all(_is_valid(c, call.tools) for c in reply.tool_calls),
        "MISSING_TOOL_RESULT": any(use.result is None for use in uses),
        "TOOL_CONTRACT_ERROR": any(use.result and profile.failed(use.result) for use in on_files),
    }


def _reasoning_flaws(reply: Message) -> dict[str, bool]:
    thoughts = [] if reply.raw_reasoning else [part for part in reply.parts if isinstance(part, Reasoning)]
    return {
        "SUMMARY_IS_NOT_RAW_REASONING": any(part.text for part in thoughts),
        "OPAQUE_REASONING_UNAVAILABLE": bool(thoughts),
    }


def _is_valid(call: ToolCall, tools: Sequence[ToolSpec]) -> bool:
    tool, arguments = next((tool for tool in tools if tool.name == call.name), None), call.parsed()
    if not call.id or tool is None or arguments is None:
        return False
    required = tool.parameters.get("required")
    return not isinstance(required, list) or all(str(name) in arguments for name in required)
