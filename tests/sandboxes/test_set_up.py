"""Mounts, set-up, shared memory, sizes and overlays, as any task can have them."""

import secrets
import socket
import tracemalloc

import pytest

from proctor.core.trees import Tree

from support import containers, needs
from support.cli import statuses
from support.model import FIX, in_turn
from support.suites import write_files, write_suite

PASS = 'grade = [{type = "command", run = "true"}]\n'
COMMAND = ("--agent", "command", "--command")


@pytest.fixture(autouse=True)
def _bubblewrap():
    needs.bubblewrap()


def attempts(run):
    return containers.record(run)["attempts"]


def test_a_mixed_suite_runs_with_mounts_set_up_and_shared_memory(proctor, tmp_path):
    containers.need(proctor)
    settings = """mounts."/data" = "data"
        set_up = "cp /data/a /tmp/a; grep -c : /proc/net/dev > /tmp/interfaces"
        shared_memory_mb = 100
        sizes.changed_files = 4
        grade = [{type = "command", run = "cmp a /tmp/a"}]"""
    files = {"suite.toml": settings, "data/a": "given\n", "bare/prompt.md": "Go.", "boxed/prompt.md": "Go."}
    write_files(tmp_path / "suite", files | {"boxed/task.toml": f'image = "{containers.BUSYBOX}"'})
    line = "cp /tmp/a .; touch /data/b; ls /data; grep -o 'size=102400k' /proc/mounts; grep -c ' eth' /proc/net/dev"
    assert statuses(proctor.run("suite", *COMMAND, line)) == ["passed", "passed"]
    assert [log.read_text().split() for log in (tmp_path / "out").rglob("stdout.log")] == [
        ["a", "size=102400k", "0"]
    ] * 2
    report = proctor.run("suite", *COMMAND, "cp /tmp/a .; touch 1 2 3 4", out="many")
    assert statuses(report) == ["failed", "failed"]


def test_only_the_set_up_has_the_network(proctor, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"python3 -c 'import socket; socket.socket().connect({server.getsockname()!r})'".replace(
            "('127.0.0.1'", '("127.0.0.1"'
        )
        write_files(tmp_path / "task", {"prompt.md": "Go.", "task.toml": f"{PASS}set_up = '''{connect} '''"})
        assert statuses(proctor.run("task", *COMMAND, connect)) == ["passed"]
    assert "ConnectionRefusedError" in next((tmp_path / "out").rglob("stderr.log")).read_text()
    assert attempts(tmp_path / "out")[0]["facts"]["network"] == "none"


@pytest.mark.parametrize(
    ("line", "named"), [("echo no wheel; exit 3", "(exit code 3): no wheel"), ("sleep 600", "no end within 2 s")]
)
def test_a_failed_set_up_is_an_error_and_no_failure(proctor, tmp_path, line, named):
    write_files(tmp_path / "task", {"prompt.md": "Go.", "task.toml": f'{PASS}set_up = "{line}"\nset_up_timeout = 2'})
    assert statuses(proctor.run("task", "--agent", "noop", "--retries", 0, expect=None)) == ["error"]
    assert named in attempts(tmp_path / "out")[0]["error"]


@pytest.mark.parametrize(
    ("mount", "named"), [('"/data" = ".."', "its answers"), ('"/workspace/a" = "input"', "outside the workdir")]
)
def test_a_harmful_mount_is_refused(proctor, tmp_path, mount, named):
    suite = write_suite(tmp_path / "suite", files={"task.toml": f"mounts.{mount}"})
    assert named in proctor("run", suite, "--agent", "noop", expect=2).stderr


def test_hashing_holds_no_whole_file(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(64 << 20)
    Tree.scan(write_files(tmp_path / "small", {"a": ""}))
    tracemalloc.start()
    try:
        before = Tree.scan(tmp_path).digest
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    with (tmp_path / "large").open("r+b") as file:
        file.seek(32 << 20)
        file.write(secrets.token_bytes(16))
    assert Tree.scan(tmp_path).digest != before


def test_trials_on_one_overlay_do_not_see_each_other(proctor, suite, tmp_path):
    line = "grep -q 'a - b' calc.py && ls -i calc.py && id -u && sed -i 's/a - b/a + b/' calc.py"
    report = proctor.run(suite, *COMMAND, line, "--repeats", 3, "--jobs", 2, "--set", "overlay_min_files=1")
    assert statuses(report) == ["passed"] * 3
    assert len({log.read_text() for log in (tmp_path / "out").rglob("stdout.log")}) == 1, "they share one file"
    assert all('"overlay"' in record.read_text() for record in (tmp_path / "out").rglob("record.json"))


def test_file_tools_alone_work_on_an_overlay(proctor, model, suite):
    model.script = in_turn(FIX)
    assert statuses(proctor.run(suite, "--model", "openai/m", "--set", "overlay_min_files=1")) == ["passed"]


def test_a_machine_without_overlays_copies(proctor, suite, tmp_path):
    (write_files(tmp_path / "bin", {"mount": "#!/bin/sh\nexit 32\n"}) / "mount").chmod(0o755)
    proctor.env["PATH"] = f"{tmp_path / 'bin'}:{proctor.env['PATH']}"
    report = proctor.run(suite, *COMMAND, "sed -i 's/a - b/a + b/' calc.py", "--set", "overlay_min_files=1")
    assert statuses(report) == ["passed"] and "overlay" not in attempts(tmp_path / "out")[0]["facts"]
