"""Planning one run that holds the trials of several, each of them once."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from proctor.analysis.regrades import is_cut_short
from proctor.analysis.sequential import is_sequential
from proctor.core.errors import BadInput
from proctor.core.manifest import Checkout, HistoryEntry, Manifest, Segment
from proctor.core.records import TrialKey
from proctor.core.text import count, some
from proctor.planning import drift
from proctor.planning.joining import Members
from proctor.planning.plan import MAX_TRIALS
from proctor.planning.segments import needs_other_sandbox
from proctor.store.directory import RunDirectory


class Source(NamedTuple):
    """Where a trial of the merged run comes from."""

    run: int
    key: TrialKey


class _Found(NamedTuple):
    source: Source
    started: datetime | None
    """When its first attempt started, which identifies the trial in any copy of its run."""
    progress: tuple[bool, int, int]


@dataclass(frozen=True)
class Merger:
    manifest: Manifest
    sources: Mapping[TrialKey, Source]
    history: Sequence[HistoryEntry]


def plan_merger(runs: Sequence[RunDirectory], run_id: str, *, planned_together: bool) -> Merger:
    """Join the plans of these runs. One `BadInput` lists all that does not match."""
    manifests = [run.manifest for run in runs]
    members = Members(segment.order for manifest in manifests for segment in manifest.as_segments())
    names, problems = [], list[str]()
    for run, manifest in zip(runs, manifests, strict=True):
        members.add_tasks(manifest.tasks)
        names.append(members.add_variants(manifest.variants, manifest.order))
        problems += (f"{run.path}: {problem}" for problem in (*_obstacles(run), *members.conflicts))
        members.conflicts.clear()
    drift.refuse("the runs cannot be merged", problems, "Leave that run out, or use `proctor compare` on the two.")
    sources = _numbered(_distinct_trials(runs, names), names)
    if len(sources) > MAX_TRIALS:
        raise BadInput(f"these runs have {len(sources):,} trials, and one run holds at most {MAX_TRIALS:,}.")
    created = min(manifest.created for manifest in manifests)
    keys = {source: key for key, source in sources.items()}
    segments = [
        segment
        for number, manifest in enumerate(manifests)
        for segment in _segments(manifest, number, names[number], keys, created if planned_together else None)
    ]
    whole = {
        "id": run_id,
        "created": created,
        "checkout": manifests[0].checkout if len({m.checkout for m in manifests}) == 1 else Checkout(),
        "order": segments[0].order,
        "sandbox": _sandbox(manifests),
        "tasks": tuple(members.tasks.values()),
        "variants": tuple(members.variants.values()),
        "batches": {name: tasks for manifest in manifests for name, tasks in manifest.batches.items()},
        "segments": tuple(segments),
        "notes": tuple(dict.fromkeys(note for manifest in manifests for note in manifest.notes)),
    }
    notes = [*_notes(runs, names, len(sources))]
    if planned_together:
        notes.append(
            "The merged runs were declared to be planned together, so the statistics assume that no run was started "
            "because of another's results."
        )
    merged = HistoryEntry(action="merge", details={"runs": [m.id for m in manifests], "notes": [*notes]})
    return Merger(manifests[0].model_copy(update=whole).with_additions(()), sources, [*_history(runs), merged])


def _obstacles(run: RunDirectory) -> Iterator[str]:
    manifest = run.manifest
    if manifest.refusal:
        yield "it never started"
    if is_sequential(manifest.order):
        yield "it ran with --until-decided, so its results chose which trials it has"
    if manifest.rerun_of:
        yield "it is a rerun, and trials that were chosen for their results would bias the rates"
    if any(planned.variant.replay for planned in manifest.variants):
        yield "it is a replay, whose trials repeat those of its recording"
    if is_cut_short(run.history()):
        yield "its regrade was cut short, and `proctor regrade` finishes that"


def _distinct_trials(runs: Sequence[RunDirectory], names: Sequence[Mapping[str, str]]) -> list[Source]:
    """Return each trial once, although a run may be given twice, as a copy, or within a merged run."""
    groups: dict[tuple[str, str, str], dict[int, list[_Found]]] = defaultdict(lambda: defaultdict(list))
    for number, run in enumerate(runs):
        for segment in run.manifest.as_segments():
            for record in map(run.record, segment.trials):
                started = record.attempts[0].started if record.attempts else None
                progress = record.decided, len(record.attempts), len(record.gradings)
                group = segment.origin or run.manifest.id, record.task, names[number][record.variant]
                groups[group][number].append(_Found(Source(number, record.key), started, progress))
    return sorted(source for copies in groups.values() for source in _once_each(list(copies.values())))


def _once_each(copies: Sequence[Sequence[_Found]]) -> Iterator[Source]:
    """Yield each trial once, from the copy in which it got furthest.

    Each item of `copies` holds the same run's repeats of one task and variant.
    """
    begun: dict[tuple[datetime, int], _Found] = {}
    for trials in copies:
        # Within one copy all trials are distinct, even if two began at the same instant.
        seen = Counter[datetime]()
        for trial in trials:
            if trial.started:
                seen[trial.started] += 1
                known = begun.setdefault(identity := (trial.started, seen[trial.started]), trial)
                begun[identity] = max(known, trial, key=lambda found: found.progress)
    yield from (trial.source for trial in begun.values())
    largest = max(copies, key=len)
    pending = [trial.source for trial in largest if not trial.started]
    yield from pending[: max(len(largest) - len(begun), 0)]


def _numbered(sources: Sequence[Source], names: Sequence[Mapping[str, str]]) -> dict[TrialKey, Source]:
    repeats, numbered = Counter[tuple[str, str]](), {}
    for source in sources:
        cell = source.key.task, names[source.run][source.key.variant]
        numbered[TrialKey(*cell, repeats[cell])] = source
        repeats[cell] += 1
    return numbered


def _segments(
    manifest: Manifest, run: int, names: Mapping[str, str], keys: Mapping[Source, TrialKey], planned: datetime | None
) -> Iterator[Segment]:
    for segment in manifest.as_segments():
        if trials := tuple(keys[source] for key in segment.trials if (source := Source(run, key)) in keys):
            in_run = {name: name for name in names} | segment.renamed
            changed = {
                "trials": trials,
                "renamed": {old: new for old, name in in_run.items() if (new := names.get(name, name)) != old},
                "added": segment.added or planned or manifest.created,
                "origin": segment.origin or manifest.id,
            }
            yield segment.model_copy(update=changed)


def _sandbox(manifests: Sequence[Manifest]) -> str | None:
    """Choose the sandbox of further trials. It is `none` only if no run had a real one."""
    chosen = None
    for manifest in sorted(manifests, key=lambda manifest: manifest.sandbox == "none"):
        chosen = manifest.sandbox if needs_other_sandbox(chosen, manifest.sandbox) else chosen
    return chosen


def _history(runs: Sequence[RunDirectory]) -> list[HistoryEntry]:
    """Return the runs' entries in order of time, which keeps their notes, time limits and archived spend."""
    entries = {}
    for entry in (entry for run in runs for entry in run.history() if entry.action != "stopped"):
        entries[entry.model_dump_json()] = entry
    return sorted(entries.values(), key=lambda entry: entry.at)


def _notes(runs: Sequence[RunDirectory], names: Sequence[Mapping[str, str]], kept: int) -> Iterator[str]:
    manifests = [run.manifest for run in runs]
    yield f"Merged from {count(len(runs), 'run')}: {some([run.path.name for run in runs])}."
    if twice := sum(1 for manifest in manifests for _ in manifest.trials()) - kept:
        yield f"Left out of the merge as duplicates of another run's: {count(twice, 'trial')}."
    for run, own in zip(runs, names, strict=True):
        if changed := [f"{old} is called {new}" for old, new in own.items() if old != new]:
            yield f"Of the variants of {run.path.name}, {some(changed)}."
    values: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        facts = {"sandbox": run.manifest.sandbox, "commit": run.manifest.checkout.commit, "suite": run.manifest.suite}
        facts |= {f"version of {name}": version for name, version in run.manifest.versions.items()}
        facts |= {f"address of {name}": url for name, url in run.providers().items()}
        for fact, value in facts.items():
            values[fact] |= {value} if value else set()
    differing = [f"{fact} ({some(sorted(found))})" for fact, found in values.items() if len(found) > 1]
    defaults = drift.changed_defaults(segment.order for manifest in manifests for segment in manifest.as_segments())
    if differing := differing + [f"the default of {key}" for key in sorted({k.rpartition(".")[2] for k in defaults})]:
        yield f"The merged runs differ in {', '.join(differing)}."
