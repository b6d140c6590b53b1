"""Finding which binding each name refers to. LibCST is slow, so it is given one top-level statement at a time."""

import ast
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

import libcst
from libcst import metadata

from proctor.generate.refactors.project import Module, rows_of


@dataclass(frozen=True)
class ScopeNames:
    """The offsets in the file of each name that a statement uses."""

    outer: dict[str, list[int]]
    """Reads of the module's names and of builtins."""
    local: dict[str, list[int]]
    """Variables of the statement's own function, where they are assigned and read. Parameters are not among them."""


def names_in(module: Module, statement: ast.stmt) -> ScopeNames | None:
    """Return where a top-level statement uses each name, or None if LibCST cannot parse it."""
    first, end = rows_of(statement)
    first = min([first, *(decorator.lineno - 1 for decorator in getattr(statement, "decorator_list", ()))])
    return _analyse(module, first, end)


@lru_cache(maxsize=4096)
def _analyse(module: Module, first: int, end: int) -> ScopeNames | None:
    try:
        wrapper = metadata.MetadataWrapper(libcst.parse_module(module.text.rows(first, end).decode()), True)
        scopes = dict.fromkeys(filter(None, wrapper.resolve(metadata.ScopeProvider).values()))
        positions = wrapper.resolve(metadata.PositionProvider)
    except (libcst.ParserSyntaxError, libcst.CSTValidationError, RecursionError):
        return None

    def offset(node: libcst.CSTNode) -> int:
        row, column = first + positions[node].start.line - 1, positions[node].start.column
        return module.text.starts[row] + len(module.text.lines[row].decode()[:column].encode())

    outer, local = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
    for scope in scopes:
        for access in scope.accesses:
            is_outer = all(isinstance(r.scope, metadata.GlobalScope | metadata.BuiltinScope) for r in access.referents)
            if is_outer and isinstance(access.node, libcst.Name) and access.node in positions:
                outer[access.node.value].add(offset(access.node))
        if isinstance(scope, metadata.FunctionScope) and isinstance(scope.parent, metadata.GlobalScope):
            for name in {assignment.name for assignment in scope.assignments}:
                bound = [getattr(assignment, "node", None) for assignment in scope.assignments[name]]
                read = [access.node for assignment in scope.assignments[name] for access in assignment.references]
                nodes = [node for node in (*bound, *read) if isinstance(node, libcst.Name) and node in positions]
                if len(nodes) == len(bound) + len(read):
                    local[name].update(map(offset, nodes))
    return ScopeNames(*({name: sorted(found[name]) for name in sorted(found)} for found in (outer, local)))
