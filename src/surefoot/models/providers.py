"""The services that speak OpenAI's APIs, and the model that a `provider:name` string stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from surefoot import models
from surefoot.core.errors import require
from surefoot.core.model import Model, Profile, ProfileOption
from surefoot.models.keys import ApiKey, key_from_environment
from surefoot.models.transport import host_of, is_loopback

# By name, so that only the provider in use is imported.
_CLASSES = {
    "openai-chat": "OpenAIChat",
    "openai-responses": "OpenAIResponses",
    "anthropic": "Anthropic",
    "ollama": "Ollama",
    "bedrock": "Bedrock",
    "vertex": "Vertex",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Quirks:
    """The defaults suit a server that nothing is known about."""

    max_tokens_field: str = "max_tokens"
    seed_field: str | None = "seed"
    stream_options: bool = True
    named_tool_choice: bool = True
    # "alone": a schema in the same request as tools is refused, or keeps the model from calling them.
    schemas: Literal["with_tools", "alone", "never"] = "alone"
    strict_schemas: bool = False
    documents: Literal["file", "document_url", "image_url"] = "file"
    asks_for_caching: bool = False  # Claude caches nothing unasked.
    remedies: tuple[str, ...] = ()  # Rows of `remedies.CHAT` that need no refusal first.


@dataclass(frozen=True, slots=True)
class Preset:
    name: str
    url: str
    key_variable: str
    quirks: Quirks = field(default=Quirks(), kw_only=True)
    constrained_decoding: bool = field(default=False, kw_only=True)
    prefers_responses: bool = field(default=False, kw_only=True)
    probe: Literal["props", "models"] | None = field(default=None, kw_only=True)

    @property
    def is_hosted(self) -> bool:
        return not (self.url and is_loopback(self.url))

    def profile(self, model: str) -> Profile:
        window = next((size for pattern, size in _WINDOWS if re.match(pattern, model)), None)
        return Profile(
            provider=self.name,
            name=model,
            constrained_decoding=self.constrained_decoding,
            context_window=window if self.name in ("openai", "gemini") else None,
        )


# Input limits. A model that is not here has an unknown window until its server refuses a request.
_WINDOWS = (
    (r"gpt-4o|gpt-4-turbo|gpt-5[.\d]*-chat", 128_000),
    (r"gpt-4\.1", 1_047_576),
    (r"gpt-5(\.[12])?(-|$)", 272_000),
    (r"o[34](-|$)", 200_000),
    (r"gemini-(2\.5|3)[.\d]*-(pro|flash)(?!.*(image|tts|audio|live))", 1_048_576),
)

_OPENAI = Quirks(max_tokens_field="max_completion_tokens", schemas="with_tools", strict_schemas=True)
_MISTRAL = Quirks(
    seed_field="random_seed",
    stream_options=False,
    strict_schemas=True,
    documents="document_url",
    remedies=("mistral_rules",),
)
_GEMINI = Quirks(seed_field=None, documents="image_url", remedies=("signed_calls",))
_DEEPSEEK = Quirks(schemas="never", remedies=("reasoning_required", "forced_without_thinking"))
_CEREBRAS = Quirks(max_tokens_field="max_completion_tokens", strict_schemas=True)
_UNNAMED = Quirks(named_tool_choice=False)

OPENAI = Preset(
    "openai", "https://api.openai.com/v1", "OPENAI_API_KEY", quirks=_OPENAI, constrained_decoding=True
)
UNKNOWN = Preset("openai", "", "OPENAI_API_KEY", probe="props")
PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            "azure",
            "",
            "AZURE_OPENAI_API_KEY",
            quirks=_OPENAI,
            constrained_decoding=True,
            prefers_responses=True,
        ),
        Preset(
            "cerebras",
            "https://api.cerebras.ai/v1",
            "CEREBRAS_API_KEY",
            quirks=_CEREBRAS,
            constrained_decoding=True,
        ),
        Preset("deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", quirks=_DEEPSEEK),
        Preset(
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "GEMINI_API_KEY",
            quirks=_GEMINI,
            constrained_decoding=True,
        ),
        Preset("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
        Preset(
            "llama-server",
            "http://127.0.0.1:8080/v1",
            "LLAMA_API_KEY",
            quirks=_UNNAMED,
            constrained_decoding=True,
            probe="props",
        ),
        Preset(
            "lmstudio", "http://127.0.0.1:1234/v1", "LM_API_TOKEN", quirks=_UNNAMED, constrained_decoding=True
        ),
        Preset(
            "mistral",
            "https://api.mistral.ai/v1",
            "MISTRAL_API_KEY",
            quirks=_MISTRAL,
            constrained_decoding=True,
        ),
        Preset("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
        Preset(
            "perplexity",
            "https://api.perplexity.ai/v1",
            "PERPLEXITY_API_KEY",
            constrained_decoding=True,
            prefers_responses=True,
        ),
        Preset("together", "https://api.together.xyz/v1", "TOGETHER_API_KEY"),
        Preset("vllm", "http://127.0.0.1:8000/v1", "VLLM_API_KEY", constrained_decoding=True, probe="models"),
        Preset(
            "xai",
            "https://api.x.ai/v1",
            "XAI_API_KEY",
            quirks=Quirks(strict_schemas=True),
            constrained_decoding=True,
        ),
    )
}
_OTHER_HOSTS = {
    ".api.openai.com": OPENAI,
    ".openai.azure.com": PRESETS["azure"],
    ".services.ai.azure.com": PRESETS["azure"],
    ".cognitiveservices.azure.com": PRESETS["azure"],
    ".api.together.ai": PRESETS["together"],
}


def preset_at(url: str) -> Preset | None:
    """The hosted service that a URL belongs to."""
    host = host_of(url)
    hosted = (preset for preset in PRESETS.values() if preset.url and preset.is_hosted)
    return next((preset for preset in hosted if host_of(preset.url) == host), None) or next(
        (preset for suffix, preset in _OTHER_HOSTS.items() if f".{host}".endswith(suffix)), None
    )


def locate(
    base_url: str | None, api_key: ApiKey | None, profile: ProfileOption
) -> tuple[Preset, str, ApiKey]:
    """The preset, URL and key that a model's options stand for. The host outranks the profile's provider."""
    provider = profile.get("provider") if isinstance(profile, Mapping) else getattr(profile, "provider", None)
    named = PRESETS.get(provider or "")
    url = base_url or (named.url if named else os.environ.get("OPENAI_BASE_URL") or OPENAI.url)
    if named and named.name == "azure":
        url = url or os.environ.get("AZURE_OPENAI_ENDPOINT", "").strip()
        require(url, "Set AZURE_OPENAI_ENDPOINT to the resource's URL, or give it as the base URL.")
    hosted = preset_at(url)
    preset = hosted or named or UNKNOWN
    if preset.name == "azure" and re.fullmatch(r"\w+://[^/?]+/?", url):
        url = f"{url.rstrip('/')}/openai/v1"
    if hosted and hosted.name == "perplexity" and re.fullmatch(r"\w+://[^/?]+/?", url):
        url = hosted.url  # Only the retired API was at the root.
    if api_key is None:
        api_key = key_from_environment(preset.key_variable, required=hosted is not None)
    return preset, url, api_key


def auth_headers(preset: Preset, key: str) -> dict[str, str]:
    if preset.name == "azure" and key and not key.startswith("eyJ"):  # An Entra token is a JWT.
        return {"api-key": key}
    return {"authorization": f"Bearer {key}"} if key else {}


def known_remedies(preset: Preset, model: str) -> frozenset[str]:
    """Some rules belong to a family of models, whoever serves it."""
    names = frozenset(preset.quirks.remedies)
    if re.search(r"(mis|mix|minis|magis|devs|codes|pix)tral", model, re.IGNORECASE):
        names |= {"mistral_rules"}
    return names - {"signed_calls"} if model.startswith("gemini-2") else names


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
