"""Streams that are split, cut off, abandoned, or that fail midway."""

import http.client
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from proctor.core.clock import Clock
from proctor.core.conversation import Request
from proctor.core.errors import Fault
from proctor.core.records import Stop
from proctor.core.variant import Price
from proctor.gateway.codecs import CODECS
from proctor.gateway.codecs.sse import EventSplitter
from proctor.gateway.errors import UpstreamError
from proctor.gateway.guards import Budget
from proctor.gateway.protocols import Exchange
from proctor.gateway.stalls import Stalls

from support.cli import wait_until
from support.dialects import DIALECTS
from support.gateway import PROTOCOLS, gateway_to, greeting
from support.model import KEY, Fail, Say

RICH = {"text": "naïve 🙂 text", "calls": [("read", {"path": "é"}), ("read", {})], "reasoning": "I wonder."}
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def read_stream(protocol, *chunks):
    splitter, reader = EventSplitter(), CODECS.load(protocol).stream_reader()
    for chunk in chunks:
        for event in splitter.feed(chunk):
            reader.feed(event)
    for event in splitter.close():
        reader.feed(event)
    return reader.finish()


@each_protocol
def test_a_stream_split_at_any_byte_reads_as_the_plain_reply_and_a_cut_one_is_never_a_part(model, protocol):
    dialect, say = DIALECTS[protocol], Say(**RICH)
    whole = dialect.reply(model.completion({"model": "m", "messages": ["hello there"]}, say), say)
    plain, stream = (
        CODECS.load(protocol).read_reply(whole),
        "".join(dialect.events(whole)).replace("\n", "\r\n").encode(),
    )
    assert (plain.message.text, len(plain.message.tool_calls), plain.usage.model_dump()) == (say.text, 2, model.tokens)
    for at in range(len(stream)):
        assert read_stream(protocol, stream[:at], stream[at:]) == plain
        try:
            cut = read_stream(protocol, stream[:at])
        except (UpstreamError, ValueError):
            continue
        assert cut.message == plain.message and cut.usage in (plain.usage, None)


def test_a_last_chunk_of_zeros_does_not_undo_the_counts():
    usage = '{"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": %d, "completion_tokens": %d}}'
    reply = read_stream("chat", f"data: {usage % (9, 2)}\n\ndata: {usage % (0, 0)}\n\n".encode())
    assert (reply.usage.input, reply.usage.output) == (9, 2)


@each_protocol
def test_one_protocol_on_both_sides_passes_untouched_and_unbuffered(model, protocol):
    first_arrived = threading.Event()
    model.script = lambda _: Say(**RICH, midway=first_arrived.wait, trickle=True)
    path, body = greeting(protocol, stream=True, novelty={"a": 1})
    with gateway_to(model, protocol) as rig, rig.open(path, body, {"Anthropic-Beta": "x", "Cookie": "y"}) as response:
        first = response.readline()
        first_arrived.set()
        assert (first + response.read()).decode() == model.sent[0]
    assert {name: model.requests[0][name] for name in body if name != "model"} == {
        k: v for k, v in body.items() if k != "model"
    }
    assert model.headers[0]["anthropic-beta"] == "x" and "Cookie" not in model.headers[0]
    assert rig.token not in str(model.headers)
    assert rig.transcript.spend.usage.model_dump() == model.tokens


@each_protocol
@pytest.mark.parametrize("breaks", ["cut", "error"])
def test_a_stream_that_breaks_after_it_was_passed_on_is_an_outage_of_unknown_cost(model, protocol, breaks):
    begun = threading.Event()
    model.script = lambda _: Say(**RICH, breaks=breaks, midway=begun.wait)
    budget = Budget(cap=1)
    with (
        gateway_to(model, protocol, guards=[budget], price=Price(input=1, output=1)) as rig,
        rig.open(*greeting(protocol, True)) as response,
    ):
        begun.set()
        with pytest.raises(http.client.IncompleteRead) as broken:
            response.read()
    assert (b"overloaded" in broken.value.partial) == (breaks == "error")
    (call,) = rig.transcript.calls
    assert call.reply is None and call.ended.error and not call.spend.complete
    if protocol == "messages":
        assert call.spend.usage.input == model.tokens["input"] and budget.spent == call.spend.cost_usd > 0
    else:
        assert call.spend.usage is None
    with pytest.raises(Fault) as fault:
        rig.conclude()
    assert fault.value.retry


@each_protocol
def test_a_translated_stream_that_breaks_is_tried_again_unseen(model, protocol):
    replies = [Say(**RICH, breaks="error"), Say("whole")]
    model.script = lambda _: replies.pop(0)
    client = "chat" if protocol == "messages" else "messages"
    with gateway_to(model, protocol, provider={"http_retries": 1}) as rig:
        status, stream = rig.ask(*greeting(client, stream=True))
    assert (status, read_stream(client, stream.encode()).message.text) == (200, "whole")
    assert (rig.transcript.spend.calls, rig.transcript.spend.complete, rig.conclude().reason) == (1, False, "finished")


@each_protocol
def test_a_client_that_leaves_is_still_charged(model, protocol):
    left = threading.Event()
    model.script = lambda _: Say(**RICH, midway=left.wait)
    with gateway_to(model, protocol) as rig:
        rig.open(*greeting(protocol, stream=True)).close()
        left.set()
        wait_until(lambda: rig.gateway.spent.calls)
    assert rig.transcript.spend.usage.model_dump() == model.tokens


def test_a_provider_that_hangs_after_it_has_answered_is_at_fault_for_the_timeout(model):
    with gateway_to(model, "chat") as rig:
        began = time.monotonic()
        rig.ask(*greeting("chat"))
        first_call = time.monotonic() - began
        model.script = lambda _: Say("so", breaks="hang")
        response = rig.open(*greeting("chat", stream=True))
        time.sleep(0.2 + 4 * first_call)
    response.close()
    assert not rig.transcript.spend.complete
    assert rig.conclude("finished").reason == "finished"
    with pytest.raises(Fault, match="hung"):
        rig.conclude("timeout")


def test_a_provider_as_slow_as_ever_is_not_at_fault_for_the_timeout(model):
    model.script = lambda _: time.sleep(1.5) or Say("slow")
    with gateway_to(model, "chat") as rig:
        rig.ask(*greeting("chat"))
        model.script = lambda _: Say("so", breaks="hang")
        response = rig.open(*greeting("chat", stream=True))
    response.close()
    assert rig.conclude("timeout").reason == "timeout"


def test_an_agent_that_exits_well_after_a_minute_of_silence_has_met_an_outage():
    stalls, exchange = Stalls(), Exchange(Request(messages=()), 0, Clock(), print, silent_since=time.monotonic() - 61)
    stalls.failed(exchange, cut_off=True)
    with pytest.raises(Fault, match="hung"):
        stalls.judge(Stop(), 61)


def test_an_agent_that_gives_up_while_its_call_is_retried_has_met_an_outage(model):
    model.script = lambda _: Fail(429, headers={"Retry-After": "500"})
    with ThreadPoolExecutor() as pool, gateway_to(model, "chat", provider={"http_retries": 1}) as rig:
        pool.submit(rig.ask, *greeting("chat"))
        wait_until(lambda: rig.notes("retry"))
    for reason in ("crashed", "finished"):
        with pytest.raises(Fault, match="429") as fault:
            rig.conclude(reason)
        assert fault.value.retry


def test_an_agent_that_crashes_in_the_providers_queue_has_not_failed(model):
    model.script = lambda _: Say("so", breaks="hang")
    with ThreadPoolExecutor() as pool, gateway_to(model, "chat", provider={"concurrency": 1}) as rig:
        response = rig.open(*greeting("chat", stream=True))
        pool.submit(rig.ask, *greeting("chat"))
        wait_until(lambda: len(rig.transcript.calls) == 2)
    response.close()
    assert rig.conclude("finished").reason == "finished"
    with pytest.raises(Fault, match="waiting to be sent"):
        rig.conclude("crashed")


@pytest.mark.parametrize("asks_again", [False, True])
def test_only_a_later_call_makes_up_for_a_broken_stream(model, asks_again):
    broken, begun = threading.Event(), threading.Event()
    replies = [Say("a title", midway=broken.wait), Say(**RICH, breaks="cut", midway=begun.wait), Say("whole")]
    model.script = lambda _: replies.pop(0)
    with gateway_to(model, "chat") as rig, rig.open(*greeting("chat", stream=True)) as beside:
        with rig.open(*greeting("chat", stream=True)) as main:
            begun.set()
            with pytest.raises(http.client.IncompleteRead):
                main.read()
        broken.set()
        beside.read()
        if asks_again:
            rig.ask(*greeting("chat"))
            assert rig.conclude().reason == "finished"
        else:
            with pytest.raises(Fault, match="the stream ended"):
                rig.conclude()


def test_a_failure_sent_with_status_200_hides_the_key_and_may_be_billed(model):
    model.script = lambda _: Fail(200, f"{'x' * 290}{KEY}{'x' * 600} with {KEY}")
    with gateway_to(model, "chat", key=KEY) as rig:
        status, said = rig.ask(*greeting("chat"))
    assert (status, "[secret]" in said, KEY[:8] in said) == (400, True, False)
    assert not rig.transcript.spend.complete
