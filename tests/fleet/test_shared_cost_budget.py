import json
import subprocess
import sys
from uuid import uuid4

import pytest

from surefoot import Agent
from surefoot.core import PolicyError
from surefoot.policies import CostBudget, CostBudgetExceeded, TokenBudget
from tests.policies.priced import model

WORKER = """
import sys
from surefoot import Agent
from surefoot.models import OpenAIChat
from surefoot.policies import CostBudget, CostBudgetExceeded

url, shared, key = sys.argv[1:]
model = OpenAIChat("m", base_url=url, api_key="", profile={"price": {"input": 5000, "output": 10000}})
agent, answers = Agent(model, policies=[CostBudget(2, shared=shared, key=key)]), 0
try:
    while True:
        agent.run_sync("Hi")
        answers += 1
except CostBudgetExceeded:
    print(answers)
"""


def test_processes_spend_one_budget(valkey, serve):
    server, key = serve("Hello."), str(uuid4())
    command = [sys.executable, "-c", WORKER, server.url, valkey.url, key]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    answers = sum(json.loads(worker.communicate(timeout=90)[0]) for worker in workers)
    # A call costs 10 cents, and each process may have one under way when the money runs out.
    assert 18 <= answers <= 20 and len(server.requests) <= 22
    assert 1.99 < CostBudget(2, shared=valkey.url, key=key).used <= 2.2
    assert TokenBudget(10, shared=valkey.url, key=key).used == 0


async def test_a_reset_reaches_every_process(valkey):
    shared = {"shared": valkey.url, "key": str(uuid4())}
    agent = Agent(model(rate=1), policies=[CostBudget(0.11, **shared)])
    await agent.run("Hi")
    with pytest.raises(CostBudgetExceeded):
        await agent.run("Hi")
    CostBudget(0.11, **shared).reset()
    assert (await agent.run("Hi")).cost == 0.11


async def test_an_outage_stops_calls_unless_the_budget_fails_open(valkey):
    strict = CostBudget(1, shared=valkey.url, key=str(uuid4()))
    lenient = CostBudget(1, shared=valkey.url + "?client_name=lenient", key=str(uuid4()), fail_open=True)
    valkey.stop()
    await Agent(model(rate=1), policies=[lenient]).run("Hi")
    assert lenient.used == 0.11
    with pytest.raises(PolicyError, match="fail_open"):
        await Agent(model(rate=1), policies=[strict]).run("Hi")
