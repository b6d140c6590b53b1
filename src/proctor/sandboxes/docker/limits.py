"""Limits on a container. An engine may accept one and not enforce it, so they are read back from inside."""

from collections.abc import Sequence

from pydantic import JsonValue

from proctor.core.task import Limits

_PERIOD_MICROSECONDS = 100_000
_UNLIMITED = 1 << 60


def settings(limits: Limits, processes: int) -> dict[str, int]:
    """Return the engine's settings for these limits. 0 is no limit, and there is no swap."""
    memory = (limits.memory_mb or 0) << 20
    return {
        "CpuQuota": round((limits.cpus or 0) * _PERIOD_MICROSECONDS),
        "Memory": memory,
        "MemorySwap": memory,
        "PidsLimit": processes,
    }


def enforced(limits: Limits, read_back: Sequence[str]) -> tuple[JsonValue, tuple[str, ...]]:
    """Compare the limits with the cgroup's quota, memory and processes. Return facts, and a caveat for each gap."""
    units = {"cpus": _PERIOD_MICROSECONDS, "memory_mb": 1 << 20, "processes": 1}
    held = {
        name: int(text) / unit
        for (name, unit), text in zip(units.items(), read_back, strict=False)
        if text.isdigit() and int(text) < _UNLIMITED
    }
    asked = limits.model_dump()
    gaps = [name for name, value in asked.items() if value and abs(held.get(name, 0) - value) > 0.001]
    facts: JsonValue = {name: {"asked": value, "enforced": held.get(name)} for name, value in asked.items()}
    return facts, tuple(f"The task's limit on {name} was not enforced." for name in gaps)
