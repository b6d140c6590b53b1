"""Writing a suite: tasks made from source code, or a small one to start from."""

import os
import shutil
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.userfiles import unknown
from proctor.generate.drafts import suite_files
from proctor.generate.sources import read_sources
from proctor.generate.template import FILES

KINDS = ("bugs", "refactors")
MAX_COUNT = 10_000


@dataclass(frozen=True)
class Generated:
    path: Path
    tasks: int
    """Fewer than were asked for if the source holds no more."""
    skipped: Mapping[str, int]
    """Files that could not be used, by reason. Only those that were tried count as unparsable."""


def generate_suite(
    source: str | os.PathLike[str], out: str | os.PathLike[str], *, kind: str = "bugs", count: int = 20, seed: int = 42
) -> Generated:
    """Write up to `count` tasks, made from the code under `source`, to the new or empty folder `out`."""
    root, target = Path(source).expanduser().resolve(), Path(out).expanduser().resolve()
    if kind not in KINDS:
        raise BadInput(unknown("kind", kind, KINDS))
    if not 1 <= count <= MAX_COUNT:
        raise BadInput(f"cannot make {count} tasks. Ask for 1 to {MAX_COUNT:,}.")
    if not root.is_dir():
        raise BadInput(f"{source}: is not a folder. Name the folder that holds the code.")
    if target.is_relative_to(root):
        raise BadInput(f"{out}: lies inside {source}, which is never changed. Choose an --out beside it.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise BadInput(f"{out}: is not an empty folder. Choose another --out, or remove it.")
    skipped = Counter[str]()
    try:
        maker = import_module(f"proctor.generate.{kind}")
        drafts = list(islice(maker.drafts(read_sources(root, maker.SUFFIXES, skipped), seed, skipped), count))
    except ModuleNotFoundError as error:
        raise BadInput(f'generating needs {error.name}. Run `pip install -e ".[generate]"` in the clone.') from None
    if not drafts:
        raise BadInput(
            f"{source}: no task could be made. --kind {kind} needs {maker.NEEDS}. {left_out(skipped)}".strip()
        )
    _write(target, suite_files(drafts, seed))
    return Generated(target, len(drafts), dict(skipped))


def init(folder: str | os.PathLike[str] = ".") -> Path:
    """Write experiment.toml and suite/ in the folder, and return the experiment's path."""
    target = Path(folder).expanduser()
    for name in _top_names(FILES):
        if os.path.lexists(target / name):
            raise BadInput(f"{target / name}: exists, so nothing was written. Name another folder: proctor init FOLDER")
    _write(target, {path: text.encode() for path, text in FILES.items()})
    return target / "experiment.toml"


def left_out(skipped: Mapping[str, int]) -> str:
    reasons = ", ".join(f"{number:,} {reason}" for reason, number in sorted(skipped.items()))
    return reasons and f"Files skipped: {reasons}."


def _top_names(files: Mapping[str, object]) -> list[str]:
    return sorted({path.partition("/")[0] for path in files})


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write all the files or none, as part of a suite would pass for the whole. No top name may exist yet."""
    try:
        for path, data in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
    except BaseException as error:
        for name in _top_names(files):
            shutil.rmtree(folder / name, ignore_errors=True)
            if os.path.isfile(folder / name):
                (folder / name).unlink()
        if isinstance(error, OSError):
            raise BadInput(f"{folder}: cannot be written ({error.strerror}). Choose another folder.") from None
        raise
