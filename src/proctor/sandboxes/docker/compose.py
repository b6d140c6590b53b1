"""A task's compose file: the agent's container, which is the service `main`, and its sidecars."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import xxhash

from proctor.core.errors import Fault
from proctor.core.task import Environment, built_image
from proctor.core.trees import Tree
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.docker import images
from proctor.sandboxes.engine import SANDBOX_LABEL, Engine

MAIN = "main"
FILE_NAME = "docker-compose.yaml"
_CLI_VARIABLES = ("PATH", "HOME", "DOCKER_CONFIG")
LOG_FOLDERS = {
    f"{side}_{name}_PATH": f"/logs/{folder}"
    for side in ("HOST", "ENV")
    for name, folder in {"VERIFIER_LOGS": "verifier", "AGENT_LOGS": "agent", "ARTIFACTS": "artifacts"}.items()
}
"""Variables by which older files mount the logs. Nothing is mounted for them, as the folders are copied out."""
_LIMIT_KEYS = {"cpus": "cpus", "memory": "mem_limit", "pids": "pids_limit"}


async def up(
    engine: Engine, spec: SandboxSpec, main: Mapping[str, Any], labels: Mapping[str, str], *, is_open: bool
) -> dict[str, str]:
    """Start every service, with `main`'s settings given as the engine takes them. Returns each one's container."""
    environment = spec.environment
    assert environment.compose
    folder = environment.compose.root
    program = [*await asyncio.to_thread(_program), "--project-name", f"proctor-{labels[SANDBOX_LABEL]}"]
    # The file can name any variable that compose has.
    variables = {name: os.environ[name] for name in _CLI_VARIABLES if name in os.environ}
    variables |= spec.allowed_host_variables()
    variables |= _provided(environment, folder)
    with tempfile.TemporaryDirectory(dir=spec.scratch) as scratch:
        file = Path(scratch, "compose.json")
        file.write_text(json.dumps({"services": {MAIN: {"image": environment.image}}}))
        files = ["--project-directory", str(folder), "--file", str(file), "--file", str(folder / FILE_NAME)]
        # The task's own variables go in a file. In compose's environment, they could steer a program on the host.
        own = Path(scratch, "task.env")
        own.write_text(_as_env_file(spec.filled(environment.variables)), encoding="utf-8")
        files += (f"--env-file={path}" for path in (folder / ".env", own) if path.is_file())
        project = json.loads(await engine.run([*program, *files, "config", "--format", "json"], variables))
        for name, service in project["services"].items():
            await _confine(engine, spec, folder, name, service)
            service["labels"] = service.get("labels", {}) | dict(labels)
        for kind in ("networks", "volumes"):
            for name, item in project.get(kind, {}).items():
                closed = {"internal": bool(item.get("internal")) or not is_open} if kind == "networks" else {}
                project[kind][name] = (
                    {"labels": labels, "ipam": item.get("ipam", {}), **closed} if closed else {"labels": labels}
                )
        _make_main(project["services"][MAIN], main)
        file.write_text(json.dumps(project))
        await engine.run(
            [*program, "--file", str(file), "up", "--detach", "--wait", MAIN, *_awaited(project)], variables
        )
    found = await engine.labelled("containers", f"{SANDBOX_LABEL}={labels[SANDBOX_LABEL]}")
    return {item["Labels"]["com.docker.compose.service"]: item["Id"] for item in found}


def _provided(environment: Environment, folder: Path) -> dict[str, str]:
    """Return the variables that the file can count on."""
    image, limits, text = environment.image or "", environment.limits, (folder / FILE_NAME).read_bytes()
    provided = {"CONTEXT_DIR": str(folder), "MAIN_IMAGE_NAME": image, "PREBUILT_IMAGE_NAME": image, **LOG_FOLDERS}
    for name, limit, unit in (("CPUS", limits.cpus, ""), ("MEMORY", limits.memory_mb, "M")):
        # 0 is no limit, where the file has no fallback of its own.
        if limit or b"${%s}" % name.encode() in text:
            provided[name] = f"{limit or 0}{unit}"
    return provided


def _as_env_file(variables: Mapping[str, str]) -> str:
    plain = (name for name in variables if re.fullmatch(r"(?!COMPOSE_|DOCKER_)[A-Za-z_]\w*", name, re.ASCII))
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "$": "\\$"})
    return "".join(f'{name}="{variables[name].translate(escapes)}"\n' for name in plain)


def _awaited(project: Mapping[str, Any]) -> list[str]:
    """Return the services to wait for. One-off jobs start with the service that depends on them."""
    services = project["services"]
    needs = (need for service in services.values() for need in service.get("depends_on", {}).items())
    jobs = {name for name, need in needs if need["condition"] == "service_completed_successfully"}
    return sorted(services.keys() - jobs - {MAIN})


async def _confine(engine: Engine, spec: SandboxSpec, folder: Path, name: str, service: dict[str, Any]) -> None:
    """Keep a service to the task's own files, and out of the way of other trials."""

    def own(path: str | Path) -> Path:
        if not Path(path).resolve().is_relative_to(folder):
            raise Fault(f"{FILE_NAME}: {name} uses {path}, which is outside {folder}. Move it there.", retry=False)
        return Path(path)

    def is_log_mount(volume: Mapping[str, Any]) -> bool:
        return name == MAIN and volume.get("source") == volume["target"] and volume["target"] in LOG_FOLDERS.values()

    service["volumes"] = [volume for volume in service.get("volumes", ()) if not is_log_mount(volume)]
    for volume in service["volumes"]:
        if volume["type"] == "bind":
            own(volume["source"])
            volume["read_only"] = True
    service.pop("ports", None)
    # Compose refuses a limit that is given in both spellings.
    limits = service.pop("deploy", {}).get("resources", {}).get("limits", {})
    service |= {_LIMIT_KEYS[key]: value for key, value in limits.items() if key in _LIMIT_KEYS}
    if alias := service.pop("container_name", None):
        service["networks"] = {
            network: (joined or {}) | {"aliases": [*(joined or {}).get("aliases", ()), alias]}
            for network, joined in service.get("networks", {}).items()
        }
    context, flags = None, []
    if build := service.pop("build", None):
        context = await asyncio.to_thread(Tree.scan, own(build["context"]))
        dockerfile = own(context.root / build.get("dockerfile", "Dockerfile"))
        flags = [f"--build-arg={key}={value}" for key, value in build.get("args", {}).items() if value is not None]
        flags += [f"--target={build['target']}"] if "target" in build else []
        variety = xxhash.xxh3_64_hexdigest(repr(flags).encode() + dockerfile.read_bytes())
        service["image"], flags = f"{built_image(context)}-{variety}", [*flags, f"--file={dockerfile}"]
    elif service["image"] == spec.environment.image:
        context = spec.environment.build
    await images.image(engine, spec, service["image"], context, *flags)
    service["pull_policy"] = "never"


def _make_main(service: dict[str, Any], settings: Mapping[str, Any]) -> None:
    host = settings["HostConfig"]
    given = {
        "working_dir": settings["WorkingDir"],
        "stdin_open": True,
        "environment": service.get("environment", {}) | _literal(dict(v.split("=", 1) for v in settings["Env"])),
        "volumes": service.get("volumes", [])
        + [
            {"type": "bind", "source": mount["Source"], "target": mount["Target"], "read_only": mount["ReadOnly"]}
            for mount in host["Mounts"]
        ],
        "cpu_quota": host["CpuQuota"],
        "mem_limit": host["Memory"],
        "memswap_limit": host["MemorySwap"],
        "pids_limit": host["PidsLimit"],
    }
    if requests := host["DeviceRequests"]:
        gpus = {"driver": "nvidia", "device_ids": requests[0]["DeviceIDs"], "capabilities": ["gpu"]}
        resources = service.setdefault("deploy", {}).setdefault("resources", {})
        resources.setdefault("reservations", {})["devices"] = [gpus]
    if host["CpuQuota"]:
        service.pop("cpus", None)
    service |= {key: value for key, value in given.items() if value}
    service["command"] = service.get("command") or [word.replace("$", "$$") for word in settings["Cmd"]]


def _literal(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value.replace("$", "$$") for name, value in variables.items()}


@cache
def _program() -> list[str]:
    for line in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(line[0]):
            version = subprocess.run([*line, "version", "--short"], capture_output=True, text=True, check=False)
            if version.returncode == 0 and not version.stdout.startswith("1."):
                return line
    raise Fault("this task has sidecars, which need Docker Compose 2 or later. Install it.", retry=False)
