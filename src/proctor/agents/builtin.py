"""Proctor's own agent: ask the model, run its tool calls, and repeat until it makes none."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field, JsonValue

from proctor.agents.base import Agent, Assignment
from proctor.agents.customizations import install_skills, repo_text
from proctor.agents.mcp import servers as mcp_servers
from proctor.agents.tools import Toolbox
from proctor.agents.tools.context import ToolSettings
from proctor.agents.tools.skills import SKILLS_FOLDER, skill_list, skill_tool
from proctor.core.conversation import Message, Reply, Request, Text, ToolResult, ToolSpec
from proctor.core.customizations import CUSTOMIZATIONS, Customization, McpServer, Skill
from proctor.core.errors import BadInput, Fault
from proctor.core.profile import Profile
from proctor.core.records import Stop
from proctor.core.transcript import Transcript
from proctor.core.userfiles import read_text, unknown
from proctor.core.values import UserPath, UserPaths
from proctor.core.variant import Variant
from proctor.sandboxes.base import Sandbox

if TYPE_CHECKING:
    from proctor.agents.mcp.client import McpTools

SYSTEM_PROMPT = (
    "You are a coding agent at work in a project folder. Use the tools to look at its files and to change "
    "them; paths are relative to that folder. Nobody can answer questions, so carry the task through. "
    "When it is done, reply without a tool call and say in a sentence what you changed."
)
_INSTRUCTIONS = "Follow these instructions for the project:"
_CUT_SHORT = "Error: your reply reached the output limit before this call was whole. Send a shorter call."
_STOPS = {"length": "output_limit", "refusal": "refused"}


class BuiltinOptions(ToolSettings):
    system_prompt: str | None = None
    """A system prompt in place of the agent's own."""
    system_prompt_file: UserPath | None = None
    """A file that holds such a system prompt."""
    tool_files: UserPaths = ()
    """Python files that add tools or replace them."""
    tool_descriptions: dict[str, UserPath] = Field(default={}, exclude_if=lambda files: not files)
    """For a tool's name, a file whose text replaces the tool's description."""
    read_agents_md: bool | None = Field(default=None, exclude_if=lambda reads: reads is None)
    """Whether the agent reads the workspace's `AGENTS.md`. A stored run goes on as it began."""


class Builtin(Agent):
    Options = BuiltinOptions
    options: BuiltinOptions
    defaults: ClassVar[Mapping[str, JsonValue]] = {"tools": "read,ls,replace,write", "max_turns": 50}
    takes_tools = True
    continues_conversations = True
    resumes_from_transcript = True

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        text, file = self.options.system_prompt, self.options.system_prompt_file
        if text is not None and file:
            raise BadInput("system_prompt and system_prompt_file are both set. Keep one.")
        self._system = read_text(file).strip() if file else SYSTEM_PROMPT if text is None else text
        if file and not self._system:
            raise BadInput(f'{file}: is blank. Write the system prompt in it, or set system_prompt = "" for none.')
        self._toolbox = self._new_toolbox()
        self._descriptions = {name: read_text(path).strip() for name, path in self.options.tool_descriptions.items()}
        if not variant.mcp_servers:
            self._described(self._toolbox.specs)
        self._messages: list[Message] = []
        self._mcp: McpTools | None = None

    @property
    def profile(self) -> Profile:
        return self._toolbox.profile

    @property
    def takes(self) -> Collection[Customization]:
        return CUSTOMIZATIONS

    @property
    def starts_processes(self) -> bool:
        return self._toolbox.starts_processes or bool(self.variant.mcp_servers)

    def facts(self) -> dict[str, str]:
        options = self.options
        files = filter(None, [options.system_prompt_file, *options.tool_files, *options.tool_descriptions.values()])
        texts: dict[str, list[str]] = {}
        for path in files:
            texts.setdefault(path.name, []).append(read_text(path))
        return {name: hashlib.sha256("\0".join(same).encode()).hexdigest() for name, same in texts.items()}

    def describe(self) -> str:
        return f"Proctor's own loop, with the tools {', '.join(self.variant.tools or ())}"

    def add_customizations(self, skills: Sequence[Skill], mcp_servers: Mapping[str, McpServer]) -> None:
        super().add_customizations(skills, mcp_servers)
        if skills:
            self._toolbox = self._new_toolbox()

    async def customize(self, sandbox: Sandbox) -> None:
        if self.variant.skills and self._toolbox.starts_processes:
            await install_skills(self.variant.skills, sandbox.home, SKILLS_FOLDER)

    async def prepare(self, assignment: Assignment) -> None:
        # Each attempt reads the files anew, and two versions must not be measured under one name.
        if not assignment.step and (changed := self.variant.facts.items() - self.facts().items()):
            raise Fault(f"{min(changed)[0]} has changed since the run began. Put it back", retry=False)
        if self._mcp:
            await self._mcp.close()
        self._mcp = await mcp_servers.connect(self.variant, assignment) if self.variant.mcp_servers else None

    async def work(self, assignment: Assignment) -> Stop:
        if not assignment.continues:
            system = await self._system_prompt(assignment.sandbox)
            self._messages = [Message.of("system", system)] if system else []
        elif not self._messages:
            self._messages = _recalled(Transcript.from_events(assignment.journal.events()))
        self._messages.append(Message.of("user", assignment.prompt))
        stream = bool(self.variant.model and self.variant.model.stream)
        tools = self._described((*self._toolbox.specs, *(self._mcp.specs if self._mcp else ())))
        while True:
            request = Request(messages=tuple(self._messages), tools=tools, stream=stream)
            reply = await assignment.gateway.call(request)
            self._messages.append(reply.message)
            if not reply.message.tool_calls:
                return Stop(reason=_STOPS.get(reply.finish, "finished"))
            await self._answer(reply, assignment)

    def _new_toolbox(self) -> Toolbox:
        extra = [skill_tool(self.variant.skills)] if self.variant.skills else []
        return Toolbox(self.variant.tools or (), self.options.tool_files, self.options, extra)

    def _described(self, specs: Sequence[ToolSpec]) -> tuple[ToolSpec, ...]:
        """Return the tools with the user's descriptions. Raises `BadInput` if one is for no tool."""
        names, texts = [spec.name for spec in specs], self._descriptions
        for name in texts.keys() - names:
            raise BadInput(f"tool_descriptions: {unknown('tool', name, names)}")
        return tuple(s.model_copy(update={"description": texts[s.name]}) if s.name in texts else s for s in specs)

    async def _system_prompt(self, sandbox: Sandbox) -> str:
        """Return its own prompt, followed by the instructions and the list of skills."""
        given, skills = self.variant.instructions, self.variant.skills
        found = await repo_text(sandbox.workspace, ["AGENTS.md"]) if self.options.read_agents_md else ""
        texts = dict.fromkeys(filter(None, [given.text if given else "", found]))
        instructions = "\n\n".join([_INSTRUCTIONS, *texts]) if texts else ""
        return "\n\n".join(filter(None, [self._system, instructions, skill_list(skills) if skills else ""]))

    async def _answer(self, reply: Reply, assignment: Assignment) -> None:
        calls = reply.message.tool_calls
        results: list[ToolResult] = []
        try:
            for call in calls:
                if reply.finish == "length" and call is calls[-1] and not call.parsed():
                    results.append(ToolResult(call_id=call.id, content=(Text(text=_CUT_SHORT),), is_error=True))
                elif self._mcp and call.name in self._mcp:
                    results.append(await self._mcp.call(call))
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
