"""Rate limit: space calls out, by requests and by tokens, first come, first served."""

from __future__ import annotations

import asyncio
import threading
from collections import OrderedDict
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Literal

from surefoot.core.errors import PolicyError, require
from surefoot.core.messages import new_id
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Request
from surefoot.core.options import require_count, require_seconds
from surefoot.policies.backends import LocalPermits, Permits
from surefoot.policies.base import check_tools, require_sharing
from surefoot.policies.shared import SharedPermits
from surefoot.policies.tokens import Meter, approximate_token_count

PATIENCE = 5.0  # Seconds until a task whose loop is blocked or gone loses its place at the front.


class RateLimitExceeded(PolicyError):
    """The caller's own rate limit refused a call. `retry_after` is in seconds, or `None` for never."""

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RateLimit:
    """Allows `requests` calls, and optionally `tokens` tokens, every `per` seconds.

    Calls are spaced evenly, but after a pause `burst` of them may start at once. A call over the limit
    waits its turn, or with `mode="reject"` raises. All models that one limiter wraps share its limit.

    With `shared`, a "redis://" URL, so do all processes that give the same `key`. While that server is down,
    calls fail, or with `fail_open` each process keeps to the limit by itself.
    """

    def __init__(
        self,
        *,
        requests: int,
        per: float,
        burst: int = 1,
        tokens: int | None = None,
        mode: Literal["wait", "reject"] = "wait",
        shared: str | None = None,
        key: str | None = None,
        fail_open: bool = False,
    ) -> None:
        require_count("requests", requests)
        require_seconds("per", per)
        require_count("burst", burst)
        if tokens is not None:
            require_count("tokens", tokens)
        require(mode in ("wait", "reject"), f'mode must be "wait" or "reject", not {mode!r}.')
        require_sharing(shared, key, fail_open)
        self._tokens = tokens
        self._permits: Permits = (
            LocalPermits(requests=requests, per=per, burst=burst, tokens=tokens)
            if shared is None
            else SharedPermits(
                shared, key, requests=requests, per=per, burst=burst, tokens=tokens, fail_open=fail_open
            )
        )
        self._line = Line() if mode == "wait" else None

    def __call__(self, model: Model) -> Model:
        return _Limited(model, self)

    async def _admit(self, tokens: int) -> None:
        if self._tokens and tokens > self._tokens:
            raise RateLimitExceeded(
                f"The request has about {tokens:,} tokens, so it can never pass a rate limit of "
                f"{self._tokens:,}. Shorten it, or raise RateLimit(tokens=...)."
            )
        if self._line:
            await self._wait(self._line, tokens)
        elif seconds := await self._permits.take(tokens):
            raise RateLimitExceeded(
                f'The rate limit is reached. Try again in {seconds:.3g} s, or use RateLimit(mode="wait").',
                retry_after=seconds,
            )

    async def _wait(self, line: Line, tokens: int) -> None:
        ticket, has_place = new_id("call"), False

        async def attempt() -> float:
            nonlocal has_place
            seconds = await self._permits.take(tokens, ticket)
            has_place = seconds > 0
            return seconds

        try:
            await line.wait(attempt)
        finally:
            if has_place:
                self._permits.leave(ticket)


class _Limited(ModelWrapper):
    def __init__(self, model: Model, limit: RateLimit) -> None:
        super().__init__(model)
        self._limit = limit

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        # Calls that were let through while the model loads would all start together.
        await (check_tools(self.model, request) if request.tools else self.load())
        meter = Meter(request, approximate_token_count) if self._limit._tokens else None
        await self._limit._admit(meter.input if meter else 0)
        owed = 0
        try:
            async with aclosing(self.model.stream(request)) as events:
                async for event in events:
                    if meter:
                        owed += meter.feed(event)
                    yield event
        finally:
            if owed:
                await self._limit._permits.add(owed)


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
