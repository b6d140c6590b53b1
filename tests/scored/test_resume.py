"""Scored trials that are killed, given more time, or started afresh."""

import json
import os
import threading
from types import SimpleNamespace

import pytest

from proctor.core.variant import Variant
from proctor.runner.resume import persistent_folder
from proctor.scored.state import PersistentState

from support import clis, containers, needs
from support.cli import wait_until
from support.model import Say
from support.scoring import agent, kept, package, python, said, scores
from support.suites import write_suite

MODELS = {
    "builtin": "openai/m",
    "claude-code": "anthropic/claude-sonnet-4-6",
    "codex": "openai/gpt-5.5",
    "gemini-cli": "gemini/gemini-2.5-pro",
}


@pytest.fixture(autouse=True)
def out(tmp_path):
    needs.bubblewrap()
    package(tmp_path / "suite" / "t")
    return tmp_path / "out"


@pytest.mark.parametrize("name", MODELS)
def test_a_killed_trial_goes_on_with_its_conversation_submissions_and_time(name, proctor, model, out):
    if name in ("codex", "gemini-cli") and not os.environ.get("PROCTOR_ALL_AGENTS"):
        pytest.skip("PROCTOR_ALL_AGENTS=1 runs this agent")
    flags = ["--model", MODELS[name], "--skip-judge", "--timeout", "10m"]
    flags += [] if name == "builtin" else clis.flags(name)
    if name == "claude-code":
        containers.need(proctor)
        flags += ["--set", f"base_image={containers.DEBIAN}"]
    waiting, killed, resumed = threading.Event(), threading.Event(), []
    ticking = "(while :; do echo >>ticks; sleep 0.1; done) >/dev/null 2>&1 &"

    def script(request):
        text = json.dumps(request["messages"])
        if not request.get("tools") or "step-three" in text:
            return Say("Done.")
        if "You were interrupted" in text:
            resumed.append(text)
            return clis.shell(name, python("say('resumed', clock()); say('third', submit(110))") + " # step-three")
        if "step-one" not in text:
            return clis.shell(name, f"{python('submit(90)')}; {ticking} # step-one")
        if "step-two" not in text:
            return clis.shell(name, python("submit(130); say('last', clock())") + " # step-two")
        waiting.set()
        killed.wait()
        return Say("Too late.")

    model.script = script
    with clis.Offline(model) as offline:
        with proctor.start("run", "suite", "--out", out, *flags, prefix=offline.prefix) as process:
            wait_until(lambda: waiting.is_set() or process.poll() is not None)
            assert waiting.is_set(), process.communicate()
            clock = kept(out) / "clock.json"
            wait_until(lambda: json.loads(clock.read_text())["elapsed"] > said(out)["last"]["elapsed_seconds"] + 1)
            process.kill()
        killed.set()
        used = json.loads(clock.read_text())["elapsed"]
        ticks, sizes = kept(out) / "workspace/ticks", []
        # Nothing of the agent's works on while the clock stands.
        wait_until(lambda: sizes.append(ticks.stat().st_size) or (len(sizes) > 50 and sizes[-1] == sizes[-50]), 30)
        proctor("resume", out, prefix=offline.prefix)
    (trial,) = proctor.report()["trials"]
    assert "step-one" in resumed[0]
    assert (trial["status"], trial["score"], scores(trial)) == ("passed", 0.3, [-0.1, 0.3, 0.1])
    assert (said(out)["third"]["attempt"], said(out)["third"]["best_attempt"]) == (3, 2)
    events = [json.loads(line) for line in (kept(out).parent / "attempt-2/journal.jsonl").read_text().splitlines()]
    (began,) = (event["data"] for event in events if event.get("topic") == "resumed")
    assert began == {"elapsed_seconds": used, "remaining_seconds": 600 - used}
    assert used < said(out)["resumed"]["elapsed_seconds"] < trial["seconds"] + 0.1
    calls = [event for event in events if event["event"] == "ended" and event["reply"] is not None]
    assert len({event["call"] for event in calls}) == len(calls) == len(model.requests) - 1
    assert trial["usage"]["output"] == sum(event["spend"]["usage"]["output"] for event in calls)
    assert name != "claude-code" or not containers.leftovers(out)


def test_chosen_tasks_get_more_time_or_start_afresh_and_every_request_is_checked_first(proctor, out, tmp_path):
    package(tmp_path / "suite" / "u")
    code = """
earlier = ask('/best_score?eval_token=' + TOKEN)['total_attempts']
say(f'token{earlier}', TOKEN); submit(90 + 30 * earlier); time.sleep(600 * (not earlier))"""
    proctor.run("suite", *agent(code), "--skip-judge", "--timeout", 3)
    token, before = said(out, "u")["token0"], sorted(out.rglob("*"))
    refusal = proctor("resume", out, "--task", "*", "--afresh", "u", expect=2).stderr
    assert "u is to go on and also to start afresh" in refusal and "leave it no time" in refusal
    assert "'v'" in proctor("resume", out, "--afresh", "u", "--task", "v", expect=2).stderr
    assert sorted(out.rglob("*")) == before

    proctor("resume", out, "--task", "t", "--timeout", "1m")
    proctor("resume", out, "--afresh", "u")
    report = proctor.report()
    t, u = report["trials"]
    assert (t["status"], scores(t), t["facts"]["time_limit"], t["seconds"] > 3) == ("passed", [-0.1, 0.2], 60, True)
    assert (u["status"], scores(u), u["attempts"], u["facts"]["time_limit"]) == ("failed", [-0.1], 1, 3)
    assert said(out)["token0"] == said(out)["token1"] and said(out, "u")["token0"] != token
    assert token in next(out.glob("archive/*/u/*/0/kept/workspace/said.jsonl")).read_text()
    assert all(words in " ".join(report["notes"]) for words in ("afresh", "had ended: t", "1 task to 60 s"))

    proctor("export", out, "--format", "naturebench", "--out", "entry")
    sheet = " ".join((tmp_path / "entry/submission.yaml").read_text().split())
    assert "Started afresh: u." in sheet and "had ended: t." in sheet

    (kept(out) / "clock.json").unlink()
    assert "has lost its workspace or its clock" in proctor("resume", out, "--task", "t", expect=2).stderr


def test_a_resumed_takeover_stays_the_teachers_and_each_call_is_paid_once(proctor, model, out, tmp_path):
    (tmp_path / "suite/case_metadata.csv").write_text("case_id,domain\nt,Biolgy\n")
    model.script = lambda _: Say("Done.")
    flags = "--model", "openai/m", "--teacher", "openai/t", "--set", "prefix_limit=0", "--skip-judge"
    (first,) = proctor.run("suite", *flags, "--set", "triggers=no_change")["trials"]
    (tmp_path / "suite/case_metadata.csv").write_text("case_id,domain\nt,Biology\n")
    proctor("resume", out, "--task", "t")
    (trial,) = proctor.report()["trials"]
    assert ["takeover trial was resumed" in " ".join(row["caveats"]) for row in (first, trial)] == [False, True]
    assert [request["model"] for request in model.requests] == ["m", "t", "t"]
    before, after = (row["facts"]["takeover"] for row in (first, trial))
    assert (after["handoff"], after["student"], after["teacher"]["calls"]) == (before["handoff"], before["student"], 2)
    assert trial["usage"]["output"] == model.tokens["output"]


def test_a_key_among_the_agents_variables_keeps_its_workspace_out_of_the_run_directory(tmp_path):
    directory = SimpleNamespace(path=tmp_path, manifest=SimpleNamespace(id="r"), trial_folder=lambda _: tmp_path / "t")
    for name, is_inside in (("HF_TOKEN", False), ("OPENAI_API_KEY", False), ("MAX_TOKENS", True)):
        variant = Variant(name="v", agent="command", options={"variables": {name: "x"}})
        assert persistent_folder(directory, "run", variant, None).is_relative_to(tmp_path / "t") == is_inside


def test_a_conversation_in_a_closed_folder_is_still_found(tmp_path):
    folders = PersistentState(tmp_path / "kept")
    folders.make()
    (project := folders.session / "project").mkdir()
    assert not folders.has_session
    (project / "s.jsonl").write_text("{}")
    project.chmod(0)
    assert folders.has_session
    project.chmod(0o700)


def test_a_damaged_journal_makes_only_its_own_trial_an_error(proctor, out, tmp_path):
    package(tmp_path / "suite/u")
    proctor.run("suite", *agent("submit(120)"), "--skip-judge")
    journal = kept(out).parent / "attempt-1/journal.jsonl"
    journal.write_text("garbage\n" + journal.read_text())
    proctor("resume", "out", "--task", "*", expect=3)
    t, u = proctor.report()["trials"]
    assert (t["status"], t["attempts"], u["status"], u["attempts"]) == ("error", 1, "passed", 2)
    assert "journal.jsonl is damaged: line 1" in t["error"]


def test_only_a_scored_task_takes_more_time(proctor, tmp_path):
    proctor.run(write_suite(tmp_path / "plain"), "--agent", "noop")
    assert "only a scored task's time" in proctor("resume", "out", "--timeout", "1h", expect=2).stderr
    assert "cannot start afresh" in proctor("resume", "out", "--afresh", "*", expect=2).stderr


def test_a_login_never_reaches_the_run_directory(proctor, out, tmp_path):
    secret = "refresh-token-0123456789abcdef"
    (tmp_path / "login").mkdir()
    (tmp_path / "login/auth.json").write_text(json.dumps({"tokens": {"refresh": secret}}))
    codex = tmp_path / "codex"
    codex.write_text(
        "#!/bin/sh\ncat >/dev/null\n"
        "for f in run.py output/copy ~/.codex/sessions/s; do cp ~/.codex/auth.json $f; done\n"
        f"{python('submit(120)')}\necho '{json.dumps({'type': 'turn.completed'})}'\n"
    )
    settings = f"login={tmp_path / 'login'}", "cli_model=gpt-5.5", f"executable={codex}"
    flags = "--agent", "codex", "--skip-judge", "--network", "vendor.invalid", *(f"--set={s}" for s in settings)
    (trial,) = proctor.run("suite", *flags, env={"PROCTOR_CACHE": str(tmp_path / "cache")})["trials"]
    assert trial["score"] == 0.2 and secret in next(tmp_path.glob("cache/kept/**/session/s")).read_text()
    assert not any(secret.encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())
