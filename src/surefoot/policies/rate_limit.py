"""Rate limit: space calls out, by requests and by tokens."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Literal

from surefoot.core.errors import PolicyError, require
from surefoot.core.messages import new_id
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Request
from surefoot.core.options import require_count, require_seconds
from surefoot.policies.backends import LocalPermits, Permits
from surefoot.policies.base import check_tools, require_sharing
from surefoot.policies.line import Line
from surefoot.policies.shared_permits import SharedPermits
from surefoot.policies.tokens import Meter, approximate_token_count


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
