"""A server that gives prepared answers, for shapes that the scripted model does not make."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Paused:
    """A stream whose rest is sent once `until` is set."""

    def __init__(self, start, rest):
        self.start, self.rest, self.until = start, rest, threading.Event()


def events(*chunks):
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)


def said(text="Done.", finish="stop", prompt=10, output=2, model="m", **fields):
    """A reply in Chat Completions."""
    choice = {"message": {"role": "assistant", "content": text, **fields}, "finish_reason": finish}
    return {"model": model, "choices": [choice], "usage": {"prompt_tokens": prompt, "completion_tokens": output}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        answers = self.server.answers
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        status, body = answer if isinstance(answer, tuple) else (200, answer)
        if isinstance(body, Paused):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.start.encode())
            body.until.wait(60)
            self.wfile.write(body.rest.encode())
            return
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if isinstance(body, str) else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After", "9999" if status == 429 else "0")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def canned(*answers):
    """Each answer is a body or a (status, body), where a text is a stream. The last one repeats."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.answers, server.requests = list(answers), []
    server.origin = f"http://127.0.0.1:{server.server_port}"
    server.url = f"{server.origin}/v1"
    threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
