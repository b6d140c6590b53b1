"""Check a source file's syntax and remove its comments, without running it."""

import ast
import io
import json
import re
import tokenize
import tomllib
from collections.abc import Awaitable, Callable
from importlib import import_module
from pathlib import PurePosixPath
from typing import NamedTuple

from proctor.core.extras import needs_extra
from proctor.core.threads import without_warnings

_MAX_BYTES = 2 << 20
_SCRIPTS = {".js": ".js", ".jsx": ".js", ".mjs": ".js", ".cjs": ".js"} | dict.fromkeys(
    (".ts", ".tsx", ".mts", ".cts"), ".ts"
)
_GRAMMARS = {".go": "tree_sitter_go", ".rs": "tree_sitter_rust"}
_BRACED = ".c .cc .cjs .cpp .cs .css .go .h .hpp .java .js .jsx .kt .mjs .php .rs .scala .swift .ts .tsx"
_COMMENT_OR_TEXT = r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n]){0,200}+'|`(?:\\.|[^`\\])*+`?"""
_TOKEN = re.compile(rf"{_COMMENT_OR_TEXT}|([][(){{}}])".encode(), re.DOTALL)
_UNPARSED = (SyntaxError, ValueError, RecursionError, MemoryError, tokenize.TokenError)
_CLOSERS = {b"(": b")", b"[": b"]", b"{": b"}"}

ScriptParser = Callable[[str, str], Awaitable[dict[str, str] | None]]
"""Takes a JavaScript or TypeScript file's name and text. Returns the fields of `Parsed`, or None if not installed."""


class Parsed(NamedTuple):
    code: str = ""
    """The text without its comments."""
    error: str | None = None


class NoParser(Exception):
    """The file cannot be parsed here. The message says why."""


async def parse(path: str, data: bytes, parse_script: ScriptParser) -> Parsed:
    """Parse a file with its language's full grammar, and return its code or its syntax error."""
    suffix = PurePosixPath(path).suffix.lower()
    if len(data) > _MAX_BYTES:
        raise NoParser(f"files over {_MAX_BYTES >> 20} MiB are not parsed")
    if suffix in (".py", ".pyi"):
        return _python_code(data)
    if suffix in _GRAMMARS:
        return _tree_sitter_code(_GRAMMARS[suffix], data)
    if suffix not in _SCRIPTS:
        raise NoParser(f"there is no parser for {suffix or 'such'} files")
    if fields := await parse_script(f"source{_SCRIPTS[suffix]}", data.decode("utf-8-sig", "replace")):
        return Parsed(**fields)
    raise NoParser("JavaScript and TypeScript need `proctor install prettier`")


def parses(path: str, data: bytes) -> bool:
    """Return whether a file passes a quick syntax check, which needs no optional parser.

    C-like languages get only a check of their brackets, and an unknown language passes.
    """
    parser = _PARSERS.get(PurePosixPath(path).suffix.lower())
    try:
        if parser:
            parser(data)
    except _UNPARSED:
        return False
    return True


def means_the_same(path: str, one: bytes, other: bytes) -> bool:
    """Return whether two files that differ only in white space and punctuation mean the same.

    Such a difference matters in a string, and in Python's indentation.
    """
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
    with without_warnings():
        return ast.parse(data)


def _python_code(data: bytes) -> Parsed:
    try:
        _python(data)
        text = data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0])
        lines = io.StringIO(text, newline=None).readlines()
        for token in list(tokenize.generate_tokens(iter(lines).__next__)):
            if token.type == tokenize.COMMENT:
                row, column = token.start
                lines[row - 1] = lines[row - 1][:column] + "\n"
    except _UNPARSED as error:
        return Parsed(error=str(error).replace("<unknown>, ", ""))
    return Parsed("".join(lines))


def _tree_sitter_code(grammar: str, data: bytes) -> Parsed:
    try:
        from tree_sitter import Language, Parser

        parser = Parser(Language(import_module(grammar).language()))
    except ImportError:
        raise NoParser(needs_extra("parsing Go or Rust", "generate")) from None
    root = parser.parse(data + b"\n").root_node
    kept, position, waiting = [], 0, [root]
    while waiting:
        node = waiting.pop()
        if node.is_error or node.is_missing:
            line = data.count(b"\n", 0, node.start_byte) + 1
            return Parsed(error=f"invalid syntax (line {line})")
        if node.type.endswith("comment"):
            kept.append(data[position : node.start_byte])
            position = node.end_byte
        else:
            waiting += reversed(node.children)
    code = b"".join([*kept, data[position:]]).decode(errors="replace")
    return Parsed(error="invalid syntax") if root.has_error else Parsed(code)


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
