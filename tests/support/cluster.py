"""A real Ray cluster of two nodes, in a network namespace that has only loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from support import needs
from support.cli import Proctor, wait_until
from support.gpus import Machine
from support.model import ScriptedModel

ADDRESS = "127.0.0.1:6379"
CPUS = 2
"""Of each node."""
CARDS = {"head": "1", "second": "0,2"}
"""The stand-in cards that each node hands out."""
_IS_ROOT = os.geteuid() == 0
_OWN_PROCESSES = ("--pid", "--fork", "--kill-child", "--mount-proc")
_LISTEN = """
import socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])
"""


class Cluster:
    """Each node has its own processes, home and cache, and an empty folder where the drivers' files are."""

    def __init__(self):
        needs.unless(None if find_spec("ray") else "the ray extra is not installed")
        needs.bubblewrap()
        needs.program("nsenter")
        # Ray's sockets need a short path.
        self.folder = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))
        self.drivers = self.folder / "drivers"
        self.drivers.mkdir()
        self.nodes = {}
        self.machine = Machine(self.folder / "machine")
        self._env = {
            "PATH": f"{Path(sys.executable).parent}:{self.machine.folder}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "LANG": "C.UTF-8",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "disabled",
            "RAY_TMPDIR": str(self.folder),
            # Ray's own deadlines are too short for a loaded machine.
            "RAY_agent_register_timeout_ms": "300000",
            "RAY_raylet_start_wait_time_s": "300",
            "RAY_worker_register_timeout_seconds": "300",
        } | {name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ}
        line = ["unshare", "--net", *(() if _IS_ROOT else ("--map-root-user",))]
        line += ["sh", "-c", "ip link set lo up && echo up && exec cat"]
        self._network = subprocess.Popen(line, env=self._env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        needs.unless(None if self._network.stdout.readline() else "a network namespace cannot be made here")
        as_user = () if _IS_ROOT else ("--user", "--preserve-credentials")
        self.prefix = ("nsenter", f"--target={self._network.pid}", "--net", *as_user)

    def close(self):
        for name in list(self.nodes):
            self.kill(name)
        self._network.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        """Start whichever node is not running."""
        if "head" not in self.nodes:
            self._start("head", "--head", "--port=6379", "--include-dashboard=false", "--disable-usage-stats")
        if "second" not in self.nodes:
            self._start("second", f"--address={ADDRESS}")

    def kill(self, name):
        """All of a node's processes at once, as when its power fails."""
        node = self.nodes.pop(name)
        node.kill()
        node.wait()

    def proctor(self, name):
        folder = Path(tempfile.mkdtemp(prefix=name, dir=self.drivers))
        proctor = _Inside(folder, self.prefix)
        proctor.env = self._env | {"HOME": str(folder / "home")}
        return proctor

    @contextmanager
    def model(self, script=None):
        model = ScriptedModel(script)
        ours, theirs = socket.socketpair()
        with ours, theirs:
            subprocess.run(
                [*self.prefix, sys.executable, "-S", "-c", _LISTEN, str(model.port)], stdin=theirs, check=True
            )
            model._server.socket.close()
            model._server.socket = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        with model:
            yield model

    def _start(self, name, *flags):
        home, log = self.folder / name, self.folder / f"{name}.log"
        home.mkdir(exist_ok=True)
        ports = 20000 + 1000 * len(self.nodes)
        line = [*self.prefix, "unshare", *_OWN_PROCESSES, "sh", "-c", 'mount -t tmpfs none "$0" && "$@"', self.drivers]
        line += [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *flags, f"--num-cpus={CPUS}"]
        line += [f"--num-gpus={len(CARDS[name].split(','))}", "--node-ip-address=127.0.0.1"]
        line += [f"--object-store-memory={100 << 20}"]
        line += [f"--min-worker-port={ports}", f"--max-worker-port={ports + 999}"]
        env = self._env | {"HOME": str(home), "TMPDIR": str(home), "PYTHONUNBUFFERED": "1"}
        env["CUDA_VISIBLE_DEVICES"] = CARDS[name]
        with log.open("w") as output:
            node = subprocess.Popen(line, env=env, cwd=home, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        self.nodes[name] = node
        wait_until(lambda: node.poll() is not None or "Ray runtime started" in log.read_text(), 400)
        assert node.poll() is None, log.read_text()


class _Inside(Proctor):
    def __init__(self, folder, prefix):
        super().__init__(folder)
        self._prefix = prefix

    def start(self, *arguments, **options):
        return super().start(*arguments, prefix=self._prefix, **options)

    def python(self, program):
        """Run a Python program as a driver, and return what it printed."""
        command = [*self._prefix, sys.executable, "-c", program]
        done = subprocess.run(command, env=self.env, cwd=self.folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
        return done.stdout
