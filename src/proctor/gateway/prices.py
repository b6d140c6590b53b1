"""The cost of a call: the provider's bill, or else the user's price, or else genai-prices' list, or else unknown."""

from functools import cache
from typing import TYPE_CHECKING

from proctor.core.conversation import HourCacheUsage, Reply, Usage
from proctor.core.variant import Model

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_LISTED_AS = {"gemini": "google", "xai": "x-ai"}
_NEVER_LISTED = {"sim", "ollama"}
_STANDARD_TIERS = {"", "auto", "default", "standard", "on_demand", "unspecified"}


def cost_of_reply(model: Model, reply: Reply) -> float | None:
    # A proxy that does not know a model's price bills it at 0, and the user's price is then the better figure.
    if reply.billed_usd or (reply.billed_usd == 0 and not model.price):
        return reply.billed_usd
    return None if reply.usage is None else cost(model, reply.usage, _tier(reply))


def caveat(model: Model, reply: Reply) -> str | None:
    """Return a warning if the reply came from a service tier whose price is not listed."""
    tier = _tier(reply)
    if not tier or reply.billed_usd is not None or model.price or not _is_listed(model.provider, model.name):
        return None
    if _tier_context(model.provider, model.name, tier):
        return None
    return (
        f"{model.ref} was served in the {tier!r} tier, which has no listed price, so its cost is that of the standard "
        "tier. Set `price` to the tier's rates."
    )


def is_at_list_price(model: Model, reply: Reply) -> bool:
    """Say whether a reply's cost comes from the price list, and not from a bill or the user's price."""
    has_other_source = reply.billed_usd is not None or model.price
    return not has_other_source and reply.usage is not None and _is_listed(model.provider, model.name)


def cost(model: Model, usage: Usage, tier: str = "") -> float | None:
    if price := model.price:
        return (
            usage.input * price.input
            + usage.cache_read * (price.input if price.cache_read is None else price.cache_read)
            + usage.cache_write * (price.input if price.cache_write is None else price.cache_write)
            + usage.output * price.output
        ) / 1e6
    if model.simulated:
        return 0.0
    if not _is_listed(model.provider, model.name):
        return None
    context = _tier_context(model.provider, model.name, tier) if tier else None
    return float(_calculate(model.provider, model.name, usage, context).total_price)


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
        _calculate(provider, name, Usage())
    except LookupError:
        return False
    return True


def _tier(reply: Reply) -> str:
    """Return the reply's service tier as the price list names it, or an empty string for the standard tier."""
    tier = (reply.service_tier or "").lower().removeprefix("on_demand_")
    return "" if tier in _STANDARD_TIERS else tier


@cache
def _tier_context(provider: str, name: str, tier: str) -> dict[str, str] | None:
    """Return the context that selects a tier's prices in the price list, or None if it does not list the tier."""
    listed = [variant.when for variant in _calculate(provider, name, Usage()).model.price_variants or ()]
    return next((when for key in ("service_tier", "speed", "processing") if (when := {key: tier}) in listed), None)


def _calculate(provider: str, name: str, usage: Usage, context: dict[str, str] | None = None) -> "PriceCalculation":
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input + usage.cache_read + usage.cache_write,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        output_tokens=usage.output,
        **({"cache_write_1h_tokens": usage.hour_cache_write} if isinstance(usage, HourCacheUsage) else {}),
    )
    return genai_prices.calc_price(counts, name, provider_id=_LISTED_AS.get(provider, provider), price_context=context)
