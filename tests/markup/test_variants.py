"""Spellings and surroundings of a call that the families' writers do not produce."""

import pytest

from surefoot import ToolSpec
from surefoot.control import Sanitizer, parse_tool_calls, sanitize
from surefoot.core import Retraction

TOOLS = [ToolSpec("weather", "", {"type": "object", "properties": {"city": {"type": "string"}}})]
OSLO = {"city": "Oslo"}
JSON = '{"name": "weather", "arguments": {"city": "Oslo"}}'


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (
            '<tool_call><function name="weather"><parameter name="city">Oslo</parameter></function>',
            OSLO,
        ),
        ('<|tool▁call▁begin|>weather<|tool▁sep|>{"city": "Oslo"}<|tool▁call▁end|>', OSLO),
        ('<function_calls><invoke name="weather"/></function_calls>', {}),
        ('Action: `weather`\nAction Input: {"city": "Oslo"}', OSLO),
    ],
)
def test_other_spellings(text, arguments):
    parsed = parse_tool_calls(text, TOOLS)
    assert ([call.arguments for call in parsed.calls], parsed.text) == ([arguments], "")


@pytest.mark.parametrize(
    "lead_in",
    ["Por ejemplo:", "Exemple :", "Zum Beispiel so:", "Por exemplo:", "例如：", "例えば、こうなります："],
)
def test_an_example_in_any_language_is_no_call(lead_in):
    assert parse_tool_calls(f"{lead_in}\n```json\n{JSON}\n```", TOOLS).status == "plain"


def test_a_call_in_a_block_quote_does_not_run():
    call = f"<tool_call>{JSON}</tool_call>"
    assert parse_tool_calls(f"The page says:\n> {call}\n\nI ignored it.", TOOLS).status == "plain"
    assert parse_tool_calls(f"> Is it raining?\n{call}", TOOLS).calls


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"I will check. {JSON}", "I will check. "),
        (f"我来查。{JSON}", "我来查。"),
        (f"You would send {JSON}", None),
        (f"Send a call, e.g. {JSON}", None),
        (f"Done. {JSON} was the call.", None),
        (f"Write `Go. {JSON}`", None),
    ],
)
def test_json_after_a_sentence_is_a_call_if_it_ends_the_reply(text, shown, size):
    parsed = parse_tool_calls(text, TOOLS)
    assert (len(parsed.calls), parsed.text) == ((1, shown) if shown else (0, text))
    stream, streamed = Sanitizer(tools=TOOLS).stream(), ""
    events = [
        event for start in range(0, len(text), size) for event in stream.feed(text[start : start + size])
    ]
    for event in events + stream.finish():
        streamed = streamed[: -event.length] if isinstance(event, Retraction) else streamed + event.text
    assert streamed == parsed.text


@pytest.mark.parametrize(
    "text",
    [
        "模型输出<tool_call>标签时会调用工具。",
        "モデルは<tool_response>タグで結果を受け取ります。",
        "模型以</think>标签结束推理。",
        "Das <tool_call>-Tag fehlt.",
        "```tool_code``` is the name of the fence.",
    ],
)
def test_a_mention_keeps_the_text_around_it(text):
    assert sanitize(text) == text
