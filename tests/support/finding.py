"""Conversations of every kind, and the searches that every store must answer alike."""

from contextlib import suppress

from surefoot import Agent, SurefootError, ToolCall, ToolSpec, tool
from surefoot.core import AuthenticationError, Entry
from surefoot.stores.search import Finder, Query
from surefoot.testing import ScriptedModel

FILLERS = 120  # More than a page.
SEARCHES = [
    ({"status": "failed"}, ["refused"]),
    ({"status": "unfinished"}, ["killed"]),
    ({"status": "needs_approval"}, ["waits"]),
    ({"status": "needs_results"}, ["handed"]),
    ({"intervention": "any"}, ["nudged"]),
    ({"intervention": "nudge", "status": "answered"}, ["nudged"]),
    ({"intervention": "stuck"}, []),
    ({"tool_error": "any"}, ["crashed"]),
    ({"tool_error": "crash"}, ["crashed"]),
    ({"tool_error": "pay"}, []),
    ({"agent": "billing"}, ["resumed", "crashed"]),
    ({"agent": "billing", "metadata": {"tenant": "7"}}, ["crashed"]),
    ({"metadata": {"tenant": "8"}}, []),
    ({"agent": "helper"}, []),
    ({"agent": "helper", "subagents": True}, ["boss/c1"]),
    ({"text": "ON FIRE"}, ["crashed"]),
    ({"text": 'über "50%_'}, ["nudged"]),
    ({"text": "注文"}, ["nudged"]),
    ({"text": "key was refused"}, ["resumed", "refused"]),
    ({"text": "hande"}, ["handed"]),
    ({"text": "assistant"}, []),
    ({"until": 6.0}, ["killed"]),
    ({"since": 6.0, "status": "unfinished"}, []),
]


def crash() -> str:
    """Always fails."""
    raise RuntimeError("the disk is on fire")


async def fill(store):
    tools = [crash, tool(crash, name="pay", approval=True), ToolSpec("ask")]

    async def run(session, *script, prompt="Go.", **options):
        with suppress(SurefootError):
            await Agent(ScriptedModel(*script), **{"tools": tools, "store": store} | options).run(
                prompt, session=session
            )

    refusal, helper = AuthenticationError("The key was refused."), Agent(ScriptedModel("Hi."), name="helper")
    await store.append("killed", [Entry("turn", {}, time=5.0)], expected=0)
    await run("refused", refusal)
    await run("crashed", ToolCall("crash"), "It failed.", name="billing", metadata={"tenant": 7})
    await run("resumed", refusal, name="billing")
    await run("resumed", "Hi.", prompt=None, name="billing")
    await run("waits", ToolCall("pay"))
    await run("handed", ToolCall("ask"))
    await run("nudged", "I'll check that now.", "No idea.", prompt='ÜBER "50%_ 注文は?')
    await run(
        "boss",
        ToolCall("helper", {"task": "Greet."}, id="c1"),
        "Hi.",
        tools=[helper.as_tool(description="Greets.")],
    )
    for number in range(FILLERS):  # All at one time, which paging must survive.
        ending = {"status": "answered", "text": "Hi.", "help": None, "error": None}
        await store.append(f"filler-{number}", [Entry("end", ending, time=2e9)], expected=0)


async def found(store, **query):
    return [info.session async for info, _ in Finder(store).find(Query(**query))]


async def check_searches(store):
    assert [(query, await found(store, **query)) for query, _ in SEARCHES] == SEARCHES
    assert len(set(answered := await found(store, status="answered"))) == len(answered) == FILLERS + 4
    await store.delete("refused")
    assert await found(store, status="failed") == []


class Counting:
    """Put in place of a store's `read`."""

    def __init__(self, store):
        self._read, self.sessions = store.read, set()

    async def __call__(self, session, *, start=0):
        self.sessions.add(session)
        return await self._read(session, start=start)


async def check_that_a_filter_reads_little(store):
    store.read = reads = Counting(store)
    assert await found(store, tool_error="any") + await found(store, status="unfinished") == [
        "crashed",
        "killed",
    ]
    assert reads.sessions == {"crashed", "killed", "waits", "handed"}
