"""Follows a run that another task or process is making, by its log.

A store cannot tell a slow process from a dead one. So a run that others are likely to meet, because it was
detached or approved, holds a lease: an entry that it writes again whenever its log has gone quiet.
"""

from __future__ import annotations

import asyncio
import hashlib
import os
import platform
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from surefoot.core import records
from surefoot.core.conversation import Conversation
from surefoot.core.errors import StoreError
from surefoot.core.events import ReasoningDelta, StepStarted, TextDelta, ToolFinished, ToolStarted
from surefoot.core.messages import ToolCall, new_id
from surefoot.core.store import Entry
from surefoot.core.streaming import Event

_RENEWAL = 2.0  # Seconds.
_LONGEST_SILENCE = 8.0
_SURELY_OVER = 60.0  # The age of a lease that no difference between clocks explains.
_LONGEST_PAUSE = 0.25

_held: set[str] = set()  # By the runs of this process.


def _machine() -> str:
    """Where a process id means the same process. Containers can share a host name but not their ids."""
    name = platform.node()
    with suppress(OSError):
        name += os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:12]


def new_lease() -> dict[str, Any]:
    return {"id": new_id("run"), "machine": _machine(), "process": os.getpid()}


@asynccontextmanager
async def leased(log: Conversation, lease: Mapping[str, Any]) -> AsyncIterator[None]:
    is_over = asyncio.Event()

    async def renew() -> None:
        while not is_over.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(is_over.wait(), _RENEWAL)
            if log.turn.is_under_way and log.turn.lease == lease and not is_over.is_set() and _is_due(log):
                log.add("lease", lease)
                with suppress(StoreError):  # The run meets the same error at its next write.
                    await log.flush()

    _held.add(lease["id"])
    renewing = asyncio.create_task(renew())
    try:
        yield
    finally:
        _held.discard(lease["id"])
        is_over.set()  # Not a cancellation, which would leave a write in doubt.
        await renewing


def _is_due(log: Conversation) -> bool:
    if log.is_saved:
        return time.time() - log.entries[-1].time >= _RENEWAL / 2
    # What a running tool has recorded may be stored at any time. Other unsaved entries may be half done.
    step = log.turn.step
    return bool(step and step.started - step.results.keys())


def _is_alive(lease: Mapping[str, Any], silence: float) -> bool:
    if lease["machine"] == _machine() and lease["process"] == os.getpid():
        return lease["id"] in _held
    if lease["machine"] == _machine() and os.name == "posix":
        try:
            os.kill(lease["process"], 0)
        except ProcessLookupError:
            return False
        except PermissionError:
            pass
    return silence < _LONGEST_SILENCE


async def follow(log: Conversation, emit: Callable[[Event], None], *, start: int, patience: float) -> None:
    """Give the events of the log from `start` on, until its run has stopped or seems to have died.

    A run without a lease seems dead after `patience` seconds of silence. The text of a reply without calls
    is left out, as it is either rejected or the result's.
    """
    narrator, told = _Narrator(), log.turn.position
    heard, pause = time.monotonic(), 0.02
    if time.time() - log.entries[-1].time > _SURELY_OVER:
        heard -= _LONGEST_SILENCE
    while True:
        for position, entry in enumerate(log.entries[told:], told):
            for event in narrator.events(entry):
                if position >= start:
                    emit(event)
        told, silence, lease = len(log.entries), time.monotonic() - heard, log.turn.lease
        if not log.turn.is_under_way:
            return
        is_alive = _is_alive(lease, silence) if lease else silence < patience
        if is_alive:
            await asyncio.sleep(pause)
        if not await log.catch_up():
            raise StoreError(f"Conversation {log.session!r} was deleted or replaced. Start a new one.")
        if len(log.entries) > told:
            heard, pause = time.monotonic(), 0.02
        elif not is_alive:
            return
        pause = min(pause * 1.5, _LONGEST_PAUSE)


class _Narrator:
    def __init__(self) -> None:
        self._steps = 0
        self._calls: dict[str, ToolCall] = {}

    def events(self, entry: Entry) -> Iterator[Event]:
        data = entry.data
        if entry.kind == "turn":
            self._steps = 0
        elif entry.kind == "reply":
            reply = records.load_response(data)
            self._steps, self._calls = self._steps + 1, {call.id: call for call in reply.calls}
            yield StepStarted(self._steps)
            if reply.message.reasoning:
                yield ReasoningDelta(reply.message.reasoning)
            if reply.calls and reply.text:
                yield TextDelta(reply.text)
        elif entry.kind == "decision" and "proposed" in data and data["id"] in self._calls:
            self._calls[data["id"]] = ToolCall(data["name"], data["arguments"], id=data["id"])
        elif entry.kind == "start" and "by" not in data:
            yield ToolStarted(self._calls[data["call_id"]])
        elif entry.kind == "result":
            yield ToolFinished(self._calls[data["call_id"]], records.load_part(data))
        yield from records.interventions_in(entry)
