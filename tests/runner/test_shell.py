import os
import select
import subprocess
import termios
from contextlib import contextmanager
from pathlib import Path

import pytest

from proctor import api

from support import containers, needs
from support.inprocess import in_own_folder, refusal  # noqa: F401
from support.suites import write_files, write_suite

GRADED = """
prepare = "echo ready > dependency"
[[grade]]
type = "command"
run = "sh check.sh"
"""
CHECK = 'echo "hidden check of $(cat answer)"; grep -q 42 answer || exit 5'


class Window:
    """The user's terminal, with Proctor in it."""

    def __init__(self):
        self.outer, self.inner = os.openpty()
        self.seen = b""

    def type(self, keys):
        os.write(self.outer, keys.encode())

    def expect(self, text):
        while text.encode() not in self.seen:
            assert select.select([self.outer], [], [], 120)[0], self.seen
            self.seen += os.read(self.outer, 1 << 16)
        self.seen = self.seen.partition(text.encode())[2]


@contextmanager
def in_a_window(proctor, *arguments):
    window = Window()
    termios.tcsetwinsize(window.outer, (31, 101))
    modes, streams = termios.tcgetattr(window.inner), dict.fromkeys(("stdin", "stdout", "stderr"), window.inner)
    with proctor.start(*arguments, prefix=("setsid", "--ctty"), **streams) as process:
        try:
            yield window, process
        finally:
            process.terminate()
    assert termios.tcgetattr(window.inner) == modes
    os.close(window.outer)
    os.close(window.inner)


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in Path(folder).rglob("*")}


def failed_run(settings=""):
    files = {"task.toml": settings + GRADED, "tests/check.sh": CHECK, "expected/calc.py": None}
    return api.run(write_suite("suite", 1, files), agent="command", command="echo 41 > answer; rm calc.py", out="out")


@pytest.mark.parametrize("sandbox", ["bubblewrap", "docker"])
def test_the_shell_is_a_real_terminal_in_the_final_state(proctor, sandbox):
    containers.need(proctor) if sandbox == "docker" else needs.bubblewrap()
    failed_run(f'image = "{containers.DEBIAN}"' if sandbox == "docker" else "")
    before = contents("out")
    with in_a_window(proctor, "shell", "out", "task-0", "--tests") as (window, process):
        window.expect("$PROCTOR_GRADER: sh check.sh")
        window.type('echo "[$(echo * $(cat dependency) $(stty size))]"; sh -c "$PROCTOR_GRADER"\n')
        window.expect("[answer check.sh dependency ready 31 101]")
        window.expect("hidden check of 41")
        # Two terminals may have the same number, but not on the same file system.
        window.type(f"[ $(stat -Lc %d /dev/stdin) != {os.fstat(window.inner).st_dev} ] && echo its' 'own\n")
        window.expect("its own")
        termios.tcsetwinsize(window.outer, (40, 120))
        window.type("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.05; done; echo re''sized\n")
        window.expect("resized")
        window.type("sh -c 'echo wai\"\"ting; read code; exit $code'\n")
        window.expect("waiting")
        window.type("\x1a")
        window.expect("Stopped")
        window.type("fg; echo ended $?\n3\n")
        window.expect("ended 3")
        window.type("sh -c \"echo wai''ting; exec sleep 600\"\n")
        window.expect("waiting")
        window.type("\x03")
        window.expect("^C")
        window.type("echo ended $?; sleep 600 & echo 42 > answer; exit 7\n")
        window.expect("ended 130")
        assert process.wait() == 7
    assert contents("out") == before
    assert sandbox != "docker" or containers.leftovers(Path("out")) == []


def test_a_command_runs_on_pipes_without_the_hidden_tests(proctor, capfd):
    needs.bubblewrap()
    needs.program("git")
    run = failed_run("git = true")
    line = "git status --short; ls check.sh; cat; exit 9"
    with proctor.start("shell", "out", "task-0/", "command", 0, "--command", line, stdin=subprocess.PIPE) as process:
        stdout, stderr = process.communicate("typed\n")
    assert (process.returncode, stdout) == (9, " D calc.py\n?? answer\ntyped\n") and "check.sh" in stderr
    assert api.shell(run, "task-0", grade=True) == 5
    assert capfd.readouterr().out == "hidden check of 41\n"


def test_the_graders_sandbox_has_what_the_grader_put_back(capfd):
    needs.bubblewrap()
    files = {"task.toml": GRADED, "tests/check.sh": "test -e conftest.py", "expected/calc.py": None}
    run = api.run(write_suite("suite", 1, files), agent="command", command="echo 'import os' > conftest.py", out="out")
    assert api.shell(run, "task-0", command="test -e conftest.py") == 0
    assert api.shell(run, "task-0", grade=True) == 1 and "conftest.py" in capfd.readouterr().err


def test_a_harbor_trial_gets_its_verifier(capfd):
    containers.need()
    containers.harbor_task("suite/answer")
    run = api.run("suite", agent="oracle", out="out")
    assert api.shell(run, "answer", grade=True) == 0
    assert capfd.readouterr().out == f"{containers.REWARD}:1\n"


def test_a_trial_that_cannot_be_opened_is_refused_with_the_cause():
    needs.bubblewrap()
    run = api.run(write_suite("suite", 2), agent=["oracle", "noop"], out="out")
    assert api.shell(run, "task-0", "oracle", command="grep -q 'a + b' calc.py") == 0
    assert "Did you mean 'task-1'?" in refusal(api.shell, run, "Tsak-1")
    assert "name one variant: 'noop', 'oracle'" in refusal(api.shell, run, "task-1")
    assert "Did you mean 'oracle'?" in refusal(api.shell, run, "task-1", "orcale")
    assert "no repeat 1 by the variant noop. Choose from: 0" in refusal(api.shell, run, "task-1", "noop", 1)
    assert "no grader of task-1 runs a command" in refusal(api.shell, run, "task-1", "noop", grade=True)
    write_files("suite", {"task-1/input/calc.py": "other"})
    assert "task task-1 has changed" in refusal(api.shell, run, "task-1", "noop")
    assert api.shell(run, "task-0", "noop", command="grep -q 'a + b' calc.py") == 1
