"""What is scrubbed from a run's directory, and what must not be."""

import subprocess

import pytest

import proctor

from support import needs
from support.inprocess import experiment, in_own_folder, refusal  # noqa: F401
from support.model import FIX, KEY, Say, in_turn

pytestmark = pytest.mark.usefixtures("suite")


def stored(run):
    return b"".join(path.read_bytes() for path in run.path.rglob("*") if path.is_file())


@pytest.mark.parametrize("key", ["EMPTY", "lm-studio", "not-needed", "my-own-local-server"])
def test_a_stand_in_for_a_key_is_kept(model, monkeypatch, key):
    monkeypatch.setenv("LOCAL_KEY", key)
    model.script = in_turn(FIX, Say(f"It says {key}."))
    name = "lm-studio/my-own-local-server"
    provider = f'[providers.lm-studio]\nbase_url = "{model.url}"\napi_key_env = "LOCAL_KEY"'
    run = proctor.run(experiment(f'model = "{name}"\n{provider}')).resume()
    assert [(row.variant, row.status, row.reply) for row in run.trials] == [
        (f"builtin {name}", "passed", f"It says {key}.")
    ]
    assert b"[secret]" not in stored(run)


def test_a_key_is_kept_out_of_binary_changes_and_a_run_that_was_given_it_does_not_resume(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    run = proctor.run("suite", agent="command", command=rf"printf '\0%s' {KEY} | tee found", sandbox="none")
    assert KEY.encode() not in stored(run)
    subprocess.run([needs.program("git"), "apply"], input=run.patch("task-0", "command"), check=True)
    assert (tmp_path / "found").read_bytes() == b"\0[secret]"
    assert "its setting 'command' held a key" in refusal(run.resume)
