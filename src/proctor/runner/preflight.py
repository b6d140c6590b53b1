"""Checking before a run that the machine has the sandboxes, GPUs and disk space that its tasks need."""

import asyncio
import shutil
from collections import defaultdict
from collections.abc import Awaitable, Container, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from proctor.agents import agent_for
from proctor.core.errors import BadInput, Fault, RunStopped
from proctor.core.logs import TrialLogger
from proctor.core.machine import Pool
from proctor.core.manifest import PlannedTask
from proctor.core.resources import Resources
from proctor.core.task import Task
from proctor.core.text import printable
from proctor.core.variant import Variant
from proctor.planning import readiness
from proctor.planning.plan import Plan
from proctor.runner.hiding import HiddenPaths
from proctor.sandboxes import backend_for, nvidia
from proctor.sandboxes.base import Sandbox, SandboxSpec
from proctor.trial.hooks import hooks_for

_AT_ONCE = 4
_NAMED_TASKS = 3

_log = TrialLogger(__name__)


async def preflight(
    plan: Plan, scratch: Path, only: Container[str] | None = None, held: Sequence[PlannedTask] = ()
) -> dict[str, str]:
    """Raise `BadInput` with every problem and its fix. `only` holds the tasks that will run, if not all will.

    A scored task with broken files does not stop the others, and is returned with its problem. The exception is a task
    in `held`, the run's stored tasks, that had no problem when it was added.
    """
    usable = [task for task in plan.tasks.values() if not task.problem]
    tasks = [task for task in usable if _is_demanding(task) and (only is None or task.id in only)]
    if (plan.settings.gpus or plan.settings.shared_gpus) and not any(map(_gpus_wanted, tasks)):
        _log.warning("No task asks for a GPU, so none gets one. Add gpus = 1 to task.toml.")
    is_mixed = len({bool(task.environment.image) for task in usable}) > 1
    if plan.settings.executor == "ray" or not (tasks or is_mixed):
        return {}
    _log.debug("checking the machine for %d task(s)", len(tasks))
    async with AsyncExitStack() as stack:
        checks = _Preflight(plan, scratch, Resources(stack))
        own, sound = await checks.own_problems(tasks), {task.id for task in held if not task.problem}
        apart = {t.id: " ".join(own[t.id]) for t in tasks if own[t.id] and t.is_resumable and t.id not in sound}
        problems = await checks.problems(tasks, is_mixed=is_mixed)
        # Where most tasks fail at once, the cause is more likely a setting, which a run that has begun cannot change.
        is_common = 2 * len(apart.keys() - {task.id for task in held}) > len(tasks)
        if problems or is_common or any(own[name] for name in own.keys() - apart.keys()):
            readiness.refuse([*_grouped(own.items()), *problems])
        await checks.prepare(tasks)
    return apart


def _is_demanding(task: Task) -> bool:
    environment = task.environment
    needs = (environment.mounts, environment.set_up, environment.local_images, environment.docker_network)
    has_own = any(extension.has_preflight for extension in task.extensions)
    return bool(has_own or task.is_resumable or environment.prepare or any(needs) or _gpus_wanted(task))


def _gpus_wanted(task: Task) -> int:
    return max(task.environment.gpus, *(environment.grading_gpus for environment in task.environments()))


@dataclass(frozen=True)
class _Preflight:
    plan: Plan
    scratch: Path
    resources: Resources

    async def own_problems(self, tasks: Sequence[Task]) -> dict[str, list[str]]:
        """Return what each task's format finds."""
        checks = (hooks_for(task).preflight(task, self.plan.manifest.sandbox, self._spec(task)) for task in tasks)
        return dict(zip((task.id for task in tasks), await _outcomes(checks), strict=True))

    async def problems(self, tasks: Sequence[Task], *, is_mixed: bool) -> list[str]:
        pools: dict[Pool, list[Task]] = defaultdict(list)
        for task in filter(_gpus_wanted, tasks):
            pools[self.plan.machine_for(task.id).pool_for(task.id)].append(task)
        whole = [self._pool(pool, takers) for pool, takers in pools.items()]
        whole += [self._agent(planned.variant, planned.tasks) for planned in self.plan.manifest.variants]
        whole += [self._disks(tasks)] if tasks else []
        whole += [self._second_sandbox()] if is_mixed else []
        each = [(task.id, check) for task in tasks for check in self._checks_of(task)]
        found = await _outcomes([*whole, *(check for _, check in each)])
        general = dict.fromkeys(problem for problems in found[: len(whole)] for problem in problems)
        return [*_grouped(zip((name for name, _ in each), found[len(whole) :], strict=True)), *general]

    async def prepare(self, tasks: Sequence[Task]) -> None:
        """Install the tasks' dependencies now, off every clock. Where that fails, the task's trials will be errors."""
        if not (tasks := [task for task in tasks if task.environment.prepare]):
            return
        from proctor.sandboxes.prepared.sharing import prepared_for

        hidden = HiddenPaths(self.plan.settings.out or self.plan.manifest.order.directory, self.scratch)
        hidden.add(self.plan)

        async def install(task: Task) -> list[str]:
            assert task.environment.prepare
            spec = replace(self._spec(task), files=task.input, hidden=hidden.paths)
            await prepared_for(self._backend(task), spec, task.environment.prepare)
            return []

        for line in _grouped(zip((task.id for task in tasks), await _outcomes(map(install, tasks)), strict=True)):
            _log.warning("%s", printable(line))

    def _backend(self, task: Task) -> type[Sandbox]:
        return backend_for(task.environment, self.plan.manifest.sandbox)

    def _spec(self, task: Task) -> SandboxSpec:
        return SandboxSpec(task.environment, self.plan.manifest.id, self.scratch, self.resources)

    def _checks_of(self, task: Task) -> list[Awaitable[list[str]]]:
        """Return the checks of a task's sandbox."""
        return [self._backend(task).preflight(task.environment), self._can_prepare(task)]

    async def _can_prepare(self, task: Task) -> list[str]:
        if not task.environment.prepare:
            return []
        from proctor.sandboxes.prepared.sharing import refusal

        return list(filter(None, [refusal(self._backend(task))]))

    async def _second_sandbox(self) -> list[str]:
        bare = [task for task in self.plan.tasks.values() if not (task.environment.image or task.problem)]
        backend, names = self._backend(bare[0]), _named([task.id for task in bare])
        problem = await asyncio.to_thread(backend.unavailable_reason)
        return [f"{names}: with no image, {backend.name} is needed, and {problem} Or name an image."] if problem else []

    async def _agent(self, variant: Variant, own_tasks: Sequence[str] | None) -> list[str]:
        tasks = (self.plan.tasks[name] for name in own_tasks or self.plan.tasks)
        try:
            for in_container in {self._backend(task).runs_images for task in tasks if not task.problem}:
                await asyncio.to_thread(agent_for(variant).mounts, in_container=in_container)
        except (Fault, BadInput, RunStopped) as error:
            return [f"variant {variant.name}: {error}"]
        return []

    async def _disks(self, tasks: Sequence[Task]) -> list[str]:
        settings = self.plan.settings
        places = {self.scratch.parent: "set TMPDIR", settings.out or self.plan.manifest.order.directory: "move the run"}
        for backend in {self._backend(task) for task in tasks}:
            places |= await backend.storage()
        return list(_short_of_space(places, settings.min_free_mb))

    async def _pool(self, pool: Pool, tasks: Sequence[Task]) -> list[str]:
        tasks = [task for task in tasks if pool.gpus or not task.environment.gpus_optional]
        if not tasks:
            return []
        folder = self.plan.settings.gpu_device_folder
        gpus = await asyncio.to_thread(nvidia.find, pool.gpus, folder) if pool.gpus else ()
        if greedy := [task for task in tasks if _gpus_wanted(task) > len(gpus)]:
            return [
                f"{_named([task.id for task in greedy])}: {max(map(_gpus_wanted, greedy))} GPU(s) needed, and "
                f"{len(gpus)} listed. List the GPUs that trials may take: --gpus 0,1"
            ]
        problems = [
            f"task {task.id}: needs {' or '.join(wanted)}, and GPU {gpu.index} is {gpu.name}. Leave that GPU out."
            for task in tasks
            for wanted in dict.fromkeys(environment.gpu_types for environment in task.environments())
            for gpu in gpus
            if not gpu.is_among(wanted)
        ]
        problems += await self._orphans(gpus)
        for backend in dict.fromkeys(map(self._backend, tasks)):
            specs = [replace(self._spec(task), gpus=gpus[:1]) for task in tasks if self._backend(task) is backend]
            problems += filter(None, [await backend.gpu_problem(specs)])
        return problems

    async def _orphans(self, gpus: Sequence[nvidia.Gpu]) -> list[str]:
        """Name the GPUs that another run's leftover containers hold. Resuming removes the run's own."""
        from proctor.sandboxes.leases import holders

        async with holders(self.plan.settings.gpu_lease_folder) as found:
            orphans = [holder for holder in found if holder.is_orphan and holder.claim.run_id != self.plan.manifest.id]
        blocked = {gpu: holder for gpu in gpus for holder in orphans if gpu.uuid in holder.claim.gpus}
        return [
            f"GPU {gpu.index} is held by a container of the killed run {holder.claim.run_id}. Resume that run, leave "
            f"the GPU out, or: {holder.removal_command}"
            for gpu, holder in blocked.items()
            if holder.claim.slots == 1
        ]


async def _outcomes(checks: Iterable[Awaitable[list[str]]]) -> list[list[str]]:
    turns = asyncio.Semaphore(_AT_ONCE)

    async def outcome(check: Awaitable[list[str]]) -> list[str]:
        async with turns:
            try:
                return await check
            except (Fault, RunStopped) as error:
                return [str(error)]

    return await asyncio.gather(*map(outcome, checks))


def _short_of_space(places: dict[Path, str], least_mb: int) -> Iterator[str]:
    disks = set()
    for place, fix in places.items():
        existing = next(path for path in (place, *place.parents) if path.exists())
        disk, free_mb = existing.stat().st_dev, shutil.disk_usage(existing).free >> 20
        if free_mb < least_mb and disk not in disks:
            yield f"{place}: has {free_mb:,} MiB free, under min_free_mb ({least_mb:,}). Free some, or {fix}."
        disks.add(disk)


def _grouped(problems: Iterable[tuple[str, Sequence[str]]]) -> list[str]:
    """Return each problem once, with the tasks that have it."""
    affected: dict[str, list[str]] = defaultdict(list)
    for name, own in problems:
        for problem in own:
            affected[problem].append(name)
    return [f"{_named(names)}: {problem}" for problem, names in affected.items()]


def _named(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _NAMED_TASKS} more" if names[_NAMED_TASKS:] else ""
    return f"{'tasks' if names[1:] else 'task'} {', '.join(names[:_NAMED_TASKS])}{rest}"
