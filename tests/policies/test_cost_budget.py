import pickle

import pytest

from surefoot import Agent, ToolCall
from surefoot.core import ConfigurationError, ModelConnectionError, PolicyError, ServerError, Usage
from surefoot.models import OpenAIChat, complete
from surefoot.policies import (
    CostBudget,
    CostBudgetExceeded,
    Fallback,
    Retry,
    TokenBudget,
    TokenBudgetPolicy,
    wrap,
)
from tests.policies.priced import REQUEST, model, reply
from tests.support.server import error

DOLLAR = 1_000_000  # As a rate, a dollar a token.


async def test_the_budget_is_charged_what_the_run_costs(serve):
    budget, server = CostBudget(1), serve(error(500, "Busy"), "Hello.")
    gpt = OpenAIChat("gpt-4o", base_url=server.url, api_key="")
    result = await Agent(gpt, policies=[Retry(initial_backoff=0.001), budget]).run("Hi")
    assert len(server.requests) == 2  # The refused call is free.
    assert budget.used == pytest.approx(result.cost) and budget.remaining == pytest.approx(1 - result.cost)
    budget.reset()
    assert repr(budget) == "<CostBudget $0.00 of $1.00 used>"


async def test_a_call_that_broke_off_keeps_its_estimate():
    budget = CostBudget(5)
    with pytest.raises(ModelConnectionError):
        await complete(wrap(model(ModelConnectionError("Gone."), rate=DOLLAR), budget), REQUEST)
    assert budget.used == 1


async def test_a_reply_without_usage_is_charged_by_its_estimate():
    budget = CostBudget(5)
    await complete(wrap(model("Hello.", rate=DOLLAR), budget), REQUEST)
    assert budget.used == 3


async def test_input_that_does_not_fit_is_refused_uncharged():
    budget, inner = CostBudget(0.5), model(rate=DOLLAR)
    with pytest.raises(CostBudgetExceeded, match=r"needs about \$1.00 more") as caught:
        await Agent(inner, policies=[budget]).run("Hi")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.phase, copy.max, copy.used, copy.requested) == ("input", 0.5, 0, 1)
    assert (inner.requests, budget.used) == ([], 0)


async def test_a_stream_stops_at_its_first_chunk_over_the_limit():
    budget = CostBudget(4)
    with pytest.raises(CostBudgetExceeded) as caught:
        await complete(wrap(model("12345678" * 50, rate=DOLLAR), budget), REQUEST)
    assert (caught.value.phase, caught.value.response.text, budget.used) == ("output", "12345678" * 2, 5)


async def test_a_run_with_results_ends_as_partial():
    def look_up() -> str:
        """Look it up."""
        return "It ships on Tuesday."

    inner = model(reply(ToolCall("look_up", {})), reply(), rate=1)
    result = await Agent(inner, tools=[look_up], policies=[CostBudget(0.11)]).run("When?")
    assert result.status == "partial" and isinstance(result.error, CostBudgetExceeded)
    assert "Tuesday" in result.text


def delegating(inner, *policies):
    outer = model(reply(ToolCall("agent", {"task": "Greet."})), reply(), rate=1)
    return Agent(outer, tools=[inner.as_tool(description="Greets.")], policies=list(policies))


@pytest.mark.parametrize("is_its_own_too", [False, True])
async def test_a_sub_agent_draws_once_on_both_kinds_of_budget(is_its_own_too):
    money, tokens = CostBudget(5), TokenBudget(10**6)
    inner = Agent(model(rate=10), policies=[money] if is_its_own_too else [])
    result = await delegating(inner, money, TokenBudgetPolicy(tokens)).run("Hi")
    assert (money.used, tokens.used) == (1.32, 330_000) and result.cost == pytest.approx(1.32)


async def test_a_sub_agent_without_a_price_is_not_called():
    unknown = model(name="unknown")
    agent = delegating(Agent(unknown), CostBudget(5))
    await agent.run("Hi", session="s")
    results = [result for message in await agent.history("s") for result in message.results]
    assert unknown.requests == [] and "No price is known for unknown" in results[0].content


def test_a_model_without_a_price_is_refused_with_the_remedy():
    known, unknown, budget = model(rate=0), model(name="unknown"), CostBudget(5)
    for first, options in [
        (unknown, {"policies": [budget]}),
        (known, {"policies": [budget], "escalate_to": unknown}),
        (known, {"policies": [Fallback(unknown), budget]}),
        (known, {"policies": [budget, Fallback(unknown)]}),
    ]:
        with pytest.raises(ConfigurationError, match=r'known for unknown.*profile=\{"price"'):
            Agent(first, **options)


@pytest.mark.parametrize("order", [1, -1])
async def test_a_substitute_is_charged_at_its_own_price(order):
    budget, down = CostBudget(5), model(ServerError("Down.", status=500), rate=1)
    policies = [budget, Fallback(model(rate=10))][::order]
    await Agent(down, policies=[*policies, Retry(max_attempts=1)]).run("Hi")
    assert budget.used == 1.1


async def test_a_call_that_another_policy_rejects_is_free():
    budget = CostBudget(5)
    with pytest.raises(PolicyError):
        await Agent(model(rate=DOLLAR), policies=[budget, TokenBudgetPolicy(TokenBudget(0))]).run("Hi")
    assert budget.used == 0


async def test_small_charges_add_up_exactly():
    budget = CostBudget(0.3)
    guarded = wrap(model(reply(usage=Usage(input_tokens=100_000)), rate=1), budget)
    for _ in range(3):
        await complete(guarded, REQUEST)
    assert (budget.used, budget.remaining) == (0.3, 0)


@pytest.mark.parametrize("amount", [-1, "5", True, None, float("inf")])
def test_the_amount_is_a_number_of_dollars(amount):
    with pytest.raises(ConfigurationError, match="US dollars"):
        CostBudget(amount)
