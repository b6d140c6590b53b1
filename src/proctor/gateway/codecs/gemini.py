"""Google's Gemini API."""

import json
import re
import uuid
from collections.abc import Collection, Iterable, Iterator
from typing import Any
from urllib.parse import quote

from proctor.core.conversation import (
    Finish,
    Image,
    Message,
    Part,
    Reasoning,
    Reply,
    Request,
    Sampling,
    Text,
    Tokens,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
)
from proctor.core.text import storable
from proctor.core.values import Json
from proctor.core.variant import Model
from proctor.gateway.codecs import accounting, sse
from proctor.gateway.codecs.base import Codec, Outgoing, StreamReader
from proctor.gateway.codecs.shared import (
    THINKING_BUDGETS,
    Losses,
    by_speaker,
    checked,
    cut_off,
    dump_arguments,
    function_tool,
    object_arguments,
    present,
    raise_error,
    split_data_url,
    split_system,
    text_parts,
    unknown_fields,
    user_turn,
    with_images_apart,
    with_tools,
)
from proctor.gateway.errors import MalformedRequest

_TRANSLATED = "model contents systemInstruction tools toolConfig generationConfig"
_CONFIG = "temperature topP maxOutputTokens stopSequences responseMimeType responseSchema responseJsonSchema"
_CONFIG_HINTS = "topK thinkingConfig seed presencePenalty frequencyPenalty mediaResolution responseLogprobs logprobs"
_REFUSALS = """SAFETY RECITATION BLOCKLIST PROHIBITED_CONTENT SPII LANGUAGE ESCALATION MODEL_ARMOR IMAGE_SAFETY
    IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION"""
_FINISHES: dict[str, Finish] = {
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    **dict.fromkeys(_REFUSALS.split(), "refusal"),
}
_FAILURES = {
    "MISSING_THOUGHT_SIGNATURE": 400,
    "PUP_LIMITED_DISABLED": 403,
    "MALFORMED_FUNCTION_CALL": 400,
    "UNEXPECTED_TOOL_CALL": 400,
}
"""Reasons that leave no reply, with the status that each stands for."""
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
_UNSIGNED = "skip_thought_signature_validator"
"""The value that Google accepts in place of a signature, on a call that another model made."""
_PART_FIELDS = ("text", "functionCall")
_WHOLE = "whole"
"""The key under which a part of an unknown kind is kept."""
_LEVELS = {"off": "minimal", "xhigh": "high"}


class Gemini:
    name = "gemini"

    def serves(self, path: str) -> bool:
        return path.endswith((":generateContent", ":streamGenerateContent"))

    def read_request(self, body: Json, path: str = "") -> Request:
        losses, body = Losses(), _camel(body)
        losses.sort_fields(body, _TRANSLATED, "safetySettings labels serviceTier store")
        system = _read_parts((body.get("systemInstruction") or {}).get("parts") or (), "system", [], losses)
        messages = [Message(role="system", parts=system)] if system else []
        awaited: list[ToolCall] = []
        for turn, content in enumerate(body["contents"]):
            parts = _read_parts(content.get("parts") or (), str(turn), awaited, losses)
            if content.get("role") != "model":
                messages += user_turn(parts)
                continue
            # SDKs keep each chunk of a streamed reply as a turn of its own.
            earlier = messages.pop().parts if messages and messages[-1].role == "assistant" else ()
            messages.append(Message(role="assistant", parts=_joined(earlier + parts)))
            awaited = messages[-1].tool_calls
        return Request(
            messages=tuple(messages),
            tools=tuple(spec for tool in body.get("tools") or () for spec in _read_tools(tool, losses)),
            stream=path.endswith(":streamGenerateContent"),
            sampling=_read_sampling(body, losses),
            wire=losses.wire(self.name, body),
        )

    def keep_tools(self, body: Json, allowed: Collection[str]) -> Json:
        tools = []
        for tool in map(_camel, body.get("tools") or ()):
            functions = [function for function in tool.get("functionDeclarations") or () if function["name"] in allowed]
            tools.append({k: v for k, v in tool.items() if k in allowed} | present(functionDeclarations=functions))
        return with_tools(body, [tool for tool in tools if tool])

    def translate(self, request: Request, model: Model) -> Json:
        sampling, (system, rest) = request.sampling, split_system(request.messages)
        names: dict[str, str] = {}
        functions = [
            present(name=tool.name, description=tool.description, parametersJsonSchema=tool.parameters)
            for tool in request.tools
        ]
        mode = "ANY" if sampling.forced_tool else {"required": "ANY", "none": "NONE"}.get(sampling.tool_choice or "")
        calling = present(mode=mode, allowedFunctionNames=sampling.forced_tool and [sampling.forced_tool])
        return present(
            systemInstruction=system and {"parts": [{"text": system}]},
            contents=[
                {"role": "model" if is_model else "user", "parts": _signed(written)}
                for is_model, parts in by_speaker(with_images_apart(rest))
                if (
                    written := _write_parts(
                        (p for p in parts if not isinstance(p, Reasoning) or p.origin == self.name), names
                    )
                )
            ],
            tools=functions and [{"functionDeclarations": functions}],
            toolConfig=functions and calling and {"functionCallingConfig": calling},
            generationConfig=present(
                temperature=sampling.temperature,
                topP=sampling.top_p,
                maxOutputTokens=sampling.max_output_tokens,
                stopSequences=list(sampling.stop),
                responseMimeType=None if sampling.json_schema is None else "application/json",
                responseJsonSchema=sampling.json_schema,
            ),
        )

    def address(self, body: Json, model: Model, key: str | None, *, stream: bool, is_vendor: bool) -> Outgoing:
        settings = present(temperature=model.temperature, maxOutputTokens=model.max_output_tokens)
        if level := model.thinking:
            takes_a_budget = "gemini-2" in model.name
            depth = (
                {"thinkingBudget": THINKING_BUDGETS[level]}
                if takes_a_budget
                else {"thinkingLevel": _LEVELS.get(level, level)}
            )
            settings["thinkingConfig"] = {"includeThoughts": level != "off", **depth}
        body = {name: value for name, value in body.items() if name != "model"}
        if settings:
            body["generationConfig"] = _camel(body.get("generationConfig") or {}) | settings
        verb = "streamGenerateContent?alt=sse" if stream else "generateContent"
        path = f"/v1beta/models/{quote(model.name.removeprefix('models/'), safe='')}:{verb}"
        return Outgoing(path, {"x-goog-api-key": key} if key else {}, body)

    def read_reply(self, body: Json) -> Reply:
        reader = _GeminiStreamReader()
        reader.add(body)
        return reader.finish()

    def write_reply(self, reply: Reply, request: Request) -> Json:
        candidate = {
            "index": 0,
            "content": {"role": "model", "parts": _write_parts(reply.message.parts, {})},
            "finishReason": {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(reply.finish, "STOP"),
        }
        usage = reply.usage and {
            "promptTokenCount": reply.usage.total - reply.usage.output,
            "cachedContentTokenCount": reply.usage.cache_read,
            "candidatesTokenCount": reply.usage.output,
            "totalTokenCount": reply.usage.total,
        }
        return present(
            candidates=[candidate], usageMetadata=usage, modelVersion=reply.served_by, responseId=uuid.uuid4().hex
        )

    def stream_reader(self) -> StreamReader:
        return _GeminiStreamReader()

    def write_stream(self, reply: Reply, request: Request) -> Iterator[bytes]:
        yield sse.encode(self.write_reply(reply, request))

    def write_error(self, status: int, message: str, *, overflow: bool = False) -> Json:
        return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "UNKNOWN")}}


class _GeminiStreamReader:
    """Reads a stream, or a whole reply as one chunk. No event marks the end, and usage may follow the finish reason."""

    def __init__(self) -> None:
        self._parts: list[Json] = []
        self._logprobs: list[float] = []
        self._latest: Json = {}
        self._counts: Json = {}
        self.done = False

    @property
    def usage(self) -> Usage | None:
        counts = self._counts
        if not counts.get("promptTokenCount"):
            return None
        cached = counts.get("cachedContentTokenCount", 0)
        fresh = max(counts["promptTokenCount"] - cached, 0) + counts.get("toolUsePromptTokenCount", 0)
        return Usage(
            input=fresh,
            cache_read=cached,
            output=counts.get("candidatesTokenCount", 0) + counts.get("thoughtsTokenCount", 0),
        )

    def feed(self, event: sse.ServerEvent) -> None:
        self.add(json.loads(event.data))

    def add(self, chunk: Json) -> None:
        if chunk.get("error"):
            raise_error(chunk["error"])
        candidate = (chunk.get("candidates") or [{}])[0]
        blocked = (chunk.get("promptFeedback") or {}).get("blockReason")
        reason = "SAFETY" if blocked else candidate.get("finishReason")
        reason = None if reason == "FINISH_REASON_UNSPECIFIED" else reason
        self._latest |= present(reason=reason, model=chunk.get("modelVersion"), id=chunk.get("responseId"))
        self._counts |= {name: value for name, value in (chunk.get("usageMetadata") or {}).items() if value}
        if reason in _FAILURES:
            message = f"the reply ended with {reason}. {candidate.get('finishMessage') or ''}".strip()
            # The message quotes the call, so the reason must be what decides.
            raise_error({"code": _FAILURES[reason], "status": reason, "message": message}, self.usage)
        chosen = (candidate.get("logprobsResult") or {}).get("chosenCandidates") or ()
        self._logprobs += [token.get("logProbability", 0.0) for token in chosen]
        for part in (candidate.get("content") or {}).get("parts") or ():
            last = self._parts[-1] if self._parts else {}
            if "text" in part and "text" in last and part.get("thought") == last.get("thought"):
                last |= part | {"text": last["text"] + part["text"]}
            else:
                self._parts.append(dict(part))

    def finish(self) -> Reply:
        if "reason" not in self._latest:
            raise cut_off()
        message = Message(
            role="assistant", parts=_read_parts(self._parts, self._latest.get("id") or uuid.uuid4().hex, [], Losses())
        )
        reply = Reply(
            message=message,
            finish=_FINISHES.get(self._latest["reason"], "tool_calls" if message.tool_calls else "stop"),
            usage=self.usage,
            served_by=self._latest.get("model"),
            tokens=Tokens(logprobs=tuple(self._logprobs)) if self._logprobs else None,
            service_tier=accounting.service_tier(self._counts.get("serviceTier"), self._counts.get("trafficType")),
        )
        return checked(reply)


def _camel(fields: Json) -> Json:
    """Return the fields with camelCase names. Google also accepts snake_case, and its SDKs mix the two."""
    return {re.sub(r"_([a-z])", lambda match: match[1].upper(), name): value for name, value in fields.items()}


def _joined(parts: Iterable[Part]) -> tuple[Part, ...]:
    """Join the adjacent text parts of a model's turn."""
    whole: list[Part] = []
    for part in parts:
        if (
            isinstance(part, Text)
            and whole
            and isinstance(last := whole[-1], Text)
            and not (last.unknown or part.unknown)
        ):
            whole[-1] = Text(text=last.text + part.text)
        else:
            whole.append(part)
    return tuple(whole)


def _read_sampling(body: Json, losses: Losses) -> Sampling:
    config = _camel(body.get("generationConfig") or {})
    losses.sort_fields({k: v for k, v in config.items() if (k, v) != ("candidateCount", 1)}, _CONFIG, _CONFIG_HINTS)
    calling = _camel(_camel(body.get("toolConfig") or {}).get("functionCallingConfig") or {})
    mode, names = calling.get("mode", "").upper(), calling.get("allowedFunctionNames") or ()
    if len(names) > 1:
        losses.untranslatable.append("several allowedFunctionNames")
    schema = config.get("responseJsonSchema") or _json_schema(config.get("responseSchema") or {})
    return Sampling(
        temperature=config.get("temperature"),
        top_p=config.get("topP"),
        max_output_tokens=config.get("maxOutputTokens"),
        stop=config.get("stopSequences") or (),
        tool_choice="required" if mode == "ANY" and not names else "none" if mode == "NONE" else None,
        forced_tool=names[0] if names else None,
        json_schema=schema if config.get("responseMimeType") == "application/json" else None,
    )


def _read_tools(tool: Json, losses: Losses) -> Iterator[ToolSpec]:
    for kind, given in _camel(tool).items():
        if kind != "functionDeclarations":
            yield losses.foreign_tool(kind)
            continue
        for function in map(_camel, given):
            yield function_tool(
                function, function.get("parametersJsonSchema") or _json_schema(function.get("parameters") or {}), losses
            )


def _json_schema(schema: Json) -> Json:
    """Convert a schema from Google's dialect, whose types are in capitals, to JSON Schema."""
    out = _camel(schema)
    out.pop("propertyOrdering", None)
    if isinstance(out.get("type"), str):
        out["type"] = [out["type"].lower(), "null"] if out.pop("nullable", False) else out["type"].lower()
    if "properties" in out:
        out["properties"] = {name: _json_schema(inner) for name, inner in out["properties"].items()}
    if "items" in out:
        out["items"] = _json_schema(out["items"])
    if "anyOf" in out:
        out["anyOf"] = [_json_schema(inner) for inner in out["anyOf"]]
    return out


def _read_parts(given: Iterable[Json], turn: str, awaited: list[ToolCall], losses: Losses) -> tuple[Any, ...]:
    """Read a turn's parts. A signature becomes reasoning without text, just before the part that carried it."""
    parts: list[Part] = []
    for index, part in enumerate(map(_camel, given)):
        if (signature := part.pop("thoughtSignature", _UNSIGNED)) != _UNSIGNED:
            parts.append(Reasoning(text="", origin="gemini", signature=signature))
        if part.pop("thought", False) and part.get("text"):
            parts.append(Reasoning(text=storable(part["text"]), origin="gemini", summary=True))
        elif "text" in part or not part:
            parts += text_parts(part.get("text"), unknown_fields(Gemini.name, part, _PART_FIELDS))
        elif call := part.get("functionCall"):
            call_id = _own_id(call) or f"call_{turn}_{index}"
            name, arguments = storable(call["name"]), dump_arguments(call.get("args"))
            unknown = unknown_fields(Gemini.name, part, _PART_FIELDS)
            parts.append(ToolCall(id=call_id, name=name, arguments=arguments, unknown=unknown))
        elif response := part.get("functionResponse"):
            parts.append(_read_result(response, awaited, losses))
        elif (inline := _camel(part.get("inlineData") or {})).get("mimeType", "").startswith("image/"):
            # Google's Python SDK writes base64 in its URL alphabet, which other servers refuse.
            parts.append(
                Image(url=f"data:{inline['mimeType']};base64,{inline['data'].replace('-', '+').replace('_', '/')}")
            )
        else:
            whole = None if inline else unknown_fields(Gemini.name, {_WHOLE: part})
            parts.append(losses.foreign_content(inline.get("mimeType") or next(iter(part)), whole))
    return tuple(parts)


def _own_id(wire: Json) -> str:
    # Gemini CLI may put the tool's name before the id that it was given.
    return str(wire.get("id") or "").removeprefix(f"{wire['name']}__")


def _read_result(wire: Json, awaited: list[ToolCall], losses: Losses) -> ToolResult:
    """Read a tool result. Ids are optional, so one without a known id answers the first open call of its tool."""
    call_id = _own_id(wire)
    if matches := [c for c in awaited if c.id == call_id] or [c for c in awaited if c.name == wire["name"]]:
        awaited.remove(matches[0])
        call_id = matches[0].id
    response = wire.get("response") or {}
    alone = next(iter(response.values())) if response.keys() in ({"output"}, {"error"}) else response
    text = alone if isinstance(alone, str) else dump_arguments(alone or response)
    content = text_parts(text) + _read_parts(wire.get("parts") or (), "", [], losses)
    return ToolResult(call_id=call_id, content=content, is_error=bool(response.get("error")))


def _write_parts(parts: Iterable[Part], names: dict[str, str]) -> list[Json]:
    """Write a turn's parts. `names` collects each call's tool by the call's id, since its result must name the tool."""
    written: list[Json] = []
    signature: Json = {}
    for part in parts:
        if isinstance(part, Reasoning) and not part.text:
            signature = present(thoughtSignature=part.signature) if part.origin == "gemini" else signature
        else:
            unknown = part.unknown_in(Gemini.name) if isinstance(part, Text | ToolCall) else {}
            written.append((unknown.get(_WHOLE) or _write_part(part, names) | unknown) | signature)
            signature = {}
    return [*written, {"text": ""} | signature] if signature else written


def _write_part(part: Part, names: dict[str, str]) -> Json:
    match part:
        case Text():
            return {"text": part.text}
        case Reasoning():
            return {"text": part.text, "thought": True}
        case Image():
            if (inline := split_data_url(part)) is None:
                raise MalformedRequest("an image given by its URL cannot be translated to gemini")
            return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
        case ToolCall():
            names[part.id] = part.name
            return {"functionCall": {"id": part.id, "name": part.name, "args": object_arguments(part)}}
        case ToolResult():
            if part.call_id not in names:
                raise MalformedRequest(f"the tool result {part.call_id!r:.100} answers no call")
            response = {"error" if part.is_error else "output": part.text}
            return {"functionResponse": {"id": part.call_id, "name": names[part.call_id], "response": response}}


def _signed(parts: list[Json]) -> list[Json]:
    """Give a turn's first tool call a placeholder signature if it has none, as newer models require one."""
    if first := next((part for part in parts if "functionCall" in part), None):
        first.setdefault("thoughtSignature", _UNSIGNED)
    return parts


CODEC: Codec = Gemini()
