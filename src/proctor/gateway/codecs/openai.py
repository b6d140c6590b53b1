"""What Chat Completions and Responses have in common."""

from proctor.core.conversation import Request, ToolSpec
from proctor.core.values import Json
from proctor.gateway.codecs.shared import Losses, present

HINTS = """store metadata user safety_identifier service_tier prompt_cache_key prompt_cache_retention
    prompt_cache_options promptCacheKey reasoning top_logprobs"""


def read_sampling(body: Json, form: Json, losses: Losses) -> Json:
    choice, forced = body.get("tool_choice"), None
    if isinstance(choice, dict):
        forced = choice.get(choice["type"], choice).get("name")
        if not forced:
            losses.untranslatable.append(f"a tool_choice of type {choice['type']}")
    return {
        "temperature": body.get("temperature"),
        "top_p": body.get("top_p"),
        "tool_choice": choice if choice in ("required", "none") else None,
        "forced_tool": forced,
        "one_call": body.get("parallel_tool_calls") is False,
        "json_schema": form.get("schema", {}) if form.get("type") in ("json_schema", "json_object") else None,
    }


def write_sampling(request: Request) -> Json:
    sampling = request.sampling
    body = present(temperature=sampling.temperature, top_p=sampling.top_p)
    if request.tools:
        body |= present(tool_choice=sampling.tool_choice, parallel_tool_calls=False if sampling.one_call else None)
    return body


def write_function(tool: ToolSpec) -> Json:
    schema = tool.parameters or {"type": "object", "properties": {}}
    return {"name": tool.name, "description": tool.description, "parameters": schema}


def effort(thinking: str) -> str:
    return "none" if thinking == "off" else thinking


def headers(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def error(status: int, message: str, *, overflow: bool) -> Json:
    kind = "api_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "code": "context_length_exceeded" if overflow else None}}
