"""A run that is watched as it goes."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from surefoot.core.errors import ConfigurationError, require
from surefoot.core.events import (
    CallDelta,
    Intervention,
    ReasoningDelta,
    Retraction,
    StepStarted,
    SubagentEvent,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from surefoot.core.result import Result

Event: TypeAlias = (
    StepStarted
    | TextDelta
    | ReasoningDelta
    | CallDelta
    | Retraction
    | ToolStarted
    | ToolFinished
    | Intervention
    | SubagentEvent
    | Result
)


class RunStream:
    """Yields a run's events, and its `Result` last. Leaving the `async with` block early cancels the run."""

    def __init__(self, session: str, start: Callable[[Callable[[Event], None]], Awaitable[Result]]) -> None:
        self.session = session
        self._start = start
        self._events: deque[Event | None] = deque()  # `None` ends them.
        self._has_events = asyncio.Event()
        self._task: asyncio.Task[Result] | None = None
        self._is_drained = False

    async def __aenter__(self) -> RunStream:
        require(self._task is None, "A stream runs once. Call agent.stream() again.")
        loop = asyncio.get_running_loop()

        thread = threading.get_ident()

        def emit(event: Event | None) -> None:
            if threading.get_ident() != thread:  # From a sync tool.
                loop.call_soon_threadsafe(emit, event)
                return
            if not self._events:
                self._has_events.set()
            self._events.append(event)

        async def run() -> Result:
            result = await self._start(emit)
            emit(result)
            return result

        self._task = asyncio.create_task(run())
        self._task.add_done_callback(lambda _: emit(None))
        return self

    async def __aexit__(self, *exception: object) -> None:
        assert self._task
        self._task.cancel()
        await asyncio.wait([self._task])
        if not self._task.cancelled() and self._task.exception() and not (self._is_drained or exception[0]):
            self._task.result()

    def __aiter__(self) -> RunStream:
        require(self._task, "Enter the stream first: `async with agent.stream(...) as run:`.")
        return self

    async def __anext__(self) -> Event:
        while not (self._events or self._is_drained):
            self._has_events.clear()
            await self._has_events.wait()
        if not self._is_drained and (event := self._events.popleft()) is not None:
            return event
        self._is_drained = True
        self.result  # noqa: B018  Raises what the run raised.
        raise StopAsyncIteration

    @property
    def result(self) -> Result:
        if self._task is None or not self._task.done() or self._task.cancelled():
            raise ConfigurationError("The run has not ended. Read all its events before its result.")
        return self._task.result()
