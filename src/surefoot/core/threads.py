"""The two bridges between blocking and async code."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from surefoot.core.errors import require

T = TypeVar("T")

_Jobs = queue.SimpleQueue[tuple[Callable[[], Any], contextvars.Context, asyncio.Future[Any]]]

IDLE_SECONDS = 30.0

_lock = threading.Lock()
# Both by process id, as threads do not survive a fork.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_idle: dict[int, list[_Jobs]] = {}


async def in_thread(function: Callable[[], T]) -> T:
    """Run blocking code on a daemon thread, so that one that never returns cannot hold up the exit.

    It never waits for a thread: it takes an idle one, or starts another.
    """
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    idle = _idle.setdefault(os.getpid(), [])
    try:
        jobs = idle.pop()
    except IndexError:
        jobs = queue.SimpleQueue()
        threading.Thread(target=_work, args=(jobs, idle), daemon=True).start()
    jobs.put((function, contextvars.copy_context(), future))
    return await future


def _work(jobs: _Jobs, idle: list[_Jobs]) -> None:
    while True:
        try:
            job = jobs.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            with suppress(ValueError):  # Somebody has just taken this thread, and a job is on its way.
                return idle.remove(jobs)
        else:
            _run(*job, when_free=lambda: idle.append(jobs))
            del job  # An idle thread must keep nothing alive.


def _run(
    function: Callable[[], T],
    context: contextvars.Context,
    future: asyncio.Future[T],
    when_free: Callable[[], None],
) -> None:
    value = None
    error: BaseException | None = None
    try:
        if not future.cancelled():
            value = context.run(function)
    except StopIteration as stop:  # A future cannot carry this one, and its waiter would hang.
        error = RuntimeError(f"StopIteration {stop}".strip())
    except BaseException as raised:
        error = raised
    when_free()
    with suppress(RuntimeError):  # The loop has closed, so nobody waits.
        future.get_loop().call_soon_threadsafe(_deliver, future, value, error)


def _deliver(future: asyncio.Future[Any], value: object, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(value)
    else:
        future.set_exception(error)


def run_blocking(start: Callable[[], Awaitable[T]]) -> T:
    """Run async code as one task on the shared background loop, with the caller's context variables."""
    loop = _background_loop()
    require(
        asyncio._get_running_loop() is not loop,
        "run_sync() was called from async code inside another run_sync(). Use `await agent.run()` there.",
    )
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    async def work() -> None:
        try:
            outcome.set_result(await start())
        except BaseException as error:  # SystemExit from a tool would otherwise stop the shared loop.
            outcome.set_exception(error)

    ended, tasks = threading.Event(), list[asyncio.Task[None]]()

    def begin() -> None:
        tasks.append(loop.create_task(work()))
        tasks[0].add_done_callback(lambda _: ended.set())

    try:
        loop.call_soon_threadsafe(begin)  # Inside the `try`, as Ctrl-C may come before this returns.
        while not ended.wait(0.2):
            pass  # Waking up lets Ctrl-C through where a wait cannot be interrupted.
    except BaseException:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel() if tasks else ended.set())
        with suppress(KeyboardInterrupt):
            ended.wait(5)
        raise
    return outcome.result()


def _background_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="surefoot", daemon=True).start()
        return _loops[os.getpid()]
