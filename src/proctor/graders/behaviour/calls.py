"""Reading a tool call and its result, whichever agent made it."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from proctor.core.profile import Profile, ToolProfile
from proctor.core.transcript import ToolUse

_EXITED = re.compile(r"(?i)\bexit(ed with)?[ _](code|status)\b|\breturncode\b|\btimed out\b|\bwas ended after\b")
_REFUSED = re.compile(
    r"(?i)tool_use_error|\b(denied|rejected|refused|blocked|not (allowed|permitted|available|registered)|unsupported"
    r"|(unknown|no( such)?|unavailable) tool|tool \S+ not found|invalid|validation failed|failed to parse|is required"
    r"|required property|(must|should) be)\b"
)
_NESTED_CALL = re.compile(r"\btools\.(\w+)\(")
_STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`(?:[^`\\]|\\.)*`"""
_PROPERTY = re.compile(rf"""\s*[{{,]\s*['"]?(\w+)['"]?\s*:\s*(?:({_STRING})(?=\s*[,}}])|[^,}}]*)""", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


@dataclass(frozen=True)
class Invocation:
    """A tool call, with its arguments parsed and its result in plain text."""

    name: str
    arguments: dict[str, Any]
    tool: ToolProfile | None
    """The tool's profile, or None if the agent's profile does not list it."""
    turn: int
    output: str | None
    """The result's text, or None if no later request showed it."""
    failed: bool
    refused: bool
    """Whether the agent's program rejected the call, so that it never ran."""
    has_exited: bool
    """Whether its result names an exit status or a timeout."""

    @property
    def may_not_have_started(self) -> bool:
        """Whether it failed, and its result names neither an exit status nor a refusal."""
        return self.failed and not self.has_exited

    def texts(self, *names: str) -> list[str]:
        """Return the strings in the named arguments. The tool's own name for each argument is tried too."""
        keys = dict.fromkeys([*(self.tool.argument(name) for name in names if self.tool), *names])
        values = (self.arguments.get(key) for key in keys)
        items = (item for value in values for item in (value if isinstance(value, list) else [value]))
        return [item for item in items if isinstance(item, str)]

    @property
    def command(self) -> str | None:
        """The shell line in its arguments, if they have one."""
        own = self.tool.argument("command") if self.tool else "command"
        found = next((self.arguments[key] for key in (own, "command", "cmd") if key in self.arguments), None)
        return shlex.join(map(str, found)) if isinstance(found, list) else found if isinstance(found, str) else None


def invocations(use: ToolUse, profile: Profile) -> Iterator[Invocation]:
    """Yield a tool use as an invocation or, if it is a script that calls other tools, one for each inner call."""
    name, arguments = use.call.name, use.call.parsed()
    output = _plain(use.result.text) if use.result else None
    failed = bool(use.result and profile.failed(use.result))
    said = use.result.text if use.result else ""
    exited = bool(_EXITED.search(said))
    refused = failed and not exited and bool(_REFUSED.search(said[:300]))
    script = str((arguments or {}).get("input", "")) if profile.tool(name).argument("command") == "input" else ""
    if nested := list(_nested_calls(script)) or list(_device_calls(name, arguments or {})):
        for inner, given in nested:
            yield Invocation(inner, given, profile.tools.get(inner), use.turn, output, failed, False, exited)
    else:
        refused |= arguments is None
        yield Invocation(name, arguments or {}, profile.tools.get(name), use.turn, output, failed, refused, exited)


def _plain(text: str) -> str:
    """Unwrap a result that is a JSON object, as those of Gemini CLI and mini-swe-agent are."""
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith("{") and isinstance(fields := json.loads(text), dict):
            return "\n".join(value for value in fields.values() if isinstance(value, str)) or text
    return text


def _nested_calls(script: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the calls in JavaScript, with those of their arguments that are plain strings."""
    for call in _NESTED_CALL.finditer(script):
        arguments, at = {}, call.end()
        if text := re.compile(rf"\s*({_STRING})", re.DOTALL).match(script, at):
            arguments["input"] = _unquoted(text[1])
        while found := _PROPERTY.match(script, at):
            if found[2] and not (found[2].startswith("`") and re.search(r"(?<!\\)\$\{", found[2])):
                arguments[found[1]] = _unquoted(found[2])
            at = found.end()
        yield call[1], arguments


def _device_calls(name: str, arguments: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the call that oh-my-pi makes when JSON is written to `xd://TOOL`, as for every MCP tool."""
    path = str(arguments.get("path"))
    if name == "write" and path.startswith("xd://"):
        with suppress(ValueError, RecursionError):
            if isinstance(given := json.loads(str(arguments.get("content"))), dict):
                yield path.removeprefix("xd://"), given


def _unquoted(literal: str) -> str:
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), literal[1:-1], flags=re.DOTALL)
