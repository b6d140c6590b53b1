"""Turns in the forms that trainers read. In each, loss falls only on the turns that are passed in."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from proctor.core.values import Json
from proctor.takeover.turns import Turn
from proctor.takeover.view import View, with_parsed_arguments, without_reasoning

if TYPE_CHECKING:
    from proctor.takeover.tokenizer import Tokenizer

NO_LOSS = -100


class Masked(Exception):
    """A turn or a pair cannot be written. Its argument is a key of `MASKS` or of `UNPAIRED`."""


def token_row(
    request: View, completion: Sequence[Json], tokenizer: "Tokenizer", switches: Mapping[str, Any], max_length: int
) -> Json:
    from proctor.takeover.tokenizer import TemplateRefusal

    answered = View(messages=[*request["messages"], *completion], tools=request["tools"])
    try:
        prompt = tokenizer.render(request, switches)
        whole = tokenizer.render(answered, switches, generation_prompt=False)
    except TemplateRefusal:
        raise Masked("TEMPLATE_MISMATCH") from None
    if not whole.startswith(prompt):
        raise Masked("TEMPLATE_MISMATCH")
    # Tokenising the whole could merge across the seam, into a token that the model is never asked to write.
    reply = whole[len(prompt) :]
    head, tail = tokenizer.encode(prompt), tokenizer.encode(reply)
    if len(head) + len(tail) > max_length:
        raise Masked("OVER_LENGTH")
    if any(call["function"]["name"] not in reply for message in completion for call in message.get("tool_calls", ())):
        raise Masked("TEMPLATE_DROPS_CALLS")
    return {
        "input_ids": head + tail,
        "attention_mask": [1] * (len(head) + len(tail)),
        "labels": [NO_LOSS] * len(head) + tail,
        "prompt_tokens": len(head),
        "response_tokens": len(tail),
    }


def completion_row(turn: Turn) -> Json:
    messages = list(map(with_parsed_arguments, turn.whole["messages"]))
    return {"prompt": messages[:-1], "completion": messages[-1:], "tools": turn.prompt["tools"]}


def sharegpt_row(turn: Turn) -> Json:
    """Return a turn as a ShareGPT row. Its two sides must alternate, so consecutive messages of one side are merged."""
    messages = turn.whole["messages"]
    opening = next(index for index, message in enumerate(messages) if message["role"] != "system")
    sides = groupby(messages[opening:], lambda message: message["role"] == "assistant")
    conversation = [(_model_side if is_model else _user_side)(list(group)) for is_model, group in sides]
    # With a model turn right before it, the reply would share its entry, and so its loss.
    if len(conversation) % 2 or messages[-2]["role"] == "assistant":
        raise Masked("FORMAT_CANNOT_HOLD")
    return {
        "conversations": conversation,
        "system": _joined(messages[:opening]),
        "tools": json.dumps([tool["function"] for tool in turn.prompt["tools"]], ensure_ascii=False),
    }


def _joined(messages: Sequence[Json], key: str = "content") -> str:
    return "\n\n".join(message[key] for message in messages if message.get(key))


def _user_side(messages: list[Json]) -> Json:
    return {"from": "observation" if messages[0]["role"] == "tool" else "human", "value": _joined(messages)}


def _model_side(messages: list[Json]) -> Json:
    reasoning = _joined(messages, "reasoning_content")
    words = (f"<think>\n{reasoning}\n</think>\n\n" if reasoning else "") + _joined(messages)
    calls = [call["function"] for m in map(with_parsed_arguments, messages) for call in m.get("tool_calls", ())]
    if not calls:
        return {"from": "gpt", "value": words}
    text = json.dumps(calls[0] if len(calls) == 1 else calls, ensure_ascii=False)
    return {"from": "function_call", "value": f"{words}<tool_call>{text}</tool_call>" if words else text}


class Conversation(NamedTuple):
    last: Turn
    trained: frozenset[int]
    """The indexes of the messages that carry loss."""

    def openai_row(self) -> Json:
        messages, tools = self._flagged("weight", int), self.last.prompt["tools"]
        return {"messages": messages} | ({"tools": tools, "parallel_tool_calls": True} if tools else {})

    def axolotl_row(self) -> Json:
        messages = [{"train": False} | with_parsed_arguments(message) for message in self._flagged("train", bool)]
        return {"messages": messages, "tools": self.last.prompt["tools"]}

    def _flagged(self, key: str, kind: type) -> list[Json]:
        return [
            message | {key: kind(place in self.trained)} if message["role"] == "assistant" else message
            for place, message in enumerate(self.last.whole["messages"])
        ]


def conversations(turns: Sequence[Turn]) -> Iterator[Conversation]:
    """Group turns into conversations. A turn joins a later one's row only if that holds it exactly as it happened."""
    growing: list[Conversation] = []
    for turn in turns:
        earlier = next((other for other in reversed(growing) if _extends(turn, other.last)), None)
        growing = [other for other in growing if other is not earlier]
        trained = {len(turn.prompt["messages"]), *(earlier.trained if earlier else ())}
        growing.append(Conversation(turn, frozenset(trained)))
    yield from growing


def _extends(turn: Turn, earlier: Turn) -> bool:
    # Templates drop earlier reasoning, so a reply that has some is trained only as the last of its row.
    if earlier.reply != without_reasoning(earlier.reply) or turn.prompt["tools"] != earlier.prompt["tools"]:
        return False
    known = earlier.whole["messages"]
    return turn.prompt["messages"][: len(known)] == known
