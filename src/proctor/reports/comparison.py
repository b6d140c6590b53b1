"""A comparison as text: the verdict, then each pair's evidence."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from proctor.analysis.comparison import Comparison, Difference
from proctor.analysis.pairs import Pair
from proctor.analysis.sentences import is_matrix
from proctor.reports.blocks import Block, Heading, Paragraph, Table
from proctor.reports.checks import check_blocks, check_pair_blocks
from proctor.reports.differences import gap_cells, rate_cells
from proctor.reports.effects import effect_blocks
from proctor.reports.numbers import dollars, number, percent, seconds

_DETAILED_PAIRS = 3
_LISTED_PAIRS = 16
_SHOWN_FLIPS = 20
_SETTING_CHARACTERS = 80


def comparison_blocks(comparison: Comparison, *, every_pair: bool = False) -> Iterator[Block]:
    """Yield a comparison's verdict and evidence.

    To fit on a screen, a matrix shows its effects and many pairs get a line each, unless `every_pair` is set.
    """
    pairs, has_effects = comparison.pairs, is_matrix(comparison.effects)
    yield Paragraph(comparison.verdict)
    yield from (Paragraph(note, warning=True) for note in comparison.notes)
    yield from _set_up("The runs differ in", [d for d in comparison.differences if d.of == "run"])
    if has_effects:
        yield from effect_blocks(comparison.effects, whole=every_pair)
    if every_pair or not (has_effects or len(pairs) > _DETAILED_PAIRS):
        yield from _each_pair(comparison)
        yield from check_blocks(comparison.checks, every_pair=True)
        return
    if not has_effects:
        yield pairs_table(pairs if len(pairs) <= _LISTED_PAIRS else sorted(pairs, key=_clarity)[:_LISTED_PAIRS])
        yield from check_pair_blocks(comparison.checks, every_pair=False)
    yield Paragraph(f"--pairs shows each of the {len(pairs):,} pairs of variants in full, and --variant chooses some.")


def _clarity(pair: Pair) -> tuple[float, float]:
    return 1 if pair.p is None else pair.p, -abs(pair.difference or 0)


def _each_pair(comparison: Comparison) -> Iterator[Block]:
    for pair in comparison.pairs:
        yield Heading(f"{pair.a} (a) and {pair.b} (b)")
        if len(comparison.pairs) > 1:
            yield Paragraph(pair.sentence)
        yield from (Paragraph(warning, warning=True) for warning in pair.warnings if warning not in comparison.notes)
        yield from _evidence(pair)
        yield from _set_up("Setting", [d for d in comparison.differences if d.of == f"{pair.a} and {pair.b}"])
        yield from _flips(pair)
    if len(comparison.pairs) > 1:
        yield Paragraph("Each p is corrected for the number of pairs. Each interval is for its own pair.")


def pairs_table(pairs: Sequence[Pair]) -> Table:
    """Return a table with one row for each pair."""
    rows = [
        (p.a, p.b, {"a_better": p.a, "b_better": p.b}.get(p.verdict, "not clear"), number(p.tasks), *rate_cells(p))
        for p in pairs
    ]
    return Table(("a", "b", "Better", "Tasks", "a - b, points", "95% interval", "p"), rows, labels=3)


def _evidence(pair: Pair) -> Iterator[Block]:
    if not pair.tasks:
        return
    rows = [
        ("Pass rate", percent(pair.a_rate), percent(pair.b_rate), *rate_cells(pair), number(pair.tasks)),
        ("Cost", *gap_cells(pair.cost_usd, dollars)),
        ("Tokens", *gap_cells(pair.tokens, number)),
        ("Time", *gap_cells(pair.seconds, seconds)),
    ]
    yield Table(("Per trial", "a", "b", "a - b", "95% interval", "p", "Tasks"), rows)
    if any(gap and not gap.complete for gap in (pair.cost_usd, pair.tokens)):
        yield Paragraph("Some usage is unknown, so the gaps in cost and tokens may come from that.", warning=True)
    if pair.rates_all:
        a, b = map(percent, pair.rates_all)
        yield Paragraph(f"Errors left out: {pair.errors:,}. With them as failures, a passes {a} and b {b}.")


def _set_up(title: str, differences: Sequence[Difference]) -> Iterator[Block]:
    if differences:
        yield Table((title, "a", "b"), [(d.setting, *_excerpts(d.a, d.b)) for d in differences], labels=3)


def _excerpts(a: str | None, b: str | None) -> Iterator[str]:
    """Yield two settings' values. Long ones are cut to the part where they first differ."""
    alike = sum(takewhile(bool, map(str.__eq__, a or "", b or "")))
    start = alike - _SETTING_CHARACTERS // 4 if alike > _SETTING_CHARACTERS * 3 // 4 else 0
    end = start + _SETTING_CHARACTERS
    for value in (a, b):
        if value is None:
            yield "unset"
        else:
            yield ("..." if start else "") + value[start:end] + ("..." if len(value) > end else "")


def _flips(pair: Pair) -> Iterator[Block]:
    if not pair.flipped:
        return
    for_a = sum(flip.a > flip.b for flip in pair.flipped)
    more = " The largest follow, and --json has all." if len(pair.flipped) > _SHOWN_FLIPS else ""
    yield Paragraph(f"Tasks that flipped: {for_a:,} for a, {len(pair.flipped) - for_a:,} for b.{more}")
    yield Table(("Task", "a", "b"), [(f.task, percent(f.a), percent(f.b)) for f in pair.flipped[:_SHOWN_FLIPS]])
