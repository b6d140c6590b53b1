"""Answers an ACP agent's requests for permissions, files and terminals, all inside the sandbox."""

import asyncio
from contextlib import suppress
from itertools import count
from typing import Any

from acp import RequestError, schema

from proctor.core.diffs import split_lines
from proctor.sandboxes.base import Command, Finished, Process, Sandbox
from proctor.sandboxes.workspace import MAX_FILE_BYTES

CAPABILITIES = schema.ClientCapabilities(
    fs=schema.FileSystemCapabilities(read_text_file=True, write_text_file=True), terminal=True
)
_MAX_OUTPUT_BYTES = 1 << 20
_MISSING = 44
_READ = f'[ -e "$0" ] || exit {_MISSING}; exec cat -- "$0"'
_WRITE = 'mkdir -p -- "$(dirname -- "$0")" && exec cat >"$0"'
_IN_FOLDER = 'cd -- "$0" && exec "$@"'


class SandboxClient:
    """The ACP client. Its methods and their arguments have the names that the ACP library calls."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.is_cancelled = False
        """Whether the agent has reached a limit. Its further requests are then refused."""
        self._sandbox = sandbox
        self._terminals: dict[str, _Terminal] = {}
        self._numbers = count(1)

    async def session_update(self, **_: Any) -> None:
        """Ignore a progress update, since the gateway records the conversation and stdout.log has the updates."""

    async def request_permission(
        self, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        # Allowing for always may change the agent's mode.
        allowing = [option for kind in ("allow_once", "allow_always") for option in options if option.kind == kind]
        if self.is_cancelled or not allowing:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        chosen = schema.AllowedOutcome(outcome="selected", option_id=allowing[0].option_id)
        return schema.RequestPermissionResponse(outcome=chosen)

    async def read_text_file(
        self, path: str, line: int | None = None, limit: int | None = None, **_: Any
    ) -> schema.ReadTextFileResponse:
        read = await self._on_file(_READ, path)
        if read.cut:
            raise RequestError.invalid_params({"details": f"{path} is over {MAX_FILE_BYTES >> 20} MiB"})
        lines = split_lines(read.stdout.decode(errors="replace"))[max((line or 1) - 1, 0) :]
        return schema.ReadTextFileResponse(content="".join(lines[:limit]))

    async def write_text_file(self, path: str, content: str, **_: Any) -> schema.WriteTextFileResponse:
        await self._on_file(_WRITE, path, content.encode(errors="replace"))
        return schema.WriteTextFileResponse()

    async def create_terminal(
        self,
        command: str,
        args: list[str] | None = None,
        env: list[schema.EnvVariable] | None = None,
        cwd: str | None = None,
        output_byte_limit: int | None = None,
        **_: Any,
    ) -> schema.CreateTerminalResponse:
        self._refuse_if_cancelled()
        # Without arguments, agents send a whole shell line as the command.
        words = [command, *args] if args else Command.bash(command).argv
        variables = {variable.name: variable.value for variable in env or ()}
        terminal = _Terminal(_MAX_OUTPUT_BYTES if output_byte_limit is None else output_byte_limit)
        terminal.process = await self._sandbox.start(
            Command(("sh", "-c", _IN_FOLDER, cwd or ".", *words), variables), terminal.write
        )
        terminal.process.close_stdin()
        self._terminals[name := f"terminal-{next(self._numbers)}"] = terminal
        return schema.CreateTerminalResponse(terminal_id=name)

    async def terminal_output(self, terminal_id: str, **_: Any) -> schema.TerminalOutputResponse:
        terminal, status = self._terminal(terminal_id), None
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                status = schema.TerminalExitStatus(exit_code=await terminal.process.wait())
        return schema.TerminalOutputResponse(output=terminal.text, truncated=terminal.is_cut, exit_status=status)

    async def wait_for_terminal_exit(self, terminal_id: str, **_: Any) -> schema.WaitForTerminalExitResponse:
        return schema.WaitForTerminalExitResponse(exit_code=await self._terminal(terminal_id).process.wait())

    async def kill_terminal(self, terminal_id: str, **_: Any) -> None:
        await self._terminal(terminal_id).process.kill()

    async def release_terminal(self, terminal_id: str, **_: Any) -> None:
        await self.kill_terminal(terminal_id)
        self._terminals.pop(terminal_id, None)

    async def _on_file(self, script: str, path: str, stdin: bytes = b"") -> Finished:
        """Read or write a file with a shell script, so that the agent has the same access as its own processes."""
        self._refuse_if_cancelled()
        finished = await self._sandbox.run(Command(("sh", "-c", script, path)), stdin=stdin, limit=MAX_FILE_BYTES)
        if finished.exit_code == _MISSING:
            raise RequestError.resource_not_found(path)
        if finished.exit_code:
            raise RequestError.internal_error({"details": finished.stderr.decode(errors="replace").strip()})
        return finished

    def _terminal(self, name: str) -> "_Terminal":
        if name not in self._terminals:
            raise RequestError.resource_not_found(name)
        return self._terminals[name]

    def _refuse_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise RequestError.request_cancelled()


class _Terminal:
    """A command, and the end of its output."""

    process: Process

    def __init__(self, limit: int) -> None:
        self.is_cut = False
        self._limit = min(limit, MAX_FILE_BYTES)
        self._output = bytearray()

    def write(self, data: bytes) -> None:
        self._output += data
        if (excess := len(self._output) - self._limit) > 0:
            del self._output[:excess]
            self.is_cut = True

    @property
    def text(self) -> str:
        text = self._output.decode(errors="replace")
        # The cut may have split a character.
        return text.lstrip("\ufffd") if self.is_cut else text
