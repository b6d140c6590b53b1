"""What the journal keeps of the calls."""

import json

from proctor.core.conversation import Tokens
from proctor.gateway.codecs import CODECS

from support.gateway import gateway_to, greeting
from support.model import Say, ScriptedModel, call


def converse(rig, turns, opening="hi", between=lambda: None):
    """As Claude Code does: the cache mark moves to the last block, and the billing line differs each time."""
    history, last = [], {"type": "text", "text": opening}
    for turn in range(turns):
        system = [
            {"type": "text", "text": text} for text in (f"x-anthropic-billing-header: cch={turn};", "rules " * 200)
        ]
        marked = {"role": "user", "content": [last | {"cache_control": {"type": "ephemeral"}}]}
        content = json.loads(rig.ask(*greeting("messages", system=system, messages=[*history, marked]))[1])["content"]
        history += [{"role": "user", "content": [last]}, {"role": "assistant", "content": content}]
        last = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": f"{opening} {turn}"}
        between()


def stored_size(model, provider, turns):
    with gateway_to(model, provider) as rig:
        converse(rig, turns)
    assert len(rig.transcript.calls[-1].messages) == 2 * turns
    return sum(len(event.model_dump_json()) for event in rig.stored), rig.transcript


def test_the_journal_grows_in_step_with_the_conversation(model):
    model.script = lambda _: call("read", path="a")
    (short, _), (long, _) = (stored_size(model, "messages", turns) for turns in (30, 90))
    assert long < 3 * short


class TokenisingModel(ScriptedModel):
    """It answers as vLLM does when asked for ids, and gives every call the same id."""

    def completion(self, request, say):
        whole = super().completion(request, say)
        whole["choices"][0]["message"]["tool_calls"][0]["id"] = "same"
        whole["choices"][0] |= {"token_ids": [7, 8], "logprobs": {"content": [{"logprob": -0.5}, {"logprob": 0}]}}
        return whole | {"prompt_token_ids": list(range(1000, 1000 + 50 * len(request["messages"])))}


def test_token_ids_and_raw_reasoning_are_kept_and_each_prompt_id_is_stored_once():
    with TokenisingModel(lambda _: Say(calls=[("read", {})], reasoning="Raw.")) as model:
        (short, _), (long, transcript) = (stored_size(model, "chat", turns) for turns in (15, 45))
    assert long < 3.05 * short
    for made in transcript.calls:
        prompt = range(1000, 1000 + 50 * len(made.messages))
        assert made.ended.tokens == Tokens(prompt_ids=prompt, ids=(7, 8), logprobs=(-0.5, 0))
        assert made.reply.raw_reasoning == "Raw."
    assert len({use.call.id for use in transcript.tool_uses()}) == 45


def test_llama_cpp_gives_its_ids_with_the_log_probabilities():
    choice = {"message": {"content": "a"}, "logprobs": {"content": [{"id": 5, "logprob": -1.0}]}}
    assert CODECS.load("chat").read_reply({"choices": [choice]}).tokens == Tokens(ids=(5,), logprobs=(-1.0,))


def test_sub_agents_get_conversations_of_their_own_and_keep_their_results(model):
    model.script = lambda _: call("read", path="a")
    jobs = iter(["first", "second", "third"])
    with gateway_to(model, "chat") as rig:
        converse(rig, 3, "main", between=lambda: converse(rig, 2, next(jobs)))
    assert [made.conversation for made in rig.transcript.calls] == [0, 1, 1, 0, 2, 2, 0, 3, 3]
    assert [len(one.calls) for one in rig.transcript.conversations()] == [3, 2, 2, 2]
    results = [use.result and use.result.text for use in rig.transcript.tool_uses()]
    assert results == ["main 0", "first 0", None, "main 1", "second 0", None, None, "third 0", None]


def test_a_result_finds_its_call_when_the_client_makes_up_ids_and_rewrites_the_system_prompt(model):
    model.script = lambda _: call("read", path="a")
    path, body = greeting("gemini")
    turns = [
        {"role": "model", "parts": [{"functionCall": {"id": "own", "name": "read", "args": {"path": "a"}}}]},
        {"role": "user", "parts": [{"functionResponse": {"id": "own", "name": "read", "response": {"error": "no"}}}]},
    ]
    with gateway_to(model, "gemini") as rig:
        rig.ask(path, body)
        rig.ask(path, body | {"contents": body["contents"] + turns, "systemInstruction": {"parts": [{"text": "new"}]}})
    result = rig.transcript.tool_uses()[0].result
    assert (result.text, result.is_error, len(rig.transcript.conversations())) == ("no", True, 1)
