"""A small model with prompted tools, as each official SDK sees it through the gateway."""

import json

import pytest

from tests.gateway.support import ANSWER

SMALL = {"native_tools": False, "coached": "afresh"}
CALL = '<tool_call>[{"name": "read_file", "arguments": {"path": "app.cfg"}}]</tool_call>'
CALLED = [("read_file", {"path": "app.cfg"})]


def counted(http, client, kind):
    return f'interventions_total{{kind="{kind}"}} 1.0' in http.get(f"{client.url}/metrics").text


def test_a_repeated_call_is_dropped_and_the_answer_is_asked_for(connect, http):
    client = connect(CALL, CALL, ANSWER, profile=SMALL)
    first = client.ask()
    second = client.ask(first.history)
    assert (first.calls, second.calls, second.text, second.tokens) == (CALLED, [], ANSWER, (20, 10))
    _, repeating, answering = (str(request["messages"]) for request in client.requests)
    assert "port = 8443" in repeating and "<tools>" in repeating
    assert "port = 8443" in answering and "<tools>" not in answering
    assert counted(http, client, "repeated_call")


@pytest.mark.parametrize(
    "profile", [{"context_window": 8192}, {"native_tools": False, "context_window": 8192}]
)
def test_other_models_may_repeat_a_call(connect, profile):
    client = connect(CALL, profile=profile)
    assert client.ask(client.ask().history).calls == CALLED


def test_a_model_that_chooses_looks_like_one_with_native_tools(connect):
    using = {"thought": "Look.", "calls": [{"name": "read_file", "arguments": {"path": "app.cfg"}}]}
    answering = {"thought": "Done.", "answer": ANSWER}
    client = connect(json.dumps(using), json.dumps(answering), profile={"coached": True})
    first = client.ask()
    second = client.ask(first.history)
    assert (first.calls, first.text, second.text, len(client.requests)) == (CALLED, "", ANSWER, 2)
