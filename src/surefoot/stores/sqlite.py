"""A store in one SQLite file."""

from __future__ import annotations

import asyncio
import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from zlib import crc32

from surefoot.core.errors import StoreError, require
from surefoot.core.store import Entry, SessionInfo, check_position
from surefoot.stores import codec, marks, schema
from surefoot.stores.database import Busy, Database

_QUICK_BYTES = 256 << 10  # The most that is read or written in one go on the event loop.
_COMMIT_BYTES = 16 << 10  # About what the smallest commit adds to the WAL.
_CHECKPOINT_BYTES = 8 << 20
_RARE = 1000  # A search starts from a mark that fewer conversations have. Otherwise it goes back in time.
_MARKED = f"FROM marks WHERE mark IN (?, {marks.ANYTHING})"


class SQLiteStore:
    """Keeps conversations in a file that is private to the user. Any number of processes may share it.

    Whatever was stored survives the death of the process. With `fsync=True` it survives a power cut too,
    and each write waits for the disk. `timeout` is how many seconds to wait for another program's lock.
    """

    def __init__(self, path: str | os.PathLike[str], *, fsync: bool = False, timeout: float = 10.0) -> None:
        name = os.fspath(path)
        require(name != ":memory:", 'SQLiteStore needs a file. For a store in memory, use "memory:".')
        require(name and "\0" not in name, 'SQLiteStore needs the path of a file, such as "runs.db".')
        require(isinstance(timeout, int | float) and timeout >= 0, "timeout must be 0 or more seconds.")
        self.path = Path(os.path.realpath(os.path.expanduser(name)))
        require(not os.path.isdir(self.path), f"{self.path} is a folder. Name a file in it, such as runs.db.")
        self._database = Database(self.path, fsync=fsync, timeout=timeout)
        self._fsync = fsync
        self._written = 0
        weakref.finalize(self, self._database.close)

    async def read(self, session: str, *, start: int = 0) -> Sequence[Entry]:
        entries: list[Entry] = []
        while True:
            page = await self._database.run(partial(self._page, session, start + len(entries)))
            found, has_more = page or ([], False)
            entries += found
            if not has_more:
                return entries
            await asyncio.sleep(0)

    async def append(self, session: str, entries: Sequence[Entry], *, expected: int, taken: int = 0) -> None:
        name, bodies = codec.to_bytes(session), [codec.encode(entry) for entry in entries]
        gained, lost = marks.changes(entries, is_first=not expected)

        def work(db: Connection) -> None:
            db.execute("BEGIN IMMEDIATE")
            key, length = _find(db, name)
            check_position(session, length, expected)
            if (gained or lost) and not schema.has_index(db):
                schema.add_index(db)
            if entries:
                if key is None:
                    key = db.execute(
                        "INSERT INTO sessions VALUES (NULL, ?, 0, ?, 0)", (name, entries[0].time)
                    ).lastrowid
                db.execute(  # Before `log`: see the trigger in schema.py.
                    "UPDATE sessions SET length = ?, updated = ? WHERE id = ?",
                    (length + len(entries), entries[-1].time, key),
                )
                db.executemany(
                    "INSERT INTO log VALUES (?, ?, ?)",
                    [(key, position, _add(db, body)) for position, body in enumerate(bodies, length)],
                )
            if entries and (gained or lost):
                db.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?)", [(key, mark) for mark in gained])
                db.executemany(
                    "DELETE FROM marks WHERE session = ? AND mark = ?", [(key, mark) for mark in lost]
                )
            if taken:
                _drop_items(db, name, taken)

        await self._write(work, sum(map(len, bodies)))

    async def post(self, session: str, entry: Entry) -> None:
        name, body = codec.to_bytes(session), codec.encode(entry)

        def work(db: Connection) -> None:
            db.execute("BEGIN IMMEDIATE")
            db.execute("INSERT INTO inbox VALUES (?, ?)", (name, _add(db, body)))

        await self._write(work, len(body))

    async def inbox(self, session: str) -> Sequence[Entry]:
        query = "SELECT crc, json FROM inbox LEFT JOIN bodies ON id = body WHERE name = ? ORDER BY body"
        name = codec.to_bytes(session)
        rows = await self._database.run(lambda db: db.execute(query, (name,)).fetchall())
        return [self._decode(session, crc, body) for crc, body in rows or ()]

    async def sessions(self) -> Sequence[SessionInfo]:
        query = "SELECT name, length, created, updated FROM sessions ORDER BY updated DESC, id"
        rows = await self._database.run(lambda db: db.execute(query).fetchall(), is_slow=True)
        return [codec.load_info(*row) for row in rows or ()]

    async def _probe(self, probe: marks.Probe) -> list[SessionInfo] | None:
        """For `Finder`. `None` if the file has no index yet."""
        return await self._database.run(partial(_probe, probe), is_slow=True)

    async def delete(self, session: str) -> None:
        """Forget a conversation and its inbox, and erase their content from the files."""
        name = codec.to_bytes(session)

        def work(db: Connection) -> None:
            db.execute("BEGIN IMMEDIATE")
            key, _ = _find(db, name)
            _blank(db, "SELECT body FROM log WHERE session = ?", (key,))
            db.execute("DELETE FROM log WHERE session = ?", (key,))
            db.execute("DELETE FROM sessions WHERE id = ?", (key,))
            _drop_items(db, name, -1)

        await self._database.run(work, is_slow=True)
        with suppress(StoreError):  # This only gives space back, and the next delete tries again.
            await self._database.run(_compact, is_slow=True)
        await self._database.run(_empty_wal, is_slow=True)
        self._written = 0

    def close(self) -> None:
        """Let go of the file. The store opens it again if it is used after this."""
        self._database.close()

    async def _write(self, work: Callable[[Connection], object], size: int) -> None:
        if self._written > _CHECKPOINT_BYTES:
            # Left to itself, SQLite would do this in a commit, and the event loop would wait for the disk.
            self._written = 0
            with suppress(StoreError):  # If the disk is full, the write below will say so.
                await self._database.run(_checkpoint, is_slow=True)
        # A commit that begins the WAL afresh syncs its header.
        is_slow = self._fsync or size > _QUICK_BYTES or not self._written
        self._written += size + _COMMIT_BYTES
        await self._database.run(work, create=True, is_slow=is_slow)

    def _page(self, session: str, start: int, db: Connection) -> tuple[list[Entry], bool]:
        """Some entries from `start` on, and whether there are more."""
        db.execute("BEGIN")
        key, length = _find(db, codec.to_bytes(session))
        entries: list[Entry] = []
        size = 0
        rows = db.execute(
            "SELECT position, crc, json FROM log LEFT JOIN bodies ON id = body "
            "WHERE session = ? AND position >= ? ORDER BY position",
            (key, start),
        )
        try:
            for position, crc, body in rows:
                if position != start + len(entries):
                    break
                if size > _QUICK_BYTES:
                    return entries, True
                entries.append(self._decode(session, crc, body))
                size += len(body)
        finally:
            rows.close()
        if start + len(entries) < length:
            raise self._damaged(session)
        return entries, False

    def _decode(self, session: str, crc: object, body: object) -> Entry:
        if not isinstance(body, bytes) or crc32(body) != crc:
            raise self._damaged(session)
        return codec.decode(body)

    def _damaged(self, session: str) -> StoreError:
        return StoreError(f"Cannot read conversation {session!r} in {self.path}. {schema.DAMAGED}")


def _find(db: Connection, name: bytes) -> tuple[int | None, int]:
    return db.execute("SELECT id, length FROM sessions WHERE name = ?", (name,)).fetchone() or (None, 0)


def _probe(probe: marks.Probe, db: Connection) -> list[SessionInfo] | None:
    if not schema.has_index(db):
        return None
    tests: list[tuple[object, ...]] = [("updated >= ? AND updated < ?", probe.since, probe.until)]
    if after := probe.after:
        key, _ = _find(db, codec.to_bytes(after.session))
        tests.append(("(updated, id) < (?, ?)", after.updated, key or 0))
    source = "sessions INDEXED BY by_time"
    for mark in probe.marks:
        if db.execute(f"SELECT 1 {_MARKED} LIMIT 1 OFFSET {_RARE}", (mark,)).fetchall():
            tests.append((f"EXISTS (SELECT 1 {_MARKED} AND session = sessions.id)", mark))
        else:
            source = "sessions NOT INDEXED"
            tests.append((f"id IN (SELECT session {_MARKED})", mark))
    if probe.needle:
        bodies = "SELECT 1 FROM log JOIN bodies ON bodies.id = body WHERE session = sessions.id"
        holds = f"(CAST(name AS TEXT) LIKE ? OR EXISTS ({bodies} AND CAST(json AS TEXT) LIKE ?))"
        tests.append((holds, *[f"%{probe.needle}%"] * 2))
    where = " AND ".join(str(test[0]) for test in tests)
    rows = db.execute(
        f"SELECT name, length, created, updated FROM {source} WHERE {where} "
        "ORDER BY updated DESC, id DESC LIMIT ?",
        [*(value for test in tests for value in test[1:]), probe.limit],
    )
    return [codec.load_info(*row) for row in rows]


def _add(db: Connection, body: bytes) -> int | None:
    return db.execute("INSERT INTO bodies VALUES (NULL, ?, ?)", (crc32(body), body)).lastrowid


def _blank(db: Connection, ids: str, values: tuple[object, ...]) -> None:
    size = f"SELECT total(length(json)) FROM bodies WHERE id IN ({ids})"
    db.execute(f"UPDATE waste SET bytes = bytes + ({size})", values)
    db.execute(f"UPDATE bodies SET crc = NULL, json = NULL WHERE id IN ({ids})", values)


def _drop_items(db: Connection, name: bytes, count: int) -> None:
    """Drop the oldest items of an inbox; all of them if `count` is -1."""
    oldest = "SELECT body FROM inbox WHERE name = ? ORDER BY body LIMIT ?"
    _blank(db, oldest, (name, count))
    db.execute(f"DELETE FROM inbox WHERE name = ? AND body IN ({oldest})", (name, name, count))


def _compact(db: Connection) -> None:
    """Rewrite the file once half of it is waste, so that the cost stays in proportion to what was deleted."""
    if db.execute(
        "SELECT 2 * bytes > page_count * page_size FROM waste, pragma_page_count, pragma_page_size"
    ).fetchall()[0][0]:
        db.execute("VACUUM")
        db.execute("UPDATE waste SET bytes = 0")


def _empty_wal(db: Connection) -> None:
    if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        raise Busy("The conversation is deleted, but its content stays in the files until the next delete.")


def _checkpoint(db: Connection) -> None:
    db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
