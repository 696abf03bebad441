"""The PostgreSQL store when its server is down, frozen or misnamed."""

import asyncio

import pytest

from surefoot import Agent, ToolCall
from surefoot.core import ConfigurationError, ConflictError, Entry, StoreError
from surefoot.stores import PostgresStore, open_store
from surefoot.testing import ScriptedModel
from tests.fleet.passwords import assert_is_clear, no_password_is_logged  # noqa: F401
from tests.fleet.relay import Relay

A, B, C = (Entry("test.note", {"name": name}) for name in "abc")
READY = b"Z\0\0\0\x05I"  # The server's last message: the transaction is over.


@pytest.fixture
def relay(postgres):
    with Relay(postgres) as relay:
        yield relay


async def refused(use, message):
    with pytest.raises(StoreError, match=message) as caught:
        await asyncio.wait_for(use, 30)
    assert_is_clear(caught.value)


async def test_a_run_waits_out_a_crash_of_the_server(postgres, database):
    starts = []

    async def crash() -> str:
        """Crash the server."""
        postgres.stop(crash=True)
        starts.append(asyncio.create_task(asyncio.to_thread(postgres.start)))
        return "Crashed."

    store = PostgresStore(database, timeout=60)
    agent = Agent(ScriptedModel(ToolCall("crash"), "It is back."), tools=[crash], store=store)
    result = await agent.run("Go.", session="a")
    await starts[0]
    history = await Agent(ScriptedModel(), store=database).history("a")
    assert (result.text, len(starts), history[2].results[0].content) == ("It is back.", 1, "Crashed.")


async def test_a_server_that_stays_down_fails_every_caller_and_later_serves_again(postgres, database):
    await open_store(database).append("a", [A], expected=0)
    store, fresh = PostgresStore(database, connections=2, timeout=0.5), PostgresStore(database, timeout=600)
    await store.read("a")
    postgres.stop()
    message = f"Cannot reach PostgreSQL at {postgres.address}/test_.*server is running"
    await refused(fresh.read("a"), message)
    await asyncio.gather(*(refused(store.append("a", [B], expected=1), message) for _ in range(100)))
    postgres.start()
    await store.append("a", [B], expected=1)
    assert await fresh.read("a") == [A, B]
    assert "s3cret" not in repr(store)


async def test_a_frozen_server_times_out_and_its_late_write_conflicts(database, relay):
    await open_store(database).append("a", [A], expected=0)
    store = PostgresStore(relay.url(database), timeout=0.5)
    await store.read("a")
    relay.flowing.clear()
    await refused(store.append("a", [B], expected=1), "Cannot reach .*stored in full or not at all")
    await open_store(database).append("a", [C], expected=1)
    relay.flowing.set()
    with pytest.raises(ConflictError):
        await store.append("a", [B], expected=1)
    assert await store.read("a") == [A, C]


async def test_a_large_entry_gets_more_time(database, relay):
    large = Entry("test.note", {"text": "x" * 10_000_000})
    await open_store(database).append("a", [A, large, B], expected=0)
    await open_store(database).post("a", large)
    store = PostgresStore(relay.url(database) + "?sslmode=disable", timeout=1)
    await store.sessions()
    relay.delay = 0.008  # For each 64 kB, so the entry takes over 1.2 s.
    assert await asyncio.gather(store.read("a"), store.inbox("a")) == [[A, large, B], [large]]


async def test_a_cancelled_read_does_not_wait_for_a_frozen_server(database, relay):
    store = PostgresStore(relay.url(database), timeout=600)
    await store.append("a", [A], expected=0)
    relay.flowing.clear()
    task = asyncio.create_task(store.read("a"))
    assert await asyncio.to_thread(relay.held.wait, 20)
    task.cancel()
    await asyncio.wait([task], timeout=20)
    assert task.cancelled()
    relay.flowing.set()
    assert await store.read("a") == [A]


async def test_a_write_whose_answer_is_lost_is_stored_once(database, relay):
    store, other = open_store(relay.url(database) + "?sslmode=disable"), open_store(database)
    await store.sessions()

    def lose(procedure, meanwhile):
        relay.lose_answer(b"CALL surefoot_" + procedure, after=READY, then=lambda: asyncio.run(meanwhile))

    lose(b"post", other.append("a", [A], expected=0, taken=1))
    await store.post("a", A)
    assert await store.inbox("a") == []

    await store.post("a", B)
    await store.post("a", C)
    lose(b"append", other.append("a", [A], expected=2))
    await store.append("a", [B], expected=1, taken=1)
    assert (await store.read("a"), await store.inbox("a")) == ([A, B, A], [C])

    lose(b"append", other.post("a", B))
    await store.append("a", [], expected=3, taken=1)
    assert await store.inbox("a") == [B]

    lose(b"append", other.read("a"))
    with pytest.raises(ConflictError):  # The same entry, but another writer's.
        await store.append("a", [A], expected=2)
    assert relay.lost == 4


async def test_a_wrong_login_or_database_fails_at_once_and_can_be_mended(postgres):
    store = PostgresStore(f"postgresql://late:s3cret@{postgres.address}/late", timeout=600)
    await refused(store.sessions(), "authentication failed.*Check the user and the password")
    postgres.sql(postgres.url, "CREATE USER late PASSWORD 's3cret'")
    await refused(store.sessions(), 'database "late" does not exist.*CREATE DATABASE')
    postgres.sql(postgres.url, "CREATE DATABASE late OWNER late")
    await store.append("a", [A], expected=0)

    postgres.sql(postgres.url, "ALTER USER late CONNECTION LIMIT 0")
    crowded = PostgresStore(f"postgresql://late:s3cret@{postgres.address}/late", timeout=0.1)
    await refused(crowded.sessions(), "too many connections.*max_connections")
    postgres.sql(postgres.url, "ALTER USER late PASSWORD 'changed'")
    store.close()
    await refused(store.read("a"), "Check the user and the password")


async def test_a_read_only_server_serves_reads(database):
    await open_store(database).append("a", [A], expected=0)
    store = open_store(f"{database}?options=-cdefault_transaction_read_only%3Don")
    await refused(store.append("a", [B], expected=1), "Connect to the primary")
    assert await store.read("a") == [A]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql:s3cret",
        "postgresql://me:s3cret",
        "postgresql://me:x@s3cret@127.0.0.1/db",
        "postgresql://me:x/s3cret@127.0.0.1/db",
        "postgresql://me:s3cret%zz@127.0.0.1/db",
        "postgresql://me:s3cret%00@127.0.0.1/db",
        "postgresql://me:s3cret\udc80@127.0.0.1/db",
        "postgresql://me:s3cret@127.0.0.1/d%0Ab",
        "postgresql://me:s3cret@[::1/db",
        "postgres://me:s3cret@127.0.0.1/db?colour=red",
    ],
)
def test_a_bad_url_is_refused_without_repeating_it(url):
    with pytest.raises(ConfigurationError, match="URL is not valid") as caught:
        open_store(url)
    assert_is_clear(caught.value)


@pytest.mark.parametrize(
    "options", [{"connections": 0}, {"connections": 1.5}, {"timeout": 0}, {"timeout": None}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigurationError, match="must be"):
        PostgresStore("postgresql://127.0.0.1/db", **options)
