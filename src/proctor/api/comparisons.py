"""Comparing variants, within a run or across two."""

from collections.abc import Sequence

from proctor.analysis.comparison import Comparison, Side, across, within
from proctor.api.runs import AnyPath, Run, load
from proctor.core.errors import BadInput
from proctor.core.userfiles import matching
from proctor.store.directory import RunDirectory


def compare(run: Run | AnyPath, other: Run | AnyPath | None = None, *, variants: Sequence[str] = ()) -> Comparison:
    """Compare the factors and variants of a run, or the variants of `run` (a) with those of `other` (b).

    `variants` keeps some, by their names or by globs.
    """
    runs = [given if isinstance(given, Run) else load(given) for given in (run, other) if given is not None]
    known = [variant.name for loaded in runs for variant in loaded.variants]
    chosen = matching("variant", [variants] if isinstance(variants, str) else variants, known)
    if len(runs) == 1:
        return within(_side(runs[0], runs[0].path.resolve().name, chosen))
    paths = [loaded.path.resolve() for loaded in runs]
    if paths[0] == paths[1]:
        raise BadInput(f"{paths[0]}: is named twice. Name it once to compare its own variants.")
    labels = [path.name if paths[0].name != paths[1].name else str(path) for path in paths]
    return across(*(_side(loaded, label, chosen) for loaded, label in zip(runs, labels, strict=True)))


def _side(run: Run, label: str, chosen: Sequence[str]) -> Side:
    variants = [variant for variant in run.variants if not chosen or variant.name in chosen]
    if not variants:
        raise BadInput(f"{label}: has none of these variants. Name one of each run with --variant.")
    return Side(label, run.report, variants, RunDirectory(run.path).providers())
