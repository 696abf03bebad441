"""Runs a gateway under uvicorn."""

from __future__ import annotations

import asyncio
import ipaddress
import signal
import socket
import sys
from contextlib import suppress

from surefoot.core.errors import SurefootError, import_extra, require
from surefoot.gateway.app import Gateway
from surefoot.gateway.reporting import log

BACKLOG = 2048
UNREAD_SECONDS = 60
KEEP_ALIVE_SECONDS = 75  # Longer than that of clients and load balancers, so that they hang up first.


def listen(host: str, port: int, *, has_key: bool) -> socket.socket:
    """A bound socket. It takes no connections until the model is ready."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
        family, kind, protocol, _, address = min(found, key=lambda item: item[0] != socket.AF_INET)
        require(
            has_key or ipaddress.ip_address(address[0]).is_loopback,
            f"Other machines could reach {host}, so the gateway needs a key there. "
            "Set SUREFOOT_GATEWAY_KEY or --gateway-key, or listen on 127.0.0.1.",
        )
        listener = socket.socket(family, kind, protocol)
        if sys.platform != "win32":  # There it would let two servers share the port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # Or a reply that is never read stays in memory for ever.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNREAD_SECONDS * 1000)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise _cannot_listen(host, port, error) from None
    return listener


def _cannot_listen(host: str, port: int, error: Exception) -> SurefootError:
    cause = getattr(error, "strerror", error)
    return SurefootError(f"Cannot listen on {host}:{port} ({cause}). Choose another --host or --port.")


def run(gateway: Gateway, listener: socket.socket, *, drain: float) -> None:
    """Serve until SIGTERM, and then give the requests in progress `drain` seconds to end."""
    uvicorn = import_extra("uvicorn", "gateway")
    config = uvicorn.Config(
        gateway,
        interface="asgi3",
        http="h11",  # Unlike httptools, it bounds the size of the headers.
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain,
    )
    server = uvicorn.Server(config)

    async def serve() -> None:
        await gateway.load()
        # Uvicorn raises the signal again once it has drained, which would otherwise kill the process.
        signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
        host, port = listener.getsockname()[:2]
        try:
            listener.listen(BACKLOG)
        except OSError as error:  # Another server took the port while the model loaded.
            raise _cannot_listen(host, port, error) from None
        log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        await server.serve([listener])
        if unfinished := set(server.server_state.tasks):
            await asyncio.wait(unfinished, timeout=1)  # They were cancelled, and are telling their clients.

    _allow_many_files()
    with listener:
        asyncio.run(serve())


def _allow_many_files() -> None:
    """Each request takes two sockets, and the usual soft limit is 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if hard > 0 else max(soft, 10_240), hard))
