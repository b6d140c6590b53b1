"""Slow replies and rate limits: a client is kept waiting, gets text as it comes, and loses no time to a limit."""

import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest

from proctor.core.errors import Fault
from proctor.gateway.codecs import CODECS
from proctor.gateway.codecs.sse import EventSplitter
from proctor.gateway.errors import UpstreamError
from proctor.gateway.waits import Retries, stated_wait

from support.gateway import PROTOCOLS, gateway_to, greeting
from support.model import Fail, Say, ScriptedModel
from support.raw import RawServer, reply_in

STREAM = {"Content-Type": "text/event-stream"}


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def read_stream(protocol, data):
    reader = CODECS.load(protocol).stream_reader()
    for one in EventSplitter().feed(data):
        reader.feed(one)
    return reader.finish()


def side_by_side(check, cases):
    """Each case mostly waits."""
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda case: check(*case), cases))


def test_text_arrives_before_the_reply_ends_and_a_forbidden_call_never_does():
    def check(client, upstream):
        has_text = threading.Event()
        waited = []
        calls = [("read", {"path": "a"}), ("bash", {"name": "bash"})]
        say = Say("Hello", calls, before_end=lambda: waited.append(has_text.wait(30)))
        with ScriptedModel(lambda _: say) as model, gateway_to(model, upstream, allowed=["read"]) as rig:
            response, early = rig.open(*greeting(client, stream=True, tools=("read", "bash"))), b""
            while b"He" not in early:
                early += response.readline() or pytest.fail(f"{client} got no text from {upstream}")
            has_text.set()
            message = read_stream(client, early + response.read()).message
        assert (waited, message.text) == ([True], "Hello"), (client, upstream)
        assert [(call.name, call.parsed()) for call in message.tool_calls] == [
            ("read", {"path": "a"}),
            ("not_allowed__bash", {"name": "bash"}),
        ]

    side_by_side(check, product(PROTOCOLS, PROTOCOLS))


def test_a_client_hears_of_a_silent_provider_and_a_retry_stays_possible():
    def check(client, upstream):
        has_bytes, replies = threading.Event(), [Fail(503), Say("whole")]
        script = lambda _: replies.pop(0) if has_bytes.wait(30) else Fail(400)  # noqa: E731
        with ScriptedModel(script) as model, gateway_to(model, upstream, provider={"http_retries": 1}) as rig:
            response = rig.open(*greeting(client, stream=True))
            first = response.readline()
            has_bytes.set()
            assert read_stream(client, first + response.read()).message.text == "whole"

    side_by_side(check, product(PROTOCOLS, ("chat", "responses")))


def test_a_refusal_after_the_headers_comes_inside_the_stream_and_keeps_its_meaning():
    def check(client):
        has_headers = threading.Event()
        script = lambda _: has_headers.wait(30) and Fail(400, "prompt is too long")  # noqa: E731
        with ScriptedModel(script) as model, gateway_to(model, "chat") as rig:
            response = rig.open(*greeting(client, stream=True))
            has_headers.set()
            with pytest.raises(UpstreamError) as refusal:
                read_stream(client, response.read())
        assert (refusal.value.trouble, rig.conclude().reason) == ("overflow", "context_overflow")

    side_by_side(check, zip(PROTOCOLS))


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("label", ["application/json", "text/event-stream"])
def test_a_reply_is_read_by_what_it_is_and_not_by_what_was_asked_or_its_label(is_stream, label):
    _, body, _ = reply_in("chat", stream=is_stream)
    with RawServer(lambda _: (200, body, {"Content-Type": label})) as server, gateway_to(server, "chat") as rig:
        assert read_stream("chat", rig.ask(*greeting("chat", stream=True))[1].encode()).message.text == "Done."


def limited(seconds):
    error = {"code": "rate_limit_exceeded", "message": f"Rate limit reached. Please try again in {seconds}s."}
    return event("response.failed", response={"status": "failed", "error": error})


def test_a_limit_at_the_start_of_a_passed_stream_is_waited_out_unseen():
    start = event("response.created", response={})
    replies = [*[(200, start + limited(0.01), STREAM)] * 2, reply_in("responses", stream=True)]
    with (
        RawServer(lambda _: replies.pop(0)) as server,
        gateway_to(server, "responses", provider={"http_retries": 1}) as rig,
    ):
        status, stream = rig.ask(*greeting("responses", stream=True))
    assert (status, stream.encode()) == reply_in("responses", stream=True)[:2]
    assert rig.notes("retry")[0]["wait"] == 0.01


def test_a_limit_in_the_middle_of_a_passed_stream_is_waited_out_before_the_client_asks_again():
    begun = threading.Event()

    def pieces():
        yield event("response.output_text.delta", delta="So")
        begun.wait(30)
        yield limited(0.2)

    with (
        RawServer(lambda _: (200, pieces(), STREAM)) as server,
        gateway_to(server, "responses", provider={"http_retries": 1}) as rig,
    ):
        response = rig.open(*greeting("responses", stream=True))
        begun.set()
        with pytest.raises(http.client.IncompleteRead) as broken:
            response.read()
    assert b"try again" not in broken.value.partial and [note["wait"] for note in rig.notes("retry")] == [0.2]


@pytest.mark.parametrize(
    ("headers", "said", "seconds"),
    [
        ({"Retry-After": "7"}, "Try again in 3s", 7),
        ({"x-ms-retry-after-ms": "1500"}, "", 1.5),
        ({}, "Please try again in 1m2.5s. Visit", 62.5),
        ({}, "Please try again in 120ms.", 0.12),
        ({}, "Please retry after 20 seconds.", 20),
        ({}, "Please wait 1 minute, then", 60),
        ({}, '[{"details": [{"retryDelay": "34s"}]}]', 34),
        ({}, '{"error": {"retry_after": 12}}', 12),
        (
            {
                "x-ratelimit-reset-requests": "6ms",
                "x-ratelimit-reset-tokens": "6m0s",
                "x-ratelimit-remaining-tokens": "0",
            },
            "",
            360,
        ),
        ({"x-ratelimit-reset-requests-day": "33011.3", "x-ratelimit-reset-tokens-minute": "11.5"}, "", 11.5),
        ({"Retry-After": "nan"}, "Slow down for 5 models", None),
    ],
)
def test_a_wait_is_read_wherever_it_is_stated(headers, said, seconds):
    assert stated_wait(UpstreamError.from_response(429, said.encode()), headers) == pytest.approx(seconds)


def test_a_wait_may_be_stated_as_the_moment_that_it_ends():
    end, error = datetime.now(UTC) + timedelta(seconds=500), UpstreamError.from_response(429, b"")
    for headers in (
        {"anthropic-ratelimit-input-tokens-reset": f"{end:%Y-%m-%dT%H:%M:%SZ}"},
        {"X-RateLimit-Reset": str(int(end.timestamp() * 1000))},
        {"Retry-After": f"{end:%a, %d %b %Y %H:%M:%S GMT}"},
    ):
        assert 300 < stated_wait(error, headers) <= 500


@pytest.mark.parametrize("stated", [None, 0.05, 2])
def test_a_limit_is_waited_for_over_a_minute_and_an_outage_is_not(stated):
    def waits(status):
        retries, error = Retries(5), UpstreamError.from_response(status, b"", stated)
        return list(iter(lambda: retries.wait_after(error), None))

    assert 60 < sum(waits(429)) < 150 and len(waits(503)) == 5


@pytest.mark.parametrize(("block", "has_hung"), [("thinking", False), ("text", True)])
def test_silence_in_a_thought_is_the_models_own(block, has_hung):
    over = threading.Event()

    def pieces():
        yield event("content_block_start", index=0, content_block={"type": block}) + event("ping")
        over.wait(30)

    with RawServer(lambda _: (200, pieces(), STREAM)) as server:
        with gateway_to(server, "messages") as rig:
            response = rig.open(*greeting("messages", stream=True))
        response.close()
        over.set()
    if has_hung:
        with pytest.raises(Fault, match="hung"):
            rig.conclude("timeout")
    else:
        assert rig.conclude("timeout").reason == "timeout" and "thinking" in rig.notes("caveat")[0]["text"]
