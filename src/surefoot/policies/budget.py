"""Budgets: caps on what model calls may spend, in tokens or in dollars."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Hashable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias, TypeVar, cast

from surefoot.core.errors import ModelError, PolicyError, ToolCallingUnsupported, require
from surefoot.core.model import (
    PRICE_EXAMPLE,
    Model,
    ModelEvent,
    ModelWrapper,
    Profile,
    Request,
    Response,
    Usage,
)
from surefoot.core.money import cost_of_reply, dollars, quote
from surefoot.core.options import is_number, require_count
from surefoot.policies.backends import Ledger, LocalLedger
from surefoot.policies.base import check_tools, require_sharing
from surefoot.policies.fallback import profiles_of
from surefoot.policies.tokens import Estimator, Meter, approximate_token_count

Phase: TypeAlias = Literal["input", "output"]
B = TypeVar("B", bound="_Budget")

PRICE_OPTION = f'profile={{"price": {PRICE_EXAMPLE}}}'
_PER_DOLLAR = 10**9  # Ledgers count in whole units, so that no sum drifts.

# The budgets that policies further out already charge for the call under way.
_charging: ContextVar[tuple[Hashable, ...]] = ContextVar("surefoot_charging", default=())


class TokenBudgetExceeded(PolicyError):
    """A call's input did not fit the budget, or its output overran it.

    `requested` is the charge that was refused, or that overran. In the output phase `response` keeps
    what was paid for: the whole reply, or its text so far.
    """

    def __init__(
        self,
        *,
        phase: Phase,
        max: int,
        used: int,
        requested: int,
        response: Response | None = None,
    ) -> None:
        cause = f"the request needs about {requested:,} more" if phase == "input" else "the reply overran it"
        super().__init__(
            f"The token budget is spent: {used:,} of {max:,} used, and {cause}. Raise it or reset it."
        )
        self.phase = phase
        self.max = max
        self.used = used
        self.requested = requested
        self.response = response


class CostBudgetExceeded(PolicyError):
    """As `TokenBudgetExceeded`, with `max`, `used` and `requested` in US dollars."""

    def __init__(
        self, *, phase: Phase, max: float, used: float, requested: float, response: Response | None = None
    ) -> None:
        needs = f"the request needs about {dollars(requested)} more"
        cause = needs if phase == "input" else "the reply overran it"
        super().__init__(
            f"The cost budget is spent: {dollars(used)} of {dollars(max)} used, and {cause}. "
            "Raise or reset the budget."
        )
        self.phase = phase
        self.max = max
        self.used = used
        self.requested = requested
        self.response = response


class _Budget(ABC):
    """A ledger with a limit. A subclass says how a call is measured, and what its unit is."""

    _current: ClassVar[ContextVar[_Budget | None]]  # The budget of this kind that overrides a policy's own.
    _kind: ClassVar[str]  # Part of a shared budget's key.
    _near: ClassVar[int]

    def __init__(
        self, limit: int, estimator: Estimator, shared: str | None, key: str | None, fail_open: bool
    ) -> None:
        require(
            callable(estimator) and isinstance(estimator, Hashable),
            "estimator takes a function from text to its number of tokens.",
        )
        require_sharing(shared, key, fail_open)
        self._limit = limit
        self._estimator = estimator
        self._ledger: Ledger
        if shared is None:
            self._ledger = LocalLedger(limit)
        else:
            from surefoot.policies.shared import SharedLedger  # Most runs share nothing, and start sooner.

            self._ledger = SharedLedger(
                self._kind, shared, key, limit=limit, near=self._near, fail_open=fail_open
            )

    def reset(self) -> None:
        self._ledger.reset()

    @abstractmethod
    def _meter(self, model: Model, request: Request) -> Meter | _CostMeter: ...

    @abstractmethod
    def _exceeded(
        self, phase: Phase, used: int, requested: int, response: Response | None
    ) -> PolicyError: ...


class TokenBudget(_Budget):
    """`max` tokens, input and output together, for any number of calls, models and threads.

    `estimator(text)` gives the charge until the provider reports its usage. With `shared`, a "redis://" URL,
    all processes that give the same `key` spend one budget. While that server is down, calls fail, or with
    `fail_open` go on from the last known count.
    """

    _current = ContextVar("surefoot_token_budget", default=None)
    _kind = "budget"
    _near = 10_000

    def __init__(
        self,
        max: int,
        *,
        estimator: Estimator = approximate_token_count,
        shared: str | None = None,
        key: str | None = None,
        fail_open: bool = False,
    ) -> None:
        require_count("max", max, least=0)
        super().__init__(max, estimator, shared, key, fail_open)

    def __repr__(self) -> str:
        return f"<TokenBudget {self._ledger.known} of {self.max} used>"

    @property
    def max(self) -> int:
        return self._limit

    @property
    def used(self) -> int:
        """For a shared budget, this asks the server, and blocks until it answers."""
        return self._ledger.read()

    @property
    def remaining(self) -> int:
        return max(0, self.max - self.used)

    def _meter(self, model: Model, request: Request) -> Meter:
        return Meter(request, self._estimator)

    def _exceeded(self, phase: Phase, used: int, requested: int, response: Response | None) -> PolicyError:
        return TokenBudgetExceeded(
            phase=phase, max=self.max, used=used, requested=requested, response=response
        )


class CostBudget(_Budget):
    """`max` US dollars, for any number of calls, models and threads. It is a policy: `policies=[budget]`.

    It refuses a model whose price is not known. The options are those of `TokenBudget`.
    """

    _current = ContextVar("surefoot_cost_budget", default=None)
    _kind = "cost"
    _near = _PER_DOLLAR // 4

    def __init__(
        self,
        max: float,
        *,
        estimator: Estimator = approximate_token_count,
        shared: str | None = None,
        key: str | None = None,
        fail_open: bool = False,
    ) -> None:
        require(is_number(max) and max >= 0, f"max must be a number of US dollars, 0 or more, not {max!r}.")
        super().__init__(_units(max), estimator, shared, key, fail_open)

    def __repr__(self) -> str:
        return f"<CostBudget {dollars(self._ledger.known / _PER_DOLLAR)} of {dollars(self.max)} used>"

    def __call__(self, model: Model) -> Model:
        problem = _missing_price(model)
        require(not problem, problem)
        return _Budgeted(model, CostBudget, self)

    @property
    def max(self) -> float:
        return self._limit / _PER_DOLLAR

    @property
    def used(self) -> float:
        """For a shared budget, this asks the server, and blocks until it answers."""
        return self._ledger.read() / _PER_DOLLAR

    @property
    def remaining(self) -> float:
        return max(0, self._limit - self._ledger.read()) / _PER_DOLLAR

    def _meter(self, model: Model, request: Request) -> _CostMeter:
        if problem := _missing_price(model):  # A sub-agent's model meets its caller's budget only now.
            raise PolicyError(problem)
        return _CostMeter(Meter(request, self._estimator), model.profile)

    def _exceeded(self, phase: Phase, used: int, requested: int, response: Response | None) -> PolicyError:
        return CostBudgetExceeded(
            phase=phase,
            max=self.max,
            used=used / _PER_DOLLAR,
            requested=requested / _PER_DOLLAR,
            response=response,
        )


def _units(cost: float) -> int:
    return round(cost * _PER_DOLLAR)


def _missing_price(model: Model) -> str:
    """Why a cost budget cannot count this model's calls, if it cannot."""
    for profile in profiles_of(model):
        if quote(profile, Usage(input_tokens=1)) is None:
            return (
                f"No price is known for {profile.name}, so the cost budget cannot count its calls. Give its "
                f"dollars per million tokens, as in {PRICE_OPTION}, or zeros if it is free."
            )
    return ""


class _CostMeter:
    """The cost of one call so far, in a ledger's units: estimates at first, then what the reply costs."""

    def __init__(self, tokens: Meter, profile: Profile) -> None:
        self._tokens, self._profile = tokens, profile
        self._charged = self.input = self._quote(Usage(input_tokens=tokens.input))
        # Looked up once, as a look-up for each chunk would be slow. The rate may depend on the input's size.
        with_output = self._quote(Usage(input_tokens=tokens.input, output_tokens=1000))
        self._output_rate = (with_output - self.input) / 1000

    @property
    def response(self) -> Response:
        return self._tokens.response

    def feed(self, event: ModelEvent) -> int:
        """The units that this event adds. A response may correct the estimates downwards."""
        before, tokens = self._charged, self._tokens.feed(event)
        if not isinstance(event, Response):
            self._charged += round(tokens * self._output_rate)
        elif (cost := cost_of_reply(event, self._profile)) is not None:
            self._charged = _units(cost)
        else:  # The server reported no usage, or a name that is not listed.
            self._charged = self._quote(self._tokens.usage)
        return self._charged - before

    def is_free(self, error: Exception) -> bool:
        """Nobody bills a call that was refused. One that timed out or broke off may have been worked on."""
        is_refusal = isinstance(error, ModelError) and error.status is not None
        is_refusal = is_refusal or isinstance(error, PolicyError | ToolCallingUnsupported)
        is_overrun = getattr(error, "phase", None) == "output"
        return is_refusal and not is_overrun and not self._tokens.usage.output_tokens

    def _quote(self, usage: Usage) -> int:
        return _units(quote(self._profile, usage) or 0.0)


@contextmanager
def using(budget: B) -> Iterator[B]:
    token = budget._current.set(budget)
    try:
        yield budget
    finally:
        budget._current.reset(token)


@contextmanager
def use_token_budget(budget: TokenBudget) -> Iterator[TokenBudget]:
    """Charge the calls in this block, and in tasks that it starts, to `budget` instead of a policy's own."""
    require(isinstance(budget, TokenBudget), "use_token_budget takes a budget, such as TokenBudget(50_000).")
    with using(budget):
        yield budget


def current_token_budget() -> TokenBudget | None:
    """The budget of the innermost `use_token_budget` block."""
    return cast(TokenBudget | None, TokenBudget._current.get())


@dataclass(frozen=True, slots=True)
class TokenBudgetPolicy:
    """Charges calls to the current context's budget, or else to `budget`. With neither, calls pass."""

    budget: TokenBudget | None = None

    def __post_init__(self) -> None:
        require(
            isinstance(self.budget, TokenBudget | None),
            "TokenBudgetPolicy takes a budget, as in TokenBudgetPolicy(TokenBudget(50_000)).",
        )

    def __call__(self, model: Model) -> Model:
        return _Budgeted(model, TokenBudget, self.budget)


def callers_cost_budget(model: Model) -> Model:
    """A policy that charges calls to the cost budget of the agent in whose tool they are made, if any."""
    return _Budgeted(model, CostBudget, None)


def budgets_of(model: Model) -> list[_Budget]:
    """Of each kind, the budget of the outermost policy around this model that has one."""
    found: dict[type[_Budget], _Budget] = {}
    while isinstance(model, ModelWrapper):
        if isinstance(model, _Budgeted) and model.budget:
            found.setdefault(model.kind, model.budget)
        model = model.model
    return list(found.values())


class _Budgeted(ModelWrapper):
    def __init__(self, model: Model, kind: type[_Budget], budget: _Budget | None) -> None:
        super().__init__(model)
        self.kind, self.budget = kind, budget

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        budget = self.kind._current.get() or self.budget
        if budget is None or budget._ledger.identity in _charging.get():
            return self.model.stream(request)
        return self._charged(request, budget)

    async def _charged(self, request: Request, budget: _Budget) -> AsyncGenerator[ModelEvent, None]:
        await check_tools(self.model, request)
        ledger, limit, meter = budget._ledger, budget._limit, budget._meter(self.model, request)
        fits, used = await ledger.take(meter.input)
        if not fits:
            raise budget._exceeded("input", used, meter.input, None)
        try:
            async with aclosing(self._marked(request, budget)) as events:
                async for event in events:
                    units, is_last = meter.feed(event), isinstance(event, Response)
                    if (units or is_last) and (used := await ledger.add(units, is_last=is_last)) > limit:
                        raise budget._exceeded("output", used, max(0, units), meter.response)
                    yield event
        except Exception as error:
            if meter.is_free(error):
                await ledger.add(-meter.input)
            raise
        finally:
            await ledger.flush()

    async def _marked(self, request: Request, budget: _Budget) -> AsyncGenerator[ModelEvent, None]:
        """The inner stream. The mark is lifted at each yield, as the caller's own calls must be charged."""
        charging, events = (*_charging.get(), budget._ledger.identity), None
        try:
            while True:
                token = _charging.set(charging)
                try:
                    events = events or self.model.stream(request)
                    event = await anext(events, None)
                finally:
                    _charging.reset(token)
                if event is None:
                    return
                yield event
        finally:
            if events:
                await events.aclose()
