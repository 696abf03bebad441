"""A first-come, first-served line for tasks of any number of event loops."""

from __future__ import annotations

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress

PATIENCE = 5.0  # Seconds until a task whose loop is blocked or gone loses its place at the front.


class Line:
    """Only the task at the front tries to pass. It holds nothing while it waits, so it is free to leave."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # Collecting an abandoned waiter runs its clean-up at any point.
        self._turns: OrderedDict[asyncio.Future[None], None] = OrderedDict()
        self._due = 0.0  # When the front should next act.

    async def wait(self, attempt: Callable[[], Awaitable[float]]) -> None:
        """Wait until `attempt` returns 0 rather than the seconds until the next try."""
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[None] = loop.create_future()
        with self._lock:
            if not self._turns:
                self._due = loop.time()
                turn.set_result(None)
            self._turns[turn] = None
        try:
            while not turn.done():
                await asyncio.wait([turn], timeout=PATIENCE)
                with self._lock:
                    if self._turns and loop.time() > self._due + PATIENCE:
                        self._remove(next(iter(self._turns)), loop.time())
            while seconds := await attempt():
                self._due = loop.time() + seconds
                await asyncio.sleep(seconds)
        finally:
            with self._lock:
                if turn in self._turns:
                    self._remove(turn, loop.time())

    def _remove(self, turn: asyncio.Future[None], now: float) -> None:
        was_first = turn is next(iter(self._turns))
        del self._turns[turn]
        if was_first and self._turns:
            self._due, following = now, next(iter(self._turns))
            with suppress(RuntimeError):  # Its loop has closed; those behind it will run out of patience.
                following.get_loop().call_soon_threadsafe(following.set_result, None)
