"""The base class of ecosystems, which say how to install and test one commit of a project."""

import os
import re
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import ClassVar, NamedTuple

from proctor.generate.history.repository import Files

REPORT = "$PROCTOR_TEST_REPORT"


@dataclass(frozen=True)
class Toolchain:
    """What a sandbox needs in order to find an ecosystem's programs."""

    path: tuple[str, ...] = ()
    """The folders that come first on PATH."""
    mounts: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)


class Install(NamedTuple):
    command: str | None
    date: datetime | None = None
    """The cut-off for releases of dependencies, if no lock file pins them."""
    is_todays: bool = False
    """Whether it installs the newest releases."""


class Project(ABC):
    """One commit, seen as a project of one ecosystem."""

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    dependency_files: ClassVar[re.Pattern[str]]

    def __init__(self, files: Files) -> None:
        self.files = files

    @abstractmethod
    def installs(self, dates: Sequence[datetime]) -> Iterator[Install]:
        """Yield ways to install the dependencies, the most faithful first. `dates` are the cut-offs to try."""

    @abstractmethod
    def test_commands(self) -> Iterator[str]:
        """Yield commands that run all the tests and write their report, the likeliest first."""

    @classmethod
    @abstractmethod
    def toolchain(cls) -> Toolchain: ...


def host_toolchain(name: str, *asking: str, depth: int = 0) -> Toolchain:
    """Return the PATH entry and the mount that let a sandbox use one of this machine's programs.

    The command `asking` prints a path, and the program is installed `depth` levels above it. A folder that sandboxes
    already see is not mounted.
    """
    try:
        # In the project's folder, its settings could choose the program.
        said = subprocess.run(asking, cwd="/", capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return Toolchain()
    root = Path(os.fsdecode(said).strip(), *[".."] * depth).resolve()
    if root.is_relative_to("/usr") or root.is_relative_to("/nix/store"):
        return Toolchain() if root in (Path("/usr"), Path("/usr/local")) else Toolchain((f"{root}/bin",))
    # A folder such as ~/.local holds far more than the program.
    if Path.home().is_relative_to(root) or root == Path.home() / ".local":
        return Toolchain()
    return Toolchain((f"/opt/{name}/bin",), {f"/opt/{name}": str(root)})
