"""The named checks as tables: each variant's rate, and the paired differences."""

from collections.abc import Iterator, Sequence

from proctor.analysis.checks import CheckResult
from proctor.reports.blocks import Block, Heading, Paragraph, Table, trials_link
from proctor.reports.differences import rate_cells
from proctor.reports.numbers import number, percent, span

_PAIRS_OF_A_CHECK = 6


def check_blocks(
    checks: Sequence[CheckResult], *, with_pairs: bool = True, every_pair: bool = False
) -> Iterator[Block]:
    """Yield the checks' tables. Unless `every_pair` is set, a check with many pairs shows only the clearest."""
    if not checks:
        return
    yield Heading("Checks")
    rates = [
        (
            *(check.name, v.variant, percent(v.rate), span(v.interval), number(v.passed)),
            trials_link(v.failed, variant=v.variant, check=check.name),
            number(v.unknown),
        )
        for check in checks
        for v in check.variants
    ]
    yield Table(("Check", "Variant", "Rate", "95% interval", "Passed", "Failed", "Unknown"), rates, labels=2)
    if with_pairs:
        yield from check_pair_blocks(checks, every_pair=every_pair)


def check_pair_blocks(checks: Sequence[CheckResult], *, every_pair: bool) -> Iterator[Block]:
    rows, left_out = [], 0
    for check in checks:
        pairs = list(check.pairs)
        if not every_pair and len(pairs) > _PAIRS_OF_A_CHECK:
            left_out += len(pairs) - _PAIRS_OF_A_CHECK
            pairs = sorted(pairs, key=lambda pair: 1 if pair.p is None else pair.p)[:_PAIRS_OF_A_CHECK]
        for pair in pairs:
            higher = {"a_better": "a", "b_better": "b"}.get(pair.verdict, "not clear")
            rows.append((check.name, pair.a, pair.b, higher, number(pair.tasks), *rate_cells(pair)))
    if rows:
        yield Table(("Check", "a", "b", "Higher", "Tasks", "a - b, points", "95% interval", "p"), rows, labels=4)
    if left_out:
        yield Paragraph(f"These are the clearest pairs. `proctor compare --pairs` shows {left_out:,} more.")
