"""What calls cost: list prices, and the user's own."""

import pickle
import subprocess
import sys

import pytest

from surefoot import Agent, ToolCall
from surefoot.core import ConfigurationError, Profile, ServerError
from surefoot.models import OpenAIChat, complete
from surefoot.policies import Fallback, Retry, wrap
from surefoot.testing import ScriptedModel
from tests.policies.priced import REQUEST, model, reply


async def listed(provider, name):
    return (await Agent(ScriptedModel(reply(), profile=Profile(provider=provider, name=name))).run("Hi")).cost


async def test_the_list_price_has_its_own_rates_for_the_cache():
    expected = 0.03 * 3 + 0.05 * 0.3 + 0.02 * 3.75 + 0.01 * 15
    assert await listed("anthropic", "claude-sonnet-4-5") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("provider", "name", "same_as"),
    [
        ("anthropic", "claude-sonnet-4-5-20250929", ("anthropic", "claude-sonnet-4-5")),
        ("bedrock", "global.anthropic.claude-sonnet-4-5-20250929-v1:0", ("anthropic", "claude-sonnet-4-5")),
        ("vertex", "claude-sonnet-4-5@20250929", ("anthropic", "claude-sonnet-4-5")),
        ("vertex", "google/gemini-2.5-flash", ("gemini", "gemini-2.5-flash")),
        ("gemini", "models/gemini-2.5-flash", ("gemini", "gemini-2.5-flash")),
        ("azure", "gpt-4o-2024-11-20", ("openai", "gpt-4o")),
    ],
)
async def test_dated_names_and_those_of_clouds_are_found(provider, name, same_as):
    cost = await listed(provider, name)
    assert cost and cost == await listed(*same_as)


@pytest.mark.parametrize(("provider", "name"), [("azure", "mine"), ("ollama", "gpt-4o"), ("vllm", "gpt-4o")])
async def test_an_unknown_price_is_none(provider, name):
    assert await listed(provider, name) is None


@pytest.mark.parametrize(("name", "is_known"), [("gpt-4o", True), ("gpt-oss-20b", False), ("qwen3", False)])
async def test_behind_a_base_url_only_the_vendors_own_models_have_a_price(serve, name, is_known):
    result = await Agent(OpenAIChat(name, base_url=serve("Hello.").url, api_key="")).run("Hi")
    assert (result.cost is not None) == is_known


def test_prices_are_loaded_only_when_a_list_price_is_read(serve):
    program = """
import sys
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from surefoot import Agent
from surefoot.models import OpenAIChat
from surefoot.telemetry import Tracing

tracing = Tracing(tracer_provider=TracerProvider(ALWAYS_OFF), meter_provider=MeterProvider())
model = OpenAIChat("gpt-4o", base_url=sys.argv[1], api_key="")
result = Agent(model, extensions=[tracing]).run_sync("Hi")
assert "genai_prices" not in sys.modules
assert result.cost and "genai_prices" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, serve("Hello.").url], check=True, timeout=90)


@pytest.mark.parametrize(
    ("price", "cost"),
    [
        ({"input": 2, "output": 10}, 0.3),
        ({"input": 2, "output": 10, "cached": 0, "cache_write": 5}, 0.26),
        ({"input": 0, "output": 0}, 0),
    ],
)
async def test_the_users_price_wins_and_is_kept_in_the_log(price, cost):
    priced = ScriptedModel(reply(cost=9.0), repeat_last=True, profile=Profile(price=price))
    assert (await complete(priced, REQUEST)).cost == pytest.approx(cost)
    agent = Agent(priced)
    assert (await agent.run("Hi", session="s")).cost == pytest.approx(cost)
    (logged,) = [entry for entry in await agent.store.read("s") if entry.kind == "reply"]
    assert logged.data["cost"] == pytest.approx(cost)


async def test_without_usage_only_a_free_model_has_a_cost():
    assert (await Agent(model("Hello.", rate=1)).run("Hi")).cost is None
    assert (await Agent(model("Hello.", rate=0)).run("Hi")).cost == 0


@pytest.mark.parametrize(("first", "second", "cost"), [(1, 10, 1.1), (None, 10, 1.1), (1, None, None)])
async def test_each_model_of_a_fallback_has_its_own_price(first, second, cost):
    down, up = model(ServerError("Down."), rate=first), model(name="second", rate=second)
    agent = Agent(down, policies=[Fallback(up, max_failures=1), Retry(max_attempts=1)])
    assert [(await agent.run("Hi")).cost for _ in range(2)] == [cost, cost]  # The first model then rests.
    assert (await complete(wrap(wrap(down, Fallback(up)), Retry()), REQUEST)).cost == cost


async def test_sub_agents_and_escalation_count_at_their_own_prices():
    inner = Agent(model(name="inner", rate=10), name="expert").as_tool(description="Knows.")
    outer = model(reply(ToolCall("expert", {"task": "Greet."})), reply(), name="outer", rate=1)
    result = await Agent(outer, tools=[inner]).run("Hi")
    assert result.cost_by_model == pytest.approx({"outer": 0.22, "inner": 1.1})

    weak, strong = model(reply(""), name="weak", rate=0), model(reply(model="strong"), name="strong", rate=10)
    result = await Agent(weak, escalate_to=strong).run("Hi")
    assert result.cost_by_model == pytest.approx({"weak": 0, "strong": 1.1})


def test_a_profile_with_a_price_is_still_a_value():
    price = {"input": 1, "output": 2}
    profile = Profile(price=price)
    price["input"] = 5
    assert len({profile, pickle.loads(pickle.dumps(profile)), Profile(price=price), Profile()}) == 3


@pytest.mark.parametrize(
    ("price", "message"),
    [
        (3, "takes a dict"),
        ({"input": 1}, "output price is missing"),
        ({"input": 1, "output": 1, "cache": 1}, "cached, cache_write"),
        ({"input": -1, "output": 1}, "0 or more"),
        ({"input": "1", "output": 1}, "must be a number"),
        ({"input": 1, "output": float("nan")}, "must be a number"),
    ],
)
def test_a_wrong_price_is_refused(price, message):
    with pytest.raises(ConfigurationError, match=message):
        Profile(price=price)
