"""Timeout: give up on a model that takes too long.

Only a separate task can be left behind when it ignores cancellation, so each call gets one, which reads
the model's stream into a short buffer. The clocks run only while the caller waits at an empty buffer.
"""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from surefoot.core.errors import ModelTimeoutError
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Request
from surefoot.core.options import require_seconds
from surefoot.policies.base import check_tools, is_data

READ_AHEAD = 128  # Events.
GRACE = 0.05  # Seconds that the caller waits for a cancelled model to clean up.
CANCEL_AGAIN = 5.0
IDLE = 120.0
SILENT_CALL = 900.0  # Ollama and others send nothing of a call until it is whole.

_SIGNS = {"total": "did not finish in", "first_event": "sent nothing in", "idle": "stalled for"}
_abandoned: set[asyncio.Task[None]] = set()  # A loop holds its tasks only weakly.


@dataclass(frozen=True, slots=True, kw_only=True)
class Timeout:
    """Limits in seconds: for the whole call, until its first data, and between data. `None` lifts one.

    Keep-alives are not data. Loading a model, and the time that the caller spends on an event, do not count.
    While `idle` has its default, a request that may be answered with a call gets 900 seconds instead.
    """

    total: float | None = 3600.0
    first_event: float | None = 900.0
    idle: float | None = IDLE

    def __post_init__(self) -> None:
        for name in _SIGNS:
            if (seconds := getattr(self, name)) is not None:
                require_seconds(name, seconds)

    def __call__(self, model: Model) -> Model:
        return _Timed(model, self)


class _Timed(ModelWrapper):
    def __init__(self, model: Model, policy: Timeout) -> None:
        super().__init__(model)
        self._policy = policy

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        await (check_tools(self.model, request) if request.tools else self.load())
        policy, reader = self._policy, _Reader(self.model, request)
        events, clock = reader.events, reader.loop.time
        total, idle = policy.total or math.inf, policy.idle or math.inf
        if idle == IDLE and request.tools and request.settings.tool_choice != "none":
            idle = SILENT_CALL
        phase, patience = "first_event", policy.first_event or math.inf
        try:
            while True:
                while events:
                    event = events.popleft()
                    if is_data(event):
                        phase, patience = "idle", idle
                    yield event
                if reader.is_done:
                    break
                if (allowed := min(total, patience)) < 1e-6:  # Rounding can leave too little to wait for.
                    raise self._error("total" if total <= patience else phase, idle)
                began = clock()
                await reader.news(began + allowed)
                waited = clock() - began
                total, patience = total - waited, patience - waited
        finally:
            await reader.close()
        if reader.error:
            raise reader.error

    def _error(self, limit: str, idle: float) -> ModelTimeoutError:
        seconds = idle if limit == "idle" else getattr(self._policy, limit)
        return ModelTimeoutError(
            f"{self.profile.name} {_SIGNS[limit]} {seconds:g} s. "
            f"If it is only slow, raise Timeout({limit}=...)."
        )


class _Reader:
    """Drives one stream from start to end in one task, with a copy of the caller's context variables."""

    def __init__(self, model: Model, request: Request) -> None:
        self.loop = asyncio.get_running_loop()
        self.events: deque[ModelEvent] = deque()
        self.is_done = False
        self.error: BaseException | None = None
        self._is_closed = False
        self._news: asyncio.Future[None] | None = None
        self._room: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._alarm = math.inf
        self._task = self.loop.create_task(self._read(model, request))

    def news(self, deadline: float) -> asyncio.Future[None]:
        """Resolves at the next event, the end or the deadline, and sometimes early."""
        # Deadlines mostly move later, so the timer is left to ring early rather than set for each chunk.
        if deadline < self._alarm:
            if self._timer:
                self._timer.cancel()
            self._alarm, self._timer = deadline, self.loop.call_at(deadline, self._ring)
        if self._room:
            _resolve(self._room)
            self._room = None
        self._news = self.loop.create_future()
        return self._news

    async def close(self) -> None:
        self._is_closed = True
        if self._timer:
            self._timer.cancel()
        if not self._task.done():
            _abandoned.add(self._task)
            self._task.add_done_callback(self._forget)
            self._cancel()
            await asyncio.wait([self._task], timeout=GRACE)

    async def _read(self, model: Model, request: Request) -> None:
        try:
            async with aclosing(model.stream(request)) as stream:
                async for event in stream:
                    if self._is_closed:
                        break
                    if not self.events:
                        _resolve(self._news)
                    self.events.append(event)
                    if len(self.events) >= READ_AHEAD:
                        self._room = self.loop.create_future()
                        await self._room
        except BaseException as error:  # The caller raises it, after the events that came before it.
            self.error = error
        self.is_done = True
        _resolve(self._news)

    def _ring(self) -> None:
        self._alarm = math.inf
        _resolve(self._news)

    def _cancel(self) -> None:
        if self._task.cancel():
            self._timer = self.loop.call_later(CANCEL_AGAIN, self._cancel)

    def _forget(self, task: asyncio.Task[None]) -> None:
        _abandoned.discard(task)
        if self._timer:
            self._timer.cancel()


def _resolve(future: asyncio.Future[None] | None) -> None:
    if future is not None and not future.done():
        future.set_result(None)
