"""OpenAI's Responses API. Nothing is stored with the provider: each request carries the whole history."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from surefoot.core.model import ProfileOption, Request
from surefoot.models.http_model import HTTPModel, profile_for
from surefoot.models.keys import ApiKey
from surefoot.models.openai_responses.decode import ResponsesDecoder
from surefoot.models.openai_responses.encode import encode_request
from surefoot.models.presets import OPENAI, UNKNOWN, auth_headers, locate
from surefoot.models.remedies import SHARED, Remedy, without

_OPENAI_MODEL = re.compile(r"gpt-\d|o\d")
_NO_SEARCH = re.compile(r"gpt-3|gpt-4(-|$)|gpt-4\.1-nano|o1|o3-mini")


class OpenAIResponses(HTTPModel):
    """`base_url` ends in the version, as in https://api.openai.com/v1. With one, the key is optional."""

    _path = "/responses"
    _remedies = (
        Remedy("plain_reasoning", r"encrypted.content.{0,20} not supported", body=without("include")),
        *SHARED,
    )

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
        preset, base_url, api_key = locate(base_url, api_key, profile)
        # An unknown host that serves OpenAI's models is taken for a gateway in front of OpenAI.
        self._preset = OPENAI if preset is UNKNOWN and _OPENAI_MODEL.match(name) else preset
        can_search = self._preset.name == "xai" or (self._preset is OPENAI and not _NO_SEARCH.match(name))
        super().__init__(
            profile=profile_for(name, replace(self._preset.profile(name), hosted_search=can_search), profile),
            base_url=base_url,
            api_key=api_key,
            streaming=streaming,
            headers=headers,
            proxy=proxy,
        )
        self._encrypts_reasoning = not name.startswith(("gpt-3", "gpt-4"))

    def _auth_headers(self, key: str) -> dict[str, str]:
        return auth_headers(self._preset, key)

    def _encode(self, request: Request) -> bytes:
        return encode_request(
            request,
            model=self.profile.name,
            origin=self._origin,
            streaming=self.streaming,
            encrypts_reasoning=self._encrypts_reasoning,
            schema_with_tools=self._preset.quirks.schemas == "with_tools",
        )

    def _decoder(self) -> ResponsesDecoder:
        return ResponsesDecoder(self._origin)
