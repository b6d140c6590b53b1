"""Matching the variants of two runs by their settings, since a generated name depends on the run's other variants."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from proctor.core.values import Json
from proctor.core.variant import Variant

_DIGEST = re.compile(r"(?<![0-9a-f])[0-9a-f]{32,}")


class Change(NamedTuple):
    """One setting that differs between two variants."""

    setting: str
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{self.setting} was {self.old!r:.80}, and is now {self.new!r:.80}"

    @property
    def is_edit(self) -> bool:
        """Whether only the content of a file differs, such as that of a skill."""
        return _DIGEST.sub("", repr(self.old)) == _DIGEST.sub("", repr(self.new))


class Candidate(NamedTuple):
    """An old and a new variant that might be counterparts."""

    old: Variant
    new: Variant
    changes: tuple[Change, ...]

    @property
    def is_same(self) -> bool:
        return not self.changes

    @property
    def is_edited(self) -> bool:
        return all(change.is_edit for change in self.changes)

    @property
    def has_same_name(self) -> bool:
        return self.old.name == self.new.name

    @property
    def has_like_name(self) -> bool:
        """Whether the names agree apart from the agent, model and tools, which a name lists only where they vary."""
        return _own_words(self.old) == _own_words(self.new)

    @property
    def has_same_choices(self) -> bool:
        return _choices(self.old) == _choices(self.new)


Rule = Callable[[Candidate], bool]


def candidates(old: Sequence[Variant], new: Sequence[Variant], ignored: Collection[str] = ()) -> list[Candidate]:
    """Return every old variant with every new one, and how they differ apart from the `ignored` settings."""
    olds, news = ([(variant, _content(variant)) for variant in side] for side in (old, new))
    return [
        Candidate(a, b, tuple(change for change in _changes(was, now) if change.setting not in ignored))
        for a, was in olds
        for b, now in news
    ]


def match(
    old: Sequence[Variant], new: Sequence[Variant], rules: Sequence[Rule] = (), ignored: Collection[str] = ()
) -> dict[str, Candidate]:
    """Pair variants one to one: those with the same settings, and then by each rule. The keys are the new names."""
    free = candidates(old, new, ignored)
    found: dict[str, Candidate] = {}

    def take(chosen: Sequence[Candidate]) -> list[Candidate]:
        taken = {pair.old.name for pair in found.values()}
        for pair in chosen:
            if pair.old.name not in taken and pair.new.name not in found:
                found[pair.new.name] = pair
                taken.add(pair.old.name)
        return [pair for pair in free if pair.old.name not in taken and pair.new.name not in found]

    same = [pair for pair in free if pair.is_same]
    free = take(sorted(same, key=lambda pair: (not pair.has_same_name, not pair.has_like_name)))
    for rule in rules:
        free = take([pair for pair in free if rule(pair) and pair.has_same_name])
        free = take(_unambiguous([pair for pair in free if rule(pair) and pair.has_like_name]))
        free = take(_unambiguous([pair for pair in free if rule(pair)]))
    return {variant.name: found[variant.name] for variant in new if variant.name in found}


def counterparts(old: Sequence[Variant], new: Sequence[Variant]) -> dict[str, Candidate]:
    """Pair each new variant with the old one to compare it with. The keys are the new names."""
    rules: list[Rule] = [
        lambda pair: pair.is_edited,
        lambda pair: pair.has_same_name,
        lambda pair: pair.has_same_choices,
        lambda pair: len(old) == len(new) == 1,
    ]
    # The first release did not stream by default.
    return match(old, new, rules, ignored=("model.stream",))


def _unambiguous(pairs: Sequence[Candidate]) -> list[Candidate]:
    olds, news = Counter(pair.old.name for pair in pairs), Counter(pair.new.name for pair in pairs)
    return [pair for pair in pairs if olds[pair.old.name] == news[pair.new.name] == 1]


def _choices(variant: Variant) -> tuple[object, ...]:
    return variant.agent, [model.ref for model in variant.models], variant.tools


def _own_words(variant: Variant) -> set[str]:
    chosen = {variant.agent, *(model.ref for model in variant.models), *(variant.tools or ())}
    return set(re.split(r"[ +]", variant.name)) - chosen


def _content(variant: Variant) -> Json:
    """Return all that a variant measures. A file counts by its content, wherever this machine keeps it."""
    content = variant.model_dump(mode="json", context={"by_content": True}, exclude={"name"})
    options = content["options"]
    # `facts` has the hashes of these files.
    for key in options.keys() & {"system_prompt_file", "executable"}:
        options[key] = options[key] and PurePath(options[key]).name
    if files := options.get("tool_files"):
        options["tool_files"] = [PurePath(path).name for path in files]
    if described := options.get("tool_descriptions"):
        options["tool_descriptions"] = {tool: PurePath(path).name for tool, path in described.items()}
    for mount in options.get("mounts") or ():
        if isinstance(mount, dict) and f"mount {mount.get('target')}" in variant.facts:
            mount["source"] = None
    return content


def _changes(old: Any, new: Any, at: str = "") -> Iterator[Change]:
    if isinstance(old, dict) and isinstance(new, dict):
        # A later release may give an agent more options or facts. They change nothing that was measured.
        for key in old if at in ("options", "facts") else {**old, **new}:
            yield from _changes(old.get(key), new.get(key), f"{at}.{key}".lstrip("."))
    elif old != new:
        yield Change(at.removeprefix("options."), old, new)
