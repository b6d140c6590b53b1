"""The four protocols as the scripted model speaks them. Each is a view of a Chat Completions request and reply."""

import json

SIGNATURE = "c2lnbmVkLWJ5LXRoZS1tb2RlbA=="


def _data(payload, name=None):
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(payload, ensure_ascii=False)}\n\n"


def _named(kind, **fields):
    return _data({"type": kind, **fields}, kind)


def _text(content):
    return content if isinstance(content, str) else "\n".join(p["text"] for p in content or () if "text" in p)


def _call(call_id, name, arguments):
    arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _functions(tools):
    return [{"type": "function", "function": tool | {"name": tool.get("name") or tool.get("type")}} for tool in tools]


def _turn(role, text, calls):
    return [{"role": role, "content": text} | ({"tool_calls": calls} if calls else {})] if text or calls else []


def _facts(completion, say):
    """The finish reason, the calls as (id, name, arguments), and the prompt, cached and output tokens."""
    choice, usage = completion["choices"][0], completion["usage"]
    calls = [
        (made["id"], *asked) for made, asked in zip(choice["message"].get("tool_calls", ()), say.calls, strict=True)
    ]
    counts = usage and (
        usage["prompt_tokens"],
        usage["prompt_tokens_details"]["cached_tokens"],
        usage["completion_tokens"],
    )
    return choice["finish_reason"], calls, counts


def _object(arguments):
    return {"input": arguments} if isinstance(arguments, str) else arguments


class Chat:
    name, route, closing = "chat", "/chat/completions", 3
    failure = _data({"error": {"message": "overloaded", "code": 503}})

    def as_chat(self, request, path):
        return {}

    def reply(self, completion, say):
        return completion

    def events(self, completion):
        choice = completion["choices"][0]
        deltas = [{name: value for name, value in choice["message"].items() if name != "tool_calls"}]
        for index, made in enumerate(choice["message"].get("tool_calls", ())):
            name, arguments = made["function"].values()
            deltas.append(
                {"tool_calls": [made | {"index": index, "function": {"name": name, "arguments": arguments[:5]}}]}
            )
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": arguments[5:]}}]})
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks[0] |= {name: completion[name] for name in completion.keys() & {"prompt_token_ids"}}
        chunks.append({"choices": [{name: choice[name] for name in choice if name != "message"} | {"delta": {}}]})
        chunks.append({"choices": [], "usage": completion["usage"]})
        head = {"id": completion["id"], "model": completion["model"], "object": "chat.completion.chunk"}
        return [_data(head | chunk) for chunk in chunks] + ["data: [DONE]\n\n"]


class Messages:
    name, route, closing = "messages", "/v1/messages", 2
    failure = _named("error", error={"type": "overloaded_error", "message": "overloaded"})

    def as_chat(self, request, path):
        messages = _turn("system", _text(request.get("system")), [])
        for turn in request["messages"]:
            blocks = [] if isinstance(turn["content"], str) else turn["content"]
            for block in blocks:
                if block["type"] == "tool_result":
                    messages.append(
                        {"role": "tool", "tool_call_id": block["tool_use_id"], "content": _text(block.get("content"))}
                    )
            calls = [_call(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"]
            messages += _turn(turn["role"], _text(turn["content"]), calls)
        return {"messages": messages, "tools": _functions(request.get("tools", ()))}

    def reply(self, completion, say):
        finish, calls, counts = _facts(completion, say)
        content = [{"type": "thinking", "thinking": say.reasoning, "signature": SIGNATURE}] if say.reasoning else []
        content += [{"type": "text", "text": say.text}] if say.text else []
        content += [{"type": "tool_use", "id": i, "name": name, "input": _object(given)} for i, name, given in calls]
        prompt, cached, output = counts or (0, 0, 0)
        reasons = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
        usage = {
            "input_tokens": prompt - cached,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": output,
        }
        head = {"id": f"msg_{completion['id']}", "type": "message", "role": "assistant", "model": completion["model"]}
        return head | {"content": content, "stop_reason": reasons[finish], "stop_sequence": None, "usage": usage}

    def events(self, whole):
        opening = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        events = [_named("message_start", message=opening), _named("ping")]
        for index, block in enumerate(whole["content"]):
            if block["type"] == "tool_use":
                empty, kind, field, text = {"input": {}}, "input_json_delta", "partial_json", json.dumps(block["input"])
            else:
                field = block["type"]
                empty, kind, text = dict.fromkeys(block.keys() - {"type"}, ""), f"{field}_delta", block[field]
            deltas = [{"type": kind, field: piece} for piece in (text[:5], text[5:])]
            deltas += [{"type": "signature_delta", "signature": SIGNATURE}] * ("signature" in block)
            events.append(_named("content_block_start", index=index, content_block=block | empty))
            events += [_named("content_block_delta", index=index, delta=delta) for delta in deltas]
            events.append(_named("content_block_stop", index=index))
        usage = {"output_tokens": whole["usage"]["output_tokens"]}
        return [
            *events,
            _named("message_delta", delta={"stop_reason": whole["stop_reason"]}, usage=usage),
            _named("message_stop"),
        ]


class Responses:
    name, route, closing = "responses", "/responses", 1
    failure = _named(
        "response.failed", response={"status": "failed", "error": {"code": "server_error", "message": "overloaded"}}
    )

    def as_chat(self, request, path):
        messages, tools = _turn("system", request.get("instructions"), []), list(request.get("tools") or ())
        given = request["input"]
        for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
            kind = item.get("type", "message")
            if kind == "additional_tools":
                tools += item["tools"]
            elif kind == "message":
                messages += _turn(item["role"].replace("developer", "system"), _text(item["content"]), [])
            elif kind.endswith("_output"):
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": _text(item.get("output"))})
            elif kind.endswith("_call"):
                if messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": ""})
                made = _call(item["call_id"], item.get("name", kind), item.get("arguments", item.get("input")))
                messages[-1].setdefault("tool_calls", []).append(made)
        return {
            "messages": messages,
            "tools": _functions(inner for tool in tools for inner in tool.get("tools", [tool])),
        }

    def reply(self, completion, say):
        finish, calls, counts = _facts(completion, say)
        items = []
        if say.reasoning:
            items.append(
                {
                    "type": "reasoning",
                    "summary": [{"type": "summary_text", "text": say.reasoning}],
                    "encrypted_content": SIGNATURE,
                }
            )
        if say.text:
            items.append(
                {
                    "type": "message",
                    "role": "assistant",
                    "content": [{"type": "output_text", "text": say.text, "annotations": []}],
                }
            )
        for call_id, name, given in calls:
            free = {"type": "custom_tool_call", "input": given}
            made = free if isinstance(given, str) else {"type": "function_call", "arguments": json.dumps(given)}
            namespace, _, name = name.rpartition("::")
            items.append(made | {"call_id": call_id, "name": name} | ({"namespace": namespace} if namespace else {}))
        reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(finish)
        return {
            "id": f"resp_{completion['id']}",
            "object": "response",
            "created_at": 1,
            "model": completion["model"],
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": [
                item | {"id": f"item_{completion['id']}_{i}", "status": "completed"} for i, item in enumerate(items)
            ],
            "usage": counts
            and {
                "input_tokens": counts[0],
                "input_tokens_details": {"cached_tokens": counts[1]},
                "output_tokens": counts[2],
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": counts[0] + counts[2],
            },
        }

    def events(self, whole):
        events = [_named("response.created", response=whole | {"status": "in_progress", "output": [], "usage": None})]
        for index, item in enumerate(whole["output"]):
            empty = {name: type(item[name])() for name in ("content", "arguments", "input") if name in item}
            at = {"output_index": index, "item_id": item["id"]}
            events.append(_named("response.output_item.added", output_index=index, item=item | empty))
            for part in item.get("content", ()):
                events.append(_named("response.content_part.added", **at, content_index=0, part=part | {"text": ""}))
                events.append(
                    _named("response.output_text.delta", **at, content_index=0, delta=part["text"], logprobs=[])
                )
            if "arguments" in item:
                events.append(_named("response.function_call_arguments.delta", **at, delta=item["arguments"]))
            events.append(_named("response.output_item.done", output_index=index, item=item))
        return [*events, _named(f"response.{whole['status']}", response=whole)]


class Gemini:
    name, route, closing = "gemini", "/models/", 1
    failure = _data({"error": {"code": 503, "message": "overloaded", "status": "UNAVAILABLE"}})

    def as_chat(self, request, path):
        messages = _turn("system", _text(request.get("systemInstruction", {}).get("parts")), [])
        for turn in request["contents"]:
            parts = [part for part in turn["parts"] if not part.get("thought")]
            for result in (part["functionResponse"] for part in parts if "functionResponse" in part):
                text = "\n".join(map(str, result["response"].values()))
                messages.append({"role": "tool", "tool_call_id": result.get("id"), "content": text})
            calls = [_call(c.get("id"), c["name"], c.get("args", {})) for p in parts if (c := p.get("functionCall"))]
            messages += _turn(
                "assistant" if turn.get("role") == "model" else "user", "".join(p.get("text", "") for p in parts), calls
            )
        tools = _functions(f for tool in request.get("tools", ()) for f in tool.get("functionDeclarations", ()))
        model, _, verb = path.partition("/models/")[2].partition(":")
        return {"model": model, "messages": messages, "tools": tools, "stream": verb.startswith("stream")}

    def reply(self, completion, say):
        finish, calls, counts = _facts(completion, say)
        parts = [{"text": say.reasoning, "thought": True}] if say.reasoning else []
        parts += [{"text": say.text}] if say.text else []
        for index, (_, name, given) in enumerate(calls):
            # Like Google's own server, it gives calls no ids and signs only the first.
            signed = {"thoughtSignature": SIGNATURE} if say.reasoning and index == 0 else {}
            parts.append({"functionCall": {"name": name, "args": _object(given)}} | signed)
        reason = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}.get(finish, "STOP")
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": reason}
        whole = {"candidates": [candidate], "modelVersion": completion["model"], "responseId": completion["id"]}
        if counts:
            prompt, cached, output = counts
            whole["usageMetadata"] = {
                "promptTokenCount": prompt,
                "cachedContentTokenCount": cached,
                "candidatesTokenCount": output - output // 4,
                "thoughtsTokenCount": output // 4,
                "totalTokenCount": prompt + output,
            }
        return whole

    def events(self, whole):
        (candidate,), pieces = whole["candidates"], []
        for part in candidate["content"]["parts"]:
            pieces += (
                [part | {"text": text} for text in (part["text"][:5], part["text"][5:]) if text]
                if "text" in part
                else [part]
            )
        head = {name: whole[name] for name in ("modelVersion", "responseId")}
        chunks = [
            head | {"candidates": [{"index": 0, "content": {"role": "model", "parts": [p]}}]} for p in pieces[:-1]
        ]
        last = candidate | {"content": {"role": "model", "parts": pieces[-1:]}}
        return [_data(chunk) for chunk in [*chunks, whole | {"candidates": [last]}]]


DIALECTS = {dialect.name: dialect for dialect in (Chat(), Messages(), Responses(), Gemini())}


def dialect_at(path):
    return next((dialect for dialect in DIALECTS.values() if dialect.route in path), None)
