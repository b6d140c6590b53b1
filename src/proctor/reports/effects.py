"""The factors' effects as tables."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from proctor.analysis.pairs import Effect
from proctor.reports.blocks import Block, Paragraph, Table
from proctor.reports.differences import gap_cells, rate_cells
from proctor.reports.numbers import dollars, number

_ROWS_OF_A_FACTOR = 6
_ROWS_OF_CHECKS = 6
_BETTER = {"a_better": "a", "b_better": "b", "inconclusive": "not clear"}


def effect_blocks(effects: Sequence[Effect], *, whole: bool = False) -> Iterator[Block]:
    """Yield the effects' tables. Unless `whole` is set, a factor with many levels shows only its leader's rows."""
    shown = effects if whole else leading(effects)
    rows = [(e.factor, e.a, e.b, _BETTER[e.verdict], number(e.tasks), *rate_cells(e)) for e in shown]
    header = ["Factor", "a", "b", "Better", "Tasks", "a - b, points", "95% interval", "p"]
    costs = [effect.cost_usd for effect in shown]
    if any(gap and (gap.a or gap.b) for gap in costs):
        header += ["a - b, cost", "p"]
        cells = (gap_cells(gap, dollars) for gap in costs)
        rows = [(*row, difference, p) for row, (_, _, difference, _, p, _) in zip(rows, cells, strict=True)]
    yield Table(header, rows, labels=4)
    if any(gap and not gap.complete for gap in costs):
        yield Paragraph("Some usage is unknown, so the gaps in cost may come from that.", warning=True)
    yield from _on_checks(shown, whole)


def _on_checks(effects: Sequence[Effect], whole: bool) -> Iterator[Block]:
    found = [(effect, check) for effect in effects for check in effect.checks if check.tasks]
    # Clear effects come first, and then those of the first factors, which are the experiment's own.
    shown = found if whole else sorted(found, key=lambda pair: pair[1].verdict == "inconclusive")[:_ROWS_OF_CHECKS]
    rows = [(c.name, e.factor, e.a, e.b, _BETTER[c.verdict], number(c.tasks), *rate_cells(c)) for e, c in shown]
    if rows:
        title = "Check" if len(shown) == len(found) else f"Check ({len(shown)} of {len(found)})"
        yield Table((title, "Factor", "a", "b", "Higher", "Tasks", "a - b, points", "95% interval", "p"), rows, 5)


def leading(effects: Sequence[Effect]) -> list[Effect]:
    shown: list[Effect] = []
    for _, group in groupby(effects, key=lambda effect: effect.factor):
        own, leads = list(group), Counter[str]()
        for effect in own:
            leads[effect.b if (effect.difference or 0) < 0 else effect.a] += 1
        [(leader, _)] = leads.most_common(1)
        shown += (e for e in own if len(own) <= _ROWS_OF_A_FACTOR or leader in (e.a, e.b))
    return shown
