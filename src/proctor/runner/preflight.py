"""What is checked before any clock starts, so that nobody loses hours to a typo."""

import asyncio
import logging
import shutil
from collections import defaultdict
from collections.abc import Awaitable, Container, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from proctor.agents import agent_for
from proctor.core.errors import BadInput, Fault, RunStopped
from proctor.core.machine import Pool
from proctor.core.resources import Resources
from proctor.core.task import Environment, Task
from proctor.core.variant import Variant
from proctor.planning.plan import Plan
from proctor.sandboxes import SANDBOXES, fitting, gpus, provision
from proctor.sandboxes.base import Sandbox, SandboxSpec
from proctor.sandboxes.docker.engine import LEASE_LABEL, Engine, Refusal

_AT_ONCE = 4
_NAMED_TASKS = 3
_TOOLKIT = "Install the NVIDIA Container Toolkit, and restart Docker."


async def preflight(plan: Plan, scratch: Path, only: Container[str] | None = None) -> None:
    """Raises `BadInput` with every problem and its mend. `only` holds the tasks that will run, if not all will."""
    tasks = [task for task in plan.tasks.values() if _asks_much(task) and (only is None or task.id in only)]
    if (plan.settings.gpus or plan.settings.shared_gpus) and not any(map(_cards_wanted, tasks)):
        logging.getLogger("proctor").warning("No task asks for a GPU, so none gets one. Add gpus = 1 to task.toml.")
    is_mixed = len({bool(task.environment.image) for task in plan.tasks.values()}) > 1
    if plan.settings.executor == "ray" or not (tasks or is_mixed):
        return
    async with AsyncExitStack() as stack:
        problems = await _Preflight(plan, scratch, Resources(stack)).problems(tasks, is_mixed=is_mixed)
    if problems:
        raise BadInput("\n".join(problems))


def _asks_much(task: Task) -> bool:
    environment = task.environment
    needs = (environment.mounts, environment.set_up, environment.local_images, environment.docker_network)
    return bool(task.scoring or any(needs) or _cards_wanted(task))


def _cards_wanted(task: Task) -> int:
    return max(task.environment.gpus, *(environment.grading_gpus for environment in _environments(task)))


def _environments(task: Task) -> list[Environment]:
    apart = (step.verifier.environment for step in task.steps if step.verifier)
    return [task.environment, *filter(None, apart)]


@dataclass(frozen=True)
class _Preflight:
    plan: Plan
    scratch: Path
    resources: Resources

    async def problems(self, tasks: Sequence[Task], *, is_mixed: bool) -> list[str]:
        pools: dict[Pool, list[Task]] = defaultdict(list)
        for task in filter(_cards_wanted, tasks):
            pools[self.plan.settings.pool_for(task.id)].append(task)
        whole = [self._pool(pool, takers) for pool, takers in pools.items()]
        whole += [self._agent(planned.variant, planned.tasks) for planned in self.plan.manifest.variants]
        whole += [self._disks(tasks)] if tasks else []
        whole += [self._second_sandbox()] if is_mixed else []
        each = [(task.id, check(task)) for task in tasks for check in (self._place, self._evaluator)]
        found = await _outcomes([*whole, *(check for _, check in each)])
        sufferers: dict[str, list[str]] = defaultdict(list)
        for (name, _), problems in zip(each, found[len(whole) :], strict=True):
            for problem in problems:
                sufferers[problem].append(name)
        general = dict.fromkeys(problem for problems in found[: len(whole)] for problem in problems)
        return [*(f"{_named(names)}: {problem}" for problem, names in sufferers.items()), *general]

    def _kind(self, task: Task) -> type[Sandbox]:
        return SANDBOXES.load(fitting(self.plan.manifest.sandbox, task.environment.image) or "none")

    async def _second_sandbox(self) -> list[str]:
        problem = await asyncio.to_thread(SANDBOXES.load("bubblewrap").unavailable_reason)
        bare = _named([task.id for task in self.plan.tasks.values() if not task.environment.image])
        return [f"{bare}: with no image, bubblewrap is needed, and {problem} Or name an image."] if problem else []

    async def _place(self, task: Task) -> list[str]:
        environment = task.environment
        # A scored task's prompt says where its files really are.
        if environment.mounts and not task.scoring and not self._kind(task).closes_network:
            return ["its mounts need a sandbox, and an agent that runs commands. Leave out --sandbox none."]
        problems = [
            f"the image {name} is not on this machine. {mend}"
            for name, mend in environment.local_images.items()
            if await _look_up(f"/images/{name}/json") is None
        ]
        if network := environment.docker_network:
            if await _look_up(f"/networks/{network}") is None:
                return [*problems, f"there is no Docker network {network}. Make it: docker network create {network}"]
            for name in environment.docker_neighbours:
                running = await Engine.find().call("GET", "/containers/json")
                found = next((item for item in running if f"/{name}" in item["Names"]), None)
                if found is None:
                    problems.append(f"no container called {name} is running. Start it.")
                elif network not in found["NetworkSettings"]["Networks"]:
                    problems.append(f"{name} is not on {network}. Join it: docker network connect {network} {name}")
        return problems

    async def _evaluator(self, task: Task) -> list[str]:
        if task.scoring is None:
            return []
        from proctor.scored.evaluator import Evaluator, sandbox_for

        manifest = self.plan.manifest
        sandbox = sandbox_for(task.scoring, manifest.sandbox)
        problem = await Evaluator(task.scoring, sandbox, manifest.id, self.scratch, self.resources).problem()
        return [problem] if problem else []

    async def _agent(self, variant: Variant, own_tasks: Sequence[str] | None) -> list[str]:
        tasks = (self.plan.tasks[name] for name in own_tasks or self.plan.tasks)
        try:
            for in_container in {bool(task.environment.image) for task in tasks}:
                await asyncio.to_thread(agent_for(variant).mounts, in_container=in_container)
        except (Fault, BadInput, RunStopped) as error:
            return [f"variant {variant.name}: {error}"]
        return []

    async def _disks(self, tasks: Sequence[Task]) -> list[str]:
        settings = self.plan.settings
        places = {self.scratch.parent: "set TMPDIR", settings.out or self.plan.manifest.order.directory: "move the run"}
        if any(task.environment.image for task in tasks):
            # An engine in a virtual machine names a folder that is not here.
            store = Path((await Engine.find().call("GET", "/info")).get("DockerRootDir") or "/nonexistent")
            places |= {store: "docker image prune"} if store.exists() else {}
        return list(_short_of_space(places, settings.min_free_mb))

    async def _pool(self, pool: Pool, tasks: Sequence[Task]) -> list[str]:
        tasks = [task for task in tasks if pool.cards or not task.environment.gpus_optional]
        if not tasks:
            return []
        folder = self.plan.settings.gpu_device_folder
        cards = await asyncio.to_thread(gpus.find, pool.cards, folder) if pool.cards else ()
        if greedy := [task for task in tasks if _cards_wanted(task) > len(cards)]:
            return [
                f"{_named([task.id for task in greedy])}: {max(map(_cards_wanted, greedy))} GPU(s) needed, and "
                f"{len(cards)} listed. List the cards that trials may take: --gpus 0,1"
            ]
        problems = [
            f"task {task.id}: needs {' or '.join(wanted)}, and GPU {card.index} is {card.name}. Leave that card out."
            for task in tasks
            for wanted in dict.fromkeys(environment.gpu_types for environment in _environments(task))
            for card in cards
            if not card.is_among(wanted)
        ]
        return problems + await self._orphans(cards) + await self._passing_through(cards[0], tasks)

    async def _orphans(self, cards: Sequence[gpus.Gpu]) -> list[str]:
        """Their cards would be waited for until someone ends them. Resuming removes the run's own."""
        from proctor.sandboxes.leases import holders

        async with holders(self.plan.settings.gpu_lease_folder) as found:
            orphans = [holder for holder in found if holder.is_orphan and holder.claim.run_id != self.plan.manifest.id]
        blocked = {card: holder for card in cards for holder in orphans if card.uuid in holder.claim.cards}
        return [
            f"GPU {card.index} is held by a container of the killed run {holder.claim.run_id}. Resume that run, leave "
            f"the card out, or: docker rm -f $(docker ps -q --filter label={LEASE_LABEL}={holder.name})"
            for card, holder in blocked.items()
            if holder.claim.slots == 1
        ]

    async def _passing_through(self, card: gpus.Gpu, tasks: Sequence[Task]) -> list[str]:
        """Whether the engine can hand a card on. No image is built or pulled to find that out."""
        wanted = (name for task in tasks for name in (task.environment.image, *task.environment.local_images) if name)
        for image in dict.fromkeys(wanted):
            if await _look_up(f"/images/{image}/json") is not None:
                task = Task(id="preflight", steps=(), environment=Environment(image=image))
                spec = SandboxSpec(task, self.plan.manifest.id, self.scratch, self.resources, cards=(card,))
                try:
                    async with self._kind(task).open(spec) as sandbox:
                        await provision.check_gpus(sandbox, spec)
                except Fault as fault:
                    return [f"containers cannot have a GPU ({str(fault).rstrip('.')}). {_TOOLKIT}"]
                break
        return []


async def _outcomes(checks: Iterable[Awaitable[list[str]]]) -> list[list[str]]:
    turns = asyncio.Semaphore(_AT_ONCE)

    async def outcome(check: Awaitable[list[str]]) -> list[str]:
        async with turns:
            try:
                return await check
            except (Fault, RunStopped) as error:
                return [str(error)]

    return await asyncio.gather(*map(outcome, checks))


async def _look_up(path: str) -> object | None:
    try:
        found: object = await Engine.find().call("GET", path)
    except Refusal:
        return None
    return found


def _short_of_space(places: dict[Path, str], least_mb: int) -> Iterator[str]:
    disks = set()
    for place, mend in places.items():
        existing = next(path for path in (place, *place.parents) if path.exists())
        disk, free_mb = existing.stat().st_dev, shutil.disk_usage(existing).free >> 20
        if free_mb < least_mb and disk not in disks:
            yield f"{place}: has {free_mb:,} MiB free, under min_free_mb ({least_mb:,}). Free some, or {mend}."
        disks.add(disk)


def _named(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _NAMED_TASKS} more" if names[_NAMED_TASKS:] else ""
    return f"task{'s' * (len(names) > 1)} {', '.join(names[:_NAMED_TASKS])}{rest}"
