"""Read and validate the files that users write. Every error names the file and the cause."""

import difflib
import json
import os
import stat
import tomllib
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from proctor.core.errors import BadInput
from proctor.core.text import storable

MAX_TEXT_BYTES = 16 << 20

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

# Pydantic names these in Python's words, and users write TOML.
_SHAPES = {"tuple_type": "a list", "dict_type": "a table", "model_type": "a table"}


def read_text(path: Path, *, any_size: bool = False) -> str:
    """Read a file as text with LF line ends. It must be UTF-8, or UTF-16 or UTF-32 with a byte-order mark."""
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            raise BadInput(f"{path}: is not a file. Name a text file.")
        if status.st_size > MAX_TEXT_BYTES and not any_size:
            raise BadInput(f"{path}: is over the limit of {MAX_TEXT_BYTES >> 20} MiB for a text file. Shorten it.")
        with open(path, "rb", buffering=0) as file:
            data = file.read()
    except FileNotFoundError:
        raise BadInput(f"{path}: no such file. Check the path, or create it.") from None
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from None
    try:
        text = data.decode(encoding := json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise BadInput(f"{path}: line {line} is not valid {error.encoding.upper()}. Save the file as UTF-8.") from None
    # The name ends in a byte order only when that was guessed, and the guess is wrong for some Chinese text.
    if "\0" in text or encoding.endswith(("-le", "-be")):
        raise BadInput(f"{path}: holds NUL bytes, as UTF-16 without a byte-order mark does. Save as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    return _parsed(path, "TOML", tomllib.loads)


def read_json(path: Path) -> Any:
    return _parsed(path, "JSON", json.loads)


def _parsed(path: Path, language: str, parse: Callable[[str], T]) -> T:
    text = read_text(path)
    try:
        return parse(text)
    except ValueError as error:
        raise BadInput(f"{path}: is not valid {language}: {error}.") from None
    except RecursionError:
        raise BadInput(f"{path}: is nested too deeply to read. Use fewer levels of lists and tables.") from None


def plain_name(name: str) -> str:
    """Normalise a name to NFC, as macOS stores accents apart from their letters."""
    with suppress(UnicodeError):
        # Under an ASCII locale, a file's name arrives with each further byte escaped.
        name = name.encode(errors="surrogateescape").decode()
    return unicodedata.normalize("NFC", storable(name))


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """Return the error message for an unknown name, with the nearest known name or else all of them."""
    known = sorted(choices)
    lowered = {choice.lower(): choice for choice in known}
    if nearest := difflib.get_close_matches(name.lower(), lowered, n=1):
        return f"unknown {kind} {name!r}. Did you mean {lowered[nearest[0]]!r}?"
    listed = ", ".join(known[:40]) + (", ..." if len(known) > 40 else "")
    return f"unknown {kind} {name!r}. " + (f"Choose from: {listed}." if known else "Remove it.")


def matching(kind: str, patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """Return, in their order, the names that any of these names or globs match. One that matches none is refused."""
    chosen: set[str] = set()
    problems = []
    for pattern in patterns:
        # A name may itself hold a glob's characters.
        found = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        chosen.update(found)
        if not found:
            problems.append(unknown(kind, pattern, names))
    if problems:
        raise BadInput("\n".join(problems))
    return [name for name in names if name in chosen]


def validate(model: type[M], data: Mapping[str, Any], where: object, base: Path | None = None) -> M:
    """Check settings against their model. `where` names their source; paths in them start at `base`."""
    try:
        return model.model_validate(data, context={"base": base})
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            location = [str(part) for part in problem["loc"]]
            if problem["type"] == "extra_forbidden":
                key = location.pop()
                cause = unknown("key", key, _keys_at(model, location))
            elif problem["type"] == "missing":
                cause = "is missing. Add it."
            elif problem["type"] == "value_error":
                cause = problem["msg"].removeprefix("Value error, ")
            elif problem["type"] == "tuple_type" and isinstance(problem["input"], dict):
                cause = f"must be a list. For a list of tables, write [[{'.'.join(location)}]] above each."
            elif problem["type"] in _SHAPES:
                cause = f"must be {_SHAPES[problem['type']]}, not {problem['input']!r:.80}."
            else:
                cause = f"{problem['msg']}, not {problem['input']!r:.80}."
            problems.append(": ".join(filter(None, [str(where), ".".join(location), cause])))
        raise BadInput("\n".join(problems)) from None


def _keys_at(model: type[BaseModel], location: list[str]) -> Iterable[str]:
    for part in location:
        if part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return model.model_fields


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if inner := get_args(annotation):
        return next(filter(None, map(_model_in, inner)), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
