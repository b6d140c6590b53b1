"""`proctor handoffs`: what it predicts from a P3 run is what a live P2 run then does."""

import json
import shutil
from pathlib import Path

import pytest

from proctor import BadInput, handoffs

from support.cli import Proctor
from support.model import FIX, Fail, Say, ScriptedModel, call, in_turn
from support.suites import write_files, write_suite
from support.takeover import LOOK, PAIR, read_lines, write_tokenizer

RED = call("bash", command="echo '1 failed in 0.1s' # pytest")
MISS = call("read", path="nowhere")
PLOTS = {
    "solves": [FIX],
    "loops": [LOOK, LOOK, LOOK, FIX],
    "errs": [MISS, call("read", path="elsewhere"), FIX],
    "tests first": [call("write", path="test_calc.py", content=""), RED, FIX, RED],
    "wanders": [call("read", path="calc.py", limit=lines) for lines in range(1, 7)],
    "gives up": [],
}


def script(request):
    if request["model"] == "teacher":
        return Say("Done.")
    return in_turn(*PLOTS[request["messages"][1]["content"].strip()])(request)


@pytest.fixture(scope="module")
def school(tmp_path_factory):
    """A P3 run of every plot, and a function that runs them again with other flags."""
    folder = tmp_path_factory.mktemp("school")
    write_suite(folder / "suite", len(PLOTS))
    write_files(folder / "suite", {f"task-{number}/prompt.md": name for number, name in enumerate(PLOTS)})
    # A drawn turn is seeded by the variant's name.
    write_files(folder, {"e.toml": 'suite = "suite"\ntools = "read,replace,write,bash"\n[[variants]]\nname = "v"\n'})
    common = ("--tokenizer", write_tokenizer(folder / "tok"), "--sandbox", "none", "--no-precheck")
    with ScriptedModel(script) as model:
        proctor = Proctor(folder)
        proctor.env |= model.env

        def run(out, *flags):
            proctor("run", "e.toml", *PAIR, *common, *flags, "--out", out)
            return folder / out

        yield proctor, run("p3", "--takeover", "P3", "--set", "triggers=no_change,loop"), run


def what_happened(run, task):
    (path,) = run.glob(f"trials/{task}/*/0/attempt-1/takeover-evaluations.jsonl")
    last = read_lines(path)[-1]
    if last["action"] == "student":
        return "alone", None, None, None, ()
    if last["action"] == "stop_prefix_limit":
        return "stopped", last["request_index"], last["prefix_tokens"], None, ()
    receipt = json.loads(path.with_name("handoff.json").read_bytes())
    where = receipt["boundary_request_index"], receipt["prefix_tokens"]
    return "handoff", *where, receipt["trigger"], tuple(receipt["other_triggers"])


def size_of_request(run, index):
    (path,) = run.glob("trials/task-4/*/0/attempt-1/takeover-evaluations.jsonl")
    return read_lines(path)[index - 1]["prefix_tokens"]


@pytest.mark.parametrize(
    ("settings", "limit_at", "ends"),
    [
        ({"triggers": "L,W,S", "stall_window": 5}, None, [None, "loop", "wrong_step", "wrong_step", "stall", None]),
        (
            {"triggers": "L,W,no_change", "loop_repeats": 2, "wrong_steps": 2, "spare_new_tests": True},
            None,
            [None, "loop", "wrong_step", None, "no_change", "no_change"],
        ),
        (
            {"triggers": "near_limit", "near_limit_share": 1},
            3,
            [None, "stopped", "stopped", "stopped", "near_limit", None],
        ),
        ({"triggers": "turn", "takeover_turn": [2, 4]}, None, None),
    ],
    ids=["letters", "thresholds", "limit", "drawn turn"],
)
def test_a_live_run_does_as_predicted(school, request, settings, limit_at, ends):
    _, stored, run = school
    settings = settings | ({"prefix_limit": size_of_request(stored, limit_at)} if limit_at else {})
    (variant,) = handoffs(stored, **settings).variants
    live = run(request.node.callspec.id, *(f"--set={key}={json.dumps(value)}" for key, value in settings.items()))
    assert variant.handed_off
    for t in variant.trials:
        predicted = t.outcome, t.request_index, t.prefix_tokens, t.trigger and t.trigger.model_dump(), t.other_triggers
        assert predicted == what_happened(live, t.task)
    if ends:
        assert [
            t.trigger.kind if t.trigger else None if t.outcome == "alone" else t.outcome for t in variant.trials
        ] == ends


def test_the_command_counts_needless_and_missed_handoffs(school):
    proctor, _, _ = school
    flags = ("handoffs", "p3", "--set", "triggers=L,W")
    (variant,) = json.loads(proctor(*flags, "--json").stdout)["variants"]
    figures = ("handed_off", "needless", "alone", "missed", "stopped", "unknown", "median_request")
    assert [variant[key] for key in figures] == [3, 2, 3, 2, 0, 0, 3]
    assert variant["by_trigger"] == {"wrong_step": 2, "loop": 1}
    assert "| task-1 | passed | handoff: loop | 0 | 3 |" in " ".join(proctor(*flags, "--markdown").stdout.split())
    assert 'With triggers = "no_change,loop"' in proctor("handoffs", "p3").stdout


def test_what_was_not_stored_is_unknown(school, tmp_path):
    run = Path(shutil.copytree(school[1], tmp_path / "run"))
    paths = sorted(run.glob("trials/*/*/0/attempt-1/takeover-evaluations.jsonl"))
    paths[0].write_text("{")
    paths[1].write_text("".join(paths[1].read_text().splitlines(keepends=True)[1:]))
    paths[2].with_name("journal.jsonl").write_text("{\n")
    old_rows = ({key: value for key, value in row.items() if key != "only_tests"} for row in read_lines(paths[3]))
    paths[3].write_text("".join(json.dumps(row) + "\n" for row in old_rows))
    shutil.rmtree(run / "trials/task-4")
    (variant,) = handoffs(run, triggers="W", spare_new_tests=True).variants
    assert (variant.unknown, variant.alone) == (5, 1)
    causes = ("jsonl is damaged", "does not match", "journal.jsonl is damaged", "only tests", "has not run")
    assert all(cause in trial.unknown_because for cause, trial in zip(causes, variant.trials, strict=False))


def test_nothing_is_known_past_the_end_of_a_stored_trial(school, proctor, model, suite, tmp_path):
    _, stored, run = school
    short = run("short", "--takeover", "P3", "--task", "task-4", "--prefix-limit", size_of_request(stored, 2))
    assert handoffs(short).variants[0].stopped == 1
    assert handoffs(short, prefix_limit=0, stall_window=2).variants[0].trials[0].request_index == 3
    assert "own prefix limit" in handoffs(short, prefix_limit=0).variants[0].trials[0].unknown_because

    model.script = in_turn(LOOK, Fail(400))
    proctor("run", suite, *PAIR, "--takeover", "P3", "--prefix-limit", 0, "--out", "out", expect=3)
    assert "cut short" in handoffs(tmp_path / "out").variants[0].trials[0].unknown_because
    with pytest.raises(BadInput, match="no tokenizer"):
        handoffs(tmp_path / "out", prefix_limit=100)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"triggers": "X"}, "trigger"), ({"triggers": "turn"}, "takeover_turn"), ({"stal_window": 3}, "stall_window")],
)
def test_bad_settings(school, settings, message):
    with pytest.raises(BadInput, match=message):
        handoffs(school[1], **settings)


def test_a_run_with_a_teacher_is_refused():
    with pytest.raises(BadInput, match="no P3 variant"):
        handoffs(Path(__file__).parents[1] / "format/version-1-takeover/run")
