"""The measurements. Contestants take turns within each round, so that a busy spell hits them all."""

import importlib.metadata
import importlib.util
import math
import statistics
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.cost.processes import Failed, ask, process
from benchmarks.cost.work import RESULT


class Contestant(NamedTuple):
    name: str
    entry: str
    library: str
    requirements: tuple[str, ...]
    is_slow: bool = False  # A slow one sits out most rounds.


BY_HAND, PLAIN, FULL = "hand-written loop", "Surefoot", "Surefoot, Harness and SQLite"
CONTESTANTS = [
    Contestant(BY_HAND, "by_hand:loop", "httpx2", ("httpx2",)),
    Contestant(PLAIN, "with_surefoot:plain", "surefoot", ("surefoot",)),
    Contestant(FULL, "with_surefoot:full", "surefoot", ("surefoot",)),
    Contestant("forge-guardrails", "with_forge:runner", "forge", ("forge-guardrails",)),
    Contestant("LangChain", "with_langchain:agent", "langchain", ("langchain", "langchain-openai"), True),
    Contestant("openai-agents", "with_openai_agents:agent", "agents", ("openai-agents",), True),
    Contestant("pydantic-ai", "with_pydantic_ai:agent", "pydantic_ai", ("pydantic-ai-slim[openai]",), True),
]


class Case(NamedTuple):
    job: dict
    rounds: int
    slow_rounds: int

    def shortened(self, factor: int) -> "Case":
        return Case(self.job, math.ceil(self.rounds / factor), math.ceil(self.slow_rounds / factor))


CASES = {
    "20 steps": Case({"steps": 20, "runs": 2}, 25, 5),
    "200 steps": Case({"steps": 200}, 9, 3),
    "20 steps, sync tool": Case({"steps": 20, "runs": 2, "tool": "sync"}, 15, 3),
    "200 steps, sync tool": Case({"steps": 200, "tool": "sync"}, 5, 0),
    "20 steps, streamed": Case({"steps": 20, "runs": 2, "stream": True}, 15, 3),
    "200 steps, streamed": Case({"steps": 200, "stream": True}, 5, 0),
    "chunk": Case({"chunks": 2000, "stream": True}, 15, 3),
    "chunk, paced": Case({"chunks": 300, "stream": True, "pause": 0.001}, 5, 3),
}
STARTS = {"first reply": Case({}, 9, 3), "first reply, typed tool": Case({"tool": "typed"}, 5, 0)}
SIZES = [(250, 5), (1000, 5), (1, 500), (1, 2000)]  # Runs at once, and steps in each.


def installed() -> list[Contestant]:
    return [one for one in CONTESTANTS if importlib.util.find_spec(one.library)]


def contest(title: str, case: Case, turns: dict[Contestant, Callable[[], float]]) -> dict[str, dict]:
    """Each contestant's median cost, and its ratios to the hand-written loop of the same round."""
    print(f"Measuring: {title}", file=sys.stderr)
    costs, ratios = {}, {}
    for index in range(case.rounds):
        found = {
            one.name: turn() for one, turn in turns.items() if index < case.slow_rounds or not one.is_slow
        }
        for name, cost in found.items():
            costs.setdefault(name, []).append(cost)
            ratios.setdefault(name, []).append(cost / found[BY_HAND])
    return {
        name: {
            "seconds": statistics.median(costs[name]),
            "ratio": statistics.median(ratios[name]),
            "range": [min(ratios[name]), max(ratios[name])],
        }
        for name in costs
    }


def running(contestants: list[Contestant], url: str, folder: str, shorten: int) -> dict[str, dict]:
    def turn(worker, job: dict) -> float:
        return ask(worker, **job)["cpu"] / (job.get("chunks") or job["steps"])

    with ExitStack() as stack:
        workers = {
            one: stack.enter_context(process("worker", one.entry, url, folder, home=folder))
            for one in contestants
        }
        for worker in workers.values():  # Imports, caches and connections are not what is measured here.
            ask(worker, steps=3, tool="sync")
            ask(worker, steps=3, chunks=20, stream=True)
        return {
            title: contest(
                title,
                case.shortened(shorten),
                {one: partial(turn, w, case.job) for one, w in workers.items()},
            )
            for title, case in CASES.items()
        }


def starting(contestants: list[Contestant], url: str, folder: str, shorten: int) -> dict[str, dict]:
    def turn(one: Contestant, job: dict) -> float:
        with process("worker", one.entry, url, folder, home=folder) as worker:
            return ask(worker, **job)["since_start"]

    return {
        title: contest(
            title, case.shortened(shorten), {one: partial(turn, one, case.job) for one in contestants}
        )
        for title, case in STARTS.items()
    }


def at_scale(url: str, folder: str) -> list[dict]:
    rows = []
    for one in (one for one in CONTESTANTS if one.library == "surefoot"):
        for runs, steps in SIZES:
            print(f"Measuring: {one.name}, {runs} x {steps} steps", file=sys.stderr)
            with process("worker", one.entry, url, folder, home=folder) as worker:
                ask(worker, steps=3)
                row = {
                    "name": one.name,
                    "runs": runs,
                    "steps": steps,
                    "results": runs * (steps - 1) * len(RESULT),
                }
                with suppress(Failed):  # That is a finding too, and the row stays without figures.
                    cost = ask(worker, steps=steps, together=runs)
                    row |= {"seconds": cost["cpu"] / steps, "memory": cost["memory"]}
            rows.append(row)
    return rows


def packages(requirements: tuple[str, ...]) -> set[str]:
    """The packages that installing these brings along, themselves included."""
    seen, waiting = set(), list(map(Requirement, requirements))
    while waiting:
        wanted = waiting.pop()
        for extra in ("", *wanted.extras):
            if (key := (canonicalize_name(wanted.name), extra)) not in seen:
                seen.add(key)
                needs = map(Requirement, importlib.metadata.requires(wanted.name) or ())
                waiting += [
                    need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})
                ]
    return {name for name, _ in seen}


def versions(contestants: list[Contestant]) -> dict[str, str]:
    names = [Requirement(text).name for one in contestants for text in one.requirements]
    return {name: importlib.metadata.version(name) for name in names}
