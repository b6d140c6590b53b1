"""A Chat Completions server that reads, edits and finishes. To stay out of the figures, it parses no JSON.

The address says how it behaves: /SCRIPT/PACE/v1. SCRIPT is files, bash or stream, and files-N takes N requests in
place of three, by reading again and again. PACE is the seconds before each reply, or `hold`, which keeps each trial's
last reply back until /release. It prints its port when it listens.
"""

import asyncio
import json
import re
import time
from contextlib import suppress

PAUSE_MARK = "Pause in mid-reply."
PAUSE_SECONDS = 1.0
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_AMOUNT = re.compile(rb"should add (\d+)")
_RESULT = re.compile(rb'"role": ?"tool"')
_COMMON = {"id": "reply", "created": 1, "model": "loop"}
_USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}


def _event(choices: list[dict], **more: dict) -> bytes:
    return f"data: {json.dumps(_COMMON | {'object': 'chat.completion.chunk', 'choices': choices} | more)}\n\n".encode()


_WORD = _event([{"index": 0, "delta": {"role": "assistant", "content": "word "}, "finish_reason": None}])
_STOP = _event([{"index": 0, "delta": {}, "finish_reason": "stop"}])
_EVENTS = [b"%x\r\n%b\r\n" % (len(e), e) for e in [*[_WORD] * 20, _STOP, _event([], usage=_USAGE), b"data: [DONE]\n\n"]]


def _next_call(script: str, body: bytes) -> dict | None:
    script, _, requests = script.partition("-")
    turn, reads = len(_RESULT.findall(body)), int(requests or 3) - 2
    amount = _AMOUNT.search(body)[1].decode()
    wrong, right = f"value - {amount}", f"value + {amount}"
    if turn < reads:
        name, arguments = ("bash", {"command": "cat calc.py"}) if script == "bash" else ("read", {"path": "calc.py"})
    elif turn > reads or wrong.encode() not in body:  # A harness that did not show the file gets no fix.
        return None
    elif script == "bash":
        name, arguments = "bash", {"command": f"sed -i 's/{wrong}/{right}/' calc.py"}
    else:
        name, arguments = "replace", {"path": "calc.py", "old_text": wrong, "new_text": right}
    return {"id": f"call_{turn}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def _completion(call: dict | None, request_bytes: int) -> dict:
    message = {"role": "assistant", "content": None if call else "Fixed."} | ({"tool_calls": [call]} if call else {})
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if call else "stop"}
    usage = _USAGE | {"prompt_tokens": request_bytes // 4, "total_tokens": request_bytes // 4 + 20}
    return _COMMON | {"object": "chat.completion", "choices": [choice], "usage": usage}


def _send(writer: asyncio.StreamWriter, value: dict, status: bytes = b"200 OK") -> None:
    body = json.dumps(value).encode()
    head = b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % (status, len(body))
    writer.write(head + body)


async def _stream(writer: asyncio.StreamWriter, body: bytes) -> None:
    writer.write(
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n" + _EVENTS[0]
    )
    if PAUSE_MARK.encode() in body:
        await asyncio.sleep(PAUSE_SECONDS)
    writer.write(b"".join(_EVENTS[1:]) + b"0\r\n\r\n")


class Model:
    def __init__(self) -> None:
        self.requests = self.last_bytes = 0
        self.held: list[asyncio.Event] = []

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = _LENGTH.search(head)
                body = await reader.readexactly(int(length[1])) if length else b""
                await self._answer(head.split(b" ", 2)[1].decode(), body, writer)
        writer.close()

    async def _answer(self, path: str, body: bytes, writer: asyncio.StreamWriter) -> None:
        match path.split("/")[1:]:
            case ["stream", _, "v1", "chat", "completions"]:
                await _stream(writer, body)
            case [script, pace, "v1", "chat", "completions"]:
                self.requests, self.last_bytes = self.requests + 1, len(body)
                call = _next_call(script, body)
                if pace == "hold" and not call:
                    self.held.append(released := asyncio.Event())
                    await released.wait()
                elif pace not in ("hold", "0"):
                    await asyncio.sleep(float(pace))
                _send(writer, _completion(call, len(body)))
            case ["counts"]:
                counts = {"requests": self.requests, "last_bytes": self.last_bytes, "held": len(self.held)}
                _send(writer, counts | {"cpu": time.process_time()})
            case ["release"]:
                while self.held:
                    self.held.pop().set()
                _send(writer, {})
            case _:
                _send(writer, {}, b"404 Not Found")


async def main() -> None:
    server = await asyncio.start_server(Model().serve, "127.0.0.1", 0, backlog=1024, limit=1 << 20)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
