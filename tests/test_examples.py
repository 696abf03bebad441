"""Runs the programs in examples/ against a scripted server."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.server import ModelServer, call

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, server, *arguments, folder, answer=""):
    return subprocess.run(
        [sys.executable, EXAMPLES / name, *(arguments or ["openai-chat:scripted"])],
        cwd=folder,
        env=os.environ | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"},
        input=answer,
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_a_loop_of_ones_own_survives_an_announcement_a_call_in_text_and_reasoning(tmp_path):
    written = '<tool_call>{"name": "stock", "arguments": {"item": "lamp"}}</tool_call>'

    def answer(request):
        return f"<think>Easy.</think>We have {request['messages'][-1]['content']}."

    with ModelServer("I'll check that now.", written, answer) as server:
        done = run("own_loop.py", server, "scripted", server.url, folder=tmp_path)
    assert done.stdout == "We have 4817 units.\n", done.stderr


def test_a_loop_of_ones_own_ends_with_its_findings(tmp_path):
    with ModelServer(call("stock", item="lamp")) as server:
        done = run("own_loop.py", server, "scripted", server.url, folder=tmp_path)
    assert "partial" in done.stdout and "4817 units" in done.stdout, done.stderr


def test_an_approval_outlives_its_process(tmp_path):
    with ModelServer(call("refund", order_id="17"), "Refunded.") as server:
        stopped = run("approval.py", server, folder=tmp_path)
        resumed = run("approval.py", server, folder=tmp_path, answer="y\n")
    assert "[y/N]" in stopped.stdout and "Refunding" not in stopped.stdout
    assert resumed.stdout.endswith("Refunding 17\nRefunded.\n"), resumed.stderr
    assert len(server.requests) == 2


def test_typed_answers_share_a_budget(tmp_path):
    with ModelServer('{"product": "rolls", "quantity": 24, "day": "Friday"}') as server:
        done = run("extract.py", server, folder=tmp_path)
    assert done.stdout.splitlines() == ["product='rolls' quantity=24 day='Friday'"] * 2 + ["30 tokens used"]
