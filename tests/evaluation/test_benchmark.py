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


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[] if DIALECTS[n][0] == "surefoot" else pytest.mark.peers) for n in DIALECTS],
)
def test_a_contestant_recovers_from_a_failing_tool_and_resumes(name, serve, tmp_path):
    module, calling, answering = DIALECTS[name]
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} is in the bench dependency group.")
    (tmp_path / "suite.yaml").write_text(SUITE)
    server = serve(calling, calling, answering, routes={"/props": Raw(PROPS)})
    command = [sys.executable, "-m", "benchmarks.tasks", name, "--url", server.url]
    command += ["--suite", tmp_path / "suite.yaml", "--results-dir", tmp_path]
    for _ in range(2):
        done = subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300
        )
        assert "| Solved | 1/1 (100%) |" in done.stdout, done.stderr
    assert "| Model calls | 3 |\n| Input tokens | 30 |" in done.stdout
    first, second, third = map(json.dumps, server.requests)
    assert "Get a price." in first and "Busy." in second and "371" in third
    assert ("tools" in server.requests[0]) == (calling is NATIVE)
    assert {(body["temperature"], body["max_tokens"]) for body in server.requests} == {(0, 512)}
