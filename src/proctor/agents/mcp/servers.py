"""A variant's MCP servers in a sandbox: their files, and the commands that start them."""

import importlib
import json
import os
import shlex
import shutil
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from proctor.agents import programs
from proctor.agents.base import Assignment
from proctor.agents.programs import Program
from proctor.core.customizations import McpServer, RemoteServer
from proctor.core.errors import BadInput
from proctor.core.extras import needs_extra
from proctor.core.task import HOST_VARIABLE_IN_TEXT, Install
from proctor.core.trees import Blob
from proctor.core.variant import Variant
from proctor.sandboxes.base import Command, Mount, Sandbox
from proctor.sandboxes.workspace import install

if TYPE_CHECKING:
    from proctor.agents.mcp.client import McpTools

_FOLDER = ".proctor/mcp"
_BRIDGE = Path(__file__).with_name("bridge.py")


def require_library() -> None:
    """Import the MCP client, or raise `BadInput`. The import is slow, so it happens while no trial's clock runs."""
    try:
        importlib.import_module("proctor.agents.mcp.client")
    except ImportError:
        raise BadInput(needs_extra("mcp_servers", "mcp")) from None


def mounts(variant: Variant, *, in_container: bool) -> tuple[Mount, ...]:
    """Return the mounts that the variant's MCP servers need in order to start."""
    found: list[Mount] = []
    for server in variant.mcp_servers.values():
        found += _program(server, in_container=in_container).mounts
        for path in map(Path, server.command):
            if path.is_absolute() and "node_modules" in path.parts and path.exists():
                found += programs.package_mounts(path)
    return tuple(dict.fromkeys(found))


async def install_files(variant: Variant, sandbox: Sandbox) -> None:
    for name, server in variant.mcp_servers.items():
        files = (Install(source=tree, target=f"~/{_FOLDER}/{name}/{path}") for path, tree in server.files.items())
        await install(files, sandbox.workspace, sandbox.home)
        await sandbox.home.write_many([(f"{_FOLDER}/{name}.sh", Blob(os.fsencode(_script(name, server, sandbox))))])


def commands(variant: Variant, sandbox: Sandbox) -> dict[str, Command]:
    """Return the command of each server, as the sandbox sees it."""
    return {name: Command(("/bin/sh", f"{sandbox.home.path}/{_FOLDER}/{name}.sh")) for name in variant.mcp_servers}


async def connect(variant: Variant, assignment: Assignment) -> "McpTools":
    """Start the servers, and return their tools. Raises `Fault` for one that does not start."""
    from proctor.agents.mcp.client import McpTools

    tools = McpTools(assignment, commands(variant, assignment.sandbox))
    await tools.start()
    return tools


async def try_out(variant: Variant, assignment: Assignment) -> None:
    """Start and stop the servers before the first step, since an agent that starts them would hide a broken one."""
    if variant.mcp_servers and not assignment.step:
        await (await connect(variant, assignment)).close()


def _script(name: str, server: McpServer, sandbox: Sandbox) -> str:
    """Return a shell script that starts a server. Agents differ in how they expand `$` and `!` in their settings."""
    folder, variables = f"{sandbox.home.path}/{_FOLDER}/{name}", server.variables
    words = [f"{folder}/{word}" if n in server.file_words else word for n, word in enumerate(server.command)]
    start = _program(server, in_container=sandbox.runs_images).argv or words[:1]
    if server.remote:
        start, variables = (*start, "-c", _BRIDGE.read_text()), {"MCP_SERVER": _settings(server.remote, sandbox)}
    exports = "".join(f"export {key}={shlex.quote(value)}\n" for key, value in variables.items())
    return f"{exports}exec {shlex.join([*map(str, start), *words[1:]])}\n"


def _settings(remote: RemoteServer, sandbox: Sandbox) -> str:
    """Return the bridge's settings, with the values of the variables that the headers name."""
    host = sandbox.spec.allowed_host_variables()
    fill = partial(HOST_VARIABLE_IN_TEXT.sub, lambda named: host.get(named[1], named[2] or ""))
    return json.dumps(remote.model_dump() | {"headers": {name: fill(text) for name, text in remote.headers.items()}})


def _program(server: McpServer, *, in_container: bool) -> Program:
    """Find the program as the user's shell would, so that it has its libraries. A container has its own."""
    if server.remote:
        return programs.own_python(in_container=in_container)
    found = None if in_container or 0 in server.file_words else shutil.which(server.command[0])
    return programs.from_installed(Path(found).absolute()) if found else Program((), ())
