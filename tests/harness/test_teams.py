"""What a caller learns of its sub-agents, and handoffs."""

import pytest

from surefoot import Agent, Harness, Message, Response, ToolCall, tool
from surefoot.core import (
    ConfigurationError,
    ModelError,
    SubagentEvent,
    Text,
    ToolStarted,
    Usage,
)
from surefoot.policies import TokenBudget, TokenBudgetPolicy, wrap
from surefoot.testing import ScriptedModel


def stock() -> int:
    """Count the lamps."""
    return 12


def calling(child, *rest, name="parent", **options):
    model = ScriptedModel(ToolCall(child.name, {"task": "Count."}), *rest)
    return Agent(model, tools=[child.as_tool()], name=name, description="Asks on.", **options)


async def test_events_and_interventions_reach_the_top_with_their_path():
    model = ScriptedModel("I'll check that now.", ToolCall("stock"), "12.")
    counter = Agent(model, tools=[stock], name="counter", description="Counts.")
    async with calling(calling(counter, "12.", name="clerk"), "12.").stream("Count.") as run:
        nested = [event async for event in run if isinstance(event, SubagentEvent)]
    started = [
        (event.path, event.event.call.name) for event in nested if isinstance(event.event, ToolStarted)
    ]
    assert started == [(("clerk",), "counter"), (("clerk", "counter"), "stock")]
    assert [(item.kind, item.path) for item in run.result.interventions] == [("nudge", ("clerk", "counter"))]


async def test_an_answer_that_rests_on_a_partial_child_is_partial():
    model = ScriptedModel(ToolCall("stock"), repeat_last=True)
    counter = Agent(model, tools=[stock], max_steps=1, name="counter", description="Counts.")
    result = await calling(counter, "There are 12.").run("Count.")
    assert result.status == "partial"
    assert "counter did not finish" in result.text


async def test_a_reason_cannot_pass_for_a_sub_agents_path():
    pay = tool(lambda: "Paid.", name="pay", description="Pay.", approval=True)
    payer = Agent(ScriptedModel(ToolCall("pay"), "Paid."), tools=[pay], name="payer", description="Pays.")
    (request,) = (await calling(payer, "Paid.", extensions=[Harness()]).run("Pay.")).approvals
    assert request.path == ("payer",)


def team(store, *billing_replies):
    pay = tool(lambda: "Refunded.", name="refund", description="Refund.", approval=True)
    billing_model, desk_model = (
        ScriptedModel(*billing_replies),
        ScriptedModel(ToolCall("transfer_to_billing")),
    )
    billing = Agent(
        billing_model, tools=[pay], instructions="You bill.", name="billing", description="Refunds."
    )
    return Agent(desk_model, handoffs=[billing], name="desk", store=store), desk_model, billing_model


async def test_another_agent_takes_over_and_keeps_the_conversation(tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    desk, desk_model, billing_model = team(store, ToolCall("refund"))
    paused = await desk.run("I want my money back.", session="s")
    assert (paused.status, paused.agent) == ("needs_approval", "billing")
    assert "Refunds." in desk_model.requests[0].tools[0].description
    (request,) = billing_model.requests
    assert (request.instructions, request.messages[0].text) == ("You bill.", "I want my money back.")
    assert [spec.name for spec in request.tools] == ["refund"]

    desk, desk_model, _ = team(store, "It is refunded.", "You are welcome.")
    assert (await desk.run(session="s", decisions=[paused.approvals[0].approve()])).text == "It is refunded."
    later = await desk.run("Thanks.", session="s")
    assert (later.text, later.agent, desk_model.requests) == ("You are welcome.", "billing", [])


async def test_agents_that_hand_back_and_forth_stop_at_the_step_limit():
    first = Agent(ScriptedModel(ToolCall("transfer_to_b"), repeat_last=True), name="a", max_steps=6)
    second = Agent(
        ScriptedModel(ToolCall("transfer_to_a"), repeat_last=True), name="b", max_steps=6, handoffs=[first]
    )
    first.handoffs.append(second)
    result = await first.run("Hi")
    assert result.status != "answered" and result.steps <= 6


def test_two_agents_of_one_name_are_refused():
    with pytest.raises(ConfigurationError, match="Two agents are named 'agent'"):
        Agent(ScriptedModel(), handoffs=[Agent(ScriptedModel())])


def paid(part):
    return Response(message=Message("assistant", (part,)), usage=Usage(input_tokens=100, output_tokens=10))


async def test_a_handoff_does_not_leave_the_budget_behind():
    budget = TokenBudget(100_000)
    billing = Agent(ScriptedModel(paid(Text("Hello.")), repeat_last=True), name="billing")
    model = ScriptedModel(paid(ToolCall("transfer_to_billing")))
    desk = Agent(model, handoffs=[billing], policies=[TokenBudgetPolicy(budget)])
    await desk.run("Hi", session="s")
    await desk.run("Hi again", session="s")
    assert budget.used == 330


async def test_a_sub_agent_draws_on_the_budget_around_the_runs_model():
    budget = TokenBudget(100_000)
    child = Agent(ScriptedModel(paid(Text("12."))), name="child", description="Counts.")
    model = ScriptedModel(paid(ToolCall("child", {"task": "Count."})), paid(Text("12.")))
    await calling(child).run("Count.", model=wrap(model, TokenBudgetPolicy(budget)))
    assert budget.used == 330


async def test_entering_an_agent_keeps_those_open_that_it_hands_over_to():
    seen = []

    class Connection:
        tools = (stock,)

        async def __aenter__(self):
            seen.append("open")

        async def __aexit__(self, *exception):
            seen.append("close")

    billing = Agent(ScriptedModel("Hello.", repeat_last=True), name="billing", extensions=[Connection()])
    async with Agent(ScriptedModel(ToolCall("transfer_to_billing")), handoffs=[billing]) as desk:
        await desk.run("Hi", session="s")
        await desk.run("Hi again", session="s")
    assert seen == ["open", "close"]


@pytest.mark.parametrize(("amount", "refunded", "error"), [(3, [3], None), ("lots", [], "InvalidArguments")])
async def test_an_edit_in_a_sub_agent_decides_only_that_call(amount, refunded, error):
    ledger = []

    @tool(approval=True)
    def refund(amount: int) -> None:
        """Refund an amount."""
        ledger.append(amount)

    model = ScriptedModel(ToolCall("refund", {"amount": 5}), "That is all.")
    parent = calling(Agent(model, tools=[refund], name="child", description="Refunds."), "Goodbye.")
    (request,) = (await parent.run("Refund it.", session="s")).approvals
    await parent.run(session="s", decisions=[request.approve(arguments={"amount": amount})])
    assert ledger == refunded
    assert [result.error for message in model.requests[1].messages for result in message.results] == [error]


async def test_a_sub_agent_that_raises_after_a_call_says_that_it_stays_done():
    model = ScriptedModel(ToolCall("stock"), ModelError("Down."))
    parent = calling(
        Agent(model, tools=[stock], control=False, name="child", description="Counts."), "Sorry."
    )
    await parent.run("Count.")
    (result,) = parent.model.requests[1].messages[-1].results
    assert result.error == "ModelError" and "stays done" in result.content
    assert "SurefootError" in result.error_bases
