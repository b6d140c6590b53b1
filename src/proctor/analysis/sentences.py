"""Verdicts in plain words."""

from collections import Counter
from collections.abc import Iterable, Sequence

from proctor.analysis.factors import title
from proctor.analysis.intervals import ALPHA
from proctor.analysis.pairs import Effect, Pair
from proctor.core.text import count

_FEWEST_TO_ESTIMATE = 5
"""With fewer tasks, `Pair.needed` reflects its own assumptions and hardly the results."""


def of_pair(pair: Pair) -> str:
    if pair.difference is None:
        return f"{pair.a} and {pair.b} cannot be compared yet, as no task is finished for both."
    ahead, behind = _ranked(pair)
    if pair.verdict != "inconclusive":
        return f"{ahead} is better than {behind}, by {_evidence(pair)}{_price(pair)}."
    lead = f"{ahead} leads by" if pair.difference else "they differ by"
    return f"No clear difference between {pair.a} and {pair.b}: {lead} {_evidence(pair)}{_price(pair)}{_advice(pair)}."


def of_pairs(pairs: Sequence[Pair]) -> str:
    """Return one sentence that ranks the variants of these pairs."""
    if len(pairs) == 1:
        return pairs[0].sentence
    if not (measured := [pair for pair in pairs if pair.difference is not None]):
        return "The variants cannot be compared yet, as no task is finished for two of them."
    if not (settled := _settled(measured)):
        widest = max(measured, key=_size)
        if not widest.difference:
            return f"No variant is clearly better than another: all differ by {_evidence(widest)}{_advice(widest)}."
        ahead, behind = _ranked(widest)
        gap = f"{ahead} over {behind}, by {_evidence(widest)}{_advice(widest)}"
        return f"No variant is clearly better than another: the widest gap is {gap}."
    wins = Counter(_ranked(pair)[0] for pair in settled)
    # With unequal tasks, the variant with the most wins may itself have been beaten.
    if not (unbeaten := [name for name in wins if all(_ranked(pair)[1] != name for pair in settled)]):
        return of_separate_pairs(pairs)
    leader = max(unbeaten, key=lambda name: (wins[name], sum(_size(p) for p in settled if _ranked(p)[0] == name)))
    won = [pair for pair in settled if _ranked(pair)[0] == leader]
    beaten = [_ranked(pair)[1] for pair in won]
    names = dict.fromkeys(name for pair in pairs for name in (pair.a, pair.b))
    if rest := [name for name in names if name != leader and name not in beaten]:
        return f"{leader} is better than {_listed(beaten, 'and')}, but not clearly better than {_listed(rest, 'or')}."
    closest = min(won, key=_size)
    return f"{leader} is the best, ahead of {_ranked(closest)[1]} by {_evidence(closest)}{_price(closest)}."


def is_matrix(effects: Sequence[Effect]) -> bool:
    """Say whether the effects tell more than the pairs of variants do."""
    return len({effect.factor for effect in effects}) > 1 or any(effect.pooled > 1 for effect in effects)


def of_run(effects: Sequence[Effect], pairs: Sequence[Pair]) -> str:
    """Give the verdict on a run's variants. For a matrix, that is a sentence for each factor with a clear effect."""
    by_factor: dict[str, list[Pair]] = {}
    for effect in (effect for effect in effects if effect.difference is not None):
        titles = {"a": title(effect.factor, effect.a), "b": title(effect.factor, effect.b)}
        by_factor.setdefault(effect.factor, []).append(effect.model_copy(update=titles))
    if not (by_factor and is_matrix(effects)):
        return of_pairs(pairs)
    clear = [factor for factor, own in by_factor.items() if _settled(own)]
    unclear = [factor for factor in by_factor if factor not in clear]
    said = [of_pairs(by_factor[factor]) for factor in clear]
    if unclear:
        widest = max(by_factor[unclear[0]], key=_size)
        gap = "{} leads {} by" if widest.difference else "{} and {} differ by"
        evidence = f"{gap.format(*_ranked(widest))} {_evidence(widest)}{_price(widest)}{_advice(widest)}"
        said.append(f"No clear effect of {_listed(unclear, 'or')}: {evidence}.")
    # Effects that go opposite ways with different models cancel out.
    if not clear and (settled := _settled(pairs)):
        said.append(f"Of single variants, {max(settled, key=_size).sentence}")
    return " ".join(said)


def of_separate_pairs(pairs: Sequence[Pair]) -> str:
    """Return one sentence for pairs that form no ranking, such as each variant against its earlier run."""
    if len(pairs) == 1:
        return pairs[0].sentence
    settled = [_ranked(pair) for pair in _settled(pairs)]
    if not settled:
        return f"None of the {len(pairs)} pairs shows a clear difference."
    found = _listed((f"{ahead} is better than {behind}" for ahead, behind in settled), "and")
    rest = len(pairs) - len(settled)
    return f"{found}, with no clear difference in {count(rest, 'other pair')}." if rest else f"{found}."


def p_value(p: float) -> str:
    # Rounding must not carry a p across the threshold.
    return "<0.001" if p < 0.001 else f"{min(p, 0.049):.3f}" if p < ALPHA else f"{p:.2f}"


def p_clause(p: float) -> str:
    """Return a p-value as it stands in a sentence: `p = 0.02`, or `p < 0.001`."""
    return f"p = {p_value(p)}".replace("= <", "< ")


def _settled(pairs: Sequence[Pair]) -> list[Pair]:
    return [pair for pair in pairs if pair.verdict != "inconclusive"]


def _size(pair: Pair) -> float:
    return abs(pair.difference or 0)


def _ranked(pair: Pair) -> tuple[str, str]:
    return (pair.b, pair.a) if (pair.difference or 0) < 0 else (pair.a, pair.b)


def _evidence(pair: Pair) -> str:
    assert pair.interval and pair.p is not None
    low, high = sorted(end * (100 if _ranked(pair)[0] == pair.a else -100) for end in pair.interval)
    test = p_clause(pair.p)
    # The interval is of this pair alone, so it can leave out 0 while the corrected p does not.
    if pair.errors and pair.difference:
        test += f" with {count(pair.errors, 'error')} counted against the lead"
    elif low > 0 and pair.verdict == "inconclusive":
        test += f" after allowing for the other {'effects' if isinstance(pair, Effect) else 'pairs'}"
    kind = "sequential 95% interval" if pair.method == "sequential" else "95% interval"
    return f"{_size(pair) * 100:.1f} points on {count(pair.tasks, 'task')} ({kind} {low:.1f} to {high:.1f}, {test})"


def _price(pair: Pair) -> str:
    gap = pair.cost_usd
    if not gap or not gap.complete or gap.p is None or gap.p >= ALPHA or not gap.a or not gap.b:
        return ""
    ratio = gap.a / gap.b if _ranked(pair)[0] == pair.a else gap.b / gap.a
    return f", and {_ranked(pair)[0]} costs {ratio:.2f} times as much" if abs(ratio - 1) >= 0.01 else ""


def _advice(pair: Pair) -> str:
    if pair.withheld:
        return "; the errors could overturn that lead"
    if not pair.needed:
        return ""
    if pair.tasks < _FEWEST_TO_ESTIMATE:
        return "; there are too few tasks to estimate how many more would settle it"
    # The estimate is rough, so it gets two significant figures.
    more = count(round(pair.needed.more_tasks, 2 - len(str(pair.needed.more_tasks))), "more task")
    if pair.needed.more_repeats:
        more += f" or {count(pair.needed.more_repeats, 'more repeat')}"
    return f"; about {more} would settle a gap of {pair.needed.gap * 100:.0f} points"


def _listed(names: Iterable[str], word: str) -> str:
    *first, last = names
    return f"{', '.join(first)} {word} {last}" if first else last
