"""One gateway on a real socket, with no trial around it."""

import asyncio
import json
import socket
import threading
import urllib.error
import urllib.request
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace

from proctor.core.clock import Clock
from proctor.core.journal import Noted
from proctor.core.records import Stop
from proctor.core.transcript import Transcript
from proctor.core.variant import Model, Provider
from proctor.gateway import providers
from proctor.gateway.endpoint import serve
from proctor.gateway.gateway import Gateway
from proctor.gateway.protocols import FixedRouter, Route
from proctor.gateway.remote import Remote
from proctor.gateway.throttle import Throttle
from proctor.sandboxes.base import accepting

PROTOCOLS = ("chat", "responses", "messages", "gemini")
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def greeting(protocol, stream=False, tools=("read",), **fields):
    """The path and body of a first request."""
    hello, named = [{"role": "user", "content": "hi"}], [{"name": name, "parameters": SCHEMA} for name in tools]
    if protocol == "gemini":
        verb = "streamGenerateContent?alt=sse" if stream else "generateContent"
        body = {"contents": [{"role": "user", "parts": [{"text": "hi"}]}], "tools": [{"functionDeclarations": named}]}
        return f"/v1beta/models/any:{verb}", body | fields
    path, body = {
        "chat": (
            "/chat/completions",
            {"messages": hello, "tools": [{"type": "function", "function": t} for t in named]},
        ),
        "responses": ("/responses", {"input": hello, "tools": [{"type": "function"} | tool for tool in named]}),
        "messages": (
            "/messages",
            {"messages": hello, "max_tokens": 9000, "tools": [{"name": n, "input_schema": SCHEMA} for n in tools]},
        ),
    }[protocol]
    return f"/v1{path}", {"model": "any", "stream": stream} | body | fields


class Rig:
    """It is its own gateway's journal."""

    def __init__(self):
        self.stored = []
        self.append = self.stored.append
        self.loop = asyncio.new_event_loop()

    def wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    @property
    def transcript(self):
        return Transcript.from_events(self.stored)

    def notes(self, topic):
        return [event.data for event in self.stored if isinstance(event, Noted) and event.topic == topic]

    def conclude(self, reason="finished"):
        return self.gateway.conclude(Stop(reason=reason))

    def open(self, path, body=None, headers=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"X-Api-Key": self.token} | (headers or {}))
        try:
            return DIRECT.open(request)
        except urllib.error.HTTPError as refusal:
            return refusal

    def ask(self, *request):
        with self.open(*request) as response:
            return response.status, response.read().decode()


@contextmanager
def gateway_to(scripted, protocol, *, allowed=None, guards=(), provider=None, name="m", key=None, **settings):
    """With no protocol, the server is an `openai/` one at an address of the user's."""
    rig, stack = Rig(), AsyncExitStack()
    url = scripted.origin if protocol in ("messages", "gemini") else scripted.url
    given = Provider(**{"base_url": url, "protocol": protocol, "http_retries": 0} | (provider or {}))
    model = Model(provider="local" if protocol else "openai", name=name, **settings)

    async def start():
        connection = providers.ProviderConnection("local", url, protocol, given, None, key, False)
        if not protocol:
            connection = replace(providers.connect("openai", {"openai": given}), key=None)
        remote = await stack.enter_async_context(Remote.open(connection))
        rig.gateway = Gateway(
            FixedRouter(Route(model, remote, Throttle(given.concurrency).slot)), guards, rig, Clock(), allowed
        )
        listener = socket.create_server(("127.0.0.1", 0))
        rig.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = serve(rig.gateway, lambda handler: accepting(listener, handler, rig.url))
        rig.token = (await stack.enter_async_context(serving)).token

    thread = threading.Thread(target=rig.loop.run_forever, daemon=True)
    thread.start()
    try:
        rig.wait(start())
        yield rig
    finally:
        rig.wait(stack.aclose())
        rig.loop.call_soon_threadsafe(rig.loop.stop)
        thread.join()
        rig.loop.close()
