"""Checking before a run that each language's toolchain is installed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import ClassVar

from proctor.core.task import Environment, Extension, Task
from proctor.core.text import clip
from proctor.core.values import Json
from proctor.sandboxes import backend_for
from proctor.sandboxes.base import Command, SandboxSpec
from proctor.trial.hooks import TrialHooks


class Toolchain(Extension):
    hooks: ClassVar[str] = "proctor.suites.polyglot.toolchain:ToolchainHooks"
    has_preflight: ClassVar[bool] = True

    language: str
    tools: str
    """What the task's health check looks for, in words."""

    def hashed_keys(self, *, with_grading: bool) -> Json:
        return {}


class ToolchainHooks(TrialHooks):
    @classmethod
    async def preflight(cls, task: Task, sandbox: str | None, spec: SandboxSpec) -> list[str]:
        toolchain, check, image = task.extension, task.environment.health, task.environment.image
        assert isinstance(toolchain, Toolchain)
        assert check
        backend, leave_out = backend_for(task.environment, sandbox), f"--exclude '{toolchain.language}-*'"
        if task.environment.workdir != Environment().workdir and not backend.closes_network:
            return [
                "its build needs a working directory named after the exercise, which takes a sandbox. "
                f"Leave out --sandbox none, or add {leave_out}."
            ]

        @asynccontextmanager
        async def probed() -> AsyncIterator[list[str]]:
            async with backend.open(replace(spec, environment=Environment(image=image), changes="unused")) as opened:
                finished = await opened.run(Command.bash(check.command), timeout=check.timeout)
            said = clip(" ".join(finished.stderr.decode(errors="replace").split()), 300)
            place = "in the image" if image else "under /usr, name an image with --set image=NAME"
            problem = (
                f"the tests need {toolchain.tools} in the sandbox ({said}). Install that {place}, or add {leave_out}."
            )
            yield [] if finished.exit_code == 0 else [problem]

        return await spec.resources.get((Toolchain, image, check.command), probed)
