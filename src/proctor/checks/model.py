"""Trying a model with two small calls: one that should call a tool, and one that answers from the tool's result."""

import time
from collections.abc import Iterator

from proctor.checks.diagnosis import Diagnosis
from proctor.core.conversation import Message, Reply, Request, Sampling, Text, ToolResult, ToolSpec
from proctor.core.errors import RunStopped
from proctor.core.journal import CAVEAT, notes_on
from proctor.core.manifest import RunRequest
from proctor.core.records import Spend
from proctor.core.variant import Model
from proctor.gateway.errors import MalformedRequest, UpstreamError
from proctor.gateway.gateway import Gateway
from proctor.planning.lone_model import LoneModel

_WORD = "marigold"
_QUESTION = "Call the tool `read` with the path word.txt. Then reply with the word that the file holds."
_TOOL = ToolSpec(
    name="read",
    description="Read a file.",
    parameters={"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
)
_MOST_OUTPUT_TOKENS = 2048
_PATIENCE = 120
_FIXES = {
    "outage": "Check that the server is up at this address, and try again.",
    "overflow": "Give the server a larger context.",
    "rejected": "Change the setting that this error names, or the provider's `protocol`.",
}


async def try_model(ref: str, request: RunRequest) -> list[Diagnosis]:
    """Call a model with the settings of a request, and return what works, what to change, and what it cost."""
    # Someone is waiting for the answer, so a fault is reported and not waited out.
    lone = LoneModel.named(ref, request, _PATIENCE)
    if unset := lone.connection.unset_variables:
        return [Diagnosis("broken", "key", f"{name} is not set. Export it.") for name in unset]
    found: list[Diagnosis] = []
    async with lone.gateway() as gateway:
        try:
            await _converse(gateway, lone.model, lone.connection.public_url, found)
        except (UpstreamError, MalformedRequest, RunStopped) as error:
            fix = _FIXES.get(error.trouble, "") if isinstance(error, UpstreamError) else ""
            said = f"{str(error).rstrip('.').replace(', then resume', '')}. {fix}"
            found.append(Diagnosis("broken", "tool result" if found else "call", said.strip()))
    caveats = (note["text"] for note in notes_on(CAVEAT, lone.notes.stored))
    return [*found, *(Diagnosis("changed", "note", str(text)) for text in caveats), *_cost(gateway.spent)]


async def _converse(gateway: Gateway, model: Model, url: str, found: list[Diagnosis]) -> None:
    """Make the two calls, and append each result to `found` at once, so that a failure keeps the earlier ones."""

    async def ask(*messages: Message) -> Reply:
        sampling = Sampling(max_output_tokens=_MOST_OUTPUT_TOKENS)
        return await gateway.call(Request(messages=messages, tools=(_TOOL,), stream=model.stream, sampling=sampling))

    question, began = Message.of("user", _QUESTION), time.monotonic()
    first = await ask(question)
    took = time.monotonic() - began
    found.append(Diagnosis("ok", "call", f"{first.served_by or model.name} answered in {took:.1f} s, at {url}"))
    found.append(_tool_call(first))
    if found[-1].state != "ok":
        return
    results = (ToolResult(call_id=call.id, content=(Text(text=_WORD),)) for call in first.message.tool_calls)
    second = await ask(question, first.message, *(Message(role="tool", parts=(result,)) for result in results))
    if _WORD in second.message.text.lower():
        found.append(Diagnosis("ok", "tool result", "The model read it."))
    else:
        doubt = (
            "The server accepted the tool's result, but the reply does not repeat it. "
            "Check that the chat template shows tool results."
        )
        found.append(Diagnosis("absent", "tool result", doubt))


def _tool_call(reply: Reply) -> Diagnosis:
    calls = reply.message.tool_calls
    if calls and all(call.name == _TOOL.name and call.parsed() is not None for call in calls):
        return Diagnosis("ok", "tool call", "The model called the tool.")
    if reply.finish == "length":
        problem = "The reply was cut short. Raise max_output_tokens, or lower thinking."
    elif calls:
        problem = f"The call is malformed: {calls[0].name}({calls[0].arguments:.200}). Check the server's tool parser."
    else:
        problem = (
            f"The model wrote {reply.message.text!r:.200} and called no tool. "
            "Choose a model that can, and turn tool calls on: "
            "--jinja for llama.cpp, --enable-auto-tool-choice and --tool-call-parser for vLLM."
        )
    return Diagnosis("broken", "tool call", problem)


def _cost(spent: Spend) -> Iterator[Diagnosis]:
    if not spent.calls:
        return
    if spent.usage is None:
        yield Diagnosis("absent", "cost", "The server reports no usage, so no cap on cost or tokens can be enforced.")
        return
    tokens = f"{spent.usage.total - spent.usage.output:,} tokens in and {spent.usage.output:,} out"
    if spent.cost_usd is None:
        fix = "For a cost cap, give dollars per million tokens: --set 'price={input=1.0, output=4.0}'."
        yield Diagnosis("absent", "cost", f"{tokens}, at no known price. {fix}")
    else:
        yield Diagnosis("ok", "cost", f"{'' if spent.complete else 'At least '}${spent.cost_usd:.6f}, for {tokens}")
