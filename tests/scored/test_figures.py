import csv
import json
from collections import defaultdict

import pytest
import yaml

from proctor.analysis.scored import ScoredCase, figures, scored_report
from proctor.analysis.trials import trial_row
from proctor.api.runs import load
from proctor.core.journal import AttemptEnded
from proctor.core.manifest import FORMAT_VERSION, Checkout, Manifest, PlannedTask, PlannedVariant, RunRequest
from proctor.core.records import Attempt, Grade, Grading, StepVerdict, StepWork, Stop, TrialRecord
from proctor.core.scored import Submission, series_note
from proctor.core.values import now
from proctor.core.variant import Variant
from proctor.reports.blocks import Table
from proctor.reports.html.live import LiveReport
from proctor.reports.scored import scored_blocks
from proctor.store.directory import RunDirectory

from support import needs


def planned(task, domain=None):
    metadata = {"scored": True, "mode": "base", "domain": domain}
    return PlannedTask(id=task, hash="", given_hash="", prompt="Solve it.", metadata=metadata)


def submissions(aggregates):
    return [Submission(number=n, seconds=10 * n, aggregate=g) for n, g in enumerate(aggregates, 1)]


def record(task, judged, *aggregates):
    """`judged` is valid, invalid, error, or anything else for a skipped judge."""
    stop, best = Stop(reason="timeout"), max((g for g in aggregates if g is not None), default=-1)
    facts, steps = series_note(submissions(aggregates)).data, (StepWork(stop=stop, seconds=60),)
    attempt = Attempt(number=1, started=now(), outcome="worked", stop=stop, steps=steps, facts=facts)
    grades = [Grade(grader="best_score", passed=best >= 0, score=best)]
    if judged in ("valid", "invalid", "error"):
        found = {"is_valid": None if judged == "error" else judged == "valid", "model": "openai/j"}
        grades.append(Grade(grader="judge", passed=judged == "valid", summary='=1, "so"', facts=found))
    status = "error" if judged == "error" else "passed" if all(grade.passed for grade in grades) else "failed"
    verdicts = (StepVerdict(status=status, score=best, grades=grades),)
    grading = Grading(attempt=1, at=now(), status=status, score=best, steps=verdicts)
    return TrialRecord(task=task, variant="v", repeat=0, attempts=(attempt,), gradings=(grading,))


def test_the_published_leaderboard_is_matched_to_four_places():
    folder, entries = needs.sample("scored"), defaultdict(list)
    domains = list(csv.reader((folder / "case_metadata.csv").read_text().splitlines()))[1:]
    for case in csv.DictReader((folder / "leaderboard_cases.csv").read_text().splitlines()):
        # An invalid case's score is not published. A high one shows that it is not counted.
        scores = [] if case["state"] == "none" else [float(case["g"] or 9)]
        entries[case["model"], case["harness"]].append(trial_row(record(case["case_id"], case["state"], *scores)))
    published = json.loads((folder / "leaderboard_summary.json").read_text())
    names = {"invalid": "invalid_count", "matchSota": "match_sota", "surpassSota": "surpass_sota"}
    names |= {"meanAll": "mean_g_all", "medianAll": "median_g_all", "medianValid": "median_g_valid"}
    names |= {"completionRate": "completion_rate", "scoreRate": "score_rate"}
    assert len(published) == len(entries) == 13
    for row in published:
        report = scored_report(entries[row["name"], row["harness"]], [planned(*pair) for pair in domains])
        found = {theirs: getattr(report.overall, ours) for theirs, ours in names.items()}
        assert found == pytest.approx({name: row[name] for name in names}, abs=0.0000505), row["name"]
        assert sorted(domain.task_count for domain in report.domains.values()) == [5, 11, 13, 14, 16, 31]


def test_the_edges_of_the_bins():
    found = figures([ScoredCase(str(g), "valid", g) for g in (-0.51, -0.5, 0, 0.1, 0.11, 0.5, 0.51, 2)])
    assert list(found.distribution.values()) == [0, 0, 0, 1, 1, 2, 2, 2]
    assert (found.match_sota, found.surpass_sota) == (75, 50)


@pytest.fixture
def run(tmp_path):
    trials = {
        "good": ("valid", -0.5, None, 0.3, 0.2),
        "cheat": ("invalid", 5),
        "skipped": ("skipped", 0.2),
        "outage": ("error", 0.05),
        "idle": ("skipped",),
    }
    directory = RunDirectory(tmp_path / "out")
    directory.path.mkdir()
    directory.write_manifest(
        Manifest(
            format_version=FORMAT_VERSION,
            id="r",
            created=now(),
            versions={"proctor": "0"},
            checkout=Checkout(),
            order=RunRequest(directory=tmp_path),
            suite="s",
            suite_format="naturebench",
            sandbox=None,
            seed=0,
            repeats=1,
            variants=(PlannedVariant(variant=Variant(name="v", agent="command")),),
            tasks=tuple(planned(task, "A" if task == "good" else "B") for task in [*trials, "waiting"]),
        )
    )
    for task, (judged, *aggregates) in trials.items():
        made = record(task, judged, *aggregates)
        (journal := directory.attempt(made.key, 1)).create()
        for submission in submissions(aggregates):
            journal.append(submission.note())
        journal.append(AttemptEnded(attempt=made.attempt))
        directory.write_record(made)
    return directory.path


def test_only_scores_judged_valid_count_and_the_unjudged_are_shown_apart(run):
    whole = load(run).report
    report = scored_report(whole.trials, whole.tasks)
    overall = report.overall
    assert (overall.valid_count, overall.invalid_count, overall.unjudged_count, overall.no_score_count) == (1, 1, 2, 2)
    assert (overall.match_sota, report.if_unjudged_valid.match_sota, report.undecided) == (16.666667, 50, 2)
    assert (report.domains["A"].surpass_sota, report.domains["B"].median_g_valid) == (100, None)
    [good] = [series for series in report.series if series.task == "good"]
    assert (good.seconds, good.best_so_far, good.ended) == ((10, 20, 30, 40), (-0.5, -0.5, 0.3, 0.3), 60)
    tables = [block for block in scored_blocks({"v": report}, with_trials=True) if isinstance(block, Table)]
    assert all(len(row) == len(table.header) for table in tables for row in table.rows)
    assert [row[:2] for row in tables[0].rows] == [("v", "16.7%"), ("v (unjudged)", "33.3%")]
    assert ("v", "good", "valid", "0", "4", "-0.5000", "+0.2000", "+0.3000", "30.0s") in tables[-1].rows


def test_the_viewer_sees_a_trial_that_is_taken_up_after_its_verdict(run):
    directory = RunDirectory(run)
    live = LiveReport(directory)
    assert live.current().pending == 1
    directory.attempt(record("good", "valid").key, 2).create()
    assert live.current().pending == LiveReport(directory).current().pending == load(run).report.pending == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [("", "it holds 3 of 4 submissions"), ('{"event":"note","topic":"submission"}', "line 1: number: Field required")],
)
def test_an_entry_says_that_a_damaged_transcript_is_left_out(run, proctor, tmp_path, line, cause):
    journal = run / "trials/good/v/0/attempt-1/journal.jsonl"
    journal.write_text("\n".join([line, *journal.read_text().splitlines()[1:]]))
    said = proctor("export", run, "--format", "naturebench", "--out", "entry").stderr
    sheet, raw = yaml.safe_load((tmp_path / "entry/submission.yaml").read_text()), tmp_path / "entry/raw-results"
    for text in (said, sheet["evaluation"]["deviations_from_reference"]):
        assert f"trials/good/v/0/attempt-1/journal.jsonl is damaged: {cause}" in text
    assert {path.name for path in (raw / "good").iterdir()} == {"result.json", "judge_verdict.json"}
    assert (raw / "cheat/trajectory.json").exists()


def test_a_leaderboard_entry(run, proctor, tmp_path):
    said = proctor("export", run, "--format", "naturebench", "--out", "entry", "--set", "organization=Lab: 1")
    assert "2 scores unjudged" in said.stdout + said.stderr
    entry, unjudged = tmp_path / "entry", ["not_applicable"] * 2
    assert list(csv.reader((entry / "results.csv").read_text().splitlines()))[1:] == [
        ["cheat", "timeout", "5.0", "invalid", '\'=1, "so"'],
        ["good", "timeout", "0.3", "valid", '\'=1, "so"'],
        ["idle", "timeout", "", *unjudged],
        ["outage", "timeout", "0.05", *unjudged],
        ["skipped", "timeout", "0.2", *unjudged],
        ["waiting", "error", "", *unjudged],
    ]
    sheet, raw = yaml.safe_load((entry / "submission.yaml").read_text()), entry / "raw-results/good"
    assert (sheet["submission"]["organization"], sheet["evaluation"]["judge_model"]) == ("Lab: 1", "openai/j")
    assert "only 6 of the track's 90 tasks" in sheet["evaluation"]["deviations_from_reference"]
    lines = [json.loads(line) for line in (raw / "submissions.jsonl").read_text().splitlines()]
    assert [line["aggregate_improvement"] for line in lines] == [-0.5, None, 0.3, 0.2]
    verdict = json.loads((raw / "judge_verdict.json").read_text())
    assert (verdict["is_valid"], verdict["reason"]) == (True, '\'=1, "so"')
    assert json.loads((raw / "result.json").read_text())["returncode"] == -1
    assert json.loads((raw / "trajectory.json").read_text())["steps"]
