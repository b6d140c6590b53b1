"""Real agent CLIs from Proctor's cache, run where the only network is a loopback of their own.

with Offline(model) as offline:
    proctor.run(suite, *clis.flags("codex"), "--model", "openai/gpt-5.5", prefix=offline.prefix)
"""

import os
import selectors
import socket
import subprocess
import sys
import tempfile
import threading
from functools import cache

import pytest

from proctor.agents import installs
from proctor.agents.releases import RELEASES

from support import needs
from support.model import Say, call

IN_CI = ("claude-code", "codex", "gemini-cli", "pi")
_PATCH = "*** Begin Patch\n*** Update File: calc.py\n@@\n-    return {}\n+    return a + b\n*** End Patch\n"
_UNSHARE = ("unshare", "--net", *(() if os.geteuid() == 0 else ("--map-root-user",)))
_INSIDE = """
import os, socket, subprocess, sys
subprocess.run(["ip", "link", "set", "lo", "up"], check=True, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})
listeners = [socket.create_server(("127.0.0.1", int(port))) for port in sys.argv[2].split()]
with socket.socket(socket.AF_UNIX) as door:
    door.connect(sys.argv[1])
    socket.send_fds(door, [b"."], [listener.fileno() for listener in listeners])
os.execvp(sys.argv[3], sys.argv[3:])
"""


def need_all():
    """What CI leaves out runs only under `make test-agents`."""
    if not os.environ.get("PROCTOR_ALL_AGENTS"):
        pytest.skip("`make test-agents` runs this test")


def need(name):
    if name not in IN_CI:
        need_all()
    is_there = RELEASES[name].pinned in installs.installed(name)
    needs.unless(None if is_there else f"{name} is not installed: run `proctor agents install {name}`")


def flags(name):
    """They name the pinned version, so that a CLI on this machine's PATH is never taken."""
    if name == "builtin":
        return ()
    need(name)
    return ("--agent", name, "--set", f"agent_version={RELEASES[name].pinned}")


def edit(name, old="a - b"):
    """The reply that fixes calc.py with an agent's own tool. Codex needs the model name gpt-5.5 for it."""
    strings = {"old_string": old, "new_string": "a + b"}
    return {
        "claude-code": call("Edit", file_path="calc.py", **strings),
        "codex": Say(calls=[("apply_patch", _PATCH.format(old))]),
        "gemini-cli": call("replace", file_path="calc.py", instruction="Add.", **strings),
        "pi": call("edit", path="calc.py", edits=[{"oldText": old, "newText": "a + b"}]),
        "oh-my-pi": call("edit", i="Fixing", path="calc.py", **strings),
        "opencode": call("edit", filePath="calc.py", oldString=old, newString="a + b"),
        "mini-swe-agent": call("bash", command=f"grep -q '{old}' calc.py && sed -i s/-/+/ calc.py"),
    }[name]


def shell(name, line):
    if name == "codex":
        return call("exec_command", cmd=line)
    return call({"claude-code": "Bash", "gemini-cli": "run_shell_command"}.get(name, "bash"), command=line)


def done(name):
    return shell(name, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT") if name == "mini-swe-agent" else Say("Done.")


@cache
def _no_namespace():
    works = subprocess.run([*_UNSHARE, "true"], capture_output=True, check=False).returncode == 0
    return None if works else "a network namespace cannot be made"


class Offline:
    """`prefix` runs a command in a new network namespace, in which these scripted models have their usual ports."""

    def __init__(self, *models):
        needs.program("unshare")
        needs.unless(_no_namespace())
        self._servers = {model.port: model._server for model in models}
        self._folder = tempfile.TemporaryDirectory()
        path = f"{self._folder.name}/door"
        self._door = socket.create_server(path, family=socket.AF_UNIX)
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self.prefix = (*_UNSHARE, sys.executable, "-S", "-c", _INSIDE, path, " ".join(map(str, self._servers)))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._thread.join()
        self._folder.cleanup()

    def _serve(self):
        with selectors.DefaultSelector() as selector:
            selector.register(self._door, selectors.EVENT_READ)
            while not self._over.is_set():
                for key, _ in selector.select(0.1):
                    connection, address = key.fileobj.accept()
                    if key.fileobj is not self._door:
                        self._servers[connection.getsockname()[1]].process_request(connection, address)
                        continue
                    with connection:
                        for handle in socket.recv_fds(connection, 1, 64)[1]:
                            selector.register(socket.socket(fileno=handle), selectors.EVENT_READ)
            for key in list(selector.get_map().values()):
                key.fileobj.close()


OWN_PRICE = ("--set", "price={input=1, output=1}")
"""Flags that spare a vendor's model, on the scripted server, the caveat about its list price."""
