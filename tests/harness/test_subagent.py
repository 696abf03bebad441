import asyncio
from dataclasses import dataclass

import pytest

from surefoot import Agent, Message, Response, Status, ToolCall, ToolContext, ToolOptions, ToolSpec, tool
from surefoot.control import HelpRequest
from surefoot.core import ConfigurationError, MemoryStore, Pause, ServerError, Stop, Usage
from surefoot.harness import Approval, Modes
from surefoot.policies import Retry, TokenBudget, TokenBudgetPolicy
from surefoot.stores.search import Finder, Query
from surefoot.testing import ScriptedModel


def model(*calls):
    """Makes the calls in turn, then repeats the last result. It keeps no state, and a reply costs 11."""

    def reply(request):
        done = [message.results[0].content for message in request.messages if message.results]
        part = calls[len(done)] if len(done) < len(calls) else done[-1]
        if isinstance(part, Exception):
            return part
        return Response(message=Message.assistant(part), usage=Usage(input_tokens=10, output_tokens=1))

    return ScriptedModel(reply, repeat_last=True)


def caller(helper, *, as_tool=None, **options):
    ask = helper.as_tool(name="ask", description="Does the work.", **as_tool or {})
    return Agent(model(ToolCall("ask", {"task": "Work"}, id="c1")), tools=[ask], **options)


async def test_it_has_its_own_conversation_in_the_callers_store_and_gets_the_deps():
    def whose(context: ToolContext) -> str:
        return f"{context.deps} in {context.session}"

    helper = Agent(model(ToolCall("whose")), tools=[whose])
    agent = caller(helper)
    result = await agent.run("A secret", session="s", deps="Ada")
    assert (result.text, result.usage.total_tokens, result.steps) == ("Ada in s/c1", 44, 2)
    assert (await agent.history("s/c1"))[0] == Message.user("Work")
    assert [info.session async for info, _ in Finder(agent.store).find(Query())] == ["s"]
    assert not await helper.store.sessions()


async def test_a_store_of_its_own_is_used_and_an_earlier_calls_answer_is_not():
    answers = ScriptedModel("First.", "Second.")
    helper = Agent(answers, store=MemoryStore())
    assert [(await caller(helper).run("Go", session="s")).text for _ in "12"] == ["First.", "Second."]
    assert {info.session for info in await helper.store.sessions()} == {"s/c1", "s/c1~2"}


@pytest.mark.parametrize("session", ["s", "s" * 256])
async def test_rounds_of_approval_pass_through_two_levels_and_fresh_agents(tmp_path, session):
    paid = []

    @tool(approval=True, preview=lambda amount: f"Pay {amount}")
    def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    def fresh():
        payer = Agent(model(*(ToolCall("pay", {"amount": n}) for n in (1, 2, 3))), tools=[pay])
        return caller(caller(payer), store=f"sqlite:///{tmp_path}/runs.db")

    result = await fresh().run("Go", session=session)
    for amount in (1, 2, 3):
        (request,) = result.approvals
        assert (request.call.name, request.preview) == ("pay", f"Pay {amount}")
        assert result.usage.total_tokens == 11 * (2 + amount)
        decision = request.deny("Too much.") if amount == 3 else request.approve()
        result = await fresh().run(session=session, decisions=[decision])
    assert (paid, result.text) == ([1, 2], "Denied: The user refused this call. Too much.")
    assert result.usage.total_tokens == (await fresh().run(session=session)).usage.total_tokens == 88
    assert all(len(info.session) <= 256 for info in await fresh().store.sessions())


def payer(paid, *amounts, **options):
    pay = tool(lambda amount: paid.append(amount) or "Paid.", name="pay", approval=True)
    return Agent(model(*(ToolCall("pay", {"amount": n}) for n in amounts)), tools=[pay], **options)


def delegator(part, tools, *names):
    calls = [ToolCall(name, {"task": f"Task {number}"}) for number, name in enumerate(names)]
    tools = [helper.as_tool(name=name, description="Pays.") for name, helper in tools.items()]
    return Agent(model(*calls), tools=tools, extensions=[part] if part else [])


async def answer(agent, result, always=None):
    return await agent.run(session="s", decisions=[result.approvals[0].approve(always=always)])


async def test_always_covers_that_sub_agents_tool_in_later_tasks_and_no_other():
    paid, part = [], Approval()
    tools = {"billing": caller(payer(paid, 1, 2)), "travel": caller(payer(paid, 3))}
    agent = delegator(part, tools, "billing", "billing", "travel")
    result = await answer(agent, await agent.run("Go", session="s"), "tool")
    assert (paid, result.approvals[0].reason) == ([1, 2, 1, 2], "Asked by travel. Asked by ask.")
    assert [str(rule) for rule in await part.rules(agent, "s")] == ["billing/ask/pay with any arguments"]
    assert (await agent.run("Go", session="other")).approvals and paid == [1, 2, 1, 2]


async def test_revoking_ends_a_rule_within_the_sub_agents_task():
    paid, part = [], Approval()
    agent = delegator(part, {"billing": payer(paid, 1, 1, 2, 1, extensions=[Approval()])}, "billing")
    result = await answer(agent, await agent.run("Go", session="s"), "arguments")
    assert paid == [1, 1]
    await part.revoke(agent, "s", *await part.rules(agent, "s"))
    assert (await answer(agent, result)).approvals and paid == [1, 1, 2]


class AskAboutTwo:
    def gate(self, context, call):
        return Pause() if call.arguments["amount"] == 2 else None


@pytest.mark.parametrize(("part", "gates"), [(Approval(), [AskAboutTwo()]), (None, [])])
async def test_no_rule_answers_a_pause_or_holds_without_the_part(part, gates):
    paid = []
    agent = delegator(part, {"billing": payer(paid, 1, 2, extensions=gates)}, "billing")
    assert (await answer(agent, await agent.run("Go", session="s"), "tool")).approvals and paid == [1]


async def test_the_callers_deny_rules_reach_it_and_its_approve_rules_do_not():
    paid = []
    part = Approval(approve=[lambda call: True], deny=[lambda call: call.arguments.get("amount") == 13])
    result = await delegator(part, {"billing": caller(payer(paid, 13, 1))}, "billing").run("Go")
    assert (paid, result.approvals[0].call.arguments) == ([], {"amount": 1})


async def test_after_a_crash_it_resumes_without_repeating_anything():
    ran, reached = [], asyncio.Event()

    async def work(part: str) -> str:
        ran.append(part)
        if part == "second":
            reached.set()
            await asyncio.Event().wait()
        return "Done."

    def fresh(store=None):
        calls = [ToolCall("work", {"part": part}) for part in ("first", "second")]
        return caller(Agent(model(*calls), tools=[work]), store=store)

    first = fresh()
    run = asyncio.create_task(first.run("Go", session="s"))
    await reached.wait()
    run.cancel()
    await asyncio.wait([run])
    result = await fresh(first.store).run(session="s")
    assert (ran, result.usage.total_tokens) == (["first", "second"], 55)
    assert result.text.startswith("OutcomeUnknown")


async def test_it_draws_on_the_callers_budget():
    budget = TokenBudget(10_000)
    result = await caller(caller(Agent(model("Done."))), policies=[TokenBudgetPolicy(budget)]).run("Go")
    assert budget.used == result.usage.total_tokens == 55
    costly = model("Done.")
    helper = Agent(costly, instructions="word " * 20_000)
    result = await caller(helper, policies=[TokenBudgetPolicy(budget)]).run("Go")
    assert "budget is spent" in result.text and not costly.requests


async def test_a_failure_is_a_tool_error_and_what_it_cost_counts():
    failing = model(ToolCall("ping"), ServerError("Down."))
    ping = tool(lambda: "pong", name="ping")
    result = await caller(Agent(failing, tools=[ping], control=False, policies=[Retry(max_attempts=1)])).run(
        "Go"
    )
    assert (result.text.splitlines()[0], result.usage.total_tokens) == ("ServerError: Down.", 33)


@dataclass
class Count:
    value: int


class Stuck:
    def after_step(self, context, step):
        request = HelpRequest(title="Stuck", tried=[], problem="No key.", suggestions=[])
        return Stop(request.render(), status=Status.NEEDS_HELP, help=request)


@pytest.mark.parametrize(
    ("reply", "options", "told"),
    [
        ('```json\n{"value": "3"}\n```', {"output": Count}, '{"value":3}'),
        ("Hm.", {"extensions": [Stuck()]}, "ask did not finish, and needs help:\n\nStuck"),
        (ToolCall("gone"), {"max_steps": 1}, "ask did not finish. This answer is partial:"),
        (ToolCall("mine"), {"tools": [ToolSpec("mine")]}, "RuntimeError: Nobody can run this tool"),
    ],
)
async def test_each_ending_is_told_as_it_is(reply, options, told):
    agent = caller(Agent(model(reply), **options))
    await agent.run("Go", session="s")
    assert (await agent.history("s"))[2].results[0].content.startswith(told)


async def test_only_its_own_timeout_cuts_it_short():
    async def nap() -> str:
        await asyncio.sleep(0.1)
        return "Rested."

    helper = Agent(model(ToolCall("nap")), tools=[nap])
    assert (await caller(helper, tool_options=ToolOptions(timeout=0.01)).run("Go")).text == "Rested."
    assert (await caller(helper, as_tool={"timeout": 0.01}).run("Go")).text.startswith("TimeoutError")


@pytest.mark.parametrize(("read_only", "outcome"), [(False, "Denied"), (True, "Seen.")])
async def test_plan_mode_cannot_write_through_it(read_only, outcome):
    agent = caller(
        Agent(model("Seen.")), as_tool={"read_only": read_only}, extensions=[Modes(default="plan")]
    )
    assert (await agent.run("Go")).text.startswith(outcome)


@pytest.mark.parametrize(("depth", "outcome"), [(5, "Bottom."), (6, "nest at most 5 deep")])
async def test_nesting_is_limited(depth, outcome):
    agent = Agent(model("Bottom."))
    for _ in range(depth):
        agent = caller(agent)
    assert outcome in (await agent.run("Go")).text


def test_it_needs_a_description():
    with pytest.raises(ConfigurationError, match="description"):
        Agent(model()).as_tool(description=" ")
