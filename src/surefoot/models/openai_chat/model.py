"""OpenAI's Chat Completions API, and the many servers that imitate it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from surefoot.core.model import ProfileOption, Request
from surefoot.models.http_model import HTTPModel, profile_for, sized
from surefoot.models.keys import ApiKey
from surefoot.models.openai_chat.decode import ChatDecoder
from surefoot.models.openai_chat.encode import encode_request
from surefoot.models.presets import auth_headers, known_remedies, locate
from surefoot.models.remedies import CHAT
from surefoot.models.templates import opens_reasoning


class OpenAIChat(HTTPModel):
    """`base_url` ends in the version, as in http://localhost:8080/v1. With one, the key is optional."""

    _path = "/chat/completions"
    _api = "chat"
    _remedies = CHAT

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        streaming: bool = True,
        headers: Mapping[str, str] | None = None,
        proxy: str | None = None,
        profile: ProfileOption = None,
    ) -> None:
        self._preset, base_url, api_key = locate(base_url, api_key, profile)
        super().__init__(
            profile=profile_for(name, self._preset.profile(name), profile),
            base_url=base_url,
            api_key=api_key,
            streaming=streaming,
            headers=headers,
            proxy=proxy,
        )
        self._quirks, self._learnt = self._preset.quirks, known_remedies(self._preset, name)
        self._is_known = self._preset.probe is None

    async def load(self) -> None:
        """Ask a self-hosted server what it can do."""
        if self._is_known:
            return
        if self._preset.probe == "models":
            facts = await self._probe(self._endpoint.url("/models"))
        else:
            root = self._endpoint.base_url.partition("?")[0].rstrip("/").removesuffix("/v1")
            facts = await self._probe(f"{root}/props")
        if facts is not None:
            self._read_props(facts)
            if "chat_template_caps" in facts:  # llama-server gives the model's size in its listing.
                facts = await self._probe(self._endpoint.url("/models")) or {}
            self._read_listing(facts)
            self._is_known = True

    def _read_props(self, props: Mapping[str, Any]) -> None:
        """llama-server drops tools silently when the chat template has none, and says so only here."""
        if not isinstance(caps := props.get("chat_template_caps"), dict):
            return
        has_tools = caps.get("supports_tools", True) and caps.get("supports_tool_calls", True)
        self._quirks = replace(self._quirks, named_tool_choice=False)
        self._set_window((props.get("default_generation_settings") or {}).get("n_ctx"))
        self.profile = replace(
            self.profile,
            native_tools=self.profile.native_tools and bool(has_tools),
            constrained_decoding=True,
            opens_reasoning=self.profile.opens_reasoning or opens_reasoning(props.get("chat_template")),
        )

    def _read_listing(self, listing: Mapping[str, Any]) -> None:
        listed = listing["data"] if isinstance(listing.get("data"), list) else []
        for entry in filter(lambda entry: isinstance(entry, dict), listed):
            if entry.get("id") == self.profile.name:
                self._set_window(entry.get("max_model_len"))
            if (entry.get("id") == self.profile.name or len(listed) == 1) and isinstance(
                entry.get("meta"), dict
            ):
                self.profile = sized(self.profile, entry["meta"].get("n_params"))

    def _set_window(self, size: object) -> None:
        if isinstance(size, int) and size > 0:
            self.profile = replace(
                self.profile, context_window=min(size, self.profile.context_window or size)
            )

    def _auth_headers(self, key: str) -> dict[str, str]:
        return auth_headers(self._preset, key)

    def _encode(self, request: Request) -> bytes:
        return encode_request(
            request,
            model=self.profile.name,
            origin=self._origin,
            streaming=self.streaming,
            quirks=self._quirks,
        )

    def _decoder(self) -> ChatDecoder:
        return ChatDecoder(self._origin)
