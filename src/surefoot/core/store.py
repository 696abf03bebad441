"""The Store protocol, and a store that lives in memory."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol

from surefoot.core.errors import ConflictError

ENTRY_VERSION = 1


@dataclass(frozen=True, slots=True)
class Entry:
    """One fact in a conversation's log. `data` is JSON. Extensions use kinds like "todo.add"."""

    kind: str
    data: Mapping[str, Any]
    _: KW_ONLY
    time: float = field(default_factory=time.time)
    version: int = ENTRY_VERSION


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionInfo:
    """A stored conversation: how many entries it has, and the times of the first and the last."""

    session: str
    length: int
    created: float
    updated: float


class Store(Protocol):
    """An append-only log per conversation, and beside it an inbox that anyone may post to."""

    async def read(self, session: str, *, start: int = 0) -> Sequence[Entry]:
        """The entries from position `start` on; none for an unknown session."""

    async def append(self, session: str, entries: Sequence[Entry], *, expected: int, taken: int = 0) -> None:
        """Add entries and drop the `taken` oldest inbox items, all or nothing.

        Raises `ConflictError` unless the log holds exactly `expected` entries.
        """

    async def post(self, session: str, entry: Entry) -> None:
        """Add an item to the inbox."""

    async def inbox(self, session: str) -> Sequence[Entry]:
        """The items that wait, oldest first."""

    async def sessions(self) -> Sequence[SessionInfo]:
        """The conversations that have entries, most recently updated first."""

    async def delete(self, session: str) -> None:
        """Forget a conversation and its inbox, if there is one."""


def check_position(session: str, length: int, expected: int) -> None:
    if length != expected:
        raise ConflictError(
            f"Another run wrote to conversation {session!r} (it has {length} entries, not {expected}). "
            "Let that run end, then resume."
        )


class MemoryStore:
    """Keeps conversations until they are deleted or the process ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._logs: dict[str, list[Entry]] = {}
        self._inboxes: dict[str, list[Entry]] = {}

    async def read(self, session: str, *, start: int = 0) -> Sequence[Entry]:
        with self._lock:
            return self._logs.get(session, [])[start:]

    async def append(self, session: str, entries: Sequence[Entry], *, expected: int, taken: int = 0) -> None:
        with self._lock:
            check_position(session, len(self._logs.get(session, ())), expected)
            if entries:
                self._logs.setdefault(session, []).extend(entries)
            del self._inboxes.get(session, [])[:taken]

    async def post(self, session: str, entry: Entry) -> None:
        with self._lock:
            self._inboxes.setdefault(session, []).append(entry)

    async def inbox(self, session: str) -> Sequence[Entry]:
        with self._lock:
            return list(self._inboxes.get(session, ()))

    async def sessions(self) -> Sequence[SessionInfo]:
        with self._lock:
            found = [
                SessionInfo(session=session, length=len(log), created=log[0].time, updated=log[-1].time)
                for session, log in self._logs.items()
            ]
        return sorted(found, key=lambda info: info.updated, reverse=True)

    async def delete(self, session: str) -> None:
        with self._lock:
            self._logs.pop(session, None)
            self._inboxes.pop(session, None)
