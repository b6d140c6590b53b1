"""What the engine is told about the agent's container."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from proctor.sandboxes.base import Mount, SandboxSpec, masked
from proctor.sandboxes.docker import limits, scripts
from proctor.sandboxes.resource_limits import ResourceLimits


def settings_for(spec: SandboxSpec, resource_limits: ResourceLimits, labels: Mapping[str, str]) -> dict[str, Any]:
    """Return a container's settings, except for its image and its network."""
    environment, gpus = spec.environment, [gpu.uuid for gpu in spec.gpus]
    # CUDA's images ask for every GPU, and an engine whose default runtime is NVIDIA's would give them.
    variables = spec.filled(environment.variables) | {"NVIDIA_VISIBLE_DEVICES": ",".join(gpus) or "void"}
    return {
        "Cmd": ["sh", "-c", scripts.KEEPER],
        "OpenStdin": True,
        "Env": [f"{name}={value}" for name, value in variables.items()],
        "WorkingDir": environment.workdir,
        "Labels": labels,
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "Mounts": [
                {"Type": "bind", "Source": str(mount.source), "Target": mount.target, "ReadOnly": not mount.writable}
                for mount in _mounts(spec)
            ],
            "ShmSize": resource_limits.shared_memory_mb << 20,
            "DeviceRequests": [{"DeviceIDs": gpus, "Capabilities": [["gpu"]]}] if gpus else [],
            **limits.settings(environment.limits, resource_limits.processes),
        },
    }


def _mounts(spec: SandboxSpec) -> Iterator[Mount]:
    if spec.persistent_workspace:
        yield Mount(spec.persistent_workspace, spec.environment.workdir, writable=True)
    yield from spec.mounts
    for target, is_folder in masked(spec.mounts, (*spec.hidden, spec.scratch)):
        (empty := spec.scratch / "empty").mkdir(exist_ok=True)
        yield Mount(empty if is_folder else Path("/dev/null"), target)
