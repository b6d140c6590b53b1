"""How the command behaves in a shell."""

import contextlib
import os
import pty
import shlex
import signal

import click
import pytest

from proctor.cli.main import main

from support.cli import statuses, wait_until
from support.suites import write_suite


def commands(command=main, words=("proctor",)):
    yield pytest.param(command, " ".join(words), id=words[-1])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), (*words, name))


@pytest.mark.parametrize(("command", "name"), list(commands()))
def test_help_has_an_example_whose_flags_exist(command, name):
    text = command.get_help(click.Context(command, max_content_width=110))
    examples = text.partition("Example")[2].partition("\n\n")[0]
    assert f"{name} " in examples + " " or f"{name}\n" in examples
    flags = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    assert {word for word in examples.split() if word.startswith("--")} <= flags


def test_only_debug_shows_a_traceback(proctor):
    assert proctor("report", "nowhere", expect=2).stderr.count("\n") == 1
    with proctor.start("--debug", "report", "nowhere") as process:
        assert "Traceback" in process.communicate()[1]


def test_a_mistyped_command_is_offered_the_nearest(proctor):
    assert "Did you mean 'resume'?" in proctor("resmue", expect=2).stderr


def test_agents_says_what_ouroboros_needs(proctor):
    assert "ouroboros       needs a checkout" in proctor("agents").stdout


@pytest.mark.parametrize(
    ("variables", "styled"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)], ids=str
)
def test_a_terminal_gets_styles_unless_it_declines(proctor, suite, variables, styled):
    ours, theirs = pty.openpty()
    shown = b""
    with proctor.start("run", suite, "--agent", "noop", env={"TERM": "xterm"} | variables, stdout=theirs) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
        os.close(ours)
        progress = process.communicate()[1]
    assert b"noop" in shown and (b"\x1b" in shown) == styled
    assert "1/1" in progress and "\x1b" not in progress


def test_a_closed_pipe_is_quiet_and_stops_no_run(proctor, tmp_path):
    suite = write_suite(tmp_path / "suite", 3)
    reading, closed = os.pipe()
    os.close(reading)
    proctor.start("run", suite, "--agent", "oracle", "--out", "out", stdout=closed, stderr=closed).wait()
    assert statuses(proctor.report()) == ["passed"] * 3
    for flags in ((), ("--json",)):
        ended = proctor("report", "out", *flags, stdout=closed, expect=141)
        assert ended.stderr == ""
    os.close(closed)
    assert "\x1b" not in proctor("report", "out", env={"TERM": "xterm"}).stdout


@pytest.mark.parametrize(
    ("line", "offered"),
    [("proctor res", "plain,resume"), ("proctor run --dry", "plain,--dry-run"), ("proctor report my", "file,my")],
)
def test_the_shell_is_offered_commands_flags_and_paths(proctor, line, offered):
    asked = {"_PROCTOR_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    assert proctor(env=asked).stdout.split() == [offered]


@pytest.mark.parametrize("command", ["run", "ci"])
def test_the_command_printed_after_ctrl_c_finishes_the_run(proctor, suite, tmp_path, command):
    started = tmp_path / "started"
    agent = ("--agent", "command", "--command", f"[ -e {started} ] || {{ touch {started}; sleep 600; }}")
    with proctor.start(command, suite, *agent, "--sandbox", "none", "--out", "José's run") as process:
        try:
            wait_until(started.exists)
        finally:
            process.send_signal(signal.SIGINT)
        printed = process.communicate()[1].rpartition("Go on with: proctor ")[2]
    assert process.returncode == 130
    proctor(*shlex.split(printed))
    assert statuses(proctor.report("José's run")) == ["failed"]
