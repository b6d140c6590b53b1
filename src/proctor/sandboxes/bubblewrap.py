"""Linux namespaces through bubblewrap: no daemon and no root. Commands see the host's /usr, read-only."""

import glob
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from proctor.sandboxes.base import Mount, masked
from proctor.sandboxes.nvidia import Gpu
from proctor.sandboxes.supervised import SupervisedSandbox

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# The rest of /etc may hold credentials, which root could read even without capabilities.
_ETC = (
    *("alternatives", "ld.so.cache", "passwd", "group", "hosts", "nsswitch.conf", "localtime", "os-release"),
    *("ssl/certs", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust", "ca-certificates", "java-*", "fonts"),
)
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL")
# The driver's libraries look here for their modules, and for where a GPU sits.
_GPU_FACTS = ("/sys/module/nvidia", "/sys/module/nvidia_uvm", "/sys/bus/pci/devices", "/sys/devices")


class Bubblewrap(SupervisedSandbox):
    name = "bubblewrap"
    keeps_folders = True

    @classmethod
    def unavailable_reason(cls) -> str | None:
        if sys.platform != "linux":
            return "bubblewrap needs Linux."
        if not (program := shutil.which("bwrap")):
            return "bubblewrap is not installed. Install it: sudo apt-get install bubblewrap (or dnf, pacman)."
        trial = [program, *_ISOLATION, *_system(), _python()[0], "-I", "-S", "-c", ""]
        result = subprocess.run(trial, capture_output=True, text=True, env={}, cwd="/", check=False)
        if result.returncode:
            return (
                f"bubblewrap does not work here ({result.stderr.strip()}). It needs user namespaces; on "
                "Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0."
            )
        return None

    def seen_at(self, name: str) -> str:
        return {"workspace": self.spec.environment.workdir, "home": "/home/agent", "tmp": "/tmp"}[name]

    def search_path(self) -> str:
        return search_path()

    def launcher(self) -> list[str]:
        program = shutil.which("bwrap") or "bwrap"
        line = [*(self.overlay.entering(program) if self.overlay else [program]), *_ISOLATION, "--hostname", "sandbox"]
        # Mounts may lie under /tmp, so it comes before them.
        line += ["--bind", str(self.on_host("tmp")), "/tmp", *_system()]
        if megabytes := self.spec.environment.shared_memory_mb:
            line += ["--size", str(megabytes << 20), "--tmpfs", "/dev/shm"]
        line += _gpus(self.spec.gpus)
        if self.is_online:
            line += ["--share-net", "--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf"]
        hidden = (*self.spec.hidden, self.spec.scratch)
        line += _masks(_system_mounts(), hidden)
        for name in ("workspace", "home"):
            line += ["--bind", str(self.on_host(name)), self.seen_at(name)]
        for mount in self.spec.mounts:
            line += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
        line += _masks(self.spec.mounts, hidden)
        supervisor = self.supervisor_for(python := _python()[0])
        inside = f"/run/proctor/supervisor{supervisor.suffix}"
        return [*line, "--ro-bind", str(supervisor), inside, "--chdir", self.workspace.path, python, "-I", "-S", inside]


def search_path() -> str:
    python, prefix = _python()
    return f"{_SYSTEM_PATH}:{os.path.dirname(python)}" if prefix else _SYSTEM_PATH


@cache
def _python() -> tuple[str, str | None]:
    """An interpreter for the supervisor, and the prefix to mount if the system has none of its own."""
    found = shutil.which("python3", path="/usr/bin:/usr/local/bin")
    if found and os.path.realpath(found).startswith("/usr/"):
        return found, None
    return os.path.realpath(sys.executable), sys.base_prefix


@cache
def _system_mounts() -> tuple[Mount, ...]:
    paths = [path for path in _SYSTEM_FOLDERS if not os.path.islink(path)]
    paths += [path for pattern in _ETC for path in glob.glob(f"/etc/{pattern}")]
    paths += filter(None, [_python()[1]])
    return tuple(Mount(Path(path).resolve(), path) for path in paths if os.path.exists(path))


@cache
def _system() -> tuple[str, ...]:
    line = ["--proc", "/proc", "--dev", "/dev"]
    for mount in _system_mounts():
        line += ["--ro-bind", str(mount.source), mount.target]
    for path in filter(os.path.islink, _SYSTEM_FOLDERS):
        line += ["--symlink", os.readlink(path), path]
    return tuple(line)


def _gpus(gpus: Sequence[Gpu]) -> Iterator[str]:
    for device in dict.fromkeys(device for gpu in gpus for device in gpu.devices):
        yield from ("--dev-bind-try", str(device), f"/dev/{device.name}")
    for path in _GPU_FACTS if gpus else ():
        yield from ("--ro-bind-try", path, path)


def _masks(mounts: Sequence[Mount], hidden: Sequence[Path]) -> Iterator[str]:
    for target, is_folder in masked(mounts, hidden):
        yield from ("--tmpfs", target) if is_folder else ("--ro-bind", "/dev/null", target)
