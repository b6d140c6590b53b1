import json
from itertools import count

import pytest
from markdown_it import MarkdownIt

from proctor import api
from proctor.store.directory import RunDirectory

from support.inprocess import experiment, in_own_folder, run_command  # noqa: F401
from support.model import FIX, Fail, Say, call, in_turn
from support.suites import write_files, write_suite

MISS = call("replace", path="calc.py", old_text="nothing like it", new_text="x")


def served_by(model, more=""):
    return experiment(f'model = "local/m"\n{more}\n[providers.local]\nbase_url = "{model.url}"\nhttp_retries = 0')


@pytest.fixture
def mixed(model):
    """Twice each: task-0 passes after a failed edit, task-1 passes once, and task-2 fails once and errs once."""
    scripts = {
        "0": [in_turn(call("read", path="calc.py"), MISS, FIX)] * 2,
        "1": [in_turn(FIX), in_turn(Say("I give up."))],
        "2": [in_turn(Say("No.")), in_turn(Fail(502))],
    }
    repeats, playing = {task: count() for task in scripts}, {}

    def script(request):
        task = request["messages"][1]["content"][0]
        if len(request["messages"]) == 2:
            playing[task] = scripts[task][next(repeats[task])]
        return playing[task](request)

    model.script = script
    write_suite("suite", 3)
    for n, (category, score) in enumerate([("call", 2), ("call", 3), ("regex", 9)]):
        metadata = {"category": category, "mutation": f"m{n}", "difficulty": "hard", "difficulty_score": score}
        files = {"prompt.md": f"{n}: fix add.", "metadata.json": json.dumps(metadata), "task.toml": ""}
        write_files(f"suite/task-{n}", files)
    return api.run(served_by(model, "price = {input = 1e6, output = 1e6}"), repeats=2, jobs=1, retries=0, out="out")


def test_the_json_report_has_the_right_figures(mixed, model, proctor):
    report = proctor.report()
    [variant] = report["variants"]
    wanted = {
        "planned": 6,
        "passed": 3,
        "failed": 2,
        "error": 1,
        "pending": 0,
        "pass_rate": 0.5,
        "simulated": False,
        "always_passing": 1,
        "always_failing": 1,
        "flaky": ["task-1"],
        "verified": 3,
        "edit_used": 3,
        "edit_successes": 3,
        "edit_failures": 2,
        "edit_success_rate": 0.6,
        "usage": model.tokens,
        "tool_calls": {"read": 2, "replace": 5},
        "tool_errors": {"replace": 2},
    }
    assert {key: variant[key] for key in wanted} == wanted
    assert variant["cost_usd"] == pytest.approx(model.tokens.total())
    assert (variant["per_trial"]["turns"], variant["per_trial"]["files_matched"]) == (12 / 5, 3 / 5)
    assert variant["per_trial"]["output_tokens"] == pytest.approx(model.tokens["output"] / 5)
    sent = [{"path": "calc.py"}] * 2 + [MISS.calls[0][1]] * 2 + [FIX.calls[0][1]] * 3
    assert variant["argument_characters"] == sum(len(json.dumps(arguments)) for arguments in sent)
    rates = {name: [(g["value"], g["pass_rate"]) for g in groups] for name, groups in variant["by"].items()}
    assert rates["category"] == [("call", 0.75), ("regex", 0)]
    assert rates["difficulty_score"] == [("0-2", 1), ("3-5", 0.5), ("9+", 0)]
    assert variant["by"]["category"][0]["difficulty_scores"] == [2, 2.5, 3]
    assert (report["trials"][0]["reply"], report["trials"][0]["graders"]) == ("Done.", {"files": True})


@pytest.mark.parametrize("form", [[], ["--markdown"]])
def test_the_written_reports_hold_every_section(mixed, proctor, form):
    shown = " ".join(proctor("report", "out", *form).stdout.replace("|", " ").split())
    parts = [
        "6 planned = 3 passed + 2 failed + 1 error + 0 pending",
        "Error in 1 trial",
        "fuzzy_threshold=0.95",
        "local/m 60.0% 3 2 40.0%",
        "local/m replace 5 1.0 2",
        "call builtin local/m 3/4 75.0%",
        "m2 builtin local/m 0/1 (+1 open)",
        "hard builtin local/m 3/5 (+1 open) 50.0%",
        "task-0 calc.py builtin local/m 2/2 50.0% 1/2/0",
        "task-1 builtin local/m failed files: mismatch: calc.py 1",
        '"old_text": "nothing like it"',
        "1: fix add.",
        "I give up.",
        "- return a + b + return a - b",
    ]
    assert [part for part in parts if part not in shown] == []


def test_what_was_not_seen_is_unknown_and_never_zero(suite):
    run = run_command(suite, "true")
    [variant] = run.variants
    mean = variant.per_trial
    assert (variant.usage, variant.cost_usd, mean.turns, mean.tool_calls, mean.input_tokens) == (None,) * 5
    assert "0/0/0" not in run.markdown() and "$0" not in run.markdown()


def test_a_right_answer_without_the_required_edit_is_verified_but_fails(model, suite):
    model.script = in_turn(call("write", path="calc.py", content="def add(a, b):\n    return a + b\n"))
    run = api.run(served_by(model), require_edit=True)
    [row] = run.trials
    assert (row.status, row.verified) == ("failed", True)
    assert "| Verified |" in run.markdown()


def test_columns_that_do_not_apply_to_the_tasks_are_left_out(suite):
    columns = ("Verified", "Files matched", "Indent", "Edits OK")
    with_expected_files = api.run(suite, model="sim/perfect").markdown()
    assert [name for name in columns if f"| {name} |" in with_expected_files] == list(columns[1:])

    graded_by_command = {"prompt.md": "Do nothing.", "task.toml": '[[grade]]\ntype = "command"\nrun = "true"'}
    write_files("other/task", graded_by_command)
    without = api.run("other", agent="noop", sandbox="none").markdown()
    assert "| Always pass |" in without
    assert [name for name in columns if f"| {name} |" in without] == []


def test_each_step_has_its_own_verdict_and_spend(suite):
    run = api.run(suite, agent="noop")
    [record] = run.records()
    stored = record.model_dump()
    [work], [verdict] = stored["attempts"][0]["steps"], stored["gradings"][0]["steps"]
    spend = {"calls": 1, "usage": {"input": 70, "output": 7}, "cost_usd": 0.25}
    first = work | {"name": "plan", "seconds": 2, "spend": spend}
    stored["attempts"][0]["steps"] = [first, work | {"seconds": 3, "spend": {"usage": None, "cost_usd": None}}]
    stored["gradings"][0]["steps"] = [{"status": "passed", "score": 1}, verdict]
    RunDirectory(run.path).write_record(record.model_validate(stored))
    table = api.load(run.path).markdown().partition("## By step")[2]
    assert "| task-0 | noop | plan | passed | 0 | 77 | $0.2500 | 2.0s |" in table.replace("\\", "")
    assert "| task-0 | noop | 2 | failed | 0 | - | unknown | 3.0s |" in table.replace("\\", "")


def test_a_simulated_run_says_so(suite):
    run = api.run(suite, model="sim/perfect")
    assert run.variants[0].simulated and "Simulated: sim/perfect" in run.markdown()
    assert run.report.created <= run.trials[0].started <= run.report.ended


HOSTILE = "12. <b>x</b> [a](b) ![c](d) | *e* _f_ `g` ~~h~~ [red]i[/red] &lt; \x1b[2J é\n```\n# j\n````\n<hr>"


def test_hostile_text_stays_text(model, proctor):
    model.script = in_turn(call("replace", path=HOSTILE, old_text="a", new_text="b"), Say(HOSTILE))
    write_suite("suite", files={"prompt.md": HOSTILE, "metadata.json": json.dumps({"category": HOSTILE})})
    run = api.run(served_by(model), variants=[{"name": HOSTILE, "max_turns": 2}], out="out")
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(run.markdown())
    assert {child.type for token in tokens for child in token.children or ()} == {"text"}
    assert not {token.type for token in tokens} & {"html_block", "ordered_list_open", "hr"}
    texts = ["".join(child.content for child in token.children) for token in tokens if token.children]
    assert " ".join(HOSTILE.replace("\x1b", "\\x1b").split()) in texts and "j" not in texts
    shown = proctor("report", "out", env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "\x1b" not in shown and "[red]i[/red] &lt; \\x1b[2J \\xe9" in shown
    assert proctor.report()["trials"][0]["reply"] == HOSTILE
