"""Starts the Ouroboros server and gives it one task.

It prints a line when the server is ready, reads the task from stdin, and prints a line on how that ended. It runs in
the sandbox on Ouroboros's own Python, so it imports only the standard library.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

Payload = dict[str, Any]
_HOST = "127.0.0.1"
_SECONDS_TO_START = 240
_ENDED = ("completed", "failed", "cancelled", "rejected_duplicate")


class Server:
    def __init__(self, checkout: Path, folder: Path) -> None:
        repo, data = folder / "repo", folder / "data"
        for earlier in (repo, data):
            shutil.rmtree(earlier, ignore_errors=True)
        # It writes to its own source folder, and a mount is read-only.
        shutil.copytree(checkout, repo, symlinks=True)
        data.mkdir()
        with socket.create_server((_HOST, 0)) as first, socket.create_server((_HOST, 0)) as second:
            self._port, service_port = first.getsockname()[1], second.getsockname()[1]
        settings = json.loads((folder / "settings.json").read_bytes()) | {
            "OUROBOROS_SERVER_HOST": _HOST,
            "OUROBOROS_SERVER_PORT": str(self._port),
            "OUROBOROS_HOST_SERVICE_PORT": str(service_port),
        }
        (data / "settings.json").write_text(json.dumps(settings))
        places = {"APP_ROOT": folder, "REPO_DIR": repo, "DATA_DIR": data, "SETTINGS_PATH": data / "settings.json"}
        variables = os.environ | settings | {f"OUROBOROS_{name}": str(path) for name, path in places.items()}
        self.process = subprocess.Popen(
            [sys.executable, "server.py"], cwd=repo, env=variables, stdin=subprocess.DEVNULL, stdout=sys.stderr
        )

    def ask(self, path: str, body: Payload | None = None) -> Payload:
        with closing(HTTPConnection(_HOST, self._port, timeout=120)) as connection:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, data, {"Content-Type": "application/json"})
            answer: Payload = json.load(connection.getresponse())
            return answer

    def poll(self, path: str, is_awaited: Callable[[Payload], object], seconds: float = float("inf")) -> Payload:
        deadline = time.monotonic() + seconds
        while self.process.poll() is None:
            with suppress(OSError, HTTPException, ValueError):
                if is_awaited(answer := self.ask(path)):
                    return answer
            if time.monotonic() > deadline:
                sys.exit(f"the server was not ready after {seconds} s")
            time.sleep(0.25)
        sys.exit(f"the server exited with {self.process.returncode}")


def _make_repository() -> None:
    """Make the workspace a git repository, which Ouroboros requires."""
    if not Path(".git").exists():
        git = ["git", "-c", "user.name=proctor", "-c", "user.email=proctor@localhost"]
        for words in (["init", "-q"], ["add", "-A"], ["commit", "-q", "--allow-empty", "-m", "Start"]):
            subprocess.run([*git, *words], check=True, stdout=sys.stderr)


def _run(server: Server, task: Payload) -> Payload:
    origin = {"source": "proctor", "delegation_role": "root", "disabled_tools": task["disabled_tools"]}
    task |= {"workspace_root": str(Path.cwd()), "workspace_mode": "external", "memory_mode": "empty"}
    created = server.ask("/api/tasks", task | {"actor_id": "proctor", "source": "proctor", "metadata": origin})
    if not created.get("task_id"):
        sys.exit(f"the server refused the task: {created}")
    ended = server.poll(f"/api/tasks/{created['task_id']}", lambda answer: answer.get("status") in _ENDED)
    # Its worker may still be calling the model, and a call that is cut off has an unknown cost.
    server.poll("/api/state", lambda state: state.get("running_count") == 0)
    return {"status": ended["status"], "result": ended.get("result")}


def main() -> None:
    _make_repository()
    server = Server(Path(sys.argv[1]), Path(__file__).parent)
    try:
        server.poll("/api/state", lambda s: s.get("supervisor_ready") and s.get("workers_total"), _SECONDS_TO_START)
        print(json.dumps({"status": "ready"}), flush=True)
        print(json.dumps(_run(server, json.load(sys.stdin))), flush=True)
    finally:
        server.process.kill()


if __name__ == "__main__":
    main()
