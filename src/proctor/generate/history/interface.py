"""Finding the new names, signatures and texts that a change's hidden tests rely on, and no agent could guess."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tree_sitter import Node

from proctor.generate.history.candidates import Candidate, Patches, lines_in
from proctor.generate.history.repository import Files
from proctor.generate.languages import BY_SUFFIX, PYTHON
from proctor.generate.sources import MAX_BYTES
from proctor.generate.syntax import Syntax
from proctor.generate.text import SourceText

_TYPES = (
    "class_definition class_declaration abstract_class_declaration interface_declaration enum_declaration type_spec"
)
_VALUES = (
    "assignment assignment_expression variable_declarator pair const_spec var_spec field_definition "
    "public_field_definition"
)
_WHOLE = "field_declaration method_elem property_signature method_signature type_alias_declaration type_alias"
_STRING_PARTS = "string_content string_fragment interpreted_string_literal_content raw_string_literal_content"
_PLACEHOLDER = re.compile(r"%[-+#\d.]*[a-zA-Z]|\{[^{}]*\}|\\.|\n")
_CONSTRUCTORS = ("__init__", "constructor")
_LONGEST_SIGNATURE = 600
_MOST_TEXTS = 30


class Definition(NamedTuple):
    owner: str
    """The class or type that holds it, if any."""
    name: str
    signature: str
    parameters: tuple[str, ...] = ()


@dataclass(frozen=True)
class Interface:
    definitions: dict[str, list[Definition]]
    """The new or changed definitions, by file. A new file that the tests import may have none."""
    names: list[str]
    """The new attributes, options and keys that the tests use."""
    texts: list[str]
    """Messages that the tests compare with."""


def interface_of(candidate: Candidate, patches: Patches, before: Files, after: Files) -> Interface:
    tests = "\n".join(lines_in(patches.tests, "+"))
    used = set(re.findall(r"[\w$]+", tests))
    definitions: dict[str, list[Definition]] = {}
    new_texts: list[str] = []
    for path in candidate.sources:
        old, new = _syntax(before, path), _syntax(after, path)
        if not (old and new):
            continue
        found = list(_needed(old, new, used))
        if found or (path not in before and _module_name(path) in used):
            definitions[path] = found
        known = set(_texts(old))
        new_texts += (text for text in _texts(new) if text not in known)
    listed = " ".join(found.signature for each in definitions.values() for found in each)
    names = [name for name in _names(patches, new_texts, tests) if name in used or not name.isidentifier()]
    expected = [text for path in candidate.tests if (file := _syntax(after, path)) for text in _texts(file)]
    texts = [text for text in new_texts if text in tests]
    texts += (text for text in expected if text in tests and any(text in whole for whole in new_texts))

    def unheard_of(found: list[str]) -> list[str]:
        unlisted = [text for text in dict.fromkeys(found) if not re.search(rf"\b{re.escape(text)}\b", listed)]
        return [text for text in unlisted[:_MOST_TEXTS] if not before.mentions(text)]

    messages = unheard_of([text for text in texts if " " in text and len(text) >= 10])
    longest = [text for text in messages if not any(text != other and text in other for other in messages)]
    return Interface(definitions, unheard_of(names), longest)


def _needed(old: Syntax, new: Syntax, used: set[str]) -> Iterator[Definition]:
    earlier = {(found.owner, found.name): found for found in _definitions(old)}
    for found in {(found.owner, found.name): found for found in _definitions(new)}.values():
        was = earlier.get((found.owner, found.name))
        is_called = (found.owner if found.name in _CONSTRUCTORS else found.name) in used
        if was is None:
            # An override, or a method that moved to another class, is nothing new to call.
            is_elsewhere = found.name not in _CONSTRUCTORS and found.owner not in used and found.owner != ""
            if is_called and not (is_elsewhere and any(name == found.name for _, name in earlier)):
                yield found
        elif was.parameters != found.parameters and (is_called or used & {*found.parameters} - {*was.parameters}):
            yield found


def _definitions(syntax: Syntax) -> Iterator[Definition]:
    functions = syntax.language.functions.split()
    nodes = syntax.find(f"{syntax.language.functions} {_TYPES} {_VALUES} {_WHOLE}")
    for node in sorted(nodes, key=lambda node: node.start_byte):
        target = next(filter(None, map(node.child_by_field_name, ("name", "left", "key", "property"))), None)
        value = node.child_by_field_name("value") or node.child_by_field_name("right")
        function = node if node.type in functions else value if value and value.type in functions else None
        if not target or node.type == "function_expression" or (node.type == "pair" and not function):
            continue
        around = list(_ancestors(node))
        # JavaScript modules define their functions inside wrappers and factories too.
        if any(outer.type in functions for outer in around) and (not function or syntax.language is PYTHON):
            continue
        holder = next((outer for outer in around if outer.type in _TYPES.split()), None)
        owner = _text(syntax, holder and holder.child_by_field_name("name"))
        if receiver := node.child_by_field_name("receiver"):
            owner = re.sub(r"\[.*", "", _text(syntax, receiver)).split()[-1].strip("(*)")
        name = _text(syntax, target).rpartition(".")[2].strip("'\"")
        yield Definition(owner, name, _signature(syntax, node, function, value), _parameters(syntax, function))


def _signature(syntax: Syntax, node: Node, function: Node | None, value: Node | None) -> str:
    """Return a definition's text up to its body or its value, which would give the solution away."""
    body = (function or node).child_by_field_name("body") or (None if node.type in _WHOLE.split() else value)
    end = body.start_byte if body else node.end_byte
    parent = node.parent
    is_wrapped = parent and parent.type in ("decorated_definition", "export_statement")
    start = parent.start_byte if parent and is_wrapped else node.start_byte
    text = syntax.text.data[start:end].decode(errors="replace")
    if node.type == "type_spec":
        text = f"type {text.partition('{')[0]}"
    comment = r"(^|\s)#.*" if syntax.language is PYTHON else r"(^|\s)//.*|/\*[\s\S]*?\*/"
    flat = " ".join(re.sub(comment, "", text).split()).replace("( ", "(").replace(", )", ")").replace(" )", ")")
    return flat.removesuffix("=>").rstrip(" :=")[:_LONGEST_SIGNATURE]


def _parameters(syntax: Syntax, function: Node | None) -> tuple[str, ...]:
    """Return a function's parameters as a caller must know them. Defaults are left out, as they may be the fix."""
    if not function:
        return ()
    listed = [_text(syntax, part) for part in syntax.parts(function.child_by_field_name("parameters"))]
    if syntax.language.name == "go":
        return (*listed, _text(syntax, function.child_by_field_name("result")))
    return tuple(re.split(r"[:=?]", text)[0].strip() for text in listed)


def _names(patches: Patches, new_texts: list[str], tests: str) -> Iterator[str]:
    added = "\n".join(lines_in(patches.source, "+"))
    keys = set(re.findall(r"""([\w$]+)["']?\s*[:=](?!=)""", tests))
    yield from re.findall(r"\.([A-Za-z_$][\w$]+)(?:: [^=\n]+)? ?=(?!=)", added)
    yield from (name for name in re.findall(r"\.([A-Za-z_$][\w$]+)\b(?!\()", added) if name in keys)
    yield from (text for text in new_texts if re.fullmatch(r"-*[A-Za-z_][\w.-]{2,}", text) and text in tests)


def _texts(syntax: Syntax) -> Iterator[str]:
    for node in syntax.find(_STRING_PARTS):
        yield from filter(None, map(str.strip, _PLACEHOLDER.split(_text(syntax, node))))


def _syntax(files: Files, path: str) -> Syntax | None:
    language, data = BY_SUFFIX.get(posixpath.splitext(path)[1]), files.text(path).encode()
    return Syntax(SourceText(data), language) if language and len(data) <= MAX_BYTES else None


def _module_name(path: str) -> str:
    stem = posixpath.splitext(path)[0]
    return posixpath.basename(re.sub(r"/(__init__|index)$", "", stem))


def _ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        yield (node := node.parent)


def _text(syntax: Syntax, node: Node | None) -> str:
    return syntax.source(node).decode(errors="replace")
