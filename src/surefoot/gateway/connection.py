"""One HTTP exchange. Starlette is imported where it is used, as it comes with an extra.

A stream's bytes are sent in few writes, no faster than the client reads, and with signs of life.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, TypeVar

from surefoot.control.holding import Holding
from surefoot.core.events import ReasoningDelta, TextDelta
from surefoot.core.model import ModelEvent, Request, Response
from surefoot.gateway.asking import Asker, Tally, must_call
from surefoot.gateway.failures import Refusal, invalid
from surefoot.gateway.protocol import JSON, Writer
from surefoot.gateway.reporting import Visit
from surefoot.models.schemas import may_call
from surefoot.models.wire import is_shallow

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_DEPTH = 64
MAX_VALUES = 500_000  # Time and memory go by these, not by bytes: "[]," takes 27 times its size.
OBJECT_WEIGHT = 10  # In values. An object may be a message, which costs far more than its parsing.
IDLE_SECONDS = 30.0  # For a client that stops sending, or stops reading.

T = TypeVar("T")
Endpoint = Callable[["Connection"], Awaitable[None]]

_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_CONNECTION = "surefoot.connection"

KEEP_ALIVE_SECONDS = 15.0  # Load balancers hang up after about a minute of silence.
MAX_WAITING_BYTES = 64 * 1024


class ClientLeft(Exception):
    pass


def with_cors(app: ASGIApp, origins: Collection[str]) -> ASGIApp:
    from starlette.middleware.cors import CORSMiddleware

    if not origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=("GET", "POST"),
        allow_headers=("*",),
        expose_headers=("retry-after", "x-should-retry"),
    )


class Routes:
    """`endpoints` has a method and an endpoint for each route. A model's `{id}` may hold slashes."""

    def __init__(self, endpoints: Mapping[str, tuple[str, Endpoint]]) -> None:
        from starlette.routing import Route, Router

        routes = [
            Route(route.replace("{id}", "{id:path}"), _Mounted(route, endpoint), methods=[method])
            for route, (method, endpoint) in endpoints.items()
        ]
        self._router, self._names = Router(routes, redirect_slashes=False), ", ".join(endpoints)

    async def follow(self, connection: Connection) -> None:
        from starlette.exceptions import HTTPException

        # With an "app" in the scope, the router raises its refusals, which then get the protocol's shape.
        scope = {**connection.scope, "path": connection.path, "root_path": "", "app": self}
        try:
            await self._router(scope | {_CONNECTION: connection}, connection.receive, connection.send)
        except HTTPException as error:
            if allowed := (error.headers or {}).get("Allow"):
                raise Refusal(405, "wrong_method", f"This route takes {allowed}.", allow=allowed) from None
            message = f"There is no such route. The routes are {self._names}."
            raise Refusal(404, "unknown_route", message) from None


class _Mounted:
    def __init__(self, route: str, endpoint: Endpoint) -> None:
        self._route, self._endpoint = route, endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = scope[_CONNECTION]
        connection.visit.route, connection.parameters = self._route, scope["path_params"]
        await self._endpoint(connection)


class Connection:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self.receive, self.send = scope, receive, send
        self.path: str = scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/")
        self.parameters: Mapping[str, str] = {}
        self.headers: dict[str, str] = {}
        # A header that is repeated must not pass a check by its first copy.
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            self.headers[name] = f"{self.headers[name]},{value}" if name in self.headers else value
        self.visit = Visit()
        self.status = 0  # Until the headers have gone out.
        self._has_left = False
        self._work: asyncio.Task[Any] | None = None

    async def json(self, max_bytes: int) -> JSON:
        body, most = await self._body(max_bytes), max(MAX_VALUES, max_bytes // 64)
        if _has_more_values(body, most):
            message = "The body has too many JSON values. Send less, or raise the gateway's --max-body-mb."
            raise Refusal(413, "request_too_large", message)
        too_deep = f"The body is nested more than {MAX_DEPTH} levels deep. Flatten it."
        try:
            value = _decode(body.decode("utf-8-sig", "surrogatepass"))
        except RecursionError:
            raise invalid(too_deep) from None
        except ValueError as error:
            raise invalid(f"The body is not JSON: {error}.") from None
        if not isinstance(value, dict):
            raise invalid("The body must be a JSON object.")
        if body.count(b"{") + body.count(b"[") > MAX_DEPTH and not is_shallow(value, MAX_DEPTH):
            raise invalid(too_deep)
        return value

    async def _body(self, max_bytes: int) -> bytes:
        from starlette.requests import ClientDisconnect, Request

        def check(size: int) -> None:
            if size > max_bytes:
                remedy = "Send less, or raise the gateway's --max-body-mb."
                raise Refusal(413, "request_too_large", f"The body is over {max_bytes:,} bytes. {remedy}")

        declared, body = self.headers.get("content-length", ""), bytearray()
        check(int(declared) if declared.isdecimal() else 0)
        try:
            async with aclosing(Request(self.scope, self._receive_soon).stream()) as chunks:
                async for chunk in chunks:
                    body += chunk
                    check(len(body))
        except ClientDisconnect:
            raise ClientLeft from None
        return bytes(body)

    async def _receive_soon(self) -> Message:
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                return await self.receive()
        except TimeoutError:
            raise Refusal(408, "request_timeout", "The body stopped arriving. Send it again.") from None

    async def while_connected(self, work: Coroutine[Any, Any, T]) -> T:
        """Do the work, but cancel it if the client leaves. The body must have been read.

        Starlette watches for that only once a status has gone out, which here waits for the model.
        """
        task = self._work = asyncio.current_task()
        watcher = asyncio.create_task(self._watch())
        try:
            return await work
        except asyncio.CancelledError:
            if task and self._has_left:
                task.uncancel()
                raise ClientLeft from None
            raise
        finally:
            watcher.cancel()
            self._work = None

    async def _watch(self) -> None:
        await self.receive()
        self._leave()

    def _leave(self) -> None:
        self._has_left = True
        if work := self._work:
            self._work = None
            work.cancel()

    async def reply(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        fields = {"content-type": "application/json", "content-length": str(len(body)), **(headers or {})}
        await self._write(status, [(n.encode(), value.encode()) for n, value in fields.items()], body, True)

    async def stream(self, data: bytes, *, is_last: bool = False) -> None:
        """The headers go out with the first data, so that an error before that can have its own status."""
        await self._write(200, list(_STREAM), data, is_last)
        if is_last and self._has_left:
            raise ClientLeft

    async def _write(
        self, status: int, headers: list[tuple[bytes, bytes]], data: bytes, is_last: bool
    ) -> None:
        """A client that takes nothing for long has left, as far as its place and its model call go."""
        if self._has_left:
            return
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                if not self.status:
                    self.status = status
                    await self.send({"type": "http.response.start", "status": status, "headers": headers})
                await self.send({"type": "http.response.body", "body": data, "more_body": not is_last})
        except OSError:  # The timeout, or what some servers raise once the client has gone.
            self._leave()


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not a number that JSON has")


_decode = json.JSONDecoder(parse_constant=_not_json).decode


def _has_more_values(body: bytes, most: int) -> bool:
    """Counts without parsing: each value but the first follows a comma or a bracket outside the strings."""

    def is_over(text: bytes) -> bool:
        marks = len(text) - len(text.translate(None, b",["))
        return marks + OBJECT_WEIGHT * text.count(b"{") > most

    if len(body) * OBJECT_WEIGHT <= most or not is_over(body):
        return False
    plain = body.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in body else body
    return plain.count(b'"') > 4 * most or is_over(b"".join(plain.split(b'"')[::2]))


class Outbox:
    """What is put in during one turn of the event loop goes out as one write."""

    def __init__(self, connection: Connection) -> None:
        self.has_begun = False  # From then on the status is 200, and a failure has to be an event.
        self._connection = connection
        self._waiting = bytearray()
        self._sender: asyncio.Task[None] | None = None
        self._is_quiet = True
        self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, self._keep_alive)

    def put(self, data: bytes) -> None:
        if data:
            self._waiting += data
            self.has_begun, self._is_quiet = True, False
            self._sender = self._sender or asyncio.create_task(self._send())

    async def wait_for_room(self) -> None:
        if self._sender and len(self._waiting) > MAX_WAITING_BYTES:
            await asyncio.wait([self._sender])

    async def end(self, data: bytes) -> None:
        self._timer.cancel()
        if self._sender:
            await self._sender
        await self._connection.stream(data, is_last=True)

    def close(self) -> None:
        self._timer.cancel()
        if self._sender:
            self._sender.cancel()

    async def _send(self) -> None:
        while self._waiting:
            data = bytes(self._waiting)
            self._waiting.clear()
            await self._connection.stream(data)
        self._sender = None

    def _keep_alive(self) -> None:
        if self._is_quiet:
            self.put(b": keep-alive\n\n")
        self._is_quiet = True
        self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, self._keep_alive)


class HeldStream:
    """Takes the model's deltas through `Holding` and the protocol's writer to the outbox."""

    def __init__(self, request: Request, writer: Writer, outbox: Outbox, asker: Asker, tally: Tally) -> None:
        self._writer, self._outbox, self._tally = writer, outbox, tally
        self.may_reject = asker.may_reject
        self._holding = Holding(self, may_call=may_call(request), must_call=must_call(request))

    @property
    def has_sent_text(self) -> bool:
        return self._holding.has_sent_text

    async def feed(self, event: ModelEvent) -> None:
        self._holding.feed(event)
        await self._outbox.wait_for_room()

    def abandon(self) -> None:
        self._holding.abandon()
        self._writer.abandon()

    def finish(self, response: Response) -> None:
        self._holding.accept()
        self._writer.finish(response)

    def close(self) -> None:
        self._holding.close()

    def say(self, delta: TextDelta | ReasoningDelta) -> None:
        self._writer.say("text" if isinstance(delta, TextDelta) else "reasoning", delta.text)

    def flush(self) -> None:
        self._outbox.put(self._writer.drain())

    def sent_too_early(self) -> None:
        self._tally.note("sent_too_early", "text had gone out that proved not to be the answer")
