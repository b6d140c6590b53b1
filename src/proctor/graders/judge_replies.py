"""Reading a judge's verdicts from its reply. An unclear reply gives no verdict, and never a pass or a fail."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from proctor.core.text import storable

_REASON_CHARACTERS = 1000


class JudgeVerdict(NamedTuple):
    is_valid: bool
    reason: str


class _Pairs(list[tuple[str, Any]]):
    """A JSON object as a list of pairs, which keeps repeated keys."""

    def all_of(self, wanted: str) -> list[Any]:
        return [value for key, value in self if key == wanted]


def parse_verdict(reply: str) -> JudgeVerdict | None:
    """Return the verdict in a judge's reply, or None if it is missing, malformed or contradicted.

    A reply may hold two verdicts, as the judge can quote one that the agent planted.
    """
    return _agreed([pairs for pairs in _objects(reply) if pairs.all_of("is_valid")], "is_valid", "reason")


def parse_verdicts(reply: str, assertions: int) -> list[JudgeVerdict] | None:
    """Return the verdict on each numbered assertion, or None if any is missing or contradicted."""
    by_number: dict[str, list[_Pairs]] = {str(number): [] for number in range(1, assertions + 1)}
    for outer in _objects(reply):
        listed = [item for value in outer.all_of("assertions") if type(value) is list for item in value]
        for item in [outer] if outer.all_of("passed") and not listed else listed:
            number = str(dict(item).get("number")) if isinstance(item, _Pairs) else ""
            if number not in by_number:
                return None
            by_number[number].append(item)
    verdicts = [verdict for found in by_number.values() if (verdict := _agreed(found, "passed", "evidence"))]
    return verdicts if len(verdicts) == assertions else None


def _agreed(found: list[_Pairs], answer_key: str, reason_key: str) -> JudgeVerdict | None:
    answers = [value for pairs in found for value in pairs.all_of(answer_key)]
    if not answers or not all(isinstance(answer, bool) for answer in answers) or len(set(answers)) > 1:
        return None
    reason = dict(found[0]).get(reason_key)
    if not isinstance(reason, str) or not reason.strip():
        return None
    return JudgeVerdict(answers[0], storable(reason.strip()[:_REASON_CHARACTERS]))


def _objects(text: str) -> Iterator[_Pairs]:
    """Yield the outermost JSON objects in a text."""
    decoder, end = json.JSONDecoder(object_pairs_hook=_Pairs, strict=False), 0
    while (start := text.find("{", end)) >= 0:
        try:
            pairs, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            end = start + 1
        else:
            yield pairs
