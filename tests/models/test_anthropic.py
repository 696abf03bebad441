import json
import re

import pytest

from surefoot import Agent
from surefoot.core.errors import ModelConnectionError, ServerError
from surefoot.core.messages import Message, ToolResult
from surefoot.core.model import Settings, ToolSpec, Usage
from surefoot.harness import Compaction, WebSearch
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


def enforcing(rule, *replies):
    """A script that refuses with the words that `rule` returns, and else goes through the replies."""
    waiting = list(replies or [OK["anthropic"]])

    def answer(body):
        if refusal := rule(body):
            return error(400, refusal)
        return waiting.pop(0) if len(waiting) > 1 else waiting[0]

    return answer


async def test_arguments_stream_eagerly_unless_a_proxy_refuses_that(serve):
    def rule(body):
        is_eager = body["tools"][0].get("eager_input_streaming")
        return is_eager and "tools.0.custom.eager_input_streaming: Extra inputs are not permitted"

    model, server = connect(serve, "anthropic", enforcing(rule))
    for _ in range(2):
        await ask(model, tools=[READ], hosted_search=True)
    validate("anthropic", server.requests[0])
    assert [bool(rule(body)) for body in server.requests] == [True, False, False]


async def test_refused_property_keys_are_renamed_there_and_back(serve):
    text = {"type": "string"}
    row = {"type": "object", "properties": {"größe": text, "x" * 65: text}}
    properties = {"$top": text, "@top": text, "": text, "rows[]": {"type": "array", "items": row}, "ok": text}
    spec = ToolSpec("find", "Find.", {"type": "object", "properties": properties, "required": ["$top"]})
    arguments = {"$top": "1", "@top": "2", "": "3", "rows[]": [{"größe": "4", "x" * 65: "5"}], "ok": "6"}
    written = []

    def answer(body):
        schema = body["tools"][0]["input_schema"]
        keys = list(schema["properties"])
        inner = list(schema["properties"][keys[3]]["items"]["properties"])
        if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in keys + inner):
            return error(400, "tools.0.custom.input_schema.properties: Property keys should match pattern")
        assert schema["required"] == keys[:1]
        rows = [dict(zip(inner, "45", strict=True))]
        written.append(dict(zip(keys, ["1", "2", "3", rows, "6"], strict=True)))
        return claude(USE | {"name": "find", "input": written[-1]}, stop="tool_use")

    model, server = connect(serve, "anthropic", answer)
    response = await ask(model, tools=[spec])
    assert response.calls[0].arguments == json.loads(response.calls[0].raw_arguments) == arguments
    again = await ask(model, HELLO, response.message, RESULT, tools=[spec])
    assert (again.calls[0].arguments, len(server.requests)) == (arguments, 3)
    assert server.requests[2]["messages"][1]["content"][0]["input"] == written[0]


@pytest.mark.parametrize(("unions", "optional", "enforced"), [(16, 24, True), (17, 0, False), (0, 25, False)])
async def test_a_schema_past_the_limits_goes_into_the_instructions(serve, unions, optional, enforced):
    required = {f"u{n}": {"anyOf": [{"type": "string"}, {"type": "null"}]} for n in range(unions)}
    properties = required | {f"o{n}": {"type": "string"} for n in range(optional)}
    inner = {"type": "object", "properties": properties, "required": list(required)}
    model, server = connect(serve, "anthropic")
    await ask(model, output_schema={"type": "object", "properties": {"in": inner}, "required": ["in"]})
    assert ("output_config" in server.requests[0], "system" in server.requests[0]) == (enforced, not enforced)


async def test_a_grammar_that_is_too_large_costs_only_that_schema_its_enforcement(serve):
    def rule(body):
        return "path" in json.dumps(body.get("output_config")) and "The compiled grammar is too large."

    model, server = connect(serve, "anthropic", enforcing(rule))
    for schema in (READ.parameters, {"type": "object", "properties": {"n": {"type": "integer"}}}):
        assert (await ask(model, output_schema=schema)).text == "ok"
    assert ["output_config" in body for body in server.requests] == [True, False, True]
    assert "path" in server.requests[1]["system"][0]["text"]


@pytest.mark.parametrize("has_beta", [True, False])
async def test_thinking_survives_a_compaction(serve, has_beta):
    def prefix(messages):
        blocks = [block for message in messages for block in message["content"]]
        return str(hash(str([block.get("text") or block.get("content") for block in blocks])))

    refused, replayed = [], []

    def answer(body):
        binding, messages = body.get("thinking", {}).get("block_binding"), body["messages"]
        beta = "thinking-binding-controls-2026-08-01" in server.headers[-1].get("anthropic-beta", "")
        assert bool(binding) == beta
        if binding and not has_beta:
            return error(400, "thinking.adaptive.block_binding: Extra inputs are not permitted")
        signed = [
            (n, m["content"][0]["signature"])
            for n, m in enumerate(messages)
            if "signature" in m["content"][0]
        ]
        valid = [signature == prefix(messages[:n]) for n, signature in signed]
        if not all(valid) and binding != {"prefix_mismatch_behavior": "drop_block"}:
            refused.append(body)
            return error(
                400,
                "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
            )
        replayed.append(valid[-1:] == [True])
        if len(replayed) == 12:
            return claude({"type": "text", "text": "Done."})
        use = USE | {"id": f"toolu_{len(replayed)}", "input": {"path": str(len(replayed))}}
        return claude(THINKING | {"signature": prefix(messages)}, use, stop="tool_use")

    def read_file(path: str) -> str:
        return f"File {path}: " + "x" * 2000

    model, server = connect(serve, "anthropic", answer, name="claude-opus-5-5")
    result = await Agent(model, tools=[read_file], extensions=[Compaction(context_window=7000)]).run("Go")
    assert (result.text, [item.kind for item in result.interventions].count("compaction")) == ("Done.", 1)
    if has_beta:
        assert len(refused) == 1 and replayed[-2:] == [True, True]


async def test_an_organisation_with_search_off_gets_the_named_back_end(serve):
    def rule(body):
        is_hosted = any("type" in tool for tool in body.get("tools", ()))
        return is_hosted and "Web search is not enabled for this organization."

    model, server = connect(
        serve, "anthropic", enforcing(rule, claude(USE, stop="tool_use"), OK["anthropic"])
    )

    def read_file(path: str) -> str:
        return "text"

    agent = Agent(model, tools=[read_file], extensions=[WebSearch("searxng", base_url=server.root)])
    assert (await agent.run("Go")).text == "ok"
    assert [bool(rule(body)) for body in server.requests] == [True, False, False]
    assert "web_search" in [tool["name"] for tool in server.requests[2]["tools"]]


@pytest.mark.parametrize(
    ("name", "sent"),
    [("claude-opus-4-6", ["high"]), ("claude-opus-4-7", ["xhigh"]), ("claude-haiku-9", ["xhigh", "high"])],
)
async def test_xhigh_goes_only_to_models_that_have_it(serve, name, sent):
    def rule(body):
        lacks = body["output_config"]["effort"] == "xhigh" and name != "claude-opus-4-7"
        return lacks and "This model does not support effort level 'xhigh'."

    model, server = connect(serve, "anthropic", enforcing(rule), name=name)
    await ask(model, settings=Settings(reasoning_effort="xhigh"))
    assert [body["output_config"]["effort"] for body in server.requests] == sent
