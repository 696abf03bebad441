"""SIGKILL at every kind of boundary, and other processes that resume or approve."""

import asyncio
import json
import multiprocessing
import os
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from surefoot import Agent, Status, ToolCall, tool
from surefoot.core import ConflictError, Decision
from surefoot.stores import SQLiteStore
from surefoot.testing import ScriptedModel
from tests.stores.crashing import ANSWER, LANES, TOOLS, plan

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork()"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

SEEDS = 110
KINDS = ["turn", "message", "reply", "start", "result", "approval", "decision", "intervention", "charges"]
KINDS += ["usage", "step", "end", "test.note", "taking"]


async def test_a_killed_run_loses_nothing_and_repeats_nothing(tmp_path):
    command = [sys.executable, "-m", "tests.stores.crashing", str(tmp_path), str(SEEDS)]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=600)
    stores = [SQLiteStore(tmp_path / f"{lane}.db") for lane in range(LANES)]
    for store in stores:
        with closing(sqlite3.connect(store.path)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    kills = [await check_run(tmp_path, stores[seed % LANES], seed) for seed in range(SEEDS)]
    assert sum(map(bool, kills)) >= 100
    wanted = {f"{side} {kind}" for side in ("before", "after") for kind in KINDS}
    wanted |= {
        f"{side} {name}" for side in ("entering", "leaving") for name in set(TOOLS) - {"ask", "refuse"}
    }
    assert wanted | {"in the model"} <= {label for labels in kills for label in labels}


async def check_run(folder, store, seed):
    """Returns the points at which the run was killed."""
    lines = (folder / f"{seed}.journal").read_text().splitlines()
    facts = [json.loads(line[:-2]) for line in lines if line.endswith(" .")]

    def noted(kind):
        return [fact[1:] for fact in facts if fact[0] == kind]

    session = str(seed)
    log = await store.read(session)
    assert noted("ended")[-1] == ["answered", ANSWER], seed
    assert await store.inbox(session) == []

    for position, entries in noted("stored"):
        assert [[e.kind, e.time, e.data] for e in log[position : position + len(entries)]] == entries, seed
    for (messages,) in noted("request"):
        assert_valid(messages)

    history = await Agent(ScriptedModel(), store=store).history(session)
    calls = [call for message in history for call in message.calls]
    results = [result for message in history for result in message.results]
    assert [(c.arguments["number"], c.name) for c in calls] == [c for batch in plan(seed) for c in batch]
    runs = Counter(number for _, number in noted("ran"))
    for call, result in zip(calls, results, strict=True):
        number = call.arguments["number"]
        if call.name == "refuse":
            assert (result.error, runs[number]) == ("Denied", 0), seed
        elif result.error:
            assert call.name not in ("look", "put", "ask"), seed
            assert result.error == "OutcomeUnknown" and runs[number] <= 1, seed
        else:
            assert result.content == f"{call.name} gave {number}"
            assert runs[number] >= 1 if call.name in ("look", "put") else runs[number] == (call.name != "ask")
    # Only a call that was under way at a kill may have an unknown outcome.
    assert sum(result.error == "OutcomeUnknown" for result in results) <= len(noted("killed")), seed
    texts = [message.text for message in history]
    assert texts.count("Do it all.") == 1
    assert sum(name == "remind" for name, _ in noted("ran")) <= texts.count("Mind the gap.") <= 1, seed
    return [label for (label,) in noted("killed")]


def assert_valid(messages):
    waiting = []
    for message in messages:
        assert message["results"] == waiting
        assert message["text"] or message["calls"] or message["results"]
        waiting = message["calls"]
    assert not waiting and messages[0]["role"] == "user" and messages[-1]["role"] != "assistant"


def payer(folder, *replies):
    @tool(approval=True)
    def pay(to: str, amount: int) -> str:
        """Pay someone."""
        with (folder / "paid").open("a") as file:
            file.write(f"{to} {amount}\n")
        return "Paid."

    return Agent(ScriptedModel(*replies), tools=[pay], store=f"sqlite:///{folder}/runs.db")


def approve(folder, request_id, barrier):
    agent = payer(folder, "It is paid.")
    asyncio.run(agent.history("bill"))
    barrier.wait(30)
    try:
        result = agent.run_sync(session="bill", decisions=[Decision(id=request_id, approved=True)])
    except ConflictError:
        sys.exit(7)
    assert result.text == "It is paid."


@pytest.mark.parametrize("processes", [1, 2, 2, 2, 2, 4, 4])
async def test_an_approval_from_other_processes_runs_the_stored_call_once(tmp_path, processes):
    agent = payer(tmp_path, ToolCall("pay", {"to": "grocer", "amount": 12}))
    (request,) = (await agent.run("Pay the bill.", session="bill")).approvals
    request.call.arguments["amount"] = 9999  # What counts is the stored call, not the caller's copy.
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(processes)
    others = [context.Process(target=approve, args=(tmp_path, request.id, barrier)) for _ in range(processes)]
    for other in others:
        other.start()
    for other in others:
        other.join(60)
    codes = {other.exitcode for other in others}
    assert 0 in codes and codes <= {0, 7}

    again = await payer(tmp_path).run(session="bill", decisions=[request.approve()])
    assert again.status == Status.ANSWERED
    (result,) = [result for message in await agent.history("bill") for result in message.results]
    paid = (tmp_path / "paid").read_text() if (tmp_path / "paid").exists() else ""
    assert paid == "grocer 12\n"
    assert result.content == "Paid." or (processes > 1 and result.error == "OutcomeUnknown")
