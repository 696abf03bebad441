"""What model calls cost, in US dollars. A price that is not known is `None`, never 0."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from surefoot.core.model import Profile, Response, Usage, cost_at

# Our providers under the ids of `genai-prices`. A server that the user runs is not among them.
LISTED_PROVIDERS = {
    **{name: name for name in ("anthropic", "azure", "cerebras", "deepseek", "groq", "mistral", "openai")},
    **{name: name for name in ("openrouter", "perplexity", "together")},
    "bedrock": "aws",
    "gemini": "google",
    "vertex": "google",
    "xai": "x-ai",
}


@dataclass(frozen=True)
class Charge:
    """One model call. `stated` is its cost by the user's price or the provider's word, if there is one."""

    model: str
    provider: str
    usage: Usage | None
    time: float
    stated: float | None = None

    @cached_property
    def cost(self) -> float | None:
        if self.stated is not None:
            return self.stated
        if not (self.usage and self.usage.total_tokens):
            return None
        return _list_price(self.provider, self.model, self.usage, self.time)


def cost_of_reply(response: Response, profile: Profile) -> float | None:
    """What a reply costs that has just come. After a fallback, only the reply knows who gave it."""
    provider = (response.message.origin or profile.provider).partition(":")[0]
    return Charge(response.model or profile.name, provider, response.usage, time.time(), response.cost).cost


def quote(profile: Profile, usage: Usage) -> float | None:
    """What these tokens would cost now, by the user's price or else the list price."""
    if profile.price is not None:
        return cost_at(profile.price, usage)
    return _list_price(profile.provider, profile.name, usage, time.time())


def _list_price(provider: str, model: str, usage: Usage, when: float) -> float | None:
    if provider not in LISTED_PROVIDERS:
        return None
    if provider == "openai" and "gpt-oss" in model.lower():
        return None  # Any server behind a base URL goes by "openai", and anyone can run these weights.
    if provider in ("gemini", "vertex"):
        model = model.rpartition("/")[2]  # As in google/gemini-2.5-flash, or models/gemini-2.5-flash.

    import genai_prices  # Its data ships with it, and takes a third of a second to load.

    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    try:
        found = genai_prices.calc_price(
            counts,
            model,
            provider_id=LISTED_PROVIDERS[provider],
            genai_request_timestamp=datetime.fromtimestamp(when, UTC),
        )
    except (LookupError, ValueError):  # An unknown model, or counts that contradict each other.
        return None
    return float(found.total_price) if vars(found.model_price) else None


def total(costs: Iterable[float | None]) -> float | None:
    """A sum with an unknown part is unknown, and so is the sum of nothing."""
    listed = list(costs)
    known = [cost for cost in listed if cost is not None]
    return sum(known) if known and len(known) == len(listed) else None


def cost_of(charges: Iterable[Charge]) -> float | None:
    return total(charge.cost for charge in charges)


def cost_by_model(charges: Iterable[Charge]) -> dict[str, float | None]:
    costs: dict[str, list[float | None]] = {}
    for charge in charges:
        costs.setdefault(charge.model, []).append(charge.cost)
    return {model: total(parts) for model, parts in costs.items()}


def dollars(cost: float) -> str:
    """For people: to the cent, or with enough digits to show a smaller sum."""
    if cost >= 1 or cost == 0:
        return f"${cost:,.2f}"
    return f"${cost:.4f}" if cost >= 0.001 else f"${cost:.6f}"
