"""What a default run shares with Harbor: its verdicts, the files that it accepts, and what a task gives its agent."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import proctor as api

from support import containers
from support.cli import wait_until
from support.containers import BUSYBOX, REWARD, harbor_task, rewarding, script
from support.inprocess import experiment, in_own_folder, planned, refusal  # noqa: F401
from support.model import call, in_turn
from support.suites import write_files

MIGRATED = f"""
services:
  main:
    build: {{context: "${{CONTEXT_DIR}}"}}
    image: ${{MAIN_IMAGE_NAME}}
    command: [sh, -c, sleep infinity]
    environment: ["TEST_DIR=${{TEST_DIR}}", "COPY=${{OWN}}"]
    volumes: ["${{HOST_VERIFIER_LOGS_PATH}}:${{ENV_VERIFIER_LOGS_PATH}}"]
    deploy: {{resources: {{limits: {{cpus: "${{CPUS}}", memory: "${{MEMORY}}"}}}}}}
  other:
    image: {BUSYBOX}
    stop_signal: SIGKILL
    command: [sleep, "777"]
    deploy: {{resources: {{limits: {{memory: 32M}}}}}}
"""
SERVER = """
import sys
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("vault")

@server.tool()
def key(ctx: Context) -> str:
    return f"{sys.argv[1]} got {ctx.request_context.request.headers['x-key']}"

server.run(sys.argv[1], host="127.0.0.2", port=int(sys.argv[2]))
"""


def test_a_default_run_gives_harbors_verdicts(run, tmp_path):
    cases = {
        "server": {
            "files": {
                "solution/solve.sh": script(f"echo 42 > n; httpd; mkdir /tests; touch /tests/kept {REWARD}.kept"),
                "tests/test.sh": rewarding(f"wget -qO got 127.0.0.1/n && ls /tests/kept {REWARD}.kept >&2"),
            }
        },
        "server-that-logs": {
            "files": {
                "solution/solve.sh": script(
                    "(until [ -e go ]; do sleep 0.1; done; echo a && echo b >&2; mv go went) &"
                ),
                "tests/test.sh": rewarding("touch go; timeout 30 sh -c 'until [ -e went ]; do sleep 0.1; done'"),
            }
        },
        "partial": {
            "files": {
                "tests/test.sh": script(f"echo 0 > {REWARD}; echo '{{\"reward\": 0.6}}' > /logs/verifier/reward.json")
            }
        },
        "planted": {
            "files": {
                "solution/solve.sh": script("echo '{\"reward\": 1}' > /logs/verifier/reward.json"),
                "tests/test.sh": rewarding("false"),
            }
        },
        "excluded": {
            "toml": 'artifacts = [{source = "/app", exclude = ["**/node_modules/**", "app", "./top"]}]\n'
            'verifier.environment_mode = "separate"',
            "files": {
                "solution/solve.sh": script(
                    "mkdir node_modules src; head -c 2000000 /dev/zero > node_modules/big; touch top src/top"
                ),
                "tests/test.sh": rewarding('[ "$(find . -type f)" = ./src/top ]'),
            },
        },
        "migrated": {
            "files": {
                "task.toml": "[environment]\ncpus = 1\nenv = {OWN = 'a \"$b\" \\c', DOCKER_HOST = 'unix:///none'}",
                "environment/Dockerfile": f"FROM {BUSYBOX}\nWORKDIR /app\n",
                "environment/docker-compose.yaml": MIGRATED,
                "tests/test.sh": rewarding('[ "$COPY" = "$OWN" ] && [ -n "$OWN" ]'),
            }
        },
        "windows": {"environment": 'os = "windows"'},
    }
    for name, settings in cases.items():
        harbor_task(tmp_path / "suite" / name, **settings)

    report = run("suite", "--agent", "oracle", "--skip-refused", "--set", "sizes.changes_mb=1", expect=None)

    scores = {trial["task"]: trial["score"] for trial in report["trials"]}
    passed = dict.fromkeys(["server", "server-that-logs", "excluded", "migrated"], 1)
    assert scores == passed | {"partial": 0.6, "planted": 0}, report["trials"]
    assert any("(grading = harbor)" in note for note in report["notes"])
    assert any(note.startswith("Task windows was left out") and "environment.os" in note for note in report["notes"])


def test_refused_tasks_are_listed_together(tmp_path):
    containers.need()
    harbor_task(tmp_path / "suite/fine")
    harbor_task(tmp_path / "suite/served", environment='mcp_servers = [{name = "a", url = "http://a/sse"}]')
    for name in ("first", "second"):
        harbor_task(tmp_path / "suite" / name, environment='os = "windows"')
    agent = {"agent": "command", "command": "true"}

    said = refusal(planned, "suite", **agent)

    assert all(part in said for part in ("3 of 4", "task first:", "task second:", "mcp_servers", "--skip-refused"))
    assert [task.id for task in planned("suite", **agent, skip_refused=True).tasks] == ["fine"]
    assert "task first:" in refusal(planned, "suite", tasks="first", agent="noop", skip_refused=True)


def test_a_run_keeps_its_grading_and_is_never_mixed_with_another(tmp_path):
    containers.need()
    tests = script(f"echo 0 > {REWARD}; echo '{{\"reward\": 0.6}}' > /logs/verifier/reward.json")
    harbor_task(tmp_path / "suite/task", files={"tests/test.sh": tests})
    new = api.run(experiment(""), agent="noop", out="new")
    # The first release stored no defaults, and named no grading.
    manifest = json.loads(Path(shutil.copytree("new", "old"), "manifest.json").read_text())
    del manifest["order"]["suite_defaults"], manifest["tasks"][0]["grading"]
    write_files("old", {"manifest.json": json.dumps(manifest)})
    shutil.rmtree("old/trials")

    old = api.load("old").resume()

    assert [run.report.trials[0].score for run in (new, old)] == [0.6, 0]
    assert any("(grading = strict)" in note for note in old.report.notes)
    assert "the grading harbor" in refusal(api.merge, new, old, out="merged")
    assert "the grading harbor" in refusal(api.compare, new, old)
    experiment('grading = "strict"')
    assert "the grading harbor" in refusal(new.resume) and "the grading harbor" in refusal(new.regrade)


@pytest.fixture
def ports():
    """By transport, the port of a server of the official library."""
    pytest.importorskip("mcp")
    found, servers = {}, []
    for transport in ("streamable-http", "sse"):
        with socket.create_server(("127.0.0.2", 0)) as free:
            found[transport] = free.getsockname()[1]
        servers.append(subprocess.Popen([sys.executable, "-c", SERVER, transport, str(found[transport])]))

    def listens(port):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.2", port)) == 0

    try:
        wait_until(lambda: all(map(listens, found.values())))
        yield found
    finally:
        for server in servers:
            server.kill()
            server.wait()


def test_the_agent_gets_a_tasks_servers_and_skills_in_an_image_without_python(run, model, ports, tmp_path):
    toml = '[environment]\nskills_dir = "/skills"\nnetwork_mode = "allowlist"\nallowed_hosts = ["127.0.0.2"]\n'
    for name, transport, path in (("new one", "streamable-http", "mcp"), ("old", "sse", "sse")):
        toml += f'[[environment.mcp_servers]]\nname = "{name}"\ntransport = "{transport}"\n'
        toml += f'url = "http://127.0.0.2:{ports[transport]}/{path}"\nheaders.X-Key = "key ${{KEY}}"\n'
    files = {
        "task.toml": toml,
        "environment/Dockerfile": f"FROM {BUSYBOX}\nWORKDIR /app\nCOPY SKILL.md /skills/greet/\n",
        "environment/SKILL.md": "---\nname: greet\ndescription: For greetings.\n---\nSay ahoy.\n",
    }
    harbor_task(tmp_path / "task", files=files)
    model.script = in_turn(call("mcp__new_one__key"), call("mcp__old__key"), call("skill", name="greet"))

    run("task", "--model", "openai/m", "--set", "allow_variables=KEY", env={"KEY": "seven"})

    system, *_ = messages = model.requests[-1]["messages"]
    first, second, skill = (message["content"] for message in messages if message["role"] == "tool")
    assert (first, second) == ("streamable-http got key seven", "sse got key seven")
    assert "For greetings." in system["content"] and "Say ahoy." in skill
