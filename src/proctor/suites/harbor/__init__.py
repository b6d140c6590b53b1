"""Harbor's datasets: finding their tasks."""

from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.task import Suite, Task
from proctor.core.userfiles import read_toml
from proctor.suites.base import Reader
from proctor.suites.harbor.tasks import HarborOptions, task_or_refusal
from proctor.suites.native import subfolders


class HarborReader(Reader):
    Options = HarborOptions

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return root.is_dir() and any(map(_is_task, [root, *subfolders(root)]))

    def read(self, options: HarborOptions) -> Suite:
        if not self.recognises(self.root):
            raise BadInput(f"{self.root}: holds no Harbor task. Each is a folder with task.toml and instruction.md.")
        folders = [self.root] if _is_task(self.root) else list(filter(_is_meant_as_task, subfolders(self.root)))
        # dataset.toml may list a task by a name that only its task.toml has.
        names = {folder.name for folder in folders}
        places = {self.root, folders[0].parent} - {self.root.parent}
        self.needs_labels |= any(_missing(place / "dataset.toml", names) for place in places)
        tasks = tuple(
            self.unwanted(name := folder.name or self.name)
            or task_or_refusal(folder.resolve(), name, options, self.wants)
            for folder in folders
        )
        _require_listed(self.root / "dataset.toml", tasks)
        tools = "read,ls,replace,write,bash"
        return Suite(name=self.name, format="harbor", tasks=tasks, agent_defaults={"builtin": {"tools": tools}})


def _is_task(folder: Path) -> bool:
    has_instruction = (folder / "instruction.md").exists() or (folder / "steps").is_dir()
    return has_instruction and (folder / "task.toml").exists() and not (folder / "prompt.md").exists()


def _is_meant_as_task(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("task.toml", "instruction.md"))


def _require_listed(path: Path, tasks: tuple[Task, ...]) -> None:
    present = {task.id for task in tasks} | {str(task.metadata.get("name")) for task in tasks}
    if missing := _missing(path, present):
        raise BadInput(f"{path}: lists {', '.join(missing[:10])}, which is not beside it. Run `harbor download`.")


def _missing(path: Path, present: set[str]) -> list[str]:
    listed = read_toml(path).get("tasks", []) if path.exists() else []
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise BadInput(f"{path}: tasks must be [[tasks]] tables, each with a name.")
    names = (str(entry.get("name")) for entry in listed)
    return [name for name in names if not {name, name.rpartition("/")[2]} & present]
