"""`proctor serve-takeover`, as another runner uses it."""

import json
import signal
import socket
import subprocess
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import proctor as api
from proctor.core.conversation import Message, Request, ToolCall, ToolSpec
from proctor.core.profile import Profile
from proctor.takeover.githash import checkout_state
from proctor.takeover.ownership import ANOTHER_AGENT, BEGUN_ELSEWHERE, Ownership

from support.model import KEY, Fail, Say, call
from support.suites import write_files
from support.takeover import NO_LIMIT, PAIR, read_lines, receipt, write_tokenizer

TOKEN = "the-runners-own-token"
TOOLS = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("bash", "delegate")]


class Proxy:
    def __init__(self, process, printed):
        self._process = process
        self.url = process.stdout.readline().strip()
        assert self.url.startswith("http://127.0.0.1:"), process.stderr.read()
        self.variables = dict(process.stdout.readline().strip().split("=") for _ in range(printed))
        self.token = self.variables.get("OPENAI_API_KEY", TOKEN)

    def ask(self, path, body=None, headers=None):
        headers = {"Authorization": f"Bearer {self.token}"} if headers is None else headers
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), headers)
        try:
            reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, json.load(reply)

    def turn(self, messages, folder=None):
        """One turn of an agent, which runs the commands that it is given. Returns the error, if there is one."""
        status, body = self.ask("/v1/chat/completions", {"model": "any", "messages": messages, "tools": TOOLS})
        if status != 200:
            return body["error"]["message"]
        messages.append(reply := body["choices"][0]["message"])
        for made in reply.get("tool_calls") or ():
            line = json.loads(made["function"]["arguments"]).get("command", "true")
            output = subprocess.run(["sh", "-c", line], cwd=folder, capture_output=True, text=True).stdout
            messages.append({"role": "tool", "tool_call_id": made["id"], "content": output})
        return None

    def end(self, how):
        self._process.send_signal(how)
        return self._process.stdout.read(), self._process.stderr.read(), self._process.wait()


@contextmanager
def served(proctor, *flags, printed=3, **options):
    with proctor.start("serve-takeover", *flags, **options) as process:
        try:
            yield Proxy(process, printed)
        finally:
            process.kill()


def task(text="Mend calc.py."):
    return [{"role": "user", "content": text}]


def bash(line):
    return call("bash", command=line)


def stored(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_stall_hands_off_and_the_exports_take_it_and_no_restart_undoes_it(proctor, model, tmp_path):
    repo, out = tmp_path / "repo", tmp_path / "out"
    repo.mkdir()
    replies = {
        "student": [bash("echo '# a' >> calc.py"), bash("echo 1 > build/log"), bash("echo 2 > build/log")],
        "teacher": [bash("sed -i s/-/+/ calc.py"), Say(f"Mended, with no need of {KEY}."), Say("Still mended.")],
    }
    model.script = lambda request: replies[request["model"]].pop(0)
    flags = (*PAIR, "--workspace", repo, "--tokenizer", write_tokenizer(tmp_path / "tokenizer"))
    with served(proctor, "--out", out, *flags, "--task-id", "calc", "--set", "stall_window=2", printed=6) as proxy:
        assert proxy.variables["OPENAI_BASE_URL"] == f"{proxy.url}/v1"
        # The runner sets the folder up once the proxy is there.
        write_files(repo, {"calc.py": "a - b\n", ".gitignore": "build/\n", "build/log": "0\n"})
        commit = "git init -q && git add . && git -c user.name=A -c user.email=a@b commit -qm Start"
        subprocess.run(["sh", "-c", commit], cwd=repo, check=True, env=proctor.env)
        messages = task()
        assert [proxy.turn(messages, repo) for _ in range(2)] == [None, None]
        at_handoff = checkout_state(str(repo))
        assert proxy.turn(task("Another task.")) == proxy.turn(task()) == ANOTHER_AGENT
        assert [proxy.turn(messages, repo) for _ in range(3)] == [None, None, None]
        summary, warnings, code = proxy.end(signal.SIGTERM)

    assert [request["model"] for request in model.requests] == ["student"] * 3 + ["teacher"] * 2
    assert {headers["Authorization"] for headers in model.headers} == {f"Bearer {KEY}"}
    assert (code, warnings) == (0, f"A request was refused: {ANOTHER_AGENT}\n")
    assert "Handed off at request 4, on stall." in summary
    assert "Student: 3 calls, cost unknown.\nTeacher: 2 calls" in summary
    handoff, rows = receipt(out, "handoff.json"), receipt(out, "takeover-evaluations.jsonl")
    assert (handoff["task"], handoff["boundary_request_index"], handoff["trigger"]["kind"]) == ("calc", 4, "stall")
    assert [(row["action"], row["prefix_limit"]) for row in rows] == [("student", 15_000)] * 3 + [("handoff", 15_000)]
    assert [row["workspace_state"]["tracked_diff_bytes"] > 0 for row in rows] == [False, True, True, True]
    assert receipt(out, "takeover-state.json")["terminal"]["reason"] == "stopped"
    files = stored(out)
    (patch,) = (data for path, data in files.items() if path.name == "changes.patch")
    assert patch.endswith(b"-a - b\n+a + b\n+# a\n")
    assert b"build" not in patch
    assert not [path for path, data in files.items() if KEY.encode() in data or proxy.token.encode() in data]

    assert "no_verdict 1" in api.export(out, "trl", tmp_path / "none")
    api.export(out, "trl", tmp_path / "data", include_ungraded=True)
    assert [turn["train"] for turn in read_lines(tmp_path / "data/turns.jsonl")] == [False] * 3 + [True] * 2
    api.export(out, "takeover", tmp_path / "original")
    (exported,) = (json.loads(path.read_bytes()) for path in (tmp_path / "original").rglob("handoff.json"))
    assert (exported["trigger"]["kind"], exported["workspace_state"]) == ("S", at_handoff)
    with pytest.raises(api.BadInput, match="only the other runner"):
        api.load(out).resume()

    assert "never replaced" in proctor("serve-takeover", "--out", out, *flags, expect=2).stderr
    assert stored(out) == files
    messages += task("Anything else?")
    with served(proctor, "--out", "second", *flags, printed=6) as proxy:
        assert proxy.turn(messages) == BEGUN_ELSEWHERE
    with served(proctor, "--out", "third", *flags, "--takeover", "P1", "--any-conversation", printed=6) as proxy:
        assert proxy.turn(messages) is None
    assert [request["model"] for request in model.requests[5:]] == ["teacher"]


def test_every_route_needs_the_token_and_a_cap_stops_the_agent_for_good(proctor, model, tmp_path):
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    (tmp_path / "e.toml").write_text(
        'agent = "claude-code"\nmodel = "mine/student"\nteacher = "mine/teacher"\ntakeover_turn = 3\nrepeats = 5\n'
        f'max_teacher_turns = 2\n[providers.mine]\nbase_url = "{model.url}"\napi_key_env = "OPENAI_API_KEY"\n'
    )
    model.script = lambda request: Say("Yes.")
    calls = {
        "/v1/chat/completions": ({"messages": task("1")}, {"Authorization": f"Bearer {TOKEN}"}),
        "/v1/responses": ({"input": "2"}, {"Authorization": f"Bearer {TOKEN}"}),
        "/v1/messages": ({"messages": task("3"), "max_tokens": 9}, {"X-Api-Key": TOKEN}),
        "/v1beta/models/m:generateContent": ({"contents": [{"parts": [{"text": "4"}]}]}, {"X-Goog-Api-Key": TOKEN}),
        "/v1/models": (None, {"X-Api-Key": TOKEN}),
    }
    with served(proctor, "e.toml", "--out", "out", "--token-file", "token") as proxy:
        for path, (body, headers) in calls.items():
            assert proxy.ask(path, body, {})[0] == proxy.ask(path, body, dict.fromkeys(headers, KEY))[0] == 401
            assert proxy.ask(path, body, headers)[0] == 200
        assert proxy.ask("/nothing", {"a": 1}, {})[0] == 401
        for _ in range(2):
            assert "the teacher's limit of 2 turns is reached" in proxy.turn(task())
        # The runner can read why, while the proxy still serves.
        assert receipt(tmp_path / "out", "takeover-state.json")["terminal"]["reason"] == "turn_limit"
        summary, warnings, code = proxy.end(signal.SIGINT)

    assert [request["model"] for request in model.requests] == ["student", "student", "teacher", "teacher"]
    assert (code, TOKEN in summary, "End: turn_limit" in summary) == (0, False, True)
    for said in ("not use: repeats.", "are off: loop, wrong_step, stall.", "knows none of", "further request"):
        assert said in warnings
    assert receipt(tmp_path / "out", "handoff.json")["workspace_state"] is None


def test_a_sub_agent_may_start_during_the_reply_and_a_refused_key_is_an_error(proctor, model, tmp_path):
    started = threading.Event()
    replies = [Say(calls=[("delegate", {"prompt": "Look around."})], before_end=started.wait), Say("Seen.")]
    model.script = lambda request: replies.pop(0) if replies else Fail(401, f"{KEY} has expired")
    flags = ("--out", "out", "--model", "openai/student", "--takeover", "P3", *NO_LIMIT)
    with served(proctor, *flags, env={"PROCTOR_PROXY_TOKEN": TOKEN}) as proxy, ThreadPoolExecutor() as pool:
        body = json.dumps({"messages": task(), "tools": TOOLS, "stream": True}).encode()
        request = urllib.request.Request(f"{proxy.url}/v1/chat/completions", body, {"X-Api-Key": TOKEN})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as stream:
            sub_agent = pool.submit(proxy.turn, task("Look around."))
            assert proxy.ask("/v1/models")[0] == 200
            started.set()
            stream.read()
        assert sub_agent.result() is None
        error = proxy.turn(task())
        summary, warnings, code = proxy.end(signal.SIGTERM)
    assert "[secret] has expired" in error
    assert (code, KEY in summary + warnings, api.load(tmp_path / "out").report.error) == (3, False, 1)
    assert receipt(tmp_path / "out", "takeover-state.json")["terminal"]["reason"] == "infrastructure_failure"


def test_bad_input_is_refused_before_anything_is_written(model, tmp_path, monkeypatch):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    repo = write_files(tmp_path / "repo", {"key": KEY, "lines": "one\ntwo\n"})
    sound = {"model": "openai/s", "teacher": "openai/t", "prefix_limit": 0, "workspace": repo, "out": tmp_path / "out"}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for changed, message in [
            ({"workspace": None}, "Nothing else would hand off"),
            ({"workspace": tmp_path / "missing"}, "is not a folder"),
            ({"out": repo / "out"}, "lies in the workspace"),
            ({"teacher": None, "prefix_limit": None}, "needs the student as --model"),
            ({"prefix_limit": None}, "needs the student's tokenizer"),
            ({"model": ["openai/a", "openai/b"]}, "serves one variant"),
            ({"teacher": "sim/perfect"}, "Name a real model"),
            ({"max_teacher_cots": 1}, "Did you mean 'max_teacher_cost'"),
            ({"max_cost": 1}, "no known price"),
            ({"token_file": repo / "key"}, "a provider's key"),
            ({"token_file": repo / "lines"}, "one line of ASCII"),
            ({"port": taken.getsockname()[1]}, "cannot listen"),
            ({"port": model.port}, "the proxy's own address"),
        ]:
            with pytest.raises(api.BadInput, match=message):
                api.serve_takeover(**sound | changed)
    assert [path.name for path in tmp_path.rglob("out")] == []


def test_an_agent_is_known_by_what_the_models_have_told_it():
    def request(text, *turns, has_tools=True):
        return Request(messages=(Message.of("user", text), *turns), tools=(ToolSpec(name="bash"),) * has_tools)

    def reply(call_id):
        return Message(role="assistant", parts=(ToolCall(id=call_id, name="bash", arguments="{}"),))

    prompt, summary = "Mend the addition in calc.py, please.", "The addition in calc.py is being mended."
    ownership = Ownership(Profile())
    assert ownership.objection(request("A title?", has_tools=False)) is None
    # A retry and an agent with the same task look alike, until both replies are taken up.
    for call_id in "ab":
        assert ownership.objection(request(prompt)) is None
        ownership.replied(request(prompt), reply(call_id))
    assert ownership.objection(request("Another task.")) == ANOTHER_AGENT
    assert ownership.objection(request(prompt, reply("b"))) is None
    assert ownership.objection(request(prompt, reply("a"))) == ANOTHER_AGENT
    assert ownership.objection(request(prompt, reply("renamed"))) is None
    summing_up = request("Sum up.", has_tools=False)
    assert ownership.objection(summing_up) is None
    ownership.replied(summing_up, Message.of("assistant", f"<summary>\n{prompt}\n{summary}\n</summary>"))
    assert ownership.objection(request(f"So far: {summary}")) is None
    assert ownership.objection(request(prompt)) == ANOTHER_AGENT
