"""Reading a case's input files, without the answers or the skill itself, which the control variant must not have."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath

from proctor.core.customizations import SKILL_FILE
from proctor.core.errors import BadInput
from proctor.core.text import some
from proctor.core.trees import Blob, Tree
from proctor.suites.given_files import EVALS, is_private, is_results_folder
from proctor.suites.skills.entries import Entry

_OF_THE_SKILL = (SKILL_FILE, "references", "scripts")
_NAMED_FILES = 20


class Inputs:
    """The input files of one case or query. Raises `BadInput` for a file that is missing or outside `root`."""

    def __init__(self, entry: Entry, skill: Path, root: Path) -> None:
        self._entry, self._skill, self._root = entry, skill.resolve(), root.resolve()
        self.notes: set[str] = set()
        self.files: dict[str, Blob] = {}
        sources = {_written(path): self._source(path) for path, content in entry.files if content is None}
        places = _places(sources, entry.prompt, self._root)
        for written, source in sources.items():
            for inner, file in self._given(source):
                self._add(places[written] / inner, Blob.read(file))
        for path, content in entry.files:
            if content is not None:
                self._add(_written(path), Blob(content.encode()))

    @property
    def prompt(self) -> str:
        """The entry's prompt, followed by a list of the input files unless it already names them all."""
        prompt = self._entry.prompt
        if all(_mentions(prompt, path) for path in self.files):
            return prompt
        return f"{prompt}\n\nInput files: {some(sorted(self.files), _NAMED_FILES)}"

    def _add(self, place: PurePosixPath, blob: Blob) -> None:
        if place.is_absolute() or ".." in place.parts or not place.parts:
            raise BadInput(f"the file {place} would lie outside the workspace. Give it a relative path.")
        if self.files.setdefault(str(place), blob) != blob:
            raise BadInput(f"two different files would both be {place} in the workspace. Rename one.")

    def _source(self, path: str) -> Path:
        """Find an input file, whose path may be relative to the skill, to its evals, or to a folder above them."""
        written, evals = _written(path), self._entry.file.parent.resolve()
        starts = [self._skill, evals, *(above for above in evals.parents if above.is_relative_to(self._root))]
        tried = [start / written for start in (*starts, evals / "files", evals / "fixtures")]
        if EVALS in written.parts:
            # The path starts at a repository's root, of which only the skill may be here.
            tried.append(evals.joinpath(*written.parts[written.parts.index(EVALS) + 1 :]))
        if found := next((file for file in tried if os.path.exists(file)), None):
            return self._inside(found)
        raise BadInput(f"its input {path} does not exist in {self._skill}. Add it.")

    def _inside(self, file: Path) -> Path:
        if not (real := file.resolve()).is_relative_to(self._root):
            raise BadInput(f"its input {real} lies outside {self._root}. Copy it in, or name a folder that holds both.")
        return real

    def _given(self, source: Path) -> Iterator[tuple[str, Path]]:
        """Yield each file that the agent may have, with its path inside `source`."""
        for inner in Tree(root=source, digest="").walk():
            if not (source / inner).is_file():
                raise BadInput(
                    f"its input {source / inner} is a link to no file. Replace it with a copy of its target."
                )
            file = self._inside(source / inner)
            if why := self._why_withheld(file, source):
                self.notes.add(why)
            else:
                yield inner, file

    def _why_withheld(self, file: Path, source: Path) -> str | None:
        between = [folder for folder in file.parents if folder.is_relative_to(source)]
        holds_evals = any(folder.name == EVALS or is_results_folder(folder) for folder in between)
        if holds_evals or is_private(file) or file == self._entry.file.resolve():
            return "Files are left out of the input, as they may hold keys or the answers"
        if any(file.is_relative_to(self._skill / part) for part in _OF_THE_SKILL):
            return "The skill's own files are left out of the input, as the control must not have them"
        return None


def _written(path: str) -> PurePosixPath:
    return PurePosixPath(path.replace("\\", "/"))


def _places(sources: dict[PurePosixPath, Path], prompt: str, root: Path) -> dict[PurePosixPath, PurePosixPath]:
    """Return each path's place in the workspace.

    Files under evals/ lose the folders that they share, whose names often tell the answer, unless the prompt has them.
    """
    places = {path: path for path in sources}
    paths = {
        path: _after_dots(path)
        for path, source in sources.items()
        if path.is_absolute() or ".." in path.parts or EVALS in source.relative_to(root).parts
    }
    folders = [parts if sources[path].is_dir() else parts[:-1] for path, parts in paths.items()]
    shared = len([*takewhile(lambda names: len({*names}) == 1, zip(*folders, strict=False))])

    def is_named(start: int) -> bool:
        # A prompt may name a folder for all its files. One word alone would match by chance.
        rests = [parts[start:end] for parts in paths.values() for end in (start + 2, None)]
        return any(_mentions(prompt, "/".join(rest)) for rest in rests)

    start = next(filter(is_named, range(shared)), shared)
    return places | {path: PurePosixPath(*parts[start:]) for path, parts in paths.items()}


def _after_dots(path: PurePosixPath) -> Sequence[str]:
    return tuple(part for part in PurePosixPath(os.path.normpath(path)).parts if part not in ("..", "/", "//"))


def _mentions(prompt: str, path: str) -> bool:
    return bool(re.search(rf"(?<![\w./-])(\./)?{re.escape(path)}(?![\w-])", prompt.replace("\\", "/"), re.ASCII))
