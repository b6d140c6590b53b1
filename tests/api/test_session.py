"""`Session` and `load_suite`: trials that are added one by one make an ordinary run."""

import asyncio
import gc
import json
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest

import proctor
from proctor.plugin import GraderSpec, Step, Suite, Task, Tree

from support import containers, needs
from support.cli import wait_until
from support.inprocess import in_own_folder, refusal  # noqa: F401
from support.model import FIX, Fail, Say, ScriptedModel, in_turn
from support.suites import BUGGY, FIXED, write_files, write_suite

PRICED = {"model": "openai/m", "price": {"input": 1000, "output": 1000}}


@pytest.fixture
def served(monkeypatch):
    with ScriptedModel() as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        yield model


def in_session(use, **settings):
    async def main():
        async with proctor.Session(**{"out": "run"} | settings) as session:
            return await use(session)

    return asyncio.run(main())


def keys_of(rows):
    return [(row.task, row.variant, row.repeat, row.status) for row in rows]


def test_each_call_returns_the_row_that_the_report_has(served):
    a, b, _ = proctor.load_suite(write_suite("suite", 3)).tasks

    async def use(session):
        calls = [(a, {"model": "openai/m"}), (a, {"model": "openai/m"}), (b, {"model": "openai/m"})]
        calls.append((a, {"agent": "noop", "name": "idle"}))
        return await asyncio.gather(*(session.trial(task, **settings) for task, settings in calls))

    rows = in_session(use)
    assert keys_of(rows) == [
        ("task-0", "builtin openai/m", 0, "passed"),
        ("task-0", "builtin openai/m", 1, "passed"),
        ("task-1", "builtin openai/m", 0, "passed"),
        ("task-0", "idle", 0, "failed"),
    ]
    run = proctor.load("run")
    assert {row.key: row for row in run.trials} == {row.key: row for row in rows}
    assert run.report.complete and [variant.planned for variant in run.variants] == [3, 1]
    assert sum(row.usage.output for row in rows) == served.tokens["output"]
    assert not Path("run/additions.jsonl").exists()
    assert [task["id"] for task in json.loads(Path("run/manifest.json").read_bytes())["tasks"]] == ["task-0", "task-1"]


def test_other_settings_never_share_a_variant(served):
    (task,) = proctor.load_suite(write_suite("suite")).tasks

    async def use(session):
        rows = [await session.trial(task, model="openai/m", temperature=t) for t in (0, 1, 0, 1)]
        await session.trial(task, agent="noop", name="x")
        with pytest.raises(proctor.BadInput, match="variant called 'x', with other settings"):
            await session.trial(task, agent="oracle", name="x")
        return rows

    names = ["builtin openai/m", "builtin openai/m #2"]
    assert [(row.variant, row.repeat) for row in in_session(use)] == [(name, n) for n in (0, 1) for name in names]
    assert [variant.settings.model.temperature for variant in proctor.load("run").variants[:2]] == [0, 1]
    assert proctor.load("run").resume().report.complete


def test_suites_and_trials_share_one_run():
    suite = proctor.load_suite(write_suite("suite", 3), exclude="task-2")

    async def use(session):
        first = await session.run(suite, agent=["oracle", "noop"])
        await session.trial(suite.tasks[0], agent="oracle", name="oracle")
        return first, await session.run("suite", agent=["oracle", "noop"], tasks="task-[12]")

    first, second = in_session(use)
    assert (first.report.planned, second.report.planned, second.report.passed) == (4, 9, 5)
    assert [row.repeat for row in second.trials if row.variant == "oracle"] == [0, 1, 0, 1, 0]
    write_files("suite", {"task-1/expected/calc.py": "other\n"})
    assert proctor.load("run").regrade().report.passed == 3


def test_a_name_keeps_the_settings_in_a_variants_table():
    (task,) = proctor.load_suite(write_suite("suite")).tasks
    row = in_session(lambda session: session.trial(task, name="mine"), variants=[{"agent": "oracle"}])
    assert (row.variant, row.status) == ("mine", "passed")


def test_a_renamed_variant_does_not_take_the_name_of_another_in_its_call():
    async def use(session):
        await session.run(write_suite("suite"), agent="noop")
        variants = [{"agent": "noop", "timeout": 5}, {"agent": "oracle", "name": "noop #2"}]
        return await session.run("suite", variants=variants)

    rates = {variant.name: variant.pass_rate for variant in in_session(use).variants}
    assert rates == {"noop": 0, "noop #2": 1, "noop #3": 0}


def test_a_variant_that_the_filters_left_no_task_does_not_block_resume():
    async def use(session):
        await session.run(write_suite("suite", 2), agent="noop")
        variants = [{"name": "a", "agent": "oracle"}, {"name": "b", "agent": "noop", "tasks": ["task-1"]}]
        return await session.run("suite", tasks="task-0", variants=variants)

    assert in_session(use).resume().report.planned == 3


def test_a_session_that_later_needs_containers_can_be_regraded():
    containers.need(), needs.bubblewrap()

    async def use(session):
        await session.run(write_suite("suite"), agent="command", command="sed -i s/-/+/ calc.py")
        await session.run(containers.harbor_task(Path("harbor")), agent="oracle")
        return await session.run("suite", agent="command", command="sed -i s/-/+/ calc.py")

    run = in_session(use).regrade()
    assert (run.manifest.sandbox, run.report.passed) == ("docker", 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent": ["noop", "oracle"]}, "more than one trial"),
        ({"agent": "noop", "repeats": 2}, "more than one trial"),
        ({"agent": "noop", "jobs": 1}, "'jobs' is the same for a whole session"),
        ({"agent": "noop", "max_cost": 1}, "'max_cost' is the same for a whole session"),
        ({"agent": "noop", "require_clean": True}, "'require_clean' is the same for a whole session"),
        ({"agent": "noop", "format": "harbor"}, "Give it to `load_suite`"),
        ({"agent": "noop", "timout": 1}, "Did you mean 'timeout'"),
    ],
)
def test_a_bad_call_is_refused_and_the_session_goes_on(settings, message):
    (task,) = proctor.load_suite(write_suite("suite")).tasks

    async def use(session):
        await session.trial(task, agent="oracle")
        with pytest.raises(proctor.BadInput, match=message):
            await session.trial(task, **settings)
        await session.trial(task, agent="oracle")

    in_session(use, jobs=2)
    assert [row.status for row in proctor.load("run").trials] == ["passed", "passed"]


def test_two_different_tasks_cannot_have_one_id():
    (one,), (other,) = (proctor.load_suite(write_suite(n, files={"prompt.md": n})).tasks for n in ("one", "other"))

    async def use(session):
        await session.trial(one, agent="noop")
        await session.trial(other, agent="noop")

    assert "another task called 'task-0'" in refusal(in_session, use)


def test_jobs_limit_all_calls_together(served):
    lock, counts = threading.Lock(), {"now": 0, "most": 0}
    three = threading.Barrier(3, timeout=60)

    def script(request):
        with lock:
            counts["now"] += 1
            counts["most"] = max(counts.values())
        three.wait()
        with lock:
            counts["now"] -= 1
        return Say("Done.")

    served.script = script
    tasks = proctor.load_suite(write_suite("suite", 9)).tasks
    in_session(lambda session: asyncio.gather(*(session.trial(task, model="openai/m") for task in tasks)), jobs=3)
    assert counts["most"] == 3


def test_the_budget_covers_all_calls_and_resume_finishes_the_rest(served):
    tasks = proctor.load_suite(write_suite("suite", 20)).tasks

    async def use(session):
        for task in tasks:
            await session.trial(task, **PRICED)

    with pytest.raises(proctor.RunStopped, match="cost cap"):
        in_session(use, max_cost=1)
    run = proctor.load("run")
    assert 0.5 < run.variants[0].cost_usd <= 1 and 0 < run.report.passed < 20
    assert run.resume(max_cost=100).report.passed == run.report.planned


def test_trials_asked_for_after_the_cap_stay_pending(served):
    tasks = proctor.load_suite(write_suite("suite", 3)).tasks

    async def use(session):
        await session.trial(tasks[0], **PRICED)
        return await asyncio.gather(*(session.trial(task, **PRICED) for task in tasks[1:]), return_exceptions=True)

    served.script = lambda request: Say("No.")
    assert all(isinstance(error, proctor.RunStopped) for error in in_session(use, max_cost=0.001))
    assert [row.status for row in proctor.load("run").trials] == ["failed", "pending", "pending"]


def test_an_outage_is_a_row_and_a_bad_key_is_raised(served):
    (task,) = proctor.load_suite(write_suite("suite")).tasks

    async def use(session):
        served.script = lambda request: Fail(502)
        assert (await session.trial(task, model="openai/m")).status == "error"
        served.script = lambda request: Fail(401)
        await session.trial(task, model="openai/m")

    with pytest.raises(proctor.RunStopped):
        in_session(use, retries=0, providers={"openai": {"http_retries": 0}})
    served.script = in_turn(FIX)
    assert [row.status for row in proctor.load("run").resume().trials] == ["passed", "passed"]


def test_an_error_in_the_block_cancels_its_trials(served):
    asked, release = threading.Event(), threading.Event()
    served.script = lambda request: (asked.set(), release.wait(60), Say("Late."))[-1]
    (task,) = proctor.load_suite(write_suite("suite")).tasks

    async def use(session):
        call = asyncio.ensure_future(session.trial(task, model="openai/m"))
        await asyncio.to_thread(asked.wait)
        raise KeyError(call)

    with pytest.raises(KeyError) as caught:
        in_session(use)
    release.set()
    assert caught.value.args[0].cancelled()
    served.script = in_turn(FIX)
    assert keys_of(proctor.load("run").resume().trials) == [("task-0", "builtin openai/m", 0, "passed")]


def test_a_killed_session_is_resumed_by_the_command(proctor, model):
    write_suite("suite", 3)
    release, fix = threading.Event(), in_turn(FIX)
    model.script = lambda request: (len(model.requests) > 4 and release.wait(60), fix(request))[-1]
    program = """if True:
        import asyncio, proctor
        async def main():
            async with proctor.Session(out="out") as session:
                for task in proctor.load_suite("suite").tasks:
                    await session.trial(task, model="openai/m")
        asyncio.run(main())
    """
    with subprocess.Popen([sys.executable, "-c", program], env=proctor.env) as process:
        wait_until(lambda: len(model.requests) > 4)
        process.send_signal(signal.SIGKILL)
    release.set()
    with open("out/additions.jsonl", "ab") as additions:
        additions.write(b'{"segment":0,"tri')
    assert [row["status"] for row in proctor.report()["trials"]] == ["passed", "passed", "pending"]
    proctor("resume", "out")
    assert [row["attempts"] for row in proctor.report()["trials"]] == [1, 1, 2]
    assert proctor.report()["passed"] == 3


def test_a_loaded_task_keeps_its_formats_defaults_and_its_unpacked_files():
    write_suite("suite", files={"metadata.json": '{"mutation_type": "swap"}'})
    with tarfile.open("suite.tar.gz", "w:gz") as archive:
        archive.add("suite")
    shutil.rmtree("suite")
    tasks = list(proctor.load_suite("suite.tar.gz").tasks)
    assert in_session(lambda session: session.trial(tasks[0], model="sim/perfect")).status == "passed"
    assert proctor.load("run").variants[0].settings.tools == ("read", "replace", "write", "ls")
    unpacked = tasks.pop().input.root
    gc.collect()
    assert not unpacked.exists()


def test_tasks_built_in_python_run_and_are_given_again_to_regrade(tmp_path):
    def suite(answer, name):
        start = Tree.from_files({"calc.py": BUGGY}, tmp_path / name / "input")
        expected = Tree.from_files({"calc.py": answer}, tmp_path / name / "expected")
        step = Step(prompt="Fix it.", graders=(GraderSpec(type="files"),), expected=expected)
        return Suite(name="mine", format="mine", tasks=(Task(id="t", steps=(step,), input=start),))

    run = proctor.run(suite(FIXED, "first"), agent="oracle", out="run")
    assert run.report.passed == 1 and "built in Python" in refusal(run.regrade)
    assert run.regrade(suite=suite("other", "second")).report.failed == 1


def test_a_session_checks_each_new_task_before_it_pays(served):
    write_suite("suite", 2)
    write_files("suite", {"task-1/expected/calc.py": BUGGY})
    good, free = proctor.load_suite("suite").tasks

    async def use(session):
        await session.trial(good, model="openai/m")
        await session.trial(free, model="openai/m")

    assert "task-1: doing nothing passes" in refusal(in_session, use)
    assert len(served.requests) == 2 and proctor.load("run").report.planned == 1


def test_each_trial_keeps_its_own_suite_and_the_calls_comparison():
    a, b, c = proctor.load_suite(write_suite("suite", 3)).tasks
    (other,) = proctor.load_suite(write_suite("other", 3), task=c.id).tasks

    async def use(session):
        return [await session.trial(task, agent="oracle", compare="lines") for task in (a, b, other)]

    assert [row.status for row in in_session(use)] == ["passed"] * 3
    run = proctor.load("run")
    assert [record.grading.grades[0].facts["compare"] for record in run.records()] == ["lines"] * 3
    assert [Path(segment.order.flags["suite"]).name for segment in run.manifest.segments] == ["suite", "other"]
