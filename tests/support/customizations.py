"""An experiment that gives its agent an instruction file, a skill and an MCP server."""

from support.suites import write_files

RULE = "Always hum a shanty."
DESCRIPTION = "Reviews arithmetic & sums."
BODY = "Count on your fingers."
ANSWER = "The answer is in the evals."
# It needs no library, so it runs in any image, and it imports a module that lies beside it.
SERVER = """
import json, os, sys
from glossary import WORDS
TOOL = {"name": "look_up", "description": "Explain a word.",
        "inputSchema": {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]}}
for line in sys.stdin:
    message = json.loads(line)
    method, given = message.get("method"), message.get("params") or {}
    if method == "initialize":
        reply = {"result": {"protocolVersion": given["protocolVersion"], "capabilities": {"tools": {}},
                            "serverInfo": {"name": "docs", "version": "1"}}}
    elif method == "tools/list":
        reply = {"result": {"tools": [TOOL]}}
    elif method == "tools/call":
        text = f"{WORDS[given['arguments']['word']]}, says {os.environ['AUTHOR']} in {os.getcwd()}"
        reply = {"result": {"content": [{"type": "text", "text": text}]}}
    else:
        reply = {"error": {"code": -32601, "message": "no such method"}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""
LOOKED_UP = "to join numbers, says a 'sailor' in /workspace"
SETTINGS = {
    "instructions": 'instructions = "AGENTS.md"\n',
    "skills": 'skills = ["skills/review"]\n',
    "mcp_servers": """[mcp_servers.docs]
command = ["python3", "server.py"]
files = ["glossary.py"]
env = { AUTHOR = "a 'sailor'" }
""",
}
FILES = {
    "AGENTS.md": f"{RULE}\n",
    # As Notepad saves it.
    "skills/review/SKILL.md": f"\ufeff---\r\nname: review\r\ndescription: {DESCRIPTION}\r\n---\r\n{BODY}\r\n",
    "skills/review/references/sums.md": "Carry the one.\n",
    "skills/review/evals/evals.json": ANSWER,
    "skills/review/eval_queries.json": ANSWER,
    "skills/review/tests/triggers.json": f'[{{"query": "{ANSWER}", "should_trigger": true}}]',
    "server.py": SERVER,
    "glossary.py": 'WORDS = {"add": "to join numbers"}\n',
}


def write_experiment(folder, settings=tuple(SETTINGS), more=""):
    text = 'suite = "suite"\n' + "".join(SETTINGS[key] for key in settings) + more
    return write_files(folder, FILES | {"experiment.toml": text}) / "experiment.toml"
