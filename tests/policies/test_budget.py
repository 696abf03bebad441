import asyncio
import pickle

import pytest

from surefoot import Message, Request
from surefoot.core import Image, ModelWrapper, ServerError, ToolCallingUnsupported, Usage
from surefoot.policies import (
    Retry,
    Timeout,
    TokenBudget,
    TokenBudgetExceeded,
    TokenBudgetPolicy,
    approximate_token_count,
    current_token_budget,
    use_token_budget,
    wrap,
)
from tests.policies.parts import REQUEST, WITH_TOOLS, Acting, ask, from_threads, on_fake_clock


def budgeted(model, budget):
    return wrap(model, TokenBudgetPolicy(budget))


@pytest.mark.parametrize(
    ("text", "tokens"), [("", 0), ("abcd", 1), ("abcde", 2), ("日本語", 3), ("\ud800", 1)]
)
def test_the_estimate_is_a_token_per_four_bytes(text, tokens):
    assert approximate_token_count(text) == tokens


async def test_input_that_does_not_fit_is_rejected_uncharged():
    model, budget = Acting(["1234"]), TokenBudget(4)
    await ask(budgeted(model, budget))
    with pytest.raises(TokenBudgetExceeded) as caught:
        await ask(budgeted(model, budget))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.phase, error.max, error.used, error.requested, error.response) == ("input", 4, 3, 2, None)
    assert (budget.used, budget.remaining, len(model.starts)) == (3, 1, 1)
    budget.reset()
    assert budget.remaining == 4


async def test_output_that_overruns_stops_the_stream_and_is_kept():
    model, budget = Acting(["abcd"] * 100), TokenBudget(4)
    with pytest.raises(TokenBudgetExceeded) as caught:
        await ask(budgeted(model, budget))
    assert (caught.value.phase, caught.value.response.text) == ("output", "abcd" * 3)
    assert (budget.used, budget.remaining, len(model.closed)) == (5, 0, 1)


@pytest.mark.parametrize("size", [1, 3, 300, 5000])
async def test_the_charge_does_not_depend_on_chunking(size):
    text, budget = "x" * 4000, TokenBudget(1002)
    await ask(budgeted(Acting([text[i : i + size] for i in range(0, 4000, size)]), budget))
    assert budget.used == 1002


@pytest.mark.parametrize(("reported", "used"), [(0, 12), (1, 2), (20, 40)])
async def test_reported_usage_replaces_the_estimate(reported, used):
    budget, usage = TokenBudget(100), Usage(input_tokens=reported, output_tokens=reported)
    await ask(budgeted(Acting(["x" * 40], usage=usage), budget))
    assert budget.used == used


async def test_reported_usage_that_overruns_keeps_the_whole_response():
    with pytest.raises(TokenBudgetExceeded) as caught:
        await ask(budgeted(Acting(usage=Usage(input_tokens=50)), TokenBudget(10)))
    assert (caught.value.response.usage.input_tokens, caught.value.used) == (50, 50)


async def test_each_message_is_estimated_once():
    seen = []
    budget = TokenBudget(10**6, estimator=lambda text: seen.append(text) or 1)
    messages = [Message.user(f"message {number}") for number in range(20)]
    for length in range(1, 21):
        await ask(budgeted(Acting([]), budget), Request(messages=messages[:length]))
    assert (len(seen), budget.used) == (20, 210)


async def test_instructions_tools_and_media_are_charged():
    for extra in (
        {"instructions": "x" * 40},
        {"tools": WITH_TOOLS.tools},
        {"messages": [Message.user(Image(data=b"x"))]},
    ):
        with pytest.raises(TokenBudgetExceeded, match="request needs"):
            await ask(budgeted(Acting(), TokenBudget(5)), Request(**{"messages": REQUEST.messages, **extra}))


@pytest.mark.parametrize("threads", [1, 20])
def test_a_thousand_calls_at_once_never_pass_the_input_check(threads):
    model, budget = Acting([1]), TokenBudget(667)
    results = from_threads(budgeted(model, budget), threads, 1000 // threads)
    assert sum(isinstance(result, TokenBudgetExceeded) for result in results) == 667
    assert (len(model.starts), budget.used) == (333, 666)


async def test_the_contexts_budget_overrides_the_policys_own():
    own, scoped = TokenBudget(100), TokenBudget(100)
    with use_token_budget(scoped):
        assert current_token_budget() is scoped
        await asyncio.create_task(ask(budgeted(Acting(), own)))
    assert (own.used, scoped.used, current_token_budget()) == (0, 3, None)
    assert (await ask(budgeted(Acting(), None))).text == "ok"


@on_fake_clock
async def test_stacked_policies_charge_each_budget_once():
    def opaque(model):
        return ModelWrapper(model)

    first, second, scoped = TokenBudget(100), TokenBudget(100), TokenBudget(100)
    stack = [TokenBudgetPolicy(first), opaque, Retry(), Timeout(), *map(TokenBudgetPolicy, (first, second))]
    await ask(wrap(Acting([ServerError("x")], ["ok"]), *stack))
    with use_token_budget(scoped):
        await ask(wrap(Acting(), *stack))
    assert (first.used, second.used, scoped.used) == (3, 5, 3)


async def test_a_call_made_while_reading_another_is_charged():
    budget = TokenBudget(100)
    model = budgeted(Acting(), budget)
    async for _ in model.stream(REQUEST):
        await ask(model)
    assert budget.used == 9


async def test_a_server_that_turns_out_to_lack_tools_costs_nothing():
    budget = TokenBudget(100)
    with pytest.raises(ToolCallingUnsupported):
        await ask(budgeted(Acting([ToolCallingUnsupported("no")]), budget), WITH_TOOLS)
    assert budget.used == 0
