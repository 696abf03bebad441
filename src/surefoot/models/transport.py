"""HTTP for every provider."""

from __future__ import annotations

import ipaddress
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from surefoot.core.errors import ModelConnectionError, require
from surefoot.models.pool import Lane, Route, pool_for

if TYPE_CHECKING:
    import httpx2

CONNECT_TIMEOUT = 5.0
CROWDED_CONNECT_TIMEOUT = 60.0


def host_of(url: str) -> str:
    require(
        _is_url(url, ("http", "https")),
        "The base URL is not valid. Write it in full, as in http://localhost:8080/v1.",
    )
    return urlsplit(url).hostname or ""


def _is_url(url: str, schemes: tuple[str, ...]) -> bool:
    try:
        parts = urlsplit(url)
        is_whole = parts.scheme in schemes and parts.hostname and parts.port != 0
    except (AttributeError, ValueError):
        return False
    return bool(is_whole) and url.isprintable() and " " not in url


def is_loopback(url: str) -> bool:
    host = host_of(url)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def public_url(url: str) -> str:
    """The URL without the parts that may hold a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class Endpoint:
    """Sends requests to one server."""

    def __init__(self, base_url: str, *, proxy: str | None = None) -> None:
        require(
            proxy is None or _is_url(proxy, ("http", "https", "socks5", "socks5h")),
            "The proxy is not a valid URL. Write it in full, as in http://proxy.example:3128.",
        )
        self.base_url, self.proxy = base_url, proxy
        self._route = Route(
            is_direct=is_loopback(base_url) and proxy is None,
            is_secure=base_url.startswith("https:"),
            has_login="@" in urlsplit(base_url).netloc,
            proxy=proxy,
        )
        self._latest: tuple[str, httpx2.URL] | None = None  # Parsing the same URL again is slow.

    def url(self, path: str) -> str:
        base, mark, query = self.base_url.partition("?")
        return f"{base.rstrip('/')}{path}{mark}{query}"

    @asynccontextmanager
    async def open(
        self, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """POST the body, or GET without one. How long a reply may take is the Timeout policy's business."""
        import httpx2

        if (latest := self._latest) is None or latest[0] != url:
            latest = self._latest = url, httpx2.URL(url)
        timeout = {"connect": CONNECT_TIMEOUT, "read": None, "write": None, "pool": None}
        request = httpx2.Request(
            "GET" if body is None else "POST",
            latest[1],
            headers=headers,
            content=body,
            extensions={"timeout": timeout},
        )
        pool = await pool_for(self._route)
        lane = pool.take()
        try:
            try:
                response = await _send(lane, request)
            except httpx2.ConnectTimeout:
                if not pool.is_crowded:
                    raise
                # With so many requests under way, this event loop may be the slow one. Nothing was sent.
                request.extensions["timeout"] = timeout | {"connect": CROWDED_CONNECT_TIMEOUT}
                response = await _send(lane, request)
            try:
                yield response
            finally:
                await response.aclose()
        except httpx2.RequestError as error:
            where, cause = public_url(self.base_url), str(error) or type(error).__name__
            if proxy := self.proxy:
                where += f" through {public_url(proxy)}"
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                message = f"Cannot reach {where} ({cause}). Check the URL, and that the server is running."
            else:
                message = f"The connection to {where} broke ({cause}). Try again."
            raise ModelConnectionError(message) from None
        finally:
            await pool.give_back(lane)


async def _send(lane: Lane, request: httpx2.Request) -> httpx2.Response:
    """A kept connection may be closing just as it is used again: llama-server's do after each stream."""
    import httpx2

    may_be_stale = lane.has_replied
    try:
        response = await lane.send(request)
    except (httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError):
        lane.has_replied = False
        if not may_be_stale:
            raise
        response = await lane.send(request)
    lane.has_replied |= request.method == "POST"
    return response
