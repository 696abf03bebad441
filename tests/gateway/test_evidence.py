"""The gateway checks answers and arguments against the request's history."""

from surefoot.models import OpenAIChat
from tests.gateway.support import ANSWER, OpenAIClient
from tests.support.server import call

ASKED = [{"role": "user", "content": "Cancel my order."}]
PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "cancel_order", "parameters": PARAMETERS}}]
CLAIM = "I have cancelled your order, and you will not be charged for any of the items in it."
INVENTED = call("cancel_order", order_id="A-17")


def ask(gateway, http, is_stream, messages=ASKED):
    return OpenAIClient(gateway.url, http, is_stream).ask(messages, None, tools=TOOLS)


def test_a_false_claim_is_put_right_before_the_client_sees_it(front, http, is_stream, monkeypatch):
    monkeypatch.setattr("surefoot.control.holding.OPENING_SECONDS", 20)
    assert ask(front(CLAIM, "Which order?"), http, is_stream).text == "Which order?"
    text = ask(front(CLAIM), http, is_stream).text
    assert text.startswith(f"{CLAIM}\n\n(This answer is partial")
    assert ask(front(CLAIM, check_claims=False), http, is_stream).text == CLAIM


def test_an_invented_id_is_questioned_once(front, http, is_stream):
    gateway = front(INVENTED, "Which order?")
    assert ask(gateway, http, is_stream).calls == []
    assert "order_id='A-17' has no source" in gateway.requests[1]["messages"][-1]["content"]
    gateway = front(INVENTED)
    assert (len(ask(gateway, http, is_stream).calls), len(gateway.requests)) == (1, 2)


def test_a_stronger_model_takes_over_a_reply_or_a_loop(front, serve, http, is_stream):
    stronger = OpenAIChat("strong", base_url=serve(ANSWER).url, api_key="")
    assert ask(front("", escalate_to=stronger), http, is_stream).text == ANSWER
    gateway, history = front(INVENTED, escalate_to=stronger), [{"role": "user", "content": "Cancel A-17."}]
    for _ in range(10):
        history = ask(gateway, http, is_stream, history).history
    assert (ask(gateway, http, is_stream, history).text, len(gateway.requests)) == (ANSWER, 10)
