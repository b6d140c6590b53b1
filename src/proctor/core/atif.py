"""A transcript in Harbor's Agent Trajectory Interchange Format (ATIF)."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from proctor.core.conversation import Image, Message, Reasoning, Text, ToolResult
from proctor.core.records import Spend, TrialKey
from proctor.core.text import storable
from proctor.core.transcript import Call, ToolUse, Transcript
from proctor.core.values import Json
from proctor.core.variant import Variant

_NO_CALLS = "No model call was recorded, so this holds only the start of the task's prompt."


class Trial(NamedTuple):
    """The details of a trial that its trajectory includes."""

    run: str
    key: TrialKey
    variant: Variant
    prompt: str
    proctor_version: str


def encoded(trajectory: Json) -> bytes:
    return storable(json.dumps(trajectory, indent=1, ensure_ascii=False)).encode()


def trajectory(trial: Trial, transcript: Transcript, spend: Spend, outcome: Json) -> Json:
    """Return a transcript as an ATIF trajectory. `outcome` is what is known so far of how the trial ended."""
    variant = trial.variant
    steps = list(_steps(transcript)) or [{"source": "user", "message": trial.prompt}]
    tools = {tool.name: tool for call in transcript.calls for tool in call.tools}
    totals = {key if key == "extra" else f"total_{key}": value for key, value in _metrics(spend).items()}
    return _known(
        schema_version="ATIF-v1.8",
        session_id=trial.run,
        trajectory_id="/".join(map(str, (trial.run, *trial.key))),
        agent=_known(
            name=variant.agent,
            version=variant.facts.get("version") or f"proctor {trial.proctor_version}",
            model_name=variant.model.ref if variant.model else None,
            tool_definitions=[{"type": "function", "function": tool.model_dump()} for tool in tools.values()] or None,
        ),
        steps=[{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        notes=None if transcript.calls else _NO_CALLS,
        final_metrics=totals | {"total_steps": len(steps)},
        extra=trial.key._asdict() | outcome | {"simulated": variant.simulated},
    )


def _steps(transcript: Transcript) -> Iterator[Json]:
    uses = defaultdict(list)
    for use in transcript.tool_uses():
        uses[use.turn].append(use)
    # Each request repeats the conversation, and some agents alter its start as they go.
    told = Counter[tuple[str, str]]()
    for call in transcript.calls:
        said = Counter[tuple[str, str]]()
        for message in call.messages:
            key = message.role, _text(message)
            said[key] += 1
            if message.role in ("system", "user") and key[1] and said[key] > told[key]:
                yield {"source": message.role, "message": key[1], "timestamp": call.asked.at.isoformat()}
        told |= said
        yield _agent_step(call, uses[call.asked.call])


def _agent_step(call: Call, uses: list[ToolUse]) -> Json:
    parts = call.reply.parts if call.reply else ()
    results = [
        _known(source_call_id=use.call.id, content=_text(use.result), extra={"is_error": use.result.is_error})
        for use in uses
        if use.result
    ]
    return _known(
        source="agent",
        message=_text(call.reply) if call.reply else "",
        timestamp=call.asked.at.isoformat(),
        model_name=call.ended.model if call.ended else None,
        reasoning_content="\n".join(part.text for part in parts if isinstance(part, Reasoning)) or None,
        tool_calls=[_tool_call(use) for use in uses] or None,
        observation={"results": results} if results else None,
        metrics=_metrics(call.spend),
        extra=_known(task_step=call.asked.step, error=call.ended.error if call.ended else "the call was cut off"),
    )


def _tool_call(use: ToolUse) -> Json:
    arguments = use.call.parsed()
    try:
        json.dumps(arguments, allow_nan=False)
    except ValueError:
        arguments = None
    extra = {"raw_arguments": use.call.arguments} if arguments is None else None
    return _known(tool_call_id=use.call.id, function_name=use.call.name, arguments=arguments or {}, extra=extra)


def _metrics(spend: Spend) -> Json:
    usage = spend.usage
    return _known(
        prompt_tokens=usage and usage.total - usage.output,
        completion_tokens=usage and usage.output,
        cached_tokens=usage and usage.cache_read,
        cost_usd=spend.cost_usd,
        extra=_known(cache_write_tokens=usage and usage.cache_write, complete=spend.complete),
    )


def _text(holder: Message | ToolResult) -> str:
    parts = holder.parts if isinstance(holder, Message) else holder.content
    return "\n".join(p.text if isinstance(p, Text) else "[an image]" for p in parts if isinstance(p, Text | Image))


def _known(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value is not None}
