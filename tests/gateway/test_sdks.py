"""Each vendor's SDK holds a conversation through the gateway, with a provider of each protocol."""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import anthropic
import openai
import pytest
from google import genai
from google.genai import types

from support.dialects import SIGNATURE
from support.gateway import PROTOCOLS, SCHEMA, gateway_to
from support.model import COUNTED, Fail, Say, ScriptedModel, in_turn

PICTURE = b"\x89PNG\xff\xfe\xfd\xfb\xef\xbe"
ENCODED = base64.b64encode(PICTURE).decode()
DATA_URL = f"data:image/png;base64,{ENCODED}"
LOOK = Say("Let me look.", [("read", {"path": "é.py"}), ("read", {"path": "b.py"})], reasoning="Two files matter.")


def sdk(protocol, rig):
    if protocol == "gemini":
        return genai.Client(api_key=rig.token, vertexai=False, http_options={"base_url": rig.url})
    if protocol == "messages":
        return anthropic.Anthropic(base_url=rig.url, api_key=rig.token, max_retries=0)
    return openai.OpenAI(base_url=f"{rig.url}/v1", api_key=rig.token, max_retries=0)


# Each of these runs an agent's loop, and yields every reply's text and its prompt and output tokens.


def over_chat(client, stream):
    image = {"type": "image_url", "image_url": {"url": DATA_URL}}
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "hi"}, image]},
    ]
    asked = {
        "model": "any",
        "messages": history,
        "tools": [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}],
    }
    for _ in range(2):
        if stream:
            with client.chat.completions.stream(**asked) as events:
                reply = events.get_final_completion()
        else:
            reply = client.chat.completions.create(**asked)
        message = reply.choices[0].message
        yield message.content, reply.usage.prompt_tokens, reply.usage.completion_tokens
        history.append(
            message.model_dump(
                include={
                    "role": True,
                    "content": True,
                    "reasoning_content": True,
                    "tool_calls": {"__all__": {"id", "type", "function"}},
                },
                exclude_none=True,
            )
        )
        for call in message.tool_calls or ():
            history.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.loads(call.function.arguments)["path"]}
            )


def over_responses(client, stream):
    history = [
        {
            "role": "user",
            "content": [{"type": "input_text", "text": "hi"}, {"type": "input_image", "image_url": DATA_URL}],
        }
    ]
    asked = {
        "model": "any",
        "instructions": "Be brief.",
        "input": history,
        "tools": [{"type": "function", "name": "read", "parameters": SCHEMA}],
    }
    for _ in range(2):
        if stream:
            with client.responses.stream(**asked) as events:
                reply = events.get_final_response()
        else:
            reply = client.responses.create(**asked)
        yield reply.output_text, reply.usage.input_tokens, reply.usage.output_tokens
        history += [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
        for call in (item for item in reply.output if item.type == "function_call"):
            history.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": json.loads(call.arguments)["path"]}
            )


def over_messages(client, stream):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}}
    history = [{"role": "user", "content": [{"type": "text", "text": "hi"}, image]}]
    asked = {
        "model": "any",
        "max_tokens": 99,
        "system": "Be brief.",
        "messages": history,
        "tools": [{"name": "read", "input_schema": SCHEMA}],
    }
    for _ in range(2):
        if stream:
            with client.messages.stream(**asked) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**asked)
        text = "".join(block.text for block in reply.content if block.type == "text")
        yield text, reply.usage.input_tokens + reply.usage.cache_read_input_tokens, reply.usage.output_tokens
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": call.input["path"]} for call in calls]
        history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def over_gemini(client, stream):
    history = [types.UserContent([types.Part(text="hi"), types.Part.from_bytes(data=PICTURE, mime_type="image/png")])]
    config = {
        "system_instruction": "Be brief.",
        "tools": [{"function_declarations": [{"name": "read", "parameters": SCHEMA}]}],
    }
    asked = {"model": "any", "contents": history, "config": config}
    for _ in range(2):
        chunks = (
            list(client.models.generate_content_stream(**asked))
            if stream
            else [client.models.generate_content(**asked)]
        )
        parts, usage = [p for chunk in chunks for p in chunk.candidates[0].content.parts], chunks[-1].usage_metadata
        text = "".join(part.text for part in parts if part.text and not part.thought)
        yield text, usage.prompt_token_count, usage.total_token_count - usage.prompt_token_count
        calls = [part.function_call for part in parts if part.function_call]
        results = [types.Part.from_function_response(name=c.name, response={"output": c.args["path"]}) for c in calls]
        history += [types.Content(role="model", parts=parts), types.Content(role="user", parts=results)]


LOOPS = {"chat": over_chat, "responses": over_responses, "messages": over_messages, "gemini": over_gemini}


@pytest.mark.parametrize("provider", PROTOCOLS)
@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_conversation_arrives_whole_and_streaming_changes_no_count(model, client, provider):
    spent = []
    for stream in (False, True):
        seen = []
        model.script = lambda request, seen=seen: seen.append(request) or in_turn(LOOK)(request)
        model.tokens.clear()
        with gateway_to(model, provider) as rig, sdk(client, rig) as library:
            texts, prompts, outputs = zip(*LOOPS[client](library, stream), strict=True)
        assert texts == ("Let me look.", "Done.")
        system, _, turn, *results = seen[1]["messages"]
        assert (seen[1]["model"], system["content"], turn["content"]) == ("m", "Be brief.", "Let me look.")
        assert [result["content"] for result in results] == ["é.py", "b.py"]
        if provider != "gemini":
            assert [result["tool_call_id"] for result in results] == [call["id"] for call in turn["tool_calls"]]
        sent = json.dumps(model.requests[-1])
        assert ENCODED in sent or (
            client == provider == "gemini" and base64.urlsafe_b64encode(PICTURE).decode() in sent
        )
        assert (LOOK.reasoning if provider == "chat" else SIGNATURE) in sent

        transcript = rig.transcript
        usage = transcript.spend.usage
        assert usage.model_dump() == {"cache_write": 0} | dict(model.tokens) and transcript.spend.complete
        assert (sum(prompts), sum(outputs)) == (usage.total - usage.output, usage.output)
        assert [(use.call.parsed()["path"], use.result.text) for use in transcript.tool_uses()] == [
            ("é.py", "é.py"),
            ("b.py", "b.py"),
        ]
        assert [(call.conversation, call.model) for call in transcript.calls] == [(0, "local/m")] * 2
        assert bool(rig.notes("translation")) == (client != provider)
        spent.append(usage)
    assert spent[0] == spent[1]


@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_providers_refusal_is_the_sdks_own_error(model, client):
    model.script = lambda _: Fail(400, "maximum context length is 8 tokens")
    errors = (openai.BadRequestError, anthropic.BadRequestError, genai.errors.ClientError)
    words = "prompt is too long.*is 8 tokens" if client == "messages" else "is 8 tokens"
    with gateway_to(model, "chat") as rig, sdk(client, rig) as library, pytest.raises(errors, match=words) as raised:
        next(LOOPS[client](library, True))
    assert client != "responses" or raised.value.code == "context_length_exceeded"
    assert rig.conclude("crashed").reason == "context_overflow"


@pytest.mark.parametrize("client", ["responses", "messages", "gemini"])
def test_token_counts_and_model_lists_are_served_and_are_not_turns(model, client):
    text = "word " * 80
    count = {
        "responses": lambda c: c.responses.input_tokens.count(model="any", input=text).input_tokens,
        "messages": lambda c: (
            c.messages.count_tokens(model="any", messages=[{"role": "user", "content": text}]).input_tokens
        ),
        "gemini": lambda c: c.models.count_tokens(model="any", contents=text).total_tokens,
    }[client]
    for provider, expected in ((client, COUNTED), ("chat", 100)):
        with gateway_to(model, provider) as rig, sdk(client, rig) as library:
            assert count(library) == expected
            assert [m.name if client == "gemini" else f"models/{m.id}" for m in library.models.list()] == ["models/m"]
        assert (rig.stored, model.requests) == ([], [])


@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_reply_that_is_slow_to_begin_and_to_end_arrives_whole(client):
    """The pauses are long enough for keep-alives to be sent, and then for text to go out ahead of the rest."""

    def check(provider):
        slow = replace(LOOK, before_end=lambda: time.sleep(1.6))
        script = lambda request: Say("Done.") if len(request["messages"]) > 2 else time.sleep(1.6) or slow  # noqa: E731
        with ScriptedModel(script) as model, gateway_to(model, provider) as rig, sdk(client, rig) as library:
            texts, prompts, outputs = zip(*LOOPS[client](library, True), strict=True)
        assert texts == ("Let me look.", "Done.") and sum(prompts + outputs) == model.tokens.total()
        assert (LOOK.reasoning if provider == "chat" else SIGNATURE) in json.dumps(model.requests[-1])
        assert [use.result.text for use in rig.transcript.tool_uses()] == ["é.py", "b.py"]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, PROTOCOLS))
