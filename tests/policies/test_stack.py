import asyncio
import itertools
from types import SimpleNamespace

import pytest

from surefoot.core import ConfigurationError, ServerError, ToolCallingUnsupported
from surefoot.policies import (
    Fallback,
    RateLimit,
    Retry,
    Timeout,
    TokenBudget,
    TokenBudgetPolicy,
    use_token_budget,
    wrap,
)
from surefoot.policies.defaults import with_defaults
from tests.policies.parts import WITH_TOOLS, Acting, ask, kinds, now, on_fake_clock, outcomes


async def test_plain_functions_are_policies_and_the_first_is_outermost():
    order = []

    def noting(name):
        return lambda inner: SimpleNamespace(
            stream=lambda request: order.append(name) or inner.stream(request)
        )

    model = Acting(name="inner")
    wrapped = wrap(model, noting("first"), Retry(), noting("second"), Timeout())
    await ask(wrapped)
    assert order == ["first", "second"] and wrapped.profile is model.profile


@pytest.mark.parametrize("index", range(5))
async def test_unsupported_tools_are_refused_before_anything_is_charged(index):
    model, budget = Acting(native_tools=False), TokenBudget(100)
    limit = RateLimit(requests=1, per=1000, mode="reject")
    policy = [limit, TokenBudgetPolicy(budget), Retry(), Timeout(), Fallback(Acting())][index]
    with pytest.raises(ToolCallingUnsupported):
        await ask(wrap(model, policy), WITH_TOOLS)
    assert (model.starts, budget.used) == ([], 0)
    await ask(wrap(model, limit))


@pytest.mark.parametrize(
    ("build", "names"),
    [
        (lambda: Retry(max_attempts=0), "max_attempts"),
        (lambda: Retry(jitter=2), "jitter"),
        (lambda: Retry(multiplier=0.5), "multiplier"),
        (lambda: Retry(initial_backoff=-1), "initial_backoff"),
        (lambda: Timeout(total=0), "total"),
        (lambda: Timeout(idle="5s"), "idle"),
        (lambda: Timeout(first_event=float("nan")), "first_event"),
        (lambda: RateLimit(requests=0, per=1), "requests"),
        (lambda: RateLimit(requests=1, per=0), "per"),
        (lambda: RateLimit(requests=1, per=1, burst=True), "burst"),
        (lambda: RateLimit(requests=1, per=1, mode="drop"), "reject"),
        (lambda: TokenBudget(-1), "max"),
        (lambda: TokenBudgetPolicy(1000), "TokenBudget"),
        (lambda: use_token_budget(1000).__enter__(), "TokenBudget"),
        (lambda: Fallback(), "needs a model"),
        (lambda: Fallback(object()), "takes a"),
        (lambda: wrap(object(), Retry()), "takes a"),
        (lambda: wrap(Acting(), Retry), "instance"),
        (lambda: wrap(Acting(), TokenBudget(5)), "TokenBudgetPolicy"),
        (lambda: wrap(Acting(), lambda model: None), "return a model"),
        (lambda: with_defaults(Acting(), Retry()), "list"),
    ],
)
def test_bad_configuration_fails_at_construction(build, names):
    with pytest.raises(ConfigurationError, match=names):
        build()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@on_fake_clock
async def test_in_any_order_a_stall_is_retried_and_falls_back(order):
    first, second = Acting([10**4]), Acting([10**4], ["second"])
    policies = [Timeout(total=1), Retry(max_attempts=2), Fallback(second)]
    assert (await ask(with_defaults(first, [policies[index] for index in order]))).text == "second"
    assert (len(first.starts), len(second.starts)) == (2, 2) and now() < 10


@on_fake_clock
async def test_a_leading_fallback_waits_for_retries_and_shares_the_limits():
    first, second = Acting([ServerError("x")]), Acting([10**4], ["ok"])
    budget = TokenBudget(100)
    response = await ask(with_defaults(first, [Fallback(second), TokenBudgetPolicy(budget)]))
    assert kinds(response) == ["retry"] * 3 + ["fallback_model", "retry"]
    assert budget.used == 6 * 2 + 1


@on_fake_clock
async def test_waiting_for_a_permit_does_not_use_up_the_default_timeout():
    model = Acting([ServerError("x")], ["ok"])
    results = await outcomes(with_defaults(model, [RateLimit(requests=1, per=5000)]), 2)
    assert [kinds(result) for result in results] == [["retry"], []]
    assert model.starts == pytest.approx([0, 5000, 10000])


@on_fake_clock
async def test_cancelling_at_every_await_leaks_nothing():
    for turns in itertools.count():
        first = Acting([0, ServerError("x")], [99])
        second = Acting([0, "a", 0, "b"])
        limit, began = RateLimit(requests=1, per=1), now()
        policies = [Fallback(second), Retry(max_attempts=2), limit, TokenBudgetPolicy(TokenBudget(99))]
        task = asyncio.create_task(ask(with_defaults(first, [*policies, Timeout(total=0.25)])))
        for _ in range(turns):
            await next_turn()
        if task.done():
            break
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and asyncio.all_tasks() == {asyncio.current_task()}
        starts = first.starts + second.starts
        assert len(first.closed + second.closed) == len(starts)
        # At most one permit is gone without a call: one that was granted as the cancellation came.
        await ask(wrap(Acting(), limit))
        assert now() <= began + len(starts) + 1.001
    assert task.result().text == "ab" and turns > 10


async def next_turn():
    """Let the loop run once, and move the clock only if nothing else is ready."""
    loop = asyncio.get_running_loop()
    await asyncio.sleep(0 if loop._ready else 0.25)
