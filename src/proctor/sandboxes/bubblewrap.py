"""Linux namespaces through bubblewrap: no daemon and no root. Commands see the host's /usr, read-only."""

import glob
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path

from proctor.sandboxes.base import Mount, masked
from proctor.sandboxes.nvidia import Gpu
from proctor.sandboxes.supervised import SupervisedSandbox
from proctor.sandboxes.supervisors import Server, packed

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
        try:
            Server(cls.interpreter).rehearse(packed(b"/", [program, *_ISOLATION, *_system()], 1 << 16, 1 << 30))
        except OSError as error:
            return (
                f"bubblewrap does not work here ({error}). It needs user namespaces; on "
                "Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0."
            )
        return None

    def seen_at(self, name: str) -> str:
        return {"workspace": self.spec.environment.workdir, "home": "/home/agent", "tmp": "/tmp"}[name]

    def search_path(self) -> str:
        return search_path()

    @staticmethod
    @contextmanager
    def interpreter() -> Iterator[str]:
        """Give this Python's path on a read-only mount.

        A command starts as a copy of its supervisor, so /proc/self/exe could lead it to that file.
        """
        python = os.path.realpath(sys.executable)
        line = [_program(), "--unshare-user-try", *_system(), "--ro-bind", python, python]
        line += ["/bin/sh", "-c", "echo $$; read -r _"]
        pipe = subprocess.PIPE
        with subprocess.Popen(line, stdin=pipe, stdout=pipe, stderr=pipe, env={}, start_new_session=True) as view:
            assert view.stdout and view.stderr
            if not (pid := view.stdout.readline()):
                raise OSError(view.stderr.read().decode(errors="replace").strip())
            yield f"/proc/{int(pid)}/root{python}"

    def isolation(self) -> list[str]:
        program = _program()
        line = [*(self.overlay.entering(program) if self.overlay else [program]), *_ISOLATION, "--hostname", "sandbox"]
        # Mounts may lie under /tmp, so it comes before them.
        line += ["--bind", str(self.on_host("tmp")), "/tmp", *_system()]
        if megabytes := self.spec.environment.shared_memory_mb:
            line += ["--size", str(megabytes << 20), "--tmpfs", "/dev/shm"]
        line += _gpus(self.spec.gpus)
        if self.is_online:
            line += ["--share-net", "--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf"]
        hidden = (*self.spec.hidden, self.spec.scratch)
        line += _masks(_system_mounts_over(hidden), hidden)
        for name in ("workspace", "home"):
            line += ["--bind", str(self.on_host(name)), self.seen_at(name)]
        for mount in self.spec.mounts:
            line += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
        return [*line, *_masks(self.spec.mounts, hidden)]


def search_path() -> str:
    python, prefix = _python()
    return f"{_SYSTEM_PATH}:{os.path.dirname(python)}" if prefix else _SYSTEM_PATH


def _program() -> str:
    return _found("bwrap", os.environ.get("PATH"))


@cache
def _found(program: str, search: str | None) -> str:
    return os.path.abspath(shutil.which(program, path=search) or program)


@cache
def _python() -> tuple[str, str | None]:
    """Return a Python for commands, and the prefix to mount if the system has none of its own."""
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


@lru_cache(maxsize=16)
def _system_mounts_over(paths: tuple[Path, ...]) -> list[Mount]:
    return [mount for mount in _system_mounts() if any(path.is_relative_to(mount.source) for path in paths)]


@cache
def _system() -> tuple[str, ...]:
    line = ["--proc", "/proc", "--dev", "/dev", "--dir", "/run"]
    if not os.geteuid():
        # Root needs no capability to change the kernel's settings, and bubblewrap leaves them writable.
        line += ["--ro-bind", "/proc/sys", "/proc/sys"]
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
