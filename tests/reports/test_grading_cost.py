"""What a report says that judges have cost."""

import json

import pytest

from support.model import FIX, Say, in_turn
from support.suites import write_suite

JUDGE = '[[grade]]\ntype = "judge"\nmodel = "openai/judge"\nrubric = "It adds."\n'
VALID = Say('{"is_valid": true, "reason": "It does."}')


@pytest.mark.parametrize(
    ("price", "cost", "words"),
    [("", None, "no known price"), ("price = {input=0, output=1e5}", pytest.approx(2), "a cost of $2.00")],
)
def test_a_report_gives_the_cost_of_grading_or_says_that_it_is_unknown(proctor, model, tmp_path, price, cost, words):
    suite = write_suite(tmp_path / "suite", 1, {"task.toml": JUDGE + price})
    model.script = lambda request: VALID if request["model"] == "judge" else in_turn(FIX)(request)

    report = proctor.run(suite, "--model", "openai/m", "--tools", "replace", "--no-precheck")

    assert report["trials"][0]["grader_spend"]["cost_usd"] == cost
    assert f"Grading took 1 model call with {words}." in proctor("report", "out").stdout
    assert json.loads(proctor("report", "out", "--json").stdout) == report
