"""Worker processes that die or freeze, servers that restart, and a very long run."""

import asyncio
import os
import signal
import time
from collections import Counter

from surefoot import Status
from surefoot.stores import PostgresStore
from tests.fleet.fleet_agents import script
from tests.fleet.fleet_site import Site, activities, until
from tests.support.services import Temporal


def payloads(message):
    """Every payload anywhere in a protobuf message."""
    if message.DESCRIPTOR.name == "Payload":
        yield message.data
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for item in value if field.is_repeated else [value]:
                yield from payloads(item)


async def test_200_runs_outlive_their_workers_and_servers(temporal, postgres, database, tmp_path):
    sessions = [f"run-{number}" for number in range(200)]
    prompt = script(*(("charge", {"order": order, "seconds": 0.5}) for order in "AB"))

    async def logs():
        return dict(zip(sessions, await asyncio.gather(*map(site.agent.store.read, sessions)), strict=True))

    async def after(charges):
        await until(lambda: len(site.notes("charges")) >= charges, 300)
        snapshots.append(await logs())

    async def hit(number):
        """Signals the next worker that is inside a call."""
        known = len(site.notes("charges"))
        [line, *_] = await until(lambda: site.notes("charges")[known:], 300)
        session, _, pid = line.split()
        os.kill(int(pid), number)
        victims.append((session, time.time()))
        return next(process for process in site.processes if process.pid == int(pid))

    with Site(temporal, database, tmp_path) as site:
        snapshots, victims = [], []
        await asyncio.gather(*(site.worker("--concurrency", "8") for _ in range(3)))

        async def faults():
            await after(20)
            await hit(signal.SIGKILL)
            site.start("worker", "--concurrency", "8")
            await after(80)
            await asyncio.to_thread(postgres.restart, crash=True)
            await after(140)
            await asyncio.to_thread(temporal.restart, crash=True)
            await after(220)
            await hit(signal.SIGKILL)
            site.start("worker", "--concurrency", "8")
            await after(280)
            return await hit(signal.SIGSTOP)

        for session in sessions:  # Stored first, so that the faults meet all 200.
            await site.agent.send(prompt, session=session)
        await asyncio.gather(*(site.fleet.submit(session=session) for session in sessions))
        async with asyncio.timeout(600):
            frozen = await faults()
            results = [await site.fleet.wait(session) for session in sessions]
            statuses = Counter([await site.status(session) for session in sessions])
        final = await logs()
        frozen.send_signal(signal.SIGCONT)
        frozen.terminate()
        await until(lambda: frozen.poll() is not None)
        assert await logs() == final

    assert {result.status for result in results} == {Status.ANSWERED}
    assert statuses == {"COMPLETED": 200}
    for snapshot in snapshots:
        assert all(final[session][: len(log)] == log for session, log in snapshot.items())
    charges = Counter(tuple(line.split()[:2]) for line in site.notes("charges"))
    assert set(charges.values()) == {1}
    unknown = 0
    for session, log in final.items():
        kinds = Counter(entry.kind for entry in log)
        assert [kinds[kind] for kind in ("turn", "reply", "start", "result", "end")] == [1, 3, 2, 2, 1]
        for order, entry in zip("AB", (e for e in log if e.kind == "result"), strict=True):
            unknown += (is_unknown := entry.data.get("error") == "OutcomeUnknown")
            assert is_unknown or (entry.data["content"], charges[session, order]) == (f"charged {order}", 1)
    assert unknown  # Otherwise no fault met a call.
    assert not any("Traceback" in process.said() for process in site.processes)
    delays = [next((round(e.time - at, 1) for e in final[name] if e.time > at), None) for name, at in victims]
    print(f"{len(charges)} calls ran once, {unknown} outcomes unknown. Takeovers after {delays} s.")


async def test_another_worker_takes_over_and_a_frozen_one_cannot_append(temporal, database, tmp_path):
    async def check(name, number):
        (folder := tmp_path / name).mkdir()
        with Site(temporal, database, folder) as site:
            first = await site.worker()
            remember = ("memory_write", {"name": "plan.md", "text": "Oslo first."})
            calls = (remember, ("look", {"gate": "gate"}), ("memory_read", {"name": "plan.md"}))
            await site.fleet.submit(script(*calls), session=name)
            await until(lambda: site.notes("looks"))
            async with site.working():
                first.send_signal(number)
                began = time.time()
                await until(lambda: len(site.notes("looks")) == 2)
                delay = float(site.notes("looks")[1].split()[1]) - began
                if number == signal.SIGSTOP:  # It wakes with a result, while the new owner has none yet.
                    before = await site.agent.store.read(name)
                    site.open(f"gate-{first.pid}")
                    first.send_signal(signal.SIGCONT)
                    await until(lambda: "someone else wrote first" in first.said())
                    assert await site.agent.store.read(name) == before
                site.open(f"gate-{os.getpid()}")
                result = await site.fleet.wait(name)
        assert result.text.endswith(f"| seen by {os.getpid()} | Oslo first.")
        print(f"{name}: taken over after {delay:.1f} s.")
        assert delay < 30

    async with asyncio.TaskGroup() as group:
        group.create_task(check("killed", signal.SIGKILL))
        group.create_task(check("frozen", signal.SIGSTOP))


async def test_a_takeover_and_a_cancellation_go_ahead_of_a_backlog(site):
    backlog = [f"waiting-{number}" for number in range(24)]
    first = await site.worker("--concurrency", "1")
    await site.fleet.submit(script(("look", {"gate": "gate"})), session="s")
    await until(lambda: site.notes("looks"))
    for session in backlog:
        await site.fleet.submit(script(("hold", {"gate": "backlog"})), session=session)
    first.kill()
    handle, last = await site.handle("s"), await site.handle(backlog[-1])

    async def is_scheduled(handle, name, count=1):
        return activities(await handle.fetch_history()).count(name) == count

    async with site.working(concurrency=1):  # Its one slot is taken until both are in the queue.
        await until(lambda: site.notes("held"))
        await last.cancel()
        await until(lambda: is_scheduled(handle, "surefoot.step", 2))
        await until(lambda: is_scheduled(last, "surefoot.cancel"))
        site.open("backlog")
        await until(lambda: len(site.notes("looks")) == 2)
        assert len(site.notes("held")) < len(backlog) / 4
        site.open(f"gate-{os.getpid()}")
        assert await site.status(backlog[-1]) == "CANCELED"
        assert len(site.notes("held")) < len(backlog) / 2
        assert (await site.fleet.wait("s")).text == f"Done | seen by {os.getpid()}"


async def test_a_result_is_held_while_the_store_is_down(temporal, postgres, database, tmp_path, caplog):
    site = Site(temporal, database, tmp_path)
    site.use(PostgresStore(database, timeout=0.5))
    async with site.working():
        await site.fleet.submit(script(("hold", {"gate": "gate"})), session="s")
        await until(lambda: site.notes("held"))
        waiting = asyncio.create_task(site.fleet.wait("s"))
        await asyncio.sleep(0.5)
        await asyncio.to_thread(postgres.stop, crash=True)
        site.open("gate")
        await until(lambda: "holding a result" in caplog.text and "Still waiting" in caplog.text)
        await asyncio.to_thread(postgres.start)
        assert (await waiting).text == "Done | passed gate"


async def test_500_steps_with_long_results_stay_far_below_the_limits(tmp_path):
    prompt = script(*(("fetch", {"page": page, "size": 100_000}) for page in range(499)))
    with Temporal("--dynamic-config-value", "system.enableActivityEagerExecution=true") as temporal:
        site = Site(temporal, f"sqlite:///{tmp_path}/runs.db", tmp_path)
        site.use(max_steps=600)
        async with site.working(patience=600):
            result = await site.fleet.run(prompt, session="long")
            histories = await site.histories("long")
    stored = [result for message in await site.agent.history("long") for result in message.results]
    assert (result.status, result.steps) == (Status.ANSWERED, 500)
    assert [len(result.content) for result in stored] == [100_000] * 499
    assert [len(activities(history)) for history in histories] == [100] * 5

    payload = max(len(data) for history in histories for event in history.events for data in payloads(event))
    size = max(sum(event.ByteSize() for event in history.events) for history in histories)
    events = max(len(history.events) for history in histories)
    print(f"Largest payload {payload} bytes. Largest history {size:,} bytes, {events} events.")
    assert payload < 100 and size < 50 * 2**20 / 100 and events < 51_200 / 50
