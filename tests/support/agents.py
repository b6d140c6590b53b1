"""Command agents that call the model through their trial's endpoint."""

import shlex

SOLVE = "sed -i s/-/+/ calc.py"

_CLIENT = """
import http.client, json, os
def ask(key=os.environ["OPENAI_API_KEY"], **fields):
    _, _, host, path = os.environ["OPENAI_BASE_URL"].split("/", 3)
    connection = http.client.HTTPConnection(host)
    body = {"model": "any", "messages": [{"role": "user", "content": open(os.environ["PROCTOR_PROMPT_FILE"]).read()}]}
    headers = {"Authorization": f"Bearer {key}"}
    connection.request("POST", f"/{path}/chat/completions", json.dumps(body | fields), headers)
    response = connection.getresponse()
    return response.status, response.read().decode()
"""


def client(code):
    """A shell command that runs Python code, in which `ask(**fields)` gives a call's status and body."""
    return f"python3 -S -c {shlex.quote(_CLIENT + code)}"


def command(line):
    """The flags for a command agent."""
    return ("--agent", "command", "--command", line)
