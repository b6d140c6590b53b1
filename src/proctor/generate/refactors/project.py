"""Python modules, and which of them use a word."""

import ast
import re
import string
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import PurePosixPath

from proctor.generate.languages import PYTHON
from proctor.generate.sources import SourceFile
from proctor.generate.syntax import Syntax
from proctor.generate.text import TextEdit

Function = ast.FunctionDef | ast.AsyncFunctionDef
_DOTTED_IMPORT = re.compile(rb"(?m)^(?:from|import) (\w+)\.([\w.]+)")
_WORD = (string.ascii_letters + string.digits + "_").encode()
_WORDS_ONLY = bytes(byte if byte in _WORD else ord(" ") for byte in range(256))


class Module:
    def __init__(self, file: SourceFile, skipped: Counter[str]) -> None:
        self.file, self.text, self.path, self._skipped = file, file.text, file.path, skipped
        self.folder = PurePosixPath(file.path).parent.parts
        stem = PurePosixPath(file.path).stem
        self.dotted = self.folder if stem == "__init__" else (*self.folder, stem)

    @cached_property
    def tree(self) -> ast.Module | None:
        if self.file.flaw or self.file.suffix != ".py":
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text.data)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            self._skipped["unparsable"] += 1
            return None

    @property
    def body(self) -> list[ast.stmt]:
        return self.tree.body if self.tree else []

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.tree)) if self.tree else []

    @cached_property
    def bound(self) -> Counter[str]:
        """How often each name is bound at the top level."""
        return Counter(name for statement in self.body for name in bound_in(statement))

    @cached_property
    def syntax(self) -> Syntax:
        return Syntax(self.text, PYTHON)

    def start(self, node: ast.expr | ast.alias) -> int:
        return self.text.starts[node.lineno - 1] + node.col_offset

    def end(self, node: ast.expr) -> int:
        return self.text.starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)

    def source(self, node: ast.stmt) -> bytes:
        return self.text.rows(*rows_of(node))

    def imported_from(self, node: ast.ImportFrom) -> tuple[str, ...]:
        base = self.folder[: max(0, len(self.folder) - node.level + 1)] if node.level else ()
        return (*base, *(node.module.split(".") if node.module else ()))


class Project:
    def __init__(self, files: list[SourceFile], skipped: Counter[str]) -> None:
        self.modules = {file.path: Module(file, skipped) for file in files}
        self._users: defaultdict[bytes, list[Module]] = defaultdict(list)
        for module in self.modules.values():
            for word in set(module.text.data.translate(_WORDS_ONLY).split()):
                self._users[word].append(module)

    def users(self, word: str) -> list[Module]:
        """Return every file that holds a word, whether in code or not."""
        return self._users.get(word.encode(), [])

    def names(self, module: Module, dotted: tuple[str, ...]) -> bool:
        """Say whether an import of this dotted name means the module. Imports start outside the topmost package."""
        if dotted == module.dotted:
            return True
        if "__init__.py" in self.modules:
            # The source is itself a package. Its folder's name is left unread, so that it changes no task.
            return dotted[1:] == module.dotted and self._own_name == dotted[0]
        parents = PurePosixPath(module.path).parents
        packages = [len(folder.parts) for folder in parents if f"{folder}/__init__.py" in self.modules]
        return dotted == module.dotted[min(packages, default=len(parents) + 1) - 1 :]

    @cached_property
    def _own_name(self) -> str | None:
        """The package's own name, taken as the commonest first part of the imports that name its modules."""
        inner = {".".join(module.dotted).encode() for module in self.modules.values()}
        found = (pair for module in self.modules.values() for pair in _DOTTED_IMPORT.findall(module.text.data))
        names = Counter(first.decode() for first, rest in found if rest in inner)
        return names.most_common(1)[0][0] if names else None


def bound_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, ast.alias):
        return [node.asname or node.name.split(".")[0]]
    return [node.arg] if isinstance(node, ast.arg) else [getattr(node, "name", "")]


def bound_in(statement: ast.AST) -> list[str]:
    """Return the names that a statement binds in its own scope, once for each binding."""
    nodes = [statement]
    for node in nodes:
        if not isinstance(node, Function | ast.ClassDef | ast.Lambda):
            nodes += ast.iter_child_nodes(node)
    return [name for node in nodes for name in bound_by(node)]


def rows_of(node: ast.stmt) -> tuple[int, int]:
    return node.lineno - 1, node.end_lineno or node.lineno


def renaming(starts: Iterable[int], old: str, new: str) -> list[TextEdit]:
    return [TextEdit(start, start + len(old), new.encode()) for start in starts]
