"""Computing the aggregate score from what an evaluator returns."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import JsonValue

from proctor.core.scored import MISSING
from proctor.core.text import storable
from proctor.scored.task import Target

_MAX_DEPTH = 50


class Score(NamedTuple):
    """The fields of a `Submission` that an evaluation gives."""

    raw_scores: dict[str, JsonValue]
    improvements: dict[str, float]
    aggregate: float


def score(targets: Sequence[Target], result: Any) -> Score:
    """Score the evaluator's parsed JSON against the targets. Anything but an object counts as an empty one."""
    result = result if isinstance(result, dict) else {}
    improvements = {target.instance: _improvement(target, result.get(target.instance)) for target in targets}
    # Divided first, so that huge scores cannot overflow the sum.
    aggregate = math.fsum(gain / len(improvements) for gain in improvements.values())
    return Score(_plain(result), improvements, aggregate)


def _improvement(target: Target, scores: Any) -> float:
    found = _find(scores, _normal(target.metric))
    if found is None:
        return MISSING
    try:
        gain = (found - target.value if target.larger_is_better else target.value - found) / abs(target.value)
    except OverflowError:
        return MISSING
    return gain if math.isfinite(gain) else MISSING


def _find(scores: Any, metric: str, depth: int = 0) -> float | None:
    """Return a metric's value from nested results. A level's own keys come before the objects in it."""
    if not isinstance(scores, dict) or depth > _MAX_DEPTH:
        return None
    for name, value in scores.items():
        if _normal(name) == metric and isinstance(value, int | float) and not isinstance(value, bool):
            return value
    nested = (_find(value, metric, depth + 1) for value in scores.values())
    return next((found for found in nested if found is not None), None)


def _normal(metric: str) -> str:
    return re.sub(r"[ _-]", "", metric.lower())


def _plain(value: Any, depth: int = 0) -> Any:
    """Return a copy of the value without what JSON or UTF-8 cannot hold."""
    if depth > _MAX_DEPTH or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if isinstance(value, dict):
        return {storable(name): _plain(inner, depth + 1) for name, inner in value.items()}
    if isinstance(value, list):
        return [_plain(inner, depth + 1) for inner in value]
    return storable(value) if isinstance(value, str) else value
