"""A small model with prompted tools, as each official SDK sees it through the gateway."""

import json

import pytest

from tests.gateway.support import ANSWER

SMALL = {"native_tools": False, "coached": "afresh"}
CALL = '<tool_call>[{"name": "read_file", "arguments": {"path": "app.cfg"}}]</tool_call>'
CHOSEN = json.dumps({"thought": "Look.", "calls": [{"name": "read_file", "arguments": {"path": "app.cfg"}}]})
CALLED = [("read_file", {"path": "app.cfg"})]


def counted(http, client, kind):
    return f'interventions_total{{kind="{kind}"}} 1.0' in http.get(f"{client.url}/metrics").text


def test_a_single_lookup_is_followed_by_the_answer(connect):
    client = connect(CALL, ANSWER, profile=SMALL)
    first = client.ask()
    second = client.ask(first.history)
    assert (first.calls, second.calls, second.text) == (CALLED, [], ANSWER)
    answering = str(client.requests[1]["messages"])
    assert "port = 8443" in answering and "<tools>" not in answering


def test_a_repeated_call_is_dropped_and_the_answer_is_asked_for(connect, http):
    client = connect(CHOSEN, CHOSEN, ANSWER, profile={"coached": True})
    first = client.ask()
    second = client.ask(first.history)
    assert (first.calls, second.calls, second.text, second.tokens) == (CALLED, [], ANSWER, (20, 10))
    assert counted(http, client, "repeated_call")


@pytest.mark.parametrize(
    "profile", [{"context_window": 8192}, {"native_tools": False, "context_window": 8192}]
)
def test_other_models_may_repeat_a_call(connect, profile):
    client = connect(CALL, profile=profile)
    assert client.ask(client.ask().history).calls == CALLED


def test_a_model_that_chooses_looks_like_one_with_native_tools(connect):
    answering = {"thought": "Done.", "answer": ANSWER}
    client = connect(CHOSEN, json.dumps(answering), profile={"coached": True})
    first = client.ask()
    second = client.ask(first.history)
    assert (first.calls, first.text, second.text, len(client.requests)) == (CALLED, "", ANSWER, 2)


def test_a_value_that_the_model_makes_up_is_asked_of_the_client(connect, http):
    made_up = {"thought": "Look.", "calls": [{"name": "pay", "arguments": {"amount": 100}}]}
    client = connect(json.dumps(made_up), profile={"coached": True})
    schema = {"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]}
    body = {
        "model": "m",
        "messages": [{"role": "user", "content": "Pay the plumber."}],
        "tools": [{"type": "function", "function": {"name": "pay", "parameters": schema}}],
    }
    message = http.post(f"{client.url}/v1/chat/completions", json=body).json()["choices"][0]["message"]
    assert message["content"] == "Before I can do that, please tell me the amount."
    assert not message.get("tool_calls")
