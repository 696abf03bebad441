"""The part of a provider's model that is not its codec: keys, the request, and errors."""

from __future__ import annotations

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from surefoot.core.errors import MissingRequirement, ModelError, ServerError, ToolCallingUnsupported, require
from surefoot.core.extension import settle
from surefoot.core.model import ModelEvent, Profile, Request
from surefoot.models.failures import http_error
from surefoot.models.framing import JSONFramer
from surefoot.models.transport import Endpoint, public_url
from surefoot.models.wire import Decoder

ApiKey: TypeAlias = str | Callable[[], str | Awaitable[str]]
PROBE_TIMEOUT = 3.0


def key_from_environment(variable: str, *, required: bool) -> str:
    key = os.environ.get(variable, "").strip()
    if required and not key:
        raise MissingRequirement(f"No API key: set {variable}, or pass api_key=.")
    return key


def _checked_key(key: object) -> str:
    require(
        isinstance(key, str) and key.strip().isascii() and key.strip().isprintable(),
        "The API key must be one line of ASCII text. Check for stray characters from pasting.",
    )
    return str(key).strip()


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    require(
        is_valid and url.isprintable() and " " not in url,
        "The base URL is not valid. Write it in full, as in http://localhost:8080/v1.",
    )


class HTTPModel(ABC):
    """A model behind an HTTP API. A subclass supplies the path, the encoder and the decoder."""

    path: str

    def __init__(
        self,
        *,
        profile: Profile,
        base_url: str,
        api_key: ApiKey,
        streaming: bool,
        headers: Mapping[str, str] | None,
        proxy: str | None,
    ) -> None:
        require(profile.name.strip(), "The model's name is empty.")
        _check_url(base_url)
        self.profile = profile
        self.streaming = streaming
        self._endpoint = Endpoint(base_url, proxy=proxy)
        self._api_key = api_key if callable(api_key) else _checked_key(api_key)
        self._headers = {name.lower(): value for name, value in (headers or {}).items()}
        for name, value in self._headers.items():
            require(
                (name + value).isascii() and (name + value).isprintable(),
                f"The header {name!r} must be one line of ASCII text.",
            )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.profile.name} at {public_url(self._endpoint.base_url)}>"

    @property
    def origin(self) -> str:
        """Marks this model's replies, so that its opaque data goes back to it alone."""
        return f"{self.profile.provider}:{self.profile.name}"

    @abstractmethod
    def _encode(self, request: Request) -> bytes: ...

    @abstractmethod
    def _decoder(self) -> Decoder: ...

    def _auth_headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    async def load(self) -> None:  # noqa: B027
        """Learn what the server can do, where it can be asked."""

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        await self.load()
        if request.tools and not self.profile.native_tools:
            raise ToolCallingUnsupported(
                f"{self.profile.name} has no native tool calling. An Agent prompts for calls instead."
            )
        key, decoder = await self._key(), self._decoder()
        try:
            exchange = self._exchange(self._endpoint.url(self.path), key, self._encode(request))
            async with aclosing(exchange) as batches:
                async for values in batches:
                    for value in values:
                        for event in _guarded(decoder.feed, value):
                            yield event
            yield _guarded(decoder.finish)
        except ModelError as error:
            if isinstance(error, ToolCallingUnsupported):
                self.profile = replace(self.profile, native_tools=False)
            error.args = (self._redact(str(error), key),)
            raise

    async def _key(self) -> str:
        return _checked_key(await settle(self._api_key())) if callable(self._api_key) else self._api_key

    async def _exchange(self, url: str, key: str, body: bytes | None) -> AsyncGenerator[list[Any], None]:
        headers = {"content-type": "application/json", "user-agent": "surefoot"}
        async with self._endpoint.open(
            url, headers | self._auth_headers(key) | self._headers, body
        ) as response:
            if not response.is_success:
                raise http_error(response.status_code, response.headers, await response.aread())
            framer = JSONFramer()
            async for chunk in response.aiter_bytes():
                yield framer.feed(chunk)
            yield framer.finish()

    async def _probe(self, url: str, body: bytes | None = None) -> dict[str, Any] | None:
        """A JSON object that describes the server: empty if it has none, `None` if it may be asked again."""
        try:
            async with asyncio.timeout(PROBE_TIMEOUT):
                values = [v async for values in self._exchange(url, await self._key(), body) for v in values]
        except TimeoutError:
            return {}
        except ModelError as error:
            is_starting = error.status == 503 or (error.status is None and not isinstance(error, ServerError))
            return None if is_starting else {}
        return values[0] if values and isinstance(values[0], dict) else {}

    def _redact(self, text: str, key: str) -> str:
        """Servers quote the credentials that they reject."""
        for secret in (key, *(word for value in self._headers.values() for word in value.split())):
            if len(secret) >= 8:
                text = text.replace(secret, "***")
        return text


def _guarded(step: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return step(*arguments)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ServerError(
            f"The reply does not have this API's shape ({type(error).__name__}: {error}). Check the base URL."
        ) from None
