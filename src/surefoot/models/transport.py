"""HTTP for every provider: the clients of each event loop, and the requests that they send."""

from __future__ import annotations

import asyncio
import ipaddress
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from surefoot.core.errors import ConfigurationError, ModelConnectionError, require

if TYPE_CHECKING:
    import ssl

    import httpx2

# A client goes through all its connections at each request, so a thousand in one would cost quadratic time.
REQUESTS_PER_CLIENT = 16
KEPT_CLIENTS = 4  # Any more are closed as soon as they are idle.

CONNECT_TIMEOUT = 5.0
CROWDED_CONNECT_TIMEOUT = 60.0


class Route(NamedTuple):
    is_direct: bool  # To this machine's loopback.
    is_secure: bool
    has_login: bool  # In the URL.
    proxy: str | None


@dataclass(slots=True, eq=False)
class Lane:
    send: Callable[[httpx2.Request], Awaitable[httpx2.Response]]
    close: Callable[[], Awaitable[None]]
    requests: int = 0
    has_replied: bool = False  # So its next request may go over a kept connection.


class Pool:
    """Lends clients for one route. Each `take` needs its `give_back`."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._lanes: list[Lane] = []
        self._tls: ssl.SSLContext | None = None

    @property
    def is_crowded(self) -> bool:
        return len(self._lanes) > KEPT_CLIENTS

    def take(self) -> Lane:
        for lane in self._lanes:
            if lane.requests < REQUESTS_PER_CLIENT:
                break
        else:
            self._lanes.append(lane := self._new_lane())
        lane.requests += 1
        return lane

    async def give_back(self, lane: Lane) -> None:
        lane.requests -= 1
        if not lane.requests and lane in self._lanes[KEPT_CLIENTS:]:
            self._lanes.remove(lane)
            await lane.close()

    async def close(self) -> None:
        while self._lanes:
            await self._lanes.pop().close()

    def _new_lane(self) -> Lane:
        from urllib.request import getproxies

        import httpx2

        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=REQUESTS_PER_CLIENT)
        route = self._route
        # Plain HTTP on loopback needs no certificates, and a proxy from the environment cannot reach it.
        is_open = route.is_secure or not route.is_direct
        try:
            self._tls = self._tls or httpx2.create_ssl_context(verify=is_open, trust_env=is_open)
            if not (route.proxy or route.has_login or (is_open and getproxies())):
                # Proxies and logins are all that a client adds here, and it slows each request.
                transport = httpx2.AsyncHTTPTransport(
                    verify=self._tls, limits=limits, socket_options=_probing()
                )
                return Lane(transport.handle_async_request, transport.aclose)
            client = httpx2.AsyncClient(
                proxy=route.proxy,
                trust_env=is_open,
                mounts={"all://localhost": None, "all://127.0.0.1": None} if route.is_direct else None,
                verify=self._tls,
                limits=limits,
            )
            return Lane(partial(client.send, stream=True), client.aclose)
        except (ImportError, OSError, ValueError) as error:
            raise ConfigurationError(
                f"Cannot set up HTTP ({type(error).__name__}). Check the proxy and SSL_CERT_FILE settings."
            ) from None


_pools: dict[asyncio.AbstractEventLoop, tuple[dict[Route, Pool], AsyncGenerator[None, None]]] = {}


async def pool_for(route: Route) -> Pool:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        for closed in [other for other in list(_pools) if other.is_closed()]:
            _pools.pop(closed, None)
        fresh: dict[Route, Pool] = {}
        _pools[loop] = fresh, _close_with_loop(fresh)
        await anext(_pools[loop][1])
    pools = _pools[loop][0]
    if route not in pools:
        pools[route] = Pool(route)
    return pools[route]


async def _close_with_loop(pools: dict[Route, Pool]) -> AsyncGenerator[None, None]:
    """A loop closes its open generators as it shuts down, so users have no client to close."""
    try:
        yield
    finally:
        _pools.pop(asyncio.get_running_loop(), None)
        for pool in pools.values():
            await pool.close()


def _probing() -> list[tuple[int, int, int]]:
    """A model may be silent for long, but a host that is gone fails TCP's probes within two minutes."""
    import socket

    timing = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}
    known = [
        (socket.IPPROTO_TCP, getattr(socket, name), n) for name, n in timing.items() if hasattr(socket, name)
    ]
    return [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), *known]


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
