"""A variant's tools: finding them by name, and running a model's calls."""

import hashlib
import inspect
import pkgutil
import sys
import types
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import cast

from pydantic import ValidationError

from proctor.agents.tools.base import Tool, ToolError
from proctor.agents.tools.context import ToolContext, ToolSettings
from proctor.core.conversation import Text, ToolCall, ToolResult
from proctor.core.errors import BadInput, WorkspaceError
from proctor.core.profile import Profile
from proctor.core.text import storable
from proctor.core.userfiles import read_text, unknown
from proctor.sandboxes.base import Sandbox

_MODULES = {"read": "browse", "ls": "browse"} | {
    name: name for name in ("grep", "write", "bash", "replace", "patch", "hashline", "batch", "apply_patch")
}


class Toolbox:
    def __init__(
        self, names: Sequence[str], files: Sequence[Path], settings: ToolSettings, extra: Sequence[Tool] = ()
    ) -> None:
        """Load the named tools. `extra` tools are always offered, unless a user's file defines one of the same name."""
        own = (tool for path in files for tool in _tools_in(path, read_text(path)))
        added = {tool.name: tool for tool in (*extra, *own)}
        names = [*names, *(tool.name for tool in extra)]
        for name in names:
            if name not in added and name not in _MODULES:
                raise BadInput(unknown("tool", name, {*_MODULES, *added}))
        self._tools = {name: added.get(name) or _built_in(name) for name in names}
        self._settings = settings
        self._styles = {tool.profile.style for tool in self._tools.values()}
        self.specs = tuple(
            tool.spec if settings.write_guards or name in added else tool.spec_without("force")
            for name, tool in self._tools.items()
        )
        self.starts_processes = any(tool.runs_commands for tool in self._tools.values())
        # Results carry a flag, so a file that begins with "Error:" is no failure.
        profiles = {name: tool.profile for name, tool in self._tools.items()}
        self.profile = Profile(tools=profiles, error_pattern=None)

    async def call(self, call: ToolCall, sandbox: Sandbox) -> ToolResult:
        try:
            text, failed = await self._run(call, sandbox), False
        except (ToolError, WorkspaceError) as error:
            text, failed = f"Error: {error}", True
        return ToolResult(call_id=call.id, content=(Text(text=storable(text)),), is_error=failed)

    async def _run(self, call: ToolCall, sandbox: Sandbox) -> str:
        tool, given = self._tools.get(call.name), call.parsed()
        if tool is None:
            raise ToolError(f"there is no tool {call.name!r}. The tools are: {', '.join(self._tools)}.")
        if given is None:
            raise ToolError("the arguments are not a valid JSON object. Send the call again.")
        try:
            arguments = tool.validate(given)
        except ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in error.errors()[:10])
            names = next(spec.parameters["properties"] for spec in self.specs if spec.name == tool.name)
            raise ToolError(f"{problems}. {tool.name} takes: {', '.join(cast(Iterable[str], names))}.") from None
        anchors, numbers = "hashline" in self._styles, "lines" in self._styles
        context = ToolContext(sandbox, self._settings, anchors=anchors, numbers=numbers, may_run=tool.runs_commands)
        try:
            result = tool.function(context, **dict(arguments))
            text = await result if inspect.isawaitable(result) else result
        except UnicodeEncodeError:
            raise ToolError("the text holds half of a surrogate pair, which no file can.") from None
        await context.commit()
        return str(text)


def _built_in(name: str) -> Tool:
    tool: Tool = pkgutil.resolve_name(f"{__package__}.{_MODULES[name]}:{name}")
    return tool


@cache
def _tools_in(path: Path, source: str) -> list[Tool]:
    module = types.ModuleType(f"proctor_tools_{hashlib.sha256(source.encode()).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
        tools = [value for value in vars(module).values() if isinstance(value, Tool) and value.spec]
    except Exception as error:
        raise BadInput(f"{path}: cannot be loaded as tools: {type(error).__name__}: {error}") from error
    if not tools:
        raise BadInput(f"{path}: defines no tool. Mark a function with @tool(...) from proctor.agents.tools.")
    return tools
