"""What a policy is, how policies stack, and the checks that they share."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable
from typing import TypeAlias

from surefoot.core.errors import ModelConnectionError, SurefootError, ToolCallingUnsupported, require
from surefoot.core.events import Intervention, ReasoningDelta, TextDelta
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Request, as_model, load, priced
from surefoot.core.options import require_flag

Policy: TypeAlias = Callable[[Model], Model]


def wrap(model: Model | str, *policies: Policy) -> Model:
    """Put policies around a model, the first outermost. Any function from Model to Model is a policy."""
    model = priced(as_model("wrap()", model))
    for policy in reversed(policies):
        require(
            callable(policy) and not (isinstance(policy, type) and not hasattr(policy, "stream")),
            f"{policy!r} is not a policy. Pass an instance such as Retry() or TokenBudgetPolicy(budget), "
            "or a function from Model to Model.",
        )
        outer = policy(model)
        require(hasattr(outer, "stream"), f"The policy {policy!r} must return a model, not {outer!r}.")
        model = outer if hasattr(outer, "profile") else _WithProfile(model, outer)
    return model


class _WithProfile(ModelWrapper):
    """Lends the inner model's profile to a wrapper that has only `stream`."""

    def __init__(self, model: Model, outer: Model) -> None:
        super().__init__(model)
        self._outer = outer

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        return self._outer.stream(request)


def require_sharing(shared: str | None, key: str | None, fail_open: bool) -> None:
    require_flag("fail_open", fail_open)
    require(
        shared is not None or (key is None and not fail_open),
        'key and fail_open are for a limit that processes share. Give shared="redis://..." too.',
    )


async def check_tools(model: Model, request: Request) -> None:
    """Refuse tools that the model cannot take, before the call costs anything."""
    if request.tools:
        await load(model)
        if not model.profile.native_tools:
            raise ToolCallingUnsupported(
                f"{model.profile.name} has no native tool calling. An Agent prompts for calls instead."
            )


def is_data(event: ModelEvent) -> bool:
    """Whether an event is part of the reply. An empty delta is a keep-alive."""
    if isinstance(event, (TextDelta, ReasoningDelta)):
        return bool(event.text)
    return not isinstance(event, Intervention)


def no_response(model: Model) -> ModelConnectionError:
    return ModelConnectionError(f"The stream of {model.profile.name} ended without a Response.")


def cancel_requests() -> int:
    """A rise in this count shows a cancellation, even one that a model turned into an error of its own."""
    task = asyncio.current_task()
    return task.cancelling() if task else 0


def describe(error: Exception) -> str:
    """Surefoot's own errors are free of keys. The text of any other may not be, and this gets stored."""
    return str(error) if isinstance(error, SurefootError) else type(error).__name__
