"""Whole trials, with a scripted student and teacher."""

import json
import sys

import pytest

from proctor import load
from proctor.api import export
from proctor.reports.html.trial import trial as trial_page
from proctor.store.directory import RunDirectory

from support import clis, needs
from support.agents import client, command
from support.model import FIX, Fail, Say, ScriptedModel, call
from support.suites import write_files, write_suite
from support.takeover import LOOK, NO_LIMIT, PAIR, read_lines, receipt, school, write_tokenizer

KEEP = "open('heard', 'w').write(heard)"


def asked(model):
    return [request["model"] for request in model.requests]


def test_the_teacher_answers_the_request_at_which_the_student_loops(proctor, model, suite, tmp_path):
    model.script = school()
    settings = ("--tokenizer", write_tokenizer(tmp_path / "tok"), "--temperature", "0.7", "--teacher-thinking", "high")
    (trial,) = proctor.run(suite, *PAIR, *settings)["trials"]
    assert trial["status"] == "passed"
    assert asked(model) == ["student", "student", "teacher", "teacher"]
    last, first = model.requests[1:3]
    assert first["messages"][:-2] == last["messages"]
    assert (last["temperature"], first["reasoning_effort"]) == (0.7, "high")
    assert "temperature" not in first and "reasoning_effort" not in last

    handoff, state = receipt(tmp_path / "out", "handoff.json"), receipt(tmp_path / "out", "takeover-state.json")
    rows = receipt(tmp_path / "out", "takeover-evaluations.jsonl")
    assert (handoff["trigger"]["kind"], handoff["boundary_request_index"], handoff["student_decisions"]) == (
        "loop",
        3,
        2,
    )
    assert [row["action"] for row in rows] == ["student", "student", "handoff"]
    assert rows[0]["prefix_tokens"] < rows[2]["prefix_tokens"] == handoff["prefix_tokens"]
    assert (state["phase"], state["student_prefix_limit"], state["handoff_request_index"]) == ("teacher", 15_000, 3)
    assert state["terminal"]["reason"] == "finished"


@pytest.mark.parametrize(
    ("flags", "models", "trigger"),
    [
        (("--takeover", "P1"), "tt", None),
        (("--takeover", "P3"), "ssss", None),
        (("--force-takeover-at", "2"), "stt", "forced_smoke"),
        (("--force-takeover-at", "4"), "sstt", "loop"),
        (("--set", "takeover_turn=2"), "stt", "turn"),
        (("--set", "max_teacher_turns=1"), "sst", "loop"),
        (("--set", "max_student_turns=1"), "s", None),
    ],
)
def test_who_answers(proctor, model, suite, tmp_path, flags, models, trigger):
    student = school()
    model.script = lambda request: FIX if len(request["messages"]) == 2 and models == "tt" else student(request)
    proctor("run", suite, *PAIR, *NO_LIMIT, *flags, "--out", "out")
    assert "".join(name[0] for name in asked(model)) == models
    handoffs = [json.loads(path.read_bytes()) for path in tmp_path.glob("out/**/handoff.json")]
    assert [handoff["trigger"]["kind"] for handoff in handoffs] == ([trigger] if trigger else [])


def test_the_limit_outranks_every_trigger(proctor, model, suite, tmp_path):
    model.script = school()
    flags = (*PAIR, "--tokenizer", write_tokenizer(tmp_path / "tok"))
    proctor("run", suite, *flags, "--out", "free")
    sizes = [row["prefix_tokens"] for row in receipt(tmp_path / "free", "takeover-evaluations.jsonl")]

    model.requests.clear()
    (trial,) = proctor.run(suite, *flags, "--prefix-limit", sizes[1], "--force-takeover-at", 3)["trials"]
    assert (trial["status"], trial["stop_reason"]) == ("failed", "student_prefix_limit")
    assert asked(model) == ["student", "student"]
    assert receipt(tmp_path / "out", "takeover-state.json")["stop"] == {
        "reason": "student_prefix_limit",
        "request_index": 3,
        "prefix_tokens": sizes[2],
        "prefix_limit": sizes[1],
        "pending_triggers": ["loop"],
    }
    run = load(tmp_path / "out")
    assert run.variants[0].takeover.stopped == 1

    proctor("run", suite, *flags, "--prefix-limit", sizes[1], "--set", "triggers=near_limit", "--out", "near")
    assert receipt(tmp_path / "near", "handoff.json")["boundary_request_index"] == 2


def test_a_first_request_over_the_limit_is_an_error(proctor, model, suite, tmp_path):
    needs.bubblewrap()
    flags = (*PAIR, "--tokenizer", write_tokenizer(tmp_path / "tok"), "--prefix-limit", 10)
    report = proctor.run(suite, *flags, "--agent", "builtin", *command(client("ask()")), expect=3)
    assert [(t["status"], t["attempts"]) for t in report["trials"]] == [("error", 1)] * 2
    assert all("Raise --prefix-limit" in trial["error"] for trial in report["trials"])
    assert not model.requests


def test_a_student_that_gives_up_is_never_heard(proctor, model, suite, tmp_path):
    needs.bubblewrap()
    model.script = school(student=[Say("It looks fine.")], teacher=[Say("It does not.")])
    tools = [{"type": "function", "function": {"name": "read"}}]
    title = [{"role": "user", "content": "Give this a title."}]
    agent = command(client(f"ask(messages={title}); heard = ask(stream=True, tools={tools})[1]\n" + KEEP))
    (trial,) = proctor.run(suite, *agent, *PAIR, *NO_LIMIT, "--set", "triggers=no_change")["trials"]
    (patch,) = tmp_path.glob("out/**/changes.patch")
    assert "It does not." in patch.read_text() and "looks fine" not in patch.read_text()
    assert model.requests[1]["messages"] == model.requests[2]["messages"]
    assert [trial["facts"]["takeover"][phase]["calls"] for phase in ("student", "teacher")] == [2, 1]


def test_a_commit_hides_nothing_and_a_test_run_changes_nothing(proctor, model, suite, tmp_path):
    needs.program("git")
    write_files(suite, {"task-0/input/test_calc.py": "import calc\ndef test_add():\n    assert calc.add(1, 1) == 2\n"})
    test = call("bash", command=f"{sys.executable} -m pytest -q")
    commit = "git init -q && git add calc.py && git -c user.name=a -c user.email=a@b commit -qm x"
    model.script = school([test, call("bash", command=f"echo '# no' >> calc.py && {commit}"), test])
    proctor("run", suite, *PAIR, *NO_LIMIT, "--tools", "bash,replace", "--sandbox", "none", "--out", "out")
    states = [row["workspace_state"] for row in receipt(tmp_path / "out", "takeover-evaluations.jsonl")]
    assert states[0] == states[1] != states[2] == states[3]
    assert states[0]["tracked_diff_bytes"] == 0 < states[2]["tracked_diff_bytes"]
    evidence = receipt(tmp_path / "out", "handoff.json")["trigger"]["evidence"]
    assert (evidence["reason"], evidence["request_index"]) == ("visible_test_failure_after_modification", 3)


@pytest.mark.parametrize(
    ("agent", "student", "protocol"),
    [("claude-code", "anthropic/claude-sonnet-4-6", "chat"), ("codex", "openai/gpt-5.5", "messages")],
)
def test_a_real_cli_hands_off_to_another_protocol(proctor, model, suite, tmp_path, agent, student, protocol):
    needs.bubblewrap()
    steps = [clis.shell(agent, line) for line in ("echo first-look", "cat calc.py", "cat calc.py")]
    model.script = school(steps)
    seen = []

    def teach(request):
        seen.append(request["messages"])
        return clis.edit(agent) if len(seen) == 1 else Say("Mended.")

    with ScriptedModel(teach, protocols=[protocol]) as teacher, clis.Offline(model, teacher) as offline:
        url = teacher.origin if protocol == "messages" else teacher.url
        provider = f"providers={{big={{base_url='{url}', protocol='{protocol}'}}}}"
        flags = (*clis.flags(agent), "--model", student, "--teacher", "big/teacher", "--set", provider)
        (trial,) = proctor.run(suite, *flags, prefix=offline.prefix)["trials"]
    assert (trial["status"], trial["stop_reason"]) == ("passed", "finished")
    assert len(model.requests) == 3 and protocol not in model.spoken
    handoff = receipt(tmp_path / "out", "handoff.json")
    assert (handoff["trigger"]["kind"], handoff["boundary_request_index"]) == ("loop", 4)
    calls = [made["function"] for message in seen[0] for made in message.get("tool_calls") or ()]
    assert [(made["name"], json.loads(made["arguments"])) for made in calls] == [step.calls[0] for step in steps]
    results = [str(message["content"]) for message in seen[0] if message["role"] == "tool"]
    assert len(results) == 3 and "first-look" in results[0] and all("a - b" in text for text in results[1:])
    assert "Fix add in calc.py." in json.dumps(seen[0])

    proctor("export", "out", "--format", "openai", "--out", "data")
    assert json.loads((tmp_path / "data/card.json").read_bytes())["trained_turns"] == 2


def test_the_funnel_keeps_rescues_out_of_the_students_rate(proctor, model, tmp_path):
    plots = {
        "alone": school([FIX]),
        "wrong": school([]),
        "rescued": school(),
        "lost": school([call("read", path="nowhere")], []),
        "outage": lambda request: Fail(400),
    }
    suite = write_suite(tmp_path / "suite", len(plots))
    write_files(suite, {f"task-{number}/prompt.md": name for number, name in enumerate(plots)})
    model.script = lambda request: plots[request["messages"][1]["content"].strip()](request)
    prices = ("--set", "price={input=1, output=1}", "--set", "teacher_price={input=100, output=100}")
    proctor("run", suite, *PAIR, *NO_LIMIT, *prices, "--out", "out", expect=3)
    run = load(tmp_path / "out")
    (variant,) = run.report.variants
    found = variant.takeover
    assert proctor.report()["variants"][0]["takeover"] == found.model_dump(mode="json")
    stages = (found.passed_alone, found.failed_alone, found.stopped, found.handed_off, found.rescued, found.undecided)
    assert (found.started, stages) == (5, (1, 1, 0, 2, 1, 1))
    assert {(t.trigger, t.handed_off, t.rescued) for t in found.by_trigger} == {("loop", 1, 1), ("wrong_step", 1, 0)}
    assert (variant.pass_rate, found.student_pass_rate) == (0.5, 0.25)
    student, teacher = found.student_spend, found.teacher_spend
    assert (student.calls, teacher.calls) == (6, 3)
    assert (student.usage + teacher.usage).model_dump() == model.tokens
    assert teacher.cost_usd == pytest.approx(teacher.usage.total * 100 / 1e6)
    assert student.cost_usd + teacher.cost_usd == pytest.approx(variant.cost_usd)

    text = " ".join(run.markdown().split()).replace(variant.name, "pair")
    assert "| pair | 5 | 1 | 1 | 0 | 2 | 1 | 1 |" in text and "| pair | 25.0% |" in text
    assert "| pair | loop | 1 | 1 | 1 |" in text
    export(run, "jsonl", tmp_path / "trials.jsonl")
    rows = read_lines(tmp_path / "trials.jsonl")
    assert [row["handoff"] for row in rows] == [None, None, "loop", "wrong_step", None]
    assert {row["teacher"] for row in rows} == {"openai/teacher"}
    page = json.dumps(trial_page(RunDirectory(run.path), run.trials[3].key))
    handoff = page[page.index("Handed off to the teacher") : page.index('"model": "openai/teacher"')]
    assert "The student's call of" in handoff


def test_a_simulated_teacher_rescues_a_simulated_student(proctor, tmp_path):
    suite = write_suite(tmp_path / "suite", 12)
    flags = ("--model", "sim/sloppy", "--teacher", "sim/perfect", "--set", "triggers=wrong_step,no_change")
    trials = proctor.run(suite, *flags, *NO_LIMIT)["trials"]
    assert {trial["status"] for trial in trials if trial["facts"]["takeover"]["handoff"]} == {"passed"}


def test_one_model_can_be_both(proctor, model, suite):
    model.script = lambda request: school([LOOK, LOOK, FIX])(request)
    (trial,) = proctor.run(suite, "--model", "openai/m", "--teacher", "openai/m", *NO_LIMIT)["trials"]
    assert [trial["facts"]["takeover"][phase]["calls"] for phase in ("student", "teacher")] == [2, 2]
