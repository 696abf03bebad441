"""A budget's count in Redis or Valkey."""

from __future__ import annotations

import asyncio
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from surefoot.core.errors import PolicyError
from surefoot.policies.redis_server import Unavailable, locate

# Output is sent after this many seconds, or once it is this share of what remains.
_INTERVAL, _SHARE = 0.5, 1 / 64
_PAUSE = 5.0  # Seconds in which a stream is not held up again by a server that failed.

# Adds what is owed, and then the units if they stay within the limit.
_CHARGE = """
local before, owed, units = tonumber(redis.call('GET', KEYS[1]) or 0), tonumber(ARGV[1]), tonumber(ARGV[2])
local used = math.max(0, before + owed)
local fits = used + units <= tonumber(ARGV[3])
if fits then used = used + units end
if used ~= before then redis.call('SET', KEYS[1], string.format('%.0f', used), 'KEEPTTL') end
return {fits and 1 or 0, used}
"""
_RESET = "return redis.call('DEL', KEYS[1])"


class SharedLedger:
    """With less than `near` left, each chunk is sent, so that every stream stops at the limit."""

    def __init__(
        self, kind: str, shared: str, key: str | None, *, limit: int, near: int, fail_open: bool
    ) -> None:
        self.identity = self._server, self._key = locate(kind, shared, key)
        self._limit, self._near, self._fail_open = limit, near, fail_open
        self._lock = threading.Lock()
        self._seen = 0  # The server's last count, and what is on its way there.
        self._owed = 0  # Spent here, and not sent yet.
        self._sent = 0.0
        self._has_failed = False

    @property
    def known(self) -> int:
        return max(0, self._seen + self._owed)

    def read(self) -> int:
        return self._charge(0)[1]

    async def take(self, units: int) -> tuple[bool, int]:
        job = self._server.submit(lambda: self._charge(units))
        try:
            return await asyncio.wrap_future(job)
        except asyncio.CancelledError:
            job.add_done_callback(partial(self._undo, units))
            raise

    async def add(self, units: int, *, is_last: bool = False) -> int:
        with self._lock:
            age, left = time.monotonic() - self._sent, self._limit - self._seen
            is_much = left < self._near or self._owed + units >= left * _SHARE
            is_due = age > _PAUSE if self._has_failed else is_much or age > _INTERVAL
            if not (is_due or is_last):
                self._owed += units
                return self.known
        return await self._send(units)

    async def flush(self) -> None:
        if self._owed:
            await self._send(0)

    def reset(self) -> None:
        self._server.run(_RESET, self._key)
        with self._lock:
            self._seen = self._owed = 0

    async def _send(self, spent: int) -> int:
        return await asyncio.shield(asyncio.wrap_future(self._server.submit(lambda: self._pay(spent))))

    def _pay(self, spent: int) -> int:
        try:
            return self._charge(0, spent)[1]
        except PolicyError:  # A call that was let through may finish. Its charge stays owed.
            return self.known

    def _undo(self, units: int, job: Future[tuple[bool, int]]) -> None:
        """Give back the charge for a call that was cancelled before it could start."""
        if not job.cancelled() and not job.exception() and job.result()[0]:
            with suppress(RuntimeError):  # The interpreter is exiting.
                self._server.submit(lambda: self._pay(-units))

    def _charge(self, units: int, spent: int = 0) -> tuple[bool, int]:
        """A caller brings what it `spent` itself, so that the count it gets is sure to include that."""
        with self._lock:
            owed, self._owed = self._owed + spent, 0
            self._seen += owed
            self._sent = time.monotonic()
        try:
            fits, used = self._server.run(
                _CHARGE, self._key, owed, units, self._limit, is_optional=self._fail_open
            )
        except PolicyError as error:
            with self._lock:
                # If only the answer was lost, this counts twice. So a refund is never sent again.
                self._seen -= max(0, owed)
                self._owed += max(0, owed)
                self._has_failed = True
                if not (self._fail_open and isinstance(error, Unavailable)):
                    raise
                if fits := self.known + units <= self._limit:
                    self._owed += units
                return fits, self.known
        with self._lock:
            self._seen, self._has_failed = used, False
            return bool(fits), self.known
