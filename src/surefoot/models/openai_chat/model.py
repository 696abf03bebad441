"""OpenAI's Chat Completions API, and the many servers that imitate it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace

from surefoot.core.model import Profile, Request
from surefoot.models.http_model import ApiKey, HTTPModel, key_from_environment
from surefoot.models.openai_chat.decode import ChatDecoder
from surefoot.models.openai_chat.encode import encode_request

OPENAI_URL = "https://api.openai.com/v1"


class OpenAIChat(HTTPModel):
    """`base_url` ends in the version, as in http://localhost:8080/v1. With one, the key is optional."""

    path = "/chat/completions"

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        streaming: bool = True,
        headers: Mapping[str, str] | None = None,
        proxy: str | None = None,
        profile: Profile | None = None,
    ) -> None:
        base_url = base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        self._is_openai = base_url.rstrip("/") == OPENAI_URL
        if api_key is None:
            api_key = key_from_environment("OPENAI_API_KEY", required=self._is_openai)
        profile = profile or Profile(provider="openai", constrained_decoding=self._is_openai)
        super().__init__(
            profile=replace(profile, name=name),
            base_url=base_url,
            api_key=api_key,
            streaming=streaming,
            headers=headers,
            proxy=proxy,
        )
        self._is_known = self._is_openai

    async def load(self) -> None:
        """llama-server drops tools silently when the chat template has none, and says so only at /props."""
        if self._is_known:
            return
        root = self._endpoint.base_url.partition("?")[0].rstrip("/").removesuffix("/v1")
        props = await self._probe(f"{root}/props")
        self._is_known = props is not None
        if props and isinstance(caps := props.get("chat_template_caps"), dict):
            supported = caps.get("supports_tools", True) and caps.get("supports_tool_calls", True)
            context = (props.get("default_generation_settings") or {}).get("n_ctx")
            self.profile = replace(
                self.profile,
                native_tools=self.profile.native_tools and bool(supported),
                context_window=context or self.profile.context_window,
                constrained_decoding=True,
            )

    def _encode(self, request: Request) -> bytes:
        return encode_request(
            request,
            model=self.profile.name,
            origin=self.origin,
            streaming=self.streaming,
            max_tokens_field="max_completion_tokens" if self._is_openai else "max_tokens",
        )

    def _decoder(self) -> ChatDecoder:
        return ChatDecoder(self.origin)
