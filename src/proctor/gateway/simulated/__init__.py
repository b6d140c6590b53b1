"""The `sim/` models. They know the reference answer, and act it out through the agent's real tools."""

import json
import random
from collections.abc import Sequence
from functools import partial

from proctor.core.conversation import Message, Part, Reply, Request, Text, ToolCall, Usage
from proctor.core.errors import BadInput
from proctor.core.profile import Profile
from proctor.core.task import Task
from proctor.core.threads import offload
from proctor.core.userfiles import unknown
from proctor.core.variant import Model
from proctor.gateway.protocols import Exchange
from proctor.gateway.simulated.script import Actor, Move, ToolOutcome, can_act

SLIP_RATES = {"perfect": 0.0, "careful": 0.2, "sloppy": 0.5, "careless": 2.0}
"""The chance of a mistake in a task of average difficulty. From 1 on, only easier tasks may have none."""
_NEVER_RETRY = {"careless"}
_CHARACTERS_PER_TOKEN = 4
_SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
"""mini-swe-agent's prompt asks for this command in place of a last reply."""


def check(model: Model, profile: Profile, tasks: Sequence[Task]) -> None:
    """Raise `BadInput` unless this simulated model exists, has a tool to edit with, and knows every task's answer."""
    if model.name not in SLIP_RATES:
        raise BadInput(unknown("simulated model", model.ref, (f"sim/{name}" for name in SLIP_RATES)))
    if not can_act(profile):
        raise BadInput(f"{model.ref} cannot edit files with these tools. Add a built-in edit tool, write or bash.")
    for task in tasks:
        if any(step.expected is None for step in task.steps):
            # The oracle refuses a task that has no reference answer at all.
            free = "oracle, which applies the reference answer" if task.has_reference else "noop, which does nothing"
            raise BadInput(
                f"task {task.id!r} has no expected/ files, from which {model.ref} takes its answer. To try the set-up "
                f"without paying for an agent, replace --model with --agent {free}. Otherwise use a real model, or "
                "--exclude the task."
            )


class Simulated:
    """The upstream of a `sim/` model. It keeps no state: each request replays the script against its tool results."""

    def __init__(self, task: Task, profile: Profile, seed: str) -> None:
        self._task = task
        self._profile = profile
        self._seed = seed

    async def complete(self, model: Model, exchange: Exchange) -> Reply:
        request = exchange.request
        # A real model's speed does not depend on the harness, so working out the moves is off the clock.
        with exchange.clock.paused():
            parts = await offload(partial(self._next_parts, model, request, exchange.step), self._task.size)
        message = Message(role="assistant", parts=parts)
        asked = sum(len(item.model_dump_json()) for item in (*request.messages, *request.tools))
        said = len(message.model_dump_json())
        return Reply(
            message=message,
            finish="tool_calls" if message.tool_calls else "stop",
            usage=Usage(input=asked // _CHARACTERS_PER_TOKEN, output=said // _CHARACTERS_PER_TOKEN),
            served_by=model.ref,
        )

    def _next_parts(self, model: Model, request: Request, step: int) -> tuple[Part, ...]:
        offered = {tool.name for tool in request.tools}
        tools = {name: tool for name, tool in self._profile.tools.items() if name in offered}
        # Some tasks are harder than others, for every variant alike.
        hardness = 2 * random.Random(self._task.id).random()
        dice = random.Random(f"{self._seed}/{step}")
        actor = Actor(tools, dice, SLIP_RATES[model.name] * hardness, retries=model.name not in _NEVER_RETRY)
        script = actor.solve(self._task.reference(self._task.step_index(step)) or ())
        results = {result.call_id: result for message in request.messages for result in message.tool_results}
        made = 0
        try:
            moves = next(script)
            while True:
                calls = [_call(f"sim_{step}_{made + index}", move, request) for index, move in enumerate(moves)]
                if any(call.id not in results for call in calls):
                    return tuple(calls)
                made += len(calls)
                answers = (results[call.id] for call in calls)
                moves = script.send([ToolOutcome(answer.text, self._profile.failed(answer)) for answer in answers])
        except StopIteration:
            done = Text(text="Done. This reply comes from a simulated model.")
        if "bash" in offered and any(_SUBMIT in message.text for message in request.messages[:2]):
            return done, _call(f"sim_{step}_end", Move("bash", {"command": _SUBMIT}), request)
        return (done,)


def _call(call_id: str, move: Move, request: Request) -> ToolCall:
    if any(tool.freeform and tool.name == move.tool for tool in request.tools):
        return ToolCall(id=call_id, name=move.tool, arguments=str(move.arguments.get("input", "")), freeform=True)
    return ToolCall(id=call_id, name=move.tool, arguments=json.dumps(move.arguments))
