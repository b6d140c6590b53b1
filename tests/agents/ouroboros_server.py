"""A stand-in for Ouroboros's server.py: its task API, one edit tool and a Chat loop."""

import json
import os
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

SETTINGS = json.loads(Path(os.environ["OUROBOROS_SETTINGS_PATH"]).read_text())
STATE = {"supervisor_ready": True, "workers_total": 0, "running_count": 0}
TASK = {"status": "scheduled"}


def ask(messages, names):
    _, _, host, path = SETTINGS["OPENAI_COMPATIBLE_BASE_URL"].split("/", 3)
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    body = {"model": SETTINGS["OUROBOROS_MODEL"], "messages": messages, "tools": tools}
    connection = HTTPConnection(host)
    headers = {"Authorization": f"Bearer {SETTINGS['OPENAI_COMPATIBLE_API_KEY']}"}
    connection.request("POST", f"/{path}/chat/completions", json.dumps(body), headers)
    return json.load(connection.getresponse())["choices"][0]["message"]


def edit(workspace, path, old_str, new_str):
    file = Path(workspace, path)
    if old_str not in file.read_text():
        return "⚠️ STR_REPLACE_ERROR: no match"
    file.write_text(file.read_text().replace(old_str, new_str))
    return "Replaced."


def work(task):
    if SETTINGS.get("ENDING") == "hang":
        return
    names = sorted({"edit_text", "apply_patch", "run_command", "web_search"} - set(task["disabled_tools"]))
    messages = [{"role": "user", "content": task["description"]}]
    while calls := (reply := ask(messages, names)).get("tool_calls"):
        result = edit(task["workspace_root"], **json.loads(calls[0]["function"]["arguments"]))
        messages += [reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": result}]
    if SETTINGS.get("ENDING") == "exit":
        os._exit(3)
    TASK.update(status=SETTINGS.get("ENDING", "completed"), result="as told")
    time.sleep(0.5)
    ask([{"role": "user", "content": "Reflect."}], [])
    STATE["running_count"] = 0


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"/api/state": STATE, "/api/tasks/7": TASK}[self.path])

    def do_POST(self):
        task = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not STATE["workers_total"] or not Path(task["workspace_root"], ".git").exists():
            return self.answer({"error": "no worker, or no git repository"})
        STATE["running_count"] = 1
        threading.Thread(target=work, args=(task,)).start()
        return self.answer({"ok": True, "task_id": "7"})

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


Path("written-at-start").touch()
assert not Path("devtools/benchmarks").exists()
threading.Timer(0.3, STATE.update, kwargs={"workers_total": 1}).start()
HTTPServer((SETTINGS["OUROBOROS_SERVER_HOST"], int(SETTINGS["OUROBOROS_SERVER_PORT"])), Handler).serve_forever()
