"""One HTTP exchange, over ASGI."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine, Mapping, MutableMapping
from contextlib import suppress
from typing import Any, TypeVar

from surefoot.gateway.failures import Refusal, invalid
from surefoot.gateway.inbound import JSON
from surefoot.models.wire import is_shallow

MAX_DEPTH = 64
BODY_IDLE_SECONDS = 30

T = TypeVar("T")
Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Any], Awaitable[None]]

_STREAM = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class ClientLeft(Exception):
    pass


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not a number that JSON has")


class Connection:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/")
        self.headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            self.headers[name] = f"{self.headers[name]},{value}" if name in self.headers else value
        self.reply_headers: dict[str, str] = {}
        self.status = 0  # Until the headers have gone out.
        self._receive, self._send = receive, send

    async def json(self, max_bytes: int) -> JSON:
        body = await self._body(max_bytes)
        too_deep = f"The body is nested more than {MAX_DEPTH} levels deep. Flatten it."
        try:
            value = json.loads(body, parse_constant=_not_json)
        except RecursionError:
            raise invalid(too_deep) from None
        except ValueError as error:
            raise invalid(f"The body is not JSON: {error}.") from None
        if not isinstance(value, dict):
            raise invalid("The body must be a JSON object.")
        if not is_shallow(value, MAX_DEPTH):
            raise invalid(too_deep)
        return value

    async def _body(self, max_bytes: int) -> bytearray:
        body, declared = bytearray(), self.headers.get("content-length", "")
        size = int(declared) if declared.isdecimal() else 0
        while size <= max_bytes:
            try:
                async with asyncio.timeout(BODY_IDLE_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                raise Refusal(408, "request_timeout", "The body stopped arriving. Send it again.") from None
            if message["type"] == "http.disconnect":
                raise ClientLeft
            body += message.get("body", b"")
            size = len(body)
            if not message.get("more_body") and size <= max_bytes:
                return body
        message_text = (
            f"The body is over {max_bytes:,} bytes. Send less, or raise the gateway's --max-body-mb."
        )
        raise Refusal(413, "request_too_large", message_text)

    async def while_connected(self, work: Coroutine[Any, Any, T]) -> T:
        """Do the work, but cancel it if the client leaves. The body must have been read."""
        task, watcher = asyncio.create_task(work), asyncio.ensure_future(self._receive())
        watcher.add_done_callback(lambda _: task.cancel())
        try:
            return await task
        except asyncio.CancelledError:
            if watcher.done():
                raise ClientLeft from None
            raise
        finally:
            watcher.cancel()

    async def reply(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        length = {"content-type": "application/json", "content-length": str(len(body))}
        await self._start(status, {**length, **(headers or {})})
        await self._send({"type": "http.response.body", "body": body})

    async def stream(self, data: bytes, *, is_last: bool = False) -> None:
        """The headers go out with the first data, so that an error before that can have its own status."""
        with suppress(OSError):  # Some servers raise it once the client has left, which is noticed anyway.
            if not self.status:
                await self._start(200, _STREAM)
            await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})

    async def _start(self, status: int, headers: Mapping[str, str]) -> None:
        self.status = status
        pairs = [(n.encode(), v.encode("latin-1")) for n, v in {**headers, **self.reply_headers}.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": pairs})
