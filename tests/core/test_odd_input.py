"""Tools, options and answers that are not written the usual way."""

import threading
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

from surefoot import Agent, Message, Request, ToolCall, tool
from surefoot.control.repair import Repair
from surefoot.core import ConfigurationError, TextDelta
from surefoot.models import complete
from surefoot.testing import ScriptedModel


async def result_of(function, **arguments):
    model = ScriptedModel(ToolCall(function.__name__, arguments), "Done.")
    await Agent(model, tools=[function]).run("Go")
    return model.requests[1].messages[-1].results[0]


async def test_generators_are_gathered_off_the_event_loop():
    loop_thread = threading.get_ident()

    def blocking():
        yield threading.get_ident() != loop_thread

    async def streaming():
        yield 1
        yield 2

    assert (await result_of(blocking)).content == "[true]"
    assert (await result_of(streaming)).content == "[1,2]"


async def test_null_means_the_default_only_where_it_is_not_a_value():
    def find(query: str, limit: int = 5, after: int | None = 1):
        return [limit, after]

    assert (await result_of(find, query="a", limit=None, after=None)).content == "[5,null]"
    assert (await result_of(find, query=None)).error == "InvalidArguments"


@pytest.mark.parametrize(
    "options",
    [
        {"instructions": ["Be brief."]},
        {"name": None},
        {"settings": 0.5},
        {"store": Path("runs.db")},
        {"tool_options": {"timeout": 1}},
        {"output": {"type": "object"}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_option_of_the_wrong_type_fails_at_construction(options):
    with pytest.raises(ConfigurationError, match=f"^{next(iter(options))} "):
        Agent(ScriptedModel(), **options)


def test_a_tools_timeout_is_a_number():
    with pytest.raises(ConfigurationError, match="seconds"):
        tool(lambda: None, name="wait", timeout="5")


class Note(BaseModel):
    text: str


@pytest.mark.parametrize(
    "text", ["<think>a</think> b<|im_end|>", "a</think>b", "<function=erase></function>"]
)
async def test_markup_inside_a_json_answer_is_data(text):
    erase = tool(lambda: pytest.fail("The call was only quoted."), name="erase")
    model = ScriptedModel(Note(text=text).model_dump_json())
    result = await Agent(model, tools=[erase], output=Note).run("Quote the log")
    assert (result.output, result.interventions) == (Note(text=text), [])


@pytest.mark.parametrize("size", [1, 7, 100])
async def test_a_stream_that_cannot_retract_gets_such_an_answer_once(size):
    text = Note(text="Stop at<|im_end|>, or <think>a</think> b").model_dump_json()
    model, events = Repair(ScriptedModel(text, chunk_size=size), hold=True), []
    await complete(model, Request(messages=[Message.user("Quote the log")]), on_event=events.append)
    assert all(isinstance(event, TextDelta) for event in events)
    assert "".join(event.text for event in events) == text


async def test_a_bare_choice_is_an_answer():
    result = await Agent(ScriptedModel("spam\n"), output=Literal["spam", "ham"]).run("Classify this")
    assert result.output == "spam"
