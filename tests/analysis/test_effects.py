"""Effects, mostly from outcomes that are laid over a real plan."""

import csv
import importlib.util
import json
from pathlib import Path

import pytest

from proctor import api
from proctor.analysis.comparison import Side, within
from proctor.analysis.report import from_rows
from proctor.analysis.trials import trial_row
from proctor.core.records import Spend, TrialRecord
from proctor.reports import markdown
from proctor.reports.comparison import comparison_blocks
from proctor.reports.overview import overview

from support.inprocess import experiment, in_own_folder, planned, refusal  # noqa: F401
from support.suites import write_suite

RULES = '[factors.rules]\noff = {}\non = { system_prompt = "Rules." }\n'
MODELS = 'model = ["openai/a", "openai/b"]\n'


def plan(text, tasks=12, **settings):
    write_suite("suite", tasks)
    return planned(experiment(text), **settings)


def report_of(manifest, outcome, more=lambda *_: {}):
    """`outcome` gives a trial's status, or whether it passed, from its variant's name and its task's number."""
    rows = []
    for key in manifest.trials():
        trial = key.variant, int(key.task.removeprefix("task-"))
        status = {True: "passed", False: "failed"}.get(found := outcome(*trial), found)
        rows.append(trial_row(TrialRecord.pending(key)).model_copy(update={"status": status, **more(*trial)}))
    return from_rows(manifest, rows, ())


def summary(report):
    return [(e.factor, e.a, e.b, e.pooled, e.difference and round(e.difference, 4)) for e in report.effects]


def test_a_matrix_is_answered_by_factor_and_fits_on_a_screen():
    models = json.dumps([f"openai/{name}" for name in "abcd"])
    manifest = plan(f'model = {models}\ntools = ["read,replace", "read,patch"]\n{RULES}')
    report = report_of(
        manifest,
        lambda name, task: task < (9 if "rules=on" in name else 3),
        lambda name, task: {"last_attempt": Spend(cost_usd=(1 + task) * (2 if "rules=on" in name else 1))},
    )
    rules, *by_model, tools = report.effects
    assert (rules.a, rules.b, rules.difference, rules.pooled, rules.verdict) == ("off", "on", -0.5, 8, "b_better")
    assert (rules.cost_usd.a, rules.cost_usd.b, rules.warnings) == (6.5, 13, ())
    assert {effect.verdict for effect in (*by_model, tools)} == {"inconclusive"} and len(by_model) == 6
    assert report.verdict.startswith("rules=on is better than rules=off, by 50.0 points on 12 tasks")
    assert "costs 2.00 times as much. No clear effect of model or tools" in report.verdict
    comparison = within(Side("run", report, report.variants, {}))
    assert len(markdown.render(comparison_blocks(comparison)).splitlines()) < 20
    assert markdown.render(comparison_blocks(comparison, every_pair=True)).count("\n## ") == 120


def test_the_causes_of_many_variants_get_a_line_each():
    manifest = plan(f'model = ["openai/a", "openai/b", "openai/c"]\n{RULES}', tasks=2)
    report = report_of(manifest, lambda name, _: "/c" not in name, lambda *_: {"cause": "no_edit"})
    assert "| openai/c rules=on | no edit made: 2 |" in markdown.render(overview(report))


def test_opposite_effects_draw_a_warning_and_each_can_be_seen():
    report = report_of(plan(MODELS + RULES), lambda name, _: ("/a" in name) == ("=on" in name))
    rules = report.effects[0]
    assert (rules.difference, rules.by) == (0, {"model": {"openai/a": -1, "openai/b": 1}})
    assert "off - on is -100.0 points with openai/a and +100.0 points with openai/b" in report.notes[0]
    assert report.verdict.startswith("No clear effect of rules or model") and "Of single variants" in report.verdict


def test_gaps_in_the_matrix_favour_no_level():
    """The strong model passes everything and the rule does nothing, so pooling raw trials would credit the rule."""
    whole = plan(MODELS + RULES)
    for gap in ("pending", "error"):
        report = report_of(whole, lambda name, n, gap=gap: gap if name == "openai/a rules=off" and n else "/a" in name)
        assert (report.effects[0].difference, report.effects[0].verdict) == (0, "inconclusive")
    corner = plan(MODELS + RULES, variant=["*b rules=*", "*a rules=on"])
    assert summary(report_of(corner, lambda name, _: "/a" in name)) == [
        ("rules", "off", "on", 1, 0),
        ("model", "openai/b", "openai/a", 1, -1),
    ]
    diagonal = plan(MODELS + RULES, variant=["*b rules=off", "*a rules=on"])
    assert report_of(diagonal, lambda name, _: "/a" in name).effects == ()


def test_errors_neither_make_an_effect_nor_hide_one():
    manifest = plan(MODELS + RULES, tasks=20)
    made = report_of(manifest, lambda name, n: (n < 9 or "error") if "=on" in name else n >= 9)
    rules = made.effects[0]
    assert (rules.difference, rules.errors, rules.verdict, rules.withheld) == (-1, 22, "inconclusive", True)
    assert rules.rates_all == pytest.approx((0.55, 0.45)) and "errors could overturn" in made.verdict
    hidden = report_of(manifest, lambda name, n: True if "=on" in name or n < 5 else "error")
    assert "30 errors left out could change the verdict on rules=off and rules=on" in hidden.notes[-2]


def test_what_a_level_decides_is_part_of_its_effect():
    tables = '[[variants]]\nname = "small"\nmodel = "openai/a"\n[[variants]]\nname = "big"\nmodel = "openai/b"\n'
    assert summary(report_of(plan(tables + RULES), lambda name, _: "big" in name)) == [
        ("rules", "off", "on", 2, 0),
        ("variant", "small", "big", 2, -1),
    ]
    with_control = plan(f'{MODELS}agent = ["builtin", "oracle"]')
    assert summary(report_of(with_control, lambda name, _: "/b" not in name)) == [
        ("agent", "builtin", "oracle", 2, -0.5),
        ("model", "openai/a", "openai/b", 1, 1),
    ]


def test_a_run_that_stored_no_levels_has_effects():
    manifest = plan(f'{MODELS}[[variants]]\nname = "plain"\n[[variants]]\nname = "plain v2"\nfuzzy = false')
    bare = tuple(variant.model_copy(update={"levels": {}}) for variant in manifest.variants)
    report = report_of(manifest.model_copy(update={"variants": bare}), lambda name, _: "v2" in name)
    assert summary(report) == [("variant", "plain", "plain v2", 2, -1), ("model", "openai/a", "openai/b", 2, 0)]
    [released] = api.compare(Path(__file__).parents[1] / "format/version-1/run").effects
    assert released.factor == "tools"


def test_a_run_that_stops_early_pools_only_the_tasks_that_all_its_pairs_tested():
    report = report_of(plan(MODELS + RULES, tasks=30, until_decided=True), lambda name, _: name == "openai/a rules=on")
    rules = report.effects[0]
    assert (rules.method, rules.difference, rules.tasks) == ("sequential", -0.5, min(p.tasks for p in report.pairs))
    assert rules.tasks < 30


def test_a_real_matrix_is_compared_and_exported():
    write_suite("suite", 2)
    factors = '[factors."=who"]\nnobody = { agent = "noop" }\noracle = { agent = "oracle" }\n'
    run = api.run(experiment(factors + "[factors.status]\nslow = { timeout = 9 }\nfast = { timeout = 8 }"))
    assert summary(api.compare(run)) == [("=who", "nobody", "oracle", 2, -1), ("status", "slow", "fast", 2, 0)]
    chosen = api.compare(run, variants=["*slow", "*nobody*"])
    assert [effect.pooled for effect in chosen.effects] == [1, 1] and "chosen variants alone" in chosen.notes[-1]
    assert "unknown variant '*quick'" in refusal(api.compare, run, variants="*quick")
    api.export(run, "csv", "trials.csv")
    rows = csv.DictReader(Path("trials.csv").read_text().splitlines())
    assert {(row["'=who"], row["factor:status"], row["status"]) for row in rows} == {
        (who, pace, status) for who, status in (("nobody", "failed"), ("oracle", "passed")) for pace in ("slow", "fast")
    }


def test_a_factor_has_an_effect_on_each_named_check():
    """The rule changes no verdict, and makes only one of the models keep its diff small."""
    check = '[[grade]]\ntype = "behaviour"\nname = "small"\nrequired = false\nmax_changed_lines = 5\n'

    def small(name, task):
        passed = None if task == 0 else name == "openai/a rules=on"
        return {"named_checks": {"small": passed}}

    report = report_of(plan(MODELS + RULES + check, tasks=20), lambda *_: True, small)
    rules = report.effects[0]
    [small] = rules.checks
    assert (rules.verdict, small.verdict, small.difference) == ("inconclusive", "b_better", -0.5)
    assert (small.tasks, small.unknown, small.by) == (19, 4, {"model": {"openai/a": -1, "openai/b": 0}})
    assert "The effect of rules on 'small' differs between models" in rules.warnings[0]
    assert report.effects_among(["openai/b rules=off", "openai/b rules=on"])[0].checks[0].difference == 0
    comparison = within(Side("run", report, report.variants, {}))
    assert "| small | rules | off | on | b |" in markdown.render(comparison_blocks(comparison))


@pytest.mark.parametrize("kind", ["alike", "mixed"])
def test_effects_keep_their_promises_in_simulation(kind):
    spec = importlib.util.spec_from_file_location("s", Path(__file__).parents[2] / "benchmarks/statistics_effects.py")
    spec.loader.exec_module(simulation := importlib.util.module_from_spec(spec))
    found = simulation.cell(1000, kind)
    assert found["power"] >= 0.7 and found["false_alarms"] <= 0.06 and found["coverage"] >= 0.93
