"""One SQLite connection, shared by tasks, threads and event loops, none of which it blocks on a lock."""

from __future__ import annotations

import asyncio
import functools
import os
import random
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from surefoot.core.errors import StoreError
from surefoot.core.threads import in_thread
from surefoot.stores import schema

T = TypeVar("T")

_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_REMEDIES = {
    sqlite3.SQLITE_FULL: "The disk is full. Free some space, then resume.",
    sqlite3.SQLITE_IOERR: "The disk may be full or failing. Free some space or check it, then resume.",
    sqlite3.SQLITE_CORRUPT: schema.DAMAGED,
    sqlite3.SQLITE_NOTADB: "It is damaged, or not a Surefoot database. Restore a backup or use another file.",
    sqlite3.SQLITE_TOOBIG: "One entry may hold 1 GB at most.",
}
_OTHER_REMEDY = "Check that it is a file which you may write, in a folder which you may write."


class Busy(Exception):
    """Another connection is in the way. Nothing was changed, so the work can be tried again."""


class Database:
    def __init__(self, path: Path, *, fsync: bool, timeout: float) -> None:
        self.path = path
        self._fsync = fsync
        self._timeout = timeout
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        _forks().watch(self)

    async def run(
        self, work: Callable[[sqlite3.Connection], T], *, create: bool = False, is_slow: bool = False
    ) -> T | None:
        """Do `work`, and commit the transaction that it began. `None` if there is no database yet.

        Quick work runs right here, as a thread would cost more than the work. Slow work gets a thread.
        """
        deadline, pause = None, 0.001
        while True:
            try:
                if not is_slow and self._lock.acquire(blocking=False):
                    try:
                        if self._connection:
                            return self._attempt(work, create)
                    finally:
                        self._lock.release()
                return await to_the_end(lambda: self._attempt(work, create))
            except Busy as busy:
                deadline = deadline or time.monotonic() + self._timeout
                if time.monotonic() >= deadline:
                    raise StoreError(
                        f"{self.path} stayed locked for {self._timeout:g} s. {busy} "
                        "Close the other program that uses it, then try again."
                    ) from None
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))
            pause = min(pause * 2, 0.02)

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection:
                connection.close()

    def _attempt(self, work: Callable[[sqlite3.Connection], T], create: bool) -> T | None:
        with self._lock:
            try:
                self._connection = self._connection or schema.connect(
                    self.path, create=create, fsync=self._fsync
                )
                if self._connection is None:
                    return None
                with self._connection:
                    return work(self._connection)
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code in _BUSY:
                    raise Busy("Nothing was changed.") from error
                remedy = _REMEDIES.get(code, _OTHER_REMEDY)
                raise StoreError(f"Cannot use {self.path}: {error}. {remedy}") from error
            except OSError as error:
                raise StoreError(f"Cannot use {self.path}: {error.strerror}. {_OTHER_REMEDY}") from error


async def to_the_end(function: Callable[[], T]) -> T:
    """Run on a thread. A cancellation waits for it, so that no write lands after its caller has left."""
    running = threading.Lock()
    is_abandoned = False

    def work() -> T:
        with running:
            if is_abandoned:
                raise Busy
            return function()

    try:
        return await in_thread(work)
    except asyncio.CancelledError:
        is_abandoned = True
        while running.locked():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.001)
        raise


class _Forks:
    """Closes every connection before a fork. Both sides reconnect when they need to.

    A child inherits SQLite's belief that it holds the file's locks, but not the locks, and would lose writes.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._databases: weakref.WeakSet[Database] = weakref.WeakSet()
        self._held: list[Database] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._hold, after_in_parent=self._free, after_in_child=self._free)

    def watch(self, database: Database) -> None:
        with self._lock:
            self._databases.add(database)

    def _hold(self) -> None:
        self._lock.acquire()
        for database in list(self._databases):
            database._lock.acquire()
            self._held.append(database)
            database.close()

    def _free(self) -> None:
        while self._held:
            self._held.pop()._lock.release()
        self._lock.release()


_forks = functools.cache(_Forks)
