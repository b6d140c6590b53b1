"""Tasks that make a stated change to Python code, each with its exact result."""

from collections import Counter
from collections.abc import Callable, Iterator
from random import Random

from proctor.generate.drafts import Draft, in_turn, shuffled
from proctor.generate.refactors import kinds, moves
from proctor.generate.refactors.changes import Refactor
from proctor.generate.refactors.project import Module, Project
from proctor.generate.sources import SourceFile
from proctor.generate.syntax import compiles

# Stubs, extensions and entry points can use a name too.
SUFFIXES = (".py", ".pyi", ".pyx", ".toml", ".cfg", ".ini")
NEEDS = "Python files of 10 to 1,000 lines that are not tests"
_LINES = range(10, 1001)
_Kind = Callable[[Project, Module, Random], Iterator[Refactor]]
_KINDS: dict[str, _Kind] = {
    "rename": kinds.renames,
    "surgical": kinds.surgeries,
    "block": kinds.blocks,
    "move": moves.moves,
    "overhaul": kinds.overhauls,
}


def drafts(files: list[SourceFile], seed: int, skipped: Counter[str]) -> Iterator[Draft]:
    project = Project(files, skipped)
    usable = (file for file in files if file.suffix == ".py" and not file.flaw and not file.is_test)
    modules = [project.modules[file.path] for file in shuffled(usable, seed) if len(file.text.lines) in _LINES]

    def stream(name: str, module: Module) -> Iterator[Draft]:
        for refactor in _KINDS[name](project, module, Random(f"{seed}/{module.path}/{name}")) if module.tree else ():
            if draft := _draft(name, module, refactor):
                yield draft

    return in_turn(in_turn([stream(name, module) for module in modules]) for name in _KINDS)


def _draft(kind: str, home: Module, refactor: Refactor) -> Draft | None:
    results = {module: module.text.edited(edits) for module, edits in refactor.edits.items()}
    if not all(map(compiles, [*results.values(), *refactor.created.values()])):
        return None
    created = {
        path: data.replace(b"\n", b"\r\n") if home.file.crlf else data for path, data in refactor.created.items()
    }
    lines = sum(len(module.text.lines) for module in results)
    edits = sum(map(len, refactor.edits.values()))
    score = min(lines // 300, 4) + min(edits // 10, 4) + 2 * (len(results) + len(created) > 1)
    difficulty = "easy" if score < 2 else "medium" if score < 5 else "hard"
    return Draft(
        name=kind,
        paragraphs=refactor.paragraphs,
        input={module.path: module.file.saved(module.text.data) for module in results},
        expected={module.path: module.file.saved(data) for module, data in results.items()} | created,
        metadata={"category": kind, "difficulty": difficulty, "difficulty_score": score, "file_path": home.path},
        language="python",
        exact=any(module.syntax.has_meaningful_line_ends for module in results),
    )
