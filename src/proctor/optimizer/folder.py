"""The files that tie a folder to one optimization, and ensure that its test tasks are used only once."""

import os
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.revision import Revision
from proctor.core.trees import DEFAULT_RUNS_FOLDER, is_clutter
from proctor.core.userfiles import read_json, validate
from proctor.core.values import Json, Value
from proctor.optimizer.results import Search
from proctor.optimizer.study import Study
from proctor.store.disk import PARTIAL_SUFFIX, write_atomically

_BEGUN, _SEARCH = "optimization.json", "search.json"


class Begun(Value):
    identity: Json
    max_trials: int
    max_cost: float | None
    revisions: tuple[Revision, ...] = ()


def revisions_in(out: Path) -> tuple[Revision, ...]:
    """Return the commit that a remote suite had when the folder was begun, as its ref may have moved since."""
    return _read_begun(out).revisions if (out / _BEGUN).exists() else ()


def begun_in(out: Path, study: Study) -> Begun | None:
    """Return the settings that the folder was started with, or None if it is empty.

    Raises `BadInput` if the folder cannot be used for this optimization.
    """
    if study.target.file.is_relative_to(out):
        raise BadInput(f"{out}: holds the target, which is never overwritten. Choose another --out.")
    suite = study.plan.settings.suite
    if suite and out.is_relative_to(suite) and not out.is_relative_to(suite / DEFAULT_RUNS_FOLDER):
        raise BadInput(f"{out}: lies inside the suite, where it would be read as a task. Choose another --out.")
    if not (out / _BEGUN).exists():
        names = os.listdir(out) if out.is_dir() else []
        if out.is_file() or any(name != _BEGUN + PARTIAL_SUFFIX and not is_clutter(name) for name in names):
            raise BadInput(f"{out}: is neither empty nor an optimization. Give --out a new or empty folder.")
        return None
    begun = _read_begun(out)
    if changed := [key for key, value in study.identity.items() if begun.identity.get(key) != value]:
        raise BadInput(
            f"{out}: cannot be resumed, as these have changed since it began: {', '.join(changed)}. "
            "Put them back, or choose another --out."
        )
    return begun


def _read_begun(out: Path) -> Begun:
    return validate(Begun, read_json(out / _BEGUN), out / _BEGUN)


def write_begun(out: Path, begun: Begun) -> None:
    write_atomically(out / _BEGUN, begun.model_dump_json(indent=1).encode(), durable=True)


def closed_search(out: Path) -> Search | None:
    """Return the search whose best text was sent to the test, if there is one. No further search may follow it."""
    if (out / _SEARCH).exists():
        return validate(Search, read_json(out / _SEARCH), out / _SEARCH)
    if (out / "runs" / "test").exists():
        raise BadInput(f"{out / _SEARCH}: is missing, and the test tasks have been used. Restore the file.")
    return None


def close_search(out: Path, search: Search) -> None:
    write_atomically(out / _SEARCH, search.model_dump_json(indent=1).encode(), durable=True)
