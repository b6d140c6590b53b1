"""The line protocol of pi and oh-my-pi."""

import asyncio
import json
import re
from contextlib import suppress

from proctor.agents.base import Assignment
from proctor.agents.clis.base import Cli, LaunchContext
from proctor.agents.processes import JsonLines, Running, logged
from proctor.core.records import Stop
from proctor.core.values import Json
from proctor.sandboxes.base import Command

_APIS = {"anthropic": ("anthropic-messages", ""), "gemini": ("google-generative-ai", "/v1beta")}
_WAITS = {"auto_retry_start", "auto_compaction_start", "compaction_start"}
_WAITS_ENDED = {"auto_retry_end", "auto_compaction_end", "compaction_end"}
_QUIET_SECONDS = 0.5
_SECONDS_FOR_SERVERS = 30
_POLL_SECONDS = 0.2


class RpcCli(Cli):
    def models(self, context: LaunchContext) -> Json:
        """Return the CLI's provider settings, which point at the gateway and use the model's own protocol."""
        model = self.variant.model
        assert model
        api, path = _APIS.get(model.provider, ("openai-completions", "/v1"))
        entry: Json = {"id": self.model_name, "reasoning": self.thinking is not None}
        if model.max_output_tokens:
            entry["maxTokens"] = model.max_output_tokens
        provider = {"baseUrl": context.endpoint.url + path, "api": api, "apiKey": context.endpoint.token}
        return {"providers": {"proctor": provider | {"models": [entry]}}}

    def awaited_mcp_tools(self, assignment: Assignment) -> int:
        """Return how many MCP tools to wait for before the prompt, for a CLI that does not wait for them itself."""
        return 0

    async def converse(self, assignment: Assignment, command: Command, stdin: str) -> Stop:
        prompt = _Prompt()
        async with logged(assignment, command, JsonLines(prompt.on_event).write) as running:
            await running.until(prompt.send_and_wait(running, stdin, self.awaited_mcp_tools(assignment)))
            if not prompt.over.is_set():
                stop = await running.finish()
                return Stop(reason="crashed", detail=stop.detail or "it exited in the middle of the prompt")
            await running.finish()
        return Stop(reason="crashed", detail=prompt.error) if prompt.error else Stop()


class _Prompt:
    """Sends one prompt and tracks when it is done. A retry or a compaction may still follow `agent_end`."""

    def __init__(self) -> None:
        self.over = asyncio.Event()
        self.error: str | None = None
        self._answered = asyncio.Event()
        self._reloaded = asyncio.Event()
        self._state: object = None
        self._turning = True

    async def send_and_wait(self, running: Running, message: str, mcp_tools: int) -> None:
        if mcp_tools:
            await self._await_tools(running, mcp_tools)
        await running.process.send(json.dumps({"id": "prompt", "type": "prompt", "message": message}).encode() + b"\n")
        while True:
            await self.over.wait()
            # Older versions announce a retry only after the end. The reply to a later command follows that.
            await asyncio.sleep(_QUIET_SECONDS if self.error else 0)
            await self._ask_for_state(running)
            if self.over.is_set():
                return

    async def _await_tools(self, running: Running, count: int) -> None:
        """Wait until the CLI lists this many MCP tools. A tool that never appears is noted in the trial's caveats."""

        async def has_all() -> bool:
            await self._ask_for_state(running)
            return len(set(re.findall(r"mcp__\w+", json.dumps(self._state)))) >= count

        if await has_all():
            return
        # It loses the tools of a server that answers while it is still starting.
        await running.process.send(b'{"id":"reload","type":"prompt","message":"/mcp reload"}\n')
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_SERVERS):
                await self._reloaded.wait()
                while not await has_all():
                    await asyncio.sleep(_POLL_SECONDS)

    async def _ask_for_state(self, running: Running) -> None:
        self._answered.clear()
        await running.process.send(b'{"id":"state","type":"get_state"}\n')
        await self._answered.wait()

    def on_event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "response" and event.get("id") == "state":
            self._state = event.get("data")
            self._answered.set()
        elif kind == "response" and event.get("id") == "reload":
            self._reloaded.set()
        elif kind == "response" and not event.get("success"):
            self.error = str(event.get("error"))
            self.over.set()
        elif kind == "message_end" and (message := event.get("message", {})).get("role") == "assistant":
            self.error = str(message.get("errorMessage")) if message.get("stopReason") == "error" else None
        elif kind in ("agent_start", "turn_start"):
            self._turning = True
            self.over.clear()
        elif kind in _WAITS:
            self.over.clear()
        elif kind in ("agent_end", "agent_settled"):
            self._turning = False
            if not event.get("willRetry") and event.get("isTerminal") is not False:
                self.over.set()
        elif kind in _WAITS_ENDED and not (self._turning or event.get("willRetry")):
            self.over.set()
