"""A pool of PostgreSQL connections for any number of threads and event loops.

Not psycopg_pool: it connects in the background, so a wrong password reaches the caller as a bare timeout, and
after a fork it gives parent and child the same connection. Statements run on threads, as psycopg's async
connections belong to one event loop, and do not work on Windows' default one.
"""

from __future__ import annotations

import asyncio
import os
import random
import re
import socket
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any, TypeVar

from surefoot.core.errors import ConfigurationError, StoreError, import_extra, require
from surefoot.core.threads import in_thread
from surefoot.stores.database import to_the_end
from surefoot.stores.postgres_schema import prepare

if TYPE_CHECKING:
    from psycopg import Connection, Error

T = TypeVar("T")

_BAD_URL = (
    'The PostgreSQL URL is not valid. Write it like "postgresql://user:password@host:5432/database", with '
    "only libpq's options. In a password, write @ as %40, / as %2F, % as %25 and a space as %20."
)
_SLOWEST_LINK = 1_000_000  # Bytes a second.
_MAX_IDLE = 60.0  # Seconds. The server has few connections, and other workers may need them.
# libpq gives no SQLSTATE for a failure to connect. In another language, the general remedy is given.
_PASSING = re.compile("the database system is|too many|connection slots")
_LASTING = {
    "authentication failed|no password supplied|role .* does not exist": "Check the user and the password.",
    "database .* does not exist": "Check its name in the URL, or make it with CREATE DATABASE.",
    "pg_hba.conf|permission denied for database|not permitted to log in": "Allow this user to connect.",
}
_REMEDIES = {  # By SQLSTATE, or its class.
    "42501": "Grant the user CREATE on the schema for the first use, and read and write on its tables.",
    "3F000": "Create the schema that search_path names.",
    "25006": "Connect to the primary server.",
    "53": "The server is short of disk or memory. Free some, then resume.",
}


class _Lost(Exception):
    """There was no answer. Another try may get one."""

    def __init__(self, cause: str, *, was_sent: bool = False) -> None:
        super().__init__(cause)
        self.was_sent = was_sent


class _Link:
    """A connection that can be cut from another thread, and closes when it is dropped."""

    def __init__(self, settings: dict[str, Any]) -> None:
        import psycopg

        # Nothing is prepared or set for the session, as a pooler may give each statement another one.
        self.db = psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
        self.is_cut = False
        self.last_used = 0.0
        self._socket = socket.socket(fileno=socket.dup(self.db.fileno()))
        self.close = weakref.finalize(self, _close, self.db, self._socket, os.getpid())

    def cut(self) -> None:
        self.is_cut = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    async def run_or_cut(self, work: Callable[[Connection[Any]], T]) -> T:
        """For work whose outcome a cancelled caller need not wait for, as the server may be frozen."""
        task = asyncio.create_task(to_the_end(lambda: work(self.db)))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self.cut()
            task.cancel()
            while not task.done():  # The connection must not be closed under the thread.
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([task])
            raise


def _close(db: Connection[Any], duplicate: socket.socket, owner: int) -> None:
    duplicate.close()
    if os.getpid() == owner and not db.lock.locked():  # Not a parent's, nor one in use at exit.
        db.close()


class Pool:
    def __init__(self, url: str, *, size: int, timeout: float) -> None:
        self._settings = {
            "connect_timeout": max(2, int(min(timeout, 5))),
            "keepalives_idle": 60,
            "fallback_application_name": "surefoot",
            **_parse(url),
            "client_encoding": "UTF8",
        }
        host, port, name = (self._settings.get(key, "") for key in ("host", "port", "dbname"))
        self.where = f"{host or 'localhost'}{':' if port else ''}{port}/{name}"
        self._size, self._timeout = size, timeout
        self._idle: dict[int, deque[_Link]] = defaultdict(deque)  # By process id, for forks.
        self._slots: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = {}
        self.has_index: bool | None = None  # Until the first connection.
        self._has_connected = False
        self._outage: str | None = None

    async def run(
        self,
        query: str | Callable[[], str],
        values: Sequence[object] | Mapping[str, object] = (),
        *,
        size: int = 0,
        is_write: bool = False,
    ) -> list[Any]:
        """The rows of a statement that is safe to repeat. It gets more time to move `size` bytes.

        A statement that depends on `has_index` comes from a function, which is called once that is known.
        """

        def work(db: Connection[Any]) -> list[Any]:
            cursor = db.execute(query() if callable(query) else query, values, binary=True)
            return cursor.fetchall() if cursor.description else []

        deadline, pause = time.monotonic() + self._timeout, 0.0
        seconds, was_sent = self._timeout + size / _SLOWEST_LINK, False
        while True:
            async with self._slot():
                # Those who queued through an outage do not each wait it out again.
                if not pause and self._outage and time.monotonic() > deadline:
                    raise self._unreachable(self._outage, is_in_doubt=False)
                try:
                    return await self._attempt(work, seconds, is_write=is_write)
                except _Lost as lost:
                    self._outage = cause = str(lost)
                    was_sent |= lost.was_sent
            # A server that never answered is more likely misnamed than restarting.
            may_return = self._has_connected or _PASSING.search(cause)
            if not may_return or (pause and time.monotonic() > deadline):
                raise self._unreachable(cause, is_in_doubt=was_sent and is_write)
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))
            pause = min(pause * 2 or 0.05, 0.4)

    def close(self) -> None:
        while link := self._take_idle():
            link.close()

    def _take_idle(self) -> _Link | None:
        with suppress(IndexError):
            return self._idle[os.getpid()].pop()
        return None

    def _slot(self) -> asyncio.Semaphore:
        loop = asyncio.get_running_loop()
        if loop not in self._slots:
            for closed in [other for other in list(self._slots) if other.is_closed()]:
                self._slots.pop(closed, None)
            self._slots[loop] = asyncio.Semaphore(self._size)
            self._sweep(weakref.ref(self))
        return self._slots[loop]

    @staticmethod
    def _sweep(reference: weakref.ref[Pool]) -> None:
        """Close connections that lie unused, for as long as the pool and this loop live."""
        if pool := reference():
            idle = pool._idle[os.getpid()]
            with suppress(IndexError):
                while time.monotonic() - idle[0].last_used > _MAX_IDLE:
                    idle.popleft().close()
            asyncio.get_running_loop().call_later(_MAX_IDLE / 4, Pool._sweep, reference, context=Context())

    async def _connect(self) -> _Link:
        import psycopg

        try:
            link = await in_thread(lambda: _Link(self._settings))
        except (psycopg.Error, OSError, UnicodeError) as error:
            cause = _cause(error)
            for pattern, remedy in _LASTING.items():
                if re.search(pattern, cause):
                    raise self._unusable(f"{cause}. {remedy}") from None
            raise _Lost(cause) from None
        self._has_connected = True
        return link

    async def _attempt(self, work: Callable[[Connection[Any]], T], seconds: float, *, is_write: bool) -> T:
        import psycopg

        link = self._take_idle()
        is_new = link is None
        link = link or await self._connect()
        db, idle = link.db, self._idle[os.getpid()]
        watchdog = asyncio.get_running_loop().call_later(seconds, link.cut)
        is_reusable = False
        try:
            if is_new:
                self.has_index = await link.run_or_cut(prepare)
            result = await (to_the_end(lambda: work(db)) if is_write else link.run_or_cut(work))
            self._outage, is_reusable = None, not link.is_cut and len(idle) < self._size
            return result
        except StoreError as error:
            raise self._unusable(str(error)) from None
        except psycopg.Error as error:
            self.close()  # The others have probably gone the same way, or lead to a former primary.
            if not (db.closed or link.is_cut):
                raise self._refused(error) from None
            cause = f"no answer within {seconds:.3g} s" if link.is_cut else _cause(error)
            raise _Lost(cause, was_sent=True) from None
        finally:
            watchdog.cancel()
            if is_reusable:
                link.last_used = time.monotonic()
                idle.append(link)
            else:
                link.close()

    def _refused(self, error: Error) -> StoreError:
        code = error.sqlstate or ""
        remedy = _REMEDIES.get(code) or _REMEDIES.get(code[:2]) or "See the server's log, then resume."
        return self._unusable(f"{_cause(error)}. {remedy}")

    def _unusable(self, problem: str) -> StoreError:
        return StoreError(f"Cannot use PostgreSQL at {self.where}: {problem}")

    def _unreachable(self, cause: str, *, is_in_doubt: bool) -> StoreError:
        doubt = " The last write is stored in full or not at all; resume to find out." if is_in_doubt else ""
        remedy = "Check the URL, and that the server is running."
        if re.search("too many|connection slots", cause):
            remedy = "Raise the server's max_connections, or lower PostgresStore(connections=...)."
        return StoreError(f"Cannot reach PostgreSQL at {self.where} ({cause}). {remedy}{doubt}")


def _parse(url: str) -> dict[str, Any]:
    psycopg = import_extra("psycopg", "postgres")
    # With a stray @ or /, libpq would take part of a password for a host or a name, and repeat it in errors.
    shape = r"(?i:postgres(?:ql)?)://((?:[^@/:?]*(?::[^@/]*)?@)?[^@]*)"
    match = re.fullmatch(shape, url) if isinstance(url, str) and url.isprintable() else None
    try:
        settings = dict(psycopg.conninfo.conninfo_to_dict(f"postgresql://{match[1]}")) if match else None
    except (psycopg.Error, UnicodeError):
        settings = None  # Its message quotes the URL.
    if settings is None:
        raise ConfigurationError(_BAD_URL)
    require(re.fullmatch(r"[\d,]*", settings.get("port", "")), _BAD_URL)
    require(all(settings.get(key, "").isprintable() for key in ("host", "dbname", "user")), _BAD_URL)
    return settings


def _cause(error: Exception) -> str:
    """The first line. Later ones may quote a conversation."""
    line = str(error).strip().partition("\n")[0] or type(error).__name__
    return re.sub(r"^.*failed: (FATAL: +)?", "", line).rstrip(".")
