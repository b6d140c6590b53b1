"""A server names a parameter or a route that it refuses."""

import json

import pytest

from support.gateway import gateway_to, greeting
from support.raw import RawServer, reply_in


def refusal(message, status=400):
    return status, {"error": {"type": "invalid_request_error", "message": message}}, {}


def caveats(rig):
    return " ".join(note["text"] for note in rig.notes("caveat"))


@pytest.mark.parametrize(
    ("protocol", "field", "message"),
    [
        ("responses", "top_p", "Unsupported parameter: 'top_p' is not supported with this model."),
        ("responses", "include", "Encrypted content is not supported with this model."),
        ("responses", "stream", "Your organization must be verified to stream this model."),
        ("responses", "store", "Unknown parameter: 'store'."),
        ("chat", "temperature", "Unsupported value: 'temperature' does not support 0 with this model."),
        ("chat", "stream_options", "Unrecognized request argument supplied: stream_options"),
        ("chat", "max_tokens", "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."),
        ("messages", "temperature", "`temperature` is deprecated for this model."),
        ("gemini", "topP", "Invalid JSON payload received. Unknown name \"top_p\" at 'generation_config'"),
    ],
)
def test_a_refused_field_is_met_once_and_reported(protocol, field, message):
    def answer(request):
        return refusal(message) if f'"{field}"' in json.dumps(request.body) else reply_in(protocol)

    asked = greeting("gemini" if protocol != "gemini" else "chat", stream=True)
    asked[1].update({"top_p": 0.9} if protocol == "gemini" else {"generationConfig": {"topP": 0.9}})
    with RawServer(answer) as server, gateway_to(server, protocol, temperature=0, max_output_tokens=50) as rig:
        assert [rig.ask(*asked)[0] for _ in range(2)] == [200, 200]
    assert len(server.requests) == 3 and len(rig.notes("caveat")) == 1 and field in caveats(rig)
    assert ("Your setting" in caveats(rig)) == (field == "temperature")
    assert "50" in json.dumps(server.requests[-1].body) and rig.transcript.spend.complete


def test_of_two_fields_that_clash_the_users_own_stays():
    def answer(request):
        both = {"temperature", "top_p"} <= request.body.keys()
        return refusal("`temperature` and `top_p` cannot both be specified") if both else reply_in("chat")

    with RawServer(answer) as server, gateway_to(server, "chat", extra={"top_p": 0.5}) as rig:
        assert rig.ask(*greeting("chat", temperature=1))[0] == 200
    assert server.requests[-1].body["top_p"] == 0.5


@pytest.mark.parametrize(
    "message",
    [
        "Unsupported value: 'reasoning_effort' does not support 'xhigh'. Supported values are: 'low'.",
        "An empty user message is not allowed.",
        "'tools' is not supported with this model.",
        "temperature must be at most 2.",
    ],
)
def test_other_refusals_change_nothing(message):
    with RawServer(lambda _: refusal(message)) as server, gateway_to(server, "chat", thinking="xhigh") as rig:
        assert rig.ask(*greeting("chat", user="me", temperature=3))[0] == 400
    assert len(server.requests) == 1 and not caveats(rig)


@pytest.mark.parametrize(
    "refused",
    [
        refusal("Function tools with reasoning_effort are not supported in /v1/chat/completions. Use /v1/responses."),
        refusal("This model is only supported in v1/responses and not in v1/chat/completions.", 404),
    ],
)
def test_the_route_that_a_server_names_is_taken_from_then_on(refused):
    answer = lambda request: reply_in("responses") if request.path == "/v1/responses" else refused  # noqa: E731
    with RawServer(answer) as server, gateway_to(server, None, thinking="high") as rig:
        assert [rig.ask(*greeting("chat"))[0] for _ in range(2)] == [200, 200]
    assert [request.path for request in server.requests] == ["/v1/chat/completions", *["/v1/responses"] * 2]
    assert server.requests[-1].body["reasoning"] == {"effort": "high"} and "responses protocol" in caveats(rig)


def test_a_server_that_contradicts_itself_is_given_up():
    message = "Unsupported: max_tokens, max_completion_tokens. Use /v1/responses, or use /v1/chat/completions."
    for said in (message, message.partition(".")[0]):
        with RawServer(lambda _, said=said: refusal(said)) as server, gateway_to(server, "chat") as rig:
            assert rig.ask(*greeting("chat", max_tokens=5))[0] == 400
        assert len(server.requests) == 2
