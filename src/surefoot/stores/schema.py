"""The format of the SQLite file, and how one is made and recognised."""

from __future__ import annotations

import os
import sqlite3
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from surefoot.core.errors import StoreError
from surefoot.stores.marks import ANYTHING

APPLICATION_ID = int.from_bytes(b"Sure")
FORMAT = 1
DAMAGED = "The file is damaged. Restore a backup, or export the conversations that still open to a new file."

# A row of `bodies` is added at the end and later blanked, but never deleted. Deleting makes SQLite move
# the rows nearby, and even with secure_delete that leaves copies of them which nothing erases.
_TABLES = (
    "CREATE TABLE bodies (id INTEGER PRIMARY KEY, crc INTEGER, json BLOB)",
    """CREATE TABLE sessions (
        id INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE,
        length INTEGER NOT NULL, created REAL NOT NULL, updated REAL NOT NULL)""",
    """CREATE TABLE log (
        session INTEGER, position INTEGER, body INTEGER NOT NULL,
        PRIMARY KEY (session, position)) WITHOUT ROWID""",
    "CREATE TABLE inbox (name BLOB, body INTEGER, PRIMARY KEY (name, body)) WITHOUT ROWID",
    "CREATE TABLE waste AS SELECT 0 AS bytes",  # Blanked since the file was last compacted.
)

# The index is added by the first write, and leaves the format as it is: earlier releases can still share the
# file. They add to `log` before they update `sessions`, by which a trigger knows that marks are missing.
_INDEX = (
    "CREATE TABLE marks (session INTEGER, mark INTEGER, PRIMARY KEY (session, mark)) WITHOUT ROWID",
    f"INSERT INTO marks SELECT id, {ANYTHING} FROM sessions",
    "CREATE INDEX by_mark ON marks (mark)",
    "CREATE INDEX by_time ON sessions (updated)",
    f"""CREATE TRIGGER unmarked AFTER UPDATE ON sessions
        WHEN EXISTS (SELECT 1 FROM log WHERE session = OLD.id AND position = OLD.length)
        BEGIN INSERT OR IGNORE INTO marks VALUES (OLD.id, {ANYTHING}); END""",
    "CREATE TRIGGER deleted AFTER DELETE ON sessions BEGIN DELETE FROM marks WHERE session = OLD.id; END",
)

# Closing any descriptor of a file drops all of this process's locks on it, SQLite's included.
_creating = threading.Lock()


def connect(path: Path, *, create: bool, fsync: bool) -> sqlite3.Connection | None:
    """Open the database. Without `create`, a missing or empty file gives `None` and stays as it is."""
    with _creating:
        if create:
            _create_privately(path)
        try:
            size = path.stat().st_size
        except FileNotFoundError:
            return None
    if size == 1:  # SQLite would take it for empty, and write over it.
        raise StoreError(f"Cannot use {path}: it is not a database. {DAMAGED}")
    with ExitStack() as cleanup:
        connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        cleanup.callback(connection.close)
        is_new = _is_new(connection, path)
        if is_new and not create:
            return None
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
        connection.execute(f"PRAGMA fullfsync = {int(fsync)}")  # On macOS, plain fsync stops at the cache.
        connection.execute("PRAGMA wal_autocheckpoint = 4000")  # A backstop: the store does it sooner.
        connection.execute(f"PRAGMA journal_size_limit = {16 << 20}")
        if is_new:
            _set_up(connection, path)
        cleanup.pop_all()
        return connection


def has_index(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'marks'").fetchall())


def add_index(connection: sqlite3.Connection) -> None:
    for statement in _INDEX:
        connection.execute(statement)


def _create_privately(path: Path) -> None:
    for folder in reversed([folder for folder in path.parents if not folder.exists()]):
        folder.mkdir(mode=0o700, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _is_new(connection: sqlite3.Connection, path: Path) -> bool:
    """Whether the database is empty. Refuses one that is not ours, before anything is written to it."""
    owner, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (owner or version or tables):
        return True
    if owner != APPLICATION_ID:
        raise StoreError(f"{path} is another program's database. Give Surefoot a file of its own.")
    if version > FORMAT:
        raise StoreError(
            f"A newer Surefoot wrote {path} (format {version}; this one reads {FORMAT}). Upgrade to open it."
        )
    return False


def _set_up(connection: sqlite3.Connection, path: Path) -> None:
    with suppress(PermissionError):  # Someone else made the empty file, and chose who may read it.
        path.chmod(0o600)  # SQLite gives the WAL and SHM files the same mode.
    connection.execute("PRAGMA journal_mode = WAL")
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if _is_new(connection, path):  # Another process may have been quicker.
            for statement in _TABLES:
                connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {FORMAT}")
