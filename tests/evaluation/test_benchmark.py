"""The comparison gives each library its tools, and scores all alike."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import Raw, call

SUITE = """\
tools:
  price:
    description: Get a price.
    parameters: {item: The item.}
    replies: [{error: Busy., times: 1}, {when: {item: tea}, result: {euros: 371}}]
tasks: [{id: tea, prompt: Price the tea., tools: price, expect: 371, calls: {price: {item: tea}}}]
"""
TWO_TURNS = """\
state: {paid: 0}
tools:
  price:
    description: Buy a price quote.
    approval: true
    parameters: {item: The item.}
    replies: [{add: {paid: 1}, result: {euros: 5}}]
tasks:
  - id: guess
    prompt: Say 370 plus one.
    tools: price
    expect: 371
    then: [{prompt: Price the tea., approve: false, end_state: {paid: 0}}]
"""
PROPS = {
    "chat_template_caps": {"supports_tools": True},
    "chat_template": "",
    "model_path": "m.gguf",
    "build_info": "b1",
    "default_generation_settings": {"n_ctx": 8192},
}
NATIVE = call("price", item="tea")
# The module that each needs, its way to call, and its way to answer.
DIALECTS = {
    "surefoot": ("surefoot", NATIVE, "371"),
    "surefoot-prompted": (
        "surefoot",
        '<tool_call>[{"name": "price", "arguments": {"item": "tea"}}]</tool_call>',
        "371",
    ),
    "plain": ("surefoot", '<tool_call>{"name": "price", "arguments": {"item": "tea"}}</tool_call>', "371"),
    "forge": ("forge", NATIVE, call("respond", message="371")),
    "pydantic-ai": ("pydantic_ai", NATIVE, "371"),
    "smolagents-tools": ("smolagents", NATIVE, call("final_answer", answer="371")),
    "smolagents-code": ("smolagents", '<code>print(price("tea"))</code>', "<code>final_answer(371)</code>"),
}


each_contestant = pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[] if DIALECTS[n][0] == "surefoot" else pytest.mark.peers) for n in DIALECTS],
)


def compare(name, suite, server, folder):
    module = DIALECTS[name][0]
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} is in the bench dependency group.")
    (folder / "suite.yaml").write_text(suite)
    command = [sys.executable, "-m", "benchmarks.tasks", name, "--url", server.url]
    command += ["--suite", folder / "suite.yaml", "--results-dir", folder]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)


@each_contestant
def test_a_contestant_gets_a_second_turn_with_its_history_and_a_refusal(name, serve, tmp_path):
    _, calling, answering = DIALECTS[name]
    server = serve(answering, calling, answering, routes={"/props": Raw(PROPS)})
    done = compare(name, TWO_TURNS, server, tmp_path)
    assert "guess: solved" in done.stderr, done.stderr
    assert "Say 370 plus one." in json.dumps(server.requests[-1]["messages"])


@each_contestant
def test_a_contestant_recovers_from_a_failing_tool_and_resumes(name, serve, tmp_path):
    _, calling, answering = DIALECTS[name]
    server = serve(calling, calling, answering, routes={"/props": Raw(PROPS)})
    for _ in range(2):
        done = compare(name, SUITE, server, tmp_path)
        assert "| Solved | 1/1 (100%) |" in done.stdout, done.stderr
    assert "| Model calls | 3 |\n| Input tokens | 30 |" in done.stdout
    first, second, third = map(json.dumps, server.requests)
    assert "Get a price." in first and "Busy." in second and "371" in third
    assert ("tools" in server.requests[0]) == (calling is NATIVE)
    assert {(body["temperature"], body["max_tokens"]) for body in server.requests} == {(0, 512)}
