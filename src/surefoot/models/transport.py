"""HTTP for every provider: pooled connections per event loop."""

from __future__ import annotations

import asyncio
import ipaddress
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from surefoot.core.errors import ConfigurationError, ModelConnectionError, require

if TYPE_CHECKING:
    import httpx2

CONNECT_TIMEOUT = 5.0

_Pool = dict[tuple[bool, bool, str | None], "httpx2.AsyncClient"]
_pools: dict[asyncio.AbstractEventLoop, tuple[_Pool, AsyncGenerator[None, None]]] = {}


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


async def _close_with_loop(pool: _Pool) -> AsyncGenerator[None, None]:
    """A loop closes its open generators as it shuts down, so users have no client to close."""
    try:
        yield
    finally:
        _pools.pop(asyncio.get_running_loop(), None)
        for client in pool.values():
            await client.aclose()


class Endpoint:
    """Sends requests to one server."""

    def __init__(self, base_url: str, *, proxy: str | None = None) -> None:
        require(
            proxy is None or _is_url(proxy, ("http", "https", "socks5", "socks5h")),
            "The proxy is not a valid URL. Write it in full, as in http://proxy.example:3128.",
        )
        self.base_url = base_url
        self._kind = (is_loopback(base_url) and proxy is None, base_url.startswith("https:"), proxy)
        self._latest: tuple[str, httpx2.URL] | None = None  # Parsing the same URL again is slow.

    def url(self, path: str) -> str:
        base, mark, query = self.base_url.partition("?")
        return f"{base.rstrip('/')}{path}{mark}{query}"

    async def _client(self) -> httpx2.AsyncClient:
        loop = asyncio.get_running_loop()
        if loop not in _pools:
            for closed in [other for other in list(_pools) if other.is_closed()]:
                _pools.pop(closed, None)
            fresh: _Pool = {}
            _pools[loop] = fresh, _close_with_loop(fresh)
            await anext(_pools[loop][1])
        pool = _pools[loop][0]
        if self._kind not in pool:
            pool[self._kind] = _new_client(*self._kind)
        return pool[self._kind]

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
        try:
            response = await (await self._client()).send(request, stream=True)
            try:
                yield response
            finally:
                await response.aclose()
        except httpx2.RequestError as error:
            where, cause = public_url(self.base_url), str(error) or type(error).__name__
            if proxy := self._kind[2]:
                where += f" through {public_url(proxy)}"
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                message = f"Cannot reach {where} ({cause}). Check the URL, and that the server is running."
            else:
                message = f"The connection to {where} broke ({cause}). Try again."
            raise ModelConnectionError(message) from None


def _new_client(direct: bool, secure: bool, proxy: str | None) -> httpx2.AsyncClient:
    import httpx2

    try:
        return httpx2.AsyncClient(
            proxy=proxy,
            # A proxy from the environment cannot reach this machine's loopback.
            trust_env=secure or not direct,
            mounts={"all://localhost": None, "all://127.0.0.1": None} if direct else None,
            # Loading certificates is slow, and plain HTTP on loopback never uses them.
            verify=secure or not direct,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=64),
        )
    except (ImportError, OSError, ValueError) as error:
        raise ConfigurationError(
            f"Cannot set up HTTP ({type(error).__name__}). Check the proxy and SSL_CERT_FILE settings."
        ) from None
