"""What the record of requests and raw replies costs: python benchmarks/record.py

Each figure is a ratio to the same run with `record_raw=False`. CPU is the least of several tries, by turns.
"""

import asyncio
import tempfile
import time
from pathlib import Path

from surefoot import Agent, Harness, ToolCall
from surefoot.core import MemoryStore, Profile
from surefoot.stores import SQLiteStore, codec
from surefoot.testing import ScriptedModel

CASES = {
    "2 steps": (2, {}),
    "20 steps": (20, {}),
    "200 steps": (200, {}),
    "20 steps, prompted tools": (20, {"native_tools": False}),
    "2 steps, Harness": (2, None),
    "20 steps, Harness": (20, None),
}


async def look(number: int) -> str:
    """Look something up."""
    return f"Line {number} of the file. " * 40


async def run(steps, profile, store, session, *, record_raw):
    script = [ToolCall("look", {"number": number}) for number in range(steps - 1)]
    agent = Agent(
        ScriptedModel(*script, "It is all read.", profile=Profile(**profile or {})),
        tools=[look],
        instructions="You read files for the user.",
        extensions=[Harness()] if profile is None else [],
        store=store,
        max_steps=steps + 10,
        record_raw=record_raw,
    )
    start = time.process_time()
    (await agent.run("Read on.", session=session)).raise_for_status()
    return time.process_time() - start, sum(len(codec.encode(entry)) for entry in await store.read(session))


async def main(folder):
    print("| Run | Stored bytes | CPU, in memory | CPU, with SQLite |\n|---|---|---|---|")
    for number, (name, (steps, profile)) in enumerate(CASES.items()):
        cpu = []
        for store in (MemoryStore(), SQLiteStore(folder / f"{number}.db")):
            costs = {True: [], False: []}
            for attempt in range(max(8, 600 // steps)):
                for is_on, tries in costs.items():
                    tries.append(await run(steps, profile, store, f"{attempt}{is_on}", record_raw=is_on))
            (on, on_bytes), (off, off_bytes) = min(costs[True]), min(costs[False])
            cpu.append(f"{on / off:.2f}")
        print(f"| {name} | {on_bytes / off_bytes:.2f} | {' | '.join(cpu)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
