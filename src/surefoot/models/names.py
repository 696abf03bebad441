"""Model strings: `provider:name`."""

from __future__ import annotations

import os
import re
from dataclasses import replace

from surefoot import models
from surefoot.core.errors import require
from surefoot.core.model import Model, ProfileOption
from surefoot.models.presets import OPENAI, PRESETS, preset_at

# By name, so that only the provider in use is imported.
_CLASSES = {
    "openai-chat": "OpenAIChat",
    "openai-responses": "OpenAIResponses",
    "anthropic": "Anthropic",
    "ollama": "Ollama",
    "bedrock": "Bedrock",
    "vertex": "Vertex",
}
PROVIDERS = ("local", "openai", *_CLASSES, *PRESETS)
_OLLAMA_TAG = re.compile(r"mistral:(latest|instruct|text|v?\d.*)")  # A model's name, not the Mistral preset.


def resolve_model(
    name: str, *, base_url: str | None = None, api_key: str | None = None, profile: ProfileOption = None
) -> Model:
    """The model that a string names. With `base_url`, a bare name is an OpenAI-compatible server's."""
    provider, _, rest = name.partition(":")
    if base_url and (provider not in PROVIDERS or not rest or _OLLAMA_TAG.fullmatch(name)):
        # The user named no vendor, so a vendor's key goes only to that vendor's own host.
        key = os.environ.get("SUREFOOT_API_KEY") or (None if preset_at(base_url) else "")
        return models.OpenAIChat(
            name, base_url=base_url, api_key=key if api_key is None else api_key, profile=profile
        )
    require(
        provider in PROVIDERS,
        f"Unknown provider {provider!r}. Write the model as provider:name with one of "
        f"{', '.join(PROVIDERS)}, or give the base URL of an OpenAI-compatible server.",
    )
    if provider == "local":
        require(not base_url, "The local model runs in this process and takes no base URL.")
        return models.Local(rest or None, profile=profile)
    require(rest, f"Name the model too, as in {provider}:NAME.")
    if provider in PRESETS:
        from surefoot.models.http_model import profile_for

        own = replace(profile_for(rest, PRESETS[provider].profile(rest), profile), provider=provider)
        kind = models.OpenAIResponses if PRESETS[provider].prefers_responses else models.OpenAIChat
        return kind(rest, base_url=base_url, api_key=api_key, profile=own)
    if provider == "openai":
        # OpenAI's newer models need Responses, which few other servers have.
        url = base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI.url
        provider = "openai-responses" if preset_at(url) is OPENAI else "openai-chat"
    model: Model = getattr(models, _CLASSES[provider])(
        rest, base_url=base_url, api_key=api_key, profile=profile
    )
    return model
