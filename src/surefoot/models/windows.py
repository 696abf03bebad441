"""Context windows of hosted models, from the data that ships with `genai-prices`. Nothing is fetched."""

from __future__ import annotations

import asyncio
import re

from surefoot.core.model import Profile
from surefoot.core.money import LISTED_PROVIDERS

_found: dict[tuple[str, str], int | None] = {}


async def window_of(profile: Profile) -> int | None:
    """The tokens that a request may have. The first look-up is slow: keep it off a short run's path."""
    if profile.context_window or profile.provider not in LISTED_PROVIDERS:
        return profile.context_window
    if (key := (profile.provider, profile.name)) not in _found:
        _found[key] = await asyncio.to_thread(_look_up, *key)
    return _found[key]


def _look_up(provider: str, name: str) -> int | None:
    from genai_prices.data_snapshot import get_snapshot

    # One seller's entry may be missing or have no window, while the maker's or OpenRouter's has one.
    bare = name.rpartition("/")[2]
    makers = re.sub(r"^.*anthropic\.|@.*|-v\d+(:\d+)?$", "", bare)
    listed = LISTED_PROVIDERS[provider]
    maker = {"gemini": "google", "mistral": "mistralai", "xai": "x-ai"}.get(provider, provider)
    routed = f"google/{bare}" if bare.startswith("gemini") else f"{maker}/{bare}"
    for model, seller in ((name, listed), (bare, listed), (makers, None), (routed, "openrouter")):
        try:
            window = get_snapshot().find_provider_model(model, None, seller, None)[1].context_window
        except LookupError:
            continue
        if window:
            # OpenAI's models with 400,000 tokens keep 128,000 of them for the reply.
            return 272_000 if window == 400_000 and "gpt-" in name else window
    # A Claude that is newer than the installed data.
    return 1_000_000 if re.match(r"claude-[a-z]+-[5-9]\b", makers) else None
