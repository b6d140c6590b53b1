"""The triggers, over histories whose workspace states are given as letters."""

import json
from itertools import count

import pytest

from proctor.agents.command import CommandAgent
from proctor.core.conversation import Message, Request, Text, ToolCall, ToolResult, ToolSpec
from proctor.core.variant import TakeoverRules, Variant
from proctor.takeover.history import History, call_key
from proctor.takeover.probe import WorkspaceState
from proctor.takeover.testruns import is_failed_run, runs_tests
from proctor.takeover.triggers import Symptoms

PROFILE = CommandAgent(Variant(name="v", agent="command", options={"command": "true"})).profile
TOOLS = tuple(ToolSpec(name=name) for name in PROFILE.tools)
RED = "=== 1 failed, 2 passed in 0.12s ===\n[exit code: 1]"


def bash(command, output="", **more):
    return "bash", {"command": command, **more}, output


def printed(chunk, seconds, output):
    """A result that one of Codex's scripts has printed whole."""
    result = {"chunk_id": chunk, "wall_time_seconds": seconds, "exit_code": 1, "output": output}
    return bash("make", f"Script completed\nWall time 0.4 seconds\nOutput:\n\n{json.dumps(result)}")


LS, PYTEST = bash("ls", "a.py"), bash("pytest", RED)
EDIT, UNDO = ("edit", {"path": "a.py", "to": 1}, "ok"), ("edit", {"path": "a.py", "to": 0}, "ok")
BAD_READ = "read", {"path": "b.py"}, "  Error: no such file"


def reads(number):
    return [[("read", {"path": f"{n}.py"}, "text")] for n in range(number)]


class Watch:
    """Plays an agent's requests to the triggers."""

    def __init__(self, ids=None, **rules):
        self.history, self.symptoms = History(PROFILE), Symptoms(TakeoverRules(**rules), PROFILE)
        self.ids = ids or (f"c{n}" for n in count(1))
        self.arrival = None

    def start(self, prompt="Fix it.", system="You code.", state="A"):
        messages = [Message.of("system", system), Message.of("user", prompt)]
        self.ask(messages, state)
        return messages

    def ask(self, messages, state="A", tools=TOOLS):
        self.arrival = self.history.arrive(Request(messages=tuple(messages), tools=tools), 0)
        known = None if state == "?" else WorkspaceState(sha256=state, only_tests=state == "T")
        self.fired = self.symptoms.detect(self.arrival, known) if self.arrival.is_new else []
        return [trigger.kind for trigger in self.fired]

    def decide(self, messages, decision):
        calls = [ToolCall(id=next(self.ids), name=name, arguments=json.dumps(given)) for name, given, _ in decision]
        messages.append(Message(role="assistant", parts=tuple(calls)))
        self.history.replied(self.arrival, messages[-1])
        for made, (_, _, output) in zip(calls, decision, strict=True):
            if output is not None:
                messages.append(
                    Message(role="tool", parts=(ToolResult(call_id=made.id, content=(Text(text=output),)),))
                )
        return messages

    def play(self, decisions, states):
        messages = self.start(state=states[0])
        for decision, state in zip(decisions, states[1:], strict=True):
            kinds = self.ask(self.decide(messages, decision), state)
        return kinds


@pytest.mark.parametrize(
    ("decisions", "states", "fires"),
    [
        ([[LS], [bash("ls", "a.py", description="look again")]], "AAA", ["loop"]),
        ([[LS], [EDIT], [LS]], "AABB", []),
        ([[LS], [EDIT], [UNDO], [LS]], "AABAA", []),
        ([[LS, LS]], "AA", []),
        ([[BAD_READ]], "AA", ["wrong_step"]),
        ([[BAD_READ], [BAD_READ]], "AAA", ["loop", "wrong_step"]),
        ([[PYTEST]], "AA", []),
        ([[EDIT], [PYTEST]], "ABB", ["wrong_step"]),
        ([[EDIT, PYTEST]], "AB", ["wrong_step"]),
        ([[PYTEST, EDIT]], "AB", []),
        ([[bash("sed -i s/a/b/ a.py && pytest", RED)]], "AB", []),
        ([[EDIT], [bash("pytest | tail -1", "boom\n[exit code: 1]")]], "ABB", []),
        ([[EDIT], [bash("pytest", "boom\n[exit code: 2]\n")]], "ABB", ["wrong_step"]),
        ([[EDIT], [bash("grep pytest setup.cfg", "[exit code: 1]")]], "ABB", []),
        ([[EDIT], [bash("cat tox.ini", "[exit code: 1]")]], "ABB", []),
        (reads(19), "A" * 20, []),
        (reads(20), "A" * 21, ["stall"]),
        (reads(21), "A" * 22, []),
        ([[EDIT], *reads(19)], "A" + "B" * 20, []),
        ([[EDIT], *reads(20)], "A" + "B" * 21, ["stall"]),
        ([[LS], *reads(2), [LS]], "AAAAA", ["loop"]),
        ([[EDIT, LS], [LS]], "ABB", ["loop"]),
        ([[LS], [bash("ls", "b.py")]], "AAA", []),
        ([[LS], [bash("ls", "a.py", workdir="src")]], "AAA", []),
        ([[bash("ls", None)], [bash("ls", None)]], "AAA", []),
        ([[LS], [LS]], "A?A", []),
        ([[bash("pytest", "3 passed in 0.12s")], [bash("pytest", "3 passed in 0.31s")]], "AAA", ["loop"]),
        ([[printed("051c3c", 5e-07, "a\n1.16 s\n")], [printed("83de4a", 0.25, "a\n1.17 s\n")]], "AAA", ["loop"]),
        ([[printed("051c3c", 0.25, "a")], [printed("83de4a", 0.25, "b")]], "AAA", []),
        ([[bash("jest", "a (6.1 s)\nb (3 ms)\n7.5 s")], [bash("jest", "a\nb\n0.4 s, estimated 7 s")]], "AAA", ["loop"]),
        ([[EDIT], [bash("npm test | tail", "Tests:       1 failed, 1 passed, 2 total")]], "ABB", ["wrong_step"]),
        ([[EDIT], [bash("npx jest | tail", "Test Suites: 1 failed, 1 total\nTests: 0 total")]], "ABB", ["wrong_step"]),
        ([[EDIT], [bash("npm test | tail", "Tests:       1 skipped, 1 passed, 2 total")]], "ABB", []),
        ([[("read", {"path": "a"}, "error: in lower case")]], "AA", []),
    ],
)
def test_vectors(decisions, states, fires):
    assert Watch().play(decisions, states) == fires


@pytest.mark.parametrize(
    ("rules", "decisions", "states", "fires"),
    [
        ({"loop_repeats": 2}, [[LS, LS], [LS]], "AAA", []),
        ({"loop_repeats": 2}, [[LS], [LS], [LS]], "AAAA", ["loop"]),
        ({"loop_spans_undone_edits": True}, [[LS], [EDIT], [UNDO], [LS]], "AABAA", ["loop"]),
        ({"wrong_steps": 2}, [[BAD_READ]], "AA", []),
        ({"wrong_steps": 2}, [[BAD_READ], [EDIT], [PYTEST]], "AABB", ["wrong_step"]),
        ({"spare_new_tests": True}, [[EDIT], [PYTEST]], "ATT", []),
        ({"spare_new_tests": True}, [[EDIT], [PYTEST]], "ABB", ["wrong_step"]),
        ({"stall_window": 3}, reads(3), "AAAA", ["stall"]),
        ({"triggers": "W, S"}, [[BAD_READ], [BAD_READ]], "AAA", ["wrong_step"]),
        ({"triggers": ["L"]}, [[BAD_READ], [BAD_READ]], "AAA", ["loop"]),
        ({"triggers": "stall"}, [[BAD_READ], [BAD_READ]], "AAA", []),
    ],
)
def test_thresholds(rules, decisions, states, fires):
    assert Watch(**rules).play(decisions, states) == fires


def test_call_keys():
    def key(arguments, name="bash"):
        return call_key(ToolCall(id="c", name=name, arguments=arguments), PROFILE)

    assert key('{"command": "ls"}') == "2b8eb7e002eadb48d4e9f2bdcf3be7f7ea25d6670b43be05abd915742cd24316"
    assert key("", "read") == key("{}", "read")
    assert key("{oops", "read") == key('{"__unparsed__": "{oops"}', "read")
    assert key("[1]", "read") == key('{"__value__": [1]}', "read")


def test_a_loop_names_the_earliest_twin():
    watch = Watch()
    watch.play([*reads(1), [LS], [LS], [LS]], "AAAAA")
    evidence = watch.fired[0].evidence
    assert evidence["first"] == {"request_index": 2, "call_id": "c2"}
    assert evidence["second"] == {"request_index": 4, "call_id": "c4"}
    assert (evidence["tool"], evidence["observation_chars"], evidence["workspace_state_sha256"]) == ("bash", 4, "A")


def test_a_wrong_step_quotes_its_cause():
    watch = Watch()
    watch.play([[LS, BAD_READ]], "AA")
    assert watch.fired[0].evidence == {
        "reason": "tool_contract_error",
        "request_index": 1,
        "call_id": "c2",
        "tool": "read",
        "observation_prefix": "Error: no such file",
    }


@pytest.mark.parametrize("ids", [None, iter(lambda: "call_0", None)], ids=["own ids", "one id"])
class TestNothingSilencesOrFakesALoop:
    def test_a_retry(self, ids):
        watch = Watch(ids)
        messages = watch.decide(watch.start(), [LS])
        assert watch.ask(messages) == []
        watch.decide(list(messages), [LS])
        assert (watch.ask(messages), watch.arrival.index) == ([], 2)
        assert (watch.ask(watch.decide(messages, [LS])), watch.arrival.index) == (["loop"], 3)

    def test_side_requests(self, ids):
        watch = Watch(ids)
        watch.ask([Message.of("user", "Give this a title.")], tools=())
        messages = watch.start()
        watch.ask(watch.decide(messages, [LS]))
        watch.decide(messages, [LS])
        watch.ask([Message.of("user", "Is this safe?")], tools=())
        assert (watch.ask(messages), watch.arrival.index) == (["loop"], 3)

    def test_a_sub_agent(self, ids):
        watch = Watch(ids)
        main = watch.start()
        watch.ask(watch.decide(main, [LS]))
        watch.decide(main, [("task", {"prompt": "Look."}, "Nothing there.")])
        sub = watch.start("Look.")
        assert not watch.history.is_main(watch.arrival)
        assert watch.ask(watch.decide(sub, [LS])) == []
        assert watch.ask(watch.decide(sub, [LS])) == ["loop"]
        assert watch.ask(main) == []
        assert watch.ask(watch.decide(main, [LS])) == ["loop"]

    def test_a_compaction_that_keeps_the_last_turn(self, ids):
        watch = Watch(ids)
        messages = watch.start()
        watch.ask(watch.decide(messages, [LS]))
        messages[1] = Message.of("user", "A summary.")
        assert watch.ask(messages) == []
        assert watch.ask(watch.decide(messages, [LS])) == ["loop"]

    def test_a_compaction_that_swallows_the_results(self, ids):
        watch = Watch(ids)
        messages = watch.start()
        watch.ask(watch.decide(messages, [LS]))
        watch.ask([*watch.decide(messages, [LS]), Message.of("user", "Sum this up.")], tools=())
        assert watch.ask([messages[0], Message.of("user", "A summary.")]) == ["loop"]


@pytest.mark.parametrize(
    "command",
    [
        "cd src && CI=1 timeout 60 python3 -W error -m pytest -q",
        ".venv/bin/py.test",
        "python  -m\tunittest discover 2>&1 | tail",
        "uv run --with pytest-xdist pytest",
        "bash -lc 'go test ./...'",
        "(cargo test)",
        "ls\npnpm run test",
        "make -j4 check",
        "./tests/runtests.py",
        "python bin/test sympy",
        "tox -e py311",
        "npx jest src",
        "pytest -k 'unclosed",
        "conda run -n test python -m pytest",
        "$PYTHON -m pytest",
        "timeout -s KILL 60 pytest",
        "ls | xargs -n 1 pytest",
        "stdbuf -oL env -u DISPLAY go test",
        "./with-database.sh su app -c 'cargo test'",
    ],
)
def test_commands_that_run_tests(command):
    assert runs_tests(command)


@pytest.mark.parametrize(
    "command",
    [
        "pip install pytest",
        "npm i -D jest",
        "echo 'a; pytest'",
        "cat > a.sh <<EOF\npytest\nEOF",
        "go build",
        "/usr/bin/test -f a",
        "",
        "python -m pip show pytest",
        "sudo apt-get install tox",
        "command -v pytest",
        "python -c 'import pytest'",
        "git grep -c pytest",
        "uv run --with pytest python a.py",
        "# pytest comes later",
    ],
)
def test_commands_that_run_none(command):
    assert not runs_tests(command)


@pytest.mark.parametrize(
    ("line", "failed"),
    [
        ("==== 2 passed, 1 error in 1s ====", True),
        ("1 failed, 3 passed in 0.50s", True),
        ("FAILED (errors=2)", True),
        ("ERROR collecting a.py", True),
        ("Interrupted: 1 error during collection", True),
        ("--- FAIL: TestAdd (0.00s)", True),
        ("FAIL\texample.com/calc\t0.003s", True),
        ("test result: FAILED. 1 passed", True),
        ("==== 0 failed, 3 passed ====", False),
        ("==== 1 xfailed in 0.1s ====", False),
    ],
)
def test_summaries(line, failed):
    assert is_failed_run("pytest | tail", f"before\n{line}\nafter", call_failed=False) == failed
    script, printed = 'text(await tools.exec_command({cmd: "pytest"}))', json.dumps({"output": f"before\n{line}\n"})
    assert is_failed_run(script, f"Script completed\n{printed}", call_failed=False) == failed


@pytest.mark.parametrize(
    ("command", "with_summary", "with_exit_code"),
    [
        ("stdbuf -oL pytest", True, True),
        ('T=pytest; "$T" -q', True, False),
        ("python -c 'import pytest; pytest.main()'", True, False),
        ("bash <<EOF\nmake\tcheck\nEOF", True, False),
        ("cat pytest.log", True, False),
        ("cat old.log", False, False),
        ("grep failed detox/pytests.txt", False, False),
        ("./run.sh", False, False),
    ],
)
def test_a_summary_needs_a_mention_and_an_exit_code_needs_a_start(command, with_summary, with_exit_code):
    assert is_failed_run(command, "=== 1 failed in 0.1s ===", call_failed=False) == with_summary
    assert is_failed_run(command, "[exit code: 2]", call_failed=False) == with_exit_code
