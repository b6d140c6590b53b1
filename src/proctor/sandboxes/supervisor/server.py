"""Forks a supervisor for each sandbox, which is far quicker than starting Python.

Each request on stdin is one byte with the new supervisor's control socket. All else goes over that socket, so
this process learns nothing of one sandbox that the next could inherit.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import gc
import os

from .commands import Supervisor
from .messages import receive_order, receive_values
from .namespaces import Namespaces
from .processes import Host, reaped


def main() -> None:
    # A collection would make each fork copy the pages that it shares.
    gc.freeze()
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    requests = _socket.socket(fileno=os.dup(0))
    requests.send(b"\0")
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    while handles := receive_order(requests)[1]:
        if not os.fork():
            try:
                requests.close()
                supervise(_socket.socket(fileno=handles[0]))
            finally:
                os._exit(0)
        os.close(handles[0])
        reaped()
    reaped()
    os._exit(0)


def supervise(control: _socket.socket) -> None:
    """Open the sandbox that Proctor asks for, and serve it until Proctor stops sending."""
    control.send(b"%d\n" % os.getpid())
    folder, bubblewrap, most_processes, most_bytes = receive_values(control.fileno())
    place = Namespaces() if bubblewrap else Host()
    try:
        try:
            if isinstance(place, Namespaces):
                place.enter(bubblewrap, control.fileno())
                place.limit(most_processes, most_bytes)
            os.chdir(folder)
        except OSError as error:
            control.sendall(b"!" + str(error).encode(errors="replace"))
            return
        Supervisor(control, place).serve()
    finally:
        place.close()
        # Proctor waits for this, and need not wait for the kernel to take the namespaces apart.
        control.close()
