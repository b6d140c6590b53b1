"""One experiment file gives instructions, a skill and an MCP server to the built-in agent and to each real CLI."""

import json

import pytest

from support import clis
from support.customizations import ANSWER, BODY, DESCRIPTION, LOOKED_UP, RULE, write_experiment
from support.model import FIX, call, in_turn
from support.suites import write_suite

CHECKS = {
    "skill": 'used_skill = "review"',
    "tested": 'ran_after_last_edit = "pytest"',
    "looked up": 'used_tool = "look_up"',
}
GRADES = "".join(f'[[grade]]\ntype = "behaviour"\nname = "{n}"\nrequired = false\n{key}\n' for n, key in CHECKS.items())
VARIANTS = '[[variants]]\nname = "careful"\n[[variants]]\nname = "hasty"\nrepo_instructions = false\n'
OWN_RULE = "Never touch the migrations."
MODELS = {
    "claude-code": "anthropic/claude-sonnet-4-6",
    "codex": "openai/gpt-5.5",
    "gemini-cli": "gemini/gemini-2.5-pro",
}
WORD = {"word": "add"}
# How each agent's model loads a skill, and calls an MCP tool.
WAYS = {
    "builtin": (call("skill", name="review"), call("mcp__docs__look_up", **WORD)),
    "claude-code": (call("Skill", skill="review"), call("mcp__docs__look_up", **WORD)),
    "codex": (clis.shell("codex", "cat ~/.agents/skills/review/SKILL.md"), call("mcp__docs::look_up", **WORD)),
    "gemini-cli": (call("activate_skill", name="review"), call("mcp_docs_look_up", **WORD)),
    "pi": (call("read", path="/home/agent/.pi/agent/skills/review/SKILL.md"), call("mcp__docs__look_up", **WORD)),
    "oh-my-pi": (
        call("read", i="Loading", path="skill://review"),
        call("write", i="Asking", path="xd://mcp__docs_look_up", content=json.dumps(WORD)),
    ),
    "opencode": (call("skill", name="review"), call("docs_look_up", **WORD)),
}


def has(request, text):
    return text in json.dumps(request).replace("&amp;", "&")


@pytest.mark.parametrize("name", WAYS)
def test_the_model_gets_all_three_and_its_behaviour_is_graded(name, run, model, tmp_path):
    own = {f"{tree}/{file}.md": OWN_RULE for tree in ("input", "expected") for file in ("AGENTS", "CLAUDE", "GEMINI")}
    write_suite(tmp_path / "suite", files=own | {f"{tree}/pytest": "echo 1 passed" for tree in ("input", "expected")})
    experiment = write_experiment(tmp_path, more=GRADES + VARIANTS)
    test, edit = clis.shell(name, "sh pytest"), FIX if name == "builtin" else clis.edit(name)
    careful = in_turn(*WAYS[name], edit, test)
    # It only lists the skill's file, and makes its edit through the shell, after the tests.
    hasty = in_turn(clis.shell(name, "find ~ -name SKILL.md; sh pytest"), clis.shell(name, "sed -i s/-/+/ calc.py"))
    model.script = lambda request: (careful if has(request, OWN_RULE) else hasty)(request)

    tools = ["--tools", "replace,bash"] if name == "builtin" else []
    report = run(name, experiment, "--model", MODELS.get(name, "openai/m"), *tools, *clis.OWN_PRICE)

    rows = {row["variant"]: row for row in report["trials"]}
    for variant, passed in (("careful", True), ("hasty", False)):
        assert (rows[variant]["status"], rows[variant]["caveats"]) == ("passed", [])
        assert {c["name"]: c["passed"] for c in rows[variant]["checks"]} == dict.fromkeys(CHECKS, passed)
    assert all(has(request, RULE) and has(request, DESCRIPTION) for request in model.requests)
    first, *_, last = (request for request in model.requests if has(request, OWN_RULE))
    assert has(first, "look_up") and not has(first, BODY)
    assert has(last, BODY) and has(last, LOOKED_UP)
    assert not has(model.requests, ANSWER)


def test_an_agent_that_takes_none_is_refused_before_the_run(proctor, model, suite, tmp_path):
    flags = (*clis.flags("mini-swe-agent"), "--model", "openai/m")
    said = proctor("run", write_experiment(tmp_path), *flags, expect=2).stderr
    assert "the mini-swe-agent agent cannot take instructions or skills or mcp_servers" in said
    assert not model.requests
