import shlex

from support import needs
from support.model import Fail, Say, call, in_turn


def test_a_run_names_a_failed_trial_and_show_tells_what_went_wrong(proctor, model, suite):
    model.script = in_turn(
        call("replace", path="calc.py", old_text="nothing like it", new_text="x"),
        call("replace", path="calc.py", old_text="a - b", new_text="a * b"),
        Say("\x1b[2J{braces} " + "long " * 400 + "MIDDLE" + " long" * 400),
    )
    said = proctor("run", suite, "--model", "openai/m", "--out", "my run").stderr
    command = shlex.split(said.partition("One failed trial: proctor ")[2].splitlines()[0])

    shown = proctor(*command).stdout
    in_order = [
        "task-0, builtin openai/m, repeat 0: failed",
        "Grader files: failed",
        "+    return a * b",
        "Fix add in calc.py.",
        "old_text: nothing like it",
        "The call failed:",
        "Turn 2, openai/m",
        "\\x1b[2J{braces}",
    ]
    places = [shown.index(text) for text in in_order]
    assert places == sorted(places)
    assert "\x1b" not in shown and "MIDDLE" not in shown and "You are a coding agent" not in shown
    full = proctor(*command, "--full").stdout
    assert "MIDDLE" in full and "You are a coding agent" in full
    assert "Did you mean 'task-0'?" in proctor("show", "my run", "taks-0", expect=2).stderr


def test_an_error_and_a_pending_trial_are_shown(proctor, model, suite):
    model.script = lambda request: Fail(400, "no such parameter")
    proctor("run", suite, "--model", "openai/m", "--out", "out", expect=3)
    shown = proctor("show", "out", "task-0").stdout
    assert "repeat 0: error" in shown and "no such parameter" in shown

    model.script = lambda request: Fail(401, "bad key")
    proctor("run", suite, "--model", "openai/m", "--repeats", 3, "--jobs", 1, "--out", "stopped", expect=3)
    assert "repeat 2: pending" in proctor("show", "stopped", "task-0", "*", 2).stdout


def test_an_agent_without_a_model_shows_its_logs(proctor, suite):
    needs.bubblewrap()
    proctor("run", suite, "--agent", "command", "--command", "echo went $((6 * 7)) >&2", "--out", "out")
    shown = proctor("show", "out", "task-0").stdout
    assert "The agent changed no file." in shown and "went 42" in shown
