"""A comparison as text: the verdict, then each pair's evidence."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from proctor.analysis.comparison import Comparison, Difference
from proctor.analysis.intervals import Interval
from proctor.analysis.pairs import Gap, Pair
from proctor.analysis.sentences import p_value
from proctor.reports.blocks import Block, Heading, Paragraph, Table
from proctor.reports.numbers import UNKNOWN, dollars, number, percent, points, seconds

_SHOWN_FLIPS = 20
_SETTING_CHARACTERS = 80


def comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    yield Paragraph(comparison.verdict)
    yield from (Paragraph(note, warning=True) for note in comparison.notes)
    yield from _set_up("The runs differ in", [d for d in comparison.differences if d.of == "run"])
    for pair in comparison.pairs:
        yield Heading(f"{pair.a} (a) and {pair.b} (b)")
        if len(comparison.pairs) > 1:
            yield Paragraph(pair.sentence)
        yield from _evidence(pair)
        yield from _set_up("Setting", [d for d in comparison.differences if d.of == f"{pair.a} and {pair.b}"])
        yield from _flips(pair)
    if len(comparison.pairs) > 1:
        yield Paragraph("Each p is corrected for the number of pairs. Each interval is for its own pair.")


def pairs_table(pairs: Sequence[Pair]) -> Table:
    """A line for each."""
    rows = [
        (p.a, p.b, {"a_better": p.a, "b_better": p.b}.get(p.verdict, "not clear"), number(p.tasks), *_rate_test(p))
        for p in pairs
    ]
    return Table(("a", "b", "Better", "Tasks", "a - b, points", "95% interval", "p"), rows, labels=3)


def _evidence(pair: Pair) -> Iterator[Block]:
    if not pair.tasks:
        return
    rows = [
        ("Pass rate", percent(pair.a_rate), percent(pair.b_rate), *_rate_test(pair), number(pair.tasks)),
        ("Cost", *_gap(pair.cost_usd, dollars)),
        ("Tokens", *_gap(pair.tokens, number)),
        ("Time", *_gap(pair.seconds, seconds)),
    ]
    yield Table(("Per trial", "a", "b", "a - b", "95% interval", "p", "Tasks"), rows)
    if any(gap and not gap.complete for gap in (pair.cost_usd, pair.tokens)):
        yield Paragraph("Some usage is unknown, so the gaps in cost and tokens may come from that.", warning=True)
    if pair.rates_all:
        a, b = map(percent, pair.rates_all)
        yield Paragraph(f"Errors left out: {pair.errors:,}. With them as failures, a passes {a} and b {b}.")


def _rate_test(pair: Pair) -> tuple[str, ...]:
    return _test(pair.difference, pair.interval, pair.p, points)


def _gap(gap: Gap | None, show: Callable[[float], str]) -> tuple[str, ...]:
    if gap is None:
        return ("unknown", "unknown", *[UNKNOWN] * 4)
    return (show(gap.a), show(gap.b), *_test(gap.difference, gap.interval, gap.p, show), number(gap.tasks))


def _test(
    difference: float | None, interval: Interval | None, p: float | None, show: Callable[[float], str]
) -> tuple[str, ...]:
    def signed(value: float) -> str:
        return ("-" if value < 0 else "+" if value else "") + show(abs(value))

    return (
        UNKNOWN if difference is None else signed(difference),
        UNKNOWN if interval is None else " to ".join(map(signed, interval)),
        UNKNOWN if p is None else p_value(p),
    )


def _set_up(title: str, differences: Sequence[Difference]) -> Iterator[Block]:
    if differences:
        yield Table((title, "a", "b"), [(d.setting, *_excerpts(d.a, d.b)) for d in differences], labels=3)


def _excerpts(a: str | None, b: str | None) -> Iterator[str]:
    """Of long values, the part where they first differ."""
    alike = sum(takewhile(bool, map(str.__eq__, a or "", b or "")))
    start = alike - _SETTING_CHARACTERS // 4 if alike > _SETTING_CHARACTERS * 3 // 4 else 0
    end = start + _SETTING_CHARACTERS
    for value in (a, b):
        yield "unset" if value is None else "..." * bool(start) + value[start:end] + "..." * (len(value) > end)


def _flips(pair: Pair) -> Iterator[Block]:
    if not pair.flipped:
        return
    for_a = sum(flip.a > flip.b for flip in pair.flipped)
    more = " The largest follow, and --json has all." * (len(pair.flipped) > _SHOWN_FLIPS)
    yield Paragraph(f"Tasks that flipped: {for_a:,} for a, {len(pair.flipped) - for_a:,} for b.{more}")
    yield Table(("Task", "a", "b"), [(f.task, percent(f.a), percent(f.b)) for f in pair.flipped[:_SHOWN_FLIPS]])
