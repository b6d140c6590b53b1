"""Tasks that start from a commit of a repository, as `generate --kind history` writes them."""

import json
from pathlib import Path

import pytest

import proctor

from support import needs
from support.inprocess import in_own_folder, planned, refusal  # noqa: F401
from support.repositories import Repository
from support.suites import BUGGY, write_files, write_suite

FILE_TOOLS = ("read", "ls", "replace", "write")
WITH_SHELL = ("read", "ls", "grep", "replace", "write", "bash")


@pytest.fixture
def settings(model, tmp_path):
    """Write a suite with a plain task and one from a commit, and return the settings of a scripted model."""
    needs.bubblewrap()
    repository = Repository(tmp_path / "repository")
    repository.commit("Start", {"calc.py": BUGGY})
    start = f'repository = "{repository.path}"\ncommit = "{repository.git("rev-parse", "HEAD")}"\n'
    grade = '[[grade]]\ntype = "command"\nrun = "grep -F + calc.py"\n'
    write_suite("suite")
    write_files("suite/fix", {"prompt.md": "Fix calc.py.", "task.toml": start + grade})
    return {"model": "local/m", "providers": {"local": {"base_url": model.url}}}


def test_the_builtin_agent_gets_a_shell_whichever_tasks_are_chosen(settings):
    for chosen, tools in (({}, WITH_SHELL), ({"tasks": "task-0"}, WITH_SHELL), ({"tools": "read"}, ("read",))):
        assert planned("suite", **settings, **chosen).variants[0].variant.tools == tools
    assert planned("suite/task-0", **settings).variants[0].variant.tools == FILE_TOOLS
    write_files("suite/fix", {"task.toml": "commit = [broken"})
    assert [task.id for task in planned("suite", tasks="task-0", **settings).tasks] == ["task-0"]


def test_a_run_keeps_the_tools_that_it_started_with(settings):
    new = proctor.run("suite", tasks="fix", out="new", **settings).extend(repeats=2)
    assert [(variant.settings.tools, variant.passed) for variant in new.variants] == [(WITH_SHELL, 2)]

    # Without these two keys, the manifest is that of a run from before the default changed.
    proctor.run("suite", tasks="fix", out="old", tools=",".join(FILE_TOOLS), **settings)
    manifest = json.loads(Path("old/manifest.json").read_text())
    del manifest["order"]["suite_defaults"], manifest["order"]["flags"]["tools"]
    Path("old/manifest.json").write_text(json.dumps(manifest))
    replayed = proctor.run("suite", tasks="fix", replay="old", out="replay", **settings)
    for run, trials in ((replayed, 1), (proctor.load("old").resume().extend(repeats=2), 2)):
        assert [(variant.settings.tools, variant.passed) for variant in run.variants] == [(FILE_TOOLS, trials)]


def test_a_simulated_model_points_to_the_control_that_can_run_the_task(settings):
    assert "--agent noop" in refusal(proctor.run, "suite", model="sim/perfect")
    write_files("suite/fix", {"solution/solve.sh": "sed -i s/-/+/ calc.py"})
    assert "--agent oracle" in refusal(proctor.run, "suite", model="sim/perfect")
