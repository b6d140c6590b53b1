"""`proctor optimize` from end to end, on a noisy scripted agent."""

import json
import threading
from collections import Counter

import pytest

import proctor as api

from support import needs
from support.model import Fail, Say, ScriptedModel, call
from support.optimizing import EXPERIMENT, MARK, World, present_text, write_project
from support.skills import case, write_skill
from support.suites import write_files

ARGUMENTS = ("optimize", "experiment.toml", "--target", "AGENTS.md", "--reflect-model", "openai/reflector")


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A scripted model for the Python API, which is called in the test's folder."""
    monkeypatch.chdir(tmp_path)
    with ScriptedModel() as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        yield model


def optimize(source="experiment.toml", **settings):
    return api.optimize(source, **{"target": "AGENTS.md", "reflect_model": "openai/reflector", "out": "out"} | settings)


def said(request):
    return json.dumps([request["messages"], request.get("tools")])


def obedient(new=World.rule, prompts=None):
    """The agent passes exactly when it is shown the rule, and the reflector always writes `new`."""

    def script(request):
        if request["model"] != "reflector":
            return Say(MARK if World.rule in said(request) else "Done.")
        ([] if prompts is None else prompts).append(request["messages"][0]["content"])
        return Say(f"`````\n{new}\n`````")

    return script


def test_a_planted_rule_is_found_through_two_kills_and_nothing_is_paid_twice(proctor, model, tmp_path):
    write_project(tmp_path, 32)
    world, lock, answered = World("planted"), threading.Lock(), Counter()
    kills = [lambda: world.prompts, lambda: len(list(tmp_path.glob("out/runs/test/trials/*/*/0/record.json"))) > 5]

    def script(request):
        with lock:
            if kills and kills[0]():
                kills.pop(0)
                process.kill()
                process.wait()
                return Fail(500)
            answered[request["model"]] += 1
            return world(request)

    model.script = script
    for _ in range(2):
        with proctor.start(*ARGUMENTS, "--out", "out", "--jobs", 1, "--max-trials", 64) as process:
            process.communicate()
        assert process.returncode == -9
        assert not (tmp_path / "out/result.json").exists()
    # Once the test has begun, a higher cap buys no second candidate.
    done = proctor(*ARGUMENTS, "--out", "out", "--max-trials", 500)
    result = json.loads((tmp_path / "out/result.json").read_text())
    assert (result["verdict"], "AGENTS.md: better" in done.stdout) == ("better", True)
    assert answered == {"agent": result["trials"], "reflector": 1}
    assert result["trials"] <= 64
    assert result["reflection_spend"]["cost_usd"] > 0
    assert (tmp_path / "AGENTS.md").read_text() == "Be brief.\n"
    assert (tmp_path / "out/best/AGENTS.md").read_text() == f"Be brief.\n{World.rule}\n"
    assert f"+{World.rule}\n" in (tmp_path / "out/best.diff").read_text()
    splits = result["splits"]
    assert [len(splits[name]) for name in ("train", "validation", "test")] == [8, 8, 16]
    assert not any(f"ticket-{task[1:]}" in world.prompts[0] for task in splits["validation"] + splits["test"])
    run = api.load(tmp_path / "out/runs/test")
    assert sorted(task.id for task in run.manifest.tasks) == splits["test"]
    (pair,) = api.compare(run).pairs
    assert (-pair.difference, pair.p) == pytest.approx((result["difference"], result["p"]))


def test_a_gain_that_is_only_memory_or_luck_is_not_better(served, tmp_path):
    write_project(tmp_path, 16)
    served.script = World("memorising", seed=1)
    result = optimize(max_trials=45)
    assert result.verdict == "inconclusive"
    assert any(c.train and c.train.value > c.parent_train.value for c in result.search.candidates)
    assert result.trials <= 45
    calls = len(served.requests)
    assert optimize() == result
    assert len(served.requests) == calls
    with pytest.raises(api.BadInput, match="have changed since it began: seed"):
        optimize(seed=5)


def test_outages_stop_it_and_are_never_scores(served, tmp_path):
    write_project(tmp_path, 16, EXPERIMENT + "[providers.openai]\nhttp_retries = 0\n")
    splits = api.plan_optimization("experiment.toml", target="AGENTS.md", reflect_model="openai/r", out="out").splits
    assert not served.requests and not (tmp_path / "out").exists()

    def down_for(*words):
        served.script = lambda r: Fail(500) if any(w in r["model"] + said(r) for w in words) else obedient()(r)

    for word, message in (("agent", "most trials"), ("reflector", "openai/reflector failed")):
        down_for(word)
        with pytest.raises(api.RunStopped, match=message):
            optimize(retries=0)
    down_for(*(f"ticket-{task[1:]}" for task in (splits.validation[0], *splits.test[:3])))
    result = optimize(retries=0)
    best = result.search.candidates[result.search.best].validation
    assert (best.value, best.unknown) == (1, 1)
    assert (result.verdict, result.errors, result.pass_rate.withheld) == ("inconclusive", 6, True)
    served.script, calls = obedient(), len(served.requests)
    assert optimize().verdict == "better"
    assert len(served.requests) == calls + 6


def test_the_cost_cap_keeps_the_tests_share(served, tmp_path):
    write_project(tmp_path, 10)
    splits = api.plan_optimization("experiment.toml", target="AGENTS.md", reflect_model="openai/r", out="out").splits
    # With a hopeless task in each split, only a cap ends the search.
    hopeless = [f"ticket-{tasks[0][1:]}" for tasks in (splits.train, splits.validation)]
    served.script = lambda r: (
        Say("No.") if r["model"] == "agent" and any(w in said(r) for w in hopeless) else obedient()(r)
    )
    settings = {"models": {"openai/reflector": {"price": {"input": 1.0, "output": 1.0}, "max_output_tokens": 100}}}
    with pytest.raises(api.RunStopped, match="could not begin"):
        optimize(max_cost=0.0002, **settings)
    result = optimize(max_cost=0.005, **settings)
    assert "cost cap" in result.search.ended
    assert result.pass_rate.tasks == 5
    spent = result.trial_spend.cost_usd + result.reflection_spend.cost_usd
    assert spent == pytest.approx(sum(served.tokens.values()) / 1e6)
    assert spent <= 0.005


def test_the_reflector_sees_no_reference_and_no_hidden_test(served, tmp_path):
    needs.bubblewrap()
    report = (
        '<testsuite><testcase classname="t" name="test_sum[CANARY]"><failure message="CANARY"/></testcase></testsuite>'
    )
    files = {
        "input/calc.py": 'x = 0\ny = answer("CANARY two")\n',
        # It adds a new line, and a copy of an old one.
        "expected/calc.py": 'x = answer("CANARY one")\n' + 'y = answer("CANARY two")\n' * 2,
        "tests/check.sh": f"cat check.sh; echo '{report}' > $PROCTOR_TEST_REPORT; exit 1 # CANARY\n",
        "task.toml": '[[grade]]\ntype = "tests"\nrun = "sh check.sh"\nfail_to_pass = ["t::test_sum[CANARY]"]\n'
        '[[grade]]\ntype = "files"\n[[grade]]\ntype = "behaviour"\nreply = "CANARY"\n'
        '[[grade]]\ntype = "command"\nname = "lint"\nrun = "echo Too wide.; cat check.sh; false"\n',
    }
    write_project(tmp_path, 10)
    for task in (tmp_path / "tasks").iterdir():
        write_files(task, files)
    prompts = []

    def script(request):
        if request["model"] == "agent" and len(request["messages"]) == 2:
            return call("write", path="other.py", content='# Mine.\nx = answer("CANARY one")\ny = answer("CANARY two")')
        return obedient("", prompts)(request)

    served.script = script
    assert optimize(precheck=False, max_trials=20, show_output="lint").difference is None
    assert "CANARY" in api.load(next(tmp_path.glob("out/runs/round-1-*"))).trials[0].output
    assert "CANARY" not in prompts[0]
    for shown in ("Answer ticket-", "# Mine.\n[withheld]", "Result: failed (", "Failed check: tests: t::test_sum\n"):
        assert shown in prompts[0]
    assert "Too wide.\n[withheld]" in prompts[0]


SKILL = "---\nname: style\ndescription: >\n  Use it\n  sometimes.\nlicense: MIT\n---\n\nOld body.\n"
ODD = f'{World.rule} Say: "<script>x</script>" #1'


@pytest.mark.parametrize(
    ("setting", "target", "part", "expected"),
    [
        ('system_prompt_file = "own.md"', "own.md", None, f"{ODD}\n"),
        ('tool_descriptions = { read = "own.md" }', "own.md", None, f"{ODD}\n"),
        ('skills = "style"', "style/SKILL.md", None, SKILL.replace("Old body.", ODD)),
        (
            'skills = "style"',
            "style/SKILL.md",
            "description",
            SKILL.replace(">\n  Use it\n  sometimes.", json.dumps(ODD)),
        ),
    ],
    ids=["system prompt", "tool", "body", "description"],
)
def test_each_kind_of_text_reaches_the_agent(served, tmp_path, setting, target, part, expected):
    files = {"own.md": "\ufeffOld.\r\n", "style/SKILL.md": SKILL}
    write_project(tmp_path, 10, f"{setting}\n{EXPERIMENT}", files)
    loads = target.startswith("style") and not part
    served.script = lambda r: call("skill", name="style") if loads and len(r["messages"]) == 2 else obedient(ODD)(r)
    assert optimize(target=target, part=part).verdict == "better"
    assert (tmp_path / "out/best" / target.split("/")[-1]).read_text() == expected
    assert (tmp_path / target).read_bytes() == files[target].encode()
    page = (tmp_path / "out/report.html").read_text()
    assert "\\u003cscript>" in page and ODD not in page


def test_a_skills_own_queries_test_its_description(served, tmp_path):
    queries = [{"query": f"Query {number}.", "should_trigger": True} for number in range(10)]
    files = {"SKILL.md": SKILL, "evals/eval_queries.json": json.dumps(queries)}
    write_skill(tmp_path / "style", {"evals": [case(1, "alpha")]}, files)
    served.script = lambda request: (
        call("skill", name="style")
        if ODD[:9] in said(request) and len(request["messages"]) == 2
        else obedient()(request)
    )
    agent = {"model": "openai/agent", "judge_model": "openai/judge", "tools": "read", "trigger_runs": 1}
    result = optimize("style", target="style", part="description", **agent)
    assert (result.verdict, result.difference) == ("better", 1)
    assert all("trigger" in task for task in result.splits.test)
    assert api.load(tmp_path / "out/runs/test").report.passed == 5


def test_a_check_is_the_objective_and_unusable_replies_cost_no_trial(served, tmp_path):
    write_project(tmp_path, 10, EXPERIMENT + "required = false\n")
    nested = f"{World.rule}\n```sh\nmake\n```"
    replies = iter(["No block.", f"```\n{'x' * 101}\n```", "```\nBe brief.\n```", f"```markdown\n{nested}\n```"])
    served.script = lambda request: Say(next(replies)) if request["model"] == "reflector" else obedient()(request)
    result = optimize(objective="check:house style", max_length=100)
    assert (result.verdict, result.difference, result.pass_rate.difference, result.text) == ("better", 1, 0, nested)
    assert [(c.outcome, bool(c.train)) for c in result.search.candidates[1:4]] == [
        ("the reply has no text in a fenced block", False),
        ("longer than 100 characters", False),
        ("the same as candidate 0", False),
    ]


@pytest.mark.parametrize("loses_unseen", [False, True])
def test_cheaper_is_better_only_if_a_loss_is_ruled_out(served, tmp_path, loses_unseen):
    write_project(tmp_path, 12, files={"AGENTS.md": "Padding. " * 200})
    settings = {"target": "AGENTS.md", "reflect_model": "openai/reflector", "objective": "cost", "max_loss": 0.45}
    lost = f"ticket-{api.plan_optimization('experiment.toml', out='out', **settings).splits.test[0][1:]}"

    def script(request):
        if request["model"] == "reflector":
            return Say(f"```\n{present_text(request['messages'][0]['content'])[:4]}\n```")
        return Say("No." if loses_unseen and lost in said(request) and "Padding" not in said(request) else MARK)

    served.script = script
    result = optimize(max_trials=24, **settings)
    assert result.verdict == ("inconclusive" if loses_unseen else "better")
    assert result.difference == pytest.approx(-1800 / 4 / 1e6, rel=0.05)


def test_sections_are_left_out_in_turn_and_share_one_risk(served, tmp_path):
    parts = [f"## Style\n{World.rule}\n```sh\n## no heading\n```", "## Noise\nMumble.", "## History\nLong ago."]
    write_project(tmp_path, 14, files={"AGENTS.md": "\n\n".join(["# Rules", *parts])})

    def script(request):
        text = said(request)
        is_hurt = "Mumble" in text and any(f"ticket-{number:02}" in text for number in range(5))
        return Say(MARK if World.rule in text and not is_hurt else "Done.")

    served.script = script
    result = optimize(reflect_model=None, sections=True)
    found = [(section.title, section.verdict) for section in result.sections]
    assert found == [("Style", "worse"), ("Noise", "inconclusive"), ("History", "inconclusive")]
    # Alone, five wins of fourteen would be a finding.
    assert result.sections[1].p / 2 < 0.05 < result.sections[1].p
    assert (result.verdict, result.diff, result.trials) == ("inconclusive", "", 56)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"exclude": "t00"}, "there are 9, and it takes at least 10"),
        ({"objective": "cost"}, "or raise --max-loss"),
        ({"objective": "check:house stile"}, "Did you mean 'house style'"),
        ({"max_trials": 12}, "the test takes 10"),
        ({"target": "experiment.toml"}, "no variant uses this file"),
        ({"model": ["openai/a", "openai/b"]}, "Choose one with --variant"),
        ({"out": "."}, "holds the target"),
        ({"out": "tasks/out"}, "inside the suite"),
        ({"part": "description"}, "Leave --part out"),
        ({"sections": True}, "give either"),
        ({"tool_descriptions": {"raed": "AGENTS.md"}}, "Did you mean 'read'"),
    ],
)
def test_bad_input_is_refused_before_anything_is_spent(served, tmp_path, settings, message):
    write_project(tmp_path, 10)
    with pytest.raises(api.BadInput, match=message):
        optimize(**settings)
    assert not served.requests and not (tmp_path / "out").exists()
