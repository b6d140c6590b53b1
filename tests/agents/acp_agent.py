"""An ACP agent without a library, which does all its work through its client. Its argument names a fault."""

import itertools
import json
import os
import sys
import urllib.request
from contextlib import suppress

FAULT = "".join(sys.argv[1:])
NUMBERS = itertools.count()


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def ask(method, **params):
    send(id=next(NUMBERS), method=method, params={"sessionId": "one", **params})
    answer = json.loads(sys.stdin.readline())
    return answer.get("result") or answer.get("error")


def call_model(text):
    body = json.dumps({"model": os.environ["PROCTOR_MODEL"], "messages": [{"role": "user", "content": text}]})
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    urllib.request.urlopen(
        urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode(), headers)
    )


def work(prompt):
    if FAULT == "idles":
        return "end_turn"
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("reject_once", "allow_always", "allow_once")]
    path = f"{os.getcwd()}/calc.py"
    seen = {
        "prompt": prompt[0]["text"],
        "permission": ask("session/request_permission", toolCall={"toolCallId": "1"}, options=options),
        "line": ask("fs/read_text_file", path=path, line=2, limit=1),
        "outside": ask("fs/read_text_file", path=os.environ.get("OUTSIDE", "/absent")),
    }
    ask("fs/write_text_file", path=path, content=ask("fs/read_text_file", path=path)["content"].replace("-", "+"))
    terminal = ask("terminal/create", command="echo unseen; echo é$HOME; exit 3", outputByteLimit=13)
    ask("terminal/wait_for_exit", **terminal)
    seen["terminal"] = ask("terminal/output", **terminal)
    ask("terminal/release", **terminal)
    if "PROCTOR_MODEL" in os.environ:
        call_model(json.dumps(seen))
    if FAULT == "dies":
        sys.exit("out of luck")
    while FAULT == "loops":
        with suppress(OSError):
            call_model("Again.")
    return FAULT or "end_turn"


print("A banner, which is no message.", flush=True)
is_logged_in = False
for line in sys.stdin:
    message = json.loads(line)
    method, params = message["method"], message["params"]
    if method == "initialize":
        methods = [{"id": name, "name": name} for name in ("browser", "api-key")]
        result = {"protocolVersion": 99 if FAULT == "is-newer" else 1, "authMethods": methods}
    elif method == "authenticate":
        is_logged_in, result = params["methodId"] == "api-key", {}
    elif not is_logged_in:
        send(id=message["id"], error={"code": -32000, "message": "Authentication required"})
        continue
    else:
        result = {"sessionId": "one"} if method == "session/new" else {"stopReason": work(params["prompt"])}
    send(id=message["id"], result=result)
