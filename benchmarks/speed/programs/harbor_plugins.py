"""A bubblewrap environment and a three-request agent for Harbor, each as light as its interface allows."""

import asyncio
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

from harbor.agents.base import BaseAgent
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities
from isolation import BUBBLEWRAP
from openai import AsyncOpenAI

_PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
_BASH = {"type": "function", "function": {"name": "bash", "description": "Run a command.", "parameters": _PARAMETERS}}


class Bubblewrap(BaseEnvironment):
    """Each command gets a new bubblewrap over the trial's folders. Logs are mounted, so Harbor downloads none."""

    @staticmethod
    def type() -> str:
        return "bubblewrap"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(mounted=True, disable_internet=True)

    def _validate_definition(self) -> None:
        """Any environment/ folder will do."""

    async def start(self, force_build: bool) -> None:
        self._root = Path(tempfile.mkdtemp())
        shutil.copytree(self.environment_dir, self._root / "app")
        (self._root / "tests").mkdir()
        self._binds = {"/app": str(self._root / "app"), "/tests": str(self._root / "tests")}
        for mount in self._mounts:
            Path(mount["source"]).mkdir(parents=True, exist_ok=True)
            self._binds[mount["target"]] = mount["source"]

    async def stop(self, delete: bool) -> None:
        shutil.rmtree(self._root)

    def _on_host(self, path: str) -> Path:
        target = next(target for target in self._binds if Path(path).is_relative_to(target))
        return self._binds[target] / Path(path).relative_to(target)

    async def upload_file(self, source_path, target_path) -> None:
        shutil.copy(source_path, self._on_host(target_path))

    async def upload_dir(self, source_dir, target_dir) -> None:
        shutil.copytree(source_dir, self._on_host(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path) -> None:
        shutil.copy(self._on_host(source_path), target_path)

    async def download_dir(self, source_dir, target_dir) -> None:
        shutil.copytree(self._on_host(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None) -> ExecResult:
        binds = [word for target, source in self._binds.items() for word in ("--bind", source, target)]
        process = await asyncio.create_subprocess_exec(
            *(*BUBBLEWRAP, *binds, "--chdir", cwd or "/app", "bash", "-c", command),
            env={"PATH": "/usr/local/bin:/usr/bin:/bin"} | (env or {}),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        stdout, stderr = await asyncio.wait_for(process.communicate(), timeout_sec)
        return ExecResult(stdout=stdout.decode(), stderr=stderr.decode(), return_code=process.returncode)


@cache
def _client() -> AsyncOpenAI:
    return AsyncOpenAI()


class Loop(BaseAgent):
    @staticmethod
    def name() -> str:
        return "loop"

    def version(self) -> str:
        return "1"

    async def setup(self, environment) -> None:
        """It has nothing to install."""

    async def run(self, instruction, environment, context) -> None:
        messages = [{"role": "user", "content": instruction}]
        while True:
            reply = await _client().chat.completions.create(model="loop", messages=messages, tools=[_BASH])
            message = reply.choices[0].message
            messages.append(message.model_dump(exclude_none=True))
            if not message.tool_calls:
                break
            for call in message.tool_calls:
                result = await environment.exec(json.loads(call.function.arguments)["command"])
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result.stdout})
        (self.logs_dir / "messages.json").write_text(json.dumps(messages))
