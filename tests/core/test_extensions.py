import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from surefoot import Agent, Status, ToolCall, ToolContext, tool
from surefoot.core import (
    ApprovalRequest,
    ApprovalRequired,
    Approve,
    ConfigurationError,
    Continue,
    Deny,
    Extension,
    ModelWrapper,
    Pause,
    Stop,
)
from surefoot.testing import ScriptedModel

PING = tool(lambda: "pong", name="ping")


class Tracer:
    def __init__(self, name, seen):
        self.name, self.seen = name, seen

    def note(self, hook):
        self.seen.append(f"{hook} {self.name}")

    async def __aenter__(self):
        self.note("enter")

    async def __aexit__(self, *exception):
        self.note("exit")

    def prepare(self, context, request):
        return replace(request, instructions=request.instructions + self.name)

    def wrap_model(self, context, model):
        tracer = self

        class Traced(ModelWrapper):
            def stream(self, request):
                tracer.note("model")
                return self.model.stream(request)

        return Traced(model)

    async def wrap_tool(self, context, call, proceed):
        result = await proceed(call)
        return replace(result, content=result.content + self.name)

    async def wrap_run(self, context, proceed):
        self.note("run")
        return await proceed()

    async def after_step(self, context, step):
        self.note("after")


async def test_the_first_extension_is_the_outermost():
    seen, model = [], ScriptedModel(ToolCall("ping"), "Done.")
    await Agent(model, tools=[PING], extensions=[Tracer("a", seen), Tracer("b", seen)]).run("Go")
    step = ["model a", "model b", "after b", "after a"]
    assert seen == ["enter a", "enter b", "run a", "run b", *step, *step, "exit b", "exit a"]
    assert model.requests[1].instructions == "ab"
    assert model.requests[1].messages[-1].results[0].content == "pongba"


async def test_extensions_stay_open_across_concurrent_runs_and_inside_async_with():
    seen = []
    agent = Agent(ScriptedModel("Done.", repeat_last=True), extensions=[Tracer("a", seen)])
    async with agent:
        await asyncio.gather(agent.run("One"), agent.run("Two"))
        await agent.run("Three")
        assert (seen.count("enter a"), seen.count("exit a")) == (1, 0)
    assert seen[-1] == "exit a"


async def test_an_extension_that_cannot_open_closes_the_others():
    class Broken:
        async def __aenter__(self):
            raise OSError("no server")

        async def __aexit__(self, *exception): ...

    seen = []
    with pytest.raises(OSError, match="no server"):
        await Agent(ScriptedModel(), extensions=[Tracer("a", seen), Broken()]).run("Go")
    assert seen == ["enter a", "exit a"]


class Fixed(Extension):
    def __init__(self, verdict=None, after=None):
        self.verdict, self.after = verdict, after

    def gate(self, context, call):
        return self.verdict

    def after_step(self, context, step):
        return self.after


@pytest.mark.parametrize(
    ("verdicts", "outcome"),
    [
        ([None], Status.NEEDS_APPROVAL),
        ([None, Approve()], "pong"),
        ([Approve(), Pause()], Status.NEEDS_APPROVAL),
        ([Pause(), Deny("No."), Approve()], "Denied: No."),
    ],
)
async def test_deny_beats_pause_beats_allow(verdicts, outcome):
    model = ScriptedModel(ToolCall("ping"), lambda request: request.messages[-1].results[0].content)
    ping = tool(lambda: "pong", name="ping", approval=True)
    result = await Agent(model, tools=[ping], extensions=[Fixed(v) for v in verdicts]).run("Go")
    assert outcome in (result.status, result.text)


async def test_a_gate_that_returns_false_is_not_taken_for_a_yes():
    with pytest.raises(ConfigurationError, match="Deny"):
        await Agent(ScriptedModel(ToolCall("ping")), tools=[PING], extensions=[Fixed(False)]).run("Go")


async def test_stop_beats_continue():
    extensions = [Fixed(after=Stop("Stopped.")), Fixed(after=Continue("More."))]
    assert (await Agent(ScriptedModel("Hi."), extensions=extensions).run("Go")).text == "Stopped."


class Count:
    def __init__(self):
        self.total = 0

    def apply(self, entry):
        self.total += entry.kind == "review.round"


class Review:
    def after_step(self, context, step):
        if step.is_answer and context.view(Count).total < 2:
            context.record("review.round", {})
            return Continue("Once more.")
        return None


async def test_state_lives_in_the_log_and_only_real_answers_are_reviewed():
    first = Agent(ScriptedModel("Let me check that.", "One."), tools=[PING], extensions=[Review()])
    await first.step("Go", session="s")
    await first.step(session="s")
    second = Agent(ScriptedModel("Two.", "Three."), tools=[PING], extensions=[Review()], store=first.store)
    assert (await second.run(session="s")).text == "Three."


async def test_a_tool_can_pass_on_approval_requests_of_its_own():
    def delegate(context: ToolContext) -> str:
        if not context.decisions:
            raise ApprovalRequired([ApprovalRequest(id="inner", call=ToolCall("delete"))])
        return f"{context.decisions[0].id}: {context.decisions[0].approved}"

    model = ScriptedModel(ToolCall("delegate"), lambda request: request.messages[-1].results[0].content)
    agent = Agent(model, tools=[delegate])
    (request,) = (await agent.run("Go", session="s")).approvals
    assert request.call.name == "delete"
    assert (await agent.run(session="s", decisions=[request.deny()])).text == "inner: False"


@pytest.mark.parametrize("extension", [object(), Review])
def test_what_is_not_an_extension_is_refused(extension):
    with pytest.raises(ConfigurationError, match="not an extension"):
        Agent(ScriptedModel(), extensions=[extension])


async def test_one_number_orders_extensions_and_their_parts():
    seen = []

    def part(name, **members):
        return SimpleNamespace(prepare=lambda context, request: seen.append(name) or request, **members)

    bundle = part("bundle", innermost=True, extensions=[part("its part"), part("outer", extension_order=-1)])
    extensions = [part("inner", extension_order=101), bundle, part("first"), part("second")]
    await Agent(ScriptedModel("Hello."), extensions=extensions).run("Hi")
    assert seen == ["outer", "first", "second", "bundle", "its part", "inner"]

    seen.clear()
    bundle = part("bundle", extensions=[part("its last", innermost=True), part("its first")])
    await Agent(ScriptedModel("Hello."), extensions=[bundle, part("next")]).run("Hi")
    assert seen == ["bundle", "its first", "its last", "next"]
