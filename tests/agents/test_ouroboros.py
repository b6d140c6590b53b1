"""The adapter for Ouroboros, against a stand-in for its server."""

import json
import venv
from pathlib import Path

import pytest

from support import needs
from support.cli import statuses
from support.model import Say, call, in_turn
from support.suites import write_files

FLAGS = ("--agent", "ouroboros", "--model", "openai/m", "--retries", 0, "--set", "checkout=my clone")


def edit(old):
    return call("edit_text", path="calc.py", old_str=old, new_str="a + b")


@pytest.fixture
def checkout(proctor, model, tmp_path):
    needs.bubblewrap()
    proctor.env["PROCTOR_CACHE"] = str(tmp_path / "cache")
    script = in_turn(edit("a * b"), edit("a - b"))
    model.script = lambda request: script(request) if request.get("tools") else Say("Noted.")
    server = Path(__file__).with_name("ouroboros_server.py").read_bytes()
    files = {"server.py": server, "VERSION": "6.1.0\n", "devtools/benchmarks/answer": "42"}
    venv.create(tmp_path / "my clone/.venv", symlinks=True)
    return write_files(tmp_path / "my clone", files)


def attempt_in(out):
    (record,) = out.rglob("record.json")
    return json.loads(record.read_text())["attempts"][0]


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
def test_solves_a_task_and_its_last_call_is_counted(proctor, checkout, model, suite, tmp_path, sandbox):
    off = ("--set", "disabled_tools=apply_patch", "--set", "base_disabled_tools=run_command")
    report = proctor.run(suite, *FLAGS, "--sandbox", sandbox, *off)
    assert statuses(report) == ["passed"]
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["edit_text"]
    assert model.requests[-1]["messages"][0]["content"] == "Reflect."
    attempt = attempt_in(tmp_path / "out")
    assert attempt["spend"]["usage"] == model.tokens
    (tool,) = attempt["steps"][0]["tools"]
    assert (tool["kind"], tool["calls"], tool["errors"]) == ("edit", 2, 1)
    assert '"6.1.0"' in (tmp_path / "out/manifest.json").read_text()
    assert not (checkout / "written-at-start").exists()


@pytest.mark.parametrize(("ending", "said"), [("failed", "ended as failed"), ("exit", "exited with 3")])
def test_work_is_graded_however_its_task_ends(proctor, checkout, suite, tmp_path, ending, said):
    assert statuses(proctor.run(suite, *FLAGS, "--set", f'variables={{ENDING="{ending}"}}')) == ["passed"]
    stop = attempt_in(tmp_path / "out")["steps"][0]["stop"]
    assert stop["reason"] == "crashed"
    assert said in stop["detail"]


def test_a_server_that_does_not_start_is_an_error(proctor, checkout, suite, tmp_path):
    (checkout / "server.py").write_text("raise SystemExit('a library is missing')")
    assert statuses(proctor.run(suite, *FLAGS, expect=None)) == ["error"]
    assert "a library is missing" in json.dumps(attempt_in(tmp_path / "out"))


def test_a_timeout_before_any_call_is_an_error_and_not_the_models_failure(proctor, checkout, suite, tmp_path):
    report = proctor.run(suite, *FLAGS, "--set", 'variables={ENDING="hang"}', "--timeout", 1, expect=3)
    assert statuses(report) == ["error"]
    assert "had not called the model" in json.dumps(attempt_in(tmp_path / "out"))


@pytest.mark.parametrize(
    ("setting", "said"),
    [("checkout=suite", "no server.py"), ("python=gone", "uv sync"), ('disabled_tools=["edit_txt"]', "edit_text")],
)
def test_refuses(proctor, checkout, suite, setting, said):
    flags = FLAGS[:-2] if setting.startswith("checkout") else FLAGS
    assert said in proctor("run", suite, *flags, "--set", setting, expect=2).stderr
