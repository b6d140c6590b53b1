"""CLIs in Proctor's cache: one folder for each version and platform, with the runtime that it needs."""

import fcntl
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, Self

from proctor.agents.releases import Release, release_of
from proctor.core.errors import BadInput
from proctor.core.resources import cache_folder

_VERSION = re.compile(r"\d+\.\d+\.\d+[0-9A-Za-z.+-]{0,60}")
_NODE = "nodejs=22"
_BUN = "bun@1.5.0"
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_CPUS = {"x86_64": "x64", "amd64": "x64", "x64": "x64", "aarch64": "arm64", "arm64": "arm64"}
_CONDA = {"linux-x64": "linux-64", "linux-arm64": "linux-aarch64", "darwin-x64": "osx-64", "darwin-arm64": "osx-arm64"}
_RUNTIMES = {"node": "runtime/bin/node", "python": "runtime/bin/python", "bun": "node_modules/@oven/bun-*/bin/bun"}


class Platform(NamedTuple):
    system: str
    cpu: str

    def __str__(self) -> str:
        return f"{self.system}-{self.cpu}"

    @classmethod
    def parse(cls, text: str) -> Self:
        system, cpu, *_ = (*re.split("[/-]", text.lower()), "")
        parsed = cls(system, _CPUS.get(cpu, cpu))
        if str(parsed) not in _CONDA:
            raise BadInput(f"no CLI is built for the platform {text!r}. Write linux/amd64 or linux/arm64.")
        return parsed

    @classmethod
    def of(cls, *, container: bool) -> Self:
        if container and (chosen := os.environ.get("DOCKER_DEFAULT_PLATFORM")):
            return cls.parse(chosen)
        return cls("linux" if container else sys.platform, _CPUS.get(platform.machine(), platform.machine()))


def folder_of(name: str, version: str, target: Platform) -> Path:
    if not _VERSION.fullmatch(version):
        raise BadInput(f"{version!r} is not an exact version. Write one such as {release_of(name).pinned}.")
    return cache_folder() / "agents" / name / version / str(target)


def installed(name: str) -> dict[str, list[str]]:
    """Return the platforms of each version of a CLI in the cache, oldest version first."""
    found: dict[str, list[str]] = {}
    for folder in sorted((cache_folder() / "agents" / name).glob("*/*")):
        if folder.name in _CONDA:
            found.setdefault(folder.parent.name, []).append(folder.name)
    return dict(sorted(found.items(), key=lambda item: [int(number) for number in re.findall(r"\d+", item[0])]))


def entry_in(folder: Path, release: Release) -> Path | None:
    return _first(folder, release.entry)


def runtime_in(folder: Path, release: Release) -> Path | None:
    return _first(folder, _RUNTIMES[release.runtime]) if release.runtime else None


def install(name: str, version: str, target: Platform) -> Path:
    """Download a CLI unless it is in the cache, and return its folder. The folder appears only once it is complete."""
    release, folder = release_of(name), folder_of(name, version, target)
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = folder.with_suffix(".part")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                _fetch(release, version, target, draft)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder


def _fetch(release: Release, version: str, target: Platform, folder: Path) -> None:
    if release.runtime == "python":
        _runtime(f"python={_PYTHON}", target, folder)
        _pip(f"{release.package}=={version}", target, folder / f"runtime/lib/python{_PYTHON}/site-packages")
    else:
        _npm([f"{release.package}@{version}", *([_BUN] if release.runtime == "bun" else [])], target, folder)
    # Without micromamba, this machine's own build can still run on the Node.js that came with npm.
    if release.runtime == "node" and (shutil.which("micromamba") or target != Platform.of(container=False)):
        _runtime(_NODE, target, folder)
    if not entry_in(folder, release):
        raise BadInput(f"{release.package} {version} has no {release.entry} for {target}. Try {release.pinned}.")


def _npm(packages: list[str], target: Platform, folder: Path) -> None:
    line = ["npm", "install", "--prefix", str(folder), "--no-audit", "--no-fund", "--ignore-scripts"]
    _run([*line, f"--os={target.system}", f"--cpu={target.cpu}", "--libc=glibc", *packages], "Install Node.js.")


def _runtime(package: str, target: Platform, folder: Path) -> None:
    line = ["micromamba", "create", "--yes", "--override-channels", "--channel", "conda-forge"]
    line += ["--platform", _CONDA[str(target)], "--prefix", str(folder / "runtime"), package]
    _run(line, f"Install it, so that Proctor can download a {package.partition('=')[0]} that runs in any container.")


def _pip(package: str, target: Platform, folder: Path) -> None:
    line = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:", "--target", str(folder)]
    if target != Platform.of(container=False):
        cpu = "x86_64" if target.cpu == "x64" else "aarch64"
        line += [f"--platform={tag}_{cpu}" for tag in ("manylinux_2_28", "manylinux2014")]
    _run([*line, package], "")


def _run(line: list[str], fix: str) -> None:
    if not shutil.which(line[0]):
        raise BadInput(f"{line[0]} is not on PATH. {fix}")
    result = subprocess.run(line, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    if result.returncode:
        said = (result.stderr.strip() or result.stdout.strip())[-2000:]
        raise BadInput(f"{line[-1]} could not be installed ({line[0]} exited with {result.returncode}).\n{said}")


def _first(folder: Path, pattern: str) -> Path | None:
    """Return the shortest path that matches. It is the plain build, not one for musl or for older processors."""
    found = min(folder.glob(pattern), key=lambda path: len(str(path)), default=None)
    return found and found.resolve()
