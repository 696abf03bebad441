import asyncio
import contextvars
from contextlib import aclosing, suppress

import pytest

from surefoot.core import Intervention, ModelTimeoutError, ReasoningDelta, ServerError, TextDelta
from surefoot.policies import Timeout, wrap
from tests.policies.parts import REQUEST, WITH_TOOLS, Acting, ask, now, on_fake_clock


@pytest.mark.parametrize(
    ("acts", "limit", "when"),
    [
        ([99], "first_event", 10),
        ([1, "", Intervention("note")] * 99, "first_event", 10),
        ([1, "a", 99], "idle", 3),
        ([9, "a", *[1, ""] * 99], "idle", 11),
        ([1, ReasoningDelta("hm")] * 99, "total", 30),
    ],
)
@on_fake_clock
async def test_each_limit_ends_the_call_on_time(acts, limit, when):
    model = Acting(acts)
    with pytest.raises(ModelTimeoutError, match=rf"Timeout\({limit}="):
        await ask(wrap(model, Timeout(total=30, first_event=10, idle=2)))
    assert now() == pytest.approx(when)
    assert len(model.closed) == 1
    assert asyncio.all_tasks() == {asyncio.current_task()}


@on_fake_clock
async def test_defaults_suit_a_slow_local_model():
    reading, writing = 16384 / 24, [1 / 8, "a"] * 2048
    assert len((await ask(wrap(Acting([reading, *writing]), Timeout()))).text) == 2048


@on_fake_clock
async def test_defaults_wait_for_a_call_that_arrives_all_at_once():
    assert (await ask(wrap(Acting(["a", 4096 / 8, "b"]), Timeout()), WITH_TOOLS)).text == "ab"


@pytest.mark.parametrize(
    ("policy", "asked", "when"),
    [(Timeout(), REQUEST, 120), (Timeout(), WITH_TOOLS, 900), (Timeout(idle=5), WITH_TOOLS, 5)],
)
@on_fake_clock
async def test_a_dead_stream_is_still_caught(policy, asked, when):
    with pytest.raises(ModelTimeoutError, match=f"stalled for {when} s"):
        await ask(wrap(Acting(["a", 10**5]), policy), asked)
    assert now() == pytest.approx(when)


@on_fake_clock
async def test_none_lifts_a_limit():
    policy = Timeout(total=None, first_event=None, idle=None)
    assert (await ask(wrap(Acting([10**5, "a", 10**5]), policy))).text == "a"


@on_fake_clock
async def test_loading_and_a_slow_consumer_do_not_count():
    model = Acting([0.001, "a"] * 300)
    model.load = lambda: asyncio.sleep(500)
    count = 0
    async for _ in wrap(model, Timeout(total=1, first_event=1, idle=1)).stream(REQUEST):
        count += 1
        await asyncio.sleep(5)
    assert (count, model.starts) == (301, [500])


@on_fake_clock
async def test_it_returns_on_time_from_a_model_that_ignores_cancellation():
    ended = asyncio.Event()

    class Stubborn(Acting):
        async def stream(self, request):
            while now() < 60:
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(1)
            try:
                while True:
                    yield TextDelta("late")
            finally:
                ended.set()

    with pytest.raises(ModelTimeoutError):
        await ask(wrap(Stubborn(), Timeout(total=2)))
    assert now() < 2.1
    await ended.wait()


@on_fake_clock
async def test_events_before_a_failure_arrive_first():
    seen = []
    with pytest.raises(ServerError):
        async for event in wrap(Acting(["a", "b", ServerError("x")]), Timeout()).stream(REQUEST):
            seen.append(event.text)
    assert seen == ["a", "b"]


@on_fake_clock
async def test_one_task_drives_an_endless_stream_with_the_callers_context_and_stays_close():
    variable, seen = contextvars.ContextVar("variable"), []

    class Endless(Acting):
        async def stream(self, request):
            try:
                while True:
                    seen.append((asyncio.current_task(), variable.get()))
                    yield TextDelta("a")
            finally:
                seen.append((asyncio.current_task(), variable.get()))

    variable.set("mine")
    async with aclosing(wrap(Endless(), Timeout()).stream(REQUEST)) as events:
        for _ in range(1000):
            await anext(events)
        await asyncio.sleep(1)
    [(task, value)] = set(seen)
    assert task.done() and value == "mine" and len(seen) < 1200


@on_fake_clock
async def test_rounding_never_keeps_a_deadline_from_passing():
    for step in range(50):
        await asyncio.sleep(step / 7)
        with pytest.raises(ModelTimeoutError):
            await ask(wrap(Acting([99]), Timeout(total=0.1)))
