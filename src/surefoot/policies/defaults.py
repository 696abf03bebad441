"""The stack of policies that an agent and the gateway use."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack

from surefoot.core.context import Context
from surefoot.core.errors import require
from surefoot.core.messages import ToolCall, ToolResult
from surefoot.core.model import Model
from surefoot.policies.base import Policy, wrap
from surefoot.policies.budget import CostBudget, TokenBudgetPolicy, budgets_of, callers_cost_budget, using
from surefoot.policies.fallback import Fallback, chain
from surefoot.policies.retry import Retry
from surefoot.policies.timeout import Timeout


def with_defaults(model: Model, policies: Sequence[Policy] = ()) -> Model:
    """`policies` in their order, completed so that each model has a retry around a timeout."""
    require(isinstance(policies, list | tuple), "policies takes a list, as in policies=[Retry(), Timeout()].")
    stack = list(policies)
    if not _places(stack, Retry):
        # Outermost, so that each attempt meets the limits; but a leading Fallback waits for the retries.
        leading = next((i for i, policy in enumerate(stack) if not isinstance(policy, Fallback)), len(stack))
        stack.insert(leading, Retry())
    if not _places(stack, TokenBudgetPolicy):
        stack.append(TokenBudgetPolicy())  # For `use_token_budget`.
    if not _places(stack, CostBudget):
        stack.append(callers_cost_budget)
    if not (timeouts := _places(stack, Timeout)):
        stack.append(Timeout())
    elif timeouts[-1] < _places(stack, Retry, Fallback)[-1]:
        stack.append(stack.pop(timeouts[-1]))  # Out there, neither could recover from a stall.
    return wrap(model, *_for_every_model(stack))


def _places(stack: Sequence[Policy], *kinds: type) -> list[int]:
    return [index for index, policy in enumerate(stack) if isinstance(policy, kinds)]


def _for_every_model(stack: Sequence[Policy]) -> list[Policy]:
    """What follows a Fallback applies to its models too."""

    def spread(fallback: Fallback, inner: Sequence[Policy]) -> Policy:
        rest = [policy for policy in inner if not isinstance(policy, Fallback)]
        return lambda model: chain(fallback, model, rest)

    return [spread(p, stack[i + 1 :]) if isinstance(p, Fallback) else p for i, p in enumerate(stack)]


class SharedBudget:
    """An extension that makes the model's budgets the current ones in tools, so sub-agents draw on them."""

    def __init__(self, model: Model) -> None:
        self._budgets = budgets_of(model)

    async def wrap_tool(
        self, context: Context, call: ToolCall, proceed: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        with ExitStack() as stack:
            for budget in self._budgets:
                if budget._current.get() is None:
                    stack.enter_context(using(budget))
            return await proceed(call)
