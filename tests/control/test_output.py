import datetime
from dataclasses import dataclass
from typing import Literal

import pydantic
import pytest

from surefoot import Agent, Status, ToolCall, tool
from surefoot.core import ConfigurationError, OutputError, Profile
from surefoot.models import OpenAIChat
from surefoot.testing import ScriptedModel


class City(pydantic.BaseModel):
    name: str
    population: int = pydantic.Field(gt=0)


class Tree(pydantic.BaseModel):
    children: list["Tree"] = []


@dataclass
class Due:
    day: datetime.date


OSLO = '{"name": "Oslo", "population": 7}'


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (City, OSLO, City(name="Oslo", population=7)),
        (City, f"Here it is [1]:\n```json\n{OSLO}\n```\nEnjoy.", City(name="Oslo", population=7)),
        (
            City,
            "<think>{}</think>Sure: {'name': 'Oslo', 'population': '7',}",
            City(name="Oslo", population=7),
        ),
        (Due, '{"day": "2030-01-02"}', Due(datetime.date(2030, 1, 2))),
        (Tree, '{"children": [{}]}', Tree(children=[Tree()])),
        (list[City], f'{{"value": [{OSLO}]}}', [City(name="Oslo", population=7)]),
        (list[int], "[1, 2,]", [1, 2]),
        (int, "0", 0),
        (Literal["yes", "no"], '{"value": "no"}', "no"),
    ],
)
async def test_output_is_validated_without_another_call(kind, text, expected):
    agent = Agent(ScriptedModel(text), output=kind)
    result = await agent.run("Go", session="s")
    assert (result.status, result.output) == (Status.ANSWERED, expected)
    assert (await agent.run(session="s")).output == expected


async def test_the_validation_error_goes_back_to_the_model():
    model = ScriptedModel('{"name": "Oslo", "population": -1}', OSLO)
    result = await Agent(model, output=City).run("Go")
    assert "population: Input should be greater than 0" in model.requests[1].messages[-1].text
    assert '"population"' in model.requests[0].instructions and model.requests[0].output_schema is None
    assert (result.output.population, [item.kind for item in result.interventions]) == (7, ["output_retry"])


@pytest.mark.parametrize(
    ("kind", "text"),
    [(City, "Oslo."), (City, OSLO[:-1]), (list[int], "[1, 2"), (Tree, '{"children": [{}'), (City, "")],
)
async def test_an_unanswered_run_has_no_output(kind, text):
    result = await Agent(ScriptedModel(text, repeat_last=True), output=kind).run("Go")
    assert (result.status, result.output) == (Status.PARTIAL, None)
    assert isinstance(result.error, OutputError) is bool(text)


async def test_the_providers_schema_mode_is_used(serve):
    server = serve(OSLO)
    model = OpenAIChat("m", base_url=server.url, profile=Profile(constrained_decoding=True))
    assert (await Agent(model, output=City).run("Go")).output.name == "Oslo"
    assert server.requests[0]["response_format"]["json_schema"]["schema"]["required"] == [
        "name",
        "population",
    ]


async def test_a_schema_does_not_keep_a_prompted_model_from_calling_tools():
    profile = Profile(native_tools=False, constrained_decoding=True)
    model = ScriptedModel(
        '<tool_call>{"name": "count"}</tool_call>', "Seven live there.", OSLO, profile=profile
    )
    result = await Agent(model, tools=[tool(lambda: 7, name="count")], output=City).run("Go")
    assert result.output.population == 7
    assert [request.output_schema is not None for request in model.requests] == [False, False, True]


async def test_a_paused_run_has_no_output():
    ask = tool(lambda: 1, name="ask", approval=True)
    assert (await Agent(ScriptedModel(ToolCall("ask")), tools=[ask], output=int).run("Go")).output is None


def test_a_type_that_json_cannot_express():
    with pytest.raises(ConfigurationError, match="pydantic model"):
        Agent(ScriptedModel(), output=ScriptedModel)
