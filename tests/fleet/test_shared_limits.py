"""Each limit object stands for one process: objects share nothing but the server."""

import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path
from uuid import uuid4

import pytest
import redis

from surefoot import Agent
from surefoot.core import ServerError, ToolCallingUnsupported, Usage
from surefoot.policies import (
    RateLimit,
    RateLimitExceeded,
    TokenBudget,
    TokenBudgetExceeded,
    TokenBudgetPolicy,
    wrap,
)
from tests.fleet.relay import Relay
from tests.policies.parts import REQUEST, Acting, ask, outcomes


@pytest.fixture
def shared(valkey):
    return {"shared": valkey.url, "key": f"{uuid4()} é\0\udc80"}


@pytest.fixture
def client(valkey):
    with redis.Redis.from_url(valkey.url) as client:
        yield client


async def until_waiting(client, shared, count):
    key = f"surefoot:rate:{shared['key']}".encode(errors="surrogatepass")
    async with asyncio.timeout(20):
        while len(json.loads(client.hget(key, "line") or "[]")) != count:
            await asyncio.sleep(0.005)


def budgeted(model, budget):
    return wrap(model, TokenBudgetPolicy(budget))


WORKER = """
import asyncio, json, sys, time
from surefoot.core import TextDelta
from surefoot.policies import *
from tests.policies.parts import REQUEST, Acting

shared = {"shared": sys.argv[1], "key": sys.argv[2]}
model, chunks = Acting(["four", 0.005] * 10), []
limit, budget = RateLimit(requests=40, per=1, burst=3, **shared), TokenBudget(600, **shared)

async def work():
    try:
        while True:
            async for event in wrap(model, limit, TokenBudgetPolicy(budget)).stream(REQUEST):
                chunks.append(isinstance(event, TextDelta))
    except TokenBudgetExceeded:
        pass

async def main():
    await asyncio.gather(*(work() for _ in range(3)))

print(budget.used, flush=True)
input()
asyncio.run(main())
print(json.dumps([[start + time.time() - time.monotonic() for start in model.starts], sum(chunks)]))
"""


def test_four_processes_never_pass_one_limit_or_one_budget(valkey):
    command, root = [sys.executable, "-c", WORKER, valkey.url, str(uuid4())], Path(__file__).parents[2]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": root}
    workers = [subprocess.Popen(command, **options) for _ in range(4)]
    try:
        assert [worker.stdout.readline() for worker in workers] == ["0\n"] * 4
        began = time.time()
        for worker in workers:
            print(file=worker.stdin, flush=True)
        starts, chunks = zip(*(json.loads(w.communicate(timeout=120)[0]) for w in workers), strict=True)
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    every = sorted(start for some in starts for start in some)
    spent = 2 * len(every) + sum(chunks)
    assert spent in (599, 600)
    # Each of the twelve streams may have been charged for the one chunk that stopped it.
    assert spent <= TokenBudget(600, shared=valkey.url, key=command[-1]).used <= spent + 12
    assert all(count <= 3 + (start - began) * 40 for count, start in enumerate(every, 1))
    assert all(starts)


async def test_a_burst_is_shared_and_then_calls_are_rejected(shared):
    def limited(**options):
        return wrap(Acting(), RateLimit(requests=1, per=600, burst=5, mode="reject", **shared | options))

    found = [o for some in await asyncio.gather(*(outcomes(limited(), 10) for _ in range(4))) for o in some]
    refused = [o for o in found if isinstance(o, RateLimitExceeded)]
    assert len(refused) == 35
    assert all(500 < error.retry_after <= 600 for error in refused)
    assert (await ask(limited(key=str(uuid4())))).text == "ok"


async def test_reported_usage_counts_against_the_tokens_of_others(shared):
    def limited(tokens):
        limit = RateLimit(requests=1000, per=10_000, burst=1000, tokens=100, mode="reject", **shared)
        return wrap(Acting(usage=Usage(input_tokens=tokens)), limit)

    await ask(limited(150))
    with pytest.raises(RateLimitExceeded) as caught:
        await ask(limited(1))
    assert caught.value.retry_after == pytest.approx(5200, abs=50)


async def test_processes_pass_in_the_order_that_they_came(shared, client):
    order = []

    async def call(number):
        await ask(wrap(Acting(), RateLimit(requests=1, per=600, **shared)))
        order.append(number)

    await call("first")
    tasks = []
    for number in range(3):
        tasks.append(asyncio.create_task(call(number)))
        await until_waiting(client, shared, number + 1)
    tasks.pop(0).cancel()
    await until_waiting(client, shared, 2)
    for task in tasks:
        (key,) = client.keys(f"surefoot:rate:{shared['key'][:36]}*")
        client.hset(key, "requests", 0)  # As if the ten minutes had passed.
        with pytest.raises(RateLimitExceeded):  # A newcomer does not jump the line.
            await ask(wrap(Acting(), RateLimit(requests=1, per=600, mode="reject", **shared)))
        await asyncio.wait_for(task, 20)
    assert order == ["first", 1, 2]
    assert 0 < client.ttl(key) <= 604


async def test_a_waiter_that_stopped_loses_its_place(shared, client, monkeypatch):
    monkeypatch.setattr("surefoot.policies.shared._RENEWAL", 0.1)

    def limited():
        return wrap(Acting(), RateLimit(requests=1, per=1, **shared))

    def stall():
        loop = asyncio.new_event_loop()
        loop.run_until_complete(ask(limited()))
        task = loop.create_task(ask(limited()))
        loop.run_until_complete(until_waiting(client, shared, 1))
        return loop, task

    loop, task = await asyncio.to_thread(stall)
    assert (await asyncio.wait_for(ask(limited()), 30)).text == "ok"
    assert (await asyncio.to_thread(loop.run_until_complete, task)).text == "ok"
    loop.close()


async def test_a_permit_that_arrives_after_a_cancellation_is_given_back(shared, client):
    client.client_pause(500)
    task = asyncio.create_task(ask(wrap(Acting(), RateLimit(requests=1, per=600, **shared))))
    await asyncio.sleep(0.2)
    task.cancel()
    await asyncio.to_thread(client.ping)
    await asyncio.sleep(0.1)
    model = wrap(Acting(), RateLimit(requests=1, per=600, **shared))
    assert (await asyncio.wait_for(ask(model), 20)).text == "ok"


async def test_a_charge_that_arrives_after_a_cancellation_is_given_back(valkey, shared, client):
    with Relay(valkey) as relay:
        budget = TokenBudget(2, shared=relay.url(valkey.url), key=shared["key"])
        assert budget.used == 0
        relay.flowing.clear()
        task = asyncio.create_task(ask(budgeted(Acting(), budget)))
        assert await asyncio.to_thread(relay.held.wait, 20)
        task.cancel()
        await asyncio.wait([task])
        relay.flowing.set()
        async with asyncio.timeout(20):  # A count that was never charged is not stored as 0.
            while client.get(f"surefoot:budget:{shared['key']}".encode(errors="surrogatepass")) != b"0":
                await asyncio.sleep(0.01)


async def test_a_budget_is_read_spent_and_reset_from_anywhere(shared):
    here, there = TokenBudget(10, **shared), TokenBudget(10, **shared)
    await ask(budgeted(Acting(usage=Usage(input_tokens=5, output_tokens=4)), here))
    assert (there.used, there.remaining) == (9, 1)
    with pytest.raises(TokenBudgetExceeded) as caught:
        await ask(budgeted(Acting(), there))
    assert (caught.value.phase, caught.value.used, caught.value.requested, here.used) == ("input", 9, 2, 9)
    there.reset()
    await ask(budgeted(budgeted(Acting(), here), there))  # Two handles on one budget charge it once.
    assert there.used == 3


async def test_output_stops_at_the_chunk_that_overruns(shared):
    with pytest.raises(TokenBudgetExceeded) as caught:
        await ask(budgeted(Acting(["four"] * 500), TokenBudget(40, **shared)))
    assert (caught.value.phase, caught.value.used, caught.value.response.text) == ("output", 41, "four" * 39)
    assert TokenBudget(40, **shared).used == 41


async def test_output_costs_no_round_trip_for_each_chunk(shared, client):
    client.config_resetstat()
    await ask(budgeted(Acting(["four"] * 2000), TokenBudget(1_000_000, **shared)))
    assert client.info("commandstats")["cmdstat_evalsha"]["calls"] < 40
    assert TokenBudget(1_000_000, **shared).used == 2002


@pytest.mark.parametrize(
    ("acts", "error", "used"),
    [
        (["four", "four", ServerError("Broke.")], ServerError, 4),
        (["four", "four", 600], asyncio.CancelledError, 4),
        ([ToolCallingUnsupported("No.")], ToolCallingUnsupported, 0),
    ],
    ids=["failed", "cancelled", "refused"],
)
async def test_a_call_that_ends_early_is_charged_what_it_used(shared, acts, error, used):
    events = []

    async def read():
        async for event in budgeted(Acting(acts), TokenBudget(1_000_000, **shared)).stream(REQUEST):
            events.append(event)

    task = asyncio.create_task(read())
    if error is asyncio.CancelledError:
        while len(events) < 2 and not task.done():
            await asyncio.sleep(0.01)
        task.cancel()
    with pytest.raises(error):
        await task
    assert TokenBudget(1000, **shared).used == used


def test_one_agent_serves_several_loops(shared):
    budget = TokenBudget(1000, **shared)
    agent = Agent(Acting(), policies=[RateLimit(requests=100, per=1, **shared), TokenBudgetPolicy(budget)])
    results = [agent.run_sync("Hi"), asyncio.run(agent.run("Hi")), asyncio.run(agent.run("Hi"))]
    assert ([result.text for result in results], budget.used) == (["ok"] * 3, 6)
