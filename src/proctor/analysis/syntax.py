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
_CLOSERS = {b"(": b")", b"[": b"]", b"{": b"}"}


def parses(path: str, data: bytes) -> bool:
    """True also for a language that it does not know."""
    parser = _PARSERS.get(PurePosixPath(path).suffix.lower())
    try:
        if parser:
            parser(data)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _python(data: bytes) -> None:
    with warnings.catch_warnings(action="ignore"):
        ast.parse(data)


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
