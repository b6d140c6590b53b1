"""A file's syntax tree, indexed by node type, with comments and docstrings set apart."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from importlib import import_module

import tree_sitter
from tree_sitter import Node

from proctor.generate.languages import PYTHON, Language
from proctor.generate.text import SourceText, TextEdit


class Syntax:
    def __init__(self, text: SourceText, language: Language) -> None:
        self.text, self.language = text, language
        self._root = _parser(language.grammar).parse(text.data).root_node
        self._prose: list[Node] = []
        self._nodes: defaultdict[str, list[Node]] = defaultdict(list)
        prose, pending = set(language.prose.split()), [self._root]
        while pending:
            node = pending.pop()
            kind = node.type
            if kind in prose or (kind == "expression_statement" and self._is_docstring(node)):
                self._prose.append(node)
            else:
                self._nodes[kind].append(node)
                pending += node.named_children[::-1]

    @cached_property
    def parses(self) -> bool:
        # tree-sitter's Python grammar accepts bad indentation and empty blocks.
        return not self._root.has_error and (self.language is not PYTHON or compiles(self.text.data))

    @cached_property
    def prose(self) -> list[bytes]:
        return sorted(map(self.source, self._prose))

    @cached_property
    def code(self) -> list[bytes]:
        """The file's words, without its comments and docstrings."""
        return self.text.edited(TextEdit(node.start_byte, node.end_byte, b" ") for node in self._prose).split()

    @cached_property
    def has_meaningful_line_ends(self) -> bool:
        """Whether a blank at the end of some line would change the program."""
        return b"\\\n" in self.text.data or any(b"\n" in self.source(n) for n in self.find(self.language.strings))

    def find(self, kinds: str) -> Iterator[Node]:
        return (node for kind in kinds.split() for node in self._nodes.get(kind, ()))

    def source(self, node: Node | None) -> bytes:
        return self.text.data[node.start_byte : node.end_byte] if node else b""

    def parts(self, node: Node | None) -> list[Node]:
        """Return a node's named children, without comments and docstrings."""
        prose = self.language.prose.split()
        return [n for n in node.named_children if n.type not in prose and not self._is_docstring(n)] if node else []

    def function_at(self, offset: int) -> tuple[str, Node] | None:
        """Return the name and the node of the innermost named function at an offset, or None."""
        node = self._root.descendant_for_byte_range(offset, offset)
        while node:
            if node.type in self.language.functions.split():
                owner = node.parent if node.parent and node.parent.type == "variable_declarator" else node
                if name := self.source(owner.child_by_field_name("name")):
                    return name.decode(), node
            node = node.parent
        return None

    def _is_docstring(self, node: Node) -> bool:
        is_bare = self.language is PYTHON and node.type == "expression_statement"
        return is_bare and node.children[0].type in ("string", "concatenated_string")


def compiles(python: bytes) -> bool:
    with warnings.catch_warnings(action="ignore"):
        try:
            compile(python, "", "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return False
    return True


def _parser(grammar: str) -> tree_sitter.Parser:
    """Return a new parser, since two threads cannot share one."""
    return tree_sitter.Parser(_language(grammar))


@cache
def _language(grammar: str) -> tree_sitter.Language:
    module, _, function = grammar.partition(".")
    return tree_sitter.Language(getattr(import_module(module), function)())
