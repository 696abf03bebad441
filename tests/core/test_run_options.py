"""What one run may change, and what an application needs of tools and results."""

import json
import subprocess
import sys
from dataclasses import dataclass

import pydantic
import pytest

from surefoot import Agent, Message, Result, ToolCall, ToolContext, tool
from surefoot.core import ConfigurationError, Document, Image, ServerError, ToolResult
from surefoot.harness import Compaction, ModelJudge
from surefoot.policies import Retry
from surefoot.testing import ScriptedModel


@dataclass
class Shop:
    tenant: str


class City(pydantic.BaseModel):
    name: str


def stock(item: str) -> int:
    """Count an item."""
    return 12


async def test_the_options_of_a_run_hold_for_that_run_alone():
    own, other = ScriptedModel("Hello."), ScriptedModel(ToolCall("stock", {"item": "a"}), '{"name": "Cork"}')
    agent = Agent(own, instructions="Be brief.")
    result = await agent.run("Where?", model=other, instructions="Be kind.", tools=[stock], output=City)
    assert result.output == City(name="Cork")
    assert other.requests[0].instructions.startswith("Be brief.\n\nBe kind.")

    assert (await agent.run("Hi")).output is None
    assert (own.requests[0].instructions, own.requests[0].tools) == ("Be brief.", ())


async def test_max_steps_for_one_run():
    model = ScriptedModel(ToolCall("stock", {"item": "a"}), repeat_last=True)
    result = await Agent(model, tools=[stock]).run("Count.", max_steps=2)
    assert (result.status, result.steps) == ("partial", 2)


@pytest.mark.parametrize("is_async", [False, True])
async def test_instructions_are_a_function_of_the_deps(is_async):
    async def later(shop):
        return f"You serve {shop.tenant}."

    model = ScriptedModel("Yes.", repeat_last=True)
    agent = Agent(model, instructions=later if is_async else lambda shop: f"You serve {shop.tenant}.")
    for tenant in ("acme", "zed"):
        await agent.run("Hi", deps=Shop(tenant))
    assert [request.instructions for request in model.requests] == ["You serve acme.", "You serve zed."]


async def test_a_history_from_the_callers_database_comes_before_the_prompt():
    call = ToolCall("stock", {"item": "lamp"}, id="c1")
    result = Message("tool", (ToolResult(call_id="c1", name="stock", content="4417"),))
    history = [Message.user("Lamps?"), Message.assistant(call), result, Message.assistant("Plenty.")]
    model = ScriptedModel("There are 4417.")
    done = await Agent(model, tools=[stock]).run("How many exactly?", history=history)
    assert (done.status, done.steps, done.interventions) == ("answered", 1, [])
    assert list(model.requests[0].messages) == [*history, Message.user("How many exactly?")]

    with pytest.raises(ConfigurationError, match="calls and results do not match"):
        await Agent(model).run("And?", history=history[:2])


async def test_an_unknown_option_names_the_known_ones():
    with pytest.raises(TypeError, match=r"'modle'.*model"):
        await Agent(ScriptedModel()).run("Hi", modle="x")


async def test_assigning_the_model_takes_effect_with_the_policies():
    paid = ScriptedModel()
    agent = Agent(paid, policies=[Retry(initial_backoff=0.001)])
    agent.model = ScriptedModel(ServerError("Busy.", status=503), "Patched.")
    assert (await agent.run("Hi")).text == "Patched."
    assert paid.requests == []


def test_a_tool_is_called_in_a_unit_test():
    def whose(context: ToolContext[Shop]) -> str:
        """Name the tenant."""
        return context.deps.tenant

    assert whose(ToolContext(deps=Shop("acme"))) == "acme"
    assert tool(whose).spec.parameters["properties"] == {}


def refunding(amount, approval=lambda amount: amount > 100):
    paid = []

    @tool(approval=approval)
    def refund(order: str, amount: int) -> str:
        """Refund an order."""
        paid.append(amount)
        return "Refunded."

    model = ScriptedModel(ToolCall("refund", {"order": "a", "amount": amount}), "It is refunded.")
    return Agent(model, tools=[refund]), model, paid


@pytest.mark.parametrize(
    ("amount", "status"), [(100, "answered"), (101, "needs_approval"), ("500", "needs_approval")]
)
async def test_a_predicate_sees_the_validated_arguments(amount, status):
    agent, _, paid = refunding(amount)
    assert (await agent.run(f"Refund {amount} on order a.")).status == status
    assert bool(paid) == (status == "answered")


@pytest.mark.parametrize("predicate", [lambda amount: 1 / 0, lambda amount: None])
async def test_a_predicate_that_fails_or_says_nothing_asks(predicate):
    agent, _, paid = refunding(5, predicate)
    assert ((await agent.run("Refund 5 on order a.")).status, paid) == ("needs_approval", [])


def test_a_predicate_over_an_argument_that_the_tool_lacks_fails_at_once():
    with pytest.raises(ConfigurationError, match=r"'total'.*order, amount"):
        refunding(5, lambda total: True)


async def test_an_approver_edits_the_arguments_and_the_log_keeps_both():
    agent, model, paid = refunding(500)
    (request,) = (await agent.run("Refund 500 on order a.", session="s")).approvals
    with pytest.raises(ConfigurationError, match="do not fit refund"):
        await agent.run(session="s", decisions=[request.approve(arguments={"amount": "lots"})])

    await agent.run(session="s", decisions=[request.approve(arguments={"order": "a", "amount": 50})])
    assert paid == [50]
    assert "50" in model.requests[-1].messages[-1].text
    (decision,) = [entry.data for entry in await agent.store.read("s") if entry.kind == "decision"]
    assert (decision["proposed"]["amount"], decision["arguments"]["amount"]) == (500, 50)


@pytest.mark.parametrize(
    "part",
    [Image(data=b"\x89PNG", media_type="image/png"), Document(data=b"%PDF-", media_type="application/pdf")],
)
async def test_a_tool_returns_an_image_or_a_document(part, tmp_path):
    def fetch():
        """Fetch it."""
        return part

    model = ScriptedModel(ToolCall("fetch"), "I see it.")
    agent = Agent(model, tools=[fetch], store=f"sqlite:///{tmp_path}/runs.db")
    assert (await agent.run("Look.", session="s")).status == "answered"
    stored = await Agent(model, store=f"sqlite:///{tmp_path}/runs.db").history("s")
    for messages in (model.requests[1].messages, stored):
        assert part in [found for message in messages for found in message.parts]


@pytest.mark.parametrize("value", [{"digest": b"\xff\x01"}, "caf\udce9", object(), {1j: 2}, float("nan")])
async def test_a_value_that_is_not_json_is_still_a_success(value):
    model = ScriptedModel(ToolCall("send"), "Sent.")
    await Agent(model, tools=[tool(lambda: value, name="send", description="Send it.")]).run("Send it.")
    assert model.requests[1].messages[-1].results[0].error is None


@pytest.mark.parametrize("make", [lambda name: Compaction(model=name), lambda name: ModelJudge(model=name)])
def test_a_string_stands_for_a_model(make):
    make("ollama:qwen3")
    with pytest.raises(ConfigurationError, match="nowhere"):
        make("nowhere:x")


async def test_a_result_turns_into_json_with_its_error():
    model = ScriptedModel(ToolCall("stock", {"item": "a"}), ServerError("Down.", status=500))
    result = await Agent(model, tools=[stock], policies=[Retry(max_attempts=1)]).run("Count.")
    sent = json.loads(pydantic.TypeAdapter(Result[str]).dump_json(result))
    assert sent == result.to_dict()
    assert sent["status"] == "partial"
    assert (sent["error"]["type"], sent["error"]["status"]) == ("ServerError", 500)


TYPED = """
from dataclasses import dataclass
from typing import Any, Literal, assert_type

from surefoot import Agent, Result, ToolContext


@dataclass
class Shop:
    tenant: str


@dataclass
class City:
    name: str


def whose(context: ToolContext[Shop], bare: ToolContext) -> None:
    assert_type(context.deps, Shop)
    assert_type(bare.deps, Any)


async def main(plain: Result) -> None:
    assert_type(Agent("local", output=City).run_sync("Hi").output, City | None)
    assert_type((await Agent("local").run("Hi", output=Shop, deps=1)).output, Shop | None)
    Agent("local", output=Literal["a", "b"])
    assert_type(Agent("local").run_sync("Hi").output, Any | None)
    agent = Agent[City, Shop]("local", output=City, instructions=lambda shop: shop.tenant)
    async with agent.stream("Hi", deps=Shop("acme")) as run:
        assert_type(run.result.output, City | None)
    assert_type(agent.stream("Hi", output=int).result.output, int | None)
    assert_type(await agent.step(session="s", output=int), Result[int] | None)
    agent.model = "ollama:qwen3"
    agent.model.profile
    await agent.run("Hi", deps="acme")  # type: ignore[call-overload]
"""


def test_mypy_knows_the_output_and_the_deps(tmp_path):
    (tmp_path / "app.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "app.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


async def test_a_run_is_resumed_with_the_history_that_it_began_with():
    model = ScriptedModel(ToolCall("stock", {"item": "lamp"}), "12.")
    agent = Agent(model, tools=[tool(stock, approval=True)])
    history = [Message.user("Hi"), Message.assistant("Hello.")]
    paused = await agent.run("Lamps?", history=history)
    result = await agent.run(
        session=paused.session, history=history, decisions=[paused.approvals[0].approve()]
    )
    assert result.text == "12."
