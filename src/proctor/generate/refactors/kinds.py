"""Renames, surgical edits, block replacements and overhauls. Each yields those that a module allows."""

import ast
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from random import Random
from typing import TypeVar

from proctor.generate.refactors.changes import Refactor
from proctor.generate.refactors.project import Function, Module, Project, renaming, rows_of
from proctor.generate.refactors.renames import definitions, rename
from proctor.generate.refactors.scopes import names_in
from proctor.generate.text import SourceText, TextEdit, fenced, is_quotable, listed

T = TypeVar("T")
_LITERALS = range(20, 251)
_LEAVE = "Leave comments, docstrings, longer names, and whatever merely shares a name, such as a method or a local."


def _mixed(items: Iterable[T], random: Random) -> list[T]:
    items = list(items)
    return random.sample(items, len(items))


def renames(project: Project, module: Module, random: Random) -> Iterator[Refactor]:
    # Names that other files use come first.
    for definition in sorted(_mixed(definitions(module), random), key=lambda d: len(project.users(d[0])) == 1):
        name = definition[0]
        mentions = sum(user.text.data.count(name.encode()) for user in project.users(name))
        found = rename(project, module, definition) if mentions > 2 else None
        # Some look-alike must remain, or replacing every match would pass.
        if found and 1 < sum(map(len, found.edits.values())) < mentions:
            task = f"Rename the module-level {found.noun} `{name}` of `{module.path}` to `{found.new}`"
            yield Refactor([f"{task}, and update every use and import of it in every file.", _LEAVE], found.edits)


def surgeries(project: Project, module: Module, random: Random) -> Iterator[Refactor]:
    if len(module.text.lines) < 150:
        return
    numbers = iter(_mixed(_numbers(module), random))
    own = (d for d in _mixed(definitions(module), random) if project.users(d[0]) == [module])
    tried = (rename(project, module, d) for d in own if module.text.data.count(d[0].encode()) > 1)
    used = (found for found in tried if found and len(found.edits[module]) > 1)
    while (constants := list(islice(numbers, 2))) and len(constants) + len(names := list(islice(used, 2))) > 2:
        steps = [f"- Change {subject} to `{edit.new.decode()}`." for subject, edit in constants]
        steps += [f"- Rename the module-level {r.noun} `{r.old}` to `{r.new}`, with its uses." for r in names]
        edits = [edit for _, edit in constants] + [edit for found in names for edit in found.edits[module]]
        yield Refactor([f"Make these edits in `{module.path}`:", "\n".join(steps), _LEAVE], {module: edits})


def _numbers(module: Module) -> Iterator[tuple[str, TextEdit]]:
    """Yield a description of each integer that a prompt can name, with the edit that doubles it."""
    named: list[tuple[str, ast.expr | None]] = []
    for owner in [module.tree, *(node for node in module.body if isinstance(node, ast.ClassDef))]:
        prefix = f"{owner.name}." if isinstance(owner, ast.ClassDef) else ""
        for node in owner.body if owner else ():
            if isinstance(node, ast.Assign) and len(node.targets) == 1 and isinstance(node.targets[0], ast.Name):
                named.append((f"the value of `{prefix}{node.targets[0].id}`", node.value))
            elif isinstance(node, Function):
                positional = zip(reversed(node.args.args), reversed(node.args.defaults), strict=False)
                defaults = chain(positional, zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True))
                named += [(f"the default of `{a.arg}` in `{prefix}{node.name}`", value) for a, value in defaults]
    subjects = [subject for subject, _ in named]
    for subject, value in named:
        if value and subjects.count(subject) == 1:
            start, end = module.start(value), module.end(value)
            if re.fullmatch(rb"\d{1,12}", digits := module.text.data[start:end]):
                yield f"{subject} from `{digits.decode()}`", TextEdit(start, end, b"%d" % (int(digits) * 2 or 1))


def blocks(project: Project, module: Module, random: Random) -> Iterator[Refactor]:
    functions = [node for node in module.body if isinstance(node, Function) and _is_replaceable(module, node)]
    rewritten = filter(None, (_rewritten(module, node) for node in _mixed(functions, random)))
    while len(functions) >= 3 and len(chosen := sorted(islice(rewritten, 3))) == 3:
        listing = listed(f"`{name}`" for _, name in chosen)
        task = (
            f"In `{module.path}`, replace the module-level functions {listing}, each where it stands, with this text:"
        )
        texts = [fenced(edit.new, "python") for edit, _ in chosen]
        yield Refactor([task, *texts], {module: [edit for edit, _ in chosen]})


def _is_replaceable(module: Module, node: Function) -> bool:
    first, end = rows_of(node)
    source = module.source(node)
    # A comment under the last statement leaves it open where the function ends.
    trailed = re.match(rb"\s*[ \t]#", module.text.rows(end, end + 4))
    if not 5 <= end - first <= 40 or node.decorator_list or trailed or not source.endswith(b"\n"):
        return False
    sees_its_names = re.search(rb"\b(locals|vars|eval|exec|dir|nonlocal|global)\b|=\s*(![rsa])?[:}]", source)
    has_variables = any(isinstance(inner, ast.Store) for inner in ast.walk(node))
    return has_variables and not sees_its_names and is_quotable(source) and module.bound[node.name] == 1


def _rewritten(module: Module, node: Function) -> tuple[TextEdit, str] | None:
    """Return an edit that renames a function's variables, and the function's name.

    The result differs on many lines, and works as before.
    """
    spelt = [inner for inner in ast.walk(node) if isinstance(inner, ast.Name)]
    names, source = names_in(module, node), module.source(node)
    edits = []
    for name, starts in names.local.items() if names else ():
        is_whole = starts == sorted(module.start(inner) for inner in spelt if inner.id == name)
        if is_whole and re.fullmatch(r"[a-z][a-z0-9_]*", name) and f"the_{name}".encode() not in source:
            edits += renaming(starts, name, f"the_{name}")
    first, end = rows_of(node)
    new = SourceText(module.text.edited(edits)).rows(first, end)
    return (module.text.replacing(first, end, new), node.name) if edits else None


def overhauls(project: Project, module: Module, random: Random) -> Iterator[Refactor]:
    if max(module.text.data.count(quote) for quote in (b"'", b'"')) < 2 * _LITERALS[0]:
        return
    syntax = module.syntax
    # A docstring in plain quotes would be an exception that is easy to dispute.
    if not syntax.parses or any(re.match(rb"""(['"])(?!\1\1)""", prose) for prose in syntax.prose):
        return
    literals, reach = [], 0
    for node in syntax.find("string"):
        if node.start_byte >= reach:
            literals.append(node)
            reach = node.end_byte
    for old, new, word in (("'", '"', "single"), ('"', "'", "double")):
        plain = (n for n in literals if re.fullmatch(rf"""{old}[^'"\\\n]*{old}""", syntax.source(n).decode()))
        edits = [
            TextEdit(n.start_byte, n.end_byte, syntax.source(n).replace(old.encode(), new.encode())) for n in plain
        ]
        if len(edits) in _LITERALS:
            task = f"In `{module.path}`, change every {word}-quoted string from `{old}a{old}` to `{new}a{new}`."
            exceptions = (
                "Leave these as they are, with all that is inside them: comments, triple-quoted strings, strings with "
                "a prefix (such as `f`, `r` or `b`), and strings that hold a backslash or a quote mark of either kind."
            )
            yield Refactor([task, exceptions], {module: edits})
