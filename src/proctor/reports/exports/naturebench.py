"""An entry for NatureBench's leaderboard: one variant and one repeat of a scored run."""

import csv
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import Field

from proctor.analysis.report import VariantRow
from proctor.analysis.scored import case_of, track_gaps
from proctor.analysis.trials import TrialRow
from proctor.core.errors import BadInput
from proctor.core.records import Grade, TrialRecord
from proctor.core.scored import ScoredMetadata, best_score, submissions_in
from proctor.core.text import count
from proctor.core.userfiles import unknown
from proctor.core.values import Json, Settings, now
from proctor.reports.exports import Format, Source, require_empty
from proctor.reports.exports.atif import trajectory
from proctor.reports.exports.naturebench_results import model_of, result_of, summary_of
from proctor.reports.exports.tables import csv_cell
from proctor.trial import network

_REFERENCE_SECONDS = 14_400
_NOT_APPLICABLE = "not_applicable"


class LeaderboardOptions(Settings):
    variant: str | None = None
    """The variant to enter, if the run has several."""
    repeat: int = Field(default=0, ge=0)
    """The repeat to enter, counted from 0."""
    organization: str = ""
    """Your organisation, for `submission.yaml`."""
    url: str = ""
    """A link for the entry."""
    contact: str = ""
    """A contact address for the entry."""
    compute: str = ""
    """A description of the hardware that the run used."""
    human_intervention: str = "none"
    """What people did during the run."""
    web_search: bool = False
    """Whether the agent could search the web."""
    track: str | None = None
    """The leaderboard's track, such as `naturebench-25`. Without one, the entry is taken to be of all tasks."""


def write(source: Source, out: Path, options: LeaderboardOptions) -> str:
    import yaml

    variant = _variant(source, options)
    tasks = {task.id: found for task in source.report.tasks if (found := ScoredMetadata.of(task.metadata))}
    rows = [
        r for r in source.report.trials if r.task in tasks and (r.variant, r.repeat) == (variant.name, options.repeat)
    ]
    if not rows:
        raise BadInput(
            f"{source.directory.path}: {variant.name} has no scored trial with repeat {options.repeat}. "
            "Export a run of scored tasks, and count repeats from 0."
        )
    require_empty(out)
    records = [source.directory.record(row.key) for row in rows]
    results = [result_of(record, variant.settings, tasks[record.task]) for record in records]
    out.mkdir(exist_ok=True)
    with (out / "results.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(("case_id", "final_status", "best_score", "judge_verdict", "judge_reason"))
        table.writerows(map(csv_cell, _line(*each)) for each in zip(rows, records, results, strict=True))
    summed = [
        _write_raw(source, record, result, out / "raw-results" / record.task)
        if record.attempts
        else result | best_score([])
        for record, result in zip(records, results, strict=True)
    ]
    _write_json(out / "run_summary.json", summary_of(summed))
    gaps = [*track_gaps(len(rows), options.track), *_gaps(source, rows), *source.omissions]
    deviations = [
        *gaps,
        *_deviations(variant, rows),
        *(["Run in reproduce mode."] if any(tasks[row.task].mode == "reproduce" for row in rows) else []),
    ]
    deviations += _second_goes(source)
    sheet = _sheet(variant, records, options, deviations)
    (out / "submission.yaml").write_text(yaml.safe_dump(sheet, sort_keys=False, allow_unicode=True), encoding="utf-8")
    if blank := [key for key in ("organization", "url", "contact", "compute") if not getattr(options, key)]:
        gaps.append(f"Fill in {', '.join(blank)} in submission.yaml.")
    return " ".join([f"Wrote an entry of {count(len(rows), 'task')} to {out}.", *gaps])


def _variant(source: Source, options: LeaderboardOptions) -> VariantRow:
    variants = {variant.name: variant for variant in source.report.variants}
    if options.variant is None and len(variants) > 1:
        raise BadInput(f"An entry holds one variant. Add --set variant=NAME, with one of: {', '.join(variants)}.")
    if (name := options.variant or next(iter(variants))) not in variants:
        raise BadInput(unknown("variant", name, variants))
    return variants[name]


def _judgement(record: TrialRecord) -> Grade | None:
    grades = record.grading.grades if record.grading else ()
    return next((grade for grade in grades if grade.is_judge and grade.typed_facts.model), None)


def _line(row: TrialRow, record: TrialRecord, result: Json) -> tuple[object, ...]:
    case, judgement = case_of(row), _judgement(record)
    verdict = (case.state, judgement.summary) if judgement and case.state in ("valid", "invalid") else None
    return row.task, result["status"], case.g, *(verdict or (_NOT_APPLICABLE, _NOT_APPLICABLE))


def _write_raw(source: Source, record: TrialRecord, result: Json, folder: Path) -> Json:
    """Write a task's folder, and return its result with the scores and the verdict that the summary adds."""
    verdict: Json = {"is_valid": None, "reason": _NOT_APPLICABLE, "model": None}
    if judgement := _judgement(record):
        found = judgement.typed_facts
        verdict |= {"is_valid": found.is_valid, "model": found.model, "rubric_version": found.rubric_version}
        # The leaderboard requires the very text that results.csv has.
        verdict["reason"] = csv_cell(judgement.summary)
    folder.mkdir(parents=True)
    _write_json(folder / "result.json", result)
    _write_json(folder / "judge_verdict.json", verdict)
    if not (journal := source.last_attempt(record)):
        return result | dict.fromkeys(best_score([]))
    _write_json(folder / "trajectory.json", trajectory(source.directory.manifest, record, journal.transcript()))
    submissions = submissions_in(journal.events())
    (folder / "submissions.jsonl").write_text("".join(json.dumps(found.line()) + "\n" for found in submissions))
    scores = best_score(submissions)
    effective = None if verdict["is_valid"] is False else scores["best_aggregate_improvement"]
    return result | scores | ({"judge": verdict, "effective_improvement": effective} if judgement else {})


def _write_json(path: Path, document: object) -> None:
    path.write_text(json.dumps(document, indent=1) + "\n")


def _gaps(source: Source, rows: Sequence[TrialRow]) -> Iterator[str]:
    entered = {row.task for row in rows}
    if unusable := [task.id for task in source.directory.manifest.tasks if task.problem and task.id in entered]:
        yield f"Not run, as the package is unusable: {', '.join(unusable)}."
    if unjudged := sum(case_of(row).state == "unjudged" for row in rows):
        yield f"Incomplete: {count(unjudged, 'score')} unjudged."
    if undecided := sum(not row.decided for row in rows):
        yield f"Incomplete: {count(undecided, 'trial')} with no verdict."


def _deviations(variant: VariantRow, rows: Sequence[TrialRow]) -> Iterator[str]:
    yield "Run with Proctor, whose prompt and judge's rubric are worded differently from the reference's."
    if variant.simulated:
        yield "The model is simulated."
    limit = variant.settings.timeout or _REFERENCE_SECONDS
    if limit != _REFERENCE_SECONDS:
        yield f"The time limit was {limit:g} s."
    # Stopping an agent takes a moment, which is no extra time.
    if extended := sum(row.seconds > limit + 60 for row in rows):
        yield f"{count(extended, 'task')} ran for longer than timeout_seconds."
    if closed := sum(row.facts.get("network", "open") != "open" for row in rows):
        yield f"The agent's network was closed in {count(closed, 'task')}, where the reference's is open."
    caveats = dict.fromkeys(caveat for row in rows for caveat in row.caveats)
    yield from (caveat for caveat in caveats if caveat != network.caveat("open"))


def _second_goes(source: Source) -> Iterator[str]:
    """Name the tasks that were run again once their scores were known, and any damaged history that may hide more."""
    history = source.directory.history()
    yield from (str(entry.details.get("reason")) for entry in history if entry.action == "damaged")
    for key, what in (("afresh", "Started afresh"), ("reopened", "Resumed after they had ended")):
        lists = (entry.details.get(key) for entry in history)
        if names := sorted({str(name) for found in lists if isinstance(found, list) for name in found}):
            yield f"{what}: {', '.join(names)}."


def _sheet(
    variant: VariantRow, records: Sequence[TrialRecord], options: LeaderboardOptions, deviations: list[str]
) -> object:
    judges = {str(judgement.typed_facts.model) for judgement in map(_judgement, records) if judgement}
    return {
        "submission": {
            "model": model_of(variant.settings) or "",
            "agent": variant.agent,
            "organization": options.organization,
            "url": options.url,
            "submission_date": now().date().isoformat(),
            "contact": options.contact,
        },
        "evaluation": {
            **({"track": options.track} if options.track else {}),
            "timeout_seconds": round(variant.settings.timeout or _REFERENCE_SECONDS),
            "web_search": options.web_search,
            "compute": options.compute,
            "judge_model": ", ".join(sorted(judges)),
            "human_intervention": options.human_intervention,
            "deviations_from_reference": " ".join(deviations),
        },
    }


FORMATS = {"naturebench": Format(write, LeaderboardOptions)}
