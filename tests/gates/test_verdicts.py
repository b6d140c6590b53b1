"""What passes and fails a gate, and what it writes."""

import json
import random
import time
from xml.etree import ElementTree

import pytest
from scipy import stats

from proctor import run
from proctor.analysis.regressions import Counts, chances_of_drop
from proctor.analysis.tallies import Tally
from proctor.api.gates import ci

from support.model import FIX, Fail, Say, in_turn
from support.suites import TASK, write_files, write_suite

MODEL = ("--model", "openai/m", "--out", "out")
HOPELESS = {"task.toml": '[[grade]]\ntype = "artifacts"\nfiles = ["never.txt"]\n'}


def summary(folder):
    return json.loads((folder / "out/summary.json").read_text())


def test_required_tasks_gate_and_advisory_ones_report(proctor, suite, tmp_path):
    write_files(suite / "extra", TASK | {"task.toml": f'tier = "advisory"\n{HOPELESS["task.toml"]}'})
    assert json.loads(proctor("ci", suite, "--list").stdout) == ["extra", "task-0"]
    assert json.loads(proctor("ci", suite, "--list", "--tier", "required").stdout) == ["task-0"]

    done = proctor("ci", suite, "--agent", "oracle", "--out", "out", env={"GITHUB_ACTIONS": "true"})

    assert summary(tmp_path)["status"] == "pass"
    assert "::warning title=extra (oracle)::" in done.stdout and "::error" not in done.stdout
    totals = ElementTree.parse(tmp_path / "out/junit.xml").getroot().attrib
    assert totals == {"tests": "2", "failures": "0", "errors": "0", "skipped": "1"}
    assert [r.task for r in ci(suite, agent="oracle", tier="advisory", out=tmp_path / "a").results] == ["extra"]
    assert ci(suite, agent="noop", out=tmp_path / "b").exit_code == 1
    assert ci(suite, agent="noop", out=tmp_path / "out").exit_code == 2
    assert summary(tmp_path)["status"] == "pass"


def test_a_task_that_always_fails_cannot_hide_in_the_overall_rate(tmp_path):
    suite = write_suite(tmp_path / "suite", tasks=10)
    write_files(suite / "task-3", HOPELESS)

    def gate(out, **thresholds):
        return ci(suite, agent="oracle", repeats=2, out=tmp_path / out, **thresholds)

    assert gate("a", min_pass_rate=0.9).status == "pass"
    assert gate("b", min_pass_rate=0.95).reason == "the pass rate is 90.0%, under the threshold of 95.0%"
    both = gate("c", min_pass_rate=0.9, min_task_rate=0.5)
    assert (both.exit_code, both.reason) == (1, "task-3 passed 0 of 2, under the threshold of 50%")
    assert both.variants[0].pass_all_k[2] == pytest.approx(0.9)


def test_every_repeat_calls_the_model_and_the_log_has_a_heartbeat(proctor, model, suite, tmp_path):
    replies = [FIX, Say("No."), FIX, FIX]

    def script(request):
        time.sleep(0.1)
        return Say("Done.") if request["messages"][-1]["role"] == "tool" else replies.pop()

    model.script = script
    done = proctor("ci", suite, *MODEL, "--repeats", 4, "--jobs", 1, "--min-task-rate", 0.75, "--heartbeat", 0.1)

    assert not replies
    assert summary(tmp_path)["results"][0]["passed"] == 3
    assert "ended; running task-0" in done.stderr and "pass^4 = 0.0%" in done.stdout


def test_a_baseline_fails_regressions_and_not_noise(tmp_path):
    suite = write_suite(tmp_path / "suite", tasks=8)
    sloppy = {"model": "sim/sloppy", "repeats": 8}
    noisy = [run(suite, **sloppy, seed=seed, out=tmp_path / f"noisy-{seed}") for seed in (1, 2, 3)]
    luckiest = max(noisy, key=lambda earlier: earlier.report.passed)
    perfect = run(suite, model="sim/perfect", repeats=8, out=tmp_path / "perfect")

    again = [ci(suite, **sloppy, seed=seed, baseline=luckiest.path, out=tmp_path / str(seed)) for seed in (4, 5, 6)]
    assert [gate.status for gate in again] == ["pass"] * 3
    assert any(gate.variants[0].pass_rate < luckiest.variants[0].pass_rate for gate in again)

    worse = ci(suite, **sloppy, seed=2, baseline=perfect.path, out=tmp_path / "worse")
    assert worse.exit_code == 1 and "the pass rate regressed from 100.0%" in worse.reason

    write_files(suite / "task-5", HOPELESS)
    write_files(suite / "new", TASK | HOPELESS)
    broken = ci(suite, model="sim/perfect", repeats=8, precheck=False, baseline=perfect.path, out=tmp_path / "broken")
    assert "task-5 regressed: passed 0 of 8, and 8 of 8 in the baseline" in broken.reason
    assert "new passed 0 of 8, under the threshold" in broken.reason
    assert "Changed since the baseline, and compared by name: task-5." in broken.notes


def counts(now, before, trials):
    return Counts(now, trials, Tally(before, trials - before, 0, None, None, None))


def test_the_chances_are_exact_and_false_alarms_are_rare():
    fisher = stats.fisher_exact([[2, 8], [9, 1]], alternative="less").pvalue
    assert chances_of_drop({"a": counts(2, 9, 10)}, 1).by_task["a"] == pytest.approx(2 * fisher)
    flips = {str(n): counts(n < 1, n >= 1, 1) for n in range(10)}
    assert chances_of_drop(flips, 1).overall == pytest.approx(2 * stats.binom.cdf(1, 10, 0.5))

    dice, alarms = random.Random(0), 0
    for _ in range(2000):
        rates = [dice.uniform(0.3, 1) for _ in range(9)]
        draws = [[sum(dice.random() < rate for _ in range(10)) for _ in "ab"] for rate in rates]
        chances = chances_of_drop({str(n): counts(*pair, 10) for n, pair in enumerate(draws)}, 1)
        alarms += min(chances.overall, *chances.by_task.values()) < 0.05
    assert 0 < alarms < 100


def test_an_outage_exits_3_unless_the_gate_has_failed_anyway(proctor, model, tmp_path):
    suite = write_suite(tmp_path / "suite", tasks=2)
    write_files(suite / "task-1", {"prompt.md": "Broken."})
    reply = in_turn(FIX)
    model.script = lambda request: Fail(400, "no\n::error::forged") if "Broken" in str(request) else reply(request)

    done = proctor("ci", suite, *MODEL, "--min-pass-rate", 1, "--retries", 0, expect=3)
    assert (summary(tmp_path)["status"], summary(tmp_path)["exit_code"]) == ("fail", 3)
    assert ElementTree.parse(tmp_path / "out/junit.xml").getroot().get("errors") == "1"
    assert "forged" in done.stderr and "\n::" not in done.stdout + done.stderr

    reply = in_turn()
    proctor("ci", suite, "--model", "openai/m", "--retries", 0, expect=1)


def test_a_missing_key_fails_and_the_folder_can_be_used_again(proctor, suite, tmp_path):
    proctor("ci", suite, *MODEL, expect=2)
    assert summary(tmp_path)["status"] == "fail" and "OPENAI_API_KEY" in summary(tmp_path)["reason"]
    proctor("ci", suite, "--agent", "oracle", "--out", "out")


def test_text_stays_text(proctor, tmp_path):
    name = "::warning::a,b ##[error]<b>&|%0A[x](y)"
    grader = '[[grade]]\ntype = "artifacts"\nfiles = ["x\\n::error::forged \\u001b\\uffff]]>"]\n'
    write_files(tmp_path / "suite" / name, TASK | {"task.toml": grader})
    (step_summary := tmp_path / "step.md").write_text("Earlier.\n")
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(step_summary)}

    done = proctor("ci", "suite", "--agent", "noop", "--out", "out", env=github, expect=1)

    log = done.stdout + done.stderr
    verdict, task = [line for line in log.splitlines() if line.lstrip().startswith("::")]
    assert verdict.startswith("::error title=Proctor gate%3A fail::")
    assert task.startswith("::error title=%3A %3Awarning%3A%3Aa%2Cb ## [error]<b>&|%250A")
    assert "##[" not in log and "\x1b" not in log
    page = step_summary.read_text()
    assert page.startswith("Earlier.\n") and "<b>" not in page and "&lt;b&gt;&amp;\\|%0A\\[x\\](y)" in page
    case = ElementTree.parse(tmp_path / "out/junit.xml").find(".//testcase")
    assert case.get("name") == name and "forged" in case.find("failure").get("message")


def test_a_baseline_too_small_to_show_any_drop_leaves_the_threshold_in_force(tmp_path):
    suite = write_suite(tmp_path / "suite")
    good, bad = (run(suite, agent=agent, repeats=3, out=tmp_path / agent).path for agent in ("oracle", "noop"))

    broken = ci(suite, agent="noop", repeats=3, baseline=good, out=tmp_path / "a")
    assert (broken.exit_code, broken.reason) == (1, "task-0 passed 0 of 3, under the threshold of 100%")
    assert ci(suite, agent="noop", repeats=3, baseline=bad, out=tmp_path / "b").status == "pass"
