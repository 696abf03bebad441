"""Waits for a run by reading its log. That takes no worker, and goes on while Temporal is down."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Mapping
from typing import Any

from surefoot.core.errors import StoreError
from surefoot.core.store import Store
from surefoot.durable.errors import TemporalError
from surefoot.durable.ledger import Ledger
from surefoot.durable.queue import Queue, State
from surefoot.stores.family import unknown

_OUTAGE_SECONDS = 3600  # As long as the workers wait for the store.
_CHECK_SECONDS = 3

logger = logging.getLogger("surefoot.durable")


class Watch:
    def __init__(self, store: Store, queue: Queue, session: str) -> None:
        self._store, self._queue, self._session = store, queue, session
        self._book = Ledger()
        self._position = 0

    async def look(self) -> Mapping[str, Any] | None:
        """The outcome, unless there is work left."""
        # The inbox first: a message that a worker takes meanwhile is then seen in one place or the other.
        has_message = any(item.kind == "message" for item in await self._store.inbox(self._session))
        for entry in await self._store.read(self._session, start=self._position):
            self._book.apply(entry)
            self._position += 1
        if not (self._position or has_message):
            raise unknown(self._session)
        return None if has_message and not self._book.is_cut_short else self._book.outcome

    async def outcome(self) -> Mapping[str, Any]:
        found, pause, closed, checked = await self.look(), 0.02, 0, time.monotonic()
        while found is None:
            await asyncio.sleep(pause := min(pause * 1.3, 1))
            if time.monotonic() > checked + _CHECK_SECONDS:
                closed = closed + 1 if await self._is_closed() else 0
                checked = time.monotonic()
            found = await self._look_patiently()
            # Twice, as a submitter writes to the store just before it starts the workflow.
            if found is None and closed >= 2:
                raise await self._abandoned()
        return found

    async def _look_patiently(self) -> Mapping[str, Any] | None:
        began, has_warned = time.monotonic(), False
        while True:
            try:
                return await self.look()
            except StoreError as error:
                if time.monotonic() > began + _OUTAGE_SECONDS:
                    raise
                if not has_warned:
                    logger.warning("Still waiting for %s: %s", self._session, error)
                has_warned = True
            await asyncio.sleep(1)

    async def _is_closed(self) -> bool:
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                return await self._queue.state(self._session) is State.CLOSED
        except (TemporalError, TimeoutError):
            return False

    async def _abandoned(self) -> TemporalError:
        cause = await self._queue.failure(self._session) or "no workflow runs it"
        return TemporalError(
            f"Run {self._session!r} stopped without a result: {cause}. To resume, submit that session again."
        )
