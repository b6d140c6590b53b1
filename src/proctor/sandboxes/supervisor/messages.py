"""Reading and writing on the sockets to Proctor."""

import _socket
import marshal
import os
import sys
from typing import Any

_HANDLE_BYTES = 4
_ROOM_FOR_HANDLES = _socket.CMSG_SPACE(4 * _HANDLE_BYTES)


def receive_order(source: _socket.socket) -> tuple[bytes, list[int]]:
    """Read one byte and the file descriptors that come with it."""
    order, extras, _, _ = source.recvmsg(1, _ROOM_FOR_HANDLES)
    handles = memoryview(extras[0][2]).cast("i").tolist() if extras else []
    for handle in handles:
        os.set_inheritable(handle, False)
    return order, handles


def receive_values(channel: int) -> Any:
    """Read what Proctor has marshalled, after its length."""
    return marshal.loads(_read_exactly(channel, int.from_bytes(_read_exactly(channel, 4))))


def answer(channel: int, byte: int, *handles: int) -> None:
    """Send a byte with file descriptors, and close them and the channel. Proctor may have stopped listening."""
    reply, packed = _socket.socket(fileno=channel), b"".join(h.to_bytes(_HANDLE_BYTES, sys.byteorder) for h in handles)
    try:
        reply.sendmsg([bytes([byte])], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)] if handles else [])
    except OSError:
        return
    finally:
        for handle in (*handles, reply.detach()):
            os.close(handle)


def _read_exactly(handle: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := os.read(handle, size - len(data))):
            raise EOFError
        data += piece
    return data
