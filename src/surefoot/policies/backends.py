"""Where limits keep their counts. Each operation is atomic, so a back end may live in another process."""

from __future__ import annotations

import asyncio
import threading
from typing import Protocol

_SLACK = 1e-9  # Seconds. Rounding must not turn a wait that is over into another, endlessly short one.


class Ledger(Protocol):
    """The tokens that a budget has used."""

    @property
    def used(self) -> int:
        """The latest count that this process knows of."""

    async def take(self, tokens: int, limit: int) -> tuple[bool, int]:
        """Add the tokens if the count stays within the limit. Returns whether it did, and the count."""

    async def add(self, tokens: int) -> int:
        """Add the tokens, or give some back, and return the count."""

    def reset(self) -> None: ...


class Permits(Protocol):
    """The requests and tokens that a rate limit has left."""

    async def take(self, tokens: int) -> float:
        """Take one request and the tokens, and return 0. Or take nothing, and return the seconds to wait."""

    async def add(self, tokens: int) -> None:
        """Correct the tokens that a call took, up or down."""


class LocalLedger:
    def __init__(self) -> None:
        self.used = 0
        self._lock = threading.Lock()

    async def take(self, tokens: int, limit: int) -> tuple[bool, int]:
        with self._lock:
            if fits := self.used + tokens <= limit:
                self.used += tokens
            return fits, self.used

    async def add(self, tokens: int) -> int:
        with self._lock:
            self.used = max(0, self.used + tokens)  # A reset may come between a charge and its correction.
            return self.used

    def reset(self) -> None:
        with self._lock:
            self.used = 0


class LocalPermits:
    def __init__(self, *, requests: int, per: float, burst: int, tokens: int | None) -> None:
        self._requests = _Bucket(burst, per / requests)
        self._tokens = _Bucket(tokens, per / tokens) if tokens else _Bucket(0, 0.0)
        self._lock = threading.Lock()

    async def take(self, tokens: int) -> float:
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
