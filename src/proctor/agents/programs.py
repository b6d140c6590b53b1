"""A program on the host, and what a sandbox must mount to run it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from proctor.agents import installs
from proctor.agents.installs import Platform
from proctor.agents.releases import release_of
from proctor.core.errors import BadInput
from proctor.sandboxes.base import Mount

_INSTALL_AT = "/opt/proctor/agent"
_PYTHON_AT = "/opt/proctor/python"
_SYSTEM = ("/usr", "/bin", "/sbin", "/nix/store")
_SECONDS_TO_ANSWER = 120
_OWN_PATH = {
    "python": ("-I", "-c", "import sys; print(sys.executable)"),
    **dict.fromkeys(("node", "bun"), ("-p", "process.execPath")),
}
_MINI_METADATA = "lib/python3*/site-packages/mini_swe_agent-*.dist-info"


@dataclass(frozen=True)
class Program:
    argv: tuple[Path | str, ...]
    """The command line. Each `Path` is on the host, under one of the mounts or in a system folder."""
    mounts: tuple[Mount, ...]


def choose_version(name: str, wanted: str | None) -> str | None:
    """Return the cached version that a variant gets: the one it names, else the pinned one, else the newest."""
    versions, pinned = installs.installed(name), release_of(name).pinned
    if wanted and wanted not in versions:
        raise BadInput(f"{name} {wanted} is not installed. Run `proctor agents install {name}@{wanted}`.")
    return wanted or (pinned if pinned in versions else next(reversed(versions), None))


def from_cache(name: str, version: str, *, in_container: bool) -> Program:
    release, target = release_of(name), Platform.of(container=in_container)
    folder = installs.folder_of(name, version, target).resolve()
    if not (entry := installs.entry_in(folder, release)):
        fix = f"proctor agents install {name}@{version} --platform {target.system}/{target.cpu}"
        raise BadInput(f"{name} {version} is not installed for {target}. Run `{fix}`.")
    mount = Mount(folder, _INSTALL_AT)
    if runtime := installs.runtime_in(folder, release):
        # The workspace's own modules and Python variables must not reach the agent's interpreter.
        return Program((runtime, *(["-I"] if release.runtime == "python" else []), entry), (mount,))
    if release.runtime and in_container:
        raise BadInput(
            f"{name} has no runtime for a container. "
            f"Remove {folder}, install micromamba, then run `proctor agents install {name}@{version}`."
        )
    return from_file(entry, (mount,))


def on_path(name: str) -> Path:
    command = release_of(name).command
    if not (found := shutil.which(command)):
        raise BadInput(f"{name} is not installed: `{command}` is not on PATH. Run `proctor agents install {name}`.")
    return Path(found).resolve()


def from_path(name: str, *, in_container: bool = False) -> Program:
    file = on_path(name)
    if in_container:
        if Platform.of(container=True) != Platform.of(container=False):
            raise BadInput(f"the {name} on PATH cannot run in a container. Run `proctor agents install {name}`.")
        package = _package_of(file)
        return from_file(file, [Mount(package, f"{_INSTALL_AT}/{package.name}")], in_container)
    return from_file(file, package_mounts(file))


def from_file(file: Path, mounts: Sequence[Mount], in_container: bool = False) -> Program:
    """Return the program for a file. A script is started through its interpreter, so the sandbox's PATH stays as is."""
    words = shebang(file)
    # A container has interpreters of its own, and the host's would not run there.
    if in_container or not words or words[0] == "/bin/sh":
        return Program((*words, file), tuple(mounts))
    if not (found := shutil.which(words[0])):
        raise BadInput(f"{file} runs on {words[0]}, which was not found. Install it.")
    interpreter = from_interpreter(Path(found))
    needed = [mount for mount in interpreter.mounts if not _covered(mount.target, mounts)]
    return Program((*interpreter.argv, *words[1:], file), (*mounts, *needed))


def is_installed(file: Path) -> bool:
    """Say whether a file is part of an installed program, and so would not work as a copy by itself."""
    in_environment = any((file.parent.parent / marker).exists() for marker in ("pyvenv.cfg", "conda-meta"))
    return _is_system(file) or in_environment or "node_modules" in file.parts or _is_interpreter(file)


def from_installed(file: Path) -> Program:
    """Return an installed program, mounted where it lies with its package and its interpreter."""
    if _is_interpreter(file):
        return from_interpreter(file)
    return from_file(file.resolve(), package_mounts(file.resolve()))


def package_mounts(file: Path) -> tuple[Mount, ...]:
    return tuple(_in_place(_package_of(file)))


def from_interpreter(file: Path) -> Program:
    interpreter = _behind_shim(file.parent.resolve() / file.name)
    is_virtual = (interpreter.parents[1] / "pyvenv.cfg").exists()
    return Program((interpreter if is_virtual else interpreter.resolve(),), tuple(_in_place(*_runtime_of(interpreter))))


@cache
def own_python(*, in_container: bool) -> Program:
    """Return Proctor's own Python, with only its standard library, for an image that may have none."""
    if not in_container:
        found = from_interpreter(Path(sys.executable))
        return Program((*found.argv, "-I", "-S"), found.mounts)
    mapped = Path("/proc/self/maps").read_text().split() if sys.platform == "linux" else []
    if not (loader := next((Path(word) for word in mapped if re.fullmatch(r"/.*/ld-[^/]*\.so[.\d]*", word)), None)):
        return Program(("python3", "-I", "-S"), ())
    # With this machine's loader and libraries, it needs nothing of the image.
    system, libraries, python = (f"{_PYTHON_AT}/{name}" for name in ("system", sys.platlibdir, "bin/python"))
    places = {system: loader.parent, libraries: Path(sys.base_prefix, sys.platlibdir), python: Path(sys.executable)}
    argv = (f"{system}/{loader.name}", "--library-path", f"{libraries}:{system}", python, "-I", "-S")
    return Program(argv, tuple(Mount(path.resolve(), target) for target, path in places.items()))


@cache
def version_of(file: Path) -> str:
    """Return a program's version. It is read from its package if it has one, since some CLIs take seconds to start."""
    for folder in file.parents:
        if "node_modules" in folder.parts:
            with suppress(OSError, ValueError, KeyError):
                return str(json.loads((folder / "package.json").read_bytes())["version"])
    if file.name == "mini" and (found := next(file.parents[1].glob(_MINI_METADATA), None)):
        return found.stem.partition("-")[2]
    match = re.search(r"\d+\.\d+[\w.+-]*", _ask([file], "--version"))
    return match[0] if match else "unknown"


def whereabouts(name: str) -> list[str]:
    found = [f"{version} ({', '.join(targets)})" for version, targets in installs.installed(name).items()]
    return found + [f"{path} on PATH" for path in [shutil.which(release_of(name).command)] if path]


def try_out(name: str) -> str:
    """Check that the CLI which a variant would get starts, and return its version and source in words."""
    version = choose_version(name, None)
    if version and str(Platform.of(container=False)) not in installs.installed(name)[version]:
        return f"{version}, for containers only"
    program = from_cache(name, version, in_container=False) if version else from_path(name)
    _ask(program.argv, "--help" if release_of(name).runtime == "python" else "--version")
    return f"{version}, in the cache" if version else f"{version_of(on_path(name))}, on PATH"


@cache
def _behind_shim(interpreter: Path) -> Path:
    """Return the real interpreter behind a version manager's shim, which would need the user's home to find it."""
    question = _OWN_PATH.get(interpreter.name.rstrip("0123456789."))
    if not question or not (interpreter.parent.name == "shims" or ".volta" in interpreter.parts):
        return interpreter
    said = subprocess.run([interpreter, *question], input=b"", capture_output=True, check=False).stdout.strip()
    if not said:
        raise BadInput(f"{interpreter} does not run. Fix it, or put another first on PATH.")
    return Path(os.fsdecode(said))


def _is_interpreter(file: Path) -> bool:
    return file.name.rstrip("0123456789.") in _OWN_PATH


def _ask(argv: Sequence[Path | str], question: str) -> str:
    """Run a program with one flag and return its output. Its home is empty, so it sees no settings or keys."""
    with tempfile.TemporaryDirectory() as home:
        variables = {"PATH": os.environ.get("PATH", os.defpath), "HOME": home, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        try:
            result = subprocess.run(
                [*argv, question], input=b"", capture_output=True, env=variables, cwd=home, timeout=_SECONDS_TO_ANSWER
            )
            if not result.returncode:
                return result.stdout.decode(errors="replace")
            cause = result.stderr.decode(errors="replace").strip()[-300:] or f"exit code {result.returncode}"
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = str(error)
    raise BadInput(f"{argv[-1]} does not run ({cause}). Remove it, and run `proctor agents install`.")


def shebang(file: Path) -> list[str]:
    with file.open("rb") as opened:
        line = opened.readline(4096)
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    return [word for word in words[1:] if word != "-S"] if words and words[0].endswith("/env") else words


def _package_of(file: Path) -> Path:
    """Return the outermost node_modules above a file, where its dependencies are installed, or else the file."""
    return next((folder for folder in reversed(file.parents) if folder.name == "node_modules"), file)


def _runtime_of(interpreter: Path) -> Iterator[Path]:
    """Yield the paths that an interpreter needs. Its whole prefix is not among them, as that may be the user's home."""
    if (interpreter.parents[1] / "pyvenv.cfg").exists():
        yield interpreter.parents[1]
        link = interpreter
        while link.is_symlink():
            link = Path(os.path.normpath(link.parent / link.readlink()))
            if not link.is_relative_to(interpreter.parents[1]):
                yield link
    real = interpreter.resolve()
    yield real
    if (libraries := real.parent.parent / "lib").is_dir():
        yield libraries


def _in_place(*paths: Path) -> Iterator[Mount]:
    return (Mount(p.resolve(), str(p)) for p in dict.fromkeys(paths) if not _is_system(p))


def _is_system(path: Path) -> bool:
    return any(map(path.is_relative_to, _SYSTEM))


def _covered(path: str, mounts: Sequence[Mount]) -> bool:
    return any(Path(path).is_relative_to(mount.target) for mount in mounts)
