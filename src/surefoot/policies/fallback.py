"""Fallback: turn to other models when one fails."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Callable, Hashable, Sequence
from contextlib import aclosing, suppress

from surefoot.core import errors
from surefoot.core.errors import ToolCallingUnsupported, require
from surefoot.core.events import Intervention
from surefoot.core.model import (
    Model,
    ModelEvent,
    ModelWrapper,
    Profile,
    Request,
    Response,
    as_model,
    load,
    priced,
)
from surefoot.core.options import require_count, require_seconds
from surefoot.policies.base import (
    Policy,
    cancel_requests,
    check_tools,
    describe,
    is_data,
    no_response,
    wrap,
)


class Fallback:
    """Tries `models` in order when the wrapped model fails.

    A model that fails `max_failures` calls in a row is skipped for `rest` seconds.
    `should_fall_back(error)` replaces the choice of errors.
    """

    def __init__(
        self,
        *models: Model | str,
        max_failures: int = 3,
        rest: float = 30.0,
        should_fall_back: Callable[[Exception], bool] | None = None,
    ) -> None:
        require(models, "Fallback needs a model to fall back to, as in Fallback(second, third).")
        require_count("max_failures", max_failures)
        require_seconds("rest", rest)
        require(
            should_fall_back is None or callable(should_fall_back),
            "should_fall_back takes a function from the error to True or False.",
        )
        self._models = [as_model("Fallback(second, third)", model) for model in models]
        self._should_fall_back = should_fall_back or _another_may_do
        self._health = _Health(max_failures, rest)

    def __call__(self, model: Model) -> Model:
        return chain(self, model, ())


def chain(fallback: Fallback, model: Model, policies: Sequence[Policy]) -> Model:
    """`fallback(model)`, with `policies` around each of the other models."""
    return _Chain(priced(model), [wrap(other, *policies) for other in fallback._models], fallback)


def profiles_of(model: Model) -> list[Profile]:
    """The profile of each model that may answer a call to this one."""
    inner = model
    while isinstance(inner, ModelWrapper):
        if isinstance(inner, _Chain):
            return [profile for _, member in inner._models for profile in profiles_of(member)]
        inner = inner.model
    return [model.profile]


class _Health:
    """Failures in a row, and rests. After its rest, a model's next failure starts another."""

    def __init__(self, max_failures: int, rest: float) -> None:
        self._max_failures, self._rest = max_failures, rest
        self._failures: dict[Hashable, tuple[int, float]] = {}
        self._lock = threading.Lock()

    def is_resting(self, key: Hashable) -> bool:
        count, when = self._failures.get(key, (0, 0.0))
        return count >= self._max_failures and _now() < when + self._rest

    def failed(self, key: Hashable, *, rest_now: bool) -> None:
        with self._lock:
            count = self._failures.get(key, (0, 0.0))[0] + 1
            self._failures[key] = self._max_failures if rest_now else count, _now()

    def answered(self, key: Hashable) -> None:
        with self._lock:
            self._failures.pop(key, None)


class _Chain(ModelWrapper):
    def __init__(self, model: Model, others: Sequence[Model], policy: Fallback) -> None:
        super().__init__(model)
        # One policy may wrap several models, and wrap each many times, so the first goes by its name.
        name = (model.profile.provider, model.profile.name)
        self._models: list[tuple[Hashable, Model]] = [(name, model), *enumerate(others)]
        self._health = policy._health
        self._should_fall_back = policy._should_fall_back

    @property
    def profile(self) -> Profile:
        """That of the model which the next call goes to first."""
        return self._candidates()[0][1].profile

    async def load(self) -> None:
        with suppress(Exception):  # The call meets the same error, and can fall back.
            await load(self._candidates()[0][1])

    def _candidates(self) -> list[tuple[Hashable, Model]]:
        return [item for item in self._models if not self._health.is_resting(item[0])] or self._models

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        cancels = cancel_requests()
        failures: list[tuple[Hashable, Model, Exception]] = []
        for key, model in self._candidates():
            if model is not self.model:
                yield Intervention("fallback_model", f"trying {model.profile.name}: {self._why(failures)}")
            has_begun = has_ended = False
            try:
                await check_tools(model, request)
                async with aclosing(model.stream(request)) as events:
                    async for event in events:
                        has_begun = has_begun or is_data(event)
                        if isinstance(event, Response):
                            has_ended = True
                            self._health.answered(key)
                        yield event
                if has_ended:
                    return
                raise no_response(model)
            except Exception as error:
                if cancel_requests() > cancels or not self._goes_on(key, error, has_begun, bool(failures)):
                    raise
                failures.append((key, model, error))
        raise self._last_error(failures)

    def _goes_on(self, key: Hashable, error: Exception, has_begun: bool, is_substitute: bool) -> bool:
        """Note a failure, and say whether this call moves to the next model."""
        if isinstance(error, ToolCallingUnsupported):
            return is_substitute and not has_begun  # For the first, the caller can prompt for calls instead.
        if not self._should_fall_back(error):
            return False
        # One caller's bad request says nothing of the model's health. An unknown model does.
        if not isinstance(error, errors.BadRequestError) or error.status == 404:
            is_lasting = isinstance(error, errors.AuthenticationError | errors.NoCreditError)
            self._health.failed(key, rest_now=has_begun or is_lasting)
        if has_begun and not all(self._health.is_resting(other) for other, _ in self._models):
            vars(error)["interrupted"] = True  # The redo goes to the next model.
        return not has_begun

    def _why(self, failures: Sequence[tuple[Hashable, Model, Exception]]) -> str:
        if not failures:
            return f"{self.model.profile.name} is resting after failures"
        _, model, error = failures[-1]
        return f"{model.profile.name} failed: {describe(error)}"

    def _last_error(self, failures: Sequence[tuple[Hashable, Model, Exception]]) -> Exception:
        """The error to raise. If a model only lacked tools, the call can come back to it with a prompt."""
        no_tools = [error for _, _, error in failures if isinstance(error, ToolCallingUnsupported)]
        raised = no_tools[0] if no_tools else failures[-1][2]
        for key, model, error in failures:
            if error is not raised:
                raised.add_note(f"{model.profile.name} failed too: {describe(error)}")
            if no_tools and error not in no_tools:
                self._health.failed(key, rest_now=True)
        return raised


def _another_may_do(error: Exception) -> bool:
    # A request that is too long is better shortened than sent elsewhere.
    return not isinstance(error, errors.PolicyError | errors.ContextLengthError)


def _now() -> float:
    loop = asyncio._get_running_loop()
    return loop.time() if loop else time.monotonic()
