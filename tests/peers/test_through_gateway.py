"""Other libraries' agents meet each fault twice.

Through the gateway they keep their default model classes. Alone they need their Chat Completions
classes, as that is all that the faulty server speaks.
"""

import asyncio
import os
import secrets
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from surefoot.core import Profile
from surefoot.gateway import Gateway
from surefoot.models import OpenAIChat
from tests.gateway.support import CHAT, command, running
from tests.support.peers import PEERS
from tests.support.scenarios import SCENARIOS, Trial

FAULTS = (1, 2, 3, 4, 5, 7, 11, 17)
COPES_ALONE = {"pydantic-ai": {4, 7}, "openai-agents": {17}, "langchain": set()}
DEFAULT_ROUTES = {"pydantic-ai": "/v1/responses", "openai-agents": "/v1/responses", "langchain": CHAT}

# openai-agents keeps one HTTP client for the whole process, which cannot move between event loops.
one_loop = pytest.mark.asyncio(loop_scope="module")
each_peer = pytest.mark.parametrize("peer", COPES_ALONE)
each_way = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


async def through_gateway(peer, number, stream, *, default_model=True, **profile):
    trial = Trial(SCENARIOS[number])
    model = OpenAIChat(
        "real", base_url=trial.server.url, api_key="", profile=Profile(provider="test", **profile)
    )
    with trial.server, running(Gateway(model)) as url:
        text = await PEERS[peer](f"{url}/v1", trial.read_file, stream=stream, default_model=default_model)
        metrics = httpx2.get(f"{url}/metrics", trust_env=False).text
    assert trial.passed(text), (text, trial.reads)
    assert f'route="{DEFAULT_ROUTES[peer] if default_model else CHAT}"' in metrics
    return trial


@one_loop
@each_peer
@each_way
@pytest.mark.parametrize("number", FAULTS)
async def test_the_gateway_turns_a_failure_into_a_pass(peer, stream, number):
    # In a stream, only the model's profile can tell that the opening text is reasoning.
    await through_gateway(peer, number, stream, opens_reasoning=stream and number == 5)
    alone = Trial(SCENARIOS[number])
    with alone.server:
        running_alone = PEERS[peer](alone.server.url, alone.read_file, stream=stream)
        (outcome,) = await asyncio.gather(running_alone, return_exceptions=True)
    assert alone.requests, outcome
    assert alone.passed(outcome) == (number in COPES_ALONE[peer]), outcome


@one_loop
@each_peer
@each_way
async def test_a_plain_answer_costs_no_extra_call(peer, stream):
    assert len((await through_gateway(peer, 18, stream)).requests) == 1


@one_loop
@each_peer
@each_way
async def test_the_chat_completions_classes_work_too(peer, stream):
    await through_gateway(peer, 2, stream, default_model=False)


def test_the_benchmark_runs():
    script = Path(__file__).parents[2] / "benchmarks" / "gateway.py"
    sizes = "--samples", "5", "--streams", "50", "--requests", "100"
    done = subprocess.run(
        [sys.executable, script, *sizes, "--no-forge"], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert "0 errors, 0 wrong replies, 50 open" in done.stdout


@pytest.mark.live
async def test_a_peer_finishes_a_task_on_the_local_model():
    port, reads = str(secrets.randbelow(9000) + 1000), []

    def read_file(path: str) -> str:
        """Read a text file."""
        reads.append(path)
        return f"port = {port}"

    # Threads that spin while they wait starve each other on a busy machine.
    with command("--model", "local", env=os.environ | {"OMP_WAIT_POLICY": "passive"}) as gateway:
        question = "Read the file app.cfg. Which port does it set?"
        text = await PEERS["pydantic-ai"](f"{gateway.url}/v1", read_file, stream=True, question=question)
    assert reads[0].endswith("app.cfg")
    assert port in text
