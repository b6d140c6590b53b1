"""Proctor's own agent: ask the model, run its tool calls, and repeat until it makes none."""

import hashlib
from collections.abc import Mapping
from typing import ClassVar

from pydantic import JsonValue

from proctor.agents.base import Agent, Assignment
from proctor.agents.tools import Toolbox
from proctor.agents.tools.context import ToolSettings
from proctor.core.conversation import Message, Reply, Request, Text, ToolResult
from proctor.core.errors import BadInput, Fault
from proctor.core.profile import Profile
from proctor.core.records import Stop
from proctor.core.transcript import Transcript
from proctor.core.userfiles import read_text
from proctor.core.values import UserPath, UserPaths
from proctor.core.variant import Variant

SYSTEM_PROMPT = (
    "You are a coding agent at work in a project folder. Use the tools to look at its files and to change "
    "them; paths are relative to that folder. Nobody can answer questions, so carry the task through. "
    "When it is done, reply without a tool call and say in a sentence what you changed."
)
_CUT_SHORT = "Error: your reply reached the output limit before this call was whole. Send a shorter call."
_STOPS = {"length": "output_limit", "refusal": "refused"}


class BuiltinOptions(ToolSettings):
    system_prompt: str | None = None
    system_prompt_file: UserPath | None = None
    tool_files: UserPaths = ()


class Builtin(Agent):
    Options = BuiltinOptions
    options: BuiltinOptions
    defaults: ClassVar[Mapping[str, JsonValue]] = {"tools": "read,ls,replace,write", "max_turns": 50}
    takes_tools = True
    resumes_from_transcript = True

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        text, file = self.options.system_prompt, self.options.system_prompt_file
        if text is not None and file:
            raise BadInput("system_prompt and system_prompt_file are both set. Keep one.")
        self._system = read_text(file).strip() if file else SYSTEM_PROMPT if text is None else text
        if file and not self._system:
            raise BadInput(f'{file}: is blank. Write the system prompt in it, or set system_prompt = "" for none.')
        self._toolbox = Toolbox(variant.tools or (), self.options.tool_files, self.options)
        self._messages: list[Message] = []

    @property
    def profile(self) -> Profile:
        return self._toolbox.profile

    @property
    def starts_processes(self) -> bool:
        return self._toolbox.starts_processes

    def facts(self) -> dict[str, str]:
        files = filter(None, [self.options.system_prompt_file, *self.options.tool_files])
        texts: dict[str, list[str]] = {}
        for path in files:
            texts.setdefault(path.name, []).append(read_text(path))
        return {name: hashlib.sha256("\0".join(same).encode()).hexdigest() for name, same in texts.items()}

    def describe(self) -> str:
        return f"Proctor's own loop, with the tools {', '.join(self.variant.tools or ())}"

    async def prepare(self, assignment: Assignment) -> None:
        # Each attempt reads the files anew, and two versions must not be measured under one name.
        if not assignment.step and (changed := self.variant.facts.items() - self.facts().items()):
            raise Fault(f"{min(changed)[0]} has changed since the run began. Put it back", retry=False)

    async def work(self, assignment: Assignment) -> Stop:
        if not assignment.continues:
            self._messages = [Message.of("system", self._system)] if self._system else []
        elif not self._messages:
            self._messages = _recalled(Transcript.from_events(assignment.journal.events()))
        self._messages.append(Message.of("user", assignment.prompt))
        stream = bool(self.variant.model and self.variant.model.stream)
        while True:
            request = Request(messages=tuple(self._messages), tools=self._toolbox.specs, stream=stream)
            reply = await assignment.gateway.call(request)
            self._messages.append(reply.message)
            if not reply.message.tool_calls:
                return Stop(reason=_STOPS.get(reply.finish, "finished"))
            await self._answer(reply, assignment)

    async def _answer(self, reply: Reply, assignment: Assignment) -> None:
        calls = reply.message.tool_calls
        results: list[ToolResult] = []
        try:
            for call in calls:
                if reply.finish == "length" and call is calls[-1] and not call.parsed():
                    results.append(ToolResult(call_id=call.id, content=(Text(text=_CUT_SHORT),), is_error=True))
                else:
                    results.append(await self._toolbox.call(call, assignment.sandbox))
        finally:
            # A later step may continue this conversation, and providers refuse a call with no result.
            cut_off = (Text(text="Error: the time ran out."),)
            results += (ToolResult(call_id=c.id, content=cut_off, is_error=True) for c in calls[len(results) :])
            self._messages += (Message(role="tool", parts=(result,)) for result in results)


def _recalled(transcript: Transcript) -> list[Message]:
    """The conversation of an earlier attempt. Results that no request had carried yet are lost."""
    # A command in the sandbox may have called the model too.
    first = transcript.calls[0]
    last = next(call for call in reversed(transcript.calls) if call.conversation == first.conversation)
    lost = (Text(text="Error: the run was interrupted, so this result is unknown."),)
    calls = last.reply.tool_calls if last.reply else ()
    results = (Message(role="tool", parts=(ToolResult(call_id=c.id, content=lost, is_error=True),)) for c in calls)
    return [*last.messages, *filter(None, [last.reply]), *results]
