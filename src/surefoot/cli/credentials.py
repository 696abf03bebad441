"""Which key a command's model gets. A key goes only to the server that it was meant for."""

from __future__ import annotations

import os
from urllib.parse import urlsplit

from surefoot.cli.options import AgentOptions
from surefoot.core.errors import AuthenticationError
from surefoot.core.model import Model, ProfileOption
from surefoot.models import resolve_model
from surefoot.models.providers import PRESETS, PROVIDERS, preset_at

KEY = "SUREFOOT_API_KEY"
# Where each provider's own key belongs, besides the hosts that the presets know.
_HOMES = {
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_BASE_URL"),
    "azure": ("", "AZURE_OPENAI_ENDPOINT"),
    "bedrock": ("", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
    "vertex": ("", "GOOGLE_VERTEX_BASE_URL"),
    "ollama": ("https://ollama.com", "OLLAMA_HOST"),
    **dict.fromkeys(("openai", "openai-chat", "openai-responses"), ("", "OPENAI_BASE_URL")),
}


def choose_model(
    name: str, base_url: str | None, *, sends_key: bool = True, profile: ProfileOption = None
) -> Model:
    return resolve_model(name, base_url=base_url, api_key=_key(name, base_url, sends_key), profile=profile)


def other_model(name: str, base_url: str | None, *, sends_key: bool = True) -> Model:
    """A bare name is another model of the same server. A provider has its own address."""
    return choose_model(name, None if provider_of(name) else base_url, sends_key=sends_key)


def _key(name: str, base_url: str | None, sends_key: bool) -> str | None:
    """`None` leaves it to the provider's own variable."""
    if not base_url:
        return None
    if sends_key and (key := os.environ.get(KEY, "").strip()):
        return key
    return None if _is_home(provider_of(name), base_url) else ""


def _is_home(provider: str | None, url: str) -> bool:
    vendor, variable = _HOMES.get(provider or "", ("", ""))
    if same_server(url, vendor) or same_server(url, os.environ.get(variable)):
        return True
    if provider in ("anthropic", "bedrock", "ollama", "vertex"):
        return False
    # A server that you run yourself has no address but the one that you give.
    return preset_at(url) is not None or (provider in PRESETS and not PRESETS[provider].is_hosted)


def provider_of(model: str) -> str | None:
    provider, _, name = model.partition(":")
    return provider if (provider in PROVIDERS and name) or model == "local" else None


def same_server(url: str | None, other: str | None) -> bool:
    if not (url and other):
        return False
    try:
        return _origin(url) == _origin(other)
    except ValueError:
        return False


def _origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url if "://" in url else f"http://{url}")
    return parts.scheme, parts.hostname, parts.port


def name_the_key(error: BaseException, options: AgentOptions) -> None:
    """Add to a refusal where the key is set, as the provider's usual variable would not help."""
    key = _key(options.model, options.base_url, options.sends_key)
    if isinstance(error, AuthenticationError) and key is not None:
        remedy = f"Its variable is {KEY}." if options.sends_key else f"{KEY} only goes to --base-url."
        error.args = (f"{error} {remedy}",)
