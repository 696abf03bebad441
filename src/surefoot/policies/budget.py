"""Token budget: a cap on what model calls may spend."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Hashable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from surefoot.core.errors import PolicyError, ToolCallingUnsupported, require
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Request, Response
from surefoot.core.options import require_count
from surefoot.policies.backends import Ledger, LocalLedger
from surefoot.policies.base import check_tools, require_sharing
from surefoot.policies.shared_ledger import SharedLedger
from surefoot.policies.tokens import Estimator, Meter, approximate_token_count

_current: ContextVar[TokenBudget | None] = ContextVar("surefoot_token_budget", default=None)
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
        phase: Literal["input", "output"],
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


class TokenBudget:
    """`max` tokens, input and output together, for any number of calls, models and threads.

    `estimator(text)` gives the charge until the provider reports its usage. With `shared`, a "redis://" URL,
    all processes that give the same `key` spend one budget. While that server is down, calls fail, or with
    `fail_open` go on from the last known count.
    """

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
        require(
            callable(estimator) and isinstance(estimator, Hashable),
            "estimator takes a function from text to its number of tokens.",
        )
        require_sharing(shared, key, fail_open)
        self._max = max
        self._estimator = estimator
        self._ledger: Ledger = (
            LocalLedger(max) if shared is None else SharedLedger(shared, key, limit=max, fail_open=fail_open)
        )

    def __repr__(self) -> str:
        return f"<TokenBudget {self._ledger.known} of {self.max} used>"

    @property
    def max(self) -> int:
        return self._max

    @property
    def used(self) -> int:
        """For a shared budget, this asks the server, and blocks until it answers."""
        return self._ledger.read()

    @property
    def remaining(self) -> int:
        return max(0, self.max - self.used)

    def reset(self) -> None:
        self._ledger.reset()


@contextmanager
def use_token_budget(budget: TokenBudget) -> Iterator[TokenBudget]:
    """Charge the calls in this block, and in tasks that it starts, to `budget` instead of a policy's own."""
    require(isinstance(budget, TokenBudget), "use_token_budget takes a budget, such as TokenBudget(50_000).")
    token = _current.set(budget)
    try:
        yield budget
    finally:
        _current.reset(token)


def current_token_budget() -> TokenBudget | None:
    """The budget of the innermost `use_token_budget` block."""
    return _current.get()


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
        return _Budgeted(model, self.budget)


def budget_of(model: Model | None) -> TokenBudget | None:
    """The budget of the outermost policy around this model that has one."""
    while isinstance(model, ModelWrapper):
        if isinstance(model, _Budgeted) and model.budget:
            return model.budget
        model = model.model
    return None


class _Budgeted(ModelWrapper):
    def __init__(self, model: Model, budget: TokenBudget | None) -> None:
        super().__init__(model)
        self.budget = budget

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        budget = _current.get() or self.budget
        if budget is None or budget._ledger.identity in _charging.get():
            return self.model.stream(request)
        return self._charged(request, budget)

    async def _charged(self, request: Request, budget: TokenBudget) -> AsyncGenerator[ModelEvent, None]:
        await check_tools(self.model, request)
        ledger, limit, meter = budget._ledger, budget.max, Meter(request, budget._estimator)
        fits, used = await ledger.take(meter.input)
        if not fits:
            raise TokenBudgetExceeded(phase="input", max=limit, used=used, requested=meter.input)
        try:
            async with aclosing(self._marked(request, budget)) as events:
                async for event in events:
                    tokens, is_last = meter.feed(event), isinstance(event, Response)
                    if (tokens or is_last) and (used := await ledger.add(tokens, is_last=is_last)) > limit:
                        raise TokenBudgetExceeded(
                            phase="output",
                            max=limit,
                            used=used,
                            requested=max(0, tokens),
                            response=meter.response,
                        )
                    yield event
        except ToolCallingUnsupported:
            await ledger.add(-meter.input)  # The server has only now said so.
            raise
        finally:
            await ledger.flush()

    async def _marked(self, request: Request, budget: TokenBudget) -> AsyncGenerator[ModelEvent, None]:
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
