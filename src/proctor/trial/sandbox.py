"""The sandboxes of an attempt: the agent's, and fresh ones for grading."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from proctor.agents.base import Agent
from proctor.agents.mcp import servers as mcp_servers
from proctor.core.errors import Fault
from proctor.core.task import Environment
from proctor.core.trees import Tree
from proctor.sandboxes import backend_for
from proctor.sandboxes.base import Mount, Sandbox, SandboxSpec
from proctor.sandboxes.provision import GpuRequest, open_sandbox
from proctor.sandboxes.workspace import install
from proctor.trial import git
from proctor.trial.customizations import hide_from_git, hide_repo_instructions
from proctor.trial.history import History
from proctor.trial.hooks import TrialHooks
from proctor.trial.network import network_policy
from proctor.trial.setup import await_health
from proctor.trial.spec import TrialContext


@asynccontextmanager
async def open_agent_sandbox(context: TrialContext, agent: Agent, hooks: TrialHooks) -> AsyncIterator[Sandbox]:
    """Open the sandbox in which the agent works, with the task's files, its repository and the agent's programs."""
    spec, task = context.spec, context.spec.task
    if task.mcp_servers and agent.model_use != "never":
        agent.add_customizations((), task.mcp_servers)
    history = await git.history_for(context) if agent.starts_processes else None
    wanted = _spec_for(context, task.environment, task.input, history)
    in_container = backend_for(task.environment, spec.sandbox).runs_images
    servers = mcp_servers.mounts(agent.variant, in_container=in_container)
    programs = dict.fromkeys((*agent.mounts(in_container=in_container), *servers))
    later = tuple(step.network for step in task.steps if step.network)
    wanted = replace(wanted, network=spec.network, later_networks=later, mounts=(*wanted.mounts, *programs))
    # A closed network sends the agent's commands to a proxy.
    wanted = replace(wanted, will_expose=agent.starts_processes and spec.network != "open")
    async with _open(context, hooks.adjust_sandbox(wanted), task.environment.gpus) as sandbox:
        hidden = () if spec.variant.repo_instructions else await hide_repo_instructions(sandbox)
        if installs := (*task.install, *spec.variant.install):
            await install(installs, sandbox.workspace, sandbox.home)
        if task.skills_folder and agent.model_use != "never":
            agent.add_customizations(await hooks.task_skills(sandbox), {})
        await mcp_servers.install_files(agent.variant, sandbox)
        await agent.customize(sandbox)
        if agent.starts_processes:
            await git.prepare_agent_git(sandbox, task, history, keep_future=hooks.keeps_git_history)
            if hidden:
                await hide_from_git(sandbox, hidden)
        yield sandbox


@asynccontextmanager
async def open_fresh_sandbox(
    context: TrialContext, lender: Sandbox | None, environment: Environment | None = None, files: Tree | None = None
) -> AsyncIterator[Sandbox]:
    """Open a sandbox for a grader, by default like the one that the agent began with.

    `lender` is the agent's sandbox while that is still open.
    """
    task = context.spec.task
    if environment:
        history, wanted = None, replace(_spec_for(context, environment, files), changes="unused")
    else:
        history = await git.history_for(context)
        wanted = _spec_for(context, task.environment, files or task.input, history)
    async with (
        _open(context, wanted, wanted.environment.grading_gpus, lender) as sandbox,
        network_policy(sandbox, wanted.network, context.journal),
    ):
        if not environment:
            await git.prepare_grader_git(sandbox, task, history)
        await await_health(sandbox, wanted.environment.health)
        await sandbox.protect_services()
        yield sandbox


def _spec_for(
    context: TrialContext, environment: Environment, files: Tree | None, history: History | None = None
) -> SandboxSpec:
    spec, services = context.spec, context.services
    mounts = [Mount(tree.root, target) for target, tree in environment.mounts.items()]
    return SandboxSpec(
        environment,
        spec.run_id,
        services.scratch,
        services.resources,
        files=files,
        network=environment.network,
        mounts=(*mounts, history.objects) if history else tuple(mounts),
        hidden=spec.hidden,
        host_variables=services.variables,
        overlay_min_files=None if spec.sandbox == "none" else spec.machine.overlay_min_files,
        # A file that the reference changes must count, or the task could never be passed.
        never_ignored=spec.task.reference_paths,
    )


@asynccontextmanager
async def _open(
    context: TrialContext, wanted: SandboxSpec, gpus: int, lender: Sandbox | None = None
) -> AsyncIterator[Sandbox]:
    spec = context.spec
    backend = backend_for(wanted.environment, spec.sandbox)
    if wanted.persistent_workspace and not backend.keeps_folders:
        raise Fault(f"the {backend.name} sandbox cannot keep a workspace. Choose bubblewrap or docker.", retry=False)
    request = GpuRequest(gpus, spec.machine.pool_for(spec.task.id), spec.machine, lender)
    async with open_sandbox(backend, wanted, request) as sandbox:
        if wanted.environment.set_up and not wanted.persistent_workspace:
            await sandbox.workspace.mark_start()
        yield sandbox
