"""Joining a cluster, and what its nodes can hold."""

import logging
import math
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from proctor.core.errors import BadInput
from proctor.core.task import Task

_SECONDS_TO_CONNECT = 10


class Size(NamedTuple):
    cpus: float
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus:g} CPUs and {self.gpus:g} GPUs"

    @classmethod
    def of(cls, task: Task) -> "Size":
        """The most that the agent or a verifier takes."""
        environments = task.environments()
        cpus = max(environment.limits.cpus or 1 for environment in environments)
        gpus = max(max(0 if e.gpus_optional else e.gpus, e.grading_gpus) for e in environments)
        # Ray takes fractions only below 1.
        return cls(cpus if cpus < 1 else math.ceil(cpus), gpus)


class Node(NamedTuple):
    id: str
    address: str
    size: Size

    def holds(self, wanted: Size) -> bool:
        return self.size.cpus >= wanted.cpus and self.size.gpus >= wanted.gpus


def alive() -> list[Node]:
    """The nodes that can run trials."""
    listed = (node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU"))  # type: ignore[no-untyped-call]
    return [
        Node(n["NodeID"], n["NodeManagerAddress"], Size(n["Resources"]["CPU"], n["Resources"].get("GPU", 0)))
        for n in listed
    ]


def pinned_to(node: str) -> dict[str, Any]:
    """Ray's options for a chore, which takes no trial's place."""
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


@contextmanager
def joined(address: str | None) -> Iterator[None]:
    """A program that has joined a cluster itself stays in it."""
    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS")
    if address and address not in ("auto", "local"):
        _knock(address)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise BadInput(f"Ray could not be joined ({error}). Check --ray-address with `ray status`.") from None
    try:
        yield
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Ray itself tries a wrong address for many minutes."""
    host, _, port = address.rpartition(":")
    if "/" in host or not (host and port.isdecimal() and int(port) < 65536):
        raise BadInput(
            f"{address!r} is not the HOST:PORT of a Ray head. Ray Client (ray://) is not supported: "
            "run Proctor on one of the cluster's nodes."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT).close()
    except (OSError, UnicodeError) as error:
        raise BadInput(f"no Ray cluster answers at {address} ({error}). Check --ray-address.") from None
