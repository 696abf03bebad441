"""What goes over the wire, checked against the vendors' own types."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from surefoot import Agent
from surefoot.core.errors import BadRequestError
from surefoot.core.messages import Document, Image, Message, Opaque, Reasoning, Text, ToolCall, ToolResult
from surefoot.core.model import Profile, Settings
from surefoot.models.history import paired
from tests.models.providers import APIS, HELLO, READ, ask, connect, exchange, lines, validate

every_api = pytest.mark.parametrize("api", APIS)
PICTURE, PDF = Image(data=b"\x89PNG"), Document(data=b"%PDF-1.7")
OPENAI = Profile(provider="azure", constrained_decoding=True)


class Line(BaseModel):
    count: int = Field(ge=1)
    note: str | None = None


class Order(BaseModel):
    first: Line = Field(description="The main one")


class Tree(BaseModel):
    children: list["Tree"]


class Tally(BaseModel):
    counts: dict[str, int]


@pytest.fixture
def sent(serve):
    async def send(api, *messages, model=None, **request):
        client, server = connect(serve, api, **(model or {}))
        await ask(client, *messages, **request)
        validate(api, server.requests[0])
        return server.requests[0]

    return send


@every_api
@pytest.mark.parametrize(
    ("choice", "streaming"), [(None, True), ("none", False), ("required", True), ("read_file", False)]
)
async def test_a_full_request_fits_the_vendors_types(sent, api, choice, streaming):
    settings = Settings(
        temperature=0.5,
        top_p=0.9,
        max_tokens=4000,
        stop="END",
        seed=7,
        reasoning_effort="low",
        tool_choice=choice,
        parallel_tool_calls=False,
    )
    body = await sent(
        api,
        Message("system", (Text("Be kind."),)),
        Message.user("Look:", PICTURE, PDF, Image(url="https://example.com/a.png")),
        Message.assistant("Seen."),
        HELLO,
        *exchange("call_1", path="a"),
        Message.harness("Answer now."),
        instructions="Be brief.",
        tools=[READ],
        settings=settings,
        output_schema=Order.model_json_schema(),
        hosted_search=True,
        model={"streaming": streaming},
    )
    text = json.dumps(body)
    assert all(part in text for part in ("Be brief.", "Be kind.", "iVBORw==", "4000", "The main one"))
    assert ("JVBERi0xLjc=" in text) == (api != "ollama")
    assert ("web_search" in text) == (api in ("responses", "anthropic"))
    assert bool(body.get("stream")) == streaming


@every_api
async def test_the_validation_can_fail(sent, api):
    body = await sent(api, HELLO, *exchange("a"), tools=[READ])
    history = "input" if api == "responses" else "messages"
    for spoil in (
        lambda body: body.update(colour="red"),
        lambda body: body[history][1].update(colour="red"),
        lambda body: body[history][0].update(content=7),
        lambda body: body[history][0].pop("role"),
        lambda body: body["tools"][0].update(colour="red"),
    ):
        spoilt = copy.deepcopy(body)
        spoil(spoilt)
        with pytest.raises((AssertionError, ValueError)):
            validate(api, spoilt)


@pytest.mark.parametrize(
    ("api", "model", "expected"),
    [
        ("chat", {}, {"temperature": 0, "max_tokens": 50, "stop": ["X"], "seed": 0}),
        ("chat", {"profile": OPENAI}, {"max_completion_tokens": 50, "max_tokens": None}),
        ("chat", {"profile": Profile(provider="mistral")}, {"random_seed": 0, "stream_options": None}),
        ("responses", {}, {"temperature": 0, "max_output_tokens": 50, "store": False}),
        ("anthropic", {}, {"temperature": 0, "max_tokens": 50, "stop_sequences": ["X"]}),
        ("anthropic", {"name": "claude-opus-5"}, {"temperature": None}),
    ],
)
async def test_settings_get_each_providers_names(serve, api, model, expected):
    client, server = connect(serve, api, **model)
    await ask(client, settings=Settings(temperature=0, max_tokens=50, stop="X", seed=0))
    assert {name: server.requests[0].get(name) for name in expected} == expected


async def test_extra_merges_into_objects_and_none_removes(serve):
    model, server = connect(serve, "ollama")
    extra = {"options": {"top_k": 3, "seed": None}, "shift": None, "keep_alive": "1h"}
    await ask(model, settings=Settings(temperature=0, seed=1, max_tokens=5, extra=extra))
    body = server.requests[0]
    assert body["options"] == {"num_ctx": 16384, "temperature": 0, "num_predict": 5, "top_k": 3}
    assert body["keep_alive"] == "1h" and "shift" not in body


@every_api
async def test_extra_passes_through_or_says_why_not(serve, api):
    model, server = connect(serve, api)
    await ask(model, settings=Settings(extra={"novel": {"a": None}}))
    assert server.requests[0]["novel"] == {"a": None}
    with pytest.raises(BadRequestError, match="not JSON"):
        await ask(model, settings=Settings(extra={"novel": object()}))


@every_api
async def test_a_foreign_and_broken_history_is_made_valid(sent, api):
    private = Reasoning("secret", provider_data={"signature": "secret", "field": "reasoning"})
    calls = [ToolCall("read_file", id=name, provider_data={"item_id": "secret"}) for name in ("a b", "lost")]
    body = await sent(
        api,
        HELLO,
        Message("assistant", (), origin="other:model"),
        Message("assistant", (private, Text(" \n")), origin="other:model"),
        Message("assistant", (private, Opaque({"type": "secret"}), *calls), origin="other:model"),
        Message.user("Hurry."),
        Message("tool", (ToolResult(call_id="a b", name="read_file", content=""),)),
        Message("tool", (ToolResult(call_id="nobody", name="read_file", content="stray"),)),
    )
    text, history = json.dumps(body), body.get("messages") or body["input"]
    assert "secret" not in text and "a b" not in text
    assert (
        text.index("(no output)")
        < text.index("outcome is unknown")
        < text.index("stray")
        < text.index("Hurry")
    )
    assert sum(item.get("role") == "assistant" for item in history) == (api != "responses")
    # Anthropic alone wants to know the tools that the history mentions.
    assert body.get("tool_choice") == ({"type": "none"} if api == "anthropic" else None)


IDS = st.sampled_from(["", "a", "b", "a_1"])
PARTS = st.one_of(
    st.just(Text("x")),
    st.builds(ToolCall, st.just("f"), id=IDS, problem=st.sampled_from([None, None, "cut_off"])),
    st.builds(ToolResult, call_id=IDS, name=st.just("f"), content=st.uuids().map(str)),
)
MESSAGES = st.builds(
    Message, st.sampled_from(["user", "assistant", "tool"]), st.lists(PARTS, max_size=3).map(tuple)
)


@given(st.lists(MESSAGES, max_size=7))
def test_any_history_ends_up_paired_and_loses_no_result(messages):
    ordered, expected, ids = paired(messages), [], []
    for message in ordered:
        assert [result.call_id for result in message.results] == expected
        expected = [call.id for call in message.calls] if message.role == "assistant" else []
        ids += expected
    assert not expected and all(ids) and len(set(ids)) == len(ids)
    assert all(result.content in repr(ordered) for message in messages for result in message.results)
    assert paired(ordered) == ordered


@every_api
async def test_a_message_is_encoded_once(serve, api):
    (model, server), (asked, answered) = connect(serve, api), exchange("a", path="first")
    await ask(model, HELLO, asked, answered, tools=[READ])
    asked.calls[0].arguments["path"] = "second"  # Only a second encoding could notice.
    await ask(model, HELLO, asked, answered, *exchange("b"), tools=[READ])
    assert "first" in json.dumps(server.requests[1])


@every_api
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_a_text_file_is_sent_as_text(sent, api, encoding):
    document = Document(data="café".encode(encoding), media_type="text/csv", name="menu.csv")
    assert r"menu.csv:\ncaf\u00e9" in json.dumps(await sent(api, Message.user("Read", document)))


async def test_openai_gets_a_strict_schema_where_one_exists(sent):
    async def described(kind):
        return (await sent("responses", tools=[READ], output_schema=kind.model_json_schema()))["text"][
            "format"
        ]

    order = await described(Order)
    line = order["schema"]["$defs"]["Line"]
    assert order["strict"] and order["schema"]["properties"]["first"]["anyOf"] == [{"$ref": "#/$defs/Line"}]
    assert (line["required"], line["additionalProperties"]) == (["count", "note"], False)
    assert line["properties"]["count"] == {"type": "integer", "description": '{"minimum":1}'}
    assert (await described(Tree))["schema"]["type"] == "object"
    tally = await described(Tally)
    assert (tally["strict"], tally["schema"]) == (False, Tally.model_json_schema())
    body = await sent(
        "chat", tools=[READ], output_schema=Order.model_json_schema(), model={"profile": OPENAI}
    )
    assert body["response_format"]["json_schema"]["schema"] == order["schema"] and body["tools"]


@pytest.mark.parametrize(("kind", "is_enforced"), [(Order, True), (Tree, False), (Tally, False)])
async def test_anthropic_enforces_a_schema_or_is_told_it(sent, kind, is_enforced):
    body = await sent("anthropic", output_schema=kind.model_json_schema())
    assert ("output_config" in body, "system" in body) == (is_enforced, not is_enforced)


@pytest.mark.parametrize(("api", "field"), [("chat", "response_format"), ("ollama", "format")])
async def test_a_schema_never_keeps_a_model_from_calling(sent, api, field):
    request = {"tools": [READ], "output_schema": Line.model_json_schema()}
    free = await sent(api, **request)
    assert field not in free and free["tools"] and '"count"' in free["messages"][0]["content"]
    final = await sent(api, **request, settings=Settings(tool_choice="none"))
    assert field in final and "tools" not in final


async def test_hosted_search_needs_the_request_and_the_profile(sent):
    assert (await sent("responses", hosted_search=True))["tools"] == [{"type": "web_search"}]
    assert "tools" not in await sent("responses")
    assert "tools" not in await sent("anthropic", hosted_search=True, model={"profile": Profile()})


async def test_an_agents_schema_is_described_only_once(serve):
    def ready() -> bool:
        """Say whether the order is ready."""
        return True

    model, server = connect(serve, "ollama", lines({"message": {"content": '{"count": 2}'}, "done": True}))
    assert (await Agent(model, tools=[ready], output=Line).run("How many?")).output == Line(count=2)
    assert server.requests[0]["messages"][0]["content"].count('"minimum"') == 1
