"""Forks a supervisor for each sandbox, which takes a tenth of the time that starting Python would.

Each request on stdin is one byte with the new supervisor's control socket. All else goes over that socket, so
this process learns nothing of one sandbox that the next could inherit.
"""

import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from .commands import Supervisor, receive
from .namespaces import Namespaces
from .processes import Host


def main() -> NoReturn:
    # In a sandbox, an import would search folders that commands can write to.
    sys.meta_path.clear()
    # A collection would make each fork copy the pages that it shares.
    gc.freeze()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    requests = socket.socket(fileno=os.dup(0))
    requests.send(b"+")
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    while True:
        handles = socket.recv_fds(requests, 1, 1)[1]
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not handles:
            os._exit(0)
        with suppress(OSError):
            if not os.fork():
                try:
                    requests.close()
                    supervise(socket.socket(fileno=handles[0]))
                finally:
                    os._exit(0)
        os.close(handles[0])


def supervise(control: socket.socket) -> None:
    """Open the sandbox that Proctor asks for, and serve it until Proctor stops sending."""
    control.send(b"%d\n" % os.getpid())
    folder, bubblewrap, most_processes, most_bytes = receive(control.fileno())
    place = Namespaces() if bubblewrap else Host()
    try:
        try:
            if isinstance(place, Namespaces):
                place.enter(bubblewrap, control.fileno())
                place.limit(most_processes, most_bytes)
            os.chdir(folder)
        except OSError as error:
            control.sendall(b"!" + os.fsencode(str(error)))
            return
        Supervisor(control, place).serve()
    finally:
        place.close()
        # Proctor waits for this, and need not wait for the kernel to take the namespaces apart.
        control.close()
