"""Tasks that another package builds: every field takes effect in every sandbox, or is refused."""

import subprocess

import pytest
from pydantic import ValidationError

import proctor
from proctor.plugin import BadInput, Environment, GraderSpec, Step, Suite, Task, Tree

from support import containers, needs
from support.inprocess import in_own_folder  # noqa: F401

HEALTH = {"interval": 0.05, "timeout": 30, "start_period": 0, "start_interval": 0, "retries": 1}


def run_step(sandbox, step, agent="command", **settings):
    containers.need() if sandbox == "docker" else needs.bubblewrap()
    environment = Environment(image=containers.DEBIAN if sandbox == "docker" else None)
    suite = Suite(name="mine", format="mine", tasks=(Task(id="t", steps=(step,), environment=environment),))
    return proctor.run(suite, agent=agent, sandbox=sandbox, retries=0, **settings).trials[0]


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none", "docker"])
def test_a_steps_files_set_up_and_health_check_take_effect(tmp_path, sandbox):
    step = Step(
        prompt="Copy the note.",
        given=Tree.from_files({"note.txt": "hello\n"}, tmp_path / "given"),
        set_up={"command": "cp note.txt ready"},
        health={"command": "cp ready healthy", **HEALTH},
        graders=(GraderSpec(type="command", run="grep hello copy.txt"),),
    )
    assert run_step(sandbox, step, command="cp healthy copy.txt").status == "passed"


def test_a_set_up_is_isolated_even_if_nothing_else_starts_a_process(tmp_path):
    expected = Tree.from_files({"made": ""}, tmp_path / "expected")
    step = Step(prompt="p", set_up={"command": "touch made"}, expected=expected, graders=(GraderSpec(type="files"),))
    assert run_step("auto", step, agent="noop").sandbox == "bubblewrap"


def test_a_failed_health_check_is_an_error():
    step = Step(prompt="p", health={"command": "false", **HEALTH}, graders=(GraderSpec(type="command", run="true"),))
    assert "health check `false` failed" in run_step("bubblewrap", step, agent="noop").error


@pytest.mark.parametrize(
    "build",
    [
        lambda: Step(prompt="p", graders=(), timout=5),
        lambda: Task(id="t", steps=(), inputs=None),
        lambda: Environment(imag="x"),
        lambda: Step(prompt="p", graders=(), set_up={"command": "x", "timout": 5}),
    ],
)
def test_a_mistyped_field_is_refused(build):
    with pytest.raises(ValidationError, match="Extra inputs"):
        build()


def test_the_fields_of_the_first_release_still_work(tmp_path):
    script = {"files": [Tree.from_files({"test.sh": "true"}, tmp_path / "tests")], "path": "/tests/test.sh"}
    verifier = {"script": script, "timeout": 5, "network": "none"}
    step = Step(prompt="p", graders=(), verifier=verifier, artifacts=[{"path": "/a"}], min_rewards={"reward": 1})
    assert (step.verifier.timeout, step.artifacts[0].path, step.shares_container) == (5, "/a", True)
    task, plain = Task(id="t", steps=(step,), scoring=None), Task(id="t", steps=(Step(prompt="p", graders=()),))
    assert task.scoring is None and plain.steps[0].verifier is None
    assert len({task.content_hash(), task.given_hash(), plain.content_hash()}) == 3


def test_a_tree_from_git_has_a_commits_files_and_leaves_the_repository_alone(tmp_path):
    def git(*words):
        return subprocess.check_output(["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], cwd=repository)

    (repository := tmp_path / "repository").mkdir()
    git("init", "-q")
    (repository / "run.sh").write_bytes(b"old\r\n")
    (repository / "run.sh").chmod(0o755)
    (repository / "link").symlink_to("run.sh")
    git("add", "-A"), git("commit", "-qm", "old")
    (repository / "run.sh").write_text("new\n")
    git("commit", "-qam", "new")
    files = dict(Tree.from_git(repository, "HEAD~1", tmp_path / "old").files())
    assert {name: (blob.data, blob.kind) for name, blob in files.items()} == {
        "link": (b"run.sh", "link"),
        "run.sh": (b"old\r\n", "executable"),
    }
    assert git("status", "--porcelain") == b""
    with pytest.raises(BadInput, match="cannot check out 'nowhere'"):
        Tree.from_git(repository, "nowhere", tmp_path / "none")


@pytest.mark.parametrize("name", ["../out", "/absolute"])
def test_a_tree_from_files_stays_in_its_folder(tmp_path, name):
    with pytest.raises(BadInput, match="outside"):
        Tree.from_files({name: "x"}, tmp_path / "tree")
