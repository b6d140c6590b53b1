"""The whole pipeline, once through."""

from support import needs
from support.cli import statuses


def test_the_built_in_agent_solves_a_task_over_http(proctor, model, suite):
    report = proctor.run(suite, "--model", "openai/m")
    assert statuses(report) == ["passed"]
    assert report["trials"][0]["usage"] == model.tokens
    assert report["trials"][0]["cost_usd"] is None


def test_a_command_agent_solves_a_task_in_bubblewrap(proctor, suite):
    needs.bubblewrap()
    report = proctor.run(suite, "--agent", "command", "--command", "sed -i s/-/+/ calc.py")
    assert statuses(report) == ["passed"]
    assert report["trials"][0]["sandbox"] == "bubblewrap"
    assert report["trials"][0]["usage"] is None
