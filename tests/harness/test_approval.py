from typing import Any

import pytest

from surefoot import Agent, Harness, Status, ToolCall, ToolContext, tool
from surefoot.core import ApprovalRequest, ApprovalRequired, ConfigurationError, Decision
from surefoot.harness import Approval
from surefoot.testing import ScriptedModel


def pay(value):
    return ToolCall("pay", {"value": value})


def shop(*script, part=None, tools=()):
    paid, part = [], part or Approval()

    @tool(approval=True)
    def pay(value: Any):
        paid.append(value)
        return len(paid)

    return Agent(ScriptedModel(*script), tools=[pay, *tools], extensions=[part]), part, paid


async def approve_first(agent, always):
    paused = await agent.run("Pay", session="s")
    return await agent.run(session="s", decisions=[paused.approvals[0].approve(always=always)])


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ({"a": 1, "b": [2]}, {"b": [2], "a": 1}, True),
        ([1], [1.0], True),
        (1, True, False),
        ({"a": [0]}, {"a": [False]}, False),
        (1, "1", False),
        ([1, 2], [2, 1], False),
        (2**53, 2**53 + 1, False),
    ],
)
async def test_arguments_are_compared_as_json_values(first, second, is_same):
    agent, _, paid = shop(pay(first), pay(second), "Paid.")
    result = await approve_first(agent, "arguments")
    assert (result.status, len(paid)) == ((Status.ANSWERED, 2) if is_same else (Status.NEEDS_APPROVAL, 1))


async def test_a_plain_approval_applies_once():
    agent, _, paid = shop(pay(1), pay(1))
    assert ((await approve_first(agent, None)).status, paid) == (Status.NEEDS_APPROVAL, [1])


async def test_a_rule_lasts_for_its_conversation_until_it_is_revoked():
    agent, part, paid = shop(pay(1), "Paid.", pay(2), "Paid.", pay(3), pay(4))
    await approve_first(agent, "tool")
    assert (await agent.run("More", session="s")).status == Status.ANSWERED
    assert (await agent.run("Pay", session="other")).status == Status.NEEDS_APPROVAL
    (rule,) = await part.rules(agent, "s")
    assert str(rule) == "pay with any arguments"
    await part.revoke(agent, "s", rule)
    assert await part.rules(agent, "s") == []
    assert ((await agent.run("More", session="s")).status, paid) == (Status.NEEDS_APPROVAL, [1, 2])
    with pytest.raises(ConfigurationError, match="no standing rule"):
        await part.revoke(agent, "s", rule.id)


async def test_a_batch_waits_for_all_its_answers_and_a_denial_makes_no_rule():
    agent, part, paid = shop([pay(1), pay(2)], "Paid one.")
    first, second = (await agent.run("Pay", session="s")).approvals
    assert ((await agent.run(session="s", decisions=[first.approve()])).approvals, paid) == ([second], [])
    await agent.run(
        session="s", decisions=[Decision(id=second.id, approved=False, reason="Dear.", always="tool")]
    )
    assert (paid, await part.rules(agent, "s")) == ([1], [])
    assert "Dear." in agent.model.requests[-1].messages[-1].results[1].content


async def test_an_answer_to_a_sub_agent_makes_no_rule_for_the_callers_tool_of_that_name():
    def delegate(context: ToolContext):
        if not context.decisions:
            raise ApprovalRequired([ApprovalRequest(id="inner", call=pay(1))])

    agent, part, paid = shop(ToolCall("delegate"), pay(1), tools=[delegate])
    assert (await approve_first(agent, "tool")).status == Status.NEEDS_APPROVAL
    assert (paid, await part.rules(agent, "s")) == ([], [])


async def test_automatic_rules_and_denial_wins():
    async def is_small(call):
        return call.arguments["value"] < 20

    part = Approval(approve=[is_small], deny=[lambda call: call.arguments["value"] == 13 and "Unlucky."])
    agent, _, paid = shop([pay(1), pay(13)], pay(50), part=part)
    assert ((await agent.run("Pay")).status, paid) == (Status.NEEDS_APPROVAL, [1])
    assert agent.model.requests[1].messages[-1].results[1].content == "Denied: Unlucky."


async def test_only_true_approves():
    agent, _, paid = shop(pay(1), part=Approval(approve=[lambda call: "no"]))
    with pytest.raises(ConfigurationError, match="Return True or False"):
        await agent.run("Pay")
    assert paid == []


async def test_with_the_part_off_tools_still_need_approval_every_time():
    agent, _, paid = shop(pay(1), pay(1), part=Harness(approval=False))
    assert ((await approve_first(agent, "tool")).status, paid) == (Status.NEEDS_APPROVAL, [1])
