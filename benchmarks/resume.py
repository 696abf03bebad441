"""What SQLite costs, as CPU time: python benchmarks/resume.py

Resuming is timed with a new agent and a new connection, from the call to the answer. Each figure is the
least of three tries.
"""

import asyncio
import tempfile
import time
from pathlib import Path

from surefoot import Agent, ToolCall, tool
from surefoot.core import MemoryStore
from surefoot.stores import SQLiteStore
from surefoot.testing import ScriptedModel

STEPS = 200


@tool
async def look(number: int) -> str:
    """Look something up."""
    return f"Line {number} of the file. " * 20


def agent(store, steps):
    script = [ToolCall("look", {"number": number}) for number in range(steps)]
    return Agent(ScriptedModel(*script, "It is all read."), tools=[look], store=store, max_steps=steps + 10)


async def cpu_ms(runner, session):
    start = time.process_time()
    (await runner.run("Read on.", session=session)).raise_for_status()
    return (time.process_time() - start) * 1000


async def steps(folder):
    stores = {
        "memory": MemoryStore(),
        "SQLite": SQLiteStore(folder / "steps.db"),
        "SQLite with fsync": SQLiteStore(folder / "fsync.db", fsync=True),
    }
    base = None
    for name, store in stores.items():
        cost = min([await cpu_ms(agent(store, STEPS), str(attempt)) for attempt in range(3)]) / STEPS
        base = base or cost
        print(f"a step, {name}: {cost:.2f} ms, {cost / base:.1f} times memory")


async def resuming(folder):
    source = MemoryStore()
    await agent(source, 50).run("Read.", session="turn")
    turn, base = await source.read("turn"), None
    for size in (1_000, 10_000, 40_000):
        path, entries = folder / f"{size}.db", turn * round(size / len(turn))
        await SQLiteStore(path).append("long", entries, expected=0)
        cost = min([await cpu_ms(agent(SQLiteStore(path), 0), "long") for _ in range(3)])
        base = base or cost / len(entries)
        ratio = cost / len(entries) / base
        print(f"resuming {len(entries):,} entries: {cost:.0f} ms, per entry {ratio:.2f} times the first")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(steps(Path(name)))
        asyncio.run(resuming(Path(name)))
