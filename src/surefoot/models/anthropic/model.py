"""Anthropic's Messages API."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace

from surefoot.core.model import ModelEvent, Profile, ProfileOption, Request, Response
from surefoot.models.anthropic.decode import MessagesDecoder, without_open_searches
from surefoot.models.anthropic.encode import encode_request
from surefoot.models.anthropic.generations import generation_of
from surefoot.models.http_model import HTTPModel, profile_for
from surefoot.models.keys import ApiKey, key_from_environment
from surefoot.models.transport import host_of

ANTHROPIC_URL = "https://api.anthropic.com"
MAX_CONTINUATIONS = 5


class Anthropic(HTTPModel):
    """`base_url` has no version, as in https://api.anthropic.com. With one, the key is optional."""

    _path = "/v1/messages"
    _api = "messages"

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
        base_url = base_url or os.environ.get("ANTHROPIC_BASE_URL") or ANTHROPIC_URL
        self._is_token = False
        if api_key is None:
            token = key_from_environment("ANTHROPIC_AUTH_TOKEN", required=False)
            is_required = not token and host_of(base_url) == host_of(ANTHROPIC_URL)
            key = key_from_environment("ANTHROPIC_API_KEY", required=is_required)
            api_key, self._is_token = key or token, not key
        self._generation = generation_of(name)
        default = Profile(
            provider="anthropic",
            context_window=self._generation.context_window,
            constrained_decoding=self._generation.schemas,
            hosted_search=name.startswith("claude-"),
        )
        super().__init__(
            profile=profile_for(name, default, profile),
            base_url=base_url,
            api_key=api_key,
            streaming=streaming,
            headers=headers,
            proxy=proxy,
        )

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        """The server pauses a long run of searches. Sending the reply back lets it go on."""
        so_far: Response | None = None
        for _ in range(1 + MAX_CONTINUATIONS):
            decoder = self._decoder()
            sent = replace(request, messages=[*request.messages, so_far.message]) if so_far else request
            async with aclosing(self._call(sent, decoder)) as events:
                async for event in events:
                    if isinstance(event, Response):
                        so_far = _continued(so_far, event) if so_far else event
                    else:
                        yield event
            # A client of this same API goes on by itself.
            if not decoder.is_paused or (request.relay and request.relay.speaks(self._api)):
                break
        assert so_far is not None
        if decoder.is_paused:
            so_far = replace(so_far, finish_reason="length")
        if so_far.finish_reason in ("length", "filtered"):
            so_far = replace(so_far, message=without_open_searches(so_far.message))
        yield so_far

    def _auth_headers(self, key: str) -> dict[str, str]:
        credential = {"x-api-key": key} if key and not self._is_token else super()._auth_headers(key)
        return credential | {"anthropic-version": "2023-06-01"}

    def _encode(self, request: Request) -> bytes:
        return encode_request(
            request,
            model=self.profile.name,
            origin=self._origin,
            streaming=self.streaming,
            generation=replace(self._generation, schemas=self.profile.constrained_decoding),
        )

    def _decoder(self) -> MessagesDecoder:
        return MessagesDecoder(self._origin)


def _continued(first: Response, rest: Response) -> Response:
    message = replace(rest.message, parts=first.message.parts + rest.message.parts)
    usage = first.usage + rest.usage if first.usage and rest.usage else first.usage or rest.usage
    return replace(rest, message=message, usage=usage)
