"""Helpers for tests that use the Python API, where a real process would add nothing."""

import pytest

import proctor

from support import needs
from support.suites import write_files


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """Import it, and each test of the module starts in its own folder, with none of this machine's keys."""
    monkeypatch.chdir(tmp_path)
    for provider in ("OPENAI", "ANTHROPIC", "GEMINI", "OPENROUTER"):
        monkeypatch.delenv(f"{provider}_API_KEY", raising=False)
        monkeypatch.delenv(f"{provider}_BASE_URL", raising=False)


def refusal(act, *arguments, **settings):
    with pytest.raises(proctor.BadInput) as caught:
        act(*arguments, **settings)
    return str(caught.value)


def planned(source, **settings):
    return proctor.dry_run(source, **settings).manifest


def task_ids(source, **settings):
    return [task.id for task in planned(source, agent="noop", **settings).tasks]


def experiment(text):
    return write_files(".", {"experiment.toml": f'suite = "suite"\n{text}'}) / "experiment.toml"


def run_command(suite, command, **settings):
    needs.bubblewrap()
    return proctor.run(suite, agent="command", command=command, **settings)
