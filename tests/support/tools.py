"""Calling the built-in agent's tools on a real folder, as a model's calls do."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

from proctor.agents.tools import Toolbox
from proctor.agents.tools.context import ToolSettings
from proctor.core.conversation import ToolCall
from proctor.sandboxes.folder import Folder

from support.suites import write_files

EDIT_TOOLS = ("replace", "patch", "hashline", "batch", "apply_patch", "write")


class Bench:
    def __init__(self, folder, files, tools=EDIT_TOOLS, **settings):
        self.folder = write_files(Path(folder), files)
        self.toolbox = Toolbox(["read", "ls", "grep", *tools], (), ToolSettings(**settings))

    def files(self):
        paths = (path for path in self.folder.rglob("*") if path.is_file())
        return {path.relative_to(self.folder).as_posix(): path.read_bytes() for path in paths}

    def text(self, name="f"):
        return (self.folder / name).read_bytes().decode()

    def call(self, name, **arguments):
        """Also checks that a failed call wrote nothing."""
        before = self.files()
        sandbox = SimpleNamespace(workspace=Folder(self.folder, "/workspace"))
        result = asyncio.run(self.toolbox.call(ToolCall(id="1", name=name, arguments=json.dumps(arguments)), sandbox))
        assert not result.is_error or self.files() == before
        return result

    def ok(self, name, **arguments):
        result = self.call(name, **arguments)
        assert not result.is_error, result.text
        return result.text

    def error(self, name, **arguments):
        result = self.call(name, **arguments)
        assert result.is_error and result.text.startswith("Error:"), result.text
        return result.text

    def anchors(self, name="f"):
        """Indexed by line number."""
        return [None, *(row.partition("|")[0] for row in self.ok("read", path=name).splitlines())]
