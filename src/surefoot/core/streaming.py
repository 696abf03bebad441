"""A run that is watched as it goes."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Self, TypeAlias

from surefoot.core.errors import ConfigurationError, require
from surefoot.core.events import (
    CallDelta,
    Intervention,
    PartialOutput,
    ReasoningDelta,
    Retraction,
    StepStarted,
    SubagentEvent,
    TextDelta,
    ToolFinished,
    ToolOutput,
    ToolStarted,
)
from surefoot.core.generics import Output, any_parameters
from surefoot.core.result import Result

Event: TypeAlias = (
    StepStarted
    | TextDelta
    | ReasoningDelta
    | CallDelta
    | PartialOutput
    | Retraction
    | ToolStarted
    | ToolOutput
    | ToolFinished
    | Intervention
    | SubagentEvent
    | Result
)


class RunStream(Generic[Output]):
    """Yields a run's events, and its `Result` last.

    Leaving the `async with` block early cancels the run. A detached run goes on, and joins `detached`.
    """

    __class_getitem__ = any_parameters

    def __init__(
        self,
        session: str,
        start: Callable[[Callable[[Event], None]], Awaitable[Result]],
        *,
        detached: set[asyncio.Task[Any]] | None = None,
    ) -> None:
        self._detached = detached
        self._has_begun = asyncio.Event()
        self._has_left = False
        self.session = session
        self._start = start
        self._events: deque[Event | None] = deque()  # `None` ends them.
        self._has_events = asyncio.Event()
        self._task: asyncio.Task[Result] | None = None
        self._is_drained = False

    async def __aenter__(self) -> Self:
        require(self._task is None, "A stream runs once. Call agent.stream() again.")
        loop = asyncio.get_running_loop()

        thread = threading.get_ident()

        def emit(event: Event | None) -> None:
            if threading.get_ident() != thread:  # From a sync tool.
                loop.call_soon_threadsafe(emit, event)
                return
            if not self._events:
                self._has_events.set()
                self._has_begun.set()
            if not self._has_left:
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
        if self._detached is not None and not self._task.done():
            self._has_left = True
            self._events.clear()
            self._is_drained = True
            self._detached.add(self._task)
            self._task.add_done_callback(self._ended_alone)
            if exception[0] is None:  # So that whoever attaches next finds it in the store.
                await self._has_begun.wait()
            return
        self._task.cancel()
        await asyncio.wait([self._task])
        if not self._task.cancelled() and self._task.exception() and not (self._is_drained or exception[0]):
            self._task.result()

    def _ended_alone(self, task: asyncio.Task[Result]) -> None:
        assert self._detached is not None
        self._detached.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logging.getLogger("surefoot").warning(
                "The detached run of %r failed", self.session, exc_info=error
            )

    def __aiter__(self) -> Self:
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
    def result(self) -> Result[Output]:
        if self._task is None or not self._task.done() or self._task.cancelled():
            raise ConfigurationError("The run has not ended. Read all its events before its result.")
        return self._task.result()
