"""Comparing variants, within a run or across two."""

from collections.abc import Sequence
from pathlib import Path

from proctor.analysis.comparison import Comparison, Side, across, within
from proctor.api.runs import AnyPath, Run, as_list, as_run, path_of
from proctor.core.errors import BadInput
from proctor.core.userfiles import matching
from proctor.reports.oh_my_pi import is_markdown, read_report
from proctor.store.directory import RunDirectory

_OF_SKILLS = (
    "Here a skill's case passes only if all its assertions do. `proctor report` compares the share of assertions that "
    "pass, so its verdict can differ."
)


def compare(run: Run | AnyPath, other: Run | AnyPath | None = None, *, variants: Sequence[str] = ()) -> Comparison:
    """Compare the factors and variants of a run, or the variants of `run` (a) with those of `other` (b).

    Either may be a report that oh-my-pi's edit benchmark stored. `variants` keeps some, by their names or by globs.
    """
    sides = _sides([given for given in (run, other) if given is not None])
    known = [variant.name for side in sides for variant in side.variants]
    chosen = matching("variant", as_list(variants), known)
    sides = [_narrowed(side, chosen) for side in sides]
    comparison = within(*sides) if len(sides) == 1 else across(*sides)
    if any(side.report.skills for side in sides):
        return comparison.model_copy(update={"notes": (_OF_SKILLS, *comparison.notes)})
    return comparison


def _sides(given: Sequence[Run | AnyPath]) -> list[Side]:
    paths = [path_of(item).resolve() for item in given]
    if len(set(paths)) < len(paths):
        raise BadInput(f"{paths[0]}: is named twice. Name it once to compare its own variants.")
    has_twins = len({path.name for path in paths}) < len(paths)
    sides: dict[Path, Side] = {}
    # A report in Markdown is read last, as it takes its tasks' ids from the other side.
    for item, path in sorted(zip(given, paths, strict=True), key=lambda p: p[1].is_file() and is_markdown(p[1])):
        label = str(path) if has_twins else path.name
        if path.is_file():
            report = read_report(path, (task.id for side in sides.values() for task in side.report.unbatched().tasks))
            sides[path] = Side(label, report, report.variants, {}, is_imported=True)
        else:
            run = as_run(item)
            sides[path] = Side(label, run.report, run.variants, RunDirectory(run.path).providers())
    return [sides[path] for path in paths]


def _narrowed(side: Side, chosen: Sequence[str]) -> Side:
    variants = [variant for variant in side.variants if not chosen or variant.name in chosen]
    if not variants:
        raise BadInput(f"{side.label}: has none of these variants. Name one of each run with --variant.")
    return side._replace(variants=variants)
