"""A place where a mutation can be made."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tree_sitter import Node

from proctor.generate.syntax import Syntax
from proctor.generate.text import TextEdit


class Site(NamedTuple):
    edits: tuple[TextEdit, ...]
    """The edits that make the mutation, in the order of the text."""


Finder = Callable[[Syntax], Iterable[Site]]


def change(start: int, end: int, new: bytes) -> Site:
    return Site((TextEdit(start, end, new),))


def rewrite(node: Node, new: bytes) -> Site:
    return change(node.start_byte, node.end_byte, new)


def exchange(syntax: Syntax, first: Node, second: Node) -> Site:
    between = syntax.text.data[first.end_byte : second.start_byte]
    return change(first.start_byte, second.end_byte, syntax.source(second) + between + syntax.source(first))
