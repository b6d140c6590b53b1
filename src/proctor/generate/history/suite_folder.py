"""The folder of a suite that is made from history. Each file and each task appears whole or not at all."""

import fcntl
import lzma
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from proctor.core.errors import BadInput
from proctor.core.trees import is_clutter
from proctor.generate.history.candidates import Candidate, Patches
from proctor.generate.history.funnel import Outcome
from proctor.generate.history.recipes import Recipe
from proctor.generate.history.repository import Files
from proctor.sandboxes.scratch import remove_tree
from proctor.store.disk import append_line, write_atomically, writing
from proctor.store.lines import read_lines

FUNNEL = "funnel.jsonl"
REPOSITORY = "repository.git"
_LISTED_BYTES = 16 << 10
_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")
_EXPERIMENT = """\
# Does {name} help? This folder's copy of it takes the place of any that a task's commit has.
# The copy is of the committed file, from when the suite was first made.
suite = "."
repo_instructions = false

[factors.instructions]
without = {{}}
with = {{ instructions = "{name}" }}
"""


@dataclass(frozen=True)
class TaskFiles:
    """The contents of a task's folder."""

    candidate: Candidate
    patches: Patches
    recipe: Recipe
    timeout: int
    """The limit for one run of the tests, in seconds."""
    prompt: str = "Not written yet."
    fail_to_pass: Sequence[str] = ()
    pass_to_pass: Sequence[str] = ()
    prompt_model: str | None = None
    is_advisory: bool = False

    def write(self, folder: Path, repository: str = f"../{REPOSITORY}") -> None:
        grade: dict[str, Any] = {"type": "tests", "run": self.recipe.test, "timeout": self.timeout}
        files = {"prompt.md": self.prompt.encode(), "solution.patch": self.patches.reference}
        files["tests.patch"] = self.patches.tests
        for key, names in (("fail_to_pass", self.fail_to_pass), ("pass_to_pass", self.pass_to_pass)):
            listing = "".join(f"{name}\n" for name in names).encode()
            if len(listing) > _LISTED_BYTES:
                files[f"{key}.txt.xz"] = lzma.compress(listing, preset=1)
                grade[f"{key}_file"] = f"{key}.txt.xz"
            else:
                grade[key] = names
        table = tomli_w.dumps(grade)
        files["task.toml"] = f"{tomli_w.dumps(self._settings(repository))}\n[[grade]]\n{table}".encode()
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            write_atomically(folder / name, data)

    def _settings(self, repository: str) -> Mapping[str, Any]:
        recipe, candidate = self.recipe, self.candidate
        settings = {
            "repository": repository,
            "commit": candidate.base,
            "date": candidate.commit.at.date(),
            "tier": self.is_advisory and "advisory",
            "tags": self.prompt_model and ["model-written"],
            "prompt_model": self.prompt_model,
            "prepare": recipe.install.command,
            "prepare_commit": recipe.install.command and recipe.prepare_commit,
            "variables": recipe.variables,
            "mounts": recipe.mounts,
        }
        return {key: value for key, value in settings.items() if value}


class SuiteFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.outcomes = {line.commit: line for _, line in read_lines(path / FUNNEL, Outcome.model_validate_json, [])}

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["SuiteFolder"]:
        """Open and lock a folder that is new, empty, or holds a suite made from history."""
        is_new = not path.exists() or (path.is_dir() and all(map(is_clutter, os.listdir(path))))
        if not is_new and not (path / FUNNEL).is_file():
            raise BadInput(f"{path}: is neither empty nor a suite that was made from history. Choose another --out.")
        try:
            path.mkdir(parents=True, exist_ok=True)
            (path / FUNNEL).touch()
        except OSError as error:
            raise BadInput(f"{path}: cannot be written ({error.strerror}). Choose another folder.") from None
        handle = os.open(path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BadInput(f"{path}: another `proctor generate` is writing it. Wait for that to end.") from None
            yield cls(path)
        except BadInput:
            if is_new and not (path / FUNNEL).read_bytes() and not list(path.glob("*/task.toml")):
                remove_tree(path / REPOSITORY)
                (path / FUNNEL).unlink()
            raise
        finally:
            os.close(handle)

    def record(self, outcome: Outcome) -> None:
        if self.outcomes.get(outcome.commit) != outcome:
            self.outcomes[outcome.commit] = outcome
            append_line(self.path / FUNNEL, outcome.model_dump_json(exclude_defaults=True).encode())

    def add_task(self, task: TaskFiles, newest: Files) -> None:
        """Write a task's folder and the suite's shared files. Any that an interrupted command wrote are kept."""
        # Git must not convert the line ends in patches.
        shared = {".gitattributes": b"* -text\n", "suite.toml": b'timeout = "30m"\n'}
        if name := next((name for name in _INSTRUCTION_FILES if newest.is_plain(name)), None):
            shared |= {name: newest.read(name), "instructions.toml": _EXPERIMENT.format(name=name).encode()}
        for name, data in shared.items():
            if not (self.path / name).exists():
                write_atomically(self.path / name, data)
        if not (folder := self.path / task.candidate.task_id).exists():
            remove_tree(draft := self.path / ".draft")
            task.write(draft)
            draft.rename(folder)
