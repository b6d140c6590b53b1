"""Moving a function to the one file that uses it, or out to a module of its own."""

import ast
import builtins
import posixpath
import re
from collections.abc import Iterator
from random import Random

from proctor.generate.refactors.changes import Refactor
from proctor.generate.refactors.project import Function, Module, Project, bound_in, rows_of
from proctor.generate.refactors.renames import definitions, rename
from proctor.generate.refactors.scopes import names_in
from proctor.generate.text import SourceText, TextEdit, fenced, is_quotable


def moves(project: Project, module: Module, random: Random) -> Iterator[Refactor]:
    functions = [node for node in module.body if isinstance(node, Function) and _stands_alone(module, node)]
    random.shuffle(functions)
    for move in (_to_its_user, _to_new_module):
        yield from filter(None, (move(project, module, node) for node in functions))


def _stands_alone(module: Module, node: Function) -> bool:
    """Say whether a function can be moved unambiguously, as blank lines surround it and code follows it."""
    first, end = rows_of(node)
    around = module.text.rows(first - 1, first) + module.text.rows(end, end + 1)
    after = _removal(module, node).end
    is_plain = not node.decorator_list and not re.search(rb"\b(globals?|eval|exec|_getframe)\b", module.source(node))
    is_followed = bool(module.text.data[after : after + 1].strip())
    return is_plain and is_followed and around == b"\n\n" and 3 <= end - first <= 60 and module.bound[node.name] == 1


def _removal(module: Module, node: Function) -> TextEdit:
    first, end = rows_of(node)
    while module.text.rows(end, end + 1) == b"\n":
        end += 1
    return module.text.replacing(first, end, b"")


def _header(module: Module) -> list[ast.stmt]:
    """Return the imports at the top of a file."""
    body = module.body[1:] if module.tree and ast.get_docstring(module.tree) is not None else module.body
    end = next((i for i, node in enumerate(body) if not isinstance(node, ast.Import | ast.ImportFrom)), len(body))
    return body[:end]


def _imports_for(module: Module, node: Function) -> list[str] | None:
    """Return an import for each name that a function needs, or None if it needs more than imports."""
    spelt = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)} - {node.name}
    if any(name in spelt for name, _, _ in definitions(module)) or re.search(rb"import\s+\*", module.text.data):
        return None
    if not (names := names_in(module, node)):
        return None
    needed = {name for name in names.outer if name != node.name}
    lines, supplied = [], set()
    for statement in _header(module):
        assert isinstance(statement, ast.Import | ast.ImportFrom)
        for alias in statement.names:
            name = alias.asname or alias.name.split(".")[0]
            if getattr(statement, "module", "") == "__future__" or (name in needed and module.bound[name] == 1):
                supplied.add(name)
                lines.append(_importing(statement, [alias]))
    rest = needed - supplied
    return lines if all(_is_builtin(module, name) for name in rest) else None


def _importing(node: ast.Import | ast.ImportFrom, names: list[ast.alias]) -> str:
    if isinstance(node, ast.Import):
        return ast.unparse(ast.Import(names))
    return ast.unparse(ast.ImportFrom(node.module, names, node.level))


def _is_builtin(module: Module, name: str) -> bool:
    return hasattr(builtins, name) and name[0] != "_" and not module.bound[name]


def _deleting(module: Module) -> str:
    return f"- In `{module.path}`, delete the function and the blank lines after it."


def _to_new_module(project: Project, module: Module, node: Function) -> Refactor | None:
    stem, folder = f"_{node.name.strip('_').lower()}_impl", posixpath.dirname(module.path)
    path, header = posixpath.join(folder, f"{stem}.py"), _header(module)
    if not header or path in project.modules or (imports := _imports_for(module, node)) is None:
        return None
    dot = "." if posixpath.join(folder, "__init__.py") in project.modules else ""
    if dot and b"__main__" in module.text.data:
        # A relative import would stop the file from running as a script.
        return None
    line, row = f"from {dot}{stem} import {node.name}", rows_of(header[-1])[1]
    opening = "".join(f"{statement}\n" for statement in imports).encode()
    content = "these imports, two blank lines and then the function" if imports else "the function alone"
    steps = [
        _deleting(module),
        f"- In the same file, add the line `{line}` directly below line {row}, where the opening imports end. "
        "Leave the other imports, used or not.",
        f"- Create `{path}`, holding {content}, unchanged, with a final newline.",
    ]
    steps[-1] += " Give it CRLF line ends." if module.file.crlf else ""
    task = f"Move the function `{node.name}` from `{module.path}` to a module of its own."
    paragraphs = [task, "\n".join(steps), *([fenced(opening, "python")] if imports else [])]
    edits = [_removal(module, node), module.text.replacing(row, row, f"{line}\n".encode())]
    created = opening + (b"\n\n" if imports else b"") + module.source(node)
    return Refactor(paragraphs, {module: edits}, {path: created}) if is_quotable(module.source(node)) else None


def _to_its_user(project: Project, module: Module, node: Function) -> Refactor | None:
    others = [user for user in project.users(node.name) if user is not module]
    if len(others) != 1 or others[0].file.is_test or others[0].file.crlf != module.file.crlf:
        return None
    user, private = others[0], "_" + node.name.lstrip("_") + ("_local" if node.name.startswith("_") else "")
    imports = [n for n in _header(user) if isinstance(n, ast.ImportFrom) and node.name in bound_in(n)]
    landing = next((n for n in user.body if isinstance(n, Function | ast.ClassDef)), None)
    if len(imports) != 1 or not landing or landing.decorator_list or user.text.lines[landing.lineno - 2] != b"\n":
        return None
    definition = next((found for found in definitions(module) if found[0] == node.name), None)
    found = definition and rename(project, module, definition, private)
    if not found or len(found.edits[module]) != 1 or not _works_in(user, module, node):
        return None
    calls, row = sorted(found.edits[user])[1:], landing.lineno - 1
    if not calls or calls[0].start < user.text.starts[row] or not (unimport := _without(user, imports[0], node.name)):
        return None
    function = SourceText(module.text.edited(found.edits[module])).rows(*rows_of(node))
    steps = [
        _deleting(module) + " Leave its imports, used or not.",
        f"- In `{user.path}`, put it directly above `{landing.name}`, with two blank lines between them. "
        f"Name it `{private}`, and keep the rest of it.",
        f"- In `{user.path}`, {unimport[0]}, and update each use. Leave comments and docstrings.",
    ]
    task = f"Only `{user.path}` uses the function `{node.name}` of `{module.path}`. Move it there, as a private one."
    edits = [unimport[1], user.text.replacing(row, row, function + b"\n\n"), *calls]
    return Refactor([task, "\n".join(steps)], {module: [_removal(module, node)], user: edits})


def _works_in(user: Module, home: Module, node: Function) -> bool:
    """Say whether every name that a function reads means the same in the other file."""
    imports, names = _imports_for(home, node), names_in(home, node)
    if imports is None or not names or not is_quotable(home.source(node)) or b"import *" in user.text.data:
        return False
    theirs = {ast.unparse(statement) for statement in _header(user)}
    shared = all(line in theirs for line in imports) and (user.folder == home.folder or b"from ." not in home.text.data)
    return shared and all(_is_builtin(user, n) if _is_builtin(home, n) else user.bound[n] == 1 for n in names.outer)


def _without(module: Module, node: ast.ImportFrom, name: str) -> tuple[str, TextEdit] | None:
    """Return the instruction and the edit that remove a name from a one-line import, or None."""
    line, rows = module.source(node), rows_of(node)
    if line != f"{ast.unparse(node)}\n".encode() or any(alias.asname for alias in node.names):
        return None
    kept = [alias for alias in node.names if alias.name != name]
    if not kept:
        return "delete the line that imports it", module.text.replacing(*rows, b"")
    shorter = _importing(node, kept)
    return f"shorten its import to `{shorter}`", module.text.replacing(*rows, f"{shorter}\n".encode())
