import asyncio
import contextvars
import enum
import errno
import functools
import itertools
import threading
from dataclasses import dataclass
from typing import Annotated

import pydantic
import pytest

from surefoot import Agent, Status, Tool, ToolCall, ToolContext, ToolOptions, ToolSpec, tool
from surefoot.core import ConfigurationError, Profile
from surefoot.testing import ScriptedModel


async def results_of(tools, *calls, deps=None, **options):
    model = ScriptedModel(list(calls), "Done.")
    await Agent(model, tools=tools, **options).run("Go", deps=deps)
    return next(message.results for message in model.requests[1].messages if message.role == "tool")


class Unit(enum.Enum):
    METRIC = "metric"


@dataclass
class Place:
    title: str


def forecast(place: Place, days: Annotated[int, pydantic.Field(le=7)] = 1, unit: Unit = Unit.METRIC):
    """Forecast the weather.

    Args:
        days: How far ahead.
    """
    return {"place": place, "days": days, "unit": unit}


def test_the_schema_comes_from_the_signature_and_docstring():
    spec = tool(forecast).spec
    assert (spec.name, spec.description) == ("forecast", "Forecast the weather.")
    assert spec.parameters["required"] == ["place"]
    days = {"type": "integer", "maximum": 7, "default": 1, "description": "How far ahead."}
    assert spec.parameters["properties"]["days"] == days
    assert spec.parameters["$defs"]["Place"]["properties"] == {"title": {"type": "string"}}


async def test_arguments_arrive_typed_and_values_return_as_json():
    (result,) = await results_of([forecast], ToolCall("forecast", {"place": {"title": "Århus"}, "days": "3"}))
    assert result.content == '{"place":{"title":"Århus"},"days":3,"unit":"metric"}'


async def test_bad_arguments_are_named():
    (result,) = await results_of([forecast], ToolCall("forecast", {"days": 9, "colour": "red"}))
    assert result.error == "InvalidArguments"
    assert all(word in result.content for word in ("place: Field required", "days: ", "colour: "))


async def test_names_that_pydantic_reserves_and_field_defaults():
    def query(schema: str, _id: int, model_config: str = pydantic.Field("x", description="A config.")):
        return f"{schema}{_id}{model_config}"

    (result,) = await results_of([query], ToolCall("query", {"schema": "s", "_id": 1}))
    assert result.content == "s1x"


async def test_methods_partials_and_callable_objects():
    class Shop:
        stock = 4

        @tool(read_only=True)
        def count(self, extra: int) -> int:
            return self.stock + extra

        async def __call__(self) -> str:
            return "open"

    def scoped(tenant: str) -> str:
        return tenant

    tools = [Shop().count, Shop(), functools.partial(scoped, tenant="ours")]
    calls = [ToolCall("count", {"extra": 1}), ToolCall("Shop"), ToolCall("scoped")]
    *results, override = await results_of(tools, *calls, ToolCall("scoped", {"tenant": "theirs"}))
    assert [result.content for result in results] == ["5", "open", "ours"]
    assert override.error == "InvalidArguments"
    assert Shop().count(2) == 6


@pytest.mark.parametrize(
    ("tools", "hint"),
    [
        ([lambda: 1], "name="),
        ([forecast, forecast], "Two tools"),
        (["forecast"], "function or a ToolSpec"),
        ([ToolSpec("t", "", {"type": "thing"})], "invalid JSON Schema"),
        (forecast, "takes a list"),
        ([Agent(ScriptedModel())], "as_tool"),
        ([tool(forecast, name="read_result")], "Rename yours"),
    ],
)
def test_bad_tools_fail_at_construction(tools, hint):
    with pytest.raises(ConfigurationError, match=hint):
        Agent(ScriptedModel(), tools=tools)


def test_parameters_that_a_model_cannot_supply():
    def loose(*paths: str): ...
    def opaque(event: threading.Event): ...

    with pytest.raises(ConfigurationError, match="named arguments"):
        tool(loose)
    with pytest.raises(ConfigurationError, match="deps="):
        tool(opaque)


async def test_a_foreign_schema_is_enforced():
    spec = ToolSpec(
        "echo", "Echo.", {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}
    )
    echo = Tool(lambda **given: given, spec=spec)
    good, bad = await results_of([echo], ToolCall("echo", {"n": 2}), ToolCall("echo", {"n": 0}))
    assert (good.content, bad.error) == ('{"n":2}', "InvalidArguments")


async def test_a_tool_gets_its_context_and_the_callers_variables_off_the_loop():
    variable = contextvars.ContextVar("variable")
    variable.set("set")

    def who(context: ToolContext) -> list:
        is_off_loop = threading.current_thread() is not threading.main_thread()
        return [context.deps, context.idempotency_key.endswith(":c1"), variable.get(), is_off_loop]

    assert tool(who).spec.parameters["properties"] == {}
    (result,) = await results_of([who], ToolCall("who", id="c1"), deps="db")
    assert result.content == '["db",true,"set",true]'


@pytest.mark.parametrize("error", [KeyError("k"), SystemExit(2), StopIteration(), asyncio.CancelledError()])
async def test_any_exception_becomes_a_result(error):
    def fail():
        raise error

    (result,) = await results_of([fail], ToolCall("fail"))
    assert type(error).__name__ in result.content and result.error


async def test_messages_of_errors_can_be_hidden():
    def fail():
        raise ValueError("password=hunter2")

    (result,) = await results_of([fail], ToolCall("fail"), tool_options=ToolOptions(hide_errors=True))
    assert result.content == "ValueError"


@pytest.mark.parametrize("read_only", [True, False])
async def test_a_timeout_leaves_side_effects_unknown(read_only):
    release = threading.Event()
    hang = tool(lambda: release.wait(), name="hang", timeout=0.01, read_only=read_only)
    (result,) = await results_of([hang], ToolCall("hang"))
    release.set()
    assert result.error == "TimeoutError"
    assert ("outcome unknown" in result.content) is not read_only


@pytest.mark.parametrize(
    ("read_only", "parallel", "peak"), [(True, False, 3), (False, False, 1), (False, True, 3)]
)
async def test_concurrency_is_bounded_and_results_keep_call_order(read_only, parallel, peak):
    running, most = 0, 0

    async def work(n: int) -> int:
        nonlocal running, most
        running += 1
        most = max(most, running)
        for _ in range(20 - n):
            await asyncio.sleep(0)
        running -= 1
        return n

    calls = [ToolCall("work", {"n": n}, id="same") for n in range(7)]
    options = ToolOptions(concurrency=3, parallel=parallel)
    results = await results_of([tool(work, read_only=read_only)], *calls, tool_options=options)
    assert [result.content for result in results] == list("0123456")
    assert len({result.call_id for result in results}) == 7
    assert most == peak


@pytest.mark.parametrize(("window", "limit"), [(None, 20_000), (2048, 2048)])
async def test_the_model_can_page_through_a_long_result(window, limit):
    text, pages = "".join(f"{n:06}\n" for n in range(7000)), []

    def page_on(request):
        page = request.messages[-1].results[0].content
        assert len(page) <= limit
        body, _, notice = page.partition("\n[Cut at character ")
        pages.append(body)
        return (
            ToolCall("read_result", {"call_id": "big", "offset": int(notice.split()[0])})
            if notice
            else "Done."
        )

    profile = Profile(context_window=window)
    model = ScriptedModel(ToolCall("dump", id="big"), page_on, repeat_last=True, profile=profile)
    result = await Agent(model, tools=[tool(lambda: text, name="dump")]).run("Go")
    assert "".join(pages) == text
    assert [spec.name for spec in model.requests[0].tools] == ["dump"]
    assert (result.status, [item.kind for item in result.interventions]) == (Status.ANSWERED, ["result_cut"])


async def test_a_forced_choice_relaxes_after_one_round():
    model = ScriptedModel(ToolCall("now"), "Done.")
    await Agent(model, tools=[tool(lambda: 1, name="now")], settings={"tool_choice": "now"}).run("Go")
    assert [request.settings.tool_choice for request in model.requests] == ["now", None]


async def test_polling_whose_result_changes_is_progress_and_a_cycle_is_not():
    ticks = itertools.cycle(["queued", "running"])
    tools = [tool(lambda: next(ticks), name="poll"), tool(lambda n: "same", name="look")]
    polling = ScriptedModel(*[ToolCall("poll")] * 9, "Done.")
    assert (await Agent(polling, tools=tools).run("Go")).interventions == []
    cycle = ScriptedModel(*[ToolCall("look", {"n": n % 2}) for n in range(20)])
    result = await Agent(cycle, tools=tools).run("Go")
    assert (result.status, result.steps) == (Status.NEEDS_HELP, 18)


class NoSuchNote(FileNotFoundError):
    pass


@pytest.mark.parametrize(
    ("error", "kind"),
    [(NoSuchNote("a"), "file_not_found"), (OSError(errno.ENOSPC, "full"), "resource_exhausted")],
)
async def test_a_failure_is_typed_by_the_bases_and_code_of_its_exception(error, kind):
    def save():
        raise error

    agent = Agent(ScriptedModel(ToolCall("save"), "It failed."), tools=[save])
    log = await agent.store.read((await agent.run("Go")).session)
    assert [entry.data["type"] for entry in log if entry.kind == "control.violation"] == [kind]
