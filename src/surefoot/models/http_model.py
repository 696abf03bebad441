"""The part of a provider's model that is not its codec: its profile, keys, the request, and errors.

A profile file is a JSON object with some fields of `Profile`, as `surefoot eval --tune` writes it.
"""

from __future__ import annotations

import asyncio
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias, get_type_hints

from surefoot.core.errors import (
    BadRequestError,
    ConfigurationError,
    ContextLengthError,
    ModelConnectionError,
    ModelError,
    ServerError,
    ToolCallingUnsupported,
    require,
)
from surefoot.core.events import Intervention, Retraction, TextDelta
from surefoot.core.extension import settle
from surefoot.core.messages import Message, Text
from surefoot.core.model import PRICE_EXAMPLE, ModelEvent, Profile, ProfileOption, Relay, Request, Response
from surefoot.models.failures import RejectedCall, blaming_tools, http_error
from surefoot.models.keys import ApiKey, checked_key, redact, secrets_in
from surefoot.models.remedies import SHARED, Remedy, mended_body, mended_headers
from surefoot.models.transport import Endpoint, public_url
from surefoot.models.wire import Decoder, JSONFramer

PROBE_TIMEOUT = 3.0
MAX_SLOW_PROBES = 3
LINGER = 0.25  # How long a finished reply waits for the end of the body, to keep the connection.
MAX_ERROR_BYTES = 2**20
TINY_MODEL = 2_000_000_000
SMALL_MODEL = 3_500_000_000  # Parameters. Coaching has been measured on models of up to 3B.

_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

Outgoing: TypeAlias = tuple[str, dict[str, str], bytes]  # The URL, the headers and the body.

MAX_BYTES = 100_000
_EXAMPLE = '{"native_tools": false, "coached": true}'
_WANTED: dict[object, str] = {
    bool: "true or false",
    bool | None: "true, false or null",
    bool | Literal["afresh"] | None: 'true, false, "afresh" or null',
    int | None: "a whole number or null",
    str: "text in quotes",
    Mapping[str, float] | None: f"dollars per million tokens, such as {PRICE_EXAMPLE}",
}


class Framer(Protocol):
    def feed(self, chunk: bytes) -> list[Any]: ...

    def finish(self) -> list[Any]: ...


def profile_for(name: str, default: Profile, given: ProfileOption) -> Profile:
    """A `Profile` replaces the default, and a mapping or a profile file changes some of its fields."""
    if isinstance(given, str | os.PathLike):
        given = load_profile(given)
    if isinstance(given, Profile):
        return replace(given, name=name)
    require(
        isinstance(given, Mapping | None) and set(given or ()) <= set(Profile.__slots__),
        f"profile takes a Profile, a file's path, or a dict with some of: {', '.join(Profile.__slots__)}.",
    )
    return replace(default, **{**(given or {}), "name": name})


def sized(profile: Profile, parameters: object) -> Profile:
    """Coach a model that has few parameters, unless the user has chosen."""
    if profile.coached is None and isinstance(parameters, int) and parameters > 0:
        return replace(profile, coached="afresh" if parameters < TINY_MODEL else parameters < SMALL_MODEL)
    return profile


class HTTPModel(ABC):
    """A model behind an HTTP API. A subclass supplies the path, the encoder and the decoder."""

    _path: str
    _api = ""  # The protocol's name, where the gateway speaks it too.
    _remedies: Sequence[Remedy] = SHARED
    _learnt: frozenset[str] = frozenset()  # The names of the remedies that are in force.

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
        require(isinstance(profile.name, str) and profile.name.strip(), "The model's name is empty.")
        self.profile = profile
        self.streaming = streaming
        self._endpoint = Endpoint(base_url, proxy=proxy)
        self._api_key = api_key if callable(api_key) else checked_key(api_key)
        for name, value in (headers or {}).items():
            require(_HEADER_NAME.fullmatch(name), "A header's name is one word, with no colon or space.")
            require(
                isinstance(value, str) and value.isascii() and value.isprintable(),
                f"The header {name!r} must be one line of ASCII text.",
            )
        self._headers = {name.lower(): value.strip() for name, value in (headers or {}).items()}
        self._secrets = secrets_in(self._headers, base_url, proxy)
        self._slow_probes = 0

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.profile.name} at {public_url(self._endpoint.base_url)}>"

    @property
    def _origin(self) -> str:
        """Marks this model's replies, so that its opaque data goes back to it alone."""
        return f"{self.profile.provider}:{self.profile.name}"

    @abstractmethod
    def _encode(self, request: Request) -> bytes: ...

    @abstractmethod
    def _decoder(self) -> Decoder: ...

    def _auth_headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    async def _outgoing(self, url: str, headers: dict[str, str], body: bytes) -> Outgoing:
        """The last word on a request, for a host that wants it elsewhere, in an envelope, or signed."""
        return url, headers, body

    def _framer(self, content_type: str) -> Framer:
        return JSONFramer()

    def _explain(self, error: ModelError) -> str:
        return str(error)

    async def load(self) -> None:  # noqa: B027
        """Learn what the server can do, where it can be asked."""

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        return self._call(request, self._decoder())

    async def _call(self, request: Request, decoder: Decoder) -> AsyncGenerator[ModelEvent, None]:
        await self.load()
        request = self._supported(request)
        key, rows = await self._key(), self._rows(self._learnt)
        body = self._body(request, rows)
        url, relay = self._endpoint.url(self._path), request.relay
        relayed = relay.headers(self._api) if relay else None
        shown: list[ModelEvent] = []
        while True:
            try:
                async with aclosing(self._exchange(url, key, body, relayed, rows)) as batches:
                    async for values in batches:
                        for event in _read(values, decoder, relay):
                            shown.append(event)
                            yield event
                        if decoder.is_closed:
                            await _drain(batches)
                response = _finish(decoder)
            except ModelError as error:
                error.args = (redact(self._explain(error), [key, *self._secrets]),)
                may_resend = not shown or (isinstance(error, RejectedCall) and not error.generation)
                if may_resend and (found := self._remedy(error, request, rows, body)):
                    row, rows, body = found
                    for event in (
                        Intervention("request_mended", f"{row.name}: {error}"),
                        *_taken_back(shown),
                    ):
                        yield event
                    decoder, shown = self._decoder() if shown else decoder, []
                    continue
                if isinstance(error, RejectedCall) and request.tools:
                    for event in self._as_text(error, shown):
                        yield event
                    return
                response = self._despite(error, request, len(body), decoder)
            yield self._accepted(request, rows, response)
            return

    def _rows(self, names: Collection[str]) -> list[Remedy]:
        return [row for row in self._remedies if row.name in names] if names else []

    def _body(self, request: Request, rows: Sequence[Remedy] = ()) -> bytes:
        if relay := request.relay:
            return mended_body(request, rows, lambda mended: relay.body(self._api, mended, self._encode))
        return mended_body(request, rows, self._encode)

    def _remedy(
        self, error: ModelError, request: Request, rows: list[Remedy], body: bytes
    ) -> tuple[Remedy, list[Remedy], bytes] | None:
        """The next row that answers a refusal, with the rows then in force and the body that they give."""
        # A chat template's refusal comes as a 500.
        if type(error) in (BadRequestError, RejectedCall, ServerError):
            names = {row.name for row in rows}
            for row in self._remedies:
                if row.name not in names and row.answers(str(error)):
                    more = self._rows({*names, row.name})
                    if (mended := self._body(request, more)) != body or row.headers:
                        return row, more, mended
        return None

    def _despite(self, error: ModelError, request: Request, size: int, decoder: Decoder) -> Response:
        """The reply, if it was whole before the connection broke. Any other error is raised."""
        if isinstance(error, ModelConnectionError) and decoder.has_ended:
            return _finish(decoder)
        if isinstance(error, ToolCallingUnsupported) and request.tools:
            self.profile = replace(self.profile, native_tools=False)
        if isinstance(error, ContextLengthError):
            error.args = (blaming_tools(str(error), request, size),)
        raise error

    def _accepted(self, request: Request, rows: Sequence[Remedy], response: Response) -> Response:
        for row in reversed(rows):
            if row.lasts and row.name not in self._learnt:
                self._learnt |= {row.name}
                self.profile = replace(self.profile, **row.profile)
            response = row.reply(request, response) if row.reply else response
        self._observe(response)
        return response

    def _observe(self, response: Response) -> None:
        if self.profile.opens_reasoning and response.message.reasoning:
            self.profile = replace(self.profile, opens_reasoning=False)  # The server takes it out itself.

    def _supported(self, request: Request) -> Request:
        if request.tools and not self.profile.native_tools:
            raise ToolCallingUnsupported(
                f"{self.profile.name} has no native tool calling. An Agent prompts for calls instead."
            )
        if request.hosted_search and not self.profile.hosted_search:
            return replace(request, hosted_search=False)
        return request

    def _as_text(self, error: RejectedCall, shown: list[ModelEvent]) -> list[ModelEvent]:
        """A call that the server rejected becomes the reply's text, which reply repair can work on."""
        streamed = _streamed(shown)
        text = error.generation or streamed
        events: list[ModelEvent] = [Intervention("call_rejected", str(error))]
        if text != streamed:
            events += [*_taken_back(shown), TextDelta(text)]
        message = Message("assistant", (Text(text),) if text else (), origin=self._origin)
        return [*events, Response(message=message, model=self.profile.name)]

    async def _key(self) -> str:
        return checked_key(await settle(self._api_key())) if callable(self._api_key) else self._api_key

    async def _exchange(
        self,
        url: str,
        key: str,
        body: bytes | None,
        relayed: Mapping[str, str] | None = None,
        rows: Sequence[Remedy] = (),
    ) -> AsyncGenerator[list[Any], None]:
        headers = {"content-type": "application/json", "user-agent": "surefoot", **(relayed or {})}
        headers = mended_headers(headers | self._auth_headers(key) | self._headers, rows)
        if body is not None:
            url, headers, body = await self._outgoing(url, headers, body)
        async with (
            self._endpoint.open(url, headers, body) as response,
            aclosing(response.aiter_bytes()) as chunks,
        ):
            if not response.is_success:
                raise http_error(response.status_code, response.headers, await _error_body(chunks))
            framer = self._framer(response.headers.get("content-type", ""))
            async for chunk in chunks:
                yield framer.feed(chunk)
            yield framer.finish()

    async def _probe(self, url: str, body: bytes | None = None) -> dict[str, Any] | None:
        """A JSON object that describes the server: empty if it has none, `None` if it may be asked again."""
        exchange = self._exchange(url, await self._key(), body)
        try:
            async with asyncio.timeout(PROBE_TIMEOUT), aclosing(exchange) as batches:
                values = [value async for batch in batches for value in batch]
        except TimeoutError:
            self._slow_probes += 1
            return None if self._slow_probes < MAX_SLOW_PROBES else {}
        except ModelError as error:
            is_starting = error.status == 503 or isinstance(error, ModelConnectionError)
            return None if is_starting else {}
        return values[0] if values and isinstance(values[0], dict) else {}


async def _drain(batches: AsyncGenerator[list[Any], None]) -> None:
    with suppress(TimeoutError, ModelError):
        async with asyncio.timeout(LINGER):
            async for _ in batches:
                pass
    await batches.aclose()


async def _error_body(chunks: AsyncGenerator[bytes, None]) -> bytes:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > MAX_ERROR_BYTES:
            break
    return bytes(body)


def _read(values: list[Any], decoder: Decoder, relay: Relay | None) -> Iterator[ModelEvent]:
    for value in values:
        try:
            events = decoder.feed(value)
            if relay:
                relay.observe(value)
        except _MISSHAPEN as error:
            raise _wrong_shape(error) from None
        yield from events
        if decoder.is_closed:
            return


def _streamed(shown: list[ModelEvent]) -> str:
    return "".join(event.text for event in shown if isinstance(event, TextDelta))


def _taken_back(shown: list[ModelEvent]) -> list[ModelEvent]:
    return [Retraction(len(text))] if (text := _streamed(shown)) else []


def _finish(decoder: Decoder) -> Response:
    try:
        return decoder.finish()
    except _MISSHAPEN as error:
        raise _wrong_shape(error) from None


def _wrong_shape(error: Exception) -> ServerError:
    return ServerError(
        f"The reply does not have this API's shape ({type(error).__name__}: {error}). Check the base URL."
    )


def load_profile(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields that a file sets, for a model's `profile=`. Its `name` only says what it was tuned on."""
    from pydantic import TypeAdapter, ValidationError

    given = _parse(Path(os.path.expanduser(path)))
    require(isinstance(given, dict), f"{path} is no profile. It needs one JSON object, such as {_EXAMPLE}.")
    # The provider decides where requests and keys go, which is not for a file to change.
    kinds = {name: kind for name, kind in get_type_hints(Profile).items() if name != "provider"}
    for name, value in given.items():
        require(name in kinds, f"{path} has the unknown field {name!r}. Use some of: {', '.join(kinds)}.")
        try:
            Profile(**{name: TypeAdapter(kinds[name]).validate_python(value, strict=True)})
        except ValidationError as error:
            wanted = _WANTED.get(kinds[name], f"of the type {kinds[name]}")
            raise ConfigurationError(f"{path}: {name} must be {wanted}, not {json.dumps(value)}.") from error
        except ConfigurationError as error:
            raise ConfigurationError(f"{path}: {error}") from error
    return {name: value for name, value in given.items() if name != "name"}


def _parse(path: Path) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in pairs:
            require(name not in found, f"{path} gives {name!r} twice. Remove one.")
            found[name] = value
        return found

    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        require(len(data) <= MAX_BYTES, f"{path} is too large for a profile. Check the path.")
        return json.loads(data, object_pairs_hook=unique)  # From bytes, it finds the encoding and a BOM.
    except ConfigurationError:
        raise
    except OSError as error:
        raise ConfigurationError(
            f"Cannot read the profile {path}: {error.strerror}. "
            "Check the path, or make one with `surefoot eval --tune`."
        ) from error
    except json.JSONDecodeError as error:
        raise ConfigurationError(
            f"{path}, line {error.lineno}: {error.msg}. A profile is plain JSON, such as {_EXAMPLE}."
        ) from error
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(
            f"{path} is not readable as JSON. Save it as UTF-8, like {_EXAMPLE}."
        ) from error
