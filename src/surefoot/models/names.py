"""Model strings: `provider:name`."""

from __future__ import annotations

import os

from surefoot.core.errors import ConfigurationError, require
from surefoot.core.model import Model
from surefoot.models.openai_chat import OpenAIChat

PROVIDERS = ("local", "openai")


def resolve_model(name: str, *, base_url: str | None = None) -> Model:
    """The model that a string names. With `base_url`, a bare name is an OpenAI-compatible server's."""
    provider, _, rest = name.partition(":")
    if base_url and (provider not in PROVIDERS or not rest):
        # The user named no vendor, so no vendor's key goes to this server.
        return OpenAIChat(name, base_url=base_url, api_key=os.environ.get("SUREFOOT_API_KEY", ""))
    if provider == "local":
        from surefoot.models.local import Local

        require(not base_url, "The local model runs in this process and takes no base URL.")
        return Local(rest or None)
    if provider not in PROVIDERS:
        raise ConfigurationError(
            f"Unknown provider {provider!r}. Write the model as provider:name with one of "
            f"{', '.join(PROVIDERS)}, or give the base URL of an OpenAI-compatible server."
        )
    require(rest, f"Name the model too, as in {provider}:NAME.")
    return OpenAIChat(rest, base_url=base_url)
