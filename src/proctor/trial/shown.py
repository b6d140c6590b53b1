"""Whether the model was shown its instructions, skills and MCP tools, judged by the gateway's record."""

import html
import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from proctor.agents.customizations import repo_text
from proctor.core.customizations import SKILL_FILE
from proctor.core.errors import WorkspaceError
from proctor.core.journal import Event, MessageSeen, ToolsSeen, noted_mcp_tools
from proctor.core.text import some
from proctor.core.threads import offload
from proctor.core.variant import Variant
from proctor.sandboxes.base import Sandbox
from proctor.trial.spec import TrialContext

_REPO_FILES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")
_SAMPLED_LINES = 50
_DESCRIPTION_WORDS = 6
_NEVER, _WHOLE = 0.2, 0.9
"""The shares of a text below which it counts as never shown, and from which it counts as shown whole.

A few of its lines may occur elsewhere by chance, and agents rewrite a few, such as imports.
"""
_UNSENT = re.compile(r"<!--.*?(-->|\Z)|\A---\n.*?\n---\n", re.DOTALL)
"""Comments and front matter, which some agents leave out."""
_LONGEST_TOOL_NAME = 60
"""The length from about which agents shorten the names of tools, each in its own way."""


@asynccontextmanager
async def noting_unshown(sandbox: Sandbox, context: TrialContext) -> AsyncIterator[None]:
    """Add a caveat for each thing that was meant for the model, and that no request inside the block held."""
    variant = context.spec.variant
    own = await _repo_instructions(sandbox) if variant.model else {}
    yield
    if own or variant.instructions or variant.skills or variant.mcp_servers:
        events = tuple(context.journal.events())
        for caveat in await offload(lambda: list(_unshown(variant, own, events))):
            context.add_caveat(f"In the variant {variant.name}, the model was {caveat}.")


async def _repo_instructions(sandbox: Sandbox) -> dict[str, str]:
    names: list[str] = []
    with suppress(WorkspaceError):
        names = [entry.name for entry in await sandbox.workspace.list(".") if entry.name in _REPO_FILES]
    return {name: text for name in names if (text := await repo_text(sandbox.workspace, [name]))}


def _unshown(variant: Variant, own: Mapping[str, str], events: Sequence[Event]) -> Iterator[str]:
    messages = [e.message for e in events if isinstance(e, MessageSeen) and e.message.role != "assistant"]
    if not messages:
        return
    tools = [tool for event in events if isinstance(event, ToolsSeen) for tool in event.tools]
    told = _words("\n".join([*(m.text for m in messages), *(f"{tool.name} {tool.description}" for tool in tools)]))
    # The model may have read a file by itself. Some agents wrap such a result in JSON.
    sent = told + _words("\n".join(result.text.replace("\\n", "\n") for m in messages for result in m.tool_results))
    if given := variant.instructions:
        yield from _shortfall(_share_in(sent, given.text), f"the instructions in {given.name}")
    if own:
        # Each agent reads the file that is meant for it, and passes over the others.
        share = max(_share_in(sent, text) for text in own.values())
        yield from _shortfall(share, f"the repository's {' or '.join(own)}")
    for skill in variant.skills:
        if f" {' '.join(_words(skill.description).split()[:_DESCRIPTION_WORDS])}" not in sent:
            is_listed = _words(f"{skill.name}/{SKILL_FILE}") in told
            is_listed |= any(f"\n- {skill.name}\n" in message.text for message in messages)
            yield f"never shown the {'description of the ' if is_listed else ''}skill {skill.name}"
    # Codex offers a server's tools under their own names.
    offered = {_words(tool.name) for tool in tools}
    for server, names in noted_mcp_tools(events).items():
        if not names:
            yield f"never shown a tool of the MCP server {server}, which has none"
        elif missing := [n for n in names if not (_words(n) in offered or _names_tool(told, server, n))]:
            yield f"never shown {some(missing)} of the MCP server {server}"


def _words(text: str) -> str:
    """Reduce a text to its words, since agents escape, indent and wrap what they pass on."""
    return " " + " ".join(re.findall(r"[^\W_]+", html.unescape(text).casefold())) + " "


def _share_in(sent: str, text: str) -> float:
    """Return how much of a text was sent, from a sample of its lines."""
    lines = [words for line in _UNSENT.sub("", text).splitlines() if (words := _words(line)).strip()]
    sample = lines[:: len(lines) // _SAMPLED_LINES + 1]
    return sum(len(line) for line in sample if line in sent) / sum(map(len, sample)) if sample else 1


def _shortfall(share: float, what: str) -> Iterator[str]:
    if share < _WHOLE:
        yield f"never shown {what}" if share < _NEVER else f"shown only a part of {what}"


def _names_tool(sent: str, server: str, tool: str) -> bool:
    """Say whether a tool was named with its server's name before it, or by a name that had to be shortened."""
    name = _words(f"{server} {tool}")
    if len(f"mcp__{server}__{tool}") > _LONGEST_TOOL_NAME:
        return name[:20] in sent
    # oh-my-pi does not repeat a server's name that begins the tool's.
    return name in sent or (_words(tool).startswith(_words(server)) and _words(f"mcp {tool}") in sent)
