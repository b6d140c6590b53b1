"""Stored Harbor, scored and takeover runs are a promise: never edit version-1-*/ or these figures to make a test pass.

Proctor 0.1.0 wrote each against the scripted model.

- version-1-harbor: openai/up worked on each task, and openai/down met an outage. Every verifier prints a random id.
- version-1-scored: `solved` ended and was judged. `killed` was killed, resumed with 20 minutes, and killed again.
- version-1-takeover: in `run`, `helped` was handed off and `barred` met a bad key. `counted` also has a tokenizer.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest

from support import containers, needs
from support.cli import statuses
from support.inprocess import in_own_folder  # noqa: F401
from support.model import Say, call, in_turn
from support.takeover import read_lines

# Copies of a run share its id, by which a resume removes the containers that a kill left.
pytestmark = pytest.mark.xdist_group("stored-runs")

UP, DOWN = "openai/up", "openai/down"
HARBOR = [
    ("apart", UP, "passed", 1),
    ("apart", DOWN, "error", None),
    ("shared", UP, "passed", 1),
    ("shared", DOWN, "error", None),
    ("steps", UP, "failed", 0.75),
    ("steps", DOWN, "error", None),
]
VALID = Say('{"is_valid": true, "reason": "Fitted."}')


def copy(name):
    shutil.copytree(Path(__file__).with_name(f"version-1-{name}"), ".", dirs_exist_ok=True)


def columns(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def tokens(usage):
    return usage["input"], usage["cache_read"], usage["output"]


def read_json(pattern):
    (path,) = Path().glob(pattern)
    return read_lines(path) if path.suffix == ".jsonl" else json.loads(path.read_bytes())


def read_csv(path):
    with open(path, encoding="utf-8-sig") as table:
        return list(csv.DictReader(table))


def export(proctor, name, *flags, run="run"):
    proctor("export", run, "--format", name, "--out", name, *flags)
    return Path(name)


def grades(trial):
    """The first grade of each step, for each grading."""
    gradings = read_json(f"run/trials/{trial}/0/record.json")["gradings"]
    return [[step["grades"][0] for step in grading["steps"]] for grading in gradings]


def scores(trial):
    return [None if score is None else round(score, 9) for _, score in trial["facts"]["submissions"]]


@pytest.mark.parametrize(
    ("name", "wanted", "calls", "on_page"),
    [
        ("harbor", [row[2] for row in HARBOR], {"apart": 3, "shared": 3, "steps": 5}, "cp ready done"),
        ("scored", ["pending", "passed"], {"killed": 4, "solved": 5}, "python3 run.py 130"),
        ("takeover", ["pending", "passed", "passed"], {"barred": 1, "helped": 4, "unaided": 2}, "+hello"),
    ],
)
def test_each_is_exported_as_tables_trajectories_and_a_page(proctor, name, wanted, calls, on_page):
    copy(name)
    assert [row["status"] for row in read_csv(export(proctor, "csv"))] == wanted
    assert [row["status"] for row in read_lines(export(proctor, "jsonl"))] == wanted
    found = dict.fromkeys(calls, 0)
    for path in export(proctor, "atif").rglob("trajectory.json"):
        trajectory = json.loads(path.read_bytes())
        found[trajectory["extra"]["task"]] += sum(step["source"] == "agent" for step in trajectory["steps"])
    assert found == calls
    page = export(proctor, "html").read_text()
    assert page.count('id="part-trial-') == len(wanted) and on_page in page


def test_the_harbor_run_gives_the_recorded_figures(proctor):
    copy("harbor")
    report = proctor.report("run")
    assert columns(report["trials"], "task", "variant", "status", "score") == HARBOR
    assert columns(report["trials"][4]["steps"], "name", "status") == [("one", "passed"), ("two", "failed")]
    up, down = report["variants"]
    assert (up["pass_rate"], down["pass_rate"]) == (pytest.approx(2 / 3), None)
    assert (tokens(up["usage"]), up["cost_usd"]) == ((655, 324, 215), pytest.approx((655 + 324 + 4 * 215) / 1e6))
    assert any("agent's own container" in note for note in report["notes"])


def test_the_harbor_run_is_resumed(proctor, model):
    containers.need(proctor)
    copy("harbor")
    model.script = in_turn(call("bash", command="echo 42 > answer; cp ready done"))
    proctor("resume", "run", "--suite", "suite")
    trials = proctor.report("run")["trials"]
    assert columns(trials, "score", "attempts") == [(1, 1), (1, 2), (1, 1), (1, 2), (0.75, 1), (0.75, 2)]
    assert {request["model"] for request in model.requests} == {"down"}


def test_regrading_the_harbor_run_finds_the_stored_rewards_by_their_verifiers_hash(proctor):
    """The hash covers the names of a verifier's fields, at any depth, and their order."""
    containers.need(proctor)
    copy("harbor")
    proctor("regrade", "run", "--suite", "suite", expect=3)
    assert columns(proctor.report("run")["trials"], "task", "variant", "status", "score") == HARBOR
    for task, verified_in in [("shared", ["shared"]), ("steps", ["fresh", "shared"])]:
        before, after = grades(f"{task}/openai-up*")
        # A separate verifier whose rewards were not found would run again, and print another id.
        assert columns(after, "output", "score") == columns(before, "output", "score")
        assert [grade["facts"]["container"] for grade in after] == verified_in
    (before,), (after,) = grades("apart/openai-up*")
    assert after["output"] != before["output"], "this one has no stored rewards, and is verified from its artifacts"


def test_the_scored_run_gives_the_recorded_figures(proctor):
    copy("scored")
    report = proctor.report("run")
    killed, solved = report["trials"]
    assert columns(report["trials"], "status", "score", "attempts") == [("pending", None, 2), ("passed", 0.2, 1)]
    assert (scores(killed), scores(solved)) == ([-0.2, 0.3], [-0.1, None, 0.2, 0.05])
    (variant,) = report["variants"]
    assert (tokens(variant["usage"]), variant["usage_complete"]) == ((5734, 2865, 290), False)
    assert tokens(solved["grader_spend"]["usage"]) == (1568, 783, 22)
    overall, domains = variant["scored"]["overall"], variant["scored"]["domains"]
    assert (overall["valid_count"], overall["unjudged_count"], overall["median_g_valid"]) == (1, 1, 0.2)
    assert {name: figures["surpass_sota"] for name, figures in domains.items()} == {"Biology": 100, "Physics": 0}


def test_the_scored_run_is_exported_as_a_leaderboard_entry(proctor):
    copy("scored")
    entry = export(proctor, "naturebench")
    assert [tuple(row.values()) for row in read_csv(entry / "results.csv")] == [
        ("killed", "killed", "0.3", "not_applicable", "not_applicable"),
        ("solved", "success", "0.2", "valid", "It was fitted."),
    ]
    lines = read_lines(entry / "raw-results/solved/submissions.jsonl")
    assert columns(lines, "attempt", "type") == [(1, "success"), (2, "failure"), (3, "success"), (4, "success")]
    assert lines[2]["raw_scores"] == {"a": {"Score": 120}}


def test_the_killed_scored_trial_goes_on_with_its_clock_submissions_and_calls(proctor, model):
    needs.bubblewrap()
    copy("scored")
    trial = "run/trials/killed/*/0"
    clock = read_json(f"{trial}/kept/clock.json")
    # Only the kept workspace has run.py.
    replies = iter([call("bash", command="python3 run.py 110"), Say("Done.")])
    model.script = lambda request: VALID if request["model"] == "judge" else next(replies)
    proctor("resume", "run", "--suite", "suite")

    killed, solved = proctor.report("run")["trials"]
    assert columns([killed, solved], "status", "score", "attempts") == [("passed", 0.3, 3), ("passed", 0.2, 1)]
    assert (scores(killed), killed["facts"]["time_limit"]) == ([-0.2, 0.3, 0.1], 1200)
    first = json.dumps(model.requests[0]["messages"])
    assert "run.py 80" in first and "run.py 130" in first
    answer = json.loads(model.requests[1]["messages"][-1]["content"].partition("\n")[0])
    assert (answer["attempt"], answer["best_attempt"]) == (3, 2)
    events = read_json(f"{trial}/attempt-3/journal.jsonl")
    assert [event["call"] for event in events if event["event"] == "asked"] == [1, 2, 3, 4, 5, 6]
    began = [event["data"] for event in events if event.get("topic") == "resumed"][-1]
    assert began == {"elapsed_seconds": clock["elapsed"], "remaining_seconds": 1200 - clock["elapsed"]}
    assert read_json(f"{trial}/kept/clock.json")["token"] == clock["token"]


def test_the_scored_run_is_judged_again(proctor, model):
    needs.bubblewrap()
    copy("scored")
    model.script = lambda request: Say('{"is_valid": false, "reason": "Guessed."}')
    proctor("regrade", "run", "--suite", "suite", expect=3)
    report = proctor.report("run")
    assert statuses(report) == ["pending", "failed"]
    assert report["variants"][0]["scored"]["overall"]["invalid_count"] == 1
    (shown,) = (json.dumps(request["messages"]) for request in model.requests)
    assert "run.py 120" in shown and "import json, os, pathlib" in shown, "the judge sees the trace and the code"


def test_the_takeover_run_gives_the_recorded_figures(proctor):
    copy("takeover")
    report = proctor.report("run")
    assert statuses(report) == ["pending", "passed", "passed"]
    (variant,) = report["variants"]
    funnel = variant["takeover"]
    assert columns([funnel], "kind", "started", "passed_alone", "undecided") == [("P2", 3, 1, 1)]
    assert funnel["by_trigger"] == [{"trigger": "loop", "handed_off": 1, "rescued": 1}]
    assert (funnel["student_pass_rate"], tokens(variant["usage"])) == (0.5, (683, 337, 211))
    student, teacher = funnel["student_spend"], funnel["teacher_spend"]
    assert (student["calls"], teacher["calls"]) == (4, 2)
    assert (student["cost_usd"], teacher["cost_usd"]) == pytest.approx((0.001105, 0.00759))


@pytest.mark.parametrize(("name", "rows"), [("trl", 2), ("sharegpt", 2), ("axolotl", 1), ("openai", 1)])
def test_the_stored_receipts_admit_the_teachers_turns_as_training_data(proctor, name, rows):
    copy("takeover")
    data = export(proctor, name)
    assert len(read_lines(data / "train.jsonl")) == rows and "Mended." in (data / "train.jsonl").read_text()
    turns = columns(read_lines(data / "turns.jsonl"), "author", "train")
    assert turns == [("student", False)] * 2 + [("teacher", True)] * 2


def test_the_stored_digest_of_the_token_ids_still_holds(proctor):
    copy("takeover")
    data = export(proctor, "trl", "--set", "tokenizer=tokenizer", run="counted")
    _, last = read_lines(data / "train.jsonl")
    # This tokenizer's ids are bytes.
    assert b"Mended." in bytes(label for label in last["labels"] if label >= 0)


def test_the_takeover_run_is_resumed_and_regraded(proctor, model):
    copy("takeover")
    mend = iter([call("replace", path="barred.txt", old_text="helo", new_text="hello"), Say("Mended.")])
    model.script = lambda request: next(mend) if request["model"] == "teacher" else call("read", path="barred.txt")
    proctor("resume", "run", "--suite", "suite")
    report = proctor.report("run")
    assert columns(report["trials"], "status", "attempts") == [("passed", 2), ("passed", 1), ("passed", 1)]
    assert columns([report["variants"][0]["takeover"]], "passed_alone", "rescued") == [(1, 2)]

    Path("suite/helped/expected/helped.txt").write_text("hullo\n")
    proctor("regrade", "run")
    assert statuses(proctor.report("run")) == ["passed", "failed", "passed"]
