"""A loop on a fake clock, and models that take their time."""

import asyncio
import functools
import selectors
import threading
from concurrent.futures import ThreadPoolExecutor

from surefoot import Message, Request, Response, ToolSpec
from surefoot.core import Profile, TextDelta
from surefoot.models import complete

REQUEST = Request(messages=[Message.user("12345678")])  # Two tokens.
WITH_TOOLS = Request(messages=REQUEST.messages, tools=[ToolSpec("read_file")])


class Clock:
    """Jumps to the next timer once all of its `loops` have nothing to do."""

    def __init__(self, loops=1):
        self.now, self.loops, self.idle, self.lock = 0.0, loops, {}, threading.Lock()

    def run(self, coroutine):
        try:
            with asyncio.Runner(loop_factory=lambda: _Loop(self)) as runner:
                return runner.run(coroutine)
        finally:
            with self.lock:
                self.loops -= 1


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, clock):
        super().__init__(_Selector(clock))
        self.time = lambda: clock.now


class _Selector(selectors.DefaultSelector):
    def __init__(self, clock):
        super().__init__()
        self.clock = clock

    def select(self, timeout=None):
        clock = self.clock
        if timeout == 0:
            return super().select(0)
        due = float("inf") if timeout is None else clock.now + timeout
        while True:
            with clock.lock:
                clock.idle[self] = due
                if len(clock.idle) == clock.loops and not any(s.peek(0) for s in clock.idle):
                    assert min(clock.idle.values()) < float("inf"), "Every task waits for ever."
                    clock.now = max(clock.now, min(clock.idle.values()))
                if (ready := self.peek(0)) or clock.now >= due:
                    del clock.idle[self]
                    return ready
            self.peek(0.001)

    def peek(self, timeout):
        return super().select(timeout)


def on_fake_clock(test):
    @functools.wraps(test)
    def run(*arguments, **keywords):
        return Clock().run(test(*arguments, **keywords))

    return run


def now():
    return asyncio.get_running_loop().time()


class Acting:
    """Plays one list per call, repeating the last. A number waits, text is a delta, an error is raised."""

    def __init__(self, *calls, usage=None, **profile):
        self.calls, self.usage, self.profile = calls or (["ok"],), usage, Profile(**profile)
        self.starts, self.requests, self.closed = [], [], []

    async def stream(self, request):
        acts = self.calls[min(len(self.starts), len(self.calls) - 1)]
        self.starts.append(now())
        self.requests.append(request)
        try:
            for act in acts:
                if isinstance(act, BaseException):
                    raise act
                if isinstance(act, int | float):
                    await asyncio.sleep(act)
                else:
                    yield TextDelta(act) if isinstance(act, str) else act
            text = "".join(act for act in acts if isinstance(act, str))
            yield Response(message=Message.assistant(text), usage=self.usage)
        finally:
            self.closed.append(request)


async def ask(model, request=REQUEST):
    return await complete(model, request)


async def outcomes(model, count):
    return await asyncio.gather(*(ask(model) for _ in range(count)), return_exceptions=True)


def from_threads(model, threads, calls):
    clock = Clock(loops=threads)
    with ThreadPoolExecutor(threads) as pool:
        return [
            o for part in pool.map(lambda _: clock.run(outcomes(model, calls)), range(threads)) for o in part
        ]


def kinds(outcome):
    return [item.kind for item in outcome.interventions]
