"""Retry: ask again after a failure that may pass."""

from __future__ import annotations

import asyncio
import random
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass

from surefoot.core.errors import ConfigurationError, ModelError, PolicyError, require
from surefoot.core.events import Intervention
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Request, Response
from surefoot.core.options import is_number, require_count, require_seconds
from surefoot.policies.base import cancel_requests, check_tools, describe, is_data, no_response

_random = random.SystemRandom()  # Leaves the user's seeded generator alone, and differs after a fork.


@dataclass(frozen=True, slots=True, kw_only=True)
class Retry:
    """Tries a failed call again, unless the error is known to be permanent or part of the reply went out.

    A server's `Retry-After` replaces the backoff. If it asks for more than `max_retry_after` seconds,
    the error is raised at once. `should_retry(error)` replaces the choice of errors.
    """

    max_attempts: int = 4
    initial_backoff: float = 0.5
    max_backoff: float = 30.0
    multiplier: float = 2.0
    jitter: float = 0.2
    max_retry_after: float = 120.0
    should_retry: Callable[[Exception], bool] | None = None

    def __post_init__(self) -> None:
        require_count("max_attempts", self.max_attempts)
        for name in ("initial_backoff", "max_backoff", "max_retry_after"):
            require_seconds(name, getattr(self, name), zero=True)
        require(is_number(self.multiplier) and self.multiplier >= 1, "multiplier must be 1 or more.")
        require(is_number(self.jitter) and 0 <= self.jitter <= 1, "jitter must be from 0 (none) to 1.")
        require(
            self.should_retry is None or callable(self.should_retry),
            "should_retry takes a function from the error to True or False.",
        )

    def __call__(self, model: Model) -> Model:
        return _Retrying(model, self)


class _Retrying(ModelWrapper):
    def __init__(self, model: Model, policy: Retry) -> None:
        super().__init__(model)
        self._policy = policy

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        policy, cancels = self._policy, cancel_requests()
        backoff = min(policy.initial_backoff, policy.max_backoff)
        if not self.profile.native_tools:
            await check_tools(self.model, request)
        for attempt in range(1, policy.max_attempts + 1):
            has_begun = has_ended = False
            try:
                async with aclosing(self.model.stream(request)) as events:
                    async for event in events:
                        has_begun = has_begun or is_data(event)
                        has_ended = has_ended or isinstance(event, Response)
                        yield event
                if has_ended:
                    return
                raise no_response(self.model)
            except Exception as error:
                if attempt == policy.max_attempts or cancel_requests() > cancels:
                    raise
                if (delay := self._delay(error, backoff)) is None:
                    raise
                if has_begun:
                    vars(error)["interrupted"] = True
                    raise
                detail = f"attempt {attempt + 1} of {policy.max_attempts} in {delay:.1f} s: {describe(error)}"
            yield Intervention("retry", detail)
            await asyncio.sleep(delay)
            backoff = min(backoff * policy.multiplier, policy.max_backoff)

    def _delay(self, error: Exception, backoff: float) -> float | None:
        """Seconds until the next attempt, or `None` if there should be none."""
        policy = self._policy
        if not (policy.should_retry or _may_pass)(error):
            return None
        told = getattr(error, "retry_after", None)
        if not is_number(told):
            return min(backoff * (1 + _random.uniform(-policy.jitter, policy.jitter)), policy.max_backoff)
        if told > policy.max_retry_after:
            error.add_note(f"Not retried: a wait of {told:g} s is past max_retry_after. Raise that to wait.")
            return None
        return max(0.0, told) * (1 + _random.uniform(0, policy.jitter))


def _may_pass(error: Exception) -> bool:
    if isinstance(error, ModelError):
        return error.retryable
    return not isinstance(error, PolicyError | ConfigurationError | AssertionError)
