"""Adapting a model's requests for the rest of the run, once its server has refused a field or a protocol."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from proctor.core.values import Json
from proctor.core.variant import Model
from proctor.gateway.errors import UpstreamError

_RENAMED = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_OPTIONAL = """
    top_k top_p temperature frequency_penalty presence_penalty min_p seed logprobs top_logprobs
    generationConfig.topK generationConfig.topP generationConfig.temperature generationConfig.seed
    generationConfig.frequencyPenalty generationConfig.presencePenalty
    stream_options stream parallel_tool_calls store include metadata user safety_identifier service_tier
    prompt_cache_key prompt_cache_retention client_metadata cache_control context_management verbosity text.verbosity
    reasoning.summary reasoning.effort reasoning_effort output_config.effort generationConfig.thinkingConfig
    messages.reasoning_content messages.reasoning messages.reasoning_details
""".split()  # noqa: SIM905
"""The fields that can be dropped without changing the prompt. If an error names two, the earlier one is dropped."""
_THINKING = ("reasoning.effort", "reasoning_effort", "output_config.effort", "generationConfig.thinkingConfig")
_PLAIN_WORDS = frozenset({"store", "include", "metadata", "user", "seed", "summary", "reasoning"})
"""Names that an error may also use as ordinary words. They count only when it quotes them."""
_OTHER_WORDINGS = {
    "stream": r"\bstream(ing)?\b(?![_.])",
    "include": r"encrypted content is not supported",
    "reasoning_effort": r"does not support thinking",
    "generationConfig.thinkingConfig": r"thinking is not supported",
}
_REFUSES = re.compile(
    r"unsupported|not supported|n[o']t support|unrecogni[sz]ed|unknown (name|field|param|arg)"
    r"|unexpected (keyword|field)"
    r"|not (permitted|allowed|enabled|available)|extra_forbidden|deprecated|cannot (both|use|be used)|only be set"
    r"|must be verified|only (the default|\S+ is allowed)",
    re.IGNORECASE,
)
_ABOUT_A_LEVEL = re.compile(r"value|level|budget", re.IGNORECASE)
_OTHER_ROUTE = {
    "chat": ("responses", re.compile(r"v1/responses|responses (api|endpoint)", re.IGNORECASE)),
    "responses": (
        "chat",
        re.compile(r"(use|only \w+ (in|on)) \S*chat/completions|not support\w* .{0,20}responses api", re.IGNORECASE),
    ),
}


class _Change(NamedTuple):
    protocol: str
    field: str


class Adaptations:
    """What one model's server has refused so far."""

    def __init__(self) -> None:
        self.protocol: str | None = None
        """The protocol that the server has asked for, if any."""
        self._changes: list[_Change] = []

    def learn(self, error: UpstreamError, protocol: str, sent: Json, model: Model) -> bool:
        """Remember what an error refuses, and return whether the request is worth sending again."""
        said = str(error)
        if error.trouble not in ("rejected", "unknown_model", "outage") or error.status not in (400, 404, 422, 500):
            return False
        other, asks_for_other = _OTHER_ROUTE.get(protocol, (None, None))
        if asks_for_other and asks_for_other.search(said) and self.protocol in (None, other):
            self.protocol = other
            return True
        if not _REFUSES.search(said):
            return False
        for field in self._refused_fields(said, protocol, sent, model):
            # Another call that was under way may have met the same refusal.
            if (protocol, field) not in self._changes:
                self._changes.append(_Change(protocol, field))
            return True
        return False

    def apply(self, protocol: str, body: Json, model: Model) -> tuple[Json, list[str]]:
        """Return the body as the server takes it, with a caveat for each change."""
        caveats = []
        for field in (change.field for change in self._changes if change.protocol == protocol):
            if not _has(body, field):
                continue
            if field in _RENAMED:
                body = _without(body, field) | {_RENAMED[field]: body[field]}
                caveats.append(f"{model.ref} refuses `{field}`, so the limit was sent as `{_RENAMED[field]}`.")
                continue
            body = _without(body, field)
            if field == "stream":
                body = _without(body, "stream_options")
            effect = " Your setting of it had no effect." if _is_chosen(field, model) else ""
            caveats.append(f"{model.ref} refuses `{field}`, so it was left out of the requests.{effect}")
        return body, caveats

    def _refused_fields(self, said: str, protocol: str, sent: Json, model: Model) -> Iterator[str]:
        for field, other in _RENAMED.items():
            is_named = _is_named(field, said) and not (_ABOUT_A_LEVEL.search(said) and other not in said)
            if protocol == "chat" and field in sent and is_named and (protocol, other) not in self._changes:
                yield field
        for field in sorted(_OPTIONAL, key=lambda field: _is_chosen(field, model)):
            # A model that lacks one level of thinking has others, and the choice among them is the user's.
            is_users_to_fix = field in _THINKING and model.thinking and _ABOUT_A_LEVEL.search(said)
            if _has(sent, field) and _is_named(field, said) and not is_users_to_fix:
                yield field


def _is_named(field: str, said: str) -> bool:
    name = field.rpartition(".")[2]
    if name in _PLAIN_WORDS:
        pattern = rf"""['"`.]{name}['"`:]|: {name}(:|\.?$)"""
    else:
        # Google's errors spell `topP` as `top_p`.
        spellings = re.sub(r"_|(?=[A-Z])", "_?", name)
        pattern = rf"\b{spellings}\b"
    return any(re.search(one, said, re.IGNORECASE) for one in filter(None, [pattern, _OTHER_WORDINGS.get(field)]))


def _is_chosen(field: str, model: Model) -> bool:
    if field.endswith("temperature") and model.temperature is not None:
        return True
    return (field in _THINKING and model.thinking is not None) or _has(model.extra, field)


def _has(value: Any, field: str) -> bool:
    if isinstance(value, list):
        return any(_has(item, field) for item in value)
    name, _, rest = field.partition(".")
    return isinstance(value, dict) and name in value and (not rest or _has(value[name], rest))


def _without(value: Any, field: str) -> Any:
    if isinstance(value, list):
        return [_without(item, field) for item in value]
    name, _, rest = field.partition(".")
    if not isinstance(value, dict) or name not in value:
        return value
    if rest:
        return value | {name: _without(value[name], rest)}
    return {key: inner for key, inner in value.items() if key != name}
