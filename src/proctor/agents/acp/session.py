"""One step of an ACP agent: starting it, opening or resuming its session, and one prompt."""

import asyncio
import json
import logging
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, cast

import acp
from acp import RequestError, schema
from acp.core import ClientSideConnection
from pydantic import ValidationError

from proctor.agents.acp.client import CAPABILITIES, SandboxClient
from proctor.agents.base import Assignment
from proctor.agents.clis.base import as_text
from proctor.agents.processes import JsonLines, Running, logged
from proctor.core.errors import Fault
from proctor.core.journal import CAVEAT
from proctor.core.records import Stop
from proctor.core.text import clip, storable
from proctor.core.values import Json
from proctor.core.version import VERSION
from proctor.sandboxes.base import Command, Process

_STOPS = {"end_turn": "finished", "max_tokens": "output_limit", "max_turn_requests": "turn_limit", "refusal": "refused"}
_FAILURES = (RequestError, ConnectionError, ValidationError)
_AUTH_REQUIRED = RequestError.auth_required().code
_SECONDS_TO_CANCEL = 1
_SECONDS_TO_EXIT = 2

# What the library logs about an agent's mistakes would otherwise reach the user's terminal.
logging.getLogger("acp").addHandler(logging.NullHandler())


class Session:
    def __init__(
        self,
        assignment: Assignment,
        command: Command,
        servers: Mapping[str, Command],
        *,
        auth_method: str | None,
        start_timeout: float,
    ) -> None:
        self.id: str | None = None
        self._assignment, self._command = assignment, command
        self._auth_method, self._start_timeout = auth_method, start_timeout
        self._client = SandboxClient(assignment.sandbox)
        self._servers: list[Any] = [
            schema.McpServerStdio(name=name, command=server.argv[0], args=list(server.argv[1:]), env=[])
            for name, server in servers.items()
        ]

    async def run(self, earlier: str | None) -> Stop:
        """Start the agent, send it the prompt, and return why it stopped.

        `earlier` is the id of the previous step's session. Raises `Fault` if no session opens.
        """
        incoming: asyncio.Queue[Json | None] = asyncio.Queue()
        async with logged(self._assignment, self._command, JsonLines(incoming.put_nowait).write) as running:
            transport = _Transport(running.process, incoming)
            async with acp.connect_to_agent(cast(acp.Client, self._client), transport) as agent:
                self.id = await self._start(agent, running, earlier)
                stop = await self._prompt(agent, running, self.id)
            # It may save its conversation as it exits.
            running.process.close_stdin()
            await running.until(asyncio.sleep(_SECONDS_TO_EXIT))
        return stop

    async def _start(self, agent: ClientSideConnection, running: Running, earlier: str | None) -> str:
        stage = "does not speak ACP"
        try:
            async with asyncio.timeout(self._start_timeout):
                proctor = schema.Implementation(name="proctor", version=VERSION)
                offer = await agent.initialize(acp.PROTOCOL_VERSION, CAPABILITIES, proctor)
                if offer.protocol_version != acp.PROTOCOL_VERSION:
                    theirs = f"version {offer.protocol_version} of ACP"
                    raise Fault(
                        f"the agent speaks {theirs}, but Proctor speaks version {acp.PROTOCOL_VERSION}. "
                        "Use a release of the agent that supports it",
                        retry=False,
                    )
                stage = "opened no ACP session"
                return await self._open(agent, offer, earlier)
        except asyncio.CancelledError:
            text = "the command had opened no ACP session when its time ran out"
            self._assignment.gateway.halt(Fault(text, stop_reason="timeout"))
            raise
        except TimeoutError:
            cause = f"no answer within the start_timeout of {self._start_timeout:g} s"
        except _FAILURES as error:
            cause = await _explained(error, running)
        fix = "Check that the command includes the agent's flag for ACP mode, and that its files are mounted"
        raise Fault(f"the command {stage} ({cause}). {fix}", retry=False)

    async def _open(self, agent: ClientSideConnection, offer: schema.InitializeResponse, earlier: str | None) -> str:
        if self._assignment.tries > 1 and not _resumer(agent, offer):
            raise Fault("the ACP agent cannot resume a session, which a further try needs. Add --tries 1", retry=False)
        if self._auth_method:
            await agent.authenticate(self._auth_method)
        if self._assignment.continues:
            if earlier and await self._resume(agent, offer, earlier):
                return earlier
            text = "The ACP agent could not resume its session, so it began a new one."
            self._assignment.gateway.note(CAVEAT, {"text": text})
        folder = self._assignment.sandbox.workspace.path
        try:
            return (await agent.new_session(folder, mcp_servers=self._servers)).session_id
        except RequestError as error:
            if error.code != _AUTH_REQUIRED or self._auth_method:
                raise
        await agent.authenticate(_key_method(offer))
        return (await agent.new_session(folder, mcp_servers=self._servers)).session_id

    async def _resume(self, agent: ClientSideConnection, offer: schema.InitializeResponse, earlier: str) -> bool:
        if not (resume := _resumer(agent, offer)):
            return False
        for is_logged_in in (bool(self._auth_method), True):
            try:
                await resume(session_id=earlier, cwd=self._assignment.sandbox.workspace.path, mcp_servers=self._servers)
                return True
            except RequestError as error:
                if error.code != _AUTH_REQUIRED or is_logged_in:
                    break
                await agent.authenticate(_key_method(offer))
        return False

    async def _prompt(self, agent: ClientSideConnection, running: Running, session: str) -> Stop:
        text = schema.TextContentBlock(type="text", text=as_text(self._assignment.prompt))
        turn = asyncio.create_task(agent.prompt(session, [text]))
        try:
            reason = (await asyncio.shield(turn)).stop_reason
        except _FAILURES as error:
            return Stop(reason="crashed", detail=await _explained(error, running))
        except asyncio.CancelledError:
            self._client.is_cancelled = True
            with suppress(TimeoutError, *_FAILURES):
                async with asyncio.timeout(_SECONDS_TO_CANCEL):
                    await agent.cancel(session)
                    await turn
            raise
        finally:
            turn.cancel()
        return (
            Stop(reason=_STOPS[reason])
            if reason in _STOPS
            else Stop(reason="crashed", detail="the agent cancelled its turn")
        )


class _Transport:
    """Carries messages to and from a process in the sandbox. The library's own would start it on the host."""

    def __init__(self, process: Process, incoming: asyncio.Queue[Json | None]) -> None:
        self._process, self._incoming = process, incoming
        self._sending = asyncio.Lock()
        self._exit = asyncio.create_task(process.wait())
        self._exit.add_done_callback(lambda _: incoming.put_nowait(None))

    async def send(self, message: Json) -> None:
        async with self._sending:
            await self._process.send(json.dumps(message, default=str).encode() + b"\n")

    async def receive(self) -> Json | None:
        return await self._incoming.get()

    async def close(self) -> None:
        self._exit.cancel()
        await asyncio.gather(self._exit, return_exceptions=True)


def _resumer(agent: ClientSideConnection, offer: schema.InitializeResponse) -> Callable[..., Awaitable[object]] | None:
    """Return the ACP request that resumes a session, if the agent supports one."""
    able = offer.agent_capabilities or schema.AgentCapabilities()
    if able.session_capabilities and able.session_capabilities.resume:
        return agent.resume_session
    return agent.load_session if able.load_session else None


def _key_method(offer: schema.InitializeResponse) -> str:
    """Return the login method that takes an API key from the environment, since no other works unattended."""
    methods = [method.id for method in offer.auth_methods or ()]
    with_key = [method for method in methods if re.search(r"(?i)api.?key", method)]
    if not with_key and len(methods) != 1:
        raise Fault(
            f"the agent requires a login. Set auth_method to one of: {', '.join(methods) or 'none'}", retry=False
        )
    return (with_key or methods)[0]


async def _explained(error: Exception, running: Running) -> str:
    if isinstance(error, RequestError):
        said = f"{error} {json.dumps(error.data)}" if error.data else str(error)
        return storable(clip(said, 1000))
    if isinstance(error, ValidationError):
        return f"its answer is not a valid {error.title}"
    with suppress(TimeoutError):
        return (await asyncio.wait_for(running.finish(), _SECONDS_TO_EXIT)).detail or "it exited without an answer"
    return "what it sent is not JSON-RPC"
