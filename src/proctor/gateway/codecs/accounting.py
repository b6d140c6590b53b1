"""Reads token counts and billed costs from wherever servers put them."""

from collections.abc import Iterable
from typing import Any

from proctor.core.conversation import Usage
from proctor.core.values import Json
from proctor.gateway import servers


def at(value: Any, path: str) -> Any:
    """Return what is at a dotted path, in which `0` is a list's first item, or None."""
    for name in path.split("."):
        if isinstance(value, dict):
            value = value.get(name)
        elif name == "0" and isinstance(value, list) and value:
            value = value[0]
        else:
            return None
    return value


def read_usage(counts: Json | None) -> Usage | None:
    """Read the usage of Chat Completions or Responses, where the prompt's count includes cached tokens."""
    prompt = _first(counts, ("prompt_tokens", "input_tokens"))
    # A prompt always has tokens, so a server that says 0 has not counted.
    if not prompt:
        return None
    read, written = _first(counts, servers.CACHE_READS), _first(counts, servers.CACHE_WRITES)
    # Some servers count reasoning in the total alone, and bill it as output all the same.
    beyond_prompt = _first(counts, ["total_tokens"]) - max(prompt, read + written)
    output = max(_first(counts, ("completion_tokens", "output_tokens")), beyond_prompt)
    return Usage(input=max(prompt - read - written, 0), cache_read=read, cache_write=written, output=output)


def billed_usd(counts: Json | None) -> float | None:
    for path, unit in servers.BILLED_DOLLARS.items():
        if (amount := _number(at(counts, path))) is not None:
            if not at(counts, "is_byok"):
                return amount * unit
            # With the user's own key, OpenRouter bills only its fee, and the vendor bills the rest.
            rest = _number(at(counts, "cost_details.upstream_inference_cost"))
            return None if rest is None else amount * unit + rest
    return None


def service_tier(*named: Any) -> str | None:
    return next((tier for tier in named if tier and isinstance(tier, str)), None)


def _first(counts: Json | None, paths: Iterable[str]) -> int:
    for path in paths:
        if (value := at(counts, path)) and (found := _number(value)):
            return int(found)
    return 0


def _number(value: Any) -> float | None:
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    return value if type(value) in (int, float) and 0 <= value < 1e18 else None
