"""Streams that hold text back, outlive their reader, and are followed from elsewhere."""

import asyncio

import pydantic
import pytest

from surefoot import Agent, Result, ToolCall, ToolContext, tool
from surefoot.core import (
    CallDelta,
    ConfigurationError,
    PartialOutput,
    ReasoningDelta,
    Retraction,
    RunIncomplete,
    SubagentEvent,
    TextDelta,
    ToolFinished,
    ToolStarted,
    following,
)
from surefoot.models import resolve_model
from surefoot.testing import FaultyModel, ScriptedModel
from tests.support.server import call


def stock(item: str) -> int:
    """Count an item."""
    return 12


LOOK = ToolCall("stock", {"item": "lamp"})


async def events_of(stream):
    async with stream as run:
        return [event async for event in run]


def text_of(events, kind=TextDelta):
    return "".join(event.text for event in events if isinstance(event, kind))


class Trickling(ScriptedModel):
    async def stream(self, request):
        async for event in super().stream(request):
            await asyncio.sleep(0)
            yield event


@pytest.mark.parametrize(
    "script",
    [
        ["They want a count.</think>There are 12."],
        ["I'll check that now.", LOOK, "There are 12."],
        ['{"name": "stock", "arguments": {"item": "lamp"}}', "There are 12."],
        [LOOK, "", "There are 12."],
    ],
)
async def test_a_held_stream_shows_only_the_answer(script):
    events = await events_of(Agent(Trickling(*script), tools=[stock]).stream("Of 12, how many?", hold=True))
    assert text_of(events) == events[-1].text == "There are 12."
    assert not any(isinstance(event, Retraction) for event in events)


async def test_held_reasoning_comes_as_reasoning():
    events = await events_of(Agent(Trickling("<think>Easy.</think>Hello.")).stream("Hi", hold=True))
    assert (text_of(events), text_of(events, ReasoningDelta)) == ("Hello.", "Easy.")


async def test_held_text_stands_before_its_calls():
    events = await events_of(
        Agent(Trickling(["One moment.", LOOK], "12."), tools=[stock]).stream("Count.", hold=True)
    )
    kinds = [type(event) for event in events if isinstance(event, TextDelta | CallDelta)]
    assert (kinds, text_of(events)) == ([TextDelta, CallDelta, TextDelta], "One moment.12.")


async def test_a_long_answer_streams_before_it_ends():
    answer = "The lamp stands on the table by the window. " * 10
    events = await events_of(Agent(Trickling(answer)).stream("Where?", hold=True))
    assert text_of(events) == answer
    assert sum(isinstance(event, TextDelta) for event in events) > 5


@pytest.mark.parametrize("seed", range(20))
async def test_a_held_stream_of_a_faulty_model_ends_with_the_answer(seed):
    def reply(request):
        return (
            "There are 12." if any(r.content == "12" for m in request.messages for r in m.results) else LOOK
        )

    agent = Agent(FaultyModel(ScriptedModel(reply, repeat_last=True), seed=seed, rate=0.5), tools=[stock])
    events = await events_of(agent.stream("Count the lamps.", hold=True))
    assert text_of(events).endswith(events[-1].text)
    assert not any(isinstance(event, Retraction) for event in events)


async def test_a_sub_agent_of_a_held_stream_is_held_too():
    child = Agent(Trickling("Hm.</think>Twelve."), name="counter", description="Counts.")
    parent = Agent(ScriptedModel(ToolCall("counter", {"task": "Count."}), "Twelve."), tools=[child.as_tool()])
    inner = [
        e.event for e in await events_of(parent.stream("Count.", hold=True)) if isinstance(e, SubagentEvent)
    ]
    assert text_of(inner) == "Twelve."


async def test_a_call_delta_has_its_calls_id(serve):
    server = serve(call("stock", item="lamp"), "12.")
    events = await events_of(Agent(resolve_model("m", base_url=server.url), tools=[stock]).stream("Count."))
    (started,) = [event for event in events if isinstance(event, ToolStarted)]
    assert {event.id for event in events if isinstance(event, CallDelta)} == {started.call.id}


class City(pydantic.BaseModel):
    name: str
    sights: list[str]


async def test_typed_output_streams_as_partial_objects():
    model = ScriptedModel(
        '```json\n{"name": "Cork", "sights": ["the market", "the gaol"]}\n```', chunk_size=4
    )
    events = await events_of(Agent(model, output=City).stream("Describe Cork."))
    values = [event.value for event in events if isinstance(event, PartialOutput)]
    assert {"name": "Cork"} in values
    assert values[-1] == events[-1].output.model_dump()


async def test_partial_objects_of_a_list_are_lists_and_grow_fewer():
    answer = str({"value": list(range(5000))}).replace("'", '"')
    events = await events_of(Agent(ScriptedModel(answer), output=list[int]).stream("Count."))
    values = [event.value for event in events if isinstance(event, PartialOutput)]
    assert all(value[0] == 0 for value in values)
    assert 10 < len(values) < 400


class Desk:
    """Agents that share only a database, as two processes would, and a refund that waits to be let go."""

    def __init__(self, folder):
        self.url, self.paid = f"sqlite:///{folder}/runs.db", []
        self.entered, self.may_end = asyncio.Event(), asyncio.Event()

    def agent(self):
        @tool(approval=True)
        async def refund() -> str:
            """Refund the order."""
            self.paid.append(1)
            self.entered.set()
            await self.may_end.wait()
            return "Refunded."

        def reply(request):
            return "It is refunded." if request.messages[-1].results else ToolCall("refund")

        return Agent(ScriptedModel(reply, repeat_last=True), tools=[refund], store=self.url)

    async def approval(self):
        (request,) = (await self.agent().run("Refund it.", session="s")).approvals
        return {"session": "s", "decisions": [request.approve()]}


async def test_a_detached_run_goes_on_and_another_reader_gets_all_of_it(tmp_path):
    desk = Desk(tmp_path)
    async with desk.agent() as agent:
        async with agent.stream(**await desk.approval(), detach=True):
            await desk.entered.wait()
        async with desk.agent().attach("s") as run:
            events = []
            async for event in run:
                events.append(event)
                if isinstance(event, ToolStarted):
                    desk.may_end.set()
    assert [event.result.content for event in events if isinstance(event, ToolFinished)] == ["Refunded."]
    assert (text_of(events), run.result.status, desk.paid) == ("It is refunded.", "answered", [1])


async def test_a_run_that_is_not_detached_ends_with_its_reader_and_attach_says_so(tmp_path):
    desk = Desk(tmp_path)
    async with desk.agent().stream(**await desk.approval()):
        await desk.entered.wait()
    with pytest.raises(RunIncomplete, match="Resume it"):
        await events_of(desk.agent().attach("s"))


async def test_attach_gives_a_request_that_waits_and_refuses_an_unknown_session(tmp_path):
    desk = Desk(tmp_path)
    await desk.approval()
    last = (await events_of(desk.agent().attach("s")))[-1]
    assert isinstance(last, Result) and last.status == "needs_approval"
    with pytest.raises(ConfigurationError, match="no conversation"):
        await events_of(desk.agent().attach("other"))


@pytest.mark.parametrize("is_at_once", [True, False])
async def test_a_double_click_gives_both_requests_the_same_result(tmp_path, is_at_once):
    desk = Desk(tmp_path)
    approval = await desk.approval()
    first = asyncio.create_task(desk.agent().run(**approval))
    if not is_at_once:
        await desk.entered.wait()
    second = asyncio.create_task(desk.agent().run(**approval))
    await desk.entered.wait()
    await asyncio.sleep(0.1)
    desk.may_end.set()
    assert await first == await second
    assert (first.result().text, desk.paid) == ("It is refunded.", [1])


async def test_a_step_waits_for_an_approved_run(tmp_path):
    desk = Desk(tmp_path)
    approval = await desk.approval()
    first = asyncio.create_task(desk.agent().run(**approval))
    await desk.entered.wait()
    second = asyncio.create_task(desk.agent().step(**approval))
    await asyncio.sleep(0.1)
    desk.may_end.set()
    assert await first == await second


async def test_a_run_that_follows_a_detached_one_does_not_seem_dead(tmp_path):
    desk = Desk(tmp_path)
    paused = (await events_of(desk.agent().stream("Refund it.", session="s", detach=True)))[-1]

    async def by_steps():
        while not await desk.agent().step(session="s", decisions=[paused.approvals[0].approve()]):
            pass

    working = asyncio.create_task(by_steps())
    await desk.entered.wait()
    asyncio.get_running_loop().call_later(0.1, desk.may_end.set)
    assert (await events_of(desk.agent().attach("s")))[-1].text == "It is refunded."
    await working


async def test_a_detached_run_may_be_slow_to_begin(monkeypatch):
    monkeypatch.setattr(following, "_RENEWAL", 0.01)

    async def instructions(deps):
        await asyncio.sleep(0.05)
        return "Be kind."

    agent = Agent(ScriptedModel("Hello."), instructions=instructions)
    assert (await events_of(agent.stream("Hi", detach=True)))[-1].text == "Hello."


async def test_a_tool_that_records_something_still_gives_signs_of_life(monkeypatch):
    monkeypatch.setattr(following, "_RENEWAL", 0.01)

    async def leases(context: ToolContext) -> int:
        """Count the signs of life."""
        context.record("shop.note", {})
        await asyncio.sleep(0.2)
        return [entry.kind for entry in await context.store.read(context.session)].count("lease")

    model = ScriptedModel(ToolCall("leases"), "Done.")
    await events_of(Agent(model, tools=[leases]).stream("Go.", detach=True))
    assert int(model.requests[1].messages[-1].results[0].content) > 1


def test_a_container_with_the_same_host_name_and_process_id_is_another_process(monkeypatch):
    monkeypatch.setattr(following.os, "readlink", lambda path: "pid:[1]")
    lease = following.new_lease()
    monkeypatch.setattr(following.os, "readlink", lambda path: "pid:[2]")
    assert following._is_alive(lease, silence=0)


async def test_attach_does_not_hold_a_run_to_a_type_that_it_replaced():
    agent = Agent(ScriptedModel("[1]", "2"), output=int)
    await agent.run("A list.", session="s", output=list[int])
    last = (await events_of(agent.attach("s")))[-1]
    assert (last.status, last.text, last.output) == ("answered", "[1]", None)
    await agent.run("A number.", session="s")
    assert (await events_of(agent.attach("s")))[-1].output == 2
