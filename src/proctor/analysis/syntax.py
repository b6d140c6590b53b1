"""A quick check of a source file's syntax, which runs none of it."""

import ast
import json
import re
import tomllib
import warnings
from collections.abc import Callable
from pathlib import PurePosixPath

_BRACED = ".c .cc .cjs .cpp .cs .css .go .h .hpp .java .js .jsx .kt .mjs .php .rs .scala .swift .ts .tsx"
_COMMENT_OR_TEXT = r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n]){0,200}+'|`(?:\\.|[^`\\])*+`?"""
_TOKEN = re.compile(rf"{_COMMENT_OR_TEXT}|([][(){{}}])".encode(), re.DOTALL)
_UNPARSED = (SyntaxError, ValueError, RecursionError, MemoryError)
_CLOSERS = {b"(": b")", b"[": b"]", b"{": b"}"}


def parses(path: str, data: bytes) -> bool:
    """True also for a language that it does not know."""
    parser = _PARSERS.get(PurePosixPath(path).suffix.lower())
    try:
        if parser:
            parser(data)
    except _UNPARSED:
        return False
    return True


def means_the_same(path: str, one: bytes, other: bytes) -> bool:
    """For files that differ only in white space and punctuation: that matters in a string, and in Python's blocks."""
    parser = _PARSERS.get(PurePosixPath(path).suffix.lower())
    if parser is _brackets:
        return _strings(one) == _strings(other)
    try:
        return parser is None or _plain(parser(one)) == _plain(parser(other))
    except _UNPARSED:
        return not (parses(path, one) or parses(path, other))


def _strings(data: bytes) -> list[bytes]:
    tokens = (match[0] for match in _TOKEN.finditer(data))
    closed = (token for token in tokens if len(token) > 1 and token[0] == token[-1] and token[0] in b"'\"")
    return [token[1:-1].replace(b"'", b'"') for token in closed]


def _plain(parsed: object) -> object:
    if not isinstance(parsed, ast.AST):
        return parsed
    # Formatters indent docstrings anew.
    for node in ast.walk(parsed):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = None
    return ast.dump(parsed)


def _python(data: bytes) -> ast.AST:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(data)


def _brackets(data: bytes) -> None:
    awaited = []
    for bracket in filter(None, _TOKEN.findall(data)):
        if bracket in _CLOSERS:
            awaited.append(_CLOSERS[bracket])
        elif not awaited or awaited.pop() != bracket:
            raise SyntaxError
    if awaited:
        raise SyntaxError


_PARSERS: dict[str, Callable[[bytes], object]] = {
    ".py": _python,
    ".json": json.loads,
    ".toml": lambda data: tomllib.loads(data.decode()),
    **dict.fromkeys(_BRACED.split(), _brackets),
}
