"""Every release must open the first format. The fixture is a real run's, and is never made again."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from surefoot import Agent, Message, Status, ToolCall, tool
from surefoot.core import Document, Image, Opaque, Reasoning, Text, ToolResult, Usage
from surefoot.stores import SQLiteStore
from surefoot.testing import ScriptedModel

SESSION = "ticket-42"
KINDS = {
    "turn": 2,
    "message": 3,
    "reply": 5,
    "intervention": 1,
    "step": 3,
    "start": 3,
    "usage": 1,
    "shop.seen": 1,
    "result": 3,
    "control.progress": 2,
    "approval": 2,
    "decision": 1,
    "end": 1,
}
NUDGE = "You said what you would do, but did not do it. Call the tool now, or give your final answer."


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(shutil.copy(Path(__file__).parent / "fixtures/format-1.db", tmp_path))


def said(*parts):
    return Message("assistant", parts, origin="scripted:scripted")


def results(*given):
    return Message("tool", tuple(ToolResult(call_id=i, name=name, content=text) for i, name, text in given))


async def test_the_whole_content_is_read(store):
    (info,) = await store.sessions()
    log = await store.read(SESSION)
    assert (info.session, info.length, info.created, info.updated) == (
        SESSION,
        len(log),
        log[0].time,
        log[-1].time,
    )
    assert Counter(entry.kind for entry in log) == KINDS
    assert [entry.data for entry in log if entry.kind == "shop.seen"] == [{"order": 17}]
    assert await Agent(ScriptedModel(), store=store).history(SESSION) == [
        Message.user(
            "Refund order 17.", Image(data=b"\x89PNG\r\n"), Document(data=b"%PDF-1.4", name="receipt.pdf")
        ),
        said(Text("I'll look it up now.")),
        Message.harness(NUDGE),
        said(
            Reasoning("Two things to find out.", provider_data={"signature": "c2ln"}),
            Opaque({"id": "rs_1"}),
            ToolCall("look_up", {"order": 17}, provider_data={"mark": 1}),
            ToolCall("ask"),
        ),
        results(("c1", "look_up", "Order 17: 12 €, arrived broken.\0\udc80"), ("c2", "ask", "Yes, please.")),
        said(ToolCall("refund", {"order": 17})),
        results(("c3", "refund", "Refunded 17.")),
        said(Reasoning("Done."), Text("Order 17 is refunded.")),
        Message.user("And order 18."),
        said(Text("Order 18 needs your approval."), ToolCall("refund", {"order": 18})),
    ]


async def test_the_paused_run_resumes(store):
    refunded = []

    @tool(approval=True)
    def refund(order: int) -> str:
        """Refund an order."""
        refunded.append(order)
        return f"Refunded {order}."

    model = ScriptedModel("Both are refunded.")
    agent = Agent(model, tools=[refund], store=store)
    (request,) = (await agent.run(session=SESSION)).approvals
    assert (request.id, request.call) == ("c4", ToolCall("refund", {"order": 18}))
    result = await agent.run(session=SESSION, decisions=[request.approve()])
    assert (result.status, result.text, result.steps, refunded) == (
        Status.ANSWERED,
        "Both are refunded.",
        2,
        [18],
    )
    assert result.usage == Usage(input_tokens=100, output_tokens=10, cached_tokens=5)
    assert model.requests[0].messages[-1] == Message.user("Reply in one line.")
    assert await store.inbox(SESSION) == []
