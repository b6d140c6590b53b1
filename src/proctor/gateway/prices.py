"""What a call costs: the user's price, else the one that genai-prices lists, else unknown."""

from functools import cache

from proctor.core.conversation import HourCacheUsage, Usage
from proctor.core.variant import Model

_LISTED_AS = {"gemini": "google", "xai": "x-ai"}
_NEVER_LISTED = {"sim", "ollama"}


def cost(model: Model, usage: Usage) -> float | None:
    if price := model.price:
        return (
            usage.input * price.input
            + usage.cache_read * (price.input if price.cache_read is None else price.cache_read)
            + usage.cache_write * (price.input if price.cache_write is None else price.cache_write)
            + usage.output * price.output
        ) / 1e6
    if model.simulated:
        return 0.0
    return _list_price(model.provider, model.name, usage) if _is_listed(model.provider, model.name) else None


def is_priced(model: Model) -> bool:
    return cost(model, Usage()) is not None


@cache
def _is_listed(provider: str, name: str) -> bool:
    if provider in _NEVER_LISTED:
        return False
    import genai_prices

    # Any other provider is a server of the user's own, where a vendor's list price would be a wrong number.
    listed = {entry.id for entry in genai_prices.data_snapshot.get_snapshot().providers}
    if _LISTED_AS.get(provider, provider) not in listed:
        return False
    try:
        _list_price(provider, name, Usage())
    except LookupError:
        return False
    return True


def _list_price(provider: str, name: str, usage: Usage) -> float:
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input + usage.cache_read + usage.cache_write,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        output_tokens=usage.output,
        **({"cache_write_1h_tokens": usage.hour_cache_write} if isinstance(usage, HourCacheUsage) else {}),
    )
    return float(genai_prices.calc_price(counts, name, provider_id=_LISTED_AS.get(provider, provider)).total_price)
