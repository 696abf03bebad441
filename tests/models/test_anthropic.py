import json

import pytest

from surefoot.core.errors import ModelConnectionError, ServerError
from surefoot.core.messages import Message, ToolResult
from surefoot.core.model import Settings, Usage
from tests.models.providers import HELLO, OK, READ, ask, claude, connect, exchange, validate
from tests.support.server import error, sse

THINKING = {"type": "thinking", "thinking": "Read it.", "signature": "c2ln"}
REDACTED = {"type": "redacted_thinking", "data": "b3BhcXVl"}
USE = {"type": "tool_use", "id": "toolu_1", "name": "read_file", "input": {"path": "a"}}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
RESULT = Message("tool", (ToolResult(call_id="toolu_1", name="read_file", content="No.", error="OSError"),))


def block(index, start, *deltas):
    opening = {"type": "content_block_start", "index": index, "content_block": start}
    return [opening, *({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)]


def ending(reason, **usage):
    return [
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]


async def test_streamed_thinking_is_replayed_unchanged(serve):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    stream = sse(
        {"type": "message_start", "message": {"model": "claude", "content": [], "usage": usage}},
        *block(
            0, THINKING | {"thinking": "", "signature": ""}, {"thinking": "Read it."}, {"signature": "c2ln"}
        ),
        *block(1, REDACTED),
        *block(2, USE | {"input": {}}, {"partial_json": '{"path"'}, {"partial_json": ': "a"}'}),
        *ending("tool_use", output_tokens=9, input_tokens=None, output_tokens_details={"thinking_tokens": 4}),
    )
    model, server = connect(serve, "anthropic", stream)
    response = await ask(model, tools=[READ])
    assert response.usage == Usage(
        input_tokens=125, output_tokens=9, cached_tokens=100, cache_write_tokens=20, reasoning_tokens=4
    )
    await ask(model, HELLO, response.message, RESULT, tools=[READ], settings=Settings(reasoning_effort="low"))
    body = server.requests[1]
    validate("anthropic", body)
    assert body["messages"][1]["content"] == [THINKING, REDACTED, USE]
    assert body["messages"][2]["content"][0]["is_error"] is True
    assert body["thinking"] == {"type": "enabled", "budget_tokens": 2048}


async def test_budgeted_thinking_waits_for_the_end_of_a_foreign_round_of_calls(serve):
    model, server = connect(serve, "anthropic")
    for rest in ([], [Message.assistant("Done."), HELLO]):
        await ask(model, HELLO, *exchange("a"), *rest, settings=Settings(reasoning_effort="high"))
    assert ["thinking" in body for body in server.requests] == [False, True]


async def test_thinking_whose_signature_is_refused_is_dropped(serve):
    refusal = error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    model, server = connect(serve, "anthropic", claude(THINKING, USE), refusal, OK["anthropic"])
    assert (await ask(model, HELLO, (await ask(model)).message, RESULT)).text == "ok"
    assert server.requests[2]["messages"][1]["content"] == [USE]


@pytest.mark.parametrize(
    ("name", "settings", "thinking", "choice"),
    [
        ("claude-haiku-4-5-20251001", {}, None, "any"),
        ("claude-haiku-4-5", {"reasoning_effort": "high", "max_tokens": 2000}, "enabled", "auto"),
        ("claude-haiku-4-5", {"reasoning_effort": "high", "max_tokens": 500}, None, "any"),
        (
            "claude-sonnet-4-20250514",
            {"extra": {"thinking": {"type": "enabled", "budget_tokens": 1024}}},
            "enabled",
            "auto",
        ),
        ("claude-sonnet-4-6", {"reasoning_effort": "minimal"}, "adaptive", "any"),
        ("claude-opus-4-8", {"reasoning_effort": "none"}, None, "any"),
        ("claude-opus-5-5", {}, None, "auto"),
    ],
)
async def test_thinking_and_forced_calls_follow_the_generation(serve, name, settings, thinking, choice):
    model, server = connect(serve, "anthropic", name=name)
    await ask(model, tools=[READ], settings=Settings(tool_choice="required", **settings))
    body = server.requests[0]
    validate("anthropic", body)
    assert (body.get("thinking", {}).get("type"), body["tool_choice"]["type"]) == (thinking, choice)
    if thinking == "enabled":
        assert 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"]


async def test_cache_breakpoints_move_with_the_history(serve):
    model, server = connect(serve, "anthropic")
    history = [HELLO, *exchange("a"), *exchange("b", "}]}"), Message.harness("Go on.")]
    for messages in (history[:3], history):
        await ask(model, *messages, instructions="Be brief.", tools=[READ])
    await ask(model, *history, instructions="Be brief.", settings=Settings(extra={"cache_control": None}))
    first, second, third = server.requests

    def marked(body):
        return [n for n, message in enumerate(body["messages"]) if "cache_control" in message["content"][-1]]

    assert (marked(first), marked(second)) == ([0, 2], [2, 5])
    assert second["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert "cache_control" not in json.dumps(third)


async def test_a_paused_turn_goes_on_by_itself(serve):
    paused = claude(SEARCH, stop="pause_turn", usage={"input_tokens": 10})
    rest = claude(FOUND, {"type": "text", "text": "At six."}, usage={"input_tokens": 30})
    model, server = connect(serve, "anthropic", paused, rest)
    response = await ask(model, hosted_search=True)
    assert (response.text, response.finish_reason, response.usage.input_tokens) == ("At six.", "stop", 40)
    assert server.requests[1]["messages"][-1] == {"role": "assistant", "content": [SEARCH]}
    await ask(model, HELLO, response.message, HELLO, hosted_search=True)
    assert server.requests[2]["messages"][1]["content"][:2] == [SEARCH, FOUND]
    validate("anthropic", server.requests[2])


async def test_a_turn_that_pauses_for_ever_ends_with_no_open_search(serve):
    model, server = connect(serve, "anthropic", claude(SEARCH, stop="pause_turn"))
    response = await ask(model, hosted_search=True)
    assert (response.finish_reason, response.message.parts, len(server.requests)) == ("length", (), 6)


async def test_a_refusal_is_filtered_and_explained(serve):
    model, _ = connect(serve, "anthropic", claude(stop="refusal", stop_details={"explanation": "Not that."}))
    response = await ask(model)
    assert (response.finish_reason, response.text) == ("filtered", "Not that.")


async def test_empty_arguments_are_valid_unless_the_tokens_ran_out(serve):
    opening = block(0, USE | {"input": {}}, {"partial_json": ""})
    for reason, problem in (("tool_use", None), ("max_tokens", "cut_off")):
        model, _ = connect(serve, "anthropic", sse(*opening, *ending(reason)))
        assert [(call.arguments, call.problem) for call in (await ask(model)).calls] == [({}, problem)]


async def test_a_stream_that_fails_or_stops_short_is_an_error(serve):
    opening = block(0, {"type": "text", "text": ""}, {"text": "The"})
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    for rest, kind in (([overloaded], ServerError), ([], ModelConnectionError)):
        with pytest.raises(kind):
            await ask(connect(serve, "anthropic", sse(*opening, *rest))[0])
