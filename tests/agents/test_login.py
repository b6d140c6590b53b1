"""The real Codex with a made-up subscription login, against a stand-in for its vendor on loopback."""

import base64
import json

import pytest

from support import clis, needs
from support.model import Fail, in_turn
from support.suites import write_files


def token(**claims):
    parts = ({"alg": "none"}, claims, "signature")
    return ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)


TOKENS = {
    "id_token": token(email="nobody@example.org"),
    "access_token": token(exp=4102444800),
    "refresh_token": "made-up-refresh-0123456789",
    "account_id": "made-up",
}
LOGIN = ("--set", "login=login", "--set", "cli_model=gpt-5.5")


@pytest.fixture
def logged_in(proctor, model, suite, tmp_path):
    needs.bubblewrap()
    auth = {"auth_mode": "chatgpt", "tokens": TOKENS, "last_refresh": "2099-01-01T00:00:00Z"}
    write_files(tmp_path / "login", {"auth.json": json.dumps(auth), "history.jsonl": "private-history"})
    vendor = {"name": "vendor", "base_url": model.url, "requires_openai_auth": True, "stream_max_retries": 0}
    config = {"model_provider": "vendor", "chatgpt_base_url": model.origin}
    config |= {f"model_providers.vendor.{key}": value for key, value in vendor.items()}
    arguments = json.dumps([f"--config={key}={json.dumps(value)}" for key, value in config.items()])
    flags = (*clis.flags("codex"), *LOGIN, "--set", "network=open", "--set", f"arguments={arguments}", "--retries", 0)
    with clis.Offline(model) as offline:
        yield lambda **options: proctor.run(suite, *flags, "--timeout", 400, prefix=offline.prefix, **options)


def test_the_login_is_used_and_never_stored(logged_in, proctor, model, tmp_path):
    model.script = in_turn(clis.shell("codex", "ls ~/.codex; tee copy < ~/.codex/auth.json"), clis.edit("codex"))

    (trial,) = logged_in()["trials"]

    assert trial["stop_reason"] == "finished"
    assert (trial["usage"], trial["cost_usd"]) == (dict(model.tokens), None)
    assert TOKENS["access_token"] in json.dumps(model.headers[-1])
    assert TOKENS["refresh_token"] in json.dumps(model.requests[-1])
    assert "history.jsonl" not in json.dumps(model.requests[-1])
    stored = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()).decode("latin-1")
    assert "[secret]" in stored
    assert not [name for name in ("id_token", "access_token", "refresh_token") if TOKENS[name] in stored]
    assert "Usage came from the CLI" in proctor("report", "out", "--markdown").stdout


def test_a_refusal_by_the_vendor_is_an_error(logged_in, model):
    model.script = lambda request: Fail(400, "the plan is used up")
    assert [trial["status"] for trial in logged_in(expect=3)["trials"]] == ["error"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ((), "chatgpt.com"),
        (("--model", "openai/m"), "leave `model` unset"),
        (("--max-trial-cost", 1), "needs the gateway"),
    ],
)
def test_refuses(proctor, suite, tmp_path, flags, said):
    write_files(tmp_path / "login", {"auth.json": "{}"})
    assert said in proctor("run", suite, *clis.flags("codex"), *LOGIN, *flags, expect=2).stderr
