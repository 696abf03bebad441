"""The Responses API. Every reply and event here passes the official SDK's types and its stream helper."""

import json
import threading

import httpx2
import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from tests.gateway.support import ANSWER, READ, SCHEMA, claude, events, paused
from tests.support.server import Chat, call, error

ROUTE = "/v1/responses"
QUESTION = {"role": "user", "content": "Which port does app.cfg set?"}
READER = {"type": "function", "name": "read_file", "parameters": SCHEMA, "strict": False}
GRAMMAR = {"type": "grammar", "syntax": "regex", "definition": "select .*"}
SQL = {"type": "custom", "name": "sql", "description": "Run a query.", "format": GRAMMAR}
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


def checked(stream):
    """The final response of a stream whose events are valid, in order, and add up to it."""
    for event in stream:
        EVENT.validate_python(event)
    assert [event["sequence_number"] for event in stream] == list(range(len(stream)))
    final = stream[-1]["response"]
    assert [e["item"] for e in stream if e["type"] == "response.output_item.done"] == final["output"]
    for index, item in enumerate(final["output"]):
        deltas = "".join(e["delta"] for e in stream if "delta" in e and e["output_index"] == index)
        parts = item.get("content") or item.get("summary") or ()
        whole = item.get("arguments") or item.get("input") or "".join(part["text"] for part in parts)
        assert deltas == whole or item["type"] == "tool_search_call"
    return final


@pytest.fixture
def start(front, is_stream):
    """Starts a gateway, whose `ask` goes through the SDK."""
    replies = []

    def record(reply):
        reply.read()
        replies.append(reply)

    def start(*script, **options):
        gateway = front(*script, **options)
        sdk = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="key", max_retries=0, http_client=http)

        def ask(input=None, **fields):
            fields |= {"model": "any", "input": [QUESTION] if input is None else input}
            if not is_stream:
                sdk.responses.create(**fields)
                return Response.model_validate(replies[-1].json())
            with sdk.responses.stream(**fields) as stream:
                *_, last = stream
            reply = Response.model_validate(checked(events(replies[-1])))
            assert (last.type, last.response.output_text) == (f"response.{reply.status}", reply.output_text)
            return reply

        gateway.ask, gateway.sdk = ask, sdk
        return gateway

    with httpx2.Client(trust_env=False, event_hooks={"response": [record]}) as http:
        yield start


def kinds(reply):
    return [item.type for item in reply.output]


def answered(reply, output="port = 8443"):
    """The conversation, with the reply and a result for each of its calls."""
    items = [item.to_dict() for item in reply.output]
    calls = [item for item in items if "call_id" in item]
    results = [{"type": f"{c['type']}_output", "call_id": c["call_id"], "output": output} for c in calls]
    return [QUESTION, *items, *results]


def offered(request):
    return {tool["function"]["name"]: tool["function"] for tool in request.get("tools", ())}


def test_a_plain_answer_with_its_settings_and_usage(start):
    gateway = start("Four.")
    reply = gateway.ask(
        "2 + 2?", instructions="Be brief.", temperature=0.5, max_output_tokens=99, reasoning={"effort": "low"}
    )
    assert (reply.output_text, reply.status, reply.model) == ("Four.", "completed", "real")
    assert (reply.usage.input_tokens, reply.usage.output_tokens, reply.usage.total_tokens) == (10, 5, 15)
    (sent,) = gateway.requests
    assert sent["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "2 + 2?"},
    ]
    assert (sent["temperature"], sent["max_tokens"], sent["reasoning_effort"]) == (0.5, 99, "low")


def test_a_faulty_model_finishes_a_tool_task(start):
    markup = '<tool_call>{"name": "read_file", "arguments": {"path": "app.cfg",}}</tool_call>'
    gateway = start("I'll read the file now.", markup, f"<think>It says so.</think>{ANSWER}")
    reply = gateway.ask(tools=[READER])
    (made,) = reply.output
    assert (made.name, json.loads(made.arguments)) == ("read_file", {"path": "app.cfg"})
    assert reply.usage.input_tokens == 20
    reply = gateway.ask(answered(reply), tools=[READER])
    assert kinds(reply) == ["reasoning", "message"]
    assert (reply.output[0].summary[0].text, reply.output_text) == ("It says so.", ANSWER)
    assert gateway.requests[-1]["messages"][-1]["content"] == "port = 8443"


def test_the_items_of_one_reply_go_back_as_one_message(start):
    calls = [("read_file", {"path": "app.cfg"}), ("read_file", {"path": "db.cfg"})]
    gateway = start(Chat("<think>Both.</think>Two files matter.", calls), ANSWER)
    reply = gateway.ask(tools=[READER])
    assert kinds(reply) == ["reasoning", "message", "function_call", "function_call"]
    gateway.ask(answered(reply), tools=[READER])
    _, said, *results = gateway.requests[-1]["messages"]
    assert said["content"] == "Two files matter."
    assert [made["id"] for made in said["tool_calls"]] == [result["tool_call_id"] for result in results]
    assert [result["content"] for result in results] == ["port = 8443"] * 2


def test_reasoning_amid_the_text_does_not_split_the_message(start):
    blocks = [{"type": "text", "text": "One, "}, {"type": "thinking", "thinking": "Next?", "signature": "s"}]
    reply = start(claude(*blocks, {"type": "text", "text": "two."}), api="messages").ask()
    assert sorted(kinds(reply)) == ["message", "reasoning"]
    assert reply.output_text == "One, two."
    assert [item.summary[0].text for item in reply.output if item.type == "reasoning"] == ["Next?"]


@pytest.mark.parametrize("text", [[], [{"type": "text", "text": "One file matters."}]])
def test_signed_reasoning_returns_to_the_model(start, text):
    thought = {"type": "thinking", "thinking": "Read it.", "signature": "signed"}
    use = {"type": "tool_use", "id": "toolu_1", "name": "read_file", "input": {"path": "app.cfg"}}
    script = claude(thought, *text, use, stop="tool_use"), claude({"type": "text", "text": ANSWER})
    gateway = start(*script, api="messages")
    gateway.ask(answered(gateway.ask(tools=[READER])), tools=[READER])
    assert gateway.requests[-1]["messages"][1]["content"] == [thought, *text, use]


def test_a_custom_tool_takes_raw_text(start):
    gateway = start(call("sql", input='select "port"\nfrom app'), ANSWER)
    reply = gateway.ask(tools=[SQL], tool_choice={"type": "custom", "name": "sql"})
    assert (kinds(reply), reply.output[0].input) == (["custom_tool_call"], 'select "port"\nfrom app')
    assert "select .*" in offered(gateway.requests[0])["sql"]["description"]
    assert gateway.requests[0]["tool_choice"]["function"]["name"] == "sql"
    gateway.ask(answered(reply), tools=[SQL])
    (made,) = gateway.requests[-1]["messages"][1]["tool_calls"]
    assert json.loads(made["function"]["arguments"]) == {"input": 'select "port"\nfrom app'}


@pytest.mark.parametrize("namespace", ["files", "functions", "n" * 64])
def test_a_tool_keeps_its_namespace(start, namespace):
    gateway = start(lambda request: call(*offered(request), path="app.cfg"), ANSWER)
    tools = [{"type": "namespace", "name": namespace, "description": "", "tools": [READER]}]
    reply = gateway.ask(tools=tools)
    assert (reply.output[0].namespace, reply.output[0].name) == (namespace, "read_file")
    gateway.ask([{"type": "additional_tools", "role": "developer", "tools": tools}, *answered(reply)])
    (name,) = offered(gateway.requests[-1])
    assert gateway.requests[-1]["messages"][1]["tool_calls"][0]["function"]["name"] == name
    assert len(name) <= 64


def test_the_clients_tool_search_loads_tools(start):
    search = {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}
    gateway = start(call("tool_search", query="files"), READ)
    (made,) = gateway.ask(tools=[search]).output
    assert (made.type, made.arguments) == ("tool_search_call", {"query": "files"})
    found = {"type": "tool_search_output", "call_id": made.call_id, "tools": [READER]}
    assert gateway.ask([QUESTION, made.to_dict(), found], tools=[search]).output[0].name == "read_file"
    assert "read_file" in gateway.requests[-1]["messages"][-1]["content"]


def test_only_allowed_tools_are_offered(start):
    gateway = start(READ)
    allowed = [{"type": "function", "name": "read_file"}]
    choice = {"type": "allowed_tools", "mode": "required", "tools": allowed}
    gateway.ask(tools=[SQL, READER], tool_choice=choice)
    assert (*offered(gateway.requests[0]), gateway.requests[0]["tool_choice"]) == ("read_file", "required")


def test_web_search_is_left_out_and_the_reply_shows_it(start):
    gateway = start(READ)
    reply = gateway.ask(tools=[{"type": "web_search"}, READER])
    assert [tool.type for tool in reply.tools] == ["function"]
    assert list(offered(gateway.requests[0])) == ["read_file"]


def test_structured_output(start, is_stream):
    class Setting(pydantic.BaseModel):
        port: int

    gateway = start('<think>Easy.</think>{"port": 8443}')
    fields = {"model": "any", "input": "The port is 8443. Which is it?", "text_format": Setting}
    if is_stream:
        with gateway.sdk.responses.stream(**fields) as stream:
            reply = stream.get_final_response()
    else:
        reply = gateway.sdk.responses.parse(**fields)
    assert reply.output_parsed == Setting(port=8443)
    assert gateway.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["port"]


@pytest.mark.parametrize(("finish", "reason"), [("length", "max_output_tokens"), ("content_filter",) * 2])
def test_a_reply_that_is_cut_short_is_incomplete(start, finish, reason):
    reply = start(Chat("It began", finish=finish)).ask()
    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", reason)
    assert (reply.output_text, reply.output[0].status) == ("It began", "incomplete")


def test_developer_messages_and_media(start):
    gateway = start("A cat.")
    image = {"type": "input_image", "image_url": "data:image/gif;base64,R0lG"}
    file = {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBE"}
    first, later = ({"role": "developer", "content": text} for text in ("First.", "Later."))
    gateway.ask([first, {"role": "user", "content": [image, file]}, later], instructions="Top.")
    system, user, note = gateway.requests[0]["messages"]
    assert (system["content"], note) == ("Top.\n\nFirst.", {"role": "user", "content": "Later."})
    assert user["content"][0]["image_url"]["url"] == image["image_url"]
    assert user["content"][1]["file"] == {"filename": "a.pdf", "file_data": file["file_data"]}


def test_an_early_failure_has_its_status(start):
    with pytest.raises(openai.BadRequestError) as caught:
        start(error(400, "Too long.", code="context_length_exceeded")).ask()
    assert caught.value.code == "context_length_exceeded"


def test_text_arrives_early_and_a_late_failure_is_an_event(front, http):
    resume = threading.Event()
    gateway = front(paused("It began well. ", resume, rest=None))
    sdk = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="key", max_retries=0, http_client=http)
    with pytest.raises(openai.APIError) as caught, sdk.responses.stream(model="any", input="Go.") as stream:
        for event in stream:
            if event.type == "response.output_text.delta":
                resume.set()
    assert (caught.value.code, resume.is_set()) == ("upstream_failed", True)
    resume.clear()
    with http.stream("POST", gateway.url + ROUTE, json={"input": "Go.", "stream": True}) as reply:
        resume.set()  # The status has come, and so has the text.
        reply.read()
    final = checked(events(reply))
    assert (final["status"], final["error"]["code"]) == ("failed", "server_error")


def user(block):
    return {"input": [{"role": "user", "content": [block]}]}


CLASH = [{"type": "namespace", "name": "a", "tools": [READER]}, READER | {"name": "a__read_file"}]
REFUSED = [
    ({"previous_response_id": "resp_1"}, "previous_response_id. Send the whole conversation"),
    ({"conversation": "conv_1"}, "look up conversation"),
    ({"prompt": {"id": "pmpt_1"}}, "as instructions"),
    ({"background": True}, "Stream instead"),
    ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "store set to false"),
    ({"tools": [READER, {"type": "code_interpreter"}]}, "tools[1] is one of OpenAI's built-in tools"),
    ({"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "built-in tools"),
    ({"tool_choice": {"type": "function", "name": "absent"}}, "not in tools"),
    ({"tools": CLASH}, "tools[1].name clashes"),
    ({"input": []}, "input must be"),
    ({"input": [3]}, "input[0] must be an object"),
    ({"input": [{"type": ["message"]}]}, "input[0].type must be a string"),
    ({"input": [{"type": "compaction"}]}, "the type of input[0]"),
    ({"input": [{"type": "function_call", "name": "a"}]}, "input[0].call_id is missing"),
    ({"max_output_tokens": -1}, "1 or more"),
    (user({"type": "input_audio"}), "the type of input[0].content[0]"),
    (user({"type": "input_image", "file_id": "file_1"}), "the file's data or URL"),
    (user({"type": "input_image", "image_url": "data:image/png;base64,A"}), "not valid base64"),
]


def test_what_cannot_be_served_is_refused_by_name(front, http):
    gateway = front(ANSWER)
    for fields, advice in REFUSED:
        reply = http.post(gateway.url + ROUTE, json={"input": "Hello."} | fields)
        assert (reply.status_code, advice in reply.json()["error"]["message"]) == (400, True), reply.text
    assert not gateway.requests
