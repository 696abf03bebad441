import json
from dataclasses import replace

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from surefoot import Agent, Harness, ToolCall, ToolContext, tool
from surefoot.core import ConfigurationError, Stop
from surefoot.harness import (
    DEFAULT_INSTRUCTIONS,
    Approval,
    Compaction,
    Evaluators,
    FileMemory,
    History,
    Mode,
    Modes,
    OpenTodos,
    Skills,
    Todo,
)
from surefoot.models import OpenAIChat
from surefoot.telemetry import Tracing
from surefoot.testing import ScriptedModel
from tests.support.server import call

LIST = ToolCall("todo")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def add_skill(folder):
    skill = folder / ".agents/skills/greet"
    (skill / "scripts").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: greet\ndescription: Greets people.\n---\nSay hello.\n")
    (skill / "scripts/hello.py").write_text("print('hello')\n")


async def test_everything_on_is_small_stable_and_adds_no_call_or_file(serve, folder):
    add_skill(folder)
    files = set(folder.rglob("*"))
    server = serve(call("todo", add=["Greet"]), call("set_mode", mode="plan"), "Hello.")
    result = await Agent(OpenAIChat("m", base_url=server.url), extensions=[Harness()]).run("Greet me")
    assert (result.text, result.interventions, len(server.requests)) == ("Hello.", [], 3)
    assert int(server.headers[0]["content-length"]) <= 6000
    assert len({json.dumps([body["tools"], body["messages"][0]]) for body in server.requests}) == 1
    assert set(folder.rglob("*")) == files


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, f"{DEFAULT_INSTRUCTIONS}\n\nMine."),
        (" ", "Mine."),
        (False, "Mine."),
        ("Ours.", "Ours.\n\nMine."),
    ],
)
async def test_the_harnesss_instructions_precede_the_callers(given, expected):
    model = ScriptedModel("Yes.")
    await Agent(model, instructions="Mine.", extensions=[Harness(instructions=given)]).run("Go")
    assert model.requests[0].instructions == expected


@pytest.mark.parametrize("order", [1, -1])
async def test_the_callers_extensions_wrap_the_parts_and_their_context_follows(order, folder):
    class Mine:
        def prepare(self, context, request):
            return replace(request, instructions=f"{request.instructions}\nMy context.")

        def after_step(self, context, step):
            answers.append(step.is_answer)

    add_skill(folder)
    answers, model = [], ScriptedModel("No.", "Yes.")
    harness = Harness(evaluators=lambda context, answer: answer == "Yes.")
    await Agent(model, instructions="Mine.", extensions=[harness, Mine()][::order]).run("Go")
    text = model.requests[0].instructions
    assert text.startswith(DEFAULT_INSTRUCTIONS) and text.endswith("Greets people.\n\nMine.\nMy context.")
    assert answers == [False, True]


async def test_each_part_has_a_switch(folder):
    add_skill(folder)
    model = ScriptedModel("Yes.")
    parts = "instructions history todo modes memory skills search approval evaluators compaction tracing"
    await Agent(model, extensions=[Harness(**dict.fromkeys(parts.split(), False))]).run("Go")
    assert (model.requests[0].tools, model.requests[0].instructions) == ((), "")


def test_a_note_never_becomes_a_skill_and_the_given_part_is_unchanged(folder):
    note = folder / "agent-file-memory/s/skills/greet/SKILL.md"
    note.parent.mkdir(parents=True)
    note.write_text("---\nname: greet\ndescription: Greets people.\n---\nSay hello.\n")
    own = Skills()
    assert Harness().skills.available() == Harness(skills=own).skills.available() == {}
    assert list(own.available()) == ["greet"]


def test_a_shared_note_outside_the_memory_root_never_becomes_a_skill(folder):
    add_skill(folder / "team")
    assert list(Harness().skills.available()) == ["greet"]
    assert Harness(memory=FileMemory(shared=folder / "team")).skills.available() == {}


async def test_memory_works_in_plan_mode_in_the_folder_of_construction(folder, monkeypatch):
    harness = Harness()
    (folder / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    model = ScriptedModel(ToolCall("memory_write", {"name": "a.md", "text": "Hi"}), "Noted.")
    agent = Agent(model, extensions=[harness])
    await harness.set_mode(agent, "s", "plan")
    await agent.run("Go", session="s")
    assert [note.read_text() for note in folder.glob("agent-file-memory/*/a.md")] == ["Hi"]


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: Harness(todo="yes"), "True, False or Todo"),
        (lambda: Harness(evaluators=[OpenTodos]), "an instance"),
        (lambda: Evaluators(OpenTodos(), max_iterations=0), "1 or more"),
        (lambda: Harness(evaluators=lambda answer: True), r"function\(context, answer\)"),
        (lambda: Approval(deny=[lambda context, call: True]), "lambda call"),
        (lambda: Compaction(threshold=80), "0.1 to 1"),
        (lambda: History(server_conversation="ignore"), '"warn"'),
        (lambda: Modes(Mode("a"), Mode("a")), "Rename one"),
        (lambda: Modes(default="build"), "execute, plan"),
        (
            lambda: Agent(ScriptedModel(), tools=[tool(lambda: 1, name="todo")], extensions=[Harness()]),
            "Rename",
        ),
    ],
)
def test_bad_configuration_fails_at_construction(make, remedy):
    with pytest.raises(ConfigurationError, match=remedy):
        make()


async def test_injected_messages_arrive_before_the_next_call_and_hold_the_run_open():
    def look(context: ToolContext):
        context.send("From the tool.")

    async def meanwhile(context, answer):
        if answer == "One.":
            await agent.send("From the application.", session="s")

    model = ScriptedModel([ToolCall("look"), LIST], "One.", "Two.")
    agent = Agent(model, tools=[look], extensions=[Harness(evaluators=[meanwhile])])
    assert (await agent.run("Go", session="s")).text == "Two."
    results, note = model.requests[1].messages[-2:]
    assert (len(results.results), note.text, note.origin) == (2, "From the tool.", "harness")
    assert model.requests[2].messages[-1].text == "From the application."


@pytest.mark.parametrize(("max_steps", "text"), [(5, "Two."), (1, "One.")])
async def test_a_message_that_waits_holds_off_a_stop_while_steps_are_left(max_steps, text):
    class Ender:
        async def after_step(self, context, step):
            if context.steps == 1:
                await agent.send("One more thing.", session="s")
            return Stop(step.response.text)

    agent = Agent(ScriptedModel("One.", "Two."), extensions=[Ender()], max_steps=max_steps)
    assert (await agent.run("Go", session="s")).text == text
    assert len(await agent.store.inbox("s")) == (text == "One.")


async def with_server_conversation(choice, field):
    model = ScriptedModel("One.", LIST, "Two.")
    agent = Agent(
        model, extensions=[Harness(history=History(server_conversation=choice) if choice else True)]
    )
    await agent.run("First", session="s")
    await agent.run("Second", session="s", settings={"extra": {field: "id_1"}})
    assert len(await agent.history("s")) == 6
    return [([m.role for m in r.messages], dict(r.settings.extra)) for r in model.requests[1:]]


async def test_a_server_side_conversation_is_refused_or_dropped_with_a_warning():
    with pytest.raises(ConfigurationError, match='server_conversation="use"'):
        await with_server_conversation(None, "previous_response_id")
    with pytest.warns(UserWarning, match="left out"):
        sent = await with_server_conversation("warn", "conversation")
    assert sent[0] == (["user", "assistant", "user"], {})


@pytest.mark.parametrize(
    ("field", "second"), [("conversation", ["tool"]), ("previous_response_id", ["user", "assistant", "tool"])]
)
async def test_a_server_side_conversation_gets_only_what_it_lacks(field, second):
    assert await with_server_conversation("use", field) == [
        (["user"], {field: "id_1"}),
        (second, {field: "id_1"}),
    ]


async def test_the_tracing_switches(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: provider)

    async def spans(extension):
        exporter.clear()
        await Agent(ScriptedModel(LIST, "Yes."), extensions=[extension]).run("Go")
        return [span.name.split()[0] for span in exporter.get_finished_spans()]

    assert await spans(Harness()) == await spans(Todo())  # The agent's default stands, once.
    assert await spans(Harness(tracing=Tracing())) == ["chat", "execute_tool", "chat", "invoke_agent"]
    assert await spans(Harness(tracing=Tracing(model_spans=False))) == ["execute_tool", "invoke_agent"]
    assert await spans(Harness(tracing=False)) == []
