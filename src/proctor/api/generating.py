"""Writing a suite: tasks made from source code or its history, or a small one to start from."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

from proctor.api.loop import finish
from proctor.core import text
from proctor.core.errors import BadInput
from proctor.core.extras import needs_extra
from proctor.core.userfiles import unknown
from proctor.generate.drafts import suite_files
from proctor.generate.sources import read_sources
from proctor.generate.template import FILES

KINDS = ("bugs", "refactors", "history")
MAX_COUNT = 10_000


@dataclass(frozen=True)
class Generated:
    path: Path
    tasks: int
    """The number of tasks written. It is lower than requested if the source yields no more."""
    skipped: Mapping[str, int]
    """Files that could not be used, by reason. Only those that were tried count as unparsable.

    For history, it counts the commits that were dropped.
    """
    summary: str = ""
    """What `proctor generate` says at its end."""


def generate_suite(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    kind: str = "bugs",
    count: int = 20,
    seed: int = 42,
    progress: Callable[[str], None] = lambda line: None,
    **settings: Any,
) -> Generated:
    """Write up to `count` tasks, made from the code or the history of `source`, to the folder `out`.

    The kind `history` takes further settings, named as its flags, and gives `progress` a line for each commit.
    """
    if kind not in KINDS:
        raise BadInput(unknown("kind", kind, KINDS))
    if not 1 <= count <= MAX_COUNT:
        raise BadInput(f"cannot make {count} tasks. Ask for 1 to {MAX_COUNT:,}.")
    if kind != "history" and (given := [key for key, value in settings.items() if value is not None]):
        raise BadInput(f"only --kind history takes {', '.join(given)}. Add that, or leave them out.")
    try:
        if kind == "history":
            return _from_history(os.fspath(source), out, count, settings, progress)
        return _from_code(source, out, kind, count, seed)
    except ModuleNotFoundError as error:
        raise BadInput(needs_extra(f"{error.name} is missing, and generating", "generate")) from None


def _from_history(
    source: str, out: str | os.PathLike[str], count: int, settings: Mapping[str, Any], progress: Callable[[str], None]
) -> Generated:
    from proctor.api import history

    target = Path(out).expanduser().resolve()
    funnel, lines = finish(lambda: history.generate(source, target, count, settings, progress))
    summary = "\n".join(lines).strip("\n")
    if not any(target.glob("*/task.toml")):
        raise BadInput(f"no task could be made.\n\n{summary}")
    return Generated(target, funnel.tasks, {str(reason): n for reason, n in funnel.dropped.items()}, summary)


def _from_code(
    source: str | os.PathLike[str], out: str | os.PathLike[str], kind: str, count: int, seed: int
) -> Generated:
    root, target = Path(source).expanduser().resolve(), Path(out).expanduser().resolve()
    if not root.is_dir():
        raise BadInput(f"{source}: is not a folder. Name the folder that holds the code.")
    if target.is_relative_to(root):
        raise BadInput(f"{out}: lies inside {source}, which Proctor never changes. Choose an --out outside it.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise BadInput(f"{out}: is not an empty folder. Choose another --out, or remove it.")
    skipped = Counter[str]()
    maker = import_module(f"proctor.generate.{kind}")
    drafts = list(islice(maker.drafts(read_sources(root, maker.SUFFIXES, skipped), seed, skipped), count))
    if not drafts:
        raise BadInput(
            f"{source}: no task could be made. --kind {kind} needs {maker.NEEDS}. {left_out(skipped)}".strip()
        )
    _write(target, suite_files(drafts, seed))
    shortfall = f"That is fewer than the {count:,} asked for: no more were found in {source}."
    wrote = f"Wrote {text.count(len(drafts), 'task')} to {out}."
    lines = [wrote, shortfall if len(drafts) < count else "", left_out(skipped)]
    return Generated(target, len(drafts), dict(skipped), "\n".join(filter(None, lines)))


def init(folder: str | os.PathLike[str] = ".") -> Path:
    """Write experiment.toml and suite/ in the folder, and return the experiment's path."""
    target = Path(folder).expanduser()
    for name in _top_names(FILES):
        if os.path.lexists(target / name):
            raise BadInput(f"{target / name}: exists, so nothing was written. Name another folder: proctor init FOLDER")
    _write(target, {path: content.encode() for path, content in FILES.items()})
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
