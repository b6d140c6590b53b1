"""Stand-ins for a machine with three cards: nvidia-smi, device files, and NVIDIA's part of a container engine."""

import json
import os
import re
import socket
import socketserver
import tempfile
import threading
from contextlib import contextmanager, suppress

from support.suites import write_files

MINORS = {"GPU-a": 2, "GPU-b": 0, "GPU-c": 1}
"""In the order of their indexes, which their device files do not share."""
_NVIDIA_SMI = """#!/bin/sh
here=${0%/*}
case $1 in
--query-gpu=index,uuid,name)
    printf '0, GPU-a, NVIDIA A100-SXM4-80GB\\n1, GPU-b, NVIDIA A10\\n2, GPU-c, NVIDIA A10\\n' ;;
--query-gpu=uuid,memory.used,utilization.gpu) echo "$PPID" >>"$here/probes"; cat "$here/load" ;;
-q) echo "    Minor Number      : $(cat "$here/$3")" ;;
*) exit 2 ;;
esac
"""


class Machine:
    def __init__(self, folder):
        self.folder = folder
        write_files(folder / "bin", {"nvidia-smi": _NVIDIA_SMI, "probes": ""} | {k: str(v) for k, v in MINORS.items()})
        write_files(
            folder / "dev", {f"nvidia{minor}": f"{uuid}\n" for uuid, minor in MINORS.items()} | {"nvidiactl": ""}
        )
        (folder / "bin/nvidia-smi").chmod(0o755)
        self.env = {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
        self.flags = ("--set", f"gpu_device_folder={folder / 'dev'}", "--set", f"gpu_lease_folder={folder / 'leases'}")
        self.load()

    def load(self, a="0, 0", b="0, 0", c="[N/A], [N/A]"):
        """Each card's memory in use and utilisation."""
        (self.folder / "bin/load").write_text(f"GPU-a, {a}\nGPU-b, {b}\nGPU-c, {c}\n")

    def has_waited(self, process):
        """Whether it has tried for a card, got none, and tried again."""
        return (self.folder / "bin/probes").read_text().split().count(str(process.pid)) > 1

    @contextmanager
    def engine(self, grants=lambda asked: asked):
        """The address of the tests' engine, behind a relay that turns a request for cards into their files."""
        machine = self

        class Relay(socketserver.StreamRequestHandler):
            rbufsize = 0

            def handle(self):
                head = b"".join(iter(lambda: self.rfile.readline().removeprefix(b"\r\n"), b""))
                if head.startswith(b"POST /containers/create"):
                    size, body = int(re.search(rb"Length: (\d+)", head)[1]), b""
                    while len(body) < size:
                        body += self.rfile.read(size - len(body))
                    body = machine._with_files(json.loads(body), grants)
                    head = re.sub(rb"Length: \d+", b"Length: %d" % len(body), head) + b"\r\n" + body
                elif head:
                    head += b"\r\n"
                with socket.socket(socket.AF_UNIX) as far:
                    far.connect(os.environ["DOCKER_HOST"].removeprefix("unix://"))
                    far.sendall(head)
                    threading.Thread(target=_copy, args=(self.request, far), daemon=True).start()
                    _copy(far, self.request)

        with (
            tempfile.TemporaryDirectory() as short,
            socketserver.ThreadingUnixStreamServer(f"{short}/api", Relay) as server,
        ):
            server.daemon_threads = True
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield f"unix://{short}/api"
            finally:
                server.shutdown()

    def _with_files(self, settings, grants):
        for request in settings["HostConfig"].pop("DeviceRequests", ()):
            assert request["Capabilities"] == [["gpu"]]
            for name in (f"nvidia{MINORS[uuid]}" for uuid in grants(request["DeviceIDs"])):
                source = str(self.folder / "dev" / name)
                settings["HostConfig"]["Mounts"].append({"Type": "bind", "Source": source, "Target": f"/dev/{name}"})
        return json.dumps(settings).encode()


def _copy(source, target):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
