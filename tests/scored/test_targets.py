import math

import pytest

from proctor.core.scored import Submission, best_of, submissions_in
from proctor.scored.score import score
from proctor.scored.targets import NoTargets, Unclear, parse_value, read_targets
from proctor.scored.task import Target

from support.scored import entry, write_package

SAME = {
    "0.939 ± 0.002": 0.939,
    "11.5 (0.6)": 11.5,
    "~0.734 ± 0.008": 0.734,
    "~0.60 to ~0.95": (0.95, 0.60),
    "0.85-0.97": (0.97, 0.85),
    "0.97-0.85": (0.85, 0.97),
    "0.85–0.97 (five folds)": (0.97, 0.85),
    "< 1.6": 1.6,
    ">=3": 3,
    "0.9, 0.94 (mean=0.919)": 0.919,
    "MEAN = 2": 2,
    "95.5%": 95.5,
    "1e-3": 0.001,
    "-0.5": -0.5,
    "0.5 kcal/mol": 0.5,
    "1.2 Å": 1.2,
    7: 7,
}
MENDED = {
    "1,234": 1234,
    "1,234,567.5": 1234567.5,
    "2.1 × 10^-3": 0.0021,
    "2.1x10^(-3)": 0.0021,
    "2.1 × 10⁻³": 0.0021,
    "10^-3": 0.001,
    "85%-97%": (97, 85),
    ".85": 0.85,
    "−0.5": -0.5,
    "≈0.9": 0.9,
    "≤ 2": 2,
}


@pytest.mark.parametrize(("written", "value"), (SAME | MENDED).items())
def test_a_target_is_read_and_any_departure_from_the_original_is_reported(tmp_path, written, value):
    entries = [entry("up", [{"value": written}]), entry("down", written, "lower_is_better")]
    targets, warnings = read_targets(write_package(tmp_path, entries) / "metadata.json")
    assert tuple(target.value for target in targets) == (value if isinstance(value, tuple) else (value, value))
    assert bool(warnings) == (written in MENDED)


@pytest.mark.parametrize("written", ["N/A", "true", True, None, "", [], "1e999", math.nan, math.inf])
def test_what_is_no_number_has_no_value(written):
    assert parse_value(written, True) is None


UNCLEAR = ["0,85", "0,850", "1,23", "1 234", "1/3", "1.2k", "3 million", "2^10", "1.234,5", "2.1 × 10-3", "1:30"]


@pytest.mark.parametrize("written", [*UNCLEAR, "2.1 ± 0.3 × 10^-3", "2.1 ± 0.3 × 10⁻³", "2.1(3)e-3", "9" * 10_000])
def test_an_unclear_figure_is_refused(written):
    with pytest.raises(Unclear):
        parse_value(written, True)


def test_entries_are_chosen_replaced_and_dropped(tmp_path):
    entries = [
        entry("a", 1),
        entry("a", [{"value": "0.7"}, {"value": "N/A"}, {"value": "0.9"}]),
        entry("", {"value": 3}, None) | {"instance_name": "b"},
        entry("c", [2, "about 3"], "Higher is better"),
        entry("zero", 0),
        entry("blank", "N/A"),
        {"dataset_name": "bare"},
        "nonsense",
    ]
    targets, warnings = read_targets(write_package(tmp_path, entries) / "metadata.json")
    found = [(target.instance, target.value, target.larger_is_better) for target in targets]
    assert found == [("a", 0.9, True), ("b", 3, False), ("c", 2, True)]
    assert [warning.split(":")[0] for warning in warnings] == ["a", "b", "c", "c", "zero", "blank", "bare", "entry 8"]


@pytest.mark.parametrize("entries", [[], [entry(value="N/A")], [entry(), entry("b", "0,85")]])
def test_a_task_with_no_target_or_an_unclear_one_is_refused(tmp_path, entries):
    with pytest.raises(NoTargets, match=r"metadata\.json"):
        read_targets(write_package(tmp_path, entries) / "metadata.json")


TARGETS = [
    Target(instance="a", metric="F1 Score", value=0.8, larger_is_better=True),
    Target(instance="b", metric="RMSE", value=2.0, larger_is_better=False),
    Target(instance="c", metric="AUC", value=0.9, larger_is_better=True),
]


@pytest.mark.parametrize(
    ("result", "gains", "aggregate"),
    [
        ({"a": {"f1_score": 0.88}, "b": {"x": {"rmse": 2.5}}, "c": {"AUC": None}}, [0.1, -0.25, -1], -0.38333),
        ({}, [-1, -1, -1], -1),
        ([1], [-1, -1, -1], -1),
        ({"b": {"RMSE": 10}}, [-1, -4, -1], -2),
        ({"a": {"f1score": True}, "b": {"x": [{"rmse": 1}]}, "C": {"auc": 1}}, [-1, -1, -1], -1),
        ({"a": {"f1score": math.nan}, "b": {"x": {"rmse": 9}, "rmse": 2}, "c": {"auc": 10**400}}, [-1, 0, -1], -2 / 3),
    ],
)
def test_the_aggregate(result, gains, aggregate):
    found = score(TARGETS, result)
    assert list(found.improvements.values()) == pytest.approx(gains)
    assert found.aggregate == pytest.approx(aggregate, abs=1e-5)


def test_submissions_come_back_from_notes_and_a_tie_goes_to_the_earlier():
    made = [Submission(number=n, seconds=n, aggregate=g) for n, g in enumerate([None, -2, 0.0, 0.0], 1)]
    assert submissions_in(submission.note() for submission in reversed(made)) == made
    assert best_of(reversed(made)).number == 3
    assert best_of(made[:1]) is None
    assert [submission.line()["type"] for submission in made[:2]] == ["failure", "success"]
