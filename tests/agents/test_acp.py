"""The acp agent: real CLIs in their ACP modes, and a small agent that leaves files and terminals to its client."""

import json
import re
from pathlib import Path

import pytest

import proctor as api

from support import clis, containers, needs
from support.customizations import DESCRIPTION, LOOKED_UP, RULE, write_experiment
from support.inprocess import in_own_folder, refusal  # noqa: F401
from support.model import KEY, Say, call, in_turn
from support.suites import write_files, write_suite

REAL = {
    "gemini-cli": ("gemini --acp", "gemini/gemini-2.5-pro", call("mcp_docs_look_up", word="add")),
    "opencode": ("opencode acp", "openai/m", call("docs_look_up", word="add")),
    "oh-my-pi": (
        "PI_EDIT_VARIANT=replace omp acp",
        "openai/m",
        call("write", i="Asking", path="xd://mcp__docs_look_up", content='{"word": "add"}'),
    ),
}
SMALL = {"agent": "acp", "mounts": [{"source": str(Path(__file__).with_name("acp_agent.py")), "target": "/opt/a.py"}]}


@pytest.fixture
def small(model, monkeypatch):
    """`small(fault, **settings)` runs the small agent on the suite, and gives its trial."""
    needs.bubblewrap()
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    model.script = lambda request: Say("Done.")

    def run(fault="", **settings):
        settings = SMALL | {"command": f"python3 -S /opt/a.py {fault}", "model": "openai/m", "retries": 0} | settings
        return api.run("suite", **{key: value for key, value in settings.items() if value}).trials[0]

    return run


@pytest.mark.parametrize("name", REAL)
def test_a_real_agent_solves_a_task_with_its_tokens_counted(name, run, model, suite, tmp_path):
    command, ref, look_up = REAL[name]
    model.script = in_turn(look_up, clis.edit(name), clis.shell(name, "env; python3 calc.py"))
    checks = '[[grade]]\ntype = "behaviour"\nran_after_last_edit = "python3"\nused_tool = ["look_up", "edit"]\n'

    report = run(name, write_experiment(tmp_path, more=checks), "--model", ref, *clis.OWN_PRICE, acp=command)

    (trial,) = report["trials"]
    assert (trial["status"], trial["stop_reason"], trial["caveats"]) == ("passed", "finished", [])
    assert trial["usage"] == dict(model.tokens) and len(model.requests) == 4
    sent = json.dumps(model.requests[-1]).replace("&amp;", "&")
    assert [text for text in (RULE, DESCRIPTION, LOOKED_UP, "HOME=/home/agent") if text not in sent] == []
    assert KEY not in sent


@pytest.mark.parametrize("name", REAL)
def test_a_real_agent_goes_on_with_its_session(name, run, model, tmp_path):
    clis.need_all()
    for word in ("alder", "birch", "cedar"):
        files = {"prompt.md": f"Think of {word}-tree.", f"input/{word}.txt": "a\n", f"expected/{word}.txt": "b\n"}
        write_files(tmp_path / "suite" / word, files)
    model.script = lambda request: Say("Done.")

    run(name, "suite", "--model", REAL[name][1], "--batch", acp=REAL[name][0])

    assert [len(set(re.findall(r"of (\w+)-tree", json.dumps(request)))) for request in model.requests] == [1, 2, 3]


@pytest.mark.parametrize("sandbox", ["bubblewrap", "docker"])
def test_files_and_terminals_are_those_of_the_sandbox(small, model, tmp_path, sandbox):
    image = f'image = "{containers.DEBIAN}"\n' if sandbox == "docker" else ""
    if image:
        containers.need()
    write_suite("suite", files={"task.toml": image, "prompt.md": "/fix it"})
    write_files(".", {"outside.txt": "Not for the agent."})

    trial = small(sandbox=sandbox, variables={"OUTSIDE": str(tmp_path / "outside.txt")})

    assert (trial.status, trial.stop_reason, trial.changed) == ("passed", "finished", ("calc.py",))
    assert trial.usage.model_dump() == dict(model.tokens)
    seen = json.loads(model.requests[0]["messages"][0]["content"])
    assert seen["prompt"] == "Task:\n/fix it"
    assert seen["permission"]["outcome"]["optionId"] == "allow_once"
    assert seen["line"] == {"content": "    return a - b\n"}
    assert seen["outside"]["message"] == "Resource not found"
    if not image:
        assert seen["terminal"] == {"output": "/home/agent\n", "truncated": True, "exitStatus": {"exitCode": 3}}


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("dies", "crashed"), ("max_tokens", "output_limit"), ("refusal", "refused"), ("loops", "turn_limit")],
)
def test_its_work_is_graded_however_it_stops(small, suite, fault, reason):
    trial = small(fault, max_turns=2)
    assert (trial.status, trial.stop_reason) == ("passed", reason)


def test_without_a_model_its_usage_is_unknown(small, suite):
    trial = small(model=None)
    assert (trial.status, trial.usage, trial.cost_usd) == ("passed", None, None)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"command": "no-such-agent --acp"}, "does not speak ACP (exit code 127"),
        ({"command": "sleep 600", "start_timeout": 0.2}, "no answer within the start_timeout"),
        ({"command": "sleep 600", "timeout": 0.2}, "when its time ran out"),
        ({"fault": "is-newer"}, "version 99 of ACP"),
        ({"auth_method": "browser"}, "opened no ACP session (Authentication required"),
        ({"fault": "idles"}, "ended before it called the model"),
    ],
)
def test_an_agent_that_never_gets_to_work_is_an_error(small, suite, settings, said):
    trial = small(**settings)
    assert trial.status == "error" and said in trial.error


def test_an_unknown_agent_must_be_told_where_its_instructions_go(small, suite):
    write_files(".", {"rules.md": RULE})
    assert "Set instructions_file and skills_folder" in refusal(small, instructions="rules.md")
    assert "is not inside the agent's home" in refusal(small, instructions="rules.md", instructions_file="AGENTS.md")
    assert "has nothing to run" in refusal(small, command=" ")

    command = "grep -q shanty ~/.small/RULES.md && python3 -S /opt/a.py"
    trial = small(command=command, instructions="rules.md", instructions_file="~/.small/RULES.md")

    assert trial.status == "passed"
    assert trial.caveats == (
        f"In the variant {trial.variant}, the model was never shown the instructions in rules.md.",
    )


def test_an_agent_that_cannot_go_on_with_a_session_is_not_prompted_when_it_may_have_to(small, model, suite):
    trial = small(tries=2)

    assert (trial.status, model.requests) == ("error", [])
    assert "Add --tries 1" in trial.error
