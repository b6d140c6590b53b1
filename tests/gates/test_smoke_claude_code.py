"""The real Claude Code on a scripted model, in bubblewrap and a loopback-only network."""

import json
import re
import shutil

import pytest

from support import clis, needs
from support.cli import statuses
from support.model import Say, call, in_turn
from support.smoke import SKILL, case, write_smoke
from support.suites import write_files

GUIDANCE = "/workspace/.claude/skills/open-prose/guidance/system-prompt.md"


def act_as_the_vm(request):
    """It learns what to write from the prompt, and the pass phrase from the program that it reads."""
    seen = json.dumps(request["messages"])
    source = re.search(r"`prose \w+ (\S+)`", seen)[1]
    phrases = " ".join(re.findall(r"[\w-]+-smoke-pass|kind test smoke fixture", seen))
    names = re.findall(r"- runs/<run-id>/([\w./*-]+)", seen)
    files = {name.replace("**", "main"): phrases or "nothing" for name in names}
    files |= {"vm.log.md": "main rendered\n---test PASS\n", "receipts/main.jsonl": "{}\n"}
    reads = [("Read", {"file_path": path}) for path in (GUIDANCE, f"/workspace/{source}")]
    writes = [("Write", {"file_path": f"/workspace/runs/1/{name}", "content": text}) for name, text in files.items()]
    return in_turn(Say(calls=[("Skill", {"skill": "open-prose"}), *reads]), Say(calls=writes))(request)


@pytest.fixture
def ci(proctor, model):
    needs.bubblewrap()
    with clis.Offline(model) as offline:
        # Without --agent and --model, the format's own defaults hold.
        pinned = clis.flags("claude-code")[2:]

        def gate(*flags, **options):
            return proctor("ci", *flags, *pinned, "--out", "out", prefix=offline.prefix, **options)

        gate.prefix = offline.prefix
        yield gate


def test_the_nine_shipped_cases_pass(ci, proctor, model, tmp_path):
    model.script = act_as_the_vm
    write_files(tmp_path, SKILL)

    ci(needs.sample("smoke"), "--set", "skill=skills/open-prose", "--jobs", 2)

    report = proctor.report()
    assert statuses(report) == ["passed"] * 9
    assert report["variants"][0]["name"] == "claude-code anthropic/claude-sonnet-4-6"
    assert not any(trial["tool_errors"] for trial in report["trials"])
    offered = sorted(tool["name"] for tool in model.requests[0]["tools"])
    assert offered == ["Agent", "Edit", "Glob", "Grep", "Read", "Skill", "Write"]
    assert "The stand-in's guidance." in json.dumps(model.requests[-1])


def test_each_case_has_its_own_turns_and_the_reply_is_searched(ci, proctor, model, tmp_path):
    def script(request):
        reply = act_as_the_vm(request)
        if "mood: failing" in json.dumps(request["messages"]):
            return reply if reply.calls else Say("It broke.\n---error no VM")
        return reply if reply.calls else call("Glob", pattern="*")

    model.script = script
    cases = [case("failing", inputs={"mood": "failing"}), case("four", maxTurns=4), case("one", maxTurns=1)]

    ci(write_smoke(tmp_path, cases), expect=1)

    failing, four, one = proctor.report()["trials"]
    assert failing["findings"] == ["artifacts: a line of the last reply starts with '---error'"]
    assert (four["status"], four["stop_reason"], four["last_attempt"]["calls"]) == ("passed", "turn_limit", 4)
    assert (one["status"], one["cause"], one["last_attempt"]["calls"]) == ("failed", "out_of_turns", 1)
    assert [case["exitCode"] for case in json.loads((tmp_path / "out/summary.json").read_text())["results"]] == [
        0,
        1,
        1,
    ]


def test_subagents_have_turns_of_their_own_unless_max_turns_is_given(ci, proctor, model, tmp_path):
    def script(request):
        if "SERVICE" in json.dumps(request["messages"][:2]):
            looks = 99 if "SERVICE endless" in json.dumps(request["messages"]) else 4
            return in_turn(*[call("Glob", pattern="*")] * looks)(request)
        reply, mood = act_as_the_vm(request), re.search(r"mood: (\w+)", json.dumps(request["messages"]))[1]
        if reply.calls and reply.calls[0][0] == "Skill":
            reply.calls.append(("Agent", {"description": "d", "prompt": f"SERVICE {mood}", "run_in_background": False}))
        return reply

    model.script = script
    folder = write_smoke(tmp_path, [case(mood, inputs={"mood": mood}, maxTurns=3) for mood in ("brief", "endless")])

    def outcomes():
        trials = proctor.report()["trials"]
        return [(trial["status"], trial["stop_reason"], trial["last_attempt"]["calls"]) for trial in trials]

    ci(folder, "--set", "subagent_turns=6", expect=1)
    assert outcomes() == [("passed", "finished", 8), ("failed", "turn_limit", 9)]
    assert (tmp_path / "out/cases/brief/stdout.txt").read_text() == "Done.\n"
    shutil.rmtree(tmp_path / "out")
    ci(folder, "--task", "brief", "--max-turns", 3, expect=1)
    assert outcomes() == [("failed", "turn_limit", 3)]


def test_bare_mode_and_the_model_from_the_environment(ci, proctor, model, tmp_path):
    model.script = in_turn()
    proctor.env["OPENPROSE_SMOKE_MODEL"] = "claude-haiku-4-5"

    ci(write_smoke(tmp_path, [case()]), "--set", "bare=true", expect=1)

    (request,) = model.requests
    assert request["model"] == json.loads((tmp_path / "out/summary.json").read_text())["model"] == "claude-haiku-4-5"
    assert sorted(tool["name"] for tool in request["tools"]) == ["Edit", "Read"]
    del proctor.env["OPENPROSE_SMOKE_MODEL"]
    shutil.rmtree(tmp_path / "out/trials")
    proctor("resume", "out", prefix=ci.prefix)
    assert [request["model"] for request in model.requests] == ["claude-haiku-4-5"] * 2
