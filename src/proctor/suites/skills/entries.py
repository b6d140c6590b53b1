"""The cases and trigger queries in a file of evals. The format is only a convention, so keys have many spellings."""

import json
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from proctor.core.errors import BadInput
from proctor.core.text import some, storable
from proctor.core.userfiles import read_json

_LISTS = ("evals", "test_cases", "cases", "tests", "evaluations", "scenarios", "queries", "trigger_evals", "triggers")
_SIDES = {"should_trigger": True, "positive": True, "should_not_trigger": False, "negative": False}
_PROMPTS = ("prompt", "task", "query", "user_prompt", "input", "question")
_CRITERIA = (
    ("assertions", "expectations"),
    ("expected_behavior", "expected_behaviors", "expected_behaviour", "success_criteria", "criteria", "checks"),
    ("expected_output", "expected", "expected_outcome", "ground_truth"),
)
"""The keys that may hold a case's assertions, in groups. Only the first group that a case uses is read."""
_NOTES = ("description", "trap", "note", "notes", "comment", "reason", "rationale", "why", "tags")
_STATEMENTS = ("text", "description", "assertion", "statement", "criterion", "check", "name")
_LABELS = ("id", "name", "type", "kind", "category", "trap", "note", "notes", "passed", "evidence", "weight")
"""The keys of an assertion that are not part of its claim. An earlier grading leaves `passed` and `evidence`."""
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Assertion(NamedTuple):
    text: str
    detail: str = ""


class InputFile(NamedTuple):
    path: str
    content: str | None = None
    """The file's text, or None if the path names a file or folder on disk."""


@dataclass(frozen=True)
class Entry:
    """A case or a trigger query. One that cannot run has a `problem`, which matters only if it is chosen."""

    file: Path
    id: int | str
    is_query: bool
    skills: tuple[str, ...] = ()
    """The skill names that the entry and its file give."""
    name: str = ""
    category: str = ""
    prompt: str = ""
    assertions: tuple[Assertion, ...] = ()
    should_trigger: bool | None = None
    files: tuple[InputFile, ...] = ()
    unread_keys: tuple[str, ...] = ()
    problem: str = ""

    @property
    def where(self) -> str:
        return f"{self.file}: {'query' if self.is_query else 'case'} {self.id}"


class _Keys:
    """A JSON object whose keys match whatever their case and separators. It tracks the keys that were never read."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._given = {key: value for key, value in given.items() if _is_given(value)}
        self._asked: set[str] = set()

    def all(self, *names: str) -> list[Any]:
        self._asked.update(map(_plain, names))
        return [value for name in names for key, value in self._given.items() if _plain(key) == _plain(name)]

    def first(self, *names: str) -> Any:
        """Return the value of the first of these keys that is present. Later keys stay unread."""
        return next((found[0] for name in names if (found := self.all(name))), None)

    def text(self, *names: str) -> str:
        return _tidy(found) if isinstance(found := self.first(*names), str) else ""

    def unread(self) -> dict[str, Any]:
        return {key: value for key, value in self._given.items() if _plain(key) not in self._asked}


def read_entries(file: Path, skills: Container[str], *, only_queries: bool) -> list[Entry]:
    """Return the cases and queries in a file of evals. A case with `should_trigger` also gives a query."""
    given = read_json(file)
    top = _Keys(given if isinstance(given, dict) else {"evals": given})
    skill = top.text("skill_name", "skill")
    items = [item for listed in top.all(*_LISTS) for item in _items(listed)] + _by_side(top)
    # Cases in a list of another name would otherwise be lost in silence.
    lost = [key for key, value in top.unread().items() if _holds_objects(value)]
    if not items and top.first(*_PROMPTS):
        items = [given]
    if not items:
        if given == [] or (isinstance(given, dict) and any(given.get(key) == [] for key in _LISTS) and not lost):
            return []
        kind = 'queries. List them as {"query": ..., "should_trigger": true}.' if only_queries else ""
        kind = kind or 'cases. They go in a list under "evals", each with a "prompt" and "assertions".'
        found = f" It has the keys {some(list(given), 8)}." if given and isinstance(given, dict) else ""
        raise BadInput(f"{file}: has no {kind}{found}")
    entries = []
    for number, item in enumerate(items, 1):
        for entry in _entries(file, number, item, skills, only_queries):
            unread = (*entry.unread_keys, *(() if item is given else lost))
            entries.append(replace(entry, skills=(*entry.skills, skill), unread_keys=tuple(map(storable, unread))))
    return entries


def _holds_objects(value: object) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(isinstance(item, dict | list) for item in inner)


def _items(listed: object) -> list[Any]:
    if isinstance(listed, dict):
        by_id = [{"id": key} | item if isinstance(item, dict) else item for key, item in listed.items()]
        return _by_side(_Keys(listed)) or by_id
    return listed if isinstance(listed, list) else []


def _by_side(keys: _Keys) -> list[Any]:
    """Return the queries of a file that has one list for those that should trigger, and one for the others."""
    return [
        {"should_trigger": side} | (item if isinstance(item, dict) else {"query": item})
        for name, side in _SIDES.items()
        for listed in keys.all(name)
        for item in (listed if isinstance(listed, list) else [])
    ]


def _entries(file: Path, number: int, item: object, skills: Container[str], only_queries: bool) -> Iterator[Entry]:
    if not isinstance(item, dict):
        yield Entry(file, number, only_queries, problem=f"must be an object with keys, not {json.dumps(item):.60}.")
        return
    keys = _Keys(item)
    given_id = keys.first("id", "eval_id")
    trigger = keys.first("should_trigger", "expected_trigger", "should_activate")
    # In a repository of many skills, the answer may be the name of the one to load.
    triggered = trigger if isinstance(trigger, str) and trigger in skills else ""
    entry = Entry(
        file,
        number if given_id is None else _id(given_id),
        only_queries,
        skills=(triggered, keys.text("skill", "skill_name")),
        name=keys.text("name", "eval_name", "title"),
        category=keys.text("category"),
        prompt=keys.text(*_PROMPTS),
    )
    try:
        if not entry.prompt:
            raise BadInput(f'has no "prompt" with the user\'s message as text. It has the keys {some(list(item), 8)}.')
        side = True if triggered else _side(trigger)
        if only_queries and side is None:
            raise BadInput('has no "should_trigger". Set it to true or false.')
        assertions = () if only_queries else _assertions(keys)
        if not assertions and side is None:
            raise BadInput('has nothing to judge: no "assertions", "expected_output" or "should_trigger".')
        entry = replace(entry, files=tuple(_files(keys.all("files", "input_files"))))
    except BadInput as error:
        yield replace(entry, problem=str(error))
        return
    keys.all(*_NOTES, "expected_output")
    if assertions:
        yield replace(entry, assertions=assertions, unread_keys=tuple(keys.unread()))
    if side is not None:
        yield replace(entry, is_query=True, should_trigger=side)


def _id(given: object) -> int | str:
    text = re.sub(r"\.0$", "", str(given)) if isinstance(given, float) else " ".join(_tidy(str(given)).split())
    return int(text) if re.fullmatch(r"0|[1-9][0-9]{0,14}", text) else text


def _side(given: object) -> bool | None:
    if given is None:
        return None
    if (side := _TRUTH.get(str(given).strip().lower())) is None:
        raise BadInput(
            f'"should_trigger" must be true, false or the name of a skill in this folder, not {json.dumps(given):.60}.'
        )
    return side


def _assertions(keys: _Keys) -> tuple[Assertion, ...]:
    values = next((found for names in _CRITERIA if (found := keys.all(*names))), [])
    seen = Counter[str]()
    assertions = []
    for text, detail in (assertion for value in values for assertion in _stated(value)):
        # Results are kept by their text.
        seen[text] += 1
        assertions.append(Assertion(f"{text} ({seen[text]})" if seen[text] > 1 else text, detail))
    return tuple(assertions)


def _stated(value: object) -> Iterator[Assertion]:
    """Yield the assertions in a text, a list, or an object of named lists such as `must` and `must_not`."""
    if isinstance(value, list):
        for item in filter(_is_given, value):
            yield from [_of_object(item)] if isinstance(item, dict) else _stated(item)
    elif isinstance(value, dict):
        if _Keys(value).first("text", "type"):
            yield _of_object(value)
        else:
            for key, inner in value.items():
                yield from (Assertion(f"{storable(key)}: {text}", detail) for text, detail in _stated([inner]))
    else:
        yield Assertion(_tidy(value) if isinstance(value, str) else json.dumps(value))


def _of_object(item: dict[str, Any]) -> Assertion:
    """Read an assertion that is a JSON object. Extra keys, such as `pattern`, go to the judge unchanged."""
    keys = _Keys(item)
    text = keys.text(*_STATEMENTS[:-1])
    rest = keys.unread()
    keys.all(*_LABELS)
    # A type means something only beside such keys, as `not_contains` does beside a `value`.
    kept = {key: value for key, value in rest.items() if key in keys.unread() or _plain(key) in ("type", "kind")}
    detail = storable(json.dumps(kept, ensure_ascii=False)) if keys.unread() else ""
    name = keys.text("name")
    if text or detail:
        return Assertion(text, detail) if text else Assertion(f"{name}: {detail}" if name else detail)
    if not name or re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise BadInput(f'the assertion {json.dumps(item):.80} states nothing. Give it a "text".')
    return Assertion(name)


def _files(values: Sequence[object]) -> Iterator[InputFile]:
    for value in values:
        if isinstance(value, dict) and not _Keys(value).text("path"):
            value = [{"path": path, "content": content} for path, content in value.items()]
        for item in filter(_is_given, value if isinstance(value, list) else [value]):
            fields = item if isinstance(item, dict) else {"path": item}
            path, content = _Keys(fields).text("path", "name", "filename"), fields.get("content")
            if not path or "\0" in path or not isinstance(content, str | None):
                raise BadInput(f'"files" must list paths, not {json.dumps(item):.60}.')
            yield InputFile(path, content and storable(content))


def _is_given(value: object) -> bool:
    return bool(value.strip()) if isinstance(value, str) else value not in (None, [], {})


def _plain(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).lower()


def _tidy(text: str) -> str:
    return storable(text).replace("\r\n", "\n").strip()
