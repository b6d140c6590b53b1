"""A server that gives prepared answers, for shapes that the scripted model does not make."""

import json
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from support.raw import RawServer


class Paused:
    """A stream whose rest is sent once `until` is set."""

    def __init__(self, start, rest):
        self.start, self.rest, self.until = start, rest, threading.Event()

    def __iter__(self):
        yield self.start.encode()
        self.until.wait(60)
        yield self.rest.encode()


def events(*chunks):
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)


def said(text="Done.", finish="stop", prompt=10, output=2, model="m", **fields):
    """A reply in Chat Completions."""
    choice = {"message": {"role": "assistant", "content": text, **fields}, "finish_reason": finish}
    return {"model": model, "choices": [choice], "usage": {"prompt_tokens": prompt, "completion_tokens": output}}


@contextmanager
def canned(*answers):
    """Each answer is a body or a (status, body), where a text is a stream. The last one repeats."""
    left, requests = list(answers), []

    def answer(request):
        requests.append(request.body)
        given = left.pop(0) if len(left) > 1 else left[0]
        status, body = given if isinstance(given, tuple) else (200, given)
        headers = {"Content-Type": "text/event-stream"} if isinstance(body, str | Paused) else {}
        return status, body.encode() if isinstance(body, str) else body, headers | {"Retry-After": "0"}

    with RawServer(answer) as server:
        yield SimpleNamespace(origin=server.origin, url=server.url, answers=left, requests=requests)
