"""What model calls cost, in US dollars. A price that is not known is `None`, never 0."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from surefoot.core.model import Usage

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
        if not (self.usage and self.usage.total_tokens and self.provider in LISTED_PROVIDERS):
            return None
        return _list_price(self, self.usage)


def _list_price(charge: Charge, usage: Usage) -> float | None:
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
            charge.model,
            provider_id=LISTED_PROVIDERS[charge.provider],
            genai_request_timestamp=datetime.fromtimestamp(charge.time, UTC),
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
