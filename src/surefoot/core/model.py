"""The Model protocol, and the values that cross it."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Protocol, TypeAlias

from surefoot.core.errors import ModelConnectionError, require
from surefoot.core.events import CallDelta, Intervention, ReasoningDelta, Retraction, TextDelta
from surefoot.core.messages import Message, ToolCall
from surefoot.core.options import is_number, require_count

FinishReason: TypeAlias = Literal["stop", "calls", "length", "filtered", "repetition"]
TOOL_CHOICE_MODES = ("auto", "none", "required")
PRICE_EXAMPLE = '{"input": 3, "output": 15}'
_RATES = ("input", "output", "cached", "cache_write")


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """Sampling settings; `None` leaves the provider's default.

    `tool_choice` is "auto", "none", "required" or a tool's name. `extra` goes into the request body as is.
    """

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | None = None
    seed: int | None = None
    reasoning_effort: str | None = None
    tool_choice: str | None = None
    parallel_tool_calls: bool | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.stop, str):
            object.__setattr__(self, "stop", (self.stop,))
        if self.max_tokens is not None:
            require_count("max_tokens", self.max_tokens)

    def merge(self, other: Settings | Mapping[str, Any] | None) -> Settings:
        """Return these settings, overridden by those that `other` sets."""
        if other is None:
            return self
        require(
            isinstance(other, Settings | Mapping),
            'settings takes a Settings or a dict, such as {"temperature": 0}.',
        )
        names = [item.name for item in fields(self)]
        given = {name: getattr(other, name) for name in names} if isinstance(other, Settings) else other
        for name in given:
            require(
                name in names,
                f"Unknown setting {name!r}. Use one of {', '.join(names[:-1])}, "
                f"or pass a provider's own field as extra={{{name!r}: ...}}.",
            )
        changes = {name: value for name, value in given.items() if value is not None}
        return replace(self, **{**changes, "extra": {**self.extra, **changes.get("extra", {})}})


class Relay(Protocol):
    """Lets the gateway carry what these values cannot hold between its client and an HTTP model.

    `api` names the model's wire protocol, and `encode` is the model's own encoder.
    """

    def speaks(self, api: str) -> bool: ...

    def headers(self, api: str) -> Mapping[str, str]: ...

    def body(self, api: str, request: Request, encode: Callable[[Request], bytes]) -> bytes: ...

    def observe(self, value: Any) -> None:
        """Sees each JSON value of the reply, before the deltas that it gives."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """One model call. `output_schema` constrains the reply's text, where the profile allows that.

    `hosted_search` lets the model use its provider's web search, where the profile has one.
    `relay` is not public: pass it on as it is, as `dataclasses.replace` does.
    """

    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    instructions: str = ""
    settings: Settings = field(default_factory=Settings)
    output_schema: Mapping[str, Any] | None = None
    hosted_search: bool = False
    relay: Relay | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """Tokens as the provider reported them. Input includes cached tokens; output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(**{name: getattr(self, name) + getattr(other, name) for name in self.__slots__})


@dataclass(frozen=True, slots=True, kw_only=True)
class Response:
    """A whole reply. `usage` is `None` when the provider reported none.

    `cost` is in US dollars, where the provider or the profile's `price` gives it.
    """

    message: Message
    finish_reason: FinishReason = "stop"
    usage: Usage | None = None
    model: str = ""
    interventions: tuple[Intervention, ...] = ()
    cost: float | None = None

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def calls(self) -> list[ToolCall]:
        return self.message.calls


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    """What a model is and can do. A model may refine its profile once it has met its server.

    `opens_reasoning` warns that the chat template opens a reasoning block, so that replies begin inside one.
    `coached` gives a small model help with tools, and "afresh" gives the kind that suits the smallest.
    `None` goes by the size that its server tells.
    `price` is in US dollars per million tokens: `input`, `output` and, where they differ from `input`,
    `cached` and `cache_write`. It wins over the provider's own figure and the list price.
    """

    provider: str = "custom"
    name: str = "model"
    native_tools: bool = True
    context_window: int | None = None
    constrained_decoding: bool = False
    hosted_search: bool = False
    opens_reasoning: bool = False
    coached: bool | Literal["afresh"] | None = None
    price: Mapping[str, float] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if self.context_window is not None:
            require_count("context_window", self.context_window)
        if self.price is not None:
            object.__setattr__(self, "price", _checked_price(self.price))


def _checked_price(price: Mapping[str, float]) -> dict[str, float]:
    form = f"price takes a dict of dollars per million tokens, such as {PRICE_EXAMPLE}."
    require(isinstance(price, Mapping), form)
    for name, rate in price.items():
        require(name in _RATES, f"price has the unknown key {name!r}. Use some of: {', '.join(_RATES)}.")
        require(
            is_number(rate) and rate >= 0,
            f"The {name} price must be a number of dollars per million tokens, 0 or more, not {rate!r}.",
        )
    for name in ("input", "output"):
        require(name in price, f"The {name} price is missing: {form}")
    return dict(price)


def cost_at(price: Mapping[str, float], usage: Usage) -> float:
    """What these tokens cost at a profile's `price`."""
    uncached = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
    millionths = (
        uncached * price["input"]
        + usage.cached_tokens * price.get("cached", price["input"])
        + usage.cache_write_tokens * price.get("cache_write", price["input"])
        + usage.output_tokens * price["output"]
    )
    return millionths / 1_000_000


ProfileOption: TypeAlias = Profile | Mapping[str, Any] | str | os.PathLike[str] | None
ModelEvent: TypeAlias = TextDelta | ReasoningDelta | CallDelta | Retraction | Intervention | Response


class Model(Protocol):
    """Anything that turns a request into deltas followed by one `Response`.

    A model may also have `async def load()`, for slow set-up that call timeouts should not cover.
    """

    @property
    def profile(self) -> Profile: ...

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]: ...


class ModelWrapper:
    """A base for a model around another model. Override `stream`; the profile shows through."""

    def __init__(self, model: Model | str) -> None:
        self.model = as_model("model", model) if isinstance(model, str) else model

    @property
    def profile(self) -> Profile:
        return self.model.profile

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        return self.model.stream(request)

    async def load(self) -> None:
        await load(self.model)


def as_model(option: str, model: Model | str) -> Model:
    """Wherever a model is taken, so is its "provider:name"."""
    if isinstance(model, str):
        from surefoot.models import resolve_model

        return resolve_model(model)
    require(
        hasattr(model, "stream") and hasattr(model, "profile") and not isinstance(model, type),
        f'{option} takes a string such as "openai:NAME", or an object with stream() and profile.',
    )
    return model


def priced(model: Model) -> Model:
    """The model, with its profile's `price` in the `cost` of its replies. Doing it twice does no harm."""
    price = getattr(getattr(model, "profile", None), "price", None)  # `complete` asks only for `stream`.
    return model if price is None or isinstance(model, _Priced) else _Priced(model)


class _Priced(ModelWrapper):
    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        price = self.profile.price
        async with aclosing(self.model.stream(request)) as events:
            async for event in events:
                if price is not None and _tells_of_substitute(event):
                    price = None  # That model has a price of its own.
                if price is not None and isinstance(event, Response):
                    usage = event.usage or Usage()
                    # Without counts, only a free model's cost is known.
                    if usage.total_tokens or not any(price.values()):
                        event = replace(event, cost=cost_at(price, usage))
                yield event


def _tells_of_substitute(event: ModelEvent) -> bool:
    if isinstance(event, Response):
        return any(map(_tells_of_substitute, event.interventions))
    return isinstance(event, Intervention) and event.kind == "fallback_model"


async def load(model: Model) -> None:
    """Let a model get ready, if it needs to. Its profile is settled afterwards."""
    if (prepare := getattr(model, "load", None)) is not None:
        await prepare()


async def complete(
    model: Model | str, request: Request, *, on_event: Callable[[ModelEvent], object] | None = None
) -> Response:
    """Run one model call to its end. The response lists the interventions that the stream announced."""
    model = as_model("complete()", model) if isinstance(model, str) else model
    interventions: list[Intervention] = []
    response: Response | None = None
    async with aclosing(priced(model).stream(request)) as events:
        async for event in events:
            if isinstance(event, Response):
                response = event
                continue
            if isinstance(event, Intervention):
                interventions.append(event)
            if on_event is not None:
                on_event(event)
    if response is None:
        raise ModelConnectionError(f"The stream of {model.profile.name} ended without a Response.")
    if interventions:
        return replace(response, interventions=(*response.interventions, *interventions))
    return response
