"""Finished replies that look like faults, through an Agent and through the gateway."""

import json
from pathlib import Path

import pytest

from surefoot import Agent, ToolCall
from surefoot.testing import ScriptedModel
from tests.gateway.support import OpenAIClient
from tests.support.server import error

ROWS = [json.loads(line) for line in (Path(__file__).parents[1] / "data/good.jsonl").read_text().splitlines()]
MOST_EXTRA_CALLS = 3


async def test_an_agent_keeps_every_finished_reply():
    changed, questioned, deleted = [], [], []

    def delete_file(path: str) -> str:
        deleted.append(path)
        return "ok"

    for row in ROWS:
        model = ScriptedModel(ToolCall("delete_file", {"path": "old.txt"}), row["text"], repeat_last=True)
        result = await Agent(model, tools=[delete_file]).run(row["prompt"])
        changed += [row["id"]] * ((result.status, result.text) != ("answered", row["text"]))
        questioned += [row["id"]] * (len(model.requests) - 2)
    assert (changed, deleted) == ([], ["old.txt"] * len(ROWS))
    assert len(questioned) <= MOST_EXTRA_CALLS, questioned


def test_the_gateway_keeps_every_finished_reply(front, http, is_stream):
    now = {}
    gateway = front(lambda _: now["text"])
    client = OpenAIClient(gateway.url, http, is_stream)
    function = {"name": "delete_file", "parameters": {"properties": {"path": {"type": "string"}}}}
    made = {"id": "c1", "type": "function", "function": {"name": "delete_file", "arguments": '{"path": "x"}'}}
    for row in ROWS:
        now.update(row)
        messages = [
            {"role": "user", "content": row["prompt"]},
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": "c1", "content": "ok"},
        ]
        reply = client.ask(messages, None, tools=[{"type": "function", "function": function}])
        assert (row["id"], reply.text, reply.calls) == (row["id"], row["text"], [])
    assert len(gateway.requests) <= len(ROWS) + MOST_EXTRA_CALLS


LONG = "The file sets the port, the host and the log level, and all three look right. " * 5 + "I'll check it."


@pytest.mark.parametrize("then", [LONG, "DONE", error(401, "Revoked")])
def test_a_nudge_neither_loses_nor_doubles_text_that_went_out(connect, then):
    client = connect(LONG, then)
    assert (client.ask().text, len(client.requests)) == (LONG, 2)


def test_a_shown_call_is_not_passed_on_as_a_call(connect):
    text = 'The request is:\n\n```json\n{"name": "read_file", "arguments": {"path": "app.cfg"}}\n```'
    reply = connect(text).ask()
    assert (reply.text, reply.calls) == (text, [])


def test_the_switches_pass_a_reply_on_as_it_is(connect):
    text = "<think>Easy.</think>Let me check that."
    client = connect(text, nudges=False, sanitize=False)
    assert (client.ask().text, len(client.requests)) == (text, 1)
