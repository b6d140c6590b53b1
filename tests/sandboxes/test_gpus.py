"""Leases, with real competing runs on stand-in cards."""

import asyncio
import os
import secrets
from contextlib import AsyncExitStack, ExitStack

import pytest

from proctor.core.machine import MachineSettings, Pool
from proctor.core.resources import Resources
from proctor.sandboxes.leases import Claim, lease

from support import containers, needs
from support.cli import statuses, wait_until
from support.gpus import MINORS, Machine
from support.suites import write_files

SHOW = "echo $(cat /dev/nvidia[0-9]*) $CUDA_VISIBLE_DEVICES$NVIDIA_VISIBLE_DEVICES"
NO_CARD = 'grade = [{type = "command", run = "! ls /dev/nvidia[0-9]*"}]'


@pytest.fixture
def machine(proctor, tmp_path):
    needs.bubblewrap()
    machine = Machine(tmp_path / "machine")
    proctor.env |= machine.env
    return machine


@pytest.fixture
def holding(proctor, machine, tmp_path):
    """Starts a run whose agent shows its cards, and then holds them until the gate opens."""
    (tmp_path / "gate").mkdir()
    with ExitStack() as stack:

        def start(name, *flags, toml=""):
            settings = f'gpus = 1\nmounts."/gate" = "../gate"\n{NO_CARD}\n{toml}'
            write_files(tmp_path / f"task-{name}", {"prompt.md": "Wait.", "task.toml": settings})
            line = f"{SHOW}; until [ -e /gate/{name} ]; do sleep 0.1; done"
            flags = ("--out", name, "--agent", "command", "--command", line, *machine.flags, *flags)
            process = stack.enter_context(proctor.start("run", f"task-{name}", *flags))
            stack.callback(process.terminate)
            return process

        yield start


def shown(run):
    return " ".join(path.read_text() for path in sorted(run.rglob("stdout.log"))).split()


def test_runs_take_turns_and_see_only_their_card(holding, machine, proctor, tmp_path):
    machine.load(b="2001, 0")
    first = holding("first", "--gpus", "1,0")
    assert wait_until(lambda: shown(tmp_path / "first")) == ["GPU-a", "GPU-a"]
    machine.load(b="0, 81")
    second = holding("second", "--gpus", "GPU-a,1")
    wait_until(lambda: machine.has_waited(second))
    assert not shown(tmp_path / "second")
    first.kill()
    assert wait_until(lambda: shown(tmp_path / "second")) == ["GPU-a", "GPU-a"]
    (tmp_path / "gate/second").touch()
    assert (second.wait(), statuses(proctor.report("second"))) == (0, ["passed"])
    card = {"index": "0", "uuid": "GPU-a", "name": "NVIDIA A100-SXM4-80GB", "slots": 1}
    assert containers.record(tmp_path / "second")["attempts"][0]["facts"]["gpus"] == [card]


def test_a_card_is_shared_up_to_its_slots_and_never_with_a_sole_holder(holding, machine, tmp_path):
    shared = ("--set", "shared_gpus=2", "--set", "shared_gpu_slots=2")
    sharing = holding("sharing", *shared, "--repeats", 3, "--gpus", "0")
    wait_until(lambda: len(shown(tmp_path / "sharing")) >= 4)
    alone = holding("alone", "--gpus", "2", "--set", "shared_gpus=0", "--set", "shared_gpu_tasks=other-*")
    wait_until(lambda: machine.has_waited(alone))
    assert (shown(tmp_path / "sharing"), shown(tmp_path / "alone")) == (["GPU-c"] * 4, [])
    write_files(tmp_path / "gate", {"sharing": "", "alone": ""})
    assert (sharing.wait(), alone.wait()) == (0, 0)
    assert shown(tmp_path / "sharing") + shown(tmp_path / "alone") == ["GPU-c"] * 8


def test_a_killed_runs_container_keeps_its_card(holding, machine, proctor, tmp_path):
    containers.need(proctor)
    with machine.engine() as proctor.env["DOCKER_HOST"]:
        killed = holding("killed", "--gpus", "1", toml=f'image = "{containers.BUSYBOX}"')
        assert wait_until(lambda: shown(tmp_path / "killed")) == ["GPU-b", "GPU-b"]
        try:
            waiting = holding("waiting", "--gpus", "1")
            wait_until(lambda: machine.has_waited(waiting))
            killed.kill()
            killed.wait()
            (machine.folder / "bin/probes").write_text("")
            late = holding("late", "--gpus", "1")
            assert "held by a container of the killed run" in late.communicate()[1]
            wait_until(lambda: machine.has_waited(waiting))
            assert not shown(tmp_path / "waiting")
        finally:
            killed.kill()
            containers.docker("rm", "-f", *containers.leftovers(tmp_path / "killed"))
        assert wait_until(lambda: shown(tmp_path / "waiting")) == ["GPU-b", "GPU-b"]


def test_a_run_takes_a_card_back_from_its_own_lost_container(machine, monkeypatch):
    containers.need()
    monkeypatch.setenv("PATH", machine.env["PATH"])
    settings = MachineSettings(gpu_device_folder=machine.folder / "dev", gpu_lease_folder=machine.folder / "leases")
    claim = Claim(run_id=secrets.token_hex(6), slots=1, engine=os.environ["DOCKER_HOST"].removeprefix("unix://"))

    async def lose_and_ask_again():
        wanted = settings, Pool(("1",), 1), 1, claim, Resources(AsyncExitStack())
        async with lease(*wanted) as lost:
            label = f"proctor.lease={lost.name}"
            containers.docker("run", "-d", "--rm", "--network=none", "-l", label, containers.BUSYBOX, "sleep", 60)
        async with lease(*wanted) as again:
            assert again.gpus == lost.gpus and not containers.docker("ps", "-q", "--filter", f"label={label}")

    asyncio.run(asyncio.wait_for(lose_and_ask_again(), 50))


def test_a_harbor_verifier_between_steps_uses_its_agents_card(machine, proctor, tmp_path):
    containers.need(proctor)
    files = {"tests/test.sh": containers.rewarding("grep -q GPU-a /dev/nvidia2"), "steps/one/instruction.md": "Go."}
    steps = '[verifier]\nenvironment_mode = "separate"\n[[steps]]\nname = "one"\nmin_reward = 1'
    wants = 'gpus = 1\ngpu_types = ["a100"]\nnetwork_mode = "no-network"'
    containers.harbor_task(tmp_path / "task", steps, files, wants)
    with machine.engine() as proctor.env["DOCKER_HOST"]:
        assert statuses(proctor.run("task", "--agent", "noop", "--gpus", "0", *machine.flags)) == ["passed"]


@pytest.mark.parametrize("granted", [[], list(MINORS)])
def test_an_engine_that_gives_other_cards_is_found_before_the_run(machine, proctor, tmp_path, granted):
    containers.need(proctor)
    containers.harbor_task(tmp_path / "task", environment='gpus = 1\ngpu_types = ["A100", "H100"]')
    with machine.engine(lambda asked: granted) as proctor.env["DOCKER_HOST"]:
        said = proctor("run", "task", "--agent", "noop", "--gpus", "1", *machine.flags, expect=2).stderr
    assert "NVIDIA Container Toolkit" in said and "needs A100 or H100, and GPU 1 is NVIDIA A10" in said


@pytest.mark.parametrize(
    ("listed", "named"),
    [((), "--gpus 0,1"), (("--gpus", "0,GPU-a"), "and 1 listed"), (("--gpus", "0,7"), "no GPU '7'")],
)
def test_missing_cards_are_refused(machine, proctor, tmp_path, listed, named):
    write_files(tmp_path / "task", {"prompt.md": "Go.", "task.toml": f"gpus = 2\n{NO_CARD}"})
    assert named in proctor("run", "task", "--agent", "noop", *listed, *machine.flags, expect=2).stderr
