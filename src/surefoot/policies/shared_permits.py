"""A rate limit's counts in Redis or Valkey.

Rate-limit libraries take one cost at a time, for good. This needs requests and tokens taken together,
corrections afterwards, and a line.
"""

from __future__ import annotations

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from surefoot.core.errors import PolicyError
from surefoot.policies.backends import LocalPermits
from surefoot.policies.redis_server import Unavailable, locate

_RENEWAL = 1.0  # Seconds. A waiter asks again this often, and loses its place after three times as long.

# `requests` and `tokens` are what the buckets lack. `line` holds {ticket, tokens, expiry} for each waiter.
_SCRIPT = """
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


class SharedPermits:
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
        return float(self._server.run(_SCRIPT, self._key, *values, *self._shape, is_optional=self._fail_open))
