import json

import pytest

from surefoot.core.errors import ContextLengthError, ModelConnectionError, NoCreditError, ServerError
from surefoot.core.model import Usage
from tests.models.providers import HELLO, OK, READ, ask, connect, output_text, responses, validate
from tests.support.server import Raw, error, sse

REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VhbGVk"}
SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "a"},
}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "read_file", "arguments": "{}"}
DELTA = {"type": "response.output_text.delta", "delta": "The"}


async def test_items_go_back_in_order_to_their_origin_only(serve):
    items = [REASONING, SEARCH, output_text("Reading.", status="completed", phase="commentary"), CALL]
    usage = {
        "input_tokens": 9,
        "output_tokens": 7,
        "input_tokens_details": {"cached_tokens": 4},
        "output_tokens_details": {"reasoning_tokens": 3},
    }
    model, server = connect(serve, "responses", Raw(responses(*items, usage=usage)))
    response = await ask(model, tools=[READ])
    assert response.usage == Usage(input_tokens=9, output_tokens=7, cached_tokens=4, reasoning_tokens=3)
    await ask(model, HELLO, response.message, tools=[READ])
    assert server.requests[1]["input"][1:5] == items
    assert server.requests[1]["include"] == ["reasoning.encrypted_content"]
    validate("responses", server.requests[1])
    for api, name in (("responses", "o3"), ("chat", "gpt-5"), ("anthropic", None), ("ollama", None)):
        other, elsewhere = connect(serve, api, name=name)
        await ask(other, HELLO, response.message, tools=[READ])
        validate(api, elsewhere.requests[0])
        assert not any(
            mark in json.dumps(elsewhere.requests[0]) for mark in ("rs_1", "ws_1", "msg_1", "fc_1")
        )


@pytest.mark.parametrize("items", [[REASONING], [REASONING | {"encrypted_content": None}, CALL]])
async def test_reasoning_that_cannot_be_replayed_is_not(serve, items):
    model, server = connect(serve, "responses", Raw(responses(*items)))
    await ask(model, HELLO, (await ask(model)).message, HELLO)
    assert "rs_1" not in json.dumps(server.requests[1])


async def test_a_model_without_encrypted_reasoning_is_not_asked_for_it_again(serve):
    refusal = error(400, "Encrypted content is not supported with this model.")
    model, server = connect(serve, "responses", refusal, OK["responses"])
    assert (await ask(model)).text == "ok"
    assert "include" not in server.requests[1]


async def test_an_incomplete_response_cuts_off_its_last_call(serve):
    body = responses(
        CALL,
        CALL | {"call_id": "call_2"},
        status="incomplete",
        incomplete_details={"reason": "max_output_tokens"},
    )
    response = await ask(
        connect(serve, "responses", sse({"type": "response.incomplete", "response": body}))[0]
    )
    assert (response.finish_reason, [call.problem for call in response.calls]) == (
        "length",
        [None, "cut_off"],
    )


async def test_items_count_when_the_last_event_leaves_them_out(serve):
    done = {"type": "response.output_item.done", "item": CALL}
    model, _ = connect(serve, "responses", sse(done, {"type": "response.completed", "response": responses()}))
    assert [call.id for call in (await ask(model)).calls] == ["call_1"]


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        ({"type": "error", "code": "insufficient_quota", "message": "No."}, NoCreditError),
        (
            {"type": "error", "error": {"code": "context_length_exceeded", "message": "No."}},
            ContextLengthError,
        ),
        ({"type": "response.failed", "response": {"error": {"code": "server_error"}}}, ServerError),
        (DELTA, ModelConnectionError),
    ],
)
async def test_a_stream_that_fails_or_stops_short_is_an_error(serve, last, kind):
    with pytest.raises(kind):
        await ask(connect(serve, "responses", sse(DELTA, last))[0])
