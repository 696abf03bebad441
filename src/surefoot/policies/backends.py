"""Where limits keep their counts. Each operation is atomic, so a back end may live in another process."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Hashable
from typing import Protocol

_SLACK = 1e-9  # Seconds. Rounding must not turn a wait that is over into another, endlessly short one.


class Ledger(Protocol):
    """What a budget has used, in whole units: tokens, or billionths of a dollar."""

    @property
    def identity(self) -> Hashable:
        """Equal for ledgers that keep the same count."""

    @property
    def known(self) -> int:
        """The latest count that this process knows of."""

    def read(self) -> int:
        """The count now, wherever it is kept."""

    async def take(self, units: int) -> tuple[bool, int]:
        """Add the units if the count stays within the limit. Returns whether it did, and the count."""

    async def add(self, units: int, *, is_last: bool = False) -> int:
        """Add the units, or give some back, and return the count. All but a call's last may be held back."""

    async def flush(self) -> None:
        """Pass on what `add` held back."""

    def reset(self) -> None: ...


class Permits(Protocol):
    """The requests and tokens that a rate limit has left."""

    async def take(self, tokens: int, ticket: str = "") -> float:
        """Take one request and the tokens, and return 0. Or take nothing, and return the seconds to wait.

        A caller that will ask again gives a `ticket`, which keeps its place among other processes.
        """

    async def add(self, tokens: int) -> None:
        """Correct the tokens that a call took, up or down."""

    def leave(self, ticket: str) -> None:
        """Give up a place."""


class LocalLedger:
    def __init__(self, limit: int) -> None:
        self.identity = object()
        self.known = 0
        self._limit = limit
        self._lock = threading.Lock()

    def read(self) -> int:
        return self.known

    async def take(self, units: int) -> tuple[bool, int]:
        with self._lock:
            if fits := self.known + units <= self._limit:
                self.known += units
            return fits, self.known

    async def add(self, units: int, *, is_last: bool = False) -> int:
        with self._lock:
            self.known = max(0, self.known + units)  # A reset may come between a charge and its correction.
            return self.known

    async def flush(self) -> None:
        pass

    def reset(self) -> None:
        with self._lock:
            self.known = 0


class LocalPermits:
    def __init__(self, *, requests: int, per: float, burst: int, tokens: int | None) -> None:
        self._requests = _Bucket(burst, per / requests)
        self._tokens = _Bucket(tokens, per / tokens) if tokens else _Bucket(0, 0.0)
        self._lock = threading.Lock()

    async def take(self, tokens: int, ticket: str = "") -> float:
        with self._lock:
            now = asyncio.get_running_loop().time()
            wait = max(self._requests.wait(1, now), self._tokens.wait(tokens, now))
            if wait > _SLACK:
                return wait
            self._requests.take(1, now)
            self._tokens.take(tokens, now)
            return 0.0

    async def add(self, tokens: int) -> None:
        with self._lock:
            self._tokens.take(tokens, asyncio.get_running_loop().time())

    def leave(self, ticket: str) -> None:
        pass


class _Bucket:
    """Holds up to `size` units, and gains one every `interval` seconds. It can go into debt."""

    def __init__(self, size: int, interval: float) -> None:
        self._size, self._interval = size, interval
        self._level = float(size)
        self._time: float | None = None

    def wait(self, units: int, now: float) -> float:
        return (units - self._refill(now)) * self._interval

    def take(self, units: int, now: float) -> None:
        self._level = min(self._size, self._refill(now) - units)

    def _refill(self, now: float) -> float:
        if self._time is not None and self._interval:
            self._level = min(self._size, self._level + (now - self._time) / self._interval)
        self._time = now
        return self._level
