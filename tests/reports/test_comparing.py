import csv
import json
import random
from pathlib import Path

import pytest
from pyarrow import parquet

from proctor import api
from proctor.analysis.sequential import EarlyStopping
from proctor.api.comparisons import compare
from proctor.reports import markdown
from proctor.reports.comparison import comparison_blocks
from proctor.reports.overview import overview

from support.inprocess import experiment, in_own_folder, refusal  # noqa: F401
from support.model import FIX, Fail, Say, in_turn
from support.suites import write_files, write_suite

CONTROLS = ("--agent", "oracle", "--agent", "noop")
PRICE = {"input": 2.0, "output": 8.0}


def served_by(model):
    return experiment(f'[providers.local]\nbase_url = "{model.url}"\nhttp_retries = 0')


def by_model(**scripts):
    return lambda request: scripts[request["model"]](request)


def at_first(reply, script):
    waiting = [reply]
    return lambda request: waiting.pop() if waiting else script(request)


def test_a_run_and_compare_end_in_the_same_verdict(proctor):
    write_suite("suite", 8)
    shown = proctor("run", "suite", *CONTROLS, "--out", "out").stdout
    comparison = json.loads(proctor("compare", "out", "--json").stdout)
    [pair] = comparison["pairs"]
    assert (pair["a"], pair["b"], pair["difference"], pair["verdict"]) == ("oracle", "noop", 1, "a_better")
    assert 0 < pair["interval"][0] < pair["interval"][1] == 1 and pair["p"] < 0.05
    assert len(pair["flipped"]) == 8
    assert shown.strip().endswith(pair["sentence"]) and pair["sentence"].startswith("oracle is better than noop")
    written = proctor("compare", "out", "--markdown").stdout
    assert "| agent | oracle | noop |" in written and "| task-7 | 100.0% | 0.0% |" in written


def test_across_runs_only_unchanged_tasks_are_paired():
    write_suite("suite", 9)
    api.run("suite", agent="noop", out="before")
    write_files("suite", {"task-0/prompt.md": "Another prompt."})
    api.run("suite", agent="oracle", out="after", exclude="task-1", seed=4)
    comparison = compare("before", "after")
    [pair] = comparison.pairs
    assert (pair.a, pair.b, pair.tasks, pair.verdict) == ("noop (before)", "oracle (after)", 7, "b_better")
    assert (comparison.changed_tasks, comparison.unshared_tasks) == (("task-0",), ("task-1",))
    assert [(d.setting, d.a, d.b) for d in comparison.differences] == [("seed", "0", "4"), ("agent", "noop", "oracle")]
    api.run("suite", agent=["oracle", "noop"], out="both", tasks="task-0")
    assert [pair.b for pair in compare("after", "both").pairs] == ["oracle (both)"]
    assert "task-0 changed in between" in refusal(compare, "before", "both")
    assert "Name a second run" in refusal(compare, "before")
    assert "named twice" in refusal(compare, "both", "./both")
    assert "oracle" in refusal(compare, "both", variants=["oracel"])


def test_a_pair_is_not_said_to_have_different_tasks():
    variants = [{"agent": "oracle"}, {"agent": "noop", "tasks": "task-0"}]
    run = api.run(write_suite("suite", 2), variants=variants, out="runs/one")
    assert "different tasks" in run.report.notes[0] and compare(run).notes == ()
    assert refusal(compare, "runs").endswith("runs/one")
    assert "does not exist" in refusal(compare, "runs/two")
    assert "Name a file" in refusal(api.export, run, "csv", "-")


def test_the_differences_show_a_changed_installed_file():
    write_suite("suite", 1)
    install = [{"source": "skill.md", "target": "~/" + "deep/" * 20 + "skill.md"}]
    for name in ("before", "after"):
        write_files(".", {"skill.md": name})
        api.run("suite", agent="noop", install=install, out=name)
    comparison = compare("before", "after")
    [difference] = comparison.differences
    shown = markdown.render(comparison_blocks(comparison))
    assert difference.setting == "install" and difference.a[-14:] in shown and difference.b[-14:] in shown


def test_figures_over_repeats(model):
    write_suite("suite", 2)
    outcomes = iter([1, 0, 0, 1, 1, 1])
    model.script = lambda request: FIX if len(request["messages"]) == 2 and next(outcomes) else Say("Done.")
    [variant] = api.run(served_by(model), model="local/m", price=PRICE, repeats=3, jobs=1).variants
    assert variant.pass_at_k == pytest.approx({1: 2 / 3, 2: 5 / 6, 3: 1})
    assert variant.pass_all_k == pytest.approx({1: 2 / 3, 2: 1 / 2, 3: 1 / 2})
    assert variant.tasks_at_k == {1: 2, 2: 2, 3: 2}
    assert variant.tokens_per_solved == pytest.approx(model.tokens.total() / 4)
    assert variant.cost_per_solved == pytest.approx(variant.cost_usd / 4)


def test_until_decided_leaves_the_rest_pending_with_exit_0(proctor):
    write_suite("suite", 30)
    report = proctor.run("suite", *CONTROLS, "--until-decided", "--repeats", 2, "--jobs", 1)
    assert (report["passed"], report["failed"], report["pending"], report["not_needed"]) == (16, 16, 88, 88)
    proctor("resume", "out")
    assert proctor.report()["trials"] == report["trials"]
    [pair] = compare("out").pairs
    assert (pair.method, pair.tasks, pair.verdict) == ("sequential", 8, "a_better")
    assert 0 < pair.interval[0] < 0.1


def test_until_decided_goes_on_with_the_variants_that_are_still_open():
    write_suite("suite", 14)
    variants = [{"name": name, "agent": agent} for name, agent in zip("abc", ("oracle", "oracle", "noop"), strict=True)]
    run = api.run("suite", variants=variants, until_decided=True, jobs=1)
    assert [variant.pending for variant in run.variants] == [0, 0, 4] and run.report.complete
    assert [pair.verdict for pair in run.report.pairs] == ["inconclusive", "a_better", "a_better"]
    assert "needs two variants" in refusal(api.run, "suite", agent="noop", until_decided=True, out="none")
    assert not Path("none").exists()


def test_a_comparison_settled_with_an_error_holds_when_it_is_tried_again(model):
    write_suite("suite", 20)
    model.script = by_model(good=at_first(Fail(502), in_turn(FIX)), bad=at_first(FIX, in_turn()))
    run = api.run(served_by(model), model=["local/good", "local/bad"], until_decided=True, jobs=1, retries=0)
    assert (run.report.error, run.report.not_needed, run.report.complete) == (1, 18, False)
    assert run.report.pairs[0].verdict == "a_better"
    model.script = by_model(good=at_first(Say("No."), in_turn(FIX)), bad=in_turn())
    again = run.resume(jobs=4).report
    assert (again.error, again.pairs[0].verdict, again.complete) == (0, "a_better", True)
    assert (again.pairs[0].tasks, again.not_needed) == (11, 18)


def test_errors_win_no_comparison_and_stop_no_run(model):
    write_suite("suite", 20)
    write_files("suite", {f"task-{n}/prompt.md": f"Fix calc.py. Half {n % 2}." for n in range(20)})
    model.script = by_model(
        errs=lambda request: in_turn(FIX)(request) if "Half 0" in str(request) else Fail(400),
        fails=lambda request: in_turn(FIX)(request) if "Half 1" in str(request) else Say("No."),
    )
    run = api.run(served_by(model), model=["local/errs", "local/fails"], until_decided=True, jobs=2, retries=0)
    assert [(v.pass_rate, v.pass_rate_all) for v in run.variants] == [(1, 0.5), (0.5, 0.5)]
    assert (run.report.pending, run.report.pairs[0].verdict) == (0, "inconclusive")
    assert "100.0% (50.0% with errors)" in markdown.render(overview(run.report))
    assert "a passes 50.0% and b 50.0%" in markdown.render(comparison_blocks(compare(run)))


def test_the_decision_waits_for_the_slowest_early_task():
    manifest = api.dry_run(write_suite("suite", 20), agent=["oracle", "noop"]).manifest
    first, *rest = keys = list(manifest.trials())
    early_stopping = EarlyStopping(manifest)
    for key in random.Random(0).sample(rest, len(rest)):
        early_stopping.note(key, "passed" if key.variant == "oracle" else "failed")
        assert early_stopping.needs("noop")
    early_stopping.note(first, "passed" if first.variant == "oracle" else "failed")
    assert not early_stopping.needs("noop")
    assert early_stopping.tested(("oracle", "noop")) == [key.task for key in keys[:16:2]]


def test_a_dry_run_estimates_the_cost_from_an_earlier_run(model, proctor):
    write_suite("suite", 4)
    source, settings = served_by(model), {"model": "local/m", "price": PRICE}
    assert api.dry_run(source, **settings).estimates == ()
    pilot = api.run(source, tasks="task-[01]", **settings)
    spent = pilot.variants[0].cost_usd
    [same] = api.dry_run(source, repeats=3, **settings).estimates
    assert (same.cost_usd, same.tasks_seen, same.repriced) == (pytest.approx(6 * spent), 2, False)
    dearer = {"model": "local/big", "price": {"input": 20.0, "output": 80.0}, "estimate_from": pilot.path}
    [other] = api.dry_run(source, **dearer).estimates
    assert (other.cost_usd, other.repriced) == (pytest.approx(20 * spent, rel=0.05), True)
    [unpriced] = api.dry_run(source, model="local/big", estimate_from=pilot.path).estimates
    assert unpriced.cost_usd is None
    flags = ("--model", "local/m", "--set", "price={input=2, output=8}", "--max-cost", spent, "--dry-run")
    shown = proctor("run", source, *flags).stdout
    assert f"About ${2 * spent:.4f} for the whole plan" in shown and "above the cap" in shown
    assert "Add --dry-run" in refusal(api.run, source, **dearer)
    assert "is not a run" in refusal(api.dry_run, source, estimate_from="suite", **settings)


def test_the_tables_have_a_row_for_each_trial_and_text_stays_text(model):
    reply = ' =SUM(1,2) "é"\n\x1b[2J\u2028'
    model.script = in_turn(Say(reply))
    write_suite("suite", 2)
    run = api.run(served_by(model), model="local/m", variants=[{"name": "@m"}], repeats=2)
    for form in ("csv", "jsonl", "parquet"):
        assert "Wrote 4 trials" in api.export(run, form, f"trials.{form}")
    with open("trials.csv", encoding="utf-8", newline="") as file:
        cells = list(csv.DictReader(file))
    lines = [json.loads(line) for line in Path("trials.jsonl").read_text().splitlines()]
    table = parquet.read_table("trials.parquet")
    for rows in (cells, lines, table.to_pylist()):
        assert [(row["task"], int(row["repeat"]), row["cause"]) for row in rows] == [
            (f"task-{task}", repeat, "no_edit") for task in (0, 1) for repeat in (0, 1)
        ]
    assert (cells[0]["variant"], cells[0]["reply"]) == ("'@m", "'" + reply.replace("\x1b", "\\x1b"))
    assert lines[0]["reply"] == table["reply"][0].as_py() == reply
    assert (cells[0]["cost_usd"], lines[0]["cost_usd"], table["cost_usd"].null_count) == ("", None, 4)
    assert str(table["cost_usd"].type) == "double"
    assert sum(table["output_tokens"].to_pylist()) == model.tokens["output"]
