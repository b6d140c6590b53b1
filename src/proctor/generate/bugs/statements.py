"""Mutations of whole statements."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from tree_sitter import Node

from proctor.generate.bugs.sites import Site, change
from proctor.generate.syntax import Syntax


class _Statement(NamedTuple):
    node: Node
    """The statement's node or, for an expression statement, that of the expression."""
    first: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.first


def _on_own_lines(syntax: Syntax, node: Node) -> _Statement | None:
    text = syntax.text
    first, end = text.row(node.start_byte), text.row(node.end_byte - 1) + 1
    before, after = text.data[text.starts[first] : node.start_byte], text.data[node.end_byte : text.starts[end]]
    if before.strip() or not re.fullmatch(rb"[ \t]*((#|//).*)?\n", after):
        return None
    return _Statement(node.children[0] if node.type == "expression_statement" else node, first, end)


def _body(syntax: Syntax, block: Node | None) -> list[_Statement]:
    """Return a block's statements, or an empty list if some share a line."""
    if not block or block.type not in syntax.language.blocks.split():
        return []
    nodes = syntax.parts(block)
    if nodes and nodes[0].type == "statement_list":
        return _body(syntax, nodes[0])
    found = [_on_own_lines(syntax, node) for node in nodes]
    return list(filter(None, found)) if all(found) else []


def _bodies(syntax: Syntax) -> Iterator[list[_Statement]]:
    blocks = (node for node in syntax.find(syntax.language.blocks) if syntax.function_at(node.start_byte))
    bodies = (_body(syntax, block) for block in blocks)
    for body in {body[0].first: body for body in bodies if body}.values():
        # A Rust block's last expression is its value, and would need a semicolon anywhere else.
        ends_in_value = syntax.language.name == "rust" and not syntax.text.lines[body[-1].end - 1].endswith(b";\n")
        yield body[:-1] if ends_in_value else body


def _lines(syntax: Syntax, first: int, end: int, new: bytes) -> Site:
    return Site((syntax.text.replacing(first, end, new),))


def _exchange(syntax: Syntax, one: list[_Statement], other: list[_Statement]) -> Site:
    a, b, c, d = one[0].first, one[-1].end, other[0].first, other[-1].end
    return _lines(syntax, a, d, syntax.text.rows(c, d) + syntax.text.rows(b, c) + syntax.text.rows(a, b))


def adjacent_lines(syntax: Syntax) -> Iterator[Site]:
    for body in _bodies(syntax):
        yield from (_exchange(syntax, [a], [b]) for a, b in pairwise(body) if b.end - a.first == 2)


def sibling_blocks(syntax: Syntax) -> Iterator[Site]:
    for body in _bodies(syntax):
        for a, b in pairwise(body):
            if 3 <= max(a.size, b.size) <= 80 and b.end - a.first <= 120:
                yield _exchange(syntax, [a], [b])


def branches(syntax: Syntax) -> Iterator[Site]:
    for node in syntax.find(syntax.language.ifs):
        otherwise = node.child_by_field_name("alternative")
        if otherwise and otherwise.type == "else_clause":
            otherwise = otherwise.named_children[-1]
        bodies = _body(syntax, node.child_by_field_name("consequence")), _body(syntax, otherwise)
        if all(body and body[-1].end - body[0].first <= 5 for body in bodies):
            yield _exchange(syntax, *bodies)


def early_returns(syntax: Syntax) -> Iterator[Site]:
    for body in _bodies(syntax):
        for node, first, end in body[:-1]:
            if node.type == syntax.language.ifs and not node.child_by_field_name("alternative") and end - first <= 3:
                inner = _body(syntax, node.child_by_field_name("consequence"))
                if len(inner) == 1 and inner[0].node.type.startswith("return_"):
                    yield _lines(syntax, first, end, b"")


def assignments(syntax: Syntax) -> Iterator[Site]:
    for body in _bodies(syntax):
        for node, first, end in body if len(body) > 1 else ():
            if end - first == 1 and node.type in syntax.language.assignments.split():
                yield _lines(syntax, first, end, b"")


def wrappable_blocks(syntax: Syntax) -> Iterator[Site]:
    text, (opening, closing) = syntax.text, syntax.language.always
    for body in filter(None, _bodies(syntax)):
        first, end = body[0].first, body[-1].end
        indent = text.indent(first)
        unit = b"\t" if b"\t" in indent else b"  " if len(indent) % 4 else b"    "
        if 3 <= end - first <= 150:
            inner = b"".join(unit + line if line.strip() else line for line in text.lines[first:end])
            yield _lines(syntax, first, end, indent + opening + b"\n" + inner + (closing and indent + closing + b"\n"))


def repeatable_blocks(syntax: Syntax) -> Iterator[Site]:
    once = f"{syntax.language.declarations} {syntax.language.functions}".split()
    for body in _bodies(syntax):
        for node, first, end in body:
            if 3 <= end - first <= 120 and node.type not in once:
                yield _lines(syntax, first, end, syntax.text.rows(first, end) * 2)


def movable_blocks(syntax: Syntax) -> Iterator[Site]:
    rows = syntax.text.rows
    for body in _bodies(syntax):
        for moved, last in zip(body, body[3:], strict=False):
            if len(body) >= 5 and 3 <= moved.size <= 60 and last.end - moved.first <= 150:
                yield _lines(syntax, moved.first, last.end, rows(moved.end, last.end) + rows(moved.first, moved.end))


def case_labels(syntax: Syntax) -> Iterator[Site]:
    for node in syntax.find("switch_case"):
        if node.next_named_sibling and not node.child_by_field_name("body") and (label := _on_own_lines(syntax, node)):
            yield _lines(syntax, label.first, label.end, b"")
    for node in syntax.find(syntax.language.alternatives):
        labels = syntax.parts(node.child_by_field_name("value") or node)
        yield from (change(kept.end_byte, lost.end_byte, b"") for kept, lost in pairwise(labels))
