"""Which CLI a variant gets, and what `proctor agents` and `proctor doctor` say of it. The CLIs are stand-ins."""

import json
import shutil

import pytest

from proctor.agents.installs import Platform

from support import needs
from support.agents import SOLVE
from support.cli import statuses
from support.model import KEY
from support.suites import write_files

_CALL = """
import json, os, urllib.request
body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
urllib.request.urlopen(urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json.dumps(body).encode(), headers))
"""  # noqa: E501


def stand_in(path, version, then=f"python3 -c '{_CALL}' && {SOLVE}"):
    write_files(path.parent, {path.name: f'#!/bin/sh\n[ "$1" = --version ] && echo "{version} (x)" && exit\n{then}\n'})
    path.chmod(0o755)


@pytest.fixture(autouse=True)
def bare_machine(proctor, tmp_path):
    """With none of this machine's own agents on PATH."""
    needs.bubblewrap()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bwrap").symlink_to(shutil.which("bwrap"))
    proctor.env |= {"PATH": str(tmp_path / "bin"), "PROCTOR_CACHE": str(tmp_path / "cache")}


def cached(tmp_path, version):
    folder = tmp_path / "cache/agents/claude-code" / version / str(Platform.of(container=False))
    return folder / "node_modules/@anthropic-ai/claude-code-any/claude"


def versions(tmp_path):
    return [p["variant"]["facts"] for p in json.loads((tmp_path / "out/manifest.json").read_text())["variants"]]


def test_takes_the_one_on_path(proctor, model, suite, tmp_path):
    stand_in(tmp_path / "bin/claude", "1.2.3")
    assert statuses(proctor.run(suite, "--agent", "claude-code", "--model", "openai/m")) == ["passed"]
    assert versions(tmp_path) == [{"source": "PATH", "version": "1.2.3"}]


def test_compares_two_versions(proctor, model, suite, tmp_path):
    stand_in(cached(tmp_path, "1.9.0"), "1.9.0", then=f"python3 -c '{_CALL}'")
    stand_in(cached(tmp_path, "1.10.0"), "1.10.0")
    tables = '[[variants]]\nname = "old"\nagent_version = "1.9.0"\n[[variants]]\nname = "newest"\n'
    write_files(tmp_path, {"e.toml": f'suite = "suite"\nagent = "claude-code"\nmodel = "openai/m"\n{tables}'})
    report = proctor.run("e.toml")
    assert {trial["variant"]: trial["status"] for trial in report["trials"]} == {"old": "failed", "newest": "passed"}
    assert [facts["version"] for facts in versions(tmp_path)] == ["1.9.0", "1.10.0"]
    assert "1.9.0" in proctor("agents").stdout


def test_a_cli_that_never_calls_the_model_is_an_error(proctor, model, suite, tmp_path):
    stand_in(tmp_path / "bin/claude", "1.2.3", then="echo unknown flag >&2; exit 1")
    result = proctor("run", suite, "--out", "out", "--agent", "claude-code", "--model", "openai/m", expect=3)
    assert statuses(proctor.report()) == ["error"]
    assert "unknown flag" in result.stderr


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ((), "proctor agents install claude-code`"),
        (("--set", "agent_version=9.9.9"), "proctor agents install claude-code@9.9.9"),
        (("--tools", "read,Edit"), "'Read'"),
    ],
)
def test_refuses_a_run(proctor, suite, flags, said):
    assert said in proctor("run", suite, "--agent", "claude-code", "--model", "sim/perfect", *flags, expect=2).stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["codx"], "codex"),
        (["pi@latest"], "exact version"),
        (["pi@../../x"], "exact version"),
        (["pi", "--platform", "plan9"], "linux/arm64"),
        (["pi"], "npm is not on PATH"),
    ],
)
def test_refuses_an_install(proctor, arguments, said):
    assert said in proctor("agents", "install", *arguments, expect=2).stderr


def test_doctor_names_each_mend_and_no_key(proctor, tmp_path):
    stand_in(tmp_path / "bin/claude", "1.2.3")
    said = proctor("doctor", env={"OPENAI_API_KEY": KEY}).stdout
    for part in ("1.2.3, on PATH", "agents install codex", "install prettier", "Export ANTHROPIC_API_KEY", "is set"):
        assert part in said
    assert KEY not in said
    (tmp_path / "bin/claude").write_text("#!/bin/sh\necho no libc >&2; exit 1\n")
    assert "no libc" in proctor("doctor", expect=1).stdout
