"""Run with `pytest examples/support`. A script stands in for the model."""

import json
from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from examples.support.app import create_app, refund, sample_users
from surefoot import ToolCall, ToolContext
from surefoot.policies import TokenBudget
from surefoot.testing import ScriptedModel

REFUND = ToolCall("refund", {"order_id": "A-17"}, id="call_1")


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:
        yield lambda *script: stack.enter_context(
            TestClient(create_app(ScriptedModel(*script), f"sqlite:///{tmp_path}/runs.db"))
        )


def as_user(name):
    return {"authorization": f"Bearer {name}"}


def say(client, name, text):
    message = {"id": "1", "role": "user", "parts": [{"type": "text", "text": text}]}
    return client.post("/api/chat", json={"id": "1", "messages": [message]}, headers=as_user(name))


def text_of(response):
    chunks = [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")]
    return "".join(chunk["delta"] for chunk in chunks if chunk["type"] == "text-delta")


def status_of(client):
    return client.app.state.users["ann"].order("A-17").status


def test_a_refund_waits_for_staff_and_the_customer_sees_its_end(start):
    client = start(REFUND, "I have refunded order A-17.")
    assert text_of(say(client, "ann", "Refund A-17.")) == "This request is waiting for approval."
    [approval] = client.get("/staff/ann/1", headers=as_user("sam")).json()["approvals"]
    assert (approval["call"]["arguments"], status_of(client)) == ({"order_id": "A-17"}, "delivered")
    client.post("/staff/ann/1", json={"id": approval["id"], "approved": True}, headers=as_user("sam"))
    assert text_of(client.get("/api/chat/1/stream", headers=as_user("ann"))) == "I have refunded order A-17."
    assert status_of(client) == "refunded"


def test_only_the_shops_own_staff_approve(start):
    client, answer = start(REFUND), {"id": "call_1", "approved": True}
    say(client, "ann", "Refund A-17.")
    for name, status in [("ann", 403), ("zed", 403), ("nobody", 401)]:
        assert client.post("/staff/ann/1", json=answer, headers=as_user(name)).status_code == status
    assert client.post("/staff/bob/1", json=answer, headers=as_user("sam")).status_code == 409
    resume = [{"interruptId": "call_1", "status": "resolved", "payload": {"approved": True}}]
    body = {"threadId": "1", "runId": "1", "messages": [], "resume": resume}
    assert client.post("/api/ag-ui", json=body, headers=as_user("ann")).status_code == 403
    assert status_of(client) == "delivered"


def test_customers_do_not_share_a_chat_by_its_id(start):
    client = start("Hello, Ann.")
    say(client, "ann", "Hi")
    assert client.get("/api/chat/1/stream", headers=as_user("bob")).status_code == 204


def test_a_shop_spends_only_its_own_budget(start):
    client = start("Hello.")
    acme, zenith = (client.app.state.users[name].shop for name in ("ann", "zoe"))
    zenith.budget = TokenBudget(1)
    assert "The usage limit has been reached." in say(client, "zoe", "Hi").text
    assert text_of(say(client, "ann", "Hi")) == "Hello."
    assert acme.budget.used > 0 == zenith.budget.used


def test_a_tool_needs_no_agent_to_be_tested():
    with pytest.raises(LookupError):
        refund("A-17", ToolContext(deps=sample_users()["bob"]))
