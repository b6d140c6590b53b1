"""A client of a variant's MCP servers, through the official library."""

import asyncio
import hashlib
import json
import logging
import math
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import Client, MCPError, types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from proctor.agents.base import Assignment
from proctor.agents.processes import JsonLines
from proctor.core.conversation import Image, Text, ToolCall, ToolResult, ToolSpec
from proctor.core.errors import Fault
from proctor.core.journal import CAVEAT, MCP_TOOLS
from proctor.core.text import clip, storable
from proctor.core.values import Json
from proctor.sandboxes.base import BothEnds, Command, Process

_SECONDS_TO_START = 120
_SECONDS_TO_ANSWER = 600
_MAX_RESULT_CHARACTERS = 100_000
_MAX_NAME = 64
_Streams = tuple[MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]]

# What the library logs about a server's mistakes would otherwise reach the user's terminal.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class McpTools:
    """The tools of running servers. They last until `close`, or until the sandbox is halted."""

    def __init__(self, assignment: Assignment, commands: Mapping[str, Command]) -> None:
        self._gateway = assignment.gateway
        self._servers = [_Server(name, command, assignment) for name, command in commands.items()]
        self._tools: dict[str, tuple[_Server, types.Tool]] = {}

    async def start(self) -> None:
        """Start the servers, and note their tools. Raises `Fault` for one that does not answer."""
        for server in self._servers:
            await server.start()
            self._tools |= {_offered_name(server.name, tool.name): (server, tool) for tool in server.tools}
        self._gateway.note(MCP_TOOLS, {server.name: [tool.name for tool in server.tools] for server in self._servers})

    async def close(self) -> None:
        for server in self._servers:
            await server.close()

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(
            ToolSpec(name=name, description=tool.description or "", parameters={"properties": {}} | tool.input_schema)
            for name, (_, tool) in self._tools.items()
        )

    def __contains__(self, name: str) -> bool:
        return name in self._tools

    async def call(self, call: ToolCall) -> ToolResult:
        server, tool = self._tools[call.name]
        if (arguments := call.parsed()) is None:
            return _failure(call, "the arguments are not a valid JSON object. Send the call again.")
        try:
            result = await server.client.call_tool(tool.name, arguments, _SECONDS_TO_ANSWER)
        except (MCPError, ValidationError, RuntimeError) as error:
            if isinstance(error, MCPError) and error.code == types.CONNECTION_CLOSED:
                self._gateway.note(CAVEAT, {"text": f"The MCP server {server.name} ended while the agent needed it."})
            return _failure(call, str(error))
        content = tuple(map(_part, result.content)) or (_text(json.dumps(result.structured_content)),)
        return ToolResult(call_id=call.id, content=content, is_error=result.is_error)


class _Server:
    """One MCP server's process and session. The session has its own asyncio task, as it must end where it began."""

    client: Client

    def __init__(self, name: str, command: Command, assignment: Assignment) -> None:
        self.name = name
        self.tools: list[types.Tool] = []
        self._command, self._sandbox = command, assignment.sandbox
        self._stderr = BothEnds(2000)
        self._is_ready = asyncio.Event()
        self._running: tuple[Process, asyncio.Task[None]] | None = None

    async def start(self) -> None:
        writer, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)

        def on_message(message: Json) -> None:
            with suppress(ValidationError, anyio.ClosedResourceError, anyio.BrokenResourceError):
                writer.send_nowait(SessionMessage(types.jsonrpc_message_adapter.validate_python(message)))

        process = await self._sandbox.start(self._command, JsonLines(on_message).write, self._stderr.write)
        session = asyncio.create_task(self._serve(process, _transport(process, incoming, writer)))
        self._running, ready = (process, session), asyncio.create_task(self._is_ready.wait())
        # A failure after the start shows in the calls that follow it.
        session.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            await asyncio.wait([session, ready], timeout=_SECONDS_TO_START, return_when=asyncio.FIRST_COMPLETED)
        finally:
            ready.cancel()
        if not self._is_ready.is_set():
            cause = _first_error(session.exception()) if session.done() else f"no answer in {_SECONDS_TO_START} s"
            said = self._stderr.value().decode(errors="replace").strip()
            raise Fault(f"the MCP server {self.name} did not start ({cause}). {said}".strip(), retry=False)

    async def close(self) -> None:
        if self._running:
            process, session = self._running
            await process.kill()
            await asyncio.wait([session])

    async def _serve(self, process: Process, transport: Any) -> None:
        # The handshake is the one that the agent CLIs use, so a server that works here works with them.
        async with Client(transport, mode="legacy", validate_tool_results=False) as self.client:
            cursor = None
            while self.client.server_capabilities.tools is not None:
                page = await self.client.list_tools(cursor=cursor)
                self.tools += page.tools
                if not (cursor := page.next_cursor):
                    break
            self._is_ready.set()
            await process.wait()


@asynccontextmanager
async def _transport(
    process: Process,
    incoming: MemoryObjectReceiveStream[SessionMessage | Exception],
    writer: MemoryObjectSendStream[SessionMessage | Exception],
) -> AsyncIterator[_Streams]:
    """Join a session to a process in the sandbox. The library's own transport would start it on the host."""
    outgoing, reader = anyio.create_memory_object_stream[SessionMessage]()

    async def send() -> None:
        with reader:
            async for item in reader:
                await process.send(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def watch() -> None:
        with writer:
            await process.wait()

    async with anyio.create_task_group() as tasks, incoming, outgoing:
        tasks.start_soon(send)
        tasks.start_soon(watch)
        yield incoming, outgoing
        tasks.cancel_scope.cancel()


def _offered_name(server: str, tool: str) -> str:
    """Name a tool as Claude Code does. Providers limit a name's length and characters."""
    name = f"mcp__{server}__{tool}"
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return plain if len(plain) <= _MAX_NAME else f"{plain[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _part(block: types.ContentBlock) -> Text | Image:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return _text(text)
        case types.ImageContent():
            return Image(url=f"data:{block.mime_type};base64,{block.data}")
        case types.ResourceLink():
            return _text(f"{block.name}: {block.uri}")
    return _text(f"[Content of the type {block.type}, which cannot be shown.]")


def _text(text: str) -> Text:
    return Text(text=storable(clip(text, _MAX_RESULT_CHARACTERS)))


def _failure(call: ToolCall, cause: str) -> ToolResult:
    return ToolResult(call_id=call.id, content=(_text(f"Error: {cause}"),), is_error=True)


def _first_error(error: BaseException | None) -> BaseException | None:
    return _first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
