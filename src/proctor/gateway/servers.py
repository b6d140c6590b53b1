"""What is known about particular servers, as data. Each row names its source, where `gh:` is github.com/."""

from collections.abc import Collection
from typing import NamedTuple

from proctor.core.conversation import Trouble

_RECORDED = "replies recorded in gh:pydantic/pydantic-ai and gh:crmne/ruby_llm"
_HTTP = "RFC 9110, section 15"
_CLIENT = range(400, 500)
_OPENING = r"^.{0,60}"
"""Anchors a pattern that stops a run near the start of a message, as the rest may quote the request."""


class Sign(NamedTuple):
    """One way in which servers report a kind of error. An error must meet every condition that the row sets."""

    trouble: Trouble
    source: str
    statuses: Collection[int] = ()
    code: str = ""
    """A pattern for the whole of one of the error's codes, types or reasons."""
    field: str = ""
    words: str = ""
    """A pattern for the server's own words: its message, without what that quotes."""


SIGNS = (
    # Codes and structure.
    Sign("malformed_call", f"Groq: {_RECORDED}", field="failed_generation"),
    Sign("malformed_call", "console.groq.com/docs/errors", code="tool_use_failed|output_parse_failed"),
    Sign("malformed_call", "gh:googleapis/python-genai, FinishReason", code=".*MALFORMED_FUNCTION_CALL"),
    Sign("malformed_call", "gh:googleapis/python-genai, FinishReason", code="UNEXPECTED_TOOL_CALL"),
    Sign("malformed_call", "any code that names it", code=r"(malformed|invalid)_(tool|function)_(call|generation)"),
    Sign("no_credit", _HTTP, statuses=[402]),
    Sign(
        "no_credit", "OpenAI's error codes", _CLIENT, code=r"insufficient_quota|billing_\w+|\w*(spend|usage)_limit_\w+"
    ),
    Sign("no_credit", "gh:BerriAI/litellm, ProxyErrorTypes", code="budget_exceeded"),
    Sign("no_credit", "console.groq.com/docs/spend-limits", code="blocked_api_access"),
    Sign("no_credit", "Moonshot's error codes", code="exceeded_current_quota_error"),
    Sign("credentials", _HTTP, statuses=[401]),
    Sign("credentials", _RECORDED, _CLIENT, code=r"invalid_api_key|authentication_error|API_KEY_\w+"),
    Sign("rejected", "openrouter.ai/docs/api-reference/errors", field="flagged_input"),
    Sign("rejected", "gh:openai/openai-python, ResponseError", code=r"\w+_policy(_violation)?|invalid_prompt"),
    Sign("rejected", "Azure's content filter", code="content_filter|ResponsibleAIPolicyViolation"),
    Sign("rejected", "Alibaba Cloud's error codes", code="data_?inspection_?failed"),
    Sign("overflow", _RECORDED, code="context_length_exceeded|too_many_prompt_tokens"),
    Sign("overflow", "gh:ggml-org/llama.cpp, server", code="exceed_context_size_error"),
    Sign("unknown_model", _RECORDED, statuses=_CLIENT, code="model_not_found"),
    # Words, for the servers that give no code.
    Sign("malformed_call", "gh:ollama/ollama/issues/17638", words=r"error parsing (the )?tool call"),
    Sign("malformed_call", "gh:ollama/ollama/issues/18563", words=r"^(failed to parse XML|XML syntax error on line)"),
    Sign("malformed_call", "gh:continuedev/continue/issues/10896", words=r"^expected element type <\w+> but have"),
    Sign("malformed_call", "gh:ggml-org/llama.cpp/pull/18675", words=r"^failed to parse input at pos"),
    Sign("malformed_call", "gh:ggml-org/llama.cpp/issues/27025", words=r"model produced (output that|invalid)"),
    Sign("malformed_call", "gh:ggml-org/llama.cpp, common/chat.cpp", words=r"^invalid diff:"),
    Sign(
        "malformed_call",
        "gh:ggml-org/llama.cpp/issues/22072, and like wordings",
        words=r"(fail\w*|unable|could not|cannot) (to )?(parse|generate) (\w+ ){0,3}(tool|function)[ _]call"
        r"|malformed (tool|function)[ _]call|(tool|function)[ _]call (parsing|validation) (failed|error)"
        r"|model (generated|produced|returned) (an? )?(invalid|malformed)",
    ),
    Sign("no_credit", "gh:anthropics/claude-code/issues/38035", _CLIENT, words=f"{_OPENING}API usage limits"),
    Sign("no_credit", "openrouter.ai/docs/api-reference/limits", _CLIENT, words=r"^key limit exceeded"),
    Sign(
        "no_credit",
        "Anthropic's, DeepSeek's, Google's and xAI's billing errors, and like wordings",
        _CLIENT,
        words=rf"{_OPENING}(credit balance is too low|insufficient (balance|credits?|funds)|credits are depleted"
        r"|(out of|used all available) credits|(spend(ing)?|billing) (hard )?(limit|cap)"
        r"|(?<!thinking )(?<!token )budget (limit|(has been )?exceeded))",
    ),
    Sign("credentials", _RECORDED, _CLIENT, words=f"{_OPENING}(api key not valid|(incorrect|invalid) api key)"),
    Sign("outage", _HTTP, statuses=[408, 409, 425, 429]),
    Sign(
        "rejected",
        "OpenRouter's, Azure's and xAI's moderation errors, and like wordings",
        _CLIENT,
        words=r"moderation|flagged|guardrail|content (management |safety )?(polic|filter)|usage (polic|guideline)"
        r"|safety (system|polic|check|filter)|(prompt|input|content) (was |is )?(blocked|violates)",
    ),
    Sign("credentials", _HTTP, statuses=[403]),
    # A quota, a proxy's cap on a request's size, or a cache that other calls have filled, reads like a full context.
    Sign("outage", "Groq's 413 and Bedrock's throttling", words=r"rate.?limit|throttl|per (minute|day)|please wait"),
    Sign("outage", "nginx's page for 413", [413], words="<html"),
    Sign("outage", f"GPUStack: {_RECORDED}", words="^failed to decode, try again"),
    Sign("overflow", _HTTP, statuses=[413]),
    Sign(
        "overflow",
        f"{_RECORDED}, and like wordings",
        words=r"context[_ ](length|window|size|limit)|too many (input |prompt )?tokens|maximum (prompt|model) length"
        r"|(prompt|input|messages|conversation)( is| are| was)? too (long|large)|max_(model|seq)_len"
        r"|exceed(s|ed)? (the )?(maximum number of tokens|model token limit)|range of input length"
        r"|reduce the length of|input validation error: +tokens|(input|prompt) (length|tokens?)\b.{0,40}exceed",
    ),
    # What is left.
    Sign("outage", _HTTP, statuses=range(500, 600)),
    Sign("unknown_model", _HTTP, statuses=[404]),
    Sign(
        "unknown_model",
        _RECORDED,
        words=rf"{_OPENING}(not a valid model|(invalid|unknown) model|model .{{0,100}}(not found|does not exist))",
    ),
)
"""The first row that fits decides. An error that fits none is a rejection of that one request."""

STATUS_OF_CODE = {
    # gh:openai/openai-python, ResponseError.
    r"rate_limit_\w+|too_many_requests|RESOURCE_EXHAUSTED": 429,
    r"invalid_\w+|(image|empty_image|unsupported)_\w+|failed_to_download_image|context_length_exceeded": 400,
    "insufficient_quota": 402,
    # gh:anthropics/anthropic-sdk-python, ErrorObject.
    "overloaded_error": 529,
}
"""The HTTP status that an error code stands for, when the error comes inside a reply with status 200."""

# The places below are paths from a reply's usage. All are from the recorded replies, unless a comment says otherwise.
CACHE_READS = (
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "prompt_cache_hit_tokens",  # DeepSeek
    "num_cached_tokens",  # Mistral
    "cached_tokens",  # Moonshot's API reference
    "cache_read_input_tokens",  # gh:BerriAI/litellm, Usage
)
CACHE_WRITES = (
    "prompt_tokens_details.cache_write_tokens",
    "input_tokens_details.cache_write_tokens",
    "cache_creation_input_tokens",  # gh:BerriAI/litellm, Usage
    "prompt_tokens_details.cache_creation_input_tokens",  # Alibaba Cloud's context cache guide
)
BILLED_DOLLARS = {
    "cost": 1.0,  # OpenRouter
    "cost.total_cost": 1.0,  # Perplexity
    "cost_in_usd_ticks": 1e-10,  # xAI
}
"""Where servers report the billed cost, each with the dollars in one of its units."""

CHAT_USAGE = (
    "usage",
    "x_groq.usage",  # Groq's recorded streams
    "choices.0.usage",  # Moonshot's API reference
)
"""The paths to the usage in a Chat reply, or in a chunk of one."""

NOT_FOR_HISTORY = frozenset({"executed_tools", "channel", "token_id", "audio", "function_call"})
"""Fields of recorded Chat replies that describe a chunk or the server's own work, or are filled with blanks."""

WANTS_ANY_REASONING = "deepseek|kimi"
"""Models that refuse a turn with tool calls and no `reasoning_content` (api-docs.deepseek.com/guides/thinking_mode).

Others may refuse the field: gh:janhq/jan/issues/8136, gh:charmbracelet/crush/issues/1590.
"""

BINDS_THINKING = r"claude-[a-z]+-(5[-.][1-9]\b|[6-9])"
"""Models that refuse signed thinking once anything before it has changed: gh:pydantic/pydantic-ai/issues/7984."""

CALL_MARKUP = (
    r"<\|?tool_calls?\b",  # Hermes, Qwen, GLM, Granite, Kimi
    r"<function[=_]|<\|python_tag\|>",  # Llama, Qwen Coder
    r"\[TOOL_CALLS\]",  # Mistral
    "tool\u2581call",  # DeepSeek
    r"to=functions\.",  # gpt-oss
    r"invoke name=",  # MiniMax
    r"```tool_(code|call)|<start_function_call>",  # Gemma
    r'"name"\s*:\s*"[\w.-]+"\s*,\s*"(arguments|parameters)"\s*:',  # Bare JSON
)
"""How models write calls for a server to parse, from the tool parsers of gh:vllm-project/vllm."""
