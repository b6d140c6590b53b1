"""Renaming a module's own name everywhere. A use that cannot be traced rules the name out."""

import ast
import re
import symtable
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from proctor.generate.refactors.project import Function, Module, Project, renaming, rows_of
from proctor.generate.refactors.scopes import names_in
from proctor.generate.text import Edit

_MOST_FILES = 8
_MOST_LINES = 3000
_DYNAMIC = frozenset({b"globals", b"__getattr__", b"__dir__"})


class Untraceable(Exception):
    pass


class Rename(NamedTuple):
    old: str
    new: str
    noun: str
    edits: dict[Module, list[Edit]]
    """For every file that holds the old name, so some lists are empty."""


def definitions(module: Module) -> Iterator[tuple[str, str, int]]:
    """The name, kind and offset of each plain top-level definition."""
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
    if not re.fullmatch(r"(?a)(?!(?i:test|pytest))_?[A-Za-z]\w{2,}", old) or not _DYNAMIC.isdisjoint(home.words):
        return None
    users = project.users(old)
    if len(users) > _MOST_FILES or any(len(user.text.lines) > _MOST_LINES or not user.tree for user in users):
        return None
    if project.users(new):
        return None
    try:
        for user in users:
            _refuse_strings(user, old)
        starts = {user: _uses(project, home, user, old) + [start] * (user is home) for user in users}
    except Untraceable:
        return None
    return Rename(old, new, noun, {user: renaming(found, old, new) for user, found in starts.items()})


def _new_name(old: str, noun: str) -> str:
    bare = old.lstrip("_")
    prefix = "BASE_" if bare.isupper() else "Core" if bare[:1].isupper() else "do_" if noun == "function" else "base_"
    return old.removesuffix(bare) + prefix + bare


def _refuse_strings(module: Module, name: str) -> None:
    """A string may be given to getattr, a mock or a doctest. Only a docstring's prose is surely inert."""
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
                imports += [alias] * (not alias.asname)
        elif isinstance(node, ast.Global) and name in node.names:
            raise Untraceable
    bound = sum(times_bound(statement, name) for statement in module.body)
    if module is home or imports:
        if bound != 1:
            raise Untraceable
        return starts + _reads(module, name)
    if not bound and _scopes_reading(module.text.data, name):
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
        elif first in _bound_by(other):
            return False
    return len(meanings) == 1 and project.names(home, (*meanings.pop(), *rest))


def _bound_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, ast.alias):
        return [node.asname or node.name.split(".")[0]]
    return [node.arg] if isinstance(node, ast.arg) else [getattr(node, "name", "")]


def times_bound(node: ast.AST, name: str) -> int:
    inner = () if isinstance(node, Function | ast.ClassDef | ast.Lambda) else ast.iter_child_nodes(node)
    return _bound_by(node).count(name) + sum(times_bound(child, name) for child in inner)


def _reads(module: Module, name: str) -> list[int]:
    rows = {node.lineno - 1 for node in module.nodes if isinstance(node, ast.Name) and node.id == name}
    starts: set[int] = set()
    done = 0
    for statement in module.body:
        end = rows_of(statement)[1]
        if any(done <= row < end for row in rows):
            if not (names := names_in(module, statement)):
                raise Untraceable
            starts.update(names.outer.get(name, ()))
        done = end
    # The compiler's own symbol tables must agree with LibCST: the same scopes read the name, and none is missed.
    probe = f"{name}_probe"
    renamed = module.text.edited(renaming(starts, name, probe))
    if _scopes_reading(renamed, name) or _scopes_reading(renamed, probe) != _scopes_reading(module.text.data, name):
        raise Untraceable
    return sorted(starts)


def _scopes_reading(source: bytes, name: str) -> list[tuple[str, int]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tables = [symtable.symtable(source.decode(), "", "exec")]
    except SyntaxError:
        raise Untraceable from None
    for table in tables:
        tables += table.get_children()
    symbols = ((table, table.lookup(name)) for table in tables if name in table.get_identifiers())
    return [(t.get_name(), t.get_lineno()) for t, symbol in symbols if symbol.is_global() and symbol.is_referenced()]
