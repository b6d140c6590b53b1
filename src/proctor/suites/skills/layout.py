"""Finding the skills and the files of evals in a folder, and which belongs to which."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from proctor.core.customizations import SKILL_FILE
from proctor.core.errors import BadInput
from proctor.core.text import some
from proctor.core.trees import CACHES, DEFAULT_RUNS_FOLDER, is_clutter
from proctor.suites.given_files import EVALS, holds_trigger_queries, is_results_folder, skill_name

_CASES = "evals.json"
_DEPTH = 6
_PASSED_OVER = CACHES | {DEFAULT_RUNS_FOLDER, "node_modules", ".venv", "venv"}
_QUERY_FILE = re.compile(r"trigger|queries", re.IGNORECASE)
_RESULT_FILE = re.compile(r"result|report|baseline|schema|template", re.IGNORECASE)
_DATA = (".json", ".jsonl", ".yaml", ".yml", ".csv")


@dataclass(frozen=True)
class Layout:
    root: Path
    """The folder that all input files must be in."""
    skills: Mapping[str, Path]
    files: Sequence[Path]
    notes: Sequence[str]

    def skill_of(self, file: Path, named: Sequence[str]) -> str:
        """Return the skill that a file's entry tests. `named` has the names that the entry and its file give."""
        around = _nearest(file, self.skills)
        # A skill_name is often stale or copied, so it never leads out of the skill that holds the file.
        choices = [name for name, at in self.skills.items() if not around or at.is_relative_to(self.skills[around])]
        known = {self.skills[name].name: name for name in choices} | {name: name for name in choices}
        if name := next((known[name] for name in (*named, file.parent.name) if name in known), around):
            return name
        if len(choices) > 1:
            raise BadInput(f'{file}: names no skill of this folder. Set its "skill_name" to one of {some(choices)}.')
        return choices[0]


def is_skills_file(file: Path) -> bool:
    """Say whether a file that the user names is a skill or its evals."""
    is_among_evals = file.parent.name == EVALS and file.suffix.lower() == ".json" and file.name != "manifest.json"
    return file.name.lower() in (SKILL_FILE.lower(), _CASES) or is_among_evals or is_query_file(file)


def is_query_file(file: Path) -> bool:
    if file.suffix.lower() != ".json" or _RESULT_FILE.search(file.name) or not _QUERY_FILE.search(file.name):
        return False
    return file.parent.name == EVALS or file.name == "eval_queries.json" or holds_trigger_queries(file)


def has_skills(root: Path) -> bool:
    return any(file.name in (SKILL_FILE, _CASES) for file in _walk(root))


def skill_folders(root: Path) -> list[Path]:
    """Return the skills under a folder. Those in hidden or deeper folders, which may be installed copies, come last."""

    def rank(folder: Path) -> tuple[bool, bool, int]:
        parts = folder.relative_to(root).parts
        return any(part.startswith(".") for part in parts), not (folder / EVALS).is_dir(), len(parts)

    return sorted((file.parent for file in _walk(root) if file.name == SKILL_FILE), key=rank)


def find(path: Path, *, with_queries: bool) -> Layout:
    """Return the skills and the files of evals for a path, which is a folder, a SKILL.md or one file of evals."""
    only = None if path.is_dir() or path.name == SKILL_FILE else path
    root = path if path.is_dir() else path.parent
    if not (root / SKILL_FILE).exists():
        root = next((folder.parent for folder in (root, root.parent) if folder.name == EVALS), root)
    folders = skill_folders(root)
    skills: dict[str, Path] = {}
    for folder in folders:
        skills.setdefault(skill_name(folder), folder)
    if not skills:
        raise BadInput(f"{root}: has no {SKILL_FILE}, so there is no skill to test. Name the skill's folder.")
    copies = [folder for folder in folders if folder not in skills.values()]
    everywhere = {str(folder): folder for folder in folders}
    seen = [file for file in _walk(root) if everywhere.get(_nearest(file, everywhere) or "") not in copies]
    files = [only] if only else [file for file in seen if file.name.lower() == _CASES or is_query_file(file)]
    others = [] if only else [f for f in seen if f.parent.name == EVALS and f.suffix in _DATA and f not in files]
    if not files:
        advice = "Write one, or if it is further up in the repository, name the folder that holds evals/."
        if other := next((file for file in others if file.suffix == ".json"), None):
            advice = f"To read another file as evals, name it: {other}"
        raise BadInput(f"{root}: has no {EVALS}/{_CASES}. {advice}")
    notes = []
    if copies:
        notes.append(f"These skills are left out, as another skill has the same name: {_listed(copies, root)}.")
    if others:
        notes.append(f"These files were not read as evals: {_listed(others, root)}.")
    files = sorted((file for file in files if with_queries or not is_query_file(file)), key=is_query_file)
    return Layout(root, skills, files, notes)


def _listed(paths: Sequence[Path], root: Path) -> str:
    return some([path.relative_to(root).as_posix() for path in paths])


def _nearest(file: Path, skills: Mapping[str, Path]) -> str | None:
    """Return the innermost of the skills that hold a file."""
    above = set(file.parents)
    return max((name for name in skills if skills[name] in above), key=lambda n: len(skills[n].parts), default=None)


def _walk(folder: Path, depth: int = _DEPTH, *, in_evals: bool = False) -> Iterator[Path]:
    """Yield the files under a folder, except for skills that are a case's input or a copy from an earlier run."""
    entries = [folder / name for name in sorted(os.listdir(folder)) if not (is_clutter(name) or name in _PASSED_OVER)]
    if in_evals and folder / SKILL_FILE in entries:
        return
    for entry in entries:
        if not os.path.isdir(entry):
            yield entry
        elif depth and not entry.is_symlink() and os.access(entry, os.R_OK | os.X_OK) and not is_results_folder(entry):
            yield from _walk(entry, depth - 1, in_evals=in_evals or entry.name == EVALS)
