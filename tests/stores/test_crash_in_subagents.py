"""A kill, an outage or a second process at every write of a run with a sub-agent. The refund is paid once."""

import asyncio
import itertools
import multiprocessing
import os
import signal

import pytest

from surefoot import Agent, ToolCall
from surefoot.core import ConflictError, StoreError
from surefoot.stores import SQLiteStore
from surefoot.testing import ScriptedModel

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork()"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def insisting(name, **arguments):
    """A model that makes its call again after any error but an unknown outcome, as real ones do."""

    def reply(request):
        results = request.messages[-1].results
        return (
            "Finished."
            if results and results[0].error in (None, "OutcomeUnknown")
            else ToolCall(name, arguments)
        )

    return ScriptedModel(reply, repeat_last=True)


def support(folder, has_own_store, at_write=None):
    class Watched(SQLiteStore):
        async def append(self, session, entries, **options):
            await at_write()
            await super().append(session, entries, **options)
            await at_write()

    def refund() -> str:
        """Refund the order."""
        with (folder / "paid").open("a") as file:
            file.write("x")
        return "Refunded."

    kind = Watched if at_write else SQLiteStore
    billing = Agent(
        insisting("refund"), tools=[refund], store=kind(folder / "own.db") if has_own_store else None
    )
    tool = billing.as_tool(name="billing", description="Refunds.")
    return Agent(insisting("billing", task="Refund it."), tools=[tool], store=kind(folder / "runs.db"))


async def finish(agent):
    return await agent.run(None if await agent.store.read("s") else "Refund it.", session="s")


async def kill(folder, has_own_store):
    os.kill(os.getpid(), signal.SIGKILL)


async def outage(folder, has_own_store):
    raise StoreError("The database is away.")


async def rival(folder, has_own_store):
    await finish(support(folder, has_own_store))


def first_life(folder, has_own_store, mishap, point):
    writes = itertools.count()

    async def at_write():
        if next(writes) == point:
            (folder / "reached").touch()
            await mishap(folder, has_own_store)

    try:
        asyncio.run(finish(support(folder, has_own_store, at_write)))
    except (StoreError, ConflictError):
        (folder / "raised").touch()


@pytest.mark.parametrize("has_own_store", [False, True])
@pytest.mark.parametrize("mishap", [kill, outage, rival])
async def test_the_refund_is_never_paid_twice(tmp_path, mishap, has_own_store):
    for point in itertools.count():
        (folder := tmp_path / str(point)).mkdir()
        life = multiprocessing.get_context("fork").Process(
            target=first_life, args=(folder, has_own_store, mishap, point)
        )
        life.start()
        life.join(60)
        if not (folder / "reached").exists():
            break
        assert life.exitcode == (-signal.SIGKILL if mishap is kill else 0), point
        assert mishap is not outage or (folder / "raised").exists(), point

        agent = support(folder, has_own_store)
        assert (await finish(agent)).text == "Finished.", point
        assert [r.error for m in await agent.history("s") for r in m.results] == [None], point
        paid = (folder / "paid").read_text() if (folder / "paid").exists() else ""
        assert paid in ("", "x"), point
    assert point > 16
