"""When `workers = "auto"` starts a worker, and what it gives one."""

import pytest

from proctor.core.task import GraderSpec, Step, Task
from proctor.core.variant import Variant
from proctor.runner.workers.local.automatic import Backlog, Demand, has_plugins
from proctor.trial.spec import TrialSpec


@pytest.mark.parametrize(
    ("cpu_seconds", "begun", "left", "is_high"),
    [(0.9, 200, 5000, True), (0.9, 200, 800, False), (0.4, 80, 5000, False), (1.0, 0, 5000, False)],
)
def test_a_worker_needs_a_busy_driver_and_enough_trials_left(cpu_seconds, begun, left, is_high):
    assert Demand().is_high(seconds=1, cpu_seconds=cpu_seconds, begun=begun, left=Backlog(left)) == is_high


def test_a_session_of_unknown_length_must_stay_busy():
    demand, shares = Demand(), [0.9] * 4 + [0.1] + [0.9] * 5
    found = [
        demand.is_high(seconds=1, cpu_seconds=share, begun=100, left=Backlog(0, may_grow=True)) for share in shares
    ]
    assert found == [False] * 9 + [True]


def test_other_packages_code_is_recognised():
    class HostTask(Task):
        pass

    class HostStep(Step):
        pass

    def spec(kind=Task, step=Step, grader="files", agent="builtin", **options):
        task = kind(id="t", steps=(step(prompt="", graders=(GraderSpec(type=grader),)),))
        variant = Variant(name="v", agent=agent, options=options)
        return TrialSpec(
            run_id="r", task=task, variant=variant, repeat=0, seed=0, sandbox=None, hidden=(), providers={}
        )

    assert not has_plugins(spec()) and has_plugins(spec(step=HostStep))
    assert all(map(has_plugins, [spec(HostTask), spec(grader="own"), spec(agent="own"), spec(tool_files=["t.py"])]))


def test_calls_that_wait_in_a_session_earn_a_worker_at_once():
    assert Demand().is_high(seconds=1, cpu_seconds=0.9, begun=100, left=Backlog(500, may_grow=True))
    assert not Demand().is_high(seconds=1, cpu_seconds=0.9, begun=100, left=Backlog(400, may_grow=True))
