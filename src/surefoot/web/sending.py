"""The response that carries an exchange's events."""

from __future__ import annotations

from collections.abc import Mapping

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from surefoot.web.exchange import Exchange

_UNBUFFERED = {"cache-control": "no-store, no-transform", "x-accel-buffering": "no"}


class EventStream(StreamingResponse):
    def __init__(self, exchange: Exchange, headers: Mapping[str, str]) -> None:
        super().__init__(
            exchange.output(), media_type="text/event-stream", headers={**_UNBUFFERED, **headers}
        )
        self._exchange = exchange

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:  # Starlette leaves a body's generator open when the client goes.
            self._exchange.leave()
