"""A fleet through its Python API, on a real Temporal server."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest
from temporalio.client import Client
from temporalio.worker import Replayer

from surefoot import Agent, Status, SurefootError
from surefoot.core import (
    AuthenticationError,
    ConfigurationError,
    Decision,
    Entry,
    ServerError,
    StoreError,
)
from surefoot.durable import Fleet, RunCancelled, TemporalError
from surefoot.durable.workflow import Run
from surefoot.stores import open_store
from tests.fleet.fleet_agents import Total, build, script
from tests.fleet.fleet_site import Site, activities, until

CHARGE, REFUND, HOLD = ("charge", {"order": "A"}), ("refund", {"order": "A"}), ("hold", {"gate": "gate"})


async def test_a_run_gives_the_same_result_as_in_one_process(site):
    prompt = script(CHARGE, ("fetch", {"page": 1, "size": 100_000}), answer='{"cents": 250}')
    site.use(output=Total)
    local = await site.agent.run(prompt, session="local")
    async with site.working():
        result = await site.fleet.run(prompt, session="remote")
        [history] = await site.histories("remote")
    assert (result.status, result.output, result.steps) == (Status.ANSWERED, Total(cents=250), 3)
    assert (result.text, result.usage, result.interventions) == (local.text, local.usage, local.interventions)
    assert result.interventions
    assert activities(history) == ["surefoot.step"] * 3


async def test_waiting_for_a_person_holds_no_worker_and_temporal_sees_no_content(site):
    fleet = site.fleet
    prompt = script(REFUND, ("refund", {"order": "private-order"}), ("ask", {}))
    async with site.working(concurrency=1):
        first = await fleet.run(prompt, session="s")
        assert (await fleet.run(script(CHARGE))).text == "Done | charged A"  # In the only slot.
        handle = await site.handle("s")
        assert not (await handle.describe()).raw_description.pending_activities
    assert (first.status, first.approvals[0].call.arguments) == (Status.NEEDS_APPROVAL, {"order": "A"})
    assert await fleet.wait("s") == first
    with pytest.raises(ConfigurationError, match="no approval request 'other'"):
        await fleet.submit(session="s", decisions=[Decision(id="other", approved=True)])

    for _ in range(2):  # With no worker at all, and repeated.
        await fleet.submit(session="s", decisions=[first.approvals[0].approve()])
    async with site.working():
        second = await fleet.wait("s")
        await fleet.send("private-message", session="s")
        third = await fleet.run(session="s", decisions=[second.approvals[0].deny("private-reason")])
        assert third.status is Status.NEEDS_RESULTS
        last = await fleet.run(session="s", results={third.calls[0].id: "private-result" + "!" * 3_000_000})
        [history] = await site.histories("s")
    assert site.notes("refunds") == ["A"]
    assert re.findall(r"private-\w+", last.text) == ["private-reason", "private-result", "private-message"]
    assert b"private" not in b"".join(event.SerializeToString() for event in history.events)
    await Replayer(workflows=[Run]).replay_workflow(history)


async def test_messages_reach_a_run_under_way_and_start_one_that_has_ended(site):
    fleet = site.fleet
    async with site.working():
        await fleet.submit(script(HOLD), session="s")
        await until(lambda: site.notes("held"))
        await fleet.send("In French", session="s")
        await fleet.submit(script(HOLD), session="s")  # A repeat must not disturb the call.
        with pytest.raises(ConfigurationError, match="busy with another prompt"):
            await fleet.submit("Something else", session="s")
        site.open("gate")
        assert (await fleet.wait("s")).text == "Done | passed gate | In French"
        assert await site.status("s") == "COMPLETED"

        for session in ("s", "new"):
            await fleet.send(script(CHARGE), session=session)
            assert (await fleet.wait(session)).text == "Done | charged A"
        assert (await fleet.run(script(answer="Next"), session="s")).text == "Next"


async def test_submitting_twice_at_once_runs_once(site):
    async with site.working():
        session = "名前 / " * 50 + "x"
        results = await asyncio.gather(*(site.fleet.run(script(CHARGE), session=session) for _ in range(8)))
    assert {result.text for result in results} == {"Done | charged A"}
    assert await site.fleet.run(script(CHARGE), session=session) == results[0]  # It takes no worker.
    assert len(site.notes("charges")) == 1


async def test_cancelling_stops_the_call_and_resuming_does_not_repeat_it(site):
    fleet = site.fleet
    async with site.working():
        await fleet.submit(script(HOLD, CHARGE), session="s")
        await until(lambda: site.notes("held"))
        assert await fleet.cancel("s")
        with pytest.raises(RunCancelled, match="submit that session again"):
            await fleet.wait("s")
        await until(lambda: site.notes("interrupted"))
        assert (await site.status("s"), site.notes("charges")) == ("CANCELED", [])
        assert not await fleet.cancel("s") and not await fleet.cancel("unknown")

        result = await fleet.run(session="s")
        assert re.fullmatch(r"Done \| OutcomeUnknown.* \| charged A", result.text)
        assert len(site.notes("held")) == 1


async def test_temporal_itself_can_cancel_or_terminate_a_run(site):
    fleet = site.fleet
    await fleet.submit(script(CHARGE), session="queued")
    await (await site.handle("queued")).cancel()
    with pytest.raises(ConfigurationError, match="still being cancelled"):
        await fleet.submit(session="queued")
    async with site.working():
        await fleet.run(script(REFUND), session="waiting")
        await (await site.handle("waiting")).cancel()
        for session in ("queued", "waiting"):
            assert await site.status(session) == "CANCELED"
            with pytest.raises(RunCancelled):
                await fleet.wait(session)

        await fleet.submit(script(HOLD), session="ended")
        await until(lambda: site.notes("held"))
        await (await site.handle("ended")).terminate(reason="By the operator")
        with pytest.raises(TemporalError, match="stopped without a result: By the operator"):
            await fleet.wait("ended")
    assert site.notes("charges") == []


async def test_a_permanent_error_ends_the_run_at_once_and_it_can_be_resumed(site):
    site.open("model-refuses")
    async with site.working():
        with pytest.raises(AuthenticationError, match="The key is wrong"):
            await site.fleet.run(script(CHARGE), session="s")
        assert (await site.status("s"), len(site.notes("refusals"))) == ("FAILED", 1)
        (site.folder / "model-refuses").unlink()
        assert (await site.fleet.run(session="s")).text == "Done | charged A"


class Broken:
    def __init__(self):
        self.tries = 0

    def prepare(self, context, request):
        self.tries += 1
        raise KeyError("private-detail")


class LosesAnAcknowledgement:
    """A store that commits an entry of each kind, and then fails."""

    def __init__(self, store, *kinds):
        self._store, self.kinds = store, set(kinds)

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def append(self, session, entries, **options):
        await self._store.append(session, entries, **options)
        if entries[-1].kind in self.kinds:
            self.kinds.remove(entries[-1].kind)
            raise StoreError("The connection broke.")


async def model_returns(site):
    site.open("model-is-down")
    await site.fleet.submit(script(CHARGE), session="s")
    await until(lambda: len(site.notes("outages")) >= 2)
    (site.folder / "model-is-down").unlink()
    assert (await site.fleet.wait("s")).text == "Done | charged A"


async def model_stays_down(site):
    site.open("model-is-down")
    result = await site.fleet.run(script(CHARGE))
    assert (result.status, type(result.error)) == (Status.PARTIAL, ServerError)
    assert (len(site.notes("outages")), len(site.notes("charges"))) == (5, 1)


async def extension_is_broken(site):
    with pytest.raises(SurefootError, match="KeyError: 'private-detail'"):
        await site.fleet.run("Hello", session="s")
    [history] = await site.histories("s")
    assert site.broken.tries == 5
    assert b"private" not in b"".join(event.SerializeToString() for event in history.events)


async def stores_differ(site):
    other = build(f"sqlite:///{site.folder}/other.db", site.folder, site.name)
    with pytest.raises(TemporalError, match="worker's store has no conversation"):
        await Fleet(other, temporal=site.address).run("Hello")


async def log_is_damaged(site):
    await site.fleet.run(script(REFUND), session="s")
    store = site.agent.store
    await store.append("s", [Entry("reply", {})], expected=len(await store.read("s")))
    await (await site.handle("s")).signal("wake")
    with pytest.raises(TemporalError, match="is damaged"):
        await site.fleet.wait("s")


async def acknowledgements_are_lost(site):
    assert (await site.fleet.run(script(CHARGE), session="s")).text == "Done | charged A"
    assert await site.status("s") == "COMPLETED"
    kinds = [entry.kind for entry in await site.agent.store.read("s")]
    assert (site.agent.store.kinds, len(site.notes("charges"))) == (set(), 1)
    assert [kinds.count(kind) for kind in ("reply", "result", "end", "durable.outcome")] == [2, 1, 1, 1]


async def test_failures_are_retried_only_while_that_can_help(temporal, tmp_path):
    """Side by side, as each mostly waits for its next try."""

    async def check(case):
        (folder := tmp_path / case.__name__).mkdir()
        site = Site(temporal, f"sqlite:///{folder}/runs.db", folder)
        if case is extension_is_broken:
            site.broken = Broken()
            site.use(extensions=[site.broken])
        elif case is acknowledgements_are_lost:
            site.use(
                LosesAnAcknowledgement(open_store(site.store), "reply", "result", "end", "durable.outcome")
            )
        async with site.working():
            await case(site)

    cases = (model_returns, model_stays_down, extension_is_broken, stores_differ, log_is_damaged)
    async with asyncio.TaskGroup() as group:
        for case in (*cases, acknowledgements_are_lost):
            group.create_task(check(case))


async def test_a_client_of_ones_own_deps_and_sub_agents(site):
    inner = build(None, site.folder, "inner")
    delegate = inner.as_tool(description="Refunds.")
    agent = Agent(site.agent.model, tools=[delegate], store=site.store, name=site.name)
    site.fleet = Fleet(agent, temporal=await Client.connect(site.address))
    async with site.working(deps="a pool"):
        paused = await site.fleet.run(script(("inner", {"task": script(REFUND, ("whoami", {}))})))
        result = await site.fleet.run(session=paused.session, decisions=[paused.approvals[0].approve()])
    assert result.text == "Done | Done | refunded A | a pool"


async def test_unknown_sessions_and_namespaces_are_refused(site):
    with pytest.raises(StoreError, match="no conversation 'typo'"):
        await site.fleet.wait("typo")
    with pytest.raises(ConfigurationError, match="no conversation 'typo'"):
        await site.fleet.submit(session="typo")
    lost = Fleet(site.agent, temporal=site.address, namespace="typo")
    for attempt in (lost.work, lambda: lost.submit("Hello"), lambda: lost.cancel("s")):
        with pytest.raises(TemporalError, match="Check the namespace"):
            await attempt()


def test_the_documented_program_runs(temporal, tmp_path):
    """Its fence says "py", so that test_docs.py, which has no Temporal server, leaves it to this test."""
    page = Path(__file__).parents[2] / "docs" / "deployment.md"
    [program] = re.findall(r"(?ms)^```py\n(.*?)^```$", page.read_text(encoding="utf-8"))
    assert program.count("localhost:7233") == 1
    (tmp_path / "shop.py").write_text(program.replace("localhost:7233", temporal.address), encoding="utf-8")
    command = [sys.executable, "shop.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "Order 17 is refunded.\n"), done.stderr
