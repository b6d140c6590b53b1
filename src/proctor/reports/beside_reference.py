"""The part of a report that sets the passing patches beside the tasks' real ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from proctor.analysis.trials import TrialRow
from proctor.core.records import BesideReference
from proctor.reports.blocks import Block, Heading, Paragraph, Table
from proctor.reports.numbers import UNKNOWN, number, share

_NAMED_FILES = 5


def reference_blocks(variants: Sequence[str], trials: Iterable[TrialRow]) -> Iterator[Block]:
    found: defaultdict[str, list[BesideReference]] = defaultdict(list)
    for trial in trials:
        if trial.beside_reference:
            found[trial.variant].append(trial.beside_reference)
    if not found:
        return
    yield Heading("Beside the real patch")
    header = ("Variant", "Passing patches", "Median lines", "Real", "Median ratio", "Touch other files")
    yield Table(header, [(name, *_cells(found[name])) for name in variants if name in found])
    for name in filter(found.__contains__, variants):
        if others := Counter(path for patch in found[name] for path in patch.other_files):
            named = ", ".join(f"{path} ({times:,})" for path, times in others.most_common(_NAMED_FILES))
            yield Paragraph(f"The other files that {name} touched most: {named}.")


def _cells(patches: Sequence[BesideReference]) -> tuple[str, ...]:
    sizes = [(p.lines, p.reference_lines) for p in patches if p.lines is not None and p.reference_lines]
    medians = [number(median(lines)) for lines in zip(*sizes, strict=True)] or [UNKNOWN, UNKNOWN]
    ratio = f"{median(own / real for own, real in sizes):.1f}×" if sizes else UNKNOWN
    return number(len(patches)), *medians, ratio, share(sum(bool(p.other_files) for p in patches), len(patches))
