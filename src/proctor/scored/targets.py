"""Reading a package's targets, for both the suite reader and the score service."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from proctor.core.errors import BadInput
from proctor.core.text import storable
from proctor.core.userfiles import read_json
from proctor.scored.task import Target

MAX_CHARACTERS = 2000
_DIFFERS = "NatureBench reads this otherwise, so scores may differ from its own"

_SPELLINGS = str.maketrans("−≈∼≤≥⩽⩾\xa0\u2009\u202f", "-~~<><>   ")
_RAISED = str.maketrans("⁻⁺⁰¹²³⁴⁵⁶⁷⁸⁹", "-+0123456789")
_DECIMAL = r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)(?:\.\d*)?|\d+\.?\d*|\.\d+)"
_NUMBER = rf"{_DECIMAL}(?:e[-+]?\d+)?"
_POWER = re.compile(r"(?:\s*[×x*·]\s*|(?<![\d.,]))10\s*(?:\^|\*\*)\s*(?:[({]([-+–]?\d+)[)}]|([-+–]?\d+))(?![.\d])")
_RANGE = re.compile(rf"({_NUMBER})\s*%?\s*(?:to|[-–—])\s*~?\s*({_NUMBER})\s*%?")
_CONTINUES = re.compile(
    r"[,.:'’^]\d|\s*/\s*\d|\s*(?:\^|\*\*)|\s\d{3}\b|[kmb]\b|\s*(?:k|thousand|million|billion)\b|\s*e\s*[-+–]?\s*\d"
    r"|\s*[×x*·]\s*\d|\s*(?:±|\+/?-|[-–—]|to)\s*[\d.]+\s*×|\s*\([\d.±\s]*\)\s*(?:e[-+]?\d|×)"
)
"""Matches text after a number which shows that its digits are not the whole figure."""
_ORIGINAL = r"[-+]?\d+\.?\d*(?:e[-+]?\d+)?"
_LARGER = {"higherisbetter", "higher", "largerisbetter", "higherbetter", "maximize", "maximise", "max"}


class Targets(NamedTuple):
    targets: tuple[Target, ...]
    warnings: tuple[str, ...]


class NoTargets(BadInput):
    """A task has no usable targets, which NatureBench calls `incomplete_metadata`."""


class Unclear(ValueError):
    """A text that starts as a number, and could mean more than one."""


def read_targets(path: Path) -> Targets:
    """Read a metadata.json's targets. Raises `NoTargets` if there is none, or if one would have to be guessed."""
    metadata = read_json(path)
    entries = metadata.get("performance_entries") if isinstance(metadata, dict) else None
    targets: dict[str, Target] = {}
    warnings: list[str] = []
    for number, entry in enumerate(entries if isinstance(entries, list) else (), 1):
        entry = entry if isinstance(entry, dict) else {}
        instance = storable(str(entry.get("dataset_name") or entry.get("instance_name") or ""))
        label = instance or f"entry {number}"
        try:
            target, remarks = _target(instance, entry.get("metrics"))
        except Unclear as error:
            raise NoTargets(f"{path}: {label}: the target {error} is unclear. Write it as a plain number.") from None
        if target:
            remarks += ["is listed twice, and the later target counts"] if instance in targets else []
            targets[instance] = target
        warnings += (f"{label}: {remark}" for remark in remarks)
    if not targets:
        causes = "; ".join(warnings) or "performance_entries lists nothing"
        raise NoTargets(f"{path}: has no usable target ({causes}). Give a primary metric a sota_score other than 0.")
    return Targets(tuple(targets.values()), tuple(warnings))


def _target(instance: str, metrics: Any) -> tuple[Target | None, list[str]]:
    listed = [metric for metric in metrics if isinstance(metric, dict)] if isinstance(metrics, list) else []
    metric = next((metric for metric in listed if metric.get("is_primary")), None)
    if not instance or not metric or not metric.get("name"):
        lacking = "dataset_name" if not instance else "name for its metric" if metric else "primary metric"
        return None, [f"has no {lacking}, so it is left out of the score"]
    direction, remarks = metric.get("metric_direction"), []
    larger = re.sub(r"[\s_-]", "", str(direction).lower()) in _LARGER
    if direction not in ("higher_is_better", "lower_is_better"):
        taken = f"larger is better. {_DIFFERS}" if larger else "smaller is better"
        remarks.append(f"metric_direction is {direction!r}, taken as {taken}")
    values = []
    for written in _scores(metric.get("sota_score")):
        if (value := parse_value(written, larger)) is not None:
            values.append((value, storable(str(written))))
            if isinstance(written, str) and value != _as_the_original(written, larger):
                remarks.append(f"{written!r} is read as {value:.10g}. {_DIFFERS}")
        elif re.search(r"\d", str(written)):
            remarks.append(f"{written!r:.80} is not read as a number, so it sets no target")
    value, written = (max if larger else min)(values, default=(None, ""))
    if not value:
        cause = "no sota_score is a number" if value is None else "the target is 0"
        return None, [f"{cause}, so it is left out of the score"]
    name = storable(str(metric["name"]))
    return Target(instance=instance, metric=name, value=value, larger_is_better=larger, written=written), remarks


def _scores(given: Any) -> Iterator[Any]:
    for score in given if isinstance(given, list) else [given]:
        yield score.get("value") if isinstance(score, dict) else score


def parse_value(written: object, larger_is_better: bool) -> float | None:
    """Return a published figure as a number, or None if there is none. Raises `Unclear`."""
    if isinstance(written, bool) or not isinstance(written, int | float | str):
        return None
    if len(text := str(written)) > MAX_CHARACTERS:
        raise Unclear(repr(text[:40] + "..."))
    text = re.sub("[⁻⁺⁰¹²³⁴⁵⁶⁷⁸⁹]+", lambda raised: "^" + raised[0].translate(_RAISED), text.lower())
    text, powers = _POWER.subn(_as_exponent, text.translate(_SPELLINGS))
    if mean := re.search(rf"mean\s*=\s*(?={_NUMBER})", text):
        text = text[mean.end() :]
    elif ends := _RANGE.fullmatch(text.partition("(")[0].strip().lstrip("~ ")):
        text = ends[2 if larger_is_better else 1]
    text = re.sub(r"^[~\s]*(?:[<>]=?)?[~\s]*", "", text)
    if not (number := re.match(_NUMBER, text)):
        return None
    rest = text[number.end() :]
    # A power of ten after the error may belong to the figure too.
    shared_power = "e" not in number[0] and re.match(r"\s*(?:±|\+/?-|\()\s*[\d.]+\)?e[-+]?\d", rest)
    if _CONTINUES.match(rest) or (powers and shared_power):
        raise Unclear(repr(written))
    value = float(number[0].replace(",", ""))
    return value if math.isfinite(value) else None


def _as_exponent(power: re.Match[str]) -> str:
    mantissa = "1" if power[0].startswith("10") else ""
    return f"{mantissa}e{(power[1] or power[2]).replace('–', '-')}"


def _as_the_original(written: str, larger_is_better: bool) -> float | None:
    """Parse a text as NatureBench does, so that every departure from its value can be reported."""
    text = written.lower().partition("(")[0].strip().lstrip("~ ")
    if mean := re.search(rf"mean\s*=\s*({_ORIGINAL})", written.lower()):
        return float(mean[1])
    if ends := re.fullmatch(r"([-+]?\d+\.?\d*)\s*(?:to|[-–—])\s*~?\s*([-+]?\d+\.?\d*)", text):
        return float(ends[2 if larger_is_better else 1])
    number = re.match(rf"(?:[<>]=?\s*)?({_ORIGINAL})", text)
    return float(number[1]) if number else None
