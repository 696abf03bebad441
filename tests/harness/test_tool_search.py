import itertools
import json
import sqlite3
import subprocess
import sys

import pytest

from surefoot import Agent, Tool, ToolCall, ToolOptions, ToolSpec, tool
from surefoot.core import ConfigurationError, ContextLengthError, Deny, MemoryStore, Profile
from surefoot.harness import Compaction, Todo
from surefoot.models import OpenAIChat
from surefoot.testing import ScriptedModel
from tests.support.server import call, error

VERBS = ["get", "list", "create", "delete", "update", "archive", "export", "approve", "copy", "share"]
THINGS = """order customer ticket invoice payment product coupon review shipment supplier employee contract
meeting document folder project task comment label report budget expense vehicle booking room course
student device license warehouse""".split()  # noqa: SIM905
SMALL, COACHED = Profile(context_window=8192), Profile(coached=True)


def made(name, description="", **options):
    key = {"type": "string", "description": "The key of the record, exactly as an earlier result gave it."}
    spec = ToolSpec(name, description, {"type": "object", "properties": {"key": key}})
    return Tool(lambda **_: f"{name} ran", spec=spec, **options)


TOOLS = [made(f"{v}_{t}", f"{v.title()} one {t} in the back office.") for t in THINGS for v in VERBS]


class Lists(list):
    """The names in each request, before coaching can move them into the prompt."""

    def prepare(self, context, request):
        self.append([spec.name for spec in request.tools])
        return request


def listed(model):
    return [[spec.name for spec in request.tools] for request in model.requests]


async def first_list(prompt, tools=TOOLS, profile=SMALL, extensions=(), **options):
    model, lists = ScriptedModel("Hello.", profile=profile, repeat_last=True), Lists()
    await Agent(model, tools=tools, extensions=[*extensions, lists], **options).run(prompt)
    return lists[0]


def results(model):
    return [result.content for message in model.requests[-1].messages for result in message.results]


@pytest.mark.parametrize(("count", "profile"), [(128, None), (10, COACHED), (20, SMALL)])
async def test_below_the_size_nothing_changes(count, profile):
    model, plain = (ScriptedModel("Hello.", profile=profile, repeat_last=True) for _ in range(2))
    result = await Agent(model, tools=TOOLS[:count]).run("Hi")
    await Agent(plain, tools=TOOLS[:count], tool_options=ToolOptions(max_listed=False)).run("Hi")
    assert (model.requests, result.interventions) == (plain.requests, [])


def test_below_the_size_no_ranking_is_imported():
    program = """
import sys
from surefoot import Agent, Message, Response, tool
from surefoot.core import Profile
class Model:
    profile = Profile(context_window=8192)
    async def stream(self, request):
        yield Response(message=Message.assistant("Hello."))
Agent(Model(), tools=[tool(lambda: 1, name=f"t{n}") for n in range(20)]).run_sync("Hi")
assert "sqlite3" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(("count", "profile", "most"), [(129, None, 21), (11, COACHED, 7), (40, SMALL, 21)])
async def test_past_the_size_the_fitting_tools_are_listed(count, profile, most):
    model, lists = ScriptedModel("Hello.", profile=profile, repeat_last=True), Lists()
    result = await Agent(model, tools=TOOLS[:count], extensions=[lists]).run("On archiving orders")
    [names] = lists
    assert (names[0], names[-1]) == ("archive_order", "find_tools") and len(names) <= most
    assert [one.kind for one in result.interventions] == ["tool_search"]


async def test_the_option_sets_the_size_or_switches_it_off():
    assert len(await first_list("order", tool_options=ToolOptions(max_listed=5))) == 4
    for options in ({"tool_options": ToolOptions(max_listed=n)} for n in (False, 300)):
        assert len(await first_list("order", **options)) == 300
    assert len(await first_list("order", control=False)) == 300
    for wrong in (True, 0, 2, "10"):
        with pytest.raises(ConfigurationError, match="max_listed"):
            ToolOptions(max_listed=wrong)


@pytest.mark.parametrize(
    ("prompt", "best"),
    [
        ("Any forecasts?", "readHTTPForecast"),
        ("明日の天気を教えて", "tenki"),
        ("Quelle meteo demain ?", "ciel"),
        ("Use copy_room, not a list of customer orders", "copy_room"),
        ("Сколько сейчас времени?", "get_order"),
        ('" OR * NEAR( \ud800', "get_order"),
        (" ".join(f"w{n}" for n in range(5000)) + " share the budget", "share_budget"),
    ],
    ids=range(7),
)
async def test_ranking(prompt, best):
    more = [made("readHTTPForecast"), made("tenki", "天気予報を返す"), made("ciel", "Donne la météo.")]
    assert (await first_list(prompt, [*TOOLS, *more]))[0] == best


async def test_without_a_match_the_first_tools_are_listed():
    assert await first_list("Привет", profile=COACHED) == [*(one.name for one in TOOLS[:6]), "find_tools"]


async def test_an_sqlite_without_fts5_still_ranks(monkeypatch):
    class Bare(sqlite3.Connection):
        def execute(self, *arguments):
            raise sqlite3.OperationalError("no such module: fts5")

    monkeypatch.setattr(sqlite3, "connect", lambda *arguments, **options: Bare(*arguments, **options))
    assert (await first_list("share the budget"))[0] == "share_budget"


async def test_the_list_grows_at_its_end_and_comes_back_from_the_log():
    store = MemoryStore()
    search = [ToolCall("find_tools", {"query": query}) for query in ("zzz", "exporting invoices")]
    model = ScriptedModel(*search, ToolCall("copy_room"), "Hello.", "Hello.")
    await Agent(model, tools=TOOLS, store=store).run("A vehicle", session="s")
    await store.append("fork", await store.read("s"), expected=0)
    await Agent(model, tools=TOOLS, store=store).run("Thank you", session="fork")
    lists = listed(model)
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(lists))
    assert "export_invoice" in {*lists[2]} - {*lists[1]}
    assert lists[4] == lists[3] == [*lists[2], "copy_room"]
    assert results(model)[0].startswith("No tool matches") and results(model)[2] == "copy_room ran"


async def test_a_long_conversation_stays_in_size_and_keeps_what_was_called():
    model = ScriptedModel(ToolCall("copy_room"), "Hello.", repeat_last=True)
    agent = Agent(model, tools=TOOLS, tool_options=ToolOptions(max_listed=10))
    for thing in THINGS:
        await agent.run(f"About sharing a {thing}", session="s")
        names = listed(model)[-1]
        assert {f"share_{thing}", "copy_room", "find_tools"} <= {*names} and len(names) <= 10


async def test_calls_to_more_tools_than_a_provider_takes():
    model = ScriptedModel([ToolCall(one.name) for one in TOOLS[:200]], "Hello.")
    await Agent(model, tools=TOOLS).run("Hi")
    assert len(listed(model)[1]) == 128


async def test_what_a_run_needs_is_always_listed():
    names = await first_list(
        "A vehicle",
        [*TOOLS, made("pay", requires=["get_budget"])],
        COACHED,
        must_call=["copy_room"],
        settings={"tool_choice": "list_task"},
        extensions=[Todo()],
    )
    assert {"get_budget", "copy_room", "list_task", "todo", "get_vehicle", "find_tools"} <= {*names}


async def test_tools_that_come_last_count_and_keep_their_names():
    class Server:
        tools_last = True

        def tools(self, context):
            return [*TOOLS, made("find_tools")]

    assert (await first_list("A vehicle", [], extensions=[Server()]))[-1] == "find_tools_2"


async def test_an_unlisted_call_passes_the_gates():
    class NoRooms:
        def gate(self, context, call):
            return Deny("No rooms.") if call.name == "copy_room" else None

    model = ScriptedModel([ToolCall("copy_room"), ToolCall("pay"), ToolCall("copy_rooom")], "Hello.")
    agent = Agent(model, tools=[*TOOLS, made("pay", approval=True)], extensions=[NoRooms()])
    paused = await agent.run("A vehicle")
    await agent.run(session=paused.session, decisions=[paused.approvals[0].approve()])
    denied, paid, unknown = results(model)
    assert (denied, paid) == ("Denied: No rooms.", "pay ran")
    assert "are: copy_room, " in unknown and len(unknown) < 300


async def test_an_unlisted_call_may_be_written_as_text():
    model = ScriptedModel('<tool_call>{"name": "copy_room", "arguments": {}}</tool_call>', "Hello.")
    await Agent(model, tools=TOOLS).run("A vehicle")
    assert results(model) == ["copy_room ran"]


async def test_a_long_history_is_not_blamed_on_the_tools():
    model = ScriptedModel(ContextLengthError("Too long."))
    with pytest.raises(ContextLengthError):
        await Agent(model, tools=TOOLS[:20]).run("word " * 20_000)


async def test_a_tool_that_is_too_large_for_its_share_is_still_listed():
    large = tool(ToolSpec("translate", "Translate a text. " * 1000))
    assert "translate" in await first_list("Translate this", [*TOOLS, large])


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize(("count", "window"), [(300, 8192), (300, None), (125, None)])
async def test_many_tools_work_in_8192_tokens(serve, native, count, window):
    steps = [("find_tools", {"query": "export invoices"}), ("export_invoice", {})]
    refused = []

    def reply(body):
        if len(json.dumps(body)) / 3 > 8192:
            refused.append(body)
            return error(400, "The maximum context length is 8192 tokens.", code="context_length_exceeded")
        if not steps:
            return "It is exported."
        name, arguments = steps.pop(0)
        assert f'"{name}"' in (json.dumps(body["tools"]) if native else body["messages"][0]["content"])
        text = f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"
        return call(name, **arguments) if native else text

    profile = {"native_tools": native, "context_window": window}
    model = OpenAIChat("m", base_url=serve(reply).url, profile=profile)
    result = await Agent(model, tools=TOOLS[:count], extensions=[Compaction()]).run(
        "Send the customer's bill"
    )
    assert (result.status, result.text, result.steps) == ("answered", "It is exported.", 3)
    assert len(refused) == (count < 128)


async def test_a_tool_that_needs_an_id_brings_the_lookup_that_gives_it():
    needs = {"type": "object", "properties": {"pilot_id": {"type": "string"}}, "required": ["pilot_id"]}
    hours = Tool(lambda pilot_id: 3, spec=ToolSpec("flying_hours", "Total the hours flown.", needs))
    tools = [*TOOLS, hours, made("find_pilot", "Search by name."), made("delete_pilot")]
    names = await first_list("How many hours has Ana flown?", tools, COACHED)
    assert names[:2] == ["flying_hours", "find_pilot"] and "delete_pilot" not in names
