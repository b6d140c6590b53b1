"""The trials' caveats as notes of a report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from proctor.analysis.trials import TrialRow
from proctor.core.text import count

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
