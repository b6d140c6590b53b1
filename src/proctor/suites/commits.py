"""Reading a task's compact forms: its input as a commit, its tests as a patch, and its lists of tests as files."""

import lzma
import secrets
from pathlib import Path

from proctor.core import patches
from proctor.core.errors import BadInput
from proctor.core.task import GraderSpec
from proctor.core.trees import Tree
from proctor.core.userfiles import MAX_TEXT_BYTES, read_text


class Commits:
    """Checks out each commit once, under a reader's scratch folder."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._trees: dict[tuple[Path, str], Tree] = {}

    def files_of(self, repository: Path, commit: str) -> Tree:
        if (repository, commit) not in self._trees:
            if not repository.is_dir():
                raise BadInput(
                    f"{repository}: no such repository. Put it back there, or correct `repository` in task.toml."
                )
            self._trees[repository, commit] = Tree.from_git(repository, commit, self._new(), self._scratch / "blobs")
        return self._trees[repository, commit]

    def patched(self, patch: Tree, start: Tree | None) -> Tree:
        """Return the full content of each file that a patch adds or changes."""
        changes = patches.changes_of(patch, start)
        return Tree.from_files({change.path: change.after for change in changes if change.after}, self._new())

    def _new(self) -> Path:
        return self._scratch / secrets.token_hex(6)


def with_listed_tests(spec: GraderSpec, folder: Path) -> GraderSpec:
    """Return a `tests` grader with the names in its `fail_to_pass_file` and `pass_to_pass_file` added to its lists."""
    settings = spec.settings
    for key in ("fail_to_pass", "pass_to_pass") if spec.type == "tests" else ():
        if name := settings.pop(f"{key}_file", None):
            listed = settings.get(key, [])
            settings[key] = [*(listed if isinstance(listed, list) else [listed]), *_names_in(folder / str(name))]
    return spec if settings == spec.settings else GraderSpec.model_validate({"type": spec.type, **settings})


def _names_in(path: Path) -> list[str]:
    if path.suffix == ".xz":
        try:
            with lzma.open(path, "rt", encoding="utf-8-sig") as file:
                text = file.read(MAX_TEXT_BYTES + 1)
        except (OSError, EOFError, ValueError, lzma.LZMAError) as error:
            raise BadInput(f"{path}: cannot be read as xz-compressed UTF-8 text ({error}). Restore the file.") from None
        if len(text) > MAX_TEXT_BYTES:
            raise BadInput(f"{path}: is over the limit of {MAX_TEXT_BYTES >> 20} MiB for a text file.")
    else:
        text = read_text(path)
    return [name for name in map(str.strip, text.split("\n")) if name]
