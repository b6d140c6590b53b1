"""A scripted model on loopback, in four protocols. It shares no code with Proctor, and counts its own tokens."""

import json
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.dialects import DIALECTS, dialect_at

KEY = "sk-real-key-5f1c9a7e3b2d4c60"
COUNTED = 4242
"""The answer to every request for a token count."""


@dataclass
class Say:
    """A reply: text, and tool calls as (name, arguments). Arguments that are a str make a free-form call."""

    text: str | None = None
    calls: list = field(default_factory=list)
    finish: str | None = None
    usage: bool = True
    lingers: bool = False
    """Whether a stream stays open after its last event."""
    reasoning: str | None = None
    breaks: str | None = None
    """How a stream ends before its last events: "cut", "error" or "hang"."""
    midway: object = None
    """Called when a stream's first event has been sent. It may block."""
    before_end: object = None
    """Called when all but a stream's last events have been sent. It may block."""
    trickle: bool = False
    """Whether a stream is sent a byte at a time."""
    hangs_up: bool = False
    """Whether a stream's connection is closed, unannounced, just as the next request is sent on it."""


@dataclass
class Fail:
    status: int
    message: str = "it failed"
    headers: dict = field(default_factory=lambda: {"Retry-After": "0"})


def call(name, /, **arguments):
    return Say(calls=[(name, arguments)])


def in_turn(*replies):
    """A script that gives each conversation these replies in order, and then says that it is done."""

    def script(request):
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        return replies[turn] if turn < len(replies) else Say("Done.")

    return script


FIX = call("replace", path="calc.py", old_text="a - b", new_text="a + b")


class ScriptedModel:
    """`script` maps a request's JSON to a `Say` or a `Fail`. It may be changed at any time, and may block.

    Whatever the protocol, a script sees `model`, `messages` and `tools` as Chat Completions has them. `requests`
    holds the bodies as they came, and `spoken` their protocols. Those not in `protocols` are answered with 404.
    """

    def __init__(self, script=None, protocols=tuple(DIALECTS), tls=None):
        self.script = script or in_turn(FIX)
        self.protocols = protocols
        self.requests = []
        self.headers = []
        self.spoken = []
        self.sent = []
        self.software = "scripted"
        self.tokens = Counter(input=0, cache_read=0, cache_write=0, output=0)
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/v1"
        self.env = {
            "OPENAI_BASE_URL": self.url,
            "ANTHROPIC_BASE_URL": self.origin,
            "GOOGLE_GEMINI_BASE_URL": self.origin,
        }
        self.env |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), KEY)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def completion(self, request, say):
        """The reply in Chat Completions, from which the other protocols' are made."""
        turn = len(request["messages"])
        message = {"role": "assistant", "content": say.text}
        if say.reasoning:
            message["reasoning_content"] = say.reasoning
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


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # Tests kill clients on purpose.
        with suppress(ConnectionError, json.JSONDecodeError):
            super().handle()

    def version_string(self):
        return self.server.model.software

    def do_GET(self):
        self._send(404, "{}", {})

    def do_POST(self):
        model = self.server.model
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        dialect = dialect_at(self.path)
        if dialect is None or dialect.name not in model.protocols:
            return self._send(404, json.dumps({"error": {"message": "no such route"}}), {})
        if self.path.endswith(("/count_tokens", "/input_tokens", ":countTokens")):
            return self._send(
                200, json.dumps({"totalTokens" if dialect.name == "gemini" else "input_tokens": COUNTED}), {}
            )
        with model._lock:
            model.requests.append(request)
            model.headers.append(dict(self.headers))
            model.spoken.append(dialect.name)
        seen = request | dialect.as_chat(request, self.path)
        reply = model.script(seen)
        if isinstance(reply, Fail):
            return self._send(reply.status, json.dumps({"error": {"message": reply.message}}), reply.headers)
        whole = dialect.reply(model.completion(seen, reply), reply)
        if seen.get("stream"):
            return self._stream(dialect, dialect.events(whole), reply)
        model.sent.append(json.dumps(whole))
        return self._send(200, json.dumps(whole), {})

    def _stream(self, dialect, events, say):
        if say.breaks:
            events = events[: -dialect.closing] + [dialect.failure] * (say.breaks == "error")
        self.server.model.sent.append("".join(events))
        length = len("".join(events).encode()) + (say.lingers or say.breaks == "hang")
        self._send(200, "", {"Content-Type": "text/event-stream", "Content-Length": length})
        for index, event in enumerate(map(str.encode, events)):
            for piece in [bytes([byte]) for byte in event] if say.trickle else [event]:
                self.wfile.write(piece)
            if say.midway and index == 0:
                say.midway()
            if say.before_end and index == len(events) - dialect.closing - 1:
                say.before_end()
        if say.hangs_up:
            self.rfile.peek(1)
            self.close_connection = True

    def _send(self, status, text, headers):
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json", "Content-Length": len(text)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
