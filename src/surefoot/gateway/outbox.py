"""Sends a stream's bytes: in few writes, no faster than the client reads, and with signs of life."""

from __future__ import annotations

import asyncio

from surefoot.control.holding import Holding
from surefoot.core.events import ReasoningDelta, TextDelta
from surefoot.core.model import ModelEvent, Request, Response
from surefoot.gateway.asking import Asker, Tally, must_call
from surefoot.gateway.connection import Connection
from surefoot.gateway.writer import Writer
from surefoot.models.schemas import may_call

KEEP_ALIVE_SECONDS = 15.0  # Load balancers hang up after about a minute of silence.
MAX_WAITING_BYTES = 64 * 1024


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
