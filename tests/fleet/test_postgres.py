"""The PostgreSQL store on a healthy server."""

import asyncio
import gc
import json
import subprocess
import sys
from itertools import permutations
from pathlib import Path
from shutil import copy

import pytest

from surefoot import Agent, Status, ToolCall, tool
from surefoot.core import ConflictError, Entry, StoreError
from surefoot.stores import (
    PostgresStore,
    SQLiteStore,
    export_session,
    import_session,
    open_store,
    postgres_pool,
)
from surefoot.testing import ScriptedModel, check_store
from tests.support import finding
from tests.support.command import surefoot
from tests.support.server import call

FIXTURES = Path(__file__).parents[1] / "stores/fixtures"
NOTE = Entry("test.note", {})


async def contents(store):
    listed = await store.sessions()
    return {info: (await store.read(info.session), await store.inbox(info.session)) for info in listed}


async def until_connections(postgres, database, count):
    query = f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{database.rpartition('/')[2]}'"
    async with asyncio.timeout(20):
        while int(postgres.sql(postgres.url, query)) != count:
            await asyncio.sleep(0.05)


async def test_the_contract_holds_whatever_the_servers_defaults(postgres):
    postgres.sql(postgres.url, "CREATE DATABASE odd ENCODING 'LATIN1' TEMPLATE template0")
    postgres.sql(postgres.url, "ALTER DATABASE odd SET default_transaction_isolation = serializable")
    store = open_store(postgres.url.removesuffix("postgres") + "odd")
    await check_store(store)
    assert await store.sessions() == []


async def test_an_export_of_each_store_imports_into_each_other(database, tmp_path):
    stores = [open_store(url) for url in ("memory:", f"sqlite:///{tmp_path}/runs.db", database)]
    text = "Grüße \u2028 \0 \udc80 \ud83d \\u0000 '); --"
    for number, (source, target) in enumerate(permutations(stores, 2)):
        name = f"é'%{number}"
        agent = Agent(ScriptedModel(text), store=source)
        await agent.run(text, session=name)
        await agent.send(text, session=name)
        big = [Entry("test.note", {"\0": "x" * size}) for size in (4_100_000, 1)]
        await source.append(name, big, expected=len(await source.read(name)))
        export = await export_session(source, name)
        await import_session(target, export)
        assert await contents(target) == await contents(source)
        assert (await Agent(ScriptedModel(), store=target).history(name))[0].text == text
        for store in (source, target):
            await store.delete(name)


async def test_any_name_will_do(database):
    store, names = open_store(database), ["\0", "\udc80", "".join(map(chr, range(0x4E00, 0x6E00)))]
    for name in names:
        await store.append(name, [Entry("test.note", {"name": name})], expected=0)
    assert {info.session for info in await store.sessions()} == set(names)
    assert [(await store.read(name))[0].data["name"] for name in names] == names


async def test_the_run_that_is_behind_conflicts(database):
    async def wait() -> str:
        """Wait."""
        await Agent(ScriptedModel("Taken over."), store=database).run(session="a")
        return "Late."

    with pytest.raises(ConflictError, match="Another run wrote"):
        await Agent(ScriptedModel(ToolCall("wait"), "Mine."), tools=[wait], store=database).run(
            "Go.", session="a"
        )
    history = await Agent(ScriptedModel(), store=database).history("a")
    assert history[-1].text == "Taken over." and "Late." not in repr(history)


FORKS = """
import asyncio, multiprocessing, sys
from surefoot.core import ConflictError, Entry
from surefoot.stores import open_store

store, forks = open_store(sys.argv[1]), multiprocessing.get_context("fork")
barrier = forks.Barrier(4)

async def write(writer):
    barrier.wait()
    for number in range(10):
        while True:
            try:
                note = Entry("test.note", {"writer": writer, "number": number})
                await store.append("a", [note], expected=len(await store.read("a")))
                break
            except ConflictError:
                pass

for first in (0, 4):  # With no tables yet, and then with a connection that the parent holds.
    workers = [forks.Process(target=lambda n=n: asyncio.run(write(first + n))) for n in range(4)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    print(len(asyncio.run(store.read("a"))))
"""


async def test_processes_start_together_on_an_empty_database_and_lose_nothing(database):
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", FORKS, database]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("40\n80\n", "")
    log = [entry.data for entry in await open_store(database).read("a")]
    assert all([e["number"] for e in log if e["writer"] == writer] == list(range(10)) for writer in range(8))


def test_one_agent_serves_blocking_code_and_several_loops(database):
    agent = Agent(ScriptedModel("Hello.", repeat_last=True), store=database)
    agent.run_sync("1", session="a")
    asyncio.run(agent.run("2", session="a"))
    asyncio.run(agent.run("3", session="a"))
    agent.run_sync("4", session="a")
    assert [message.text for message in asyncio.run(agent.history("a"))[::2]] == list("1234")


async def test_connections_are_bounded_reused_and_given_up(postgres, database, monkeypatch):
    store = PostgresStore(database, connections=3)
    await asyncio.gather(*(store.post("a", NOTE) for _ in range(50)))
    await until_connections(postgres, database, 3)
    store.close()
    await until_connections(postgres, database, 0)
    assert len(await store.inbox("a")) == 50
    del store
    gc.collect()
    await until_connections(postgres, database, 0)
    monkeypatch.setattr(postgres_pool, "_MAX_IDLE", 0.1)
    store = PostgresStore(database)
    await store.post("a", NOTE)
    await until_connections(postgres, database, 0)
    assert len(await store.inbox("a")) == 51


async def test_schemas_keep_stores_apart(postgres, database):
    one, other = (open_store(f"{database}?options=-csearch_path%3D{name}") for name in ("one", "other"))
    with pytest.raises(StoreError, match="Create the schema"):
        await one.sessions()
    postgres.sql(database, "CREATE SCHEMA one; CREATE SCHEMA other")
    await one.append("a", [NOTE], expected=0)
    assert (await one.read("a"), await other.read("a")) == ([NOTE], [])


async def test_a_user_needs_only_the_documented_rights(postgres, database):
    postgres.sql(database, "CREATE USER worker PASSWORD 'pw'")
    store = open_store(f"postgresql://worker:pw@{database.rpartition('@')[2]}")
    with pytest.raises(StoreError, match="Grant the user CREATE"):
        await store.sessions()
    await open_store(database).sessions()
    postgres.sql(database, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO worker")
    await store.post("a", NOTE)
    await store.append("a", [NOTE], expected=0, taken=1)
    assert (await store.read("a"), await store.inbox("a")) == ([NOTE], [])
    await store.delete("a")


async def test_format_1_opens_and_resumes(postgres, database, tmp_path):
    """The dump was made once, from the SQLite fixture's conversation, and is never made again."""
    postgres.sql(database, (FIXTURES / "format-1.sql").read_text())
    store, refunded = open_store(database), []
    assert await contents(store) == await contents(SQLiteStore(copy(FIXTURES / "format-1.db", tmp_path)))

    @tool(approval=True)
    def refund(order: int) -> str:
        """Refund an order."""
        refunded.append(order)
        return "Refunded."

    agent = Agent(ScriptedModel("Both are refunded."), tools=[refund], store=store)
    (request,) = (await agent.run(session="ticket-42")).approvals
    result = await agent.run(session="ticket-42", decisions=[request.approve()])
    assert (result.status, refunded, await store.inbox("ticket-42")) == (Status.ANSWERED, [18], [])


async def test_searches_go_by_the_index(database):
    await finding.fill(store := open_store(database))
    await finding.check_searches(store)
    await finding.check_that_a_filter_reads_little(store)


async def test_a_released_database_works_for_a_worker_before_and_after_its_owner_adds_the_index(
    postgres, database
):
    postgres.sql(database, (FIXTURES / "format-1.sql").read_text())
    postgres.sql(database, "CREATE USER plain PASSWORD 'pw'")
    postgres.sql(database, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO plain")
    url, nudge = (
        f"postgresql://plain:pw@{database.rpartition('@')[2]}",
        Entry("intervention", {"kind": "nudge"}),
    )
    early = open_store(url)  # It goes on with the released procedure, as a worker of that release does.
    await early.append("before", [nudge], expected=0)
    assert await finding.found(early, intervention="nudge") == ["before", "ticket-42"]
    await open_store(database).append("by-owner", [NOTE], expected=0)
    await early.append("by-owner", [nudge], expected=1)
    await (late := open_store(url)).append("after", [nudge], expected=0)
    assert sorted(await finding.found(late, intervention="nudge")) == [
        "after",
        "before",
        "by-owner",
        "ticket-42",
    ]
    await early.delete("after")
    assert postgres.sql(database, "SELECT count(DISTINCT session) FROM surefoot_marks") == "3"


async def test_a_newer_format_is_refused_and_left_alone(postgres, database):
    await open_store(database).append("a", [NOTE], expected=0)
    postgres.sql(database, "UPDATE surefoot_format SET version = 99")
    store = open_store(database)
    for use in (store.read("a"), store.append("a", [NOTE], expected=1), store.delete("a")):
        with pytest.raises(StoreError, match=r"newer Surefoot wrote it \(format 99\). Upgrade"):
            await use
    assert postgres.sql(database, "SELECT count(*) FROM surefoot_log") == "1"


async def test_missing_or_garbled_rows_are_reported(postgres, database):
    store = open_store(database)
    for change in (
        "DELETE FROM surefoot_log WHERE position = 1",
        "DELETE FROM surefoot_log WHERE position = 2",
        "UPDATE surefoot_log SET body = '[]'",
    ):
        await store.append("a", [NOTE] * 3, expected=0)
        postgres.sql(database, change)
        with pytest.raises(StoreError, match="rows were changed or removed"):
            await store.read("a")
        await store.delete("a")


def test_the_commands_run_approve_list_and_export(database, serve, tmp_path):
    server = serve(call("write_file", path="note.txt", content="Hi"), "It is written.")
    options = {"cwd": tmp_path, "env": {"SUREFOOT_STORE": database}}
    run = ["run", "--model", "m", "--base-url", server.url, "--all-tools", "--session", "job", "--json"]
    paused = surefoot(*run, "--store", database, "Write a note.", cwd=tmp_path)
    assert "To approve" in paused.stderr and "s3cret" not in paused.stdout + paused.stderr
    done = surefoot(*run, "--approve", json.loads(paused.stdout)["approvals"][0]["id"], **options)
    assert (json.loads(done.stdout)["text"], (tmp_path / "note.txt").read_text()) == ("It is written.", "Hi")
    (row,) = json.loads(surefoot("sessions", "list", "--json", **options).stdout)
    assert (row["session"], row["status"]) == ("job", "answered")
    export = surefoot("sessions", "export", "job", **options).stdout
    assert export == asyncio.run(export_session(open_store(database), "job")) and "s3cret" not in export
    refused = surefoot("sessions", "list", "--store", database.replace("s3cret", "s3cret-2"), cwd=tmp_path)
    (line,) = refused.stderr.splitlines()
    assert refused.returncode == 1 and "Check the user and the password" in line and "s3cret" not in line
