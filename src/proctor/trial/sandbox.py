"""The sandboxes of an attempt: the agent's, and fresh ones for grading."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace

from proctor.agents.base import Agent
from proctor.core.errors import Fault
from proctor.core.task import Environment
from proctor.core.trees import Tree
from proctor.sandboxes import backend_for
from proctor.sandboxes.base import Mount, Sandbox, SandboxSpec
from proctor.sandboxes.provision import GpuRequest, open_sandbox
from proctor.trial.network import network_policy
from proctor.trial.setup import await_health
from proctor.trial.spec import TrialContext


def open_agent_sandbox(
    context: TrialContext, agent: Agent, adjust: Callable[[SandboxSpec], SandboxSpec]
) -> AbstractAsyncContextManager[Sandbox]:
    """Open the sandbox in which the agent works, with the task's input and the agent's own programs."""
    spec, task = context.spec, context.spec.task
    wanted = _spec_for(context, task.environment, task.input)
    programs = agent.mounts(in_container=backend_for(task.environment, spec.sandbox).runs_images)
    later = tuple(step.network for step in task.steps if step.network)
    wanted = replace(wanted, network=spec.network, later_networks=later, mounts=(*wanted.mounts, *programs))
    return _open(context, adjust(wanted), task.environment.gpus)


@asynccontextmanager
async def open_fresh_sandbox(
    context: TrialContext, lender: Sandbox | None, environment: Environment | None = None, files: Tree | None = None
) -> AsyncIterator[Sandbox]:
    """Open a sandbox for a grader, by default like the one that the agent began with.

    `lender` is the agent's sandbox while that is still open.
    """
    task = context.spec.task
    if environment:
        wanted = replace(_spec_for(context, environment, files), changes="unused")
    else:
        wanted = _spec_for(context, task.environment, files or task.input)
    async with (
        _open(context, wanted, wanted.environment.grading_gpus, lender) as sandbox,
        network_policy(sandbox, wanted.network, context.journal),
    ):
        await await_health(sandbox, wanted.environment.health)
        await sandbox.protect_services()
        yield sandbox


def _spec_for(context: TrialContext, environment: Environment, files: Tree | None) -> SandboxSpec:
    spec, services = context.spec, context.services
    return SandboxSpec(
        environment,
        spec.run_id,
        services.scratch,
        services.resources,
        files=files,
        network=environment.network,
        mounts=tuple(Mount(tree.root, target) for target, tree in environment.mounts.items()),
        hidden=spec.hidden,
        host_variables=services.variables,
        overlay_min_files=None if spec.sandbox == "none" else spec.machine.overlay_min_files,
        # A file that the reference changes must count, or the task could never be passed.
        never_ignored=spec.task.reference_paths,
    )


def _open(
    context: TrialContext, wanted: SandboxSpec, gpus: int, lender: Sandbox | None = None
) -> AbstractAsyncContextManager[Sandbox]:
    spec = context.spec
    backend = backend_for(wanted.environment, spec.sandbox)
    if wanted.persistent_workspace and not backend.keeps_folders:
        raise Fault(f"the {backend.name} sandbox cannot keep a workspace. Choose bubblewrap or docker.", retry=False)
    return open_sandbox(backend, wanted, GpuRequest(gpus, spec.machine.pool_for(spec.task.id), spec.machine, lender))
