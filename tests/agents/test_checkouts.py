"""Any agent from a dirty checkout: its executable, variables, mounts and profile."""

import json

import pytest

from support import needs
from support.agents import client
from support.cli import statuses
from support.model import Say, call
from support.suites import write_files, write_suite

AGENT = "#!/usr/bin/env python3\nimport os, fix\nfix.apply(os.environ['SIGN'])\n"
LIBRARY = (
    "def apply(sign):\n    text = open('calc.py').read()\n    open('calc.py', 'w').write(text.replace('-', sign))\n"
)
EXPERIMENT = """
suite = "suite"
agent = "command"
executable = "my agent/main.py"
mounts = ["my agent"]
variables = { SIGN = "+" }
"""


@pytest.fixture
def checkout(proctor, tmp_path, suite):
    needs.bubblewrap()
    proctor.env["PROCTOR_CACHE"] = str(tmp_path / "cache")
    write_files(tmp_path, {"experiment.toml": EXPERIMENT})
    return write_files(tmp_path / "my agent", {"main.py": AGENT, "fix.py": LIBRARY, ".env": "KEY=private"})


def facts(out):
    return json.loads((out / "manifest.json").read_text())["variants"][0]["variant"]["facts"]


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
def test_runs_from_a_checkout(proctor, checkout, sandbox):
    assert statuses(proctor.run("experiment.toml", "--sandbox", sandbox)) == ["passed"]


def test_edits_during_a_run_change_nothing_and_stop_a_resume(proctor, checkout, model, tmp_path):
    def spoil(request):
        (checkout / "fix.py").write_text("raise SystemExit(1)")
        return Say("Done.")

    model.script = spoil
    line = f"{client('ask()')} && agent"
    report = proctor.run("experiment.toml", "--command", line, "--model", "openai/m", "--repeats", 2, "--jobs", 1)
    assert statuses(report) == ["passed", "passed"]
    assert "my agent was" in proctor("resume", "out", expect=2).stderr
    assert statuses(proctor.run("experiment.toml", out="second")) == ["failed"]
    assert facts(tmp_path / "out") != facts(tmp_path / "second")


def test_a_mount_is_read_only_and_holds_no_keys_or_runs(proctor, checkout):
    proctor.run("experiment.toml", out=checkout / "earlier")
    line = '! touch /opt/a/new && [ "$(ls -A /opt/a | xargs)" = "fix.py main.py" ] && agent'
    mount = 'mounts=[{source="my agent", target="/opt/a"}]'
    assert statuses(proctor.run("experiment.toml", "--command", line, "--set", mount)) == ["passed"]


def test_a_suite_in_the_checkout_must_be_excluded(proctor, checkout):
    suite = write_suite(checkout / "bench")
    flags = ("--agent", "command", "--command", "! ls /opt/a/bench && sed -i s/-/+/ calc.py", "--set")
    refused = proctor("run", suite, *flags, 'mounts=[{source="my agent", target="/opt/a"}]', expect=2)
    assert "bench/task-0/expected" in refused.stderr
    report = proctor.run(suite, *flags, 'mounts=[{source="my agent", target="/opt/a", exclude=["bench"]}]')
    assert statuses(report) == ["passed"]


def test_a_profile_says_what_its_tools_do(proctor, checkout, model, tmp_path):
    model.script = lambda request: call("mend", path="calc.py")
    profile = 'profile={tools={mend={kind="edit"}}}'
    proctor.run("experiment.toml", "--command", client("ask()"), "--model", "openai/m", "--set", profile)
    (record,) = (tmp_path / "out").rglob("record.json")
    (tool,) = json.loads(record.read_text())["attempts"][0]["steps"][0]["tools"]
    assert (tool["name"], tool["kind"]) == ("mend", "edit")


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("executable=gone", "is not a file"),
        ("executable=my agent/fix.py", "#! line"),
        ('mounts=["gone"]', "does not exist"),
        ('mounts=["~"]', "home folder"),
        ('mounts=[{source="my agent", target="opt"}]', "absolute path"),
        ('variables={"A=B"="c"}', "variables"),
    ],
)
def test_refuses(proctor, checkout, setting, said):
    assert said in proctor("run", "experiment.toml", "--set", setting, expect=2).stderr
