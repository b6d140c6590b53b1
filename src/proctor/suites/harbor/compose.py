"""Checking a task's Compose file. Compose can give a container the whole host, so only known keys are allowed."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from proctor.core.errors import BadInput
from proctor.core.userfiles import read_text
from proctor.sandboxes.docker.compose import LOG_FOLDERS, MAIN
from proctor.suites.harbor.variables import HostVariables

_TOP = {"services", "networks", "volumes", "version", "name"}
_SERVICE = {
    *("image", "build", "command", "entrypoint", "environment", "working_dir", "user", "hostname", "container_name"),
    *("depends_on", "healthcheck", "networks", "expose", "ports", "links", "extra_hosts", "volumes", "tmpfs"),
    *("init", "restart", "tty", "stdin_open", "labels", "platform", "pull_policy", "read_only", "cap_drop"),
    *("stop_signal", "stop_grace_period", "shm_size", "ulimits", "cpus", "mem_limit", "pids_limit"),
    *("deploy", "mem_reservation", "memswap_limit", "cpu_shares", "domainname", "group_add", "env_file"),
    *("dns", "dns_search", "dns_opt"),
}
_INNER = {
    "build": {"context", "dockerfile", "args", "target"},
    "deploy": {"resources"},
    "deploy.resources": {"limits", "reservations"},
    "deploy.resources.limits": {"cpus", "memory", "pids"},
    "deploy.resources.reservations": {"cpus", "memory"},
}
_PROVIDED = {"CONTEXT_DIR", "MAIN_IMAGE_NAME", "PREBUILT_IMAGE_NAME", "CPUS", "MEMORY", *LOG_FOLDERS}
_LEFT_BLANK = re.compile(r"TEST_DIR|T_BENCH_\w+")
"""Harbor's migration tool leaves these in its files, and nothing sets them."""
_REFERENCE = re.compile(r"\$\$|\$\{(\w+)(:?[-+])?|\$([A-Za-z_]\w*)")


def check(path: Path, own: Collection[str], host: HostVariables, *, is_held: bool) -> None:
    """Raise `BadInput` if a Compose file has an unsupported key, or uses a file outside the task.

    Each variable that it names, other than the task's `own`, is requested from `host`. With `is_held`, the task belongs
    to a run that has begun, so an outside mount fails only that task's trials, as they start.
    """
    import yaml

    try:
        project = yaml.safe_load(read_text(path))
        unsupported, outside = list(_unsupported(project)), list(_outside(project, path.parent, mounts=not is_held))
        references = list(_references(project["services"]))
    except (yaml.YAMLError, RecursionError) as error:
        raise BadInput(f"{path}: is not valid YAML: {error}") from None
    except (AttributeError, TypeError, KeyError, ValueError):
        raise BadInput(
            f"{path}: is not a compose file. It needs a `services` mapping, with a mapping for each service."
        ) from None
    problems = [f"{', '.join(unsupported)} is not supported."] if unsupported else []
    if problems := problems + outside:
        raise BadInput(f"{path}: {' '.join(problems)} Remove it, or --exclude the task.")
    has_defaults = (path.parent / ".env").exists()
    for name, has_fallback in references:
        if name not in _PROVIDED and name not in own and not _LEFT_BLANK.fullmatch(name):
            host.ask(name, has_fallback=has_fallback or has_defaults)


def _references(services: Any) -> Iterator[tuple[str, bool]]:
    """Yield each variable that the services name, and whether it is optional."""
    for braced, fallback, bare in _REFERENCE.findall(repr(services)):
        if braced or bare:
            yield braced or bare, bool(fallback)
    for service in filter(None, services.values()):
        # A name with no value takes that of the host.
        given = service.get("environment") or ()
        names = [name for name in given if given[name] is None] if isinstance(given, dict) else given
        yield from ((name, True) for name in names if "=" not in name)


def _unsupported(project: Any) -> Iterator[str]:
    def others(table: Any, known: Collection[str], at: str) -> Iterator[str]:
        return (f"{at}{key}" for key in (table or {}) if key not in known and not key.startswith("x-"))

    yield from others(project, _TOP, "")
    for name, service in project["services"].items():
        yield from others(service, _SERVICE, f"services.{name}.")
        for place, keys in _INNER.items():
            table = service
            for key in place.split("."):
                table = table.get(key) if isinstance(table, dict) else None
            yield from others(table if isinstance(table, dict) else None, keys, f"services.{name}.{place}.")
    for kind, known in (("networks", ("driver", "internal", "name")), ("volumes", ("name",))):
        for name, item in (project.get(kind) or {}).items():
            yield from others(item, known, f"{kind}.{name}.")


def _outside(project: Any, folder: Path, *, mounts: bool) -> Iterator[str]:
    """Yield a message for each file outside the folder that a service uses.

    A mount whose path has a variable is checked later, when the container starts.
    """

    def is_outside(path: str) -> bool:
        return path.startswith("~") or not (folder / path).resolve().is_relative_to(folder.resolve())

    for name, service in project["services"].items():
        files = (service or {}).get("env_file") or []
        for item in files if isinstance(files, list) else [files]:
            if "$" in (path := item["path"] if isinstance(item, dict) else item) or is_outside(path):
                yield f"services.{name}.env_file names {path}, which is not a plain path in {folder.name}/."
        for item in ((service or {}).get("volumes") or ()) if mounts else ():
            source = item.get("source", "") if isinstance(item, dict) else item.rpartition(":")[0].partition(":")[0]
            if is_outside(source) or (name != MAIN and source.strip("${}") in LOG_FOLDERS):
                yield f"services.{name} mounts {source}, which is outside {folder.name}/."
