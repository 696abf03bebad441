"""Runs tasks on one model in one way, as often as asked, and resumes from the results that are kept.

`identify` says what those results depend on, so that a resumed run never mixes them with others.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from surefoot.core.messages import Message
from surefoot.core.model import Model, ModelWrapper, Profile, Request, Settings, complete, load
from surefoot.core.tools import Tool
from surefoot.evaluation.attempt import Attempt, Limits, product_digest, solve, source_of
from surefoot.evaluation.cache import ReplyCache
from surefoot.evaluation.journal import Journal, Outcome, Summary, digest, summarize
from surefoot.evaluation.own_agent import OwnAgent
from surefoot.models.http_model import HTTPModel
from surefoot.policies import Policy
from surefoot.policies.defaults import with_defaults


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """What all columns of a report share. `cases` makes a fresh attempt at each task, by its id."""

    cases: Mapping[str, Callable[[], Attempt]]
    limits: Limits
    folder: Path
    python_tools: Mapping[str, Tool] = field(default_factory=dict)
    agent: OwnAgent | None = None
    policies: Sequence[Policy] = ()
    repeats: int = 1
    concurrency: int = 1
    fresh: bool = False


class Column:
    """One model with hardening off or on. `changes` are fields of its profile that tuning tries."""

    def __init__(
        self,
        plan: Plan,
        model: Model,
        setup: Mapping[str, Any],
        side: str,
        *,
        name: str,
        changes: Mapping[str, Any] | None = None,
    ) -> None:
        self.plan, self.side, self.name, self.changes = plan, side, name, dict(changes or {})
        self.model = _Changed(model, self.changes) if self.changes else model
        self.setup = {**setup, "model": asdict(self.model.profile)}
        self.journals = [
            Journal(plan.folder, f"hardening-{side}", self.setup | ({"repeat": n} if n > 1 else {}))
            for n in range(1, plan.repeats + 1)
        ]
        for journal in self.journals if plan.fresh else ():
            journal.forget(plan.cases)

    @property
    def way(self) -> str:
        if not self.changes:
            return f"hardening {self.side}"
        if coached := self.changes["coached"]:
            return "coached afresh" if coached == "afresh" else "coached"
        return "native tools" if self.changes["native_tools"] else "prompted tools"

    def cache(self, repeat: int) -> ReplyCache:
        """Each repeat has its own replies, or it would only copy the first."""
        model = self.setup["model"]
        who = [model["provider"], model["name"], self.setup["served_by"], self.setup["server"], repeat]
        return ReplyCache(self.plan.folder / "replies", who, reads=not self.plan.fresh)

    def results(self) -> Iterator[tuple[int, Outcome, Path]]:
        """The repeat, outcome and transcript of each run."""
        for repeat, journal in enumerate(self.journals, 1):
            yield from (
                (repeat, journal.outcomes[task], journal.transcript(task)) for task in self.plan.cases
            )

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for _, outcome, _ in self.results()]

    @property
    def summary(self) -> Summary:
        return summarize(self.outcomes)


class _Changed(ModelWrapper):
    def __init__(self, model: Model, changes: Mapping[str, Any]) -> None:
        super().__init__(model)
        self._changes = changes

    @property
    def profile(self) -> Profile:
        return replace(self.model.profile, **self._changes)


def strategies(profile: Profile) -> list[dict[str, Any]]:
    """What tuning tries. The first is what the model gets untuned, so that it wins a tie."""
    native: list[dict[str, Any]] = [{"native_tools": True, "coached": False}] if profile.native_tools else []
    # Coaching words the tools itself, so native tools make no difference to it.
    ways = [*native, {"native_tools": False, "coached": False}, {"coached": True}, {"coached": "afresh"}]
    return sorted(ways, key=lambda way: way["coached"] != (profile.coached or False))


def best(columns: Sequence[Column]) -> Column:
    """The one that solved most, and of those the one with the fewest wrong answers."""
    return max(columns, key=lambda column: (column.summary.solved, -column.summary.wrong_answers))


@dataclass(frozen=True, slots=True)
class Job:
    column: Column
    task: str
    repeat: int

    def __str__(self) -> str:
        label = f"{self.task}, {self.column.way}"
        return f"{label}, repeat {self.repeat}" if self.column.plan.repeats > 1 else label


def left_to_run(plan: Plan, columns: Sequence[Column]) -> list[Job]:
    """The runs with no result yet, with one for an older form of the task, or with one that is an error."""
    definitions = {task: make().definition for task, make in plan.cases.items()}
    return [
        Job(column, task, repeat)
        for repeat in range(1, plan.repeats + 1)
        for task in plan.cases
        for column in columns
        if not (kept := column.journals[repeat - 1].outcomes.get(task))
        or kept.status == "error"
        or kept.definition != definitions[task]
    ]


async def run_all(
    plan: Plan,
    jobs: Sequence[Job],
    *,
    on_start: Callable[[Job], None],
    on_end: Callable[[Job, Outcome], None],
) -> None:
    """Each result is kept as its task ends. An outage stops the tasks under way, and is raised."""
    waiting = iter(jobs)

    async def work() -> None:
        for job in waiting:
            on_start(job)
            attempt, column = plan.cases[job.task](), job.column
            ending = await solve(
                attempt,
                column.model,
                plan.limits,
                hardening=column.side == "on",
                python_tools=plan.python_tools,
                policies=plan.policies,
                cache=column.cache(job.repeat),
                agent=plan.agent,
            )
            outcome, transcript = attempt.finish(*ending)
            column.journals[job.repeat - 1].add(outcome, transcript)
            on_end(job, outcome)

    workers = [asyncio.create_task(work()) for _ in range(min(plan.concurrency, len(jobs)))]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)


async def identify(
    model: Model,
    limits: Limits,
    *,
    python_tools: Mapping[str, Tool],
    agent: OwnAgent | None = None,
    policies: Sequence[Policy] = (),
) -> dict[str, Any]:
    """Makes one short call, as many servers answer to any name and only the reply says who is there."""
    await load(model)
    profile = asdict(model.profile)
    settings = Settings(temperature=limits.temperature, max_tokens=16)
    reply = await complete(
        with_defaults(model, policies), Request(messages=[Message.user("Hi")], settings=settings)
    )
    return {
        "model": profile,
        "served_by": reply.model,
        "server": digest(repr(model) if isinstance(model, HTTPModel) else None),  # Its URL is in there.
        "tools": digest(_sources(python_tools)),
        **(
            {"agent": digest([agent.name, agent.version, agent.instructions, _sources(agent.tools)])}
            if agent
            else {}
        ),
        "surefoot": version("surefoot"),
        "code": product_digest(),
        **asdict(limits),
    }


def _sources(tools: Mapping[str, Tool]) -> dict[str, object]:
    return {
        name: [tool.spec.description, tool.spec.parameters, source_of(tool.function)]
        for name, tool in tools.items()
    }
