"""A store in PostgreSQL, for workers on many machines."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from typing import Any
from uuid import UUID, uuid4

from surefoot.core.errors import StoreError, require
from surefoot.core.store import Entry, SessionInfo, check_position
from surefoot.stores import codec, marks
from surefoot.stores.postgres_pool import Pool

_MAX_WRITE = 500_000_000  # Bytes. The server drops a connection that sends 1 GB at once.

_SMALL = 4_000_000  # Bytes.
_SIZE_AND_BODY = "octet_length(body), CASE WHEN octet_length(body) <= %s THEN body END"
_INBOX = (
    f"SELECT {_SIZE_AND_BODY} FROM surefoot_inbox WHERE session = %s AND taken_by IS NULL ORDER BY number"
)
# The length, with up to 1,000 entries or about 4 MB, so that no one statement takes long.
_PAGE = f"""
SELECT {_SIZE_AND_BODY}, length, position FROM surefoot_sessions LEFT JOIN (
    SELECT position, body, sum(octet_length(body)) OVER (ORDER BY position) - octet_length(body) AS before
    FROM surefoot_log WHERE session = %s AND position >= %s AND position < %s::bigint + 1000
) AS page ON before < {_SMALL} WHERE id = %s ORDER BY position
"""
_APPEND = (
    "CALL surefoot_append(%(id)s, %(token)s, %(name)b, %(bodies)b, %(first)s, %(last)s, "
    "%(expected)s, %(taken)s, {} NULL)"
)
_MARKS = "%(gained)s::bigint[], %(lost)s::bigint[],"
_MARKED = f"EXISTS (SELECT FROM surefoot_marks WHERE session = id AND mark IN (%s, {marks.ANYTHING}))"
_HOLDS = """(strpos(lower(encode(name, 'escape') COLLATE "C"), encode(%b, 'escape')) > 0 OR EXISTS (
    SELECT FROM surefoot_log
    WHERE session = id AND strpos(lower(encode(body, 'escape') COLLATE "C"), encode(%b, 'escape')) > 0
))"""


class PostgresStore:
    """Keeps conversations in the database at a "postgresql://" URL, and makes its tables on first use.

    Each event loop uses up to `connections` at a time. `timeout` is how many seconds to wait for an answer,
    or for a server that has gone away to return. Large entries get longer.
    """

    def __init__(self, url: str, *, connections: int = 10, timeout: float = 10.0) -> None:
        require(type(connections) is int and connections > 0, "connections must be a whole number above 0.")
        require(
            isinstance(timeout, int | float) and 0 < timeout < math.inf,
            "timeout must be a number of seconds, more than 0.",
        )
        self._pool = Pool(url, size=connections, timeout=timeout)

    def __repr__(self) -> str:
        return f"<PostgresStore {self._pool.where}>"

    async def read(self, session: str, *, start: int = 0) -> Sequence[Entry]:
        key, entries = _key(session), list[Entry]()
        while rows := await self._fetch(_PAGE, key, start, start, key):
            length = rows[0][2]
            if start >= length:
                break
            for _, body, _, position in rows:
                if position != start:
                    raise self._damaged(session)
                entries.append(self._decode(session, body))
                start += 1
            if start >= length:
                break
        return entries

    async def append(self, session: str, entries: Sequence[Entry], *, expected: int, taken: int = 0) -> None:
        bodies = [codec.encode(entry) for entry in entries]
        gained, lost = marks.changes(entries, is_first=not expected)
        values = {
            "id": _key(session),
            "token": uuid4(),
            "name": codec.to_bytes(session),
            "bodies": bodies,
            "first": float(entries[0].time) if entries else 0.0,
            "last": float(entries[-1].time) if entries else 0.0,
            "expected": expected,
            "taken": taken,
            "gained": gained,
            "lost": lost,
        }
        [(found,)] = await self._pool.run(
            lambda: _APPEND.format(_MARKS if self._pool.has_index else ""),
            values,
            size=_size(bodies),
            is_write=True,
        )
        check_position(session, found, expected)

    async def post(self, session: str, entry: Entry) -> None:
        body = codec.encode(entry)
        values = (_key(session), uuid4(), body)
        await self._pool.run("CALL surefoot_post(%s, %s, %b)", values, size=_size([body]), is_write=True)

    async def inbox(self, session: str) -> Sequence[Entry]:
        return [self._decode(session, body) for _, body in await self._fetch(_INBOX, _key(session))]

    async def sessions(self) -> Sequence[SessionInfo]:
        query = "SELECT name, length, created, updated FROM surefoot_sessions ORDER BY updated DESC, name"
        return [codec.load_info(*row) for row in await self._pool.run(query)]

    async def _probe(self, probe: marks.Probe) -> list[SessionInfo] | None:
        """For `Finder`. `None` if the database has no index yet."""
        if self._pool.has_index is None:
            await self._pool.run("SELECT")
        if not self._pool.has_index:
            return None
        tests: list[tuple[object, ...]] = [("updated >= %s AND updated < %s", probe.since, probe.until)]
        if after := probe.after:
            tests.append(("(updated, id) < (%s, %s)", after.updated, _key(after.session)))
        tests += [(_MARKED, mark) for mark in probe.marks]
        if probe.needle:
            needle = codec.to_bytes(probe.needle.lower())
            tests.append((_HOLDS, needle, needle))
        where = " AND ".join(str(test[0]) for test in tests)
        rows = await self._pool.run(
            f"SELECT name, length, created, updated FROM surefoot_sessions WHERE {where} "
            "ORDER BY updated DESC, id DESC LIMIT %s",
            [*(value for test in tests for value in test[1:]), probe.limit],
            size=_MAX_WRITE if probe.needle else 0,  # It may have to read everything.
        )
        return [codec.load_info(*row) for row in rows]

    async def delete(self, session: str) -> None:
        await self._pool.run("CALL surefoot_delete(%s)", (_key(session),), is_write=True)

    def close(self) -> None:
        """Close the idle connections now, not when the store is dropped. It can still be used after this."""
        self._pool.close()

    async def _fetch(self, query: str, *values: object) -> list[Any]:
        """Rows that begin with a size and a body. Large bodies come on a second try, with time to match."""
        rows = await self._pool.run(query, (_SMALL, *values))
        sizes = [row[0] or 0 for row in rows]
        if max(sizes, default=0) > _SMALL:
            return await self._pool.run(query, (2**31, *values), size=sum(sizes))
        return rows

    def _decode(self, session: str, body: bytes) -> Entry:
        try:
            return codec.decode(body)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise self._damaged(session) from error

    def _damaged(self, session: str) -> StoreError:
        return StoreError(
            f"Cannot read conversation {session!r} at {self._pool.where}: its rows were changed or removed. "
            "Restore a backup, or delete it."
        )


def _key(session: str) -> UUID:
    """A hash, as an index cannot hold a name of any length."""
    return UUID(bytes=hashlib.sha256(codec.to_bytes(session)).digest()[:16])


def _size(bodies: Sequence[bytes]) -> int:
    if (size := sum(map(len, bodies))) > _MAX_WRITE:
        raise StoreError(f"{size:,} bytes were not stored, as one write may hold {_MAX_WRITE:,} at most.")
    return size
