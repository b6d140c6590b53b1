"""Joins an MCP client on the standard streams to a server on HTTP, so that every agent reaches it in the same way.

It runs as a script in the agent's sandbox, with nothing but the standard library. `MCP_SERVER` holds its settings.
"""

import json
import os
import sys
import threading
from collections.abc import Iterator
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import Request, urlopen

_INTERNAL_ERROR = -32603
_writing = threading.Lock()


def _write(message: Any) -> None:
    with _writing:
        print(json.dumps(message), flush=True)


def _events(response: HTTPResponse) -> Iterator[tuple[str, str]]:
    """Yield the name and data of each server-sent event."""
    name, data = "message", list[str]()
    for raw in response:
        line = raw.decode(errors="replace").rstrip("\r\n")
        field, _, value = line.partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            data.append(value.removeprefix(" "))
        elif not line:
            if any(data):
                yield name, "\n".join(data)
            name, data = "message", []


class Bridge:
    def __init__(self, url: str, headers: dict[str, str], transport: str) -> None:
        self._url = url
        self._headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json", **headers}
        self._answers_apart = transport == "sse"
        if self._answers_apart:
            # The older transport sends all answers on one stream, which first says where to post.
            events = _events(urlopen(Request(url, headers=self._headers)))
            self._url = urljoin(url, next(data for name, data in events if name == "endpoint"))
            threading.Thread(target=self._listen, args=(events,), daemon=True).start()

    def run(self) -> None:
        for line in filter(bytes.strip, sys.stdin.buffer):
            message = json.loads(line)
            if "id" in message and "method" in message:
                threading.Thread(target=self._ask, args=(message,), daemon=True).start()
            else:
                self._tell(message)

    def _listen(self, events: Iterator[tuple[str, str]]) -> None:
        try:
            for name, data in events:
                if name == "message":
                    _write(json.loads(data))
        finally:
            os._exit(1)

    def _post(self, message: Any) -> HTTPResponse:
        response: HTTPResponse = urlopen(Request(self._url, json.dumps(message).encode(), self._headers))
        if session := response.headers["Mcp-Session-Id"]:
            self._headers = {**self._headers, "Mcp-Session-Id": session}
        return response

    def _tell(self, message: Any) -> None:
        try:
            self._post(message).close()
        except (OSError, HTTPException) as error:
            print(error, file=sys.stderr)

    def _ask(self, request: Any) -> None:
        try:
            with self._post(request) as response:
                if not self._answers_apart:
                    self._pass_on(response, request)
        except (OSError, HTTPException, ValueError) as error:
            said = error.read(300).decode(errors="replace") if isinstance(error, HTTPError) else ""
            failure = {"code": _INTERNAL_ERROR, "message": f"{self._url}: {error} {said}".strip()}
            _write({"jsonrpc": "2.0", "id": request["id"], "error": failure})

    def _pass_on(self, response: HTTPResponse, request: Any) -> None:
        is_stream = response.headers.get_content_type() == "text/event-stream"
        for text in (data for _, data in _events(response)) if is_stream else [response.read().decode()]:
            message = json.loads(text)
            if request["method"] == "initialize" and "result" in message:
                self._headers = {**self._headers, "MCP-Protocol-Version": message["result"]["protocolVersion"]}
            _write(message)
            if "method" not in message:
                return
        raise ValueError("the server ended its reply without an answer")


if __name__ == "__main__":
    Bridge(**json.loads(os.environ["MCP_SERVER"])).run()
