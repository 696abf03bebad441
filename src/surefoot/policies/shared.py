"""The counts of budgets and rate limits in Redis or Valkey, for blocking code and for any event loop.

Rate-limit libraries take one cost at a time, for good. A shared rate limit needs requests and tokens taken
together, corrections afterwards, and a line.
"""

from __future__ import annotations

import asyncio
import functools
import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

from surefoot.core.errors import ConfigurationError, PolicyError, import_extra, require
from surefoot.policies.backends import LocalPermits

T = TypeVar("T")

TIMEOUT = 2.0
_REST = 1.0  # Seconds without another try, so that the calls in a queue do not each wait for a timeout.
_LONG_REST = 5.0  # For those who carry on without the server, and should seldom be held up by it.
_BAD_URL = (
    'shared takes a URL like "redis://:password@host:6379/0", or "rediss://…" for TLS, with only redis-py\'s '
    "options. In a password, write / as %2F, ? as %3F, # as %23 and a space as %20."
)

logger = logging.getLogger("surefoot.policies")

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

_RENEWAL = 1.0  # Seconds. A waiter asks again this often, and loses its place after three times as long.

# `requests` and `tokens` are what the buckets lack. `line` holds {ticket, tokens, expiry} for each waiter.
_PERMITS = """
local action, ticket = ARGV[1], ARGV[2]
local want_requests, want_tokens = tonumber(ARGV[3]), tonumber(ARGV[4])
local burst, request_gap = tonumber(ARGV[5]), tonumber(ARGV[6])
local size, token_gap, lease = tonumber(ARGV[7]), tonumber(ARGV[8]), tonumber(ARGV[9])
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local state = redis.call('HMGET', KEYS[1], 'time', 'requests', 'tokens', 'line')
local passed = math.max(0, now - (state[1] or now))
local requests = math.max(0, (state[2] or 0) - passed / request_gap)
local tokens = token_gap > 0 and math.max(0, (state[3] or 0) - passed / token_gap) or 0

local line, place, requests_ahead, tokens_ahead = {}, nil, 0, 0
for _, waiter in ipairs(cjson.decode(state[4] or '[]')) do
    if waiter[1] == ticket then
        place = #line + 1
    elseif waiter[3] > now then
        line[#line + 1] = waiter
        if not place then requests_ahead, tokens_ahead = requests_ahead + 1, tokens_ahead + waiter[2] end
    end
end

local wait = 0
if action == 'take' then
    wait = math.max(
        (requests + requests_ahead + want_requests - burst) * request_gap,
        (tokens + tokens_ahead + want_tokens - size) * token_gap
    )
end
if wait <= 1e-9 then
    wait, requests, tokens = 0, math.max(0, requests + want_requests), math.max(0, tokens + want_tokens)
elseif ticket ~= '' then
    table.insert(line, place or #line + 1, {ticket, want_tokens, now + lease})
end

local function exact(number) return string.format('%.17g', number) end
redis.call('HSET', KEYS[1], 'time', exact(now), 'requests', exact(requests), 'tokens', exact(tokens),
    'line', cjson.encode(line))
local until_full = math.max(requests * request_gap, tokens * token_gap)
redis.call('EXPIRE', KEYS[1], math.min(math.ceil(until_full + lease), 2e9))
return exact(wait)
"""


class Unavailable(PolicyError):
    """The server is down, or cannot serve for now."""


class Server:
    """The connection to one Redis or Valkey server."""

    def __init__(self, url: str) -> None:
        self._redis = redis = import_extra("redis", "redis")
        try:
            parts = urlsplit(url)
            # With a stray /, ? or #, part of a password would be taken for the host and repeated in errors.
            if not parts.hostname or "@" in parts.query or not re.fullmatch(r"/?\d*", parts.path):
                raise ValueError
            # Nothing is retried, as a command whose answer was lost may have been counted.
            self._client = redis.Redis.from_url(
                url, protocol=2, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT, socket_keepalive=True
            )
            pool = self._client.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # Checks the options, without connecting.
        except (TypeError, ValueError, redis.RedisError):
            raise ConfigurationError(_BAD_URL) from None
        self._where = parts.netloc.rpartition("@")[2]
        self._script = functools.cache(self._client.register_script)
        self._workers: dict[int, ThreadPoolExecutor] = {}  # By process id, for forks.
        self._failure = -math.inf, ""
        self._has_warned = False

    def submit(self, job: Callable[[], T]) -> Future[T]:
        if (workers := self._workers.get(os.getpid())) is None:
            workers = self._workers.setdefault(os.getpid(), ThreadPoolExecutor(8, "surefoot-limits"))
        return workers.submit(job)

    def run(self, script: str, key: bytes, *values: float | str, is_optional: bool = False) -> Any:
        """Run a Lua script, which is atomic. Blocks. `is_optional` says that the caller can do without."""
        errors = self._redis.exceptions
        failed, cause = self._failure
        if time.monotonic() - failed > (_LONG_REST if is_optional else _REST):
            try:
                result = self._script(script)([key], values)
            except (errors.AuthenticationError, errors.NoPermissionError) as error:
                raise PolicyError(
                    f"The server for shared limits at {self._where} refused the login ({_cause(error)}). "
                    "Check the user and the password in the URL, and that the user may run scripts."
                ) from None
            except (errors.RedisError, OSError, UnicodeError) as error:
                cause = _cause(error)
                self._failure = time.monotonic(), cause
            else:
                self._failure, self._has_warned = (-math.inf, ""), False
                return result
        problem = f"Cannot use the server for shared limits at {self._where} ({cause})."
        if is_optional and not self._has_warned:
            self._has_warned = True
            logger.warning("%s Until it is back, this process counts by itself.", problem)
        raise Unavailable(
            f"{problem} Check the URL, and that it is running. To carry on without it, pass fail_open=True."
        )


_server = functools.lru_cache(maxsize=32)(Server)  # A budget for each customer must not mean a pool for each.


def locate(kind: str, shared: str, key: str | None) -> tuple[Server, bytes]:
    """The server, and the key there, of one limit."""
    require(isinstance(shared, str) and re.fullmatch(r"(?i)(redis|valkey)s?://[^\s#]+", shared), _BAD_URL)
    require(
        isinstance(key, str) and key,
        'A shared limit needs a name, such as key="openai". All processes that give that key share it.',
    )
    scheme, _, rest = shared.partition(":")
    url = f"{scheme.lower().replace('valkey', 'redis')}:{rest}"
    return _server(url), f"surefoot:{kind}:{key}".encode(errors="surrogatepass")


def _cause(error: Exception) -> str:
    # A server that does not know a command quotes its arguments, which for AUTH are the password.
    return re.split(r"\n|, with args", str(error))[0].rstrip(". ") or type(error).__name__


class SharedLedger:
    """A budget's count. With less than `near` left each chunk is sent, so all streams stop at the limit."""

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


class SharedPermits:
    """A rate limit's counts."""

    def __init__(
        self,
        shared: str,
        key: str | None,
        *,
        requests: int,
        per: float,
        burst: int,
        tokens: int | None,
        fail_open: bool,
    ) -> None:
        self._server, self._key = locate("rate", shared, key)
        self._shape = burst, per / requests, tokens or 0, per / tokens if tokens else 0, 3 * _RENEWAL
        self._fail_open = fail_open
        self._alone = LocalPermits(requests=requests, per=per, burst=burst, tokens=tokens)
        self._is_alone = False

    async def take(self, tokens: int, ticket: str = "") -> float:
        job = self._server.submit(partial(self._run, "take", ticket, 1, tokens))
        try:
            seconds = await asyncio.wrap_future(job)
        except asyncio.CancelledError:
            job.add_done_callback(partial(self._undo, ticket, tokens))
            raise
        except Unavailable:
            if not self._fail_open:
                raise
            self._is_alone = True
            seconds = await self._alone.take(tokens)
        else:
            self._is_alone = False
        return min(seconds, _RENEWAL) if ticket else seconds

    async def add(self, tokens: int) -> None:
        if self._is_alone:
            await self._alone.add(tokens)
        else:
            await asyncio.shield(asyncio.wrap_future(self._adjust("", 0, tokens)))

    def leave(self, ticket: str) -> None:
        with suppress(RuntimeError):  # The interpreter is exiting, and the place will lapse.
            self._adjust(ticket, 0, 0)

    def _undo(self, ticket: str, tokens: int, job: Future[float]) -> None:
        """Give back the permit, or the place, that a caller got after it was cancelled."""
        if not job.cancelled() and not job.exception():
            taken = 0 if job.result() else 1
            with suppress(RuntimeError):
                self._adjust(ticket, -taken, -taken * tokens)

    def _adjust(self, ticket: str, requests: int, tokens: int) -> Future[None]:
        def job() -> None:
            with suppress(PolicyError):  # This must not cost a reply that is paid for.
                self._run("adjust", ticket, requests, tokens)

        return self._server.submit(job)

    def _run(self, *values: float | str) -> float:
        return float(
            self._server.run(_PERMITS, self._key, *values, *self._shape, is_optional=self._fail_open)
        )
