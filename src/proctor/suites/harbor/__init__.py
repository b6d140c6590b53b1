"""Harbor's datasets: finding their tasks."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from pydantic import JsonValue

from proctor.core.errors import BadInput
from proctor.core.task import Suite, Task
from proctor.core.userfiles import read_toml
from proctor.suites.base import Reader, only_folder
from proctor.suites.harbor.options import HarborOptions
from proctor.suites.native import NativeReader, subfolders

_DEPTH = 2
"""How many levels below a repository's root its folder of tasks may be, as in datasets/NAME."""


class HarborReader(Reader):
    Options = HarborOptions
    new_run_options: ClassVar[Mapping[str, JsonValue]] = {"grading": "harbor"}

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return bool(_datasets(root))

    def read(self, options: HarborOptions) -> Suite:
        # Every suite is shown to this reader, and few need this slow import.
        from proctor.suites.harbor.tasks import task_or_refusal

        if not (found := _datasets(self.root)):
            raise BadInput(f"{self.root}: holds no Harbor task. Each is a folder with task.toml and instruction.md.")
        top, *others = found
        if others:
            raise BadInput(f"{self.root}: holds several Harbor datasets. Name one: {', '.join(map(str, found))}")
        folders = [top] if _is_task(top) else list(filter(_is_meant_as_task, subfolders(top)))
        # dataset.toml may list a task by a name that only its task.toml has.
        names = {folder.name for folder in folders}
        self.needs_labels |= any(_missing(place / "dataset.toml", names) for place in {self.root, top})
        tasks = tuple(
            self.unwanted(name := folder.name or self.name)
            or task_or_refusal(folder.resolve(), name, options, self.wants, is_held=bool(self.held))
            for folder in folders
        )
        for folder in dict.fromkeys((self.root, top)):
            _require_listed(folder / "dataset.toml", tasks)
        return Suite(
            name=self.name,
            format="harbor",
            tasks=tasks,
            agent_defaults={"builtin": {"tools": "read,ls,replace,write,bash"}},
            notes=options.notes(),
        )


def _datasets(root: Path) -> list[Path]:
    """Return the nearest folders, from the root down, that hold tasks."""
    if not root.is_dir():
        return []
    if any(map(_is_task, [root, *subfolders(root)])):
        return [root]
    if only_folder(root) or NativeReader.recognises(root):
        return []
    level = [root]
    with suppress(OSError):
        for _ in range(_DEPTH):
            level = [inner for folder in level for inner in subfolders(folder)]
            if found := [folder for folder in level if any(map(_is_task, subfolders(folder)))]:
                return [] if _is_other_format(root) else [f for f in found if f == root / "tasks"] or found
    return []


def _is_other_format(root: Path) -> bool:
    """Say whether a folder is a suite of another format, which only happens to contain Harbor tasks."""
    from proctor.suites.naturebench.packages import holds_packages
    from proctor.suites.smoke import SmokeReader

    return _has_evals(root) or holds_packages(root) or SmokeReader.recognises(root)


def _has_evals(root: Path) -> bool:
    """Say whether a folder has a skill's evals outside its Harbor tasks, which may have skills of their own."""
    for folder, inner, files in os.walk(root):
        if {"evals.json", "eval_queries.json"}.intersection(files):
            return True
        inner[:] = [name for name in inner if not _is_task(Path(folder, name))]
    return False


def _is_task(folder: Path) -> bool:
    has_instruction = (folder / "instruction.md").exists() or (folder / "steps").is_dir()
    return has_instruction and (folder / "task.toml").exists() and not (folder / "prompt.md").exists()


def _is_meant_as_task(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("task.toml", "instruction.md"))


def _require_listed(path: Path, tasks: tuple[Task, ...]) -> None:
    present = {task.id for task in tasks} | {str(task.metadata.get("name")) for task in tasks}
    if missing := _missing(path, present):
        raise BadInput(
            f"{path}: lists {', '.join(missing[:10])}, which is not in its folder. "
            "Run `harbor download` to get the whole dataset."
        )


def _missing(path: Path, present: set[str]) -> list[str]:
    listed = read_toml(path).get("tasks", []) if path.exists() else []
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise BadInput(f"{path}: tasks must be [[tasks]] tables, each with a name.")
    names = (str(entry.get("name")) for entry in listed)
    return [name for name in names if not {name, name.rpartition("/")[2]} & present]
