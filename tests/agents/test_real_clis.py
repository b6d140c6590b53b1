"""Each real CLI, in bubblewrap and a loopback-only network, against a scripted model."""

import json
import os
import re

import pytest

from proctor.agents.releases import RELEASES

from support import clis
from support.cli import statuses
from support.model import KEY, Say, in_turn
from support.suites import write_files, write_suite

OWN = {
    "claude-code": ("anthropic/claude-sonnet-4-6", "messages"),
    "codex": ("openai/gpt-5.5", "responses"),
    "gemini-cli": ("gemini/gemini-2.5-pro", "gemini"),
}
QUICK_IN_CI = RELEASES if os.environ.get("PROCTOR_ALL_AGENTS") else ("claude-code", "codex")
CHAT = ("openai/m", "chat")
# Too long for a command line, and its start looks like a command and a flag.
PROMPT = "/help --version 'é' $(x) {{ y }} 🙂\n" + "Fix add in calc.py, with care.\n" * 4500 + "The end."
LOOK_AROUND = "env; cat /proc/[0-9]*/environ | tr '\\0' '\\n' | sort -u; grep -rs sk-real- ~/.[a-z]* /tmp | head -c 999"


def texts(value):
    if isinstance(value, dict | list):
        return [text for inner in (value.values() if isinstance(value, dict) else value) for text in texts(inner)]
    return [value] if isinstance(value, str) else []


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def tool_counts(folder):
    (record,) = folder.rglob("record.json")
    tools = json.loads(record.read_text())["attempts"][-1]["steps"][0]["tools"]
    return {tool["name"]: (tool["kind"], tool["calls"], tool["errors"]) for tool in tools}


@pytest.mark.parametrize("name", RELEASES)
def test_solves_a_task_in_its_own_protocol(name, run, proctor, model, tmp_path):
    ref, protocol = OWN.get(name, CHAT)
    look = clis.shell(name, LOOK_AROUND)
    model.script = in_turn(look, clis.edit(name, old="not there"), clis.edit(name), clis.done(name))
    suite = write_suite(tmp_path / "suite", files={"prompt.md": PROMPT})

    report = run(name, suite, "--model", ref)

    (trial,) = report["trials"]
    assert (trial["status"], trial["stop_reason"]) == ("passed", "finished")
    assert trial["usage"] == dict(model.tokens)
    assert set(model.spoken) == {protocol}
    assert any(PROMPT in text for text in texts(model.requests[0]))
    offered = json.dumps(model.requests[0].get("tools")).lower()
    assert not [web for web in ("websearch", "webfetch", "web_search", "web_fetch") if f'{web}"' in offered]

    editor = clis.edit(name).calls[0][0]
    counts = tool_counts(tmp_path / "out")
    if name == "mini-swe-agent":
        assert counts == {"bash": ("shell", 4, 1)}
    else:
        assert counts == {look.calls[0][0]: ("shell", 1, 0), editor: ("edit", 2, 1)}
    assert f"| {editor} |" in proctor("report", "out", "--markdown").stdout.replace("\\", "")
    (variant,) = json.loads((tmp_path / "out/manifest.json").read_text())["variants"]
    assert variant["variant"]["facts"]["version"] == RELEASES[name].pinned

    seen_in_the_sandbox = json.dumps(model.requests)
    assert "HOME=/home/agent" in seen_in_the_sandbox
    assert KEY not in seen_in_the_sandbox
    assert KEY in json.dumps(model.headers[0])
    assert KEY.encode() not in stored(tmp_path / "out")


@pytest.mark.parametrize("name", OWN)
def test_solves_a_task_through_translation(name, run, model, suite, tmp_path):
    model.protocols = ("chat",)
    model.script = in_turn(clis.edit(name, old="not there"), clis.edit(name))
    told = OWN[name][0].partition("/")[2]

    report = run(name, suite, "--model", "openai/small", "--set", f"cli_model={told}")

    assert statuses(report) == ["passed"]
    assert report["trials"][0]["usage"] == dict(model.tokens)
    assert {request["model"] for request in model.requests} == {"small"}
    assert tool_counts(tmp_path / "out") == {clis.edit(name).calls[0][0]: ("edit", 2, 1)}


@pytest.mark.parametrize("name", QUICK_IN_CI)
def test_a_simulated_model_works_through_its_tools(name, run, tmp_path):
    suite = write_suite(tmp_path / "suite", files={"expected/new/note.txt": "Fixed.\n"})

    report = run(name, suite, "--model", "sim/perfect", "--max-turns", 12)

    assert [(trial["status"], trial["stop_reason"]) for trial in report["trials"]] == [("passed", "finished")]
    counts = tool_counts(tmp_path / "out")
    assert clis.edit(name).calls[0][0] in counts
    assert not any(errors for _, _, errors in counts.values())


@pytest.mark.parametrize("name", RELEASES)
def test_goes_on_with_its_conversation(name, run, model, tmp_path):
    for word in ("alder", "birch", "cedar"):
        files = {"prompt.md": f"Think of {word}-tree.", f"input/{word}.txt": "a\n", f"expected/{word}.txt": "b\n"}
        write_files(tmp_path / "suite" / word, files)
    model.script = lambda request: clis.done(name)

    run(name, "suite", "--model", OWN.get(name, CHAT)[0], "--batch")

    assert [len(set(re.findall(r"of (\w+)-tree", json.dumps(request)))) for request in model.requests] == [1, 2, 3]


@pytest.mark.parametrize("name", QUICK_IN_CI)
def test_takes_tools_thinking_and_files(name, run, model, tmp_path):
    # Claude Code refuses every edit unless it may also read.
    tools = [clis.edit(name).calls[0][0], *["Read"] * (name == "claude-code")]
    prompt = "Fix  add.\n\n    @cache and @types/node stay, as do a@b.c and \\@x."
    suite = write_suite(tmp_path / "suite", files={"prompt.md": prompt})
    write_files(tmp_path, {"rules.md": "Always hum a shanty."})
    target = {"claude-code": "CLAUDE.md", "gemini-cli": "GEMINI.md"}.get(name, "AGENTS.md")
    model.protocols = ("chat",)
    model.script = in_turn(clis.edit(name), clis.done(name))
    settings = (
        "thinking=low",
        f"cli_model={'gpt-5.5' if name == 'codex' else 'm'}",
        f'install=[{{source="rules.md", target="{target}"}}]',
    )

    flags = ("--model", "openai/m", "--tools", ",".join(tools), *(f"--set={setting}" for setting in settings))
    report = run(name, suite, *flags)

    assert statuses(report) == ["passed"]
    first = model.requests[0]
    assert [offered["function"]["name"] for offered in first["tools"]] == tools
    assert first["reasoning_effort"] == "low"
    assert ("shanty" in json.dumps(first)) == (name != "mini-swe-agent")
    assert any(prompt in text for text in texts(first))


def test_a_tool_that_it_never_offers_is_an_error(run, model, suite):
    model.script = lambda request: Say("I have no tools.")
    assert statuses(run("codex", suite, "--model", "openai/m", "--tools", "apply_patch", expect=3)) == ["error"]


def test_waits_out_a_retry(run, model, suite, tmp_path):
    # The gateway itself retries a stream that breaks before its first word.
    replies = iter([Say("I will look at calc.py.", breaks="cut"), clis.edit("pi")])
    model.script = lambda request: next(replies, Say("Done."))

    assert statuses(run("pi", suite, "--model", "openai/m")) == ["passed"]
    assert b"auto_retry_start" in stored(tmp_path / "out")


def test_opencode_without_ripgrep_gets_a_caveat(run, model, suite):
    (suite / "suite.toml").write_text('mounts."/usr/bin/rg" = "nothing"\n')
    (suite / "nothing").touch()
    model.script = lambda request: Say("Done.")
    [trial] = run("opencode", suite, "--model", "openai/m")["trials"]
    assert any("no ripgrep" in caveat for caveat in trial["caveats"])
