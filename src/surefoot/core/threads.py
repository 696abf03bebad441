"""The two bridges between blocking and async code."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from surefoot.core.errors import require

T = TypeVar("T")

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process id, as threads do not survive a fork.


async def in_thread(function: Callable[[], T]) -> T:
    """Run blocking code on a daemon thread, so that one that never returns cannot hold up the exit."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def work() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(function())
        except StopIteration as error:  # A future cannot carry this one, and its waiter would hang.
            future.set_exception(RuntimeError(f"StopIteration {error}".strip()))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return await asyncio.wrap_future(future)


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
