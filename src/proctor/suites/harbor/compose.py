"""What a task's compose file may ask for. Compose can hand a container the whole host, so the rest is refused."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from proctor.core.errors import BadInput
from proctor.core.userfiles import read_text

_TOP = {"services", "networks", "volumes", "version", "name"}
_SERVICE = {
    *("image", "build", "command", "entrypoint", "environment", "working_dir", "user", "hostname", "container_name"),
    *("depends_on", "healthcheck", "networks", "expose", "ports", "links", "extra_hosts", "volumes", "tmpfs"),
    *("init", "restart", "tty", "stdin_open", "labels", "platform", "pull_policy", "read_only", "cap_drop"),
    *("stop_signal", "stop_grace_period", "shm_size", "ulimits", "cpus", "mem_limit", "pids_limit"),
}
_BUILD = {"context", "dockerfile", "args", "target"}
_PROVIDED = ("CONTEXT_DIR", "MAIN_IMAGE_NAME")
_REFERENCE = re.compile(r"\$\$|\$\{(\w+)(:?[-+])?|\$([A-Za-z_]\w*)")


def check(path: Path, allowed: Collection[str]) -> None:
    import yaml

    try:
        project = yaml.safe_load(read_text(path))
        unsupported = list(_unsupported(project))
    except (yaml.YAMLError, RecursionError) as error:
        raise BadInput(f"{path}: is not valid YAML: {error}") from None
    except (AttributeError, TypeError, KeyError):
        raise BadInput(f"{path}: is not a compose file. It needs a table `services` of tables.") from None
    if unsupported:
        raise BadInput(f"{path}: {', '.join(unsupported)} is not supported. Remove it, or --exclude the task.")
    if (path.parent / ".env").exists():
        return
    for braced, fallback, bare in _REFERENCE.findall(repr(project["services"])):
        if (name := braced or bare) and not fallback and name not in _PROVIDED:
            require_variable(name, allowed, path)


def require_variable(name: str, allowed: Collection[str], where: Path) -> None:
    if name not in allowed:
        raise BadInput(f"{where}: asks for your variable {name}. To let tasks have it: --set allow_variables={name}")
    if name not in os.environ:
        raise BadInput(f"{where}: needs the variable {name}, which is not set. Export it.")


def _unsupported(project: Any) -> Iterator[str]:
    def others(table: Any, known: Collection[str], at: str) -> Iterator[str]:
        return (f"{at}{key}" for key in (table or {}) if key not in known and not key.startswith("x-"))

    yield from others(project, _TOP, "")
    for name, service in project["services"].items():
        yield from others(service, _SERVICE, f"services.{name}.")
        if isinstance(build := (service or {}).get("build"), dict):
            yield from others(build, _BUILD, f"services.{name}.build.")
    for kind, known in (("networks", ("driver", "internal", "name")), ("volumes", ("name",))):
        for name, item in (project.get(kind) or {}).items():
            yield from others(item, known, f"{kind}.{name}.")
