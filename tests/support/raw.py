"""A server on loopback that keeps each request as it came, and answers with any bytes."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from support.dialects import DIALECTS
from support.model import Say


def reply_in(protocol, say=None, stream=False):
    """The status, body and headers of a good reply."""
    say, dialect = say or Say("Done."), DIALECTS[protocol]
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}
    choice = {"index": 0, "message": {"role": "assistant", "content": say.text}, "finish_reason": "stop"}
    counted = usage | {"prompt_tokens_details": {"cached_tokens": 0}}
    whole = dialect.reply({"id": "one", "model": "m", "choices": [choice], "usage": counted}, say)
    if stream:
        return 200, "".join(dialect.events(whole)).encode(), {"Content-Type": "text/event-stream"}
    return 200, whole, {}


class RawServer:
    """`answer` maps a request to a status, a body and headers. A body is JSON, bytes, or an iterator of bytes."""

    def __init__(self, answer):
        self.requests = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.answer, self._server.requests = answer, self.requests
        self.port = self._server.server_port
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(data) if data.startswith(b"{") else None
        request = SimpleNamespace(path=self.path, headers=self.headers, data=data, body=body)
        self.server.requests.append(request)
        status, reply, headers = self.server.answer(request)
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        reply = json.dumps(reply).encode() if isinstance(reply, dict | list) else reply
        with suppress(ConnectionError):
            for piece in [reply] if isinstance(reply, bytes) else reply:
                self.wfile.write(piece)

    def log_message(self, *_):
        pass
