"""Kills runs and resumes them: python -m tests.stores.crashing FOLDER SEEDS

Each life of a run is a fork of this process, which has the imports loaded. A life notes what it does in the
seed's journal, straight to the file, and the test judges the journals.
"""

import asyncio
import gc
import json
import multiprocessing
import os
import random
import signal
import sys
import threading
import traceback
from collections import Counter
from pathlib import Path

from surefoot import Agent, Message, Request, Response, Status, ToolCall, ToolContext, ToolSpec, tool
from surefoot.core import ApprovalRequest, ApprovalRequired, Usage
from surefoot.stores import SQLiteStore
from surefoot.testing import ScriptedModel

LANES = 3  # Each has one database, which must outlast all the kills of its seeds.
ANSWER = "All of it is done."
TOOLS = ["look", "look", "send", "send", "put", "pay", "refuse", "delegate", "ask", "remind"]


def plan(seed):
    """The batches of calls that the model asks for. Each call has a number of its own."""
    rng = random.Random(seed)
    calls = list(enumerate(rng.sample(TOOLS, len(TOOLS))))
    batches = []
    while calls:
        size = rng.randint(1, 3)
        batches.append(calls[:size])
        calls = calls[size:]
    return batches


class Life(SQLiteStore):
    """One process's attempt at the run. It dies on reaching the point `fatal`, a label and a count."""

    def __init__(self, folder, seed, fatal):
        super().__init__(folder / f"{seed % LANES}.db")
        self.journal = os.open(folder / f"{seed}.journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.seed, self.fatal, self.seen = seed, fatal, Counter()

    def note(self, *fact):
        os.write(self.journal, b"\n" + json.dumps(fact).encode() + b" .")

    def reach(self, label):
        self.seen[label] += 1
        if self.fatal == (label, self.seen[label]):
            self.die(label)

    def die(self, label):
        self.note("killed", label)
        os.kill(os.getpid(), signal.SIGKILL)

    async def append(self, session, entries, *, expected, taken=0):
        kinds = sorted({entry.kind for entry in entries} | ({"taking"} if taken else set()))
        for kind in kinds:
            self.reach(f"before {kind}")
        await super().append(session, entries, expected=expected, taken=taken)
        self.note("stored", expected, [[entry.kind, entry.time, entry.data] for entry in entries])
        for kind in kinds:
            self.reach(f"after {kind}")

    def act(self, name, number):
        self.reach(f"entering {name}")
        self.note("ran", name, number)
        self.reach(f"leaving {name}")
        return f"{name} gave {number}"

    def reply(self, request):
        self.note("request", encode(request))
        self.reach("in the model")
        batches, done = plan(self.seed), sum(bool(message.calls) for message in request.messages)
        if not any(message.origin == "harness" for message in request.messages):
            return "I'll do that now."
        if done == len(batches):
            return ANSWER
        return [ToolCall(name, {"number": number}) for number, name in batches[done]]

    async def live(self):
        agent = Agent(ScriptedModel(self.reply, repeat_last=True), tools=TOOLBOX, store=self)
        result = await agent.run(
            None if await self.read(str(self.seed)) else "Do it all.", session=str(self.seed)
        )
        while result.status in (Status.NEEDS_APPROVAL, Status.NEEDS_RESULTS):
            decisions = [a.deny() if a.call.name == "refuse" else a.approve() for a in result.approvals]
            results = {call.id: f"ask gave {call.arguments['number']}" for call in result.calls}
            result = await agent.run(session=str(self.seed), decisions=decisions, results=results)
        self.note("ended", result.status, result.text)


def plain(name, **options):
    def function(number: int, context: ToolContext) -> str:
        """Do something."""
        return context.store.act(name, number)

    return tool(function, name=name, **options)


@tool
async def delegate(number: int, context: ToolContext) -> str:
    """Asks for approval from inside, as a sub-agent does."""
    if not context.decisions:
        raise ApprovalRequired([ApprovalRequest(id="inner", call=ToolCall("inner"))])
    side = ScriptedModel(Response(message=Message.assistant("Yes."), usage=Usage(input_tokens=1)))
    await context.complete(Request(messages=[Message.user("Well?")]), model=side)
    context.record("test.note", {"number": number})
    return context.store.act("delegate", number)


@tool
async def remind(number: int, context: ToolContext) -> str:
    """Posts to the inbox."""
    await Agent(ScriptedModel(), store=context.store).send("Mind the gap.", session=context.session)
    return context.store.act("remind", number)


TOOLBOX = [
    plain("look", read_only=True),
    plain("put", idempotent=True),
    plain("send"),
    plain("pay", approval=True),
    plain("refuse", approval=True),
    ToolSpec("ask", "The caller runs this."),
    delegate,
    remind,
]


def encode(request):
    return [
        {
            "role": m.role,
            "text": m.text,
            "calls": [c.id for c in m.calls],
            "results": [r.call_id for r in m.results],
        }
        for m in request.messages
    ]


def in_a_new_process(folder, seed, fatal=None, seconds=None):
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, -signal.SIGKILL), f"Seed {seed} failed."
        return
    try:
        life = Life(folder, seed, fatal)
        if seconds:  # The timer gets its turn when the interpreter is let go, as it is inside SQLite.
            threading.Timer(seconds, life.die, ["at any time"]).start()
        asyncio.run(life.live())
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def kill_and_resume(folder, seeds, points):
    labels = sorted(points)
    for seed in seeds:
        rng, label = random.Random(seed), labels[seed % len(labels)]
        # Every kind of point is hit at its first occurrence, and then at later ones.
        count = 1 if seed < len(labels) else rng.randint(1, max(1, points[label] * 2 // 3))
        in_a_new_process(folder, seed, (label, count))
        if (again := rng.random()) < 0.2:
            in_a_new_process(folder, seed, (rng.choice(labels), 1))
        elif again < 0.4:
            in_a_new_process(folder, seed, seconds=rng.uniform(0.005, 0.04))
        in_a_new_process(folder, seed)


def main(folder, count):
    whole = Life(folder, count, None)
    asyncio.run(whole.live())  # Finds the kinds of point, and loads whatever is imported lazily.
    gc.freeze()  # Or each fork's collector would copy the whole heap.
    start = multiprocessing.get_context("fork").Process
    lanes = [
        start(target=kill_and_resume, args=(folder, range(lane, count, LANES), whole.seen))
        for lane in range(LANES)
    ]
    for lane in lanes:
        lane.start()
    for lane in lanes:
        lane.join()
    sys.exit(any(lane.exitcode for lane in lanes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
