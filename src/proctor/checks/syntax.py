"""Whether a source file parses, and what is left of it without its comments."""

import ast
import io
import tokenize
import warnings
from importlib import import_module
from pathlib import PurePosixPath
from typing import NamedTuple

from proctor.core.resources import Resources
from proctor.graders import prettier

_SCRIPTS = {".js": ".js", ".jsx": ".js", ".mjs": ".js", ".cjs": ".js"} | dict.fromkeys(
    (".ts", ".tsx", ".mts", ".cts"), ".ts"
)
_GRAMMARS = {".go": "tree_sitter_go", ".rs": "tree_sitter_rust"}


class Parsed(NamedTuple):
    code: str = ""
    """The text less its comments."""
    error: str | None = None


class NoParser(Exception):
    """Its message says what is lacking."""


async def parse(path: str, data: bytes, resources: Resources) -> Parsed:
    suffix = PurePosixPath(path).suffix.lower()
    if len(data) > prettier.MAX_CHARACTERS:
        raise NoParser(f"files over {prettier.MAX_CHARACTERS >> 20} MiB are not parsed")
    if suffix in (".py", ".pyi"):
        return _python(data)
    if suffix in _GRAMMARS:
        return _tree_sitter(_GRAMMARS[suffix], data)
    if suffix not in _SCRIPTS:
        raise NoParser(f"there is no parser for {suffix or 'such'} files")
    if not prettier.find():
        raise NoParser("JavaScript and TypeScript need `proctor install prettier`")
    formatter = await prettier.shared(resources)
    return Parsed(**await formatter.parse(f"source{_SCRIPTS[suffix]}", data.decode("utf-8-sig", "replace")))


def _python(data: bytes) -> Parsed:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(data)
        text = data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0])
        lines = io.StringIO(text, newline=None).readlines()
        for token in list(tokenize.generate_tokens(iter(lines).__next__)):
            if token.type == tokenize.COMMENT:
                row, column = token.start
                lines[row - 1] = lines[row - 1][:column] + "\n"
    except (SyntaxError, ValueError, RecursionError, MemoryError, tokenize.TokenError) as error:
        return Parsed(error=str(error).replace("<unknown>, ", ""))
    return Parsed("".join(lines))


def _tree_sitter(grammar: str, data: bytes) -> Parsed:
    try:
        from tree_sitter import Language, Parser

        parser = Parser(Language(import_module(grammar).language()))
    except ImportError:
        raise NoParser('Go and Rust need `pip install -e ".[generate]"` in Proctor\'s clone') from None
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
