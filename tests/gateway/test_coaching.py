"""A small model with prompted tools, as each official SDK sees it through the gateway."""

import pytest

from tests.gateway.support import ANSWER, OpenAIClient

SMALL = {"native_tools": False, "context_window": 8192}
CALL = '<tool_call>[{"name": "read_file", "arguments": {"path": "app.cfg"}}]</tool_call>'
CALLED = [("read_file", {"path": "app.cfg"})]
PLEA = "I'm sorry, but I don't have access to your files, so I cannot tell which port your server uses."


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


def test_a_plea_to_have_no_access_is_held_back_and_a_call_is_asked_for(connect, http, monkeypatch):
    monkeypatch.setattr("surefoot.gateway.holding.OPENING_SECONDS", 20)
    client = connect(PLEA, CALL, profile=SMALL)
    reply = client.ask()
    assert (reply.text, reply.calls) == ("", CALLED)
    assert "access to your files" not in str(client.requests[1])
    assert counted(http, client, "tools_ignored")


def test_a_model_that_stands_by_its_plea_is_passed_on(connect, monkeypatch):
    monkeypatch.setattr("surefoot.gateway.holding.OPENING_SECONDS", 20)
    assert connect(PLEA, profile=SMALL).ask().text == PLEA


def test_a_client_that_demands_a_call_gets_a_different_one(connect, sdk):
    client = connect(CALL, CALL, CALL.replace("app", "db"), profile=SMALL)
    demand = "required" if sdk is OpenAIClient else {"type": "any"}
    assert client.ask(client.ask().history, tool_choice=demand).calls == [("read_file", {"path": "db.cfg"})]
    assert "Make a different tool call" in str(client.requests[-1])


@pytest.mark.parametrize("profile", [{"context_window": 8192}, SMALL | {"context_window": 131_072}])
def test_other_models_may_repeat_a_call(connect, profile):
    client = connect(CALL, profile=profile)
    assert client.ask(client.ask().history).calls == CALLED
