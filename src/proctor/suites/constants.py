"""The constants of a Python file, found by parsing it. Its code is never run."""

import ast
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.text import clip
from proctor.core.userfiles import MAX_TEXT_BYTES, read_text

PYTHON = "python3"
"""The value of `sys.executable`."""


@dataclass(frozen=True)
class Unread:
    """A placeholder for a value that is known only by running the file."""

    source: str


class Constants:
    """The values of a Python file's top-level names: strings, paths, and lists and dicts of them."""

    def __init__(self, path: Path, known: Mapping[str, object]) -> None:
        try:
            module = ast.parse(read_text(path))
            self.values = {**known, "__file__": Path(os.path.abspath(path))}
            self.unfollowed: dict[str, list[int]] = {}
            """By name, the lines of further statements that may change a value."""
            for statement in module.body:
                self._follow(statement)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise BadInput(f"{path}: is not valid Python ({error}). Restore that file.") from None

    def _follow(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                self.values[name] = self._value(value)
            case ast.AugAssign(ast.Name(name), ast.Add(), value):
                self.values[name] = self._value(ast.copy_location(ast.BinOp(ast.Name(name), ast.Add(), value), value))
            case ast.Assign([ast.Subscript(table, key)], value) if self._update(table, ast.Dict([key], [value])):
                pass
            case ast.AugAssign(table, ast.BitOr(), more) | ast.Expr(
                ast.Call(ast.Attribute(table, "update"), [more], [])
            ) if self._update(table, more):
                pass
            case _:
                for name in set(filter(None, map(_changed_by, ast.walk(statement)))):
                    self.unfollowed.setdefault(name, []).append(statement.lineno)

    def _update(self, table: ast.expr, more: ast.expr) -> bool:
        """Apply `table.update(more)`, and say whether both could be read as dicts."""
        old, new = self._value(table), self._value(more)
        if isinstance(old, dict) and isinstance(new, dict):
            old.update(new)
            return True
        return False

    def _value(self, node: ast.expr) -> object:
        match node:
            case ast.Constant(value):
                return value
            case ast.Attribute(ast.Name("sys"), "executable"):
                return PYTHON
            case ast.Attribute(inner, "parent") if isinstance(path := self._value(inner), Path):
                return path.parent
            case ast.Name(name) | ast.Attribute(ast.Name(), name) if name in self.values:
                return self.values[name]
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item) for item in items]
            case ast.Subscript(inner, ast.Constant(key)) if isinstance(table := self._value(inner), dict):
                return table.get(key, _unread(node))
            case ast.Dict(keys, values):
                return self._table(node, keys, values)
            case ast.Call(ast.Name("dict"), [], words):
                names = [ast.Constant(word.arg) if word.arg else None for word in words]
                return self._table(node, [*names], [word.value for word in words])
            case ast.Call(ast.Name("str" | "Path") | ast.Attribute(_, "Path"), [inner], []) | ast.Call(
                ast.Attribute(inner, "resolve" | "absolute"), [], []
            ) if isinstance(path := self._value(inner), Path):
                # It stays a path, so that a file of the suite can be told from any other word.
                return path
            case ast.BinOp(left, ast.Div(), right):
                folder, part = self._value(left), self._value(right)
                if isinstance(folder, Path) and isinstance(part, str):
                    return Path(os.path.normpath(folder / part))
            case ast.FormattedValue(inner, -1, None):
                return self._value(inner)
            case ast.JoinedStr(parts):
                return self._joined(node, parts)
            case ast.BinOp(left, ast.Add(), right):
                return self._joined(node, [left, right])
        return _unread(node)

    def _joined(self, node: ast.expr, parts: list[ast.expr]) -> object:
        texts = [text for text in map(self._value, parts) if isinstance(text, str)]
        is_whole = len(texts) == len(parts) and sum(map(len, texts)) <= MAX_TEXT_BYTES
        return "".join(texts) if is_whole else _unread(node)

    def _table(self, node: ast.expr, keys: list[ast.expr | None], values: list[ast.expr]) -> object:
        table: dict[str, object] = {}
        for key, value in zip(keys, map(self._value, values), strict=True):
            if key is None and isinstance(value, dict):
                table |= value
            elif key and isinstance(name := self._value(key), str):
                table[name] = value
            else:
                return _unread(node)
        return table


def unread_in(value: object) -> Unread | None:
    """Return the `Unread` that a value is or that its list holds, or None if all of it was read."""
    return next((part for part in (value if isinstance(value, list) else [value]) if isinstance(part, Unread)), None)


def _unread(node: ast.expr) -> Unread:
    return Unread(clip(ast.unparse(node), 100))


def _changed_by(node: ast.AST) -> str | None:
    """Return the name whose value a node sets, deletes or adds to."""
    match node:
        case ast.Name(name, ast.Store() | ast.Del()):
            return name
        case ast.Subscript(inner, _, ast.Store() | ast.Del()) | ast.Attribute(inner, "update" | "setdefault" | "pop"):
            return next((found.id for found in ast.walk(inner) if isinstance(found, ast.Name)), None)
    return None
