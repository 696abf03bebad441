import asyncio
import multiprocessing
import os
import random
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surefoot import Agent, ToolCall
from surefoot.core import ConfigurationError, ConflictError, Entry, MemoryStore, StoreError
from surefoot.stores import SQLiteStore, open_store
from surefoot.testing import ScriptedModel

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork() and file modes")


def note(text="hello"):
    return Entry("test.note", {"text": text})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
async def store(path):
    store = SQLiteStore(path, timeout=0.2)
    await store.append("a", [note()], expected=0)
    return store


def raw(path):
    return closing(sqlite3.connect(path, isolation_level=None))


def on_disk(path):
    # In another process, as closing the file here would drop SQLite's locks on it.
    return subprocess.run(["cat", *path.parent.iterdir()], capture_output=True, check=True).stdout


def in_processes(*works):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(len(works))

    def main(work):
        barrier.wait(30)
        asyncio.run(work())

    processes = [context.Process(target=main, args=(work,)) for work in works]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    assert [process.exitcode for process in processes] == [0] * len(works)


def test_urls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert open_store("sqlite:///a b/100%.db").path == tmp_path / "a b/100%.db"
    assert open_store(f"sqlite:///{tmp_path}/x.db").path == tmp_path / "x.db"
    assert open_store("sqlite:///~/x.db").path == tmp_path / "home/x.db"
    assert isinstance(Agent(ScriptedModel(), store="memory:").store, MemoryStore)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("runs.db", "sqlite:///runs.db"),
        ("", "sqlite:///runs.db"),
        ("sqlite://runs.db", "three slashes"),
        ("sqlite:///", "path of a file"),
        ("sqlite:///:memory:", '"memory:"'),
        ("sqlite:///.", "is a folder"),
        ("sqlite:///runs.db?mode=ro", "no options"),
        ("other://me:hunter2@localhost/db", "no 'other' store"),
    ],
)
def test_a_bad_url_fails_at_construction(url, advice):
    with pytest.raises(ConfigurationError, match=advice) as caught:
        Agent(ScriptedModel(), store=url)
    assert "hunter2" not in str(caught.value)


@posix
async def test_files_are_made_by_the_first_write_and_are_private(tmp_path):
    store = SQLiteStore(tmp_path / "one/two/runs.db")
    assert (await store.read("a"), await store.inbox("a"), await store.sessions()) == ([], [], [])
    await store.delete("a")
    assert list(tmp_path.iterdir()) == []
    mask = os.umask(0)
    try:
        await store.post("a", note())
    finally:
        os.umask(mask)
    modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.rglob("*")}
    assert modes == {"one": 0o700, "two": 0o700, "runs.db": 0o600, "runs.db-wal": 0o600, "runs.db-shm": 0o600}


@posix
async def test_an_empty_file_becomes_a_private_database(path):
    path.touch(0o644)
    await SQLiteStore(path).post("a", note())
    assert path.stat().st_mode & 0o777 == 0o600


def test_any_string_comes_back(path):
    store = SQLiteStore(path)
    text = st.text(st.characters(exclude_categories=()) | st.sampled_from("\0\ud83d\ude00"))

    async def check(session, content):
        entry, start = Entry(content, {content: content}), len(await store.read(session))
        await store.append(session, [entry], expected=start)
        assert await store.read(session, start=start) == [entry]
        assert session in [info.session for info in await store.sessions()]

    @settings(max_examples=50)
    @given(text, text)
    def each(session, content):
        asyncio.run(check(session, content))

    each()


async def test_what_is_not_json_is_refused_whole(store):
    with pytest.raises(StoreError, match="not JSON"):
        await store.append("a", [note(), note(object())], expected=1)
    assert len(await store.read("a")) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("PRAGMA user_version = 2", "newer Surefoot.*Upgrade"),
        ("PRAGMA application_id = 0", "another program"),
    ],
)
async def test_a_newer_or_foreign_database_is_refused_untouched(store, path, change, message):
    store.close()
    with raw(path) as db:
        db.execute("PRAGMA journal_mode = DELETE")
        db.execute(change)
    before = path.read_bytes()
    for attempt in (store.read("a"), store.post("a", note()), store.delete("a")):
        with pytest.raises(StoreError, match=message):
            await attempt
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"Dear diary\n" * 50,
        lambda data: b"x",
        lambda data: data[:5000],
        lambda data: data[:4096] + b"\xff" * (len(data) - 4096),
        lambda data: data.replace(b"hello", b"jello"),
    ],
    ids=["text", "one byte", "cut short", "overwritten", "one letter"],
)
async def test_a_corrupt_file_is_reported_and_left_alone(store, path, damage):
    store.close()
    path.write_bytes(before := damage(path.read_bytes()))
    with pytest.raises(StoreError, match=r"runs\.db.*damaged.*backup"):
        await Agent(ScriptedModel("Hi."), store=store).run("Hello", session="a")
    store.close()
    assert path.read_bytes() == before


@pytest.mark.parametrize("position", [0, 1, 2])
async def test_a_missing_entry_is_noticed(store, path, position):
    await store.append("a", [note(), note()], expected=1)
    with raw(path) as db:
        db.execute("DELETE FROM log WHERE position = ?", (position,))
    with pytest.raises(StoreError, match="damaged"):
        await store.read("a")


async def test_a_path_that_cannot_be_written(path):
    path.write_text("A file, where a folder should be.")
    with pytest.raises(StoreError, match="folder which you may write"):
        await SQLiteStore(path / "runs.db").post("a", note())


async def test_a_lock_stops_neither_readers_nor_the_event_loop(store, path):
    with raw(path) as db:
        db.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match=r"locked for 0\.2 s\. Nothing was changed"):
            await store.append("a", [note()], expected=1)
        patient = SQLiteStore(path)
        cancelled = asyncio.create_task(patient.append("a", [note("cancelled")], expected=1))
        waiting = asyncio.create_task(patient.append("a", [note("waited")], expected=1))
        await asyncio.sleep(0.05)
        assert len(await patient.read("a")) == 1 and not waiting.done()
        cancelled.cancel()
        await asyncio.wait([cancelled])
    await waiting
    assert [entry.data["text"] for entry in await store.read("a")] == ["hello", "waited"]


@posix
async def test_a_full_disk_stops_the_run_before_a_call_and_damages_nothing(tmp_path, path):
    def agent():
        def write(number: int) -> str:
            """Has a side effect."""
            with (tmp_path / "effects").open("a") as file:
                file.write(f"{number}\n")
            return f"{number} " * 1000

        def reply(request):
            done = len(request.messages) // 2
            return "It is written." if done == 20 else ToolCall("write", {"number": done})

        return Agent(
            ScriptedModel(reply, repeat_last=True), tools=[write], store=SQLiteStore(path), control=False
        )

    async def fill():
        import resource

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        limits, full = resource.getrlimit(resource.RLIMIT_FSIZE), agent()
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
        with pytest.raises(StoreError, match="full"):
            await full.run("Write.", session="a")
        assert 0 < len((tmp_path / "effects").read_text().split()) < 20
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (await full.run(session="a")).text == "It is written."

    in_processes(fill)
    assert (tmp_path / "effects").read_text().split() == [str(number) for number in range(20)]
    with raw(path) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_the_second_writer_of_a_conversation_is_refused(path):
    async def interrupt() -> str:
        """Lets another run in."""
        await Agent(ScriptedModel("Second."), store=SQLiteStore(path)).run("Never mind.", session="a")
        return "Too late."

    first = Agent(ScriptedModel(ToolCall("interrupt"), "Third."), tools=[interrupt], store=SQLiteStore(path))
    with pytest.raises(ConflictError, match="Another run wrote to conversation 'a'"):
        await first.run("Go.", session="a")
    assert (await first.run("And?", session="a")).text == "Third."
    texts = [message.text for message in await first.history("a")]
    assert texts == ["Go.", "", "", "Never mind.", "Second.", "And?", "Third."]


@posix
@pytest.mark.parametrize("attempt", range(4))
async def test_processes_create_one_file_at_once(tmp_path, attempt):
    path = tmp_path / "new/runs.db"

    async def write():
        store, session = SQLiteStore(path), str(os.getpid())
        for position in range(10):
            assert len(await store.read(session)) == position
            await store.append(session, [note()], expected=position)

    in_processes(*[write] * 6)
    assert [info.length for info in await SQLiteStore(path).sessions()] == [10] * 6


@posix
async def test_a_forked_child_keeps_its_writes_when_the_parent_closes(store, path):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(2)

    async def child():
        await store.append("a", [note()], expected=1)
        barrier.wait(30)
        barrier.wait(30)
        await store.append("a", [note()], expected=2)

    process = context.Process(target=lambda: asyncio.run(child()))
    process.start()
    barrier.wait(30)
    assert len(await store.read("a")) == 2
    store.close()
    barrier.wait(30)
    process.join(30)
    assert process.exitcode == 0 and len(await store.read("a")) == 3


@posix
async def test_deleting_leaves_no_trace_of_the_content(path):
    rng, store, lengths = random.Random(1), SQLiteStore(path), [0] * 12
    for _ in range(1500):
        number = rng.randrange(12)
        entry = note(f"<{number:02}>" * rng.choice([5, 20, 60, 200, 200, 2000]))
        await store.post(str(number), entry)
        await store.append(str(number), [entry], expected=lengths[number], taken=rng.randrange(2))
        lengths[number] += 1
    size = len(on_disk(path))
    for number in range(12):
        assert b"<%02d>" % number in on_disk(path)
        assert len(await store.read(str(number))) == lengths[number]
        await store.delete(str(number))
        assert b"<%02d>" % number not in on_disk(path)
    assert len(on_disk(path)) < size / 20


async def test_deleting_says_when_a_reader_keeps_the_content_alive(store, path):
    with raw(path) as db:
        db.execute("BEGIN")
        db.execute("SELECT * FROM log").fetchall()
        with pytest.raises(StoreError, match="is deleted, but"):
            await store.delete("a")
    assert await store.sessions() == []


async def test_the_wal_does_not_grow_with_the_log(store, path):
    for position in range(1, 400):
        await store.append("a", [note("x" * 60_000)], expected=position)
    assert path.with_name("runs.db-wal").stat().st_size < 12 << 20
