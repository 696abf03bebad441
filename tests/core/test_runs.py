"""Pausing, resuming and stepping: everything that follows from the log."""

import asyncio
import json
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from surefoot import Agent, Message, Status, ToolCall, ToolContext, ToolSpec, tool
from surefoot.core import (
    AuthenticationError,
    ConfigurationError,
    ConflictError,
    Decision,
    Entry,
    Image,
    MemoryStore,
    RunIncomplete,
    StoreError,
    TextDelta,
    ToolStarted,
)
from surefoot.testing import Fault, FaultyModel, ScriptedModel


class Shop:
    def __init__(self):
        self.done, self.store = [], MemoryStore()

    @tool(approval=True)
    def refund(self, order: str) -> str:
        self.done.append(f"refund {order}")
        return "refunded"

    @tool
    def note(self) -> str:
        self.done.append("note")
        return "noted"

    def agent(self, *replies, **options):
        """A new agent each time, so that only the store carries state."""
        self.model = ScriptedModel(*replies)
        tools = [self.refund, self.note, ToolSpec("ask_user", "Ask the user.")]
        return Agent(self.model, tools=tools, store=self.store, **options)


@pytest.fixture
def shop():
    return Shop()


REFUNDS = [ToolCall("note"), ToolCall("refund", {"order": "1"}), ToolCall("refund", {"order": "2"})]


async def test_a_batch_waits_until_all_its_approvals_are_answered(shop):
    paused = await shop.agent(REFUNDS).run("Refund both", session="s")
    first, second = paused.approvals
    assert paused.status == Status.NEEDS_APPROVAL and "refund(order='1')" in paused.text
    assert (await shop.agent().run(session="s")).approvals == [first, second]
    assert (await shop.agent().run(session="s", decisions=[first.approve()])).approvals == [second]
    assert shop.done == []

    decisions = [first.approve(), second.deny("Too old.")]
    result = await shop.agent("One refunded.").run(session="s", decisions=decisions)
    assert shop.done == ["note", "refund 1"]
    assert "Too old." in shop.model.requests[0].messages[-1].results[2].content
    assert await shop.agent().run(session="s", decisions=decisions) == result
    assert shop.done == ["note", "refund 1"]
    with pytest.raises(ConfigurationError, match="already denied"):
        await shop.agent().run(session="s", decisions=[second.approve()])
    with pytest.raises(ConfigurationError, match="no approval request"):
        await shop.agent().run(session="s", decisions=[Decision(id="other", approved=True)])


async def test_a_call_recovered_from_text_needs_approval_too(shop):
    text = '<tool_call>{"name": "refund", "arguments": {"order": "1"}}</tool_call>'
    assert (await shop.agent(text).run("Refund")).status == Status.NEEDS_APPROVAL


async def test_a_new_prompt_closes_the_calls_that_wait(shop):
    await shop.agent(REFUNDS).run("Refund both", session="s")
    await shop.agent("Fine.").run("Never mind", session="s")
    messages = shop.model.requests[0].messages
    assert [message.role for message in messages] == ["user", "assistant", "tool", "user"]
    assert len(messages[2].results) == 3 and shop.done == []


async def test_the_caller_runs_tools_that_have_no_function(shop):
    paused = await shop.agent([ToolCall("ask_user"), ToolCall("note")]).run("Go", session="s")
    (call,) = paused.calls
    assert paused.status == Status.NEEDS_RESULTS
    assert (await shop.agent().run(session="s")).calls == [call]
    with pytest.raises(ConfigurationError, match=r"result\.calls"):
        await shop.agent().run(session="s", results={"other": "x"})
    result = await shop.agent("Thanks.").run(session="s", results={call.id: {"answer": 7}})
    assert [r.content for r in shop.model.requests[0].messages[-1].results] == ['{"answer":7}', "noted"]
    assert (result.text, shop.done) == ("Thanks.", ["note"])


async def test_steps_advance_from_the_log_alone_and_are_safe_to_repeat(shop):
    assert await shop.agent("I'll write the note now.").step("Go", session="s") is None
    assert await shop.agent(ToolCall("note")).step("Go", session="s") is None
    result = await shop.agent("Noted.").step(session="s")
    assert (result.text, result.steps, shop.done) == ("Noted.", 3, ["note"])
    assert await shop.agent().step("Go", session="s") == result
    origins = [m.origin for m in await shop.agent().history("s") if m.role == "user"]
    assert origins == [None, "harness"]


@pytest.mark.parametrize(("idempotent", "attempts"), [(False, 1), (True, 2)])
async def test_an_interrupted_call_runs_again_only_if_that_is_safe(idempotent, attempts):
    keys = []

    @tool(idempotent=idempotent)
    async def pay(context: ToolContext) -> str:
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            await asyncio.Event().wait()
        return "paid"

    model = ScriptedModel(ToolCall("pay"), "Done.")
    agent = Agent(model, tools=[pay])
    async with agent.stream("Pay", session="s") as run:
        async for event in run:
            if isinstance(event, ToolStarted):
                break
    assert asyncio.all_tasks() == {asyncio.current_task()}
    await agent.run(session="s")
    assert (len(keys), len(set(keys))) == (attempts, 1)
    assert ("outcome unknown" in model.requests[1].messages[-1].results[0].content) is not idempotent


async def test_a_failed_model_call_raises_or_gives_a_partial_and_can_be_resumed(shop):
    refusal = AuthenticationError("Bad key.", status=401)
    with pytest.raises(AuthenticationError):
        await shop.agent(refusal).run("Go", session="s")
    partial = await shop.agent(ToolCall("note"), refusal).run(session="s")
    assert (partial.status, partial.error) == (Status.PARTIAL, refusal)
    with pytest.raises(AuthenticationError):
        partial.raise_for_status()
    assert pickle.loads(pickle.dumps(partial)).error.status == 401
    assert (await shop.agent("Noted.").run(session="s")).raise_for_status().text == "Noted."
    assert shop.done == ["note"]


@pytest.mark.parametrize("control", [True, False])
@pytest.mark.parametrize("limit", [1, 2, 3, 6])
async def test_the_step_limit_holds(control, limit):
    model = ScriptedModel(lambda request: ToolCall("look", {"n": len(model.requests)}), repeat_last=True)
    agent = Agent(model, tools=[tool(lambda n: n, name="look")], max_steps=limit, control=control)
    result = await agent.run("Go", session="s")
    assert (result.status, len(model.requests)) == (Status.PARTIAL, limit)
    assert "partial" in result.text and isinstance(result.error, RunIncomplete)


async def test_messages_sent_during_a_run_arrive_before_it_ends():
    def remind(context: ToolContext) -> str:
        context.send("From the tool.")
        return "ok"

    class Interrupting(ScriptedModel):
        async def stream(self, request):
            if len(self.requests) == 1:
                await agent.send("From the user.", session="s")
            async for event in super().stream(request):
                yield event

    model = Interrupting([ToolCall("remind"), ToolCall("remind")], "First.", "Second.", "Third.")
    agent = Agent(model, tools=[remind])
    assert (await agent.run("Go", session="s")).text == "Second."
    texts = [message.text for message in model.requests[2].messages]
    assert texts == ["Go", "", "", "From the tool.", "From the tool.", "First.", "From the user."]
    await agent.send("Later.", session="s")
    assert (await agent.run(session="s")).text == "Third."


async def test_the_log_is_json_and_keeps_every_part(shop):
    prompt = ["What is this?", Image(data=b"\x89PNG\x00")]
    await shop.agent(ToolCall("note"), "<think>Hm.</think>A logo.").run(prompt, session="s")
    original = await shop.store.read("s")
    copied = [replace(entry, data=json.loads(json.dumps(entry.data))) for entry in original]
    await shop.store.append("copy", copied, expected=0)
    history = await shop.agent().history("copy")
    assert history[0] == Message.user(*prompt)
    assert (history[-1].reasoning, history[-1].text) == ("Hm.", "A logo.")


async def test_a_second_writer_gets_a_conflict(shop):
    async def meddle() -> str:
        await shop.agent("Hello.").run("Hi", session="s")
        return "ok"

    with pytest.raises(ConflictError):
        await Agent(ScriptedModel(ToolCall("meddle")), tools=[meddle], store=shop.store).run(
            "Go", session="s"
        )
    assert (await shop.agent().run(session="s")).text == "Hello."


async def test_a_deleted_conversation_is_forgotten(shop):
    agent = shop.agent("One.", "Two.")
    await agent.run("First", session="s")
    await shop.store.delete("s")
    await agent.run("Second", session="s")
    assert [message.text for message in await agent.history("s")] == ["Second", "Two."]


@pytest.mark.parametrize(
    ("entry", "hint"), [(Entry("turn", {}, version=2), "newer"), (Entry("reply", {}), "damaged")]
)
async def test_a_log_that_cannot_be_read_is_refused(shop, entry, hint):
    await shop.store.append("s", [entry], expected=0)
    with pytest.raises(StoreError, match=hint):
        await shop.agent().run("Go", session="s")


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ({}, "Give a prompt"),
        ({"prompt": " "}, "empty"),
        ({"prompt": 7}, "strings and parts"),
        ({"session": "unknown"}, "no conversation"),
        ({"prompt": "Go", "settings": {"temprature": 0}}, "temperature"),
    ],
)
async def test_misuse_names_the_remedy(shop, arguments, hint):
    with pytest.raises(ConfigurationError, match=hint):
        await shop.agent().run(**arguments)


async def test_run_sync_works_inside_a_running_loop_in_threads_and_in_tools():
    echo = Agent(ScriptedModel(lambda request: request.messages[0].text, repeat_last=True))
    with ThreadPoolExecutor(8) as pool:
        assert [r.text for r in pool.map(echo.run_sync, map(str, range(40)))] == list(map(str, range(40)))
    nested = tool(lambda: echo.run_sync("inner").text, name="ask")
    model = ScriptedModel(ToolCall("ask"), lambda request: request.messages[-1].results[0].content)
    assert Agent(model, tools=[nested]).run_sync("Go").text == "inner"


def test_ctrl_c_cancels_run_sync():
    cancelled = threading.Event()

    async def wait() -> None:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with pytest.raises(KeyboardInterrupt):
        Agent(ScriptedModel(ToolCall("wait")), tools=[wait]).run_sync("Go")
    assert cancelled.is_set()


async def test_a_stream_yields_text_as_it_comes_and_raises_what_the_run_raises():
    async with Agent(ScriptedModel("one two three", chunk_size=4)).stream("Go") as run:
        events = [event async for event in run]
    assert len([event for event in events if isinstance(event, TextDelta)]) > 2
    assert events[-1] is run.result
    with pytest.raises(AuthenticationError):
        async with Agent(ScriptedModel(AuthenticationError("Bad key."))).stream("Go") as run:
            [event async for event in run]


async def test_runs_end_well_under_seeded_faults():
    def honest(request):
        found = [result.content for m in request.messages for result in m.results if not result.error]
        return f"It is {found[0]}." if found else ToolCall("look", {"key": "port"})

    injected, answered = set(), 0
    for seed in range(150):
        model = FaultyModel(ScriptedModel(honest, repeat_last=True), seed=seed, rate=0.4, faults=TEXT_FAULTS)
        result = await Agent(model, tools=[tool(lambda key: 8443, name="look")]).run("Which port?")
        assert result.text.strip() and "<" not in result.text
        assert result.status != Status.ANSWERED or result.text == "It is 8443."
        answered += result.status == Status.ANSWERED
        injected.update(model.injected)
    assert injected == set(TEXT_FAULTS) and answered >= 140


TEXT_FAULTS = [
    fault for fault in Fault if fault not in ("stall", "context_length", "rate_limit", "closed_stream")
]
