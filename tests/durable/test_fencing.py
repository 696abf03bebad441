"""Orders of events that a real server gives only by chance, played with Temporal's activity environment."""

import asyncio
from dataclasses import replace

import pytest
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from surefoot import Agent, ToolCall, tool
from surefoot.durable.worker import MAX_TRIES, Steps
from surefoot.testing import ScriptedModel


def attempt(agent, activity, number, kind="step"):
    """On a worker of its own."""
    environment = ActivityEnvironment()
    environment.info = replace(environment.info, activity_id=str(activity), attempt=number)
    return environment.run(getattr(Steps(agent, deps=None, concurrency=1), kind), "s")


async def started(*replies, tools=()):
    agent = Agent(ScriptedModel(*replies, repeat_last=True), tools=tools)
    await agent.send("Go", session="s")
    return agent


def ping() -> str:
    """Answers."""
    return "pong"


@pytest.mark.parametrize("successor", [(1, 2, "step"), ("1-takeover", 1, "step"), (2, 1, "cancel")])
async def test_an_attempt_that_froze_before_it_read_the_log_does_nothing(successor):
    agent = await started(ToolCall("ping", {}), "Done.", tools=[ping])
    await attempt(agent, *successor)
    before = await agent.store.read("s")
    with pytest.raises(ApplicationError, match="Someone else wrote first"):
        await attempt(agent, 1, 1)
    assert await agent.store.read("s") == before


async def test_a_takeover_outranks_every_try_at_its_step_and_finds_their_outcome():
    agent = await started("Done.", "Again.")
    assert await attempt(agent, 1, 7) == await attempt(agent, "1-takeover", 1) == "answered"
    with pytest.raises(ApplicationError, match="Someone else wrote first"):
        await attempt(agent, 1, 8)
    assert [entry.kind for entry in await agent.store.read("s")].count("durable.outcome") == 1


@pytest.mark.parametrize("depth", [0, 1, 2], ids=["its own log", "a sub-agent's", "a nested one's"])
async def test_an_attempt_that_wakes_before_its_successor_has_a_reply_cannot_append(depth):
    gates, asked = [asyncio.Event(), asyncio.Event()], asyncio.Queue()

    class Slow(ScriptedModel):
        async def stream(self, request):
            asked.put_nowait(gate := gates.pop(0))
            await gate.wait()
            async for event in super().stream(request):
                yield event

    agent = Agent(Slow("Stale.", "Fresh."))
    for _ in range(depth):
        caller = ScriptedModel(ToolCall("agent", {"task": "Go"}), "Done.")
        agent = Agent(caller, tools=[agent.as_tool(description="Helps.")])
    await agent.send("Go", session="s")
    old, old_gate = asyncio.create_task(attempt(agent, 1, 1)), await asked.get()
    new, new_gate = asyncio.create_task(attempt(agent, 1, 2)), await asked.get()
    old_gate.set()
    with pytest.raises(ApplicationError):
        await old
    new_gate.set()
    assert await new == ("running" if depth else "answered")
    innermost = max((info.session for info in await agent.store.sessions()), key=len)
    assert [message.text for message in await agent.history(innermost)] == ["Go", "Fresh."]


async def test_a_step_that_keeps_killing_its_worker_is_given_up():
    inside = asyncio.Queue()

    @tool(read_only=True)
    async def fatal() -> str:
        """Never returns."""
        inside.put_nowait(None)
        await asyncio.Event().wait()

    agent = await started(ToolCall("fatal", {}), tools=[fatal])
    for number in range(1, MAX_TRIES + 1):
        dying = asyncio.create_task(attempt(agent, 1, number))
        await inside.get()
        dying.cancel()
        await asyncio.wait([dying])
    assert await attempt(agent, 1, MAX_TRIES + 1) == "error"
    assert "kills its worker" in (await agent.store.read("s"))[-1].data["error"]["message"]
