"""The reward that a Harbor task's verifier gives, on a real engine."""

import pytest

from proctor.suites import open_suite
from proctor.suites.harbor import HarborOptions

from support import containers
from support.containers import BUSYBOX, DEBIAN, REWARD, harbor_task, rewarding, script


def writing(json=None, text=None):
    lines = [f"echo '{json}' > /logs/verifier/reward.json"] * bool(json) + [f"echo {text} > {REWARD}"] * bool(text)
    return script("\n".join(lines))


def outcomes(proctor, *flags):
    containers.need(proctor)
    flags += ("--agent", "oracle", "--no-precheck", "--retries", 0, "--jobs", 3)
    report = proctor.run("suite", *flags, expect=None)
    return {trial["task"]: (trial["status"], trial["score"]) for trial in report["trials"]}


def test_the_two_reward_files_under_strict_grading(proctor, tmp_path):
    cases = {
        "a-word-beside": (writing('{"reward": 1}', "PASS"), ("passed", 1)),
        "a-quoted-number": (writing('{"reward": "1"}'), ("error", None)),
        "planted-by-another-name": (writing('{"mine": 1}', "0"), ("failed", 0)),
        "planted-just-above": (writing('{"reward": 1}', "0.996"), ("failed", 0.996)),
        "rounded-beside": (writing('{"reward": 0.3333}', "0.33"), ("failed", 0.3333)),
    }
    for name, (tests, _) in cases.items():
        harbor_task(tmp_path / "suite" / name, files={"tests/test.sh": tests})
    assert outcomes(proctor, "--set", "grading=strict") == {name: outcome for name, (_, outcome) in cases.items()}


def test_a_step_without_the_reward_that_another_has_counts_as_zero(proctor, tmp_path):
    files = {f"steps/{name}/instruction.md": "Go on." for name in ("one", "two")}
    files |= {"steps/one/tests/test.sh": writing('{"style": 1}'), "steps/two/tests/test.sh": writing(text="1")}
    harbor_task(tmp_path / "suite/task", 'steps = [{name = "one"}, {name = "two"}]', files)
    assert outcomes(proctor) == {"task": ("failed", 0.5)}


def test_a_separate_verifier_does_not_get_back_what_the_agent_deleted(proctor, tmp_path):
    for name, source in {"absolute": "/app", "relative": "."}.items():
        files = {
            "task.toml": f'artifacts = ["{source}"]\nverifier.environment_mode = "separate"',
            "environment/Dockerfile": f"FROM {BUSYBOX}\nWORKDIR /app\nCOPY old .\n",
            "environment/old": "",
            "solution/solve.sh": script("mv old new"),
            "tests/test.sh": rewarding("[ -e new ] && [ ! -e old ]"),
        }
        harbor_task(tmp_path / "suite" / name, files=files)
    assert outcomes(proctor) == {"absolute": ("passed", 1), "relative": ("passed", 1)}


def test_a_collect_hook_runs_as_the_images_user(proctor, tmp_path):
    files = {
        "task.toml": f'agent.user = "worker"\nenvironment.docker_image = "{DEBIAN}"\n'
        'verifier.collect = [{command = "touch /collected"}]',
        "tests/test.sh": rewarding("[ -e /collected ]"),
    }
    harbor_task(tmp_path / "suite/task", files=files)
    assert outcomes(proctor) == {"task": ("passed", 1)}


@pytest.mark.parametrize("artifact", ['"../up"', '{source = "near", service = "store"}'])
def test_an_artifact_with_no_sure_place_is_refused(tmp_path, artifact):
    harbor_task(tmp_path, f"artifacts = [{artifact}]")
    (task,) = open_suite(tmp_path, tmp_path).load(HarborOptions()).tasks
    assert "is not a valid source for an artifact" in task.problem
