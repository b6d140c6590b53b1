"""A scripted Chat Completions server on loopback. It shares no code with Proctor, and counts its own tokens."""

import json
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-real-key-5f1c9a7e3b2d4c60"


@dataclass
class Say:
    """A reply: text, and tool calls as (name, arguments)."""

    text: str | None = None
    calls: list = field(default_factory=list)
    finish: str | None = None
    usage: bool = True
    lingers: bool = False
    """Whether a stream stays open after its last event."""


@dataclass
class Fail:
    status: int
    message: str = "it failed"
    headers: dict = field(default_factory=lambda: {"Retry-After": "0"})


def call(name, **arguments):
    return Say(calls=[(name, arguments)])


def in_turn(*replies):
    """A script that gives each conversation these replies in order, and then says that it is done."""

    def script(request):
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        return replies[turn] if turn < len(replies) else Say("Done.")

    return script


FIX = call("replace", path="calc.py", old_text="a - b", new_text="a + b")


class ScriptedModel:
    """`script` maps a request's JSON to a `Say` or a `Fail`. It may be changed at any time, and may block."""

    def __init__(self, script=None):
        self.script = script or in_turn(FIX)
        self.requests = []
        self.headers = []
        self.tokens = Counter(input=0, cache_read=0, cache_write=0, output=0)
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": KEY}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def completion(self, request, say):
        turn = len(request["messages"])
        message = {"role": "assistant", "content": say.text}
        if say.calls:
            message["tool_calls"] = [
                {
                    "id": f"call_{turn}_{index}",
                    "type": "function",
                    "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
                }
                for index, (name, given) in enumerate(say.calls)
            ]
        prompt, output = len(json.dumps(request["messages"])) // 4, len(json.dumps(message)) // 4
        cached = prompt // 3
        with self._lock:
            self.tokens.update(input=prompt - cached, cache_read=cached, output=output)
        usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
        finish = say.finish or ("tool_calls" if say.calls else "stop")
        return {
            "id": f"chatcmpl-{turn}",
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}} if say.usage else None,
        }


def _as_stream(completion):
    choice = completion["choices"][0]
    deltas = [{"role": "assistant", "content": choice["message"]["content"]}]
    for index, made in enumerate(choice["message"].get("tool_calls", ())):
        name, arguments = made["function"].values()
        deltas.append({"tool_calls": [made | {"index": index, "function": {"name": name, "arguments": arguments[:5]}}]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": arguments[5:]}}]})
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    chunks.append({"choices": [], "usage": completion["usage"]})
    head = {"id": completion["id"], "model": completion["model"], "object": "chat.completion.chunk"}
    return "".join(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # Tests kill clients on purpose.
        with suppress(ConnectionError, json.JSONDecodeError):
            super().handle()

    def do_POST(self):
        model = self.server.model
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model.requests.append(request)
        model.headers.append(dict(self.headers))
        reply = model.script(request)
        if isinstance(reply, Fail):
            self._send(reply.status, json.dumps({"error": {"message": reply.message}}), reply.headers)
        elif request.get("stream"):
            stream = _as_stream(model.completion(request, reply))
            self._send(
                200, stream, {"Content-Type": "text/event-stream", "Content-Length": len(stream) + reply.lingers}
            )
        else:
            self._send(200, json.dumps(model.completion(request, reply)), {})

    def _send(self, status, text, headers):
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json", "Content-Length": len(text)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
