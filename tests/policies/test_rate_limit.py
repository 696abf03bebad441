import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from surefoot import Message, Request, Response
from surefoot.core import ServerError, Usage
from surefoot.policies import RateLimit, RateLimitExceeded, Retry, wrap
from tests.policies.parts import Acting, Clock, ask, from_threads, on_fake_clock


@on_fake_clock
async def test_a_thousand_tasks_pass_in_order_and_never_early():
    model = Acting()
    limited = wrap(model, RateLimit(requests=100, per=2, burst=5))
    requests = [Request(messages=[Message.user(str(number))]) for number in range(1000)]
    await asyncio.gather(*(ask(limited, request) for request in requests))
    assert model.requests == requests
    assert model.starts == pytest.approx([max(0, number - 4) * 0.02 for number in range(1000)])


def test_a_thousand_calls_from_threads_never_pass_early():
    model = Acting()
    results = from_threads(wrap(model, RateLimit(requests=100, per=1)), 4, 250)
    assert all(isinstance(result, Response) for result in results) and len(model.starts) == 1000
    assert min(later - earlier for earlier, later in pairwise(sorted(model.starts))) > 0.01 - 1e-6


@pytest.mark.parametrize("threads", [1, 20])
def test_of_a_thousand_calls_at_once_only_the_burst_is_let_through(threads):
    model = Acting()
    limited = wrap(model, RateLimit(requests=10, per=1, burst=333, mode="reject"))
    refused = [r for r in from_threads(limited, threads, 1000 // threads) if isinstance(r, RateLimitExceeded)]
    assert (len(model.starts), len(refused)) == (333, 667)
    assert refused[0].retry_after == pytest.approx(0.1)


@on_fake_clock
async def test_cancelled_waiters_take_nothing():
    model = Acting()
    limited = wrap(model, RateLimit(requests=1, per=10))
    tasks = [asyncio.create_task(ask(limited)) for _ in range(5)]
    await asyncio.sleep(1)
    tasks[1].cancel(), tasks[3].cancel()
    await asyncio.wait(tasks)
    assert model.starts == [0, 10, 20]


@on_fake_clock
async def test_each_attempt_and_each_model_takes_a_permit():
    limit, first, second = RateLimit(requests=1, per=10), Acting([ServerError("x")], ["ok"]), Acting()
    await ask(wrap(first, Retry(), limit))
    await ask(wrap(second, limit))
    assert first.starts + second.starts == pytest.approx([0, 10, 20])


@on_fake_clock
async def test_tokens_are_limited_by_what_calls_really_used():
    model = Acting(usage=Usage(input_tokens=8, output_tokens=150))
    limited = wrap(model, RateLimit(requests=1000, per=100, tokens=100))
    await ask(limited), await ask(limited)
    assert model.starts == pytest.approx([0, 60])
    with pytest.raises(RateLimitExceeded, match="never"):
        await ask(limited, Request(messages=[Message.user("x" * 404)]))


def test_a_blocked_loop_does_not_hold_up_the_line():
    limited = wrap(Acting(), RateLimit(requests=1, per=10))

    async def block_with_a_waiter():
        await ask(limited)
        waiter = asyncio.create_task(ask(limited))
        await asyncio.sleep(0)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(Clock().run, asyncio.wait_for(ask(limited), 100)).result()
        return await waiter

    assert Clock().run(block_with_a_waiter()).text == "ok"
