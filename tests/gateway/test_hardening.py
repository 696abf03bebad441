"""Faulty replies, as each official SDK sees them through the gateway."""

import json

import pytest

from tests.gateway.support import ANSWER, QUESTION, READ, SCHEMA, AnthropicClient, OpenAIClient
from tests.support.server import Chat, Raw, call, error

CALLED = [("read_file", {"path": "app.cfg"})]
TEXT_CALL = '<tool_call>{"name": "read_file", "arguments": {"path": "app.cfg"}}</tool_call>'


def test_a_good_run_costs_no_extra_call_and_keeps_every_byte(connect):
    text = "  Use `<think>` and List<T>.\r\n"
    client = connect(Chat("I'll read it.", READ.calls), text)
    first = client.ask()
    assert (first.text, first.calls, first.reason) == ("I'll read it.", CALLED, "tool_calls")
    second = client.ask(first.history)
    assert (second.text, second.reason, second.tokens, second.model) == (text, "stop", (10, 5), "real")
    _, made, result = client.requests[1]["messages"]
    assert (result["tool_call_id"], result["content"]) == (made["tool_calls"][0]["id"], "port = 8443")
    assert len(client.requests) == 2


def test_calls_are_recovered_and_repaired(connect):
    faults = [
        TEXT_CALL,
        "<function=read_file>\n<parameter=path>\napp.cfg\n</parameter>\n</function>",
        '{"name": "read_file", "arguments": {"path": "app.cfg"}}',
        Chat(calls=[("read_file", '{"path": "app.cfg",}')]),
    ]
    client = connect(*faults)
    for _ in faults:
        reply = client.ask()
        assert (reply.text, reply.calls, reply.reason, reply.tokens) == ("", CALLED, "tool_calls", (10, 5))


def test_what_will_not_do_is_asked_for_again_and_usage_adds_up(connect, monkeypatch):
    monkeypatch.setattr("surefoot.control.holding.OPENING_SECONDS", 20)
    faults = [
        ("I'll read the file now.", "did not do it"),
        (Chat(None), "empty"),
        (" \n", "empty"),
        (Chat(calls=[("read_file", '{"path": "app')], finish="length"), "cut off"),
        (Chat('<tool_call>{"name": "read_file", "arguments": {"path": "app', finish="length"), "did not run"),
        (Chat(calls=[("read_file", '{"path" app.cfg}')]), "not a valid JSON object"),
        (call("open_file", path="x"), "The tools are: read_file"),
        (call("read_file", size=1), "'path' is a required property"),
    ]
    client = connect(*(reply for fault, _ in faults for reply in (fault, READ)))
    for _, feedback in faults:
        reply = client.ask()
        assert (reply.text, reply.calls, reply.tokens) == ("", CALLED, (20, 10))
        assert feedback in client.requests[-1]["messages"][-1]["content"]


def test_reasoning_moves_to_its_own_field(connect):
    reply = connect(f"<think>\nEasy.\n</think>\n\n{ANSWER}").ask(schema=None)
    assert (reply.text, reply.reasoning) == (ANSWER, "Easy.")
    thought = "They want the port, which is in the file that I have read. " * 8
    warned = connect(f"{thought}\n</think>\n\n{ANSWER}", profile={"opens_reasoning": True}).ask()
    assert (warned.text, warned.reasoning) == (ANSWER, thought.strip())


def test_at_the_bound_nothing_is_made_up(connect):
    client = connect(call("read_file", size=1))
    with pytest.raises(client.errors.InternalServerError, match="no usable reply in 3 attempts") as caught:
        client.ask()
    assert (caught.value.status_code, caught.value.response.headers["x-should-retry"]) == (502, "false")
    assert len(client.requests) == 3
    cut_off = Chat(calls=[("read_file", '{"path": "app"}')], finish="length")
    client = connect(
        "I'll read the file now.", cut_off, Chat(calls=[*READ.calls, ("rm", {})]), "", max_nudges=0
    )
    assert client.ask().text == "I'll read the file now."
    reply = client.ask()
    assert (reply.text, reply.calls, reply.reason) == ("", [], "length")
    assert client.ask().calls == CALLED
    with pytest.raises(client.errors.InternalServerError, match="empty"):
        client.ask()


def test_tools_go_in_the_prompt_when_the_server_has_none(connect):
    client = connect(error(400, "smol does not support tools"), TEXT_CALL, ANSWER)
    first = client.ask()
    assert first.calls == CALLED
    assert client.ask(first.history).text == ANSWER
    assert ["tools" in request for request in client.requests] == [True, False, False]
    assert "read_file" in json.dumps(client.requests[2]["messages"][0])
    assert {message["role"] for message in client.requests[2]["messages"]} == {"system", "user", "assistant"}
    assert "port = 8443" in client.requests[2]["messages"][-1]["content"]


def test_tool_choice_is_kept_to(connect, sdk):
    client = connect(f"{ANSWER} " * 30, READ, f"{ANSWER}\n{TEXT_CALL}")
    reply = client.ask(tool_choice="required" if sdk is OpenAIClient else {"type": "any"})
    assert (reply.text, reply.calls, client.requests[1]["tool_choice"]) == ("", CALLED, "required")
    reply = client.ask(tool_choice="none" if sdk is OpenAIClient else {"type": "none"})
    assert (reply.text.strip(), reply.calls) == (ANSWER, [])


def test_passing_failures_are_retried(connect, monkeypatch):
    monkeypatch.setattr("surefoot.control.holding.OPENING_SECONDS", 20)
    busy = error(429, "Slow down", headers={"retry-after": "0"})
    client = connect(busy, busy, Raw('data: {"choices": [{"delta": {"content": "The po"}}]}\n\n'), ANSWER)
    assert client.ask().text == ANSWER


def test_upstream_errors_keep_their_kind(connect):
    cases = [
        (error(401, "Bad key upstream-key"), "AuthenticationError", "Bad key"),
        (error(404, "No such model"), "NotFoundError", "No such model"),
        (error(400, "maximum context length is 8192"), "BadRequestError", "8192"),
        (error(429, "Slow down", headers={"retry-after": "900"}), "RateLimitError", "Slow down"),
        (error(500, "Out of memory"), "InternalServerError", "Out of memory"),
    ]
    client = connect(*(reply for reply, _, _ in cases))
    for _, kind, words in cases:
        with pytest.raises(getattr(client.errors, kind), match=words) as caught:
            client.ask()
        body = caught.value.response.json()
        assert body.get("type") == ("error" if isinstance(client, AnthropicClient) else None)
        assert "upstream-key" not in body["error"]["message"]
        assert caught.value.response.headers.get("retry-after") == (
            "900" if kind == "RateLimitError" else None
        )


def _path(**keywords):
    return SCHEMA | {"properties": {"path": keywords}}


_DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)} | {"d60": {}}
_DIALECT = {"$schema": "http://json-schema.org/draft-07/schema#"}
_SLOW, _BAIT = "^(a+)+$", "a" * 60 + "!"


@pytest.mark.parametrize(
    ("schema", "attempts"),
    [
        (_path(pattern=_SLOW), 2),
        (_path(pattern=_SLOW, **_DIALECT) | _DIALECT, 2),
        (_path(pattern=r"^\p{L}+$"), 2),
        (_path(pattern="^(?=(a+)+$)"), 1),
        (_path(pattern="((a{1000}){1000}){1000}"), 1),
        ({"patternProperties": {_SLOW: {}}, "additionalProperties": False}, 1),
        (_path(**{"$ref": "#/$defs/d0"}) | {"$defs": _DOUBLING}, 1),
        ({"$ref": "#"}, 1),
        (_path(**{"$ref": "#/$defs/missing"}), 1),
        ({"type": "nonsense", "required": 7, "properties": []}, 1),
    ],
)
def test_no_schema_hangs_the_gateway_or_blocks_a_tool(front, http, schema, attempts):
    gateway = front(call("read_file", path=_BAIT, **{_BAIT: 1}), call("read_file", path="aa"))
    assert OpenAIClient(gateway.url, http, False).ask(QUESTION, schema).calls
    assert len(gateway.requests) == attempts
