"""Renaming a module-level name in all files. A name with a use that cannot be traced is not renamed."""

import ast
import re
import symtable
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from proctor.generate.refactors.project import Function, Module, Project, bound_by, bound_in, renaming, rows_of
from proctor.generate.refactors.scopes import names_in
from proctor.generate.text import TextEdit

_MOST_FILES = 8
_MOST_LINES = 1500
_DYNAMIC = (b"globals()", b"\ndef __getattr__")


class Untraceable(Exception):
    pass


class Rename(NamedTuple):
    old: str
    new: str
    noun: str
    edits: dict[Module, list[TextEdit]]
    """The edits of every file that holds the old name. Some files need none."""


def definitions(module: Module) -> Iterator[tuple[str, str, int]]:
    """Yield the name, kind and offset of each plain top-level definition."""
    for node in module.body:
        if isinstance(node, Function | ast.ClassDef) and not node.decorator_list:
            row = node.lineno - 1
            if keyword := re.match(rb"(async +)?(def|class) +", module.text.lines[row]):
                noun = "class" if isinstance(node, ast.ClassDef) else "function"
                yield node.name, noun, module.text.starts[row] + keyword.end()
        elif isinstance(node, ast.Assign) and len(node.targets) == 1 and isinstance(node.targets[0], ast.Name):
            yield node.targets[0].id, "variable", module.start(node.targets[0])


def rename(project: Project, home: Module, definition: tuple[str, str, int], new: str | None = None) -> Rename | None:
    old, noun, start = definition
    new = new or _new_name(old, noun)
    # Python itself and test runners look names up by their spelling.
    if not re.fullmatch(r"(?a)(?!(?i:test|pytest))_?[A-Za-z]\w{2,}", old) or any(
        map(home.text.data.__contains__, _DYNAMIC)
    ):
        return None
    users = project.users(old)
    if len(users) > _MOST_FILES or any(len(user.text.lines) > _MOST_LINES for user in users) or project.users(new):
        return None
    try:
        for user in users:
            _refuse_strings(user, old)
        starts = {user: _uses(project, home, user, old) + ([start] if user is home else []) for user in users}
    except Untraceable:
        return None
    return Rename(old, new, noun, {user: renaming(found, old, new) for user, found in starts.items()})


def _new_name(old: str, noun: str) -> str:
    bare = old.lstrip("_")
    prefix = "BASE_" if bare.isupper() else "Core" if bare[:1].isupper() else "do_" if noun == "function" else "base_"
    return old.removesuffix(bare) + prefix + bare


def _refuse_strings(module: Module, name: str) -> None:
    """Raise `Untraceable` if a string holds the name, as it may go to getattr, a mock or a doctest.

    A docstring's prose does not count.
    """
    if not module.tree:
        raise Untraceable
    word = re.compile(rf"\b{name}\b")
    bare = {node.value for node in module.nodes if isinstance(node, ast.Expr)}
    for node in module.nodes:
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
        if is_text and word.search(text := str(vars(node)["value"])) and (node not in bare or ">>>" in text):
            raise Untraceable


def _uses(project: Project, home: Module, module: Module, name: str) -> list[int]:
    starts, imports = [], []
    for node in module.nodes:
        if isinstance(node, ast.Attribute) and node.attr == name:
            if _is_module(project, home, module, node.value):
                starts.append(module.end(node) - len(name))
            elif not (isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")):
                raise Untraceable
        elif isinstance(node, ast.ImportFrom):
            for alias in (alias for alias in node.names if alias.name == name):
                if node not in module.body or not project.names(home, module.imported_from(node)):
                    raise Untraceable
                starts.append(module.start(alias))
                imports += [] if alias.asname else [alias]
        elif isinstance(node, ast.Global) and name in node.names:
            raise Untraceable
    bound = module.bound[name]
    if module is home or imports:
        if bound != 1:
            raise Untraceable
        return starts + _reads(module, name)
    is_spelt = any(isinstance(node, ast.Name) and node.id == name for node in module.nodes)
    if is_spelt and not bound and _scopes_reading(module.text.data, name):
        # It came through `import *`.
        raise Untraceable
    return starts


def _is_module(project: Project, home: Module, module: Module, node: ast.expr) -> bool:
    first, *rest = ast.unparse(node).split(".")
    meanings = set()
    for other in module.nodes:
        if isinstance(other, ast.Import):
            dotted = ((a.asname, a.name) if a.asname else (a.name.split(".")[0],) * 2 for a in other.names)
            meanings |= {tuple(full.split(".")) for bound, full in dotted if bound == first}
        elif isinstance(other, ast.ImportFrom):
            meanings |= {(*module.imported_from(other), a.name) for a in other.names if (a.asname or a.name) == first}
        elif not isinstance(other, ast.alias) and first in bound_by(other):
            return False
    return len(meanings) == 1 and project.names(home, (*meanings.pop(), *rest))


def _reads(module: Module, name: str) -> list[int]:
    starts: set[int] = set()
    done = 0
    for statement in module.body:
        end = rows_of(statement)[1]
        if name.encode() in module.text.rows(done, end):
            starts.update(_reads_in(module, statement, name))
        done = end - 1
    if not all(module.text.data.startswith(name.encode(), start) for start in starts):
        raise Untraceable
    # The compiler's own symbol tables must agree: the same scopes read the name, and none is missed.
    probe = f"{name}_probe"
    renamed = module.text.edited(renaming(starts, name, probe))
    if _scopes_reading(renamed, probe) != _scopes_reading(module.text.data, name) or _scopes_reading(renamed, name):
        raise Untraceable
    return sorted(starts)


def _reads_in(module: Module, statement: ast.stmt, name: str) -> list[int]:
    nodes = list(ast.walk(statement))
    if sum(bound_by(node).count(name) for node in nodes) == bound_in(statement).count(name):
        # No inner scope binds the name, so there is nothing to resolve.
        return [module.start(n) for n in nodes if isinstance(n, ast.Name) and n.id == name and not bound_by(n)]
    if not (names := names_in(module, statement)):
        raise Untraceable
    return names.outer.get(name, [])


@lru_cache(maxsize=4)
def _symbol_tables(source: bytes) -> list[symtable.SymbolTable]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tables = [symtable.symtable(source.decode(), "", "exec")]
    except SyntaxError:
        raise Untraceable from None
    for table in tables:
        tables += table.get_children()
    return tables


def _scopes_reading(source: bytes, name: str) -> list[tuple[str, int]]:
    symbols = ((table, table.lookup(name)) for table in _symbol_tables(source) if name in table.get_identifiers())
    return [(t.get_name(), t.get_lineno()) for t, symbol in symbols if symbol.is_global() and symbol.is_referenced()]
