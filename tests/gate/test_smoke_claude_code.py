"""The real Claude Code on a scripted model, in bubblewrap and a loopback-only network."""

import json
import re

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
        yield lambda *flags, **options: proctor("ci", *flags, *pinned, "--out", "out", prefix=offline.prefix, **options)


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
