"""Each peer's own Python environment, under Proctor's cache folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from proctor.core.resources import cache_folder

REQUIREMENTS = {
    "inspect": ("inspect-ai==0.3.298", "openai"),
    "harbor": ("harbor==0.26.0",),
    "litellm": ("litellm[proxy]==1.108.22",),
}


def environment(peer: str) -> Path:
    return cache_folder() / "speed" / REQUIREMENTS[peer][0].replace("==", "-").replace("[proxy]", "")


def program(peer: str, name: str | None = None) -> Path:
    return environment(peer) / "bin" / (name or peer)


def install(peer: str) -> None:
    """Installs a peer, once. This is the only step that uses the network."""
    folder = environment(peer)
    if (folder / "installed").exists():
        return
    print(f"Installing {' '.join(REQUIREMENTS[peer])} into {folder}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    subprocess.run(_creation(folder), check=True)
    # The run that warms each harness up compiles what it imports, which is far less than what is installed.
    pip = ["nice", folder / "bin/python", "-m", "pip", "install", "-q", "--no-compile"]
    subprocess.run([*pip, *REQUIREMENTS[peer]], check=True)
    (folder / "installed").touch()


def _creation(folder: Path) -> list[str | Path]:
    """The command that makes an environment of Python 3.12, the oldest that Harbor runs on."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in filter(None, [shutil.which("python3.12"), *sorted(pyenv.glob("versions/3.12.*/bin/python"))]):
        if subprocess.run([python, "-c", "import ensurepip"], capture_output=True).returncode == 0:
            return [python, "-m", "venv", folder]
    if shutil.which("micromamba"):
        return ["micromamba", "create", "-q", "-y", "-p", folder, "-c", "conda-forge", "python=3.12", "pip"]
    raise SystemExit("The peers need python3.12 or micromamba on PATH. Install one, or pass --only proctor.")
