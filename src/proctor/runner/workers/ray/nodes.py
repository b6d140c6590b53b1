"""A cluster's nodes, and the resources that tasks need of them."""

import math
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from proctor.core.machine import MachineSettings
from proctor.core.task import Task

_PARTS = 10_000
"""Ray counts resources in these parts of one."""


class Size(NamedTuple):
    cpus: float
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus:g} CPUs and {self.gpus:g} GPUs"

    @classmethod
    def of(cls, task: Task, machine: MachineSettings, *, has_gpus: bool) -> "Size":
        """Return the most that the agent or a verifier takes, on a cluster with or without GPUs."""
        environments = task.environments()
        cpus = max(environment.limits.cpus or 1 for environment in environments)
        gpus = max(max(e.gpus if has_gpus or not e.gpus_optional else 0, e.grading_gpus) for e in environments)
        share = _PARTS // machine.pool_for(task.id).slots / _PARTS
        # Ray takes fractions only below 1.
        return cls(cpus if cpus < 1 else math.ceil(cpus), share if gpus == 1 else gpus)


class Node(NamedTuple):
    id: str
    address: str
    size: Size

    def holds(self, wanted: Size) -> bool:
        return self.size.cpus >= wanted.cpus and self.size.gpus >= wanted.gpus


def alive() -> list[Node]:
    """Return the nodes that can run trials."""
    listed = (node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU"))  # type: ignore[no-untyped-call]
    return [
        Node(n["NodeID"], n["NodeManagerAddress"], Size(n["Resources"]["CPU"], n["Resources"].get("GPU", 0)))
        for n in listed
    ]


def pinned_to(node: str) -> dict[str, Any]:
    """Return Ray's options for running on one node without reserving a CPU."""
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}
