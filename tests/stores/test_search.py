import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

from surefoot import Agent
from surefoot.core import Entry, MemoryStore
from surefoot.stores import SQLiteStore, codec
from surefoot.testing import ScriptedModel
from tests.support import finding


async def test_a_store_without_an_index_is_searched_by_reading():
    await finding.fill(store := MemoryStore())
    await finding.check_searches(store)


async def test_sqlite_finds_the_same_by_its_index(tmp_path):
    await finding.fill(store := SQLiteStore(tmp_path / "runs.db"))
    await finding.check_searches(store)
    await finding.check_that_a_filter_reads_little(store)


async def test_a_released_file_is_searched_unchanged_and_after_a_write(tmp_path):
    path = Path(shutil.copy(Path(__file__).parent / "fixtures/format-1.db", tmp_path))
    store, before = SQLiteStore(path), path.read_bytes()
    assert await finding.found(store, intervention="nudge") == ["ticket-42"]
    store.close()
    assert path.read_bytes() == before
    await Agent(ScriptedModel("Hi."), store=store).run("Hello.", session="new")
    assert await finding.found(store, intervention="nudge") == ["ticket-42"]


async def test_what_an_earlier_release_appends_is_found(tmp_path):
    store = SQLiteStore(tmp_path / "runs.db")
    await Agent(ScriptedModel("Hi."), store=store).run("Hello.", session="s")
    body = codec.encode(Entry("intervention", {"kind": "nudge", "detail": ""}))
    with closing(sqlite3.connect(store.path)) as db, db:  # As that release writes.
        key = db.execute("INSERT INTO bodies VALUES (NULL, ?, ?)", (zlib.crc32(body), body)).lastrowid
        db.execute("INSERT INTO log SELECT id, length, ? FROM sessions", (key,))
        db.execute("UPDATE sessions SET length = length + 1")
        assert db.execute("PRAGMA user_version").fetchall() == [(1,)]
    assert await finding.found(store, intervention="nudge") == ["s"]
