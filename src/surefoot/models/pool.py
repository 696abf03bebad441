"""The HTTP clients of each event loop."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from surefoot.core.errors import ConfigurationError

if TYPE_CHECKING:
    import ssl

    import httpx2

# A client goes through all its connections at each request, so a thousand in one would cost quadratic time.
REQUESTS_PER_CLIENT = 16
KEPT_CLIENTS = 4  # Any more are closed as soon as they are idle.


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
