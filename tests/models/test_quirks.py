"""Ways in which servers depart from the API that they imitate."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from surefoot.agent import Agent
from surefoot.control.repair import Repair
from surefoot.core.errors import BadRequestError, ModelConnectionError, ProviderRateLimitError, ServerError
from surefoot.core.events import CallDelta
from surefoot.core.messages import Message
from surefoot.core.model import Profile, Settings, ToolSpec, Usage
from surefoot.models.wire import read_call
from tests.models.providers import APIS, HELLO, OK, READ, ask, chat, chunk, connect, exchange, validate
from tests.support.server import Raw, call, error, event, sse


def piece(arguments, name=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def whole(arguments, name="read_file", finish="tool_calls", **fields):
    return chat({"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}, finish)


def read_file(path: str) -> str:
    """Read a file."""
    return f"contents of {path}"


@pytest.fixture
def reply_to(serve):
    return lambda reply, **options: ask(connect(serve, "chat", reply)[0], **options)


@pytest.mark.parametrize("index", [{}, {"index": 0}])
@pytest.mark.parametrize("ids", [("a", "b"), ("", ""), ("same", "same")])
async def test_calls_are_told_apart_without_indexes(reply_to, index, ids):
    deltas = []
    for call_id, path in zip(ids, "xy", strict=True):
        deltas += [piece('{"path":', "read_file", id=call_id, **index), piece(f'"{path}"}}', **index)]
    response = await reply_to(sse(*deltas, chunk("tool_calls")))
    assert [c.arguments for c in response.calls] == [{"path": "x"}, {"path": "y"}]
    assert len({c.id for c in response.calls} - {""}) == 2


WHOLE = '{"path": "a"}'


@pytest.mark.parametrize(
    "pieces",
    [
        [WHOLE, WHOLE],
        ['{"pa', '{"path": ', WHOLE],
        ["", '{"pa', WHOLE, WHOLE],
        ['{"path"', ': "a"}', WHOLE],
        ['{"path"', ': "a"}'] * 2,
        ["{}", '{"path"', ': "a"}'],
    ],
)
@pytest.mark.parametrize("later", [{}, {"name": "read_file", "id": "k"}])
async def test_arguments_that_are_streamed_again_make_one_call(reply_to, pieces, later):
    rest = [piece(text, index=0, **later) for text in pieces[1:]]
    response = await reply_to(sse(piece(pieces[0], "read_file", id="k", index=0), *rest, chunk("tool_calls")))
    assert [(c.arguments, c.problem) for c in response.calls] == [({"path": "a"}, None)]


@pytest.mark.parametrize(("ids", "count"), [("kk", 1), ("ab", 2)])
async def test_only_its_id_makes_a_call_at_another_index_a_repeat(reply_to, ids, count):
    deltas = [piece(WHOLE, "read_file", id=one, index=index) for index, one in enumerate(ids)]
    assert len((await reply_to(sse(*deltas, chunk("tool_calls")))).calls) == count


async def test_pieces_that_only_look_repeated_are_joined(reply_to):
    response = await reply_to(sse(piece('{"a":', "f", id="k"), piece('{"a":1}}'), chunk("tool_calls")))
    assert [c.arguments for c in response.calls] == [{"a": {"a": 1}}]


async def test_interleaved_calls_and_repeated_names(reply_to):
    response = await reply_to(
        sse(
            piece('{"a"', "one", index=0, id="x"),
            piece('{"b"', "two", index=1, id="y"),
            piece(":1}", "one", index=0),
            piece(":2}", "two", index=1, id="y"),
            piece("", "one", index=0),
            "[DONE]",
        )
    )
    assert [(c.name, c.arguments) for c in response.calls] == [("one", {"a": 1}), ("two", {"b": 2})]


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_ids_reused_across_turns_go_out_unique(serve, api):
    model, server = connect(serve, api)
    await ask(model, HELLO, *exchange("functions.read:0"), *exchange("functions.read:0"), tools=[READ])
    ids = re.findall(r'"(?:id|call_id|tool_call_id|tool_use_id)": "(.*?)"', json.dumps(server.requests[0]))
    assert len(ids) == 4 and ids[0] == ids[1] != ids[2] == ids[3]
    assert api == "chat" or all(re.fullmatch(r"[\w-]+", one) for one in ids)


def like_mistral(body):
    roles = " ".join(message["role"] for message in body["messages"])
    if any(not re.fullmatch("[a-zA-Z0-9]{9}", m.get("tool_call_id", "a" * 9)) for m in body["messages"]):
        return error(400, "Tool call id was toolu_1 but must be a-z, A-Z, 0-9, with a length of 9.")
    return error(400, "Unexpected role 'user' after role 'tool'") if "tool user" in roles else "ok"


@pytest.mark.parametrize(
    ("options", "requests"),
    [({"profile": Profile(provider="mistral")}, 2), ({"name": "Devstral-Small"}, 2), ({}, 3)],
)
async def test_mistral_rules_come_from_a_preset_a_name_or_one_refusal(serve, options, requests):
    model, server = connect(serve, "chat", like_mistral, **options)
    for _ in range(2):
        assert (await ask(model, HELLO, *exchange("toolu_1"), Message.harness("Answer."))).text == "ok"
    assert len(server.requests) == requests


@pytest.mark.parametrize(
    ("sent", "read"), [({"path": "é"}, {"path": "é"}), ("", {}), (None, {}), ("null", {})]
)
async def test_arguments_as_an_object_or_empty(reply_to, sent, read):
    (found,) = (await reply_to(whole(sent))).calls
    assert (found.arguments, found.problem) == (read, None)


async def test_content_switches_between_list_and_string(reply_to):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    listed = chunk(content=[thinking, {"type": "text", "text": "It is "}])
    response = await reply_to(sse(listed, chunk("stop", content="4.")))
    assert (response.message.reasoning, response.text) == ("Hm.", "It is 4.")


@pytest.mark.parametrize("reasons", [["stop"], [""], ["tool_calls", "stop"], [None]])
async def test_the_calls_decide_the_finish_reason(reply_to, reasons):
    response = await reply_to(sse(piece("{}", "now", id="a"), *map(chunk, reasons), "[DONE]"))
    assert (response.finish_reason, len(response.calls)) == ("calls", 1)
    assert (await reply_to(chat({"content": "Hi."}, "tool_calls"))).finish_reason == "stop"


@pytest.mark.parametrize(
    ("arguments", "finish"), [('{"path": "a', "tool_calls"), ('{"path": "a"}', "length")]
)
async def test_a_cut_off_call_is_marked_and_never_replayed(serve, arguments, finish):
    model, server = connect(serve, "chat", whole(arguments, finish=finish), "ok")
    response = await ask(model)
    assert [(c.problem, c.arguments, c.raw_arguments) for c in response.calls] == [("cut_off", {}, arguments)]
    await ask(model, HELLO, response.message, Message.harness("Again."))
    assert [message["role"] for message in server.requests[1]["messages"]] == ["user", "user"]


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)


@given(VALUES)
def test_every_beginning_of_valid_arguments_is_cut_off(value):
    raw = json.dumps({"key": value})
    assert {read_call("f", raw[:end]).problem for end in range(1, len(raw))} == {"cut_off"}
    assert read_call("f", raw).arguments == {"key": value}


@pytest.mark.parametrize("raw", ['{"a": 1,}', "{'a': 1}", '{"a": "5" nail"}', "[1]", '{"a": NaN}', "{}{"])
def test_broken_arguments_are_malformed(raw):
    assert read_call("f", raw).problem == "malformed"


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        ({"error": {"message": "Upstream died", "code": 502}}, ServerError),
        ({"error": {"message": "Slow down", "code": "429"}}, ProviderRateLimitError),
        ({"choices": [{"error": {"message": "Upstream died"}}]}, ServerError),
        (chunk("error"), ServerError),
    ],
)
async def test_an_error_inside_a_stream_is_a_failure(reply_to, failure, kind):
    with pytest.raises(kind):
        await reply_to(sse(chunk(content="The ans"), failure, "[DONE]"))


async def test_crlf_comments_padding_and_no_done(reply_to):
    text = json.dumps(chunk(content="é\u2028x"), ensure_ascii=False)
    body = f": busy\r\n\r\n   \n\ndata:{text}\r\n\r\ndata: {json.dumps(chunk('stop'))}".encode()
    assert (await reply_to(Raw([bytes([byte]) for byte in body]))).text == "é\u2028x"


@pytest.mark.parametrize("rest", ["", "dat", 'data: {"choi'])
async def test_a_stream_with_no_sign_of_an_end_is_cut_off(reply_to, rest):
    with pytest.raises(ModelConnectionError):
        await reply_to(Raw([event(chunk(content="The ans")), rest]))


@pytest.mark.parametrize("api", APIS)
async def test_keep_alives_are_not_events(serve, api):
    events = []
    idle = {"chat": chunk(content=""), "ollama": {"message": {"content": ""}}}.get(api, {"type": "ping"})
    model, _ = connect(serve, api, Raw([": ping\n\n", event(idle)] * 3))
    with pytest.raises(ModelConnectionError):
        await ask(model, on_event=events.append)
    assert events == []


async def test_call_deltas_count_as_progress(reply_to):
    events = []
    await reply_to(call("read_file", path="a.txt"), on_event=events.append)
    assert "".join(e.text for e in events if isinstance(e, CallDelta)) == '{"path": "a.txt"}'


async def test_a_channel_token_is_cut_from_the_name(serve):
    model, _ = connect(serve, "chat", whole('{"path": "a"}', name="read_file<|channel|>commentary"))
    assert [c.name for c in (await ask(Repair(model), tools=[READ])).calls] == ["read_file"]


@pytest.mark.parametrize("in_stream", [False, True])
async def test_a_call_that_groq_rejects_is_recovered(serve, in_stream):
    written = '<function=read_file>{"path": "a.txt"}</function>'
    failure = {
        "error": {"message": "Failed to call", "code": "tool_use_failed", "failed_generation": written}
    }
    reply = sse(chunk(content="Let"), failure) if in_stream else Raw(failure, 400)
    model, server = connect(serve, "chat", reply, "It says hi.")
    result = await Agent(model, tools=[read_file]).run("What is in a.txt?")
    assert result.text == "It says hi."
    assert server.requests[1]["messages"][-1]["content"] == "contents of a.txt"
    assert "call_rejected" in [item.kind for item in result.interventions]


async def test_a_rejected_call_with_nothing_to_recover_is_asked_for_again(serve):
    model, server = connect(serve, "chat", error(400, "No call", code="tool_use_failed"), "Done.")
    assert (await Agent(model, tools=[read_file]).run("Go")).text == "Done."
    assert len(server.requests[1]["messages"]) > len(server.requests[0]["messages"])


async def test_markup_despite_tool_choice_none_never_becomes_a_call(serve):
    markup = 'Done.\n<tool_call>{"name": "read_file", "arguments": {"path": "a"}}</tool_call>'
    model, _ = connect(serve, "chat", markup)
    response = await ask(Repair(model), tools=[READ], settings=Settings(tool_choice="none"))
    assert (response.text, response.calls) == ("Done.", [])


async def test_a_call_in_the_reasoning_is_asked_for_again(serve):
    thought = '<tool_call>{"name": "read_file", "arguments": {"path": "a"}}</tool_call>'
    model, server = connect(serve, "chat", chat({"reasoning": thought}), call("read_file", path="a"), "Hi.")
    assert (await Agent(model, tools=[read_file]).run("Go")).text == "Hi."
    assert "inside the reasoning" in server.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_goes_back_under_its_own_name_to_its_origin_only(serve, field):
    model, server = connect(serve, "chat", chat({"content": "Hi.", field: "Greet."}))
    other, elsewhere = connect(serve, "chat", name="another")
    history = HELLO, (await ask(model)).message, HELLO
    await ask(model, *history)
    await ask(other, *history)
    assert server.requests[1]["messages"][1] == {"role": "assistant", "content": "Hi.", field: "Greet."}
    assert elsewhere.requests[0]["messages"][1] == {"role": "assistant", "content": "Hi."}


async def test_reasoning_that_its_own_server_rejects_is_left_out(serve):
    refusal = error(400, "'messages.1' : property 'reasoning_content' is unsupported")
    model, server = connect(serve, "chat", chat({"content": "Hi.", "reasoning_content": "Hm"}), refusal, "ok")
    assert (await ask(model, HELLO, (await ask(model)).message, HELLO)).text == "ok"
    assert server.requests[2]["messages"][1] == {"role": "assistant", "content": "Hi."}


async def test_a_foreign_call_gets_what_deepseek_and_gemini_insist_on(serve):
    sent = {}
    for provider in ("deepseek", "gemini"):
        model, server = connect(serve, "chat", profile=Profile(provider=provider))
        await ask(model, HELLO, *exchange("a"))
        sent[provider] = server.requests[0]["messages"][1]
    assert sent["deepseek"]["reasoning_content"] == ""
    assert sent["gemini"]["tool_calls"][0]["extra_content"]["google"]["thought_signature"]


async def test_signatures_are_replayed_whole(serve):
    signed = {"google": {"thought_signature": "c2ln"}}
    details = [{"text": "One "}, {"text": "two", "signature": ""}, {"signature": "abc"}]
    deltas = [chunk(reasoning_details=[{"type": "reasoning.text", "index": 0, **d}]) for d in details]
    model, server = connect(serve, "chat", sse(*deltas, piece("{}", "f", extra_content=signed), "[DONE]"))
    await ask(model, HELLO, (await ask(model)).message)
    sent = server.requests[1]["messages"][1]
    assert sent["tool_calls"][0]["extra_content"] == signed
    assert sent["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "One two", "signature": "abc"}
    ]


@pytest.mark.parametrize(
    ("refusal", "field"),
    [
        ("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", "max_tokens"),
        ("Unrecognized request argument supplied: stream_options", "stream_options"),
        ("This response_format type is unavailable now", "response_format"),
    ],
)
async def test_a_refused_default_is_dropped_once_and_for_all(serve, refusal, field):
    model, server = connect(serve, "chat", lambda body: error(400, refusal) if field in body else OK["chat"])
    for _ in range(2):
        await ask(model, settings=Settings(max_tokens=9), output_schema={"type": "object"})
    assert [field in body for body in server.requests] == [True, False, False]


async def test_a_refusal_that_nothing_mends_is_raised(serve):
    model, server = connect(serve, "chat", error(400, "Unknown field stream_options"))
    with pytest.raises(BadRequestError):
        await ask(model)
    assert len(server.requests) == 2


@pytest.mark.parametrize("api", APIS)
async def test_foreign_schemas_are_normalised(serve, api):
    place = {"type": "object", "properties": {"$ref": {"type": "array"}, "b": {"type": "string"}}}
    nested = {"properties": {"to": {"$ref": "#/$defs/P", "description": "Where"}}, "$defs": {"P": place}}
    union = {
        "anyOf": [{"properties": {"a": {"type": "string"}}}, {"$ref": "#/$defs/P"}],
        "$defs": {"P": place},
    }
    before = json.dumps(nested)
    model, server = connect(serve, api)
    await ask(model, tools=[ToolSpec(f"t{n}", "", s) for n, s in enumerate([{}, nested, union])])
    tools = [tool.get("function", tool) for tool in server.requests[0]["tools"]]
    bare, moved, merged = (tool.get("parameters") or tool["input_schema"] for tool in tools)
    assert bare == {"type": "object", "properties": {}}
    assert moved["properties"]["to"] == {"anyOf": [{"$ref": "#/$defs/P"}], "description": "Where"}
    assert moved["$defs"]["P"]["properties"]["$ref"] == {"type": "array", "items": {}}
    assert "anyOf" not in merged and merged["properties"].keys() == {"a", "$ref", "b"}
    assert json.dumps(nested) == before
    if api != "ollama":  # Its client's types know only a few schema keywords.
        validate(api, server.requests[0])


async def test_usage_counts_reasoning_that_only_the_total_shows(reply_to):
    usage = {"prompt_tokens": 30, "completion_tokens": 5, "total_tokens": 60, "prompt_cache_hit_tokens": 20}
    response = await reply_to(chat({"content": "Hi."}, usage=usage))
    assert response.usage == Usage(input_tokens=30, output_tokens=30, cached_tokens=20, reasoning_tokens=25)
