"""What runs in a sandbox before and after the agent: a step's own commands, and health checks."""

import asyncio
import time
from contextlib import AsyncExitStack

from proctor.core.environment import HealthCheck
from proctor.core.errors import Fault
from proctor.core.journal import Noted
from proctor.core.task import Hook
from proctor.core.text import storable
from proctor.sandboxes.base import Command, Sandbox
from proctor.trial.network import network_policy
from proctor.trial.spec import TrialContext

_SHOWN_CHARACTERS = 1000


class HookFailed(Fault):
    """A set-up command or a health check ran, and did not succeed."""


async def prepare_step(sandbox: Sandbox, context: TrialContext, number: int) -> None:
    """Wait for the environment's services, write a step's own files, and run its set-up and health check."""
    environment, step = context.spec.task.environment, context.spec.task.steps[number]
    first_check = environment.health if number == 0 else None
    async with AsyncExitStack() as stack:
        # A policy may start a proxy, and with it a sandbox that nothing else needs.
        if first_check or step.set_up or step.health:
            await stack.enter_async_context(network_policy(sandbox, environment.network, context.journal))
        await await_health(sandbox, first_check)
        if step.given or step.set_up:
            async with sandbox.workspace.giving():
                await sandbox.workspace.write_many(step.given.files() if step.given else ())
                if step.set_up:
                    await run_hook(sandbox, step.set_up, f"the set-up of step {step.name or number + 1}")
        await await_health(sandbox, step.health)
        if step.set_up or number == 0:
            await sandbox.protect_services()


async def run_collect_hooks(sandbox: Sandbox, context: TrialContext, number: int) -> None:
    """Run the commands that follow a step, and end whatever they start."""
    for hook in context.spec.task.steps[number].collect:
        try:
            await run_hook(sandbox, hook, "a collect hook")
        except HookFailed as failure:
            # It may fail because the agent did, so the grader decides.
            context.add_caveat(f"The hook `{hook.command}` failed.")
            context.journal.append(Noted(topic="hook", data={"error": storable(str(failure))}))
    await sandbox.halt()


async def run_hook(sandbox: Sandbox, hook: Hook, purpose: str) -> None:
    """Run a hook's command, and raise `HookFailed`, naming its `purpose`, unless it succeeds."""
    finished = await sandbox.run(Command.bash(hook.command, {}, hook.user, hook.service), timeout=hook.timeout)
    if finished.exit_code != 0:
        ending = f"exit code {finished.exit_code}" if finished.exit_code else f"no end within {hook.timeout:g} s"
        raise HookFailed(f"{purpose} failed ({ending}): {finished.text.strip()[-_SHOWN_CHARACTERS:]}", retry=False)


async def await_health(sandbox: Sandbox, check: HealthCheck | None) -> None:
    """Repeat a health check until it succeeds. Raises `HookFailed` once its retries are used up."""
    began, failures = time.monotonic(), 0
    while check:
        is_starting = time.monotonic() - began < check.start_period
        finished = await sandbox.run(Command.bash(check.command), timeout=check.timeout)
        if finished.exit_code == 0:
            return
        failures += not is_starting
        if failures >= check.retries:
            said = finished.text.strip()[-_SHOWN_CHARACTERS:]
            raise HookFailed(f"the health check `{check.command}` failed {failures} times. {said}".strip())
        await asyncio.sleep(check.start_interval if is_starting else check.interval)
