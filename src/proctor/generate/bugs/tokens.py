"""Mutations within a line."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice, pairwise

from tree_sitter import Node

from proctor.generate.bugs.difficulty import repeats
from proctor.generate.bugs.sites import Site, change, exchange, rewrite
from proctor.generate.syntax import Syntax
from proctor.generate.text import TextEdit

_LENGTH = re.compile(rb".*\.length|.*\.len\(\)|len\(.*\)")
_BOUNDS = ((b"<", b"<="), (b">", b">="))
_APART = 10
_MISSPELT_LINES = (2, 3, 3, 4)


def _swaps(syntax: Syntax, kinds: str, *pairs: tuple[bytes, bytes]) -> Iterator[tuple[Node, Site]]:
    other = {old.decode(): new for pair in pairs for old, new in (pair, pair[::-1])}
    for node in syntax.find(kinds):
        yield from ((node, rewrite(token, other[token.type])) for token in node.children if token.type in other)


def _operators(syntax: Syntax, *pairs: tuple[bytes, bytes]) -> Iterator[Site]:
    return (site for _, site in _swaps(syntax, syntax.language.binary, *pairs))


def _bounds(syntax: Syntax) -> Iterator[tuple[Node, Site]]:
    # After a cast, `<` opens a list of type arguments.
    swaps = _swaps(syntax, syntax.language.binary, *_BOUNDS)
    return ((node, site) for node, site in swaps if not re.search(rb"\bas \w+$", syntax.source(node.children[0])))


def comparisons(syntax: Syntax) -> Iterator[Site]:
    return (site for _, site in _bounds(syntax))


def equalities(syntax: Syntax) -> Iterator[Site]:
    return _operators(syntax, (b"==", b"!="), (b"===", b"!=="))


def logicals(syntax: Syntax) -> Iterator[Site]:
    return _operators(syntax, syntax.language.logical)


def arithmetic(syntax: Syntax) -> Iterator[Site]:
    return _operators(syntax, (b"+", b"-"), (b"*", b"/"))


def steps(syntax: Syntax) -> Iterator[Site]:
    return (site for _, site in _swaps(syntax, syntax.language.steps, (b"++", b"--"), (b"+=", b"-=")))


def nullish(syntax: Syntax) -> Iterator[Site]:
    kinds = syntax.language.binary if syntax.language.nullish else ""
    for node, site in _swaps(syntax, kinds, (b"??", b"||")):
        # `??` beside `||` or `&&` is a syntax error that the grammar lets through.
        around = (near.child_by_field_name("operator") for near in (node.parent, *node.children) if near)
        if not any(syntax.source(operator) in (b"??", b"||", b"&&") for operator in around):
            yield site


def negations(syntax: Syntax) -> Iterator[Site]:
    for node in syntax.find(syntax.language.negations):
        if node.children[0].type in ("!", "not"):
            gap = b" " if syntax.text.data[node.start_byte - 1 : node.start_byte].isalnum() else b""
            yield change(node.start_byte, node.children[1].start_byte, gap)


def booleans(syntax: Syntax) -> Iterator[Site]:
    true, false = syntax.language.booleans
    for node in syntax.find("true false boolean_literal"):
        yield rewrite(node, false if syntax.source(node) == true else true)


def limits(syntax: Syntax) -> Iterator[Site]:
    for node in syntax.find(syntax.language.integers):
        digit = syntax.source(node)
        if digit in (b"0", b"1", b"2") and node.parent and _in_condition(syntax, node):
            left, minus, _ = syntax.source(node.parent).rpartition(b" - ")
            from_end = minus and _LENGTH.fullmatch(left)
            if new := ({b"1": b"2", b"2": b"1"} if from_end else {b"0": b"1", b"1": b"0"}).get(digit):
                yield rewrite(node, new)
    yield from (site for node, site in _bounds(syntax) if _LENGTH.fullmatch(syntax.source(node.children[-1])))


def _in_condition(syntax: Syntax, node: Node) -> bool:
    language, above = syntax.language, node.parent
    while above and not above.type.endswith(("_statement", "block")) and above.type not in language.conditions.split():
        above = above.parent
    return bool(above and above.type in language.conditions.split())


def optional_chains(syntax: Syntax) -> Iterator[Site]:
    members = syntax.find("optional_chain")
    return (rewrite(node, b".") for node in members if node.parent and node.parent.type == "member_expression")


def call_arguments(syntax: Syntax) -> Iterator[Site]:
    for call in syntax.find(syntax.language.calls):
        holder = call.child_by_field_name("arguments")
        arguments = syntax.parts(holder)
        if holder and holder.type in ("arguments", "argument_list") and len(arguments) == 2:
            named = any(re.search("keyword|splat|spread|variadic|type", argument.type) for argument in arguments)
            if not named and b"\n" not in syntax.source(holder):
                yield exchange(syntax, *arguments)


def quantifiers(syntax: Syntax) -> Iterator[Site]:
    patterns = list(syntax.find("regex_pattern"))
    for call in syntax.find(syntax.language.calls):
        if re.fullmatch(syntax.language.regex_calls, syntax.source(call.child_by_field_name("function"))):
            first = syntax.parts(call.child_by_field_name("arguments"))[:1]
            patterns += [node for node in first if node.type in syntax.language.strings.split()]
    for node in patterns:
        # Classes, escapes and a verbose pattern's comments are consumed whole, as `+` is literal in them.
        pieces = rb"(?:\[(?:\\.|[^]\\])+\]|\\{1,2}[A-Za-z])([+*])?|\\{1,2}.|\s#.*"
        for found in re.compile(pieces).finditer(syntax.text.data, node.start_byte, node.end_byte):
            if found[1]:
                yield change(*found.span(1), b"*" if found[1] == b"+" else b"+")


def hyphens(syntax: Syntax) -> Iterator[Site]:
    for node in syntax.find(syntax.language.strings):
        literal = syntax.source(node)
        # Bytes must stay ASCII, and a hyphen after a brace may be code.
        if (found := re.match(rb"[^-{\n]*-", literal)) and not re.match(rb"(?i)r?b", literal):
            yield change(node.start_byte + found.end() - 1, node.start_byte + found.end(), "\u2013".encode())


def misspellings(syntax: Syntax) -> Iterator[Site]:
    uses: defaultdict[bytes, dict[int, Node]] = defaultdict(dict)
    for node in syntax.find("identifier"):
        uses[syntax.source(node)].setdefault(syntax.text.row(node.start_byte), node)
    for name, by_row in uses.items():
        wrong = name[1:2] + name[:1] + name[2:] if name[:1] != name[1:2] else name[-1:] + name[1:-1] + name[:1]
        if (
            len(name) > 2
            and len(by_row) > 2
            and re.fullmatch(rb"[A-Za-z_]\w+", wrong)
            and wrong not in syntax.text.data
        ):
            # The first use stays, so the file itself shows the right spelling.
            nodes = list(by_row.values())[1:][: _MISSPELT_LINES[sum(name) % len(_MISSPELT_LINES)]]
            yield Site(tuple(TextEdit(node.start_byte, node.end_byte, wrong) for node in nodes))


def repeated_lines(syntax: Syntax) -> Iterator[Site]:
    counts = repeats(syntax.text)
    for site in chain(booleans(syntax), equalities(syntax), comparisons(syntax)):
        if syntax.text.lines[syntax.text.row(site.edits[0].start)].strip() in counts:
            yield site


def imported_names(syntax: Syntax) -> Iterator[Site]:
    for node in syntax.find(syntax.language.imports):
        names = [part for part in syntax.parts(node) if part != node.child_by_field_name("module_name")]
        for pair in pairwise(names):
            if all(re.fullmatch(rb"\w+", syntax.source(name)) for name in pair):
                yield exchange(syntax, *pair)


def several(syntax: Syntax) -> Iterator[Site]:
    """Yield sites with three to five different mutations, far enough apart to be quoted separately."""
    kinds = (comparisons, equalities, logicals, negations, arithmetic, booleans, steps, call_arguments)
    found = [[site.edits[0] for site in finder(syntax)] for finder in kinds]
    for turn in range(max(map(len, found))):
        chosen: dict[int, TextEdit] = {}
        for edits in found[turn % len(kinds) :] + found[: turn % len(kinds)]:
            rows = ((syntax.text.row(edit.start), edit) for edit in edits[turn:])
            chosen.update(islice(((r, e) for r, e in rows if all(abs(r - used) > _APART for used in chosen)), 1))
        if len(chosen) >= 3:
            yield Site(tuple(sorted(list(chosen.values())[: 3 + turn % 3])))
