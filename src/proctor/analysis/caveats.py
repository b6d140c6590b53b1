"""The notes of a report on its trials' caveats, and on simulated models."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from proctor.analysis.trials import TrialRow
from proctor.core.text import count
from proctor.core.variant import Model

_MOST_OF_A_KIND = 3


def caveat_notes(rows: Sequence[TrialRow]) -> Iterator[str]:
    """Yield each caveat once. Many that differ only after a colon, where they name files, become one note."""
    kinds: defaultdict[str, defaultdict[str, list[TrialRow]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for caveat in row.caveats:
            kinds[caveat.partition(": ")[0]][caveat].append(row)
    for kind, caveats in kinds.items():
        if len(caveats) <= _MOST_OF_A_KIND:
            yield from caveats
        else:
            trials = {row.key for having in caveats.values() for row in having}
            yield f"{kind}: see the caveats of {count(len(trials), 'trial')}."


def simulation_notes(models: Sequence[Model]) -> Iterator[str]:
    """Yield a note that names the simulated models, and the made-up prices of those that have one."""
    simulated = [model for model in models if model.simulated]
    if not simulated:
        return
    note = (
        f"Simulated: {', '.join(sorted({model.ref for model in simulated}))}. A simulated model acts out the known "
        "answers. Its figures show that the set-up works, and say nothing about any real model or tool."
    )
    prices = dict.fromkeys(f"${m.price.input:g} and ${m.price.output:g} for {m.ref}" for m in simulated if m.price)
    if prices:
        note += f" Its costs are simulated too. The prices of a million tokens in and out are {'; '.join(prices)}."
    yield note
