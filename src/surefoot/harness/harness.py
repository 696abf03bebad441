"""All the batteries as one extension."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from surefoot.core.errors import require
from surefoot.harness.approval import Approval, StandingRule
from surefoot.harness.compaction import Compaction
from surefoot.harness.evaluators import Evaluator, Evaluators, OpenTodos
from surefoot.harness.history import History
from surefoot.harness.instructions import Instructions
from surefoot.harness.memory import FileMemory
from surefoot.harness.modes import Modes
from surefoot.harness.search import WebSearch
from surefoot.harness.skills.extension import Skills, listed_first
from surefoot.harness.todo import Todo, TodoItem
from surefoot.harness.views import HasStore
from surefoot.harness.workspace.confine import real_folder
from surefoot.telemetry import Tracing

P = TypeVar("P")


class Harness:
    """The batteries. Each option takes True, False or a configured part.

    It holds no run state, so agents and concurrent runs can share one. The methods read and change a
    conversation from outside, given the agent (or anything with its `.store`) and the session.
    """

    innermost = True

    def __init__(
        self,
        *,
        instructions: str | bool | None = None,
        working_directory: str | os.PathLike[str] = ".",
        history: History | bool = True,
        todo: Todo | bool = True,
        modes: Modes | bool = True,
        memory: FileMemory | bool = True,
        skills: Skills | bool = True,
        search: WebSearch | bool = True,
        approval: Approval | bool = True,
        evaluators: Evaluators | Evaluator | Sequence[Evaluator] | bool = False,
        compaction: Compaction | bool = True,
        tracing: Tracing | bool = True,
    ) -> None:
        here = self.working_directory = real_folder(working_directory, "The working directory")
        if isinstance(instructions, bool):
            instructions = None if instructions else ""
        if callable(evaluators):
            evaluators = [evaluators]
        if isinstance(evaluators, Sequence):
            evaluators = Evaluators(*evaluators) if evaluators else False
        self.todo = _part("todo", todo, Todo)
        self.modes = _part("modes", modes, Modes)
        self.memory = _part("memory", memory, FileMemory, lambda: FileMemory(working_directory=here))
        self.skills = _part("skills", skills, Skills, lambda: Skills(working_directory=here))
        if self.skills and self.memory:  # What the model writes must not become a skill.
            self.skills = self.skills.excluding(self.memory.root, self.memory.shared or self.memory.root)
        self.approval = _part("approval", approval, Approval)
        parts = (
            # An agent traces by default, unless one of its extensions is a Tracing.
            None if tracing is True else _part("tracing", tracing, Tracing) or _NoTracing(),
            self.modes,
            _part("history", history, History),
            _part("evaluators", evaluators, Evaluators, lambda: Evaluators(OpenTodos())),
            self.todo,
            self.skills and listed_first(self.skills),
            _part("search", search, WebSearch),
            self.approval,
            Instructions(instructions),
            _part("compaction", compaction, Compaction),  # Late, so that it measures what the others add.
            self.memory,  # It repeats its index when it sees that compaction has dropped it.
        )
        self.extensions = tuple(part for part in parts if part is not None)

    async def todos(self, agent: HasStore, session: str) -> list[TodoItem]:
        """The todo items, oldest first."""
        return await self.todo.todos(agent, session) if self.todo else []

    async def mode(self, agent: HasStore, session: str) -> str:
        """The name of the mode."""
        return await _on("modes", self.modes).mode(agent, session)

    async def set_mode(self, agent: HasStore, session: str, mode: str) -> None:
        """Set the mode before, during or between runs, from any process."""
        await _on("modes", self.modes).set_mode(agent, session, mode)

    async def rules(self, agent: HasStore, session: str) -> list[StandingRule]:
        """The standing approval rules, oldest first."""
        return await self.approval.rules(agent, session) if self.approval else []

    async def revoke(self, agent: HasStore, session: str, rule: StandingRule | str) -> None:
        """Drop a standing rule, given as such or by its id."""
        await _on("approval", self.approval).revoke(agent, session, rule)


class _NoTracing(Tracing):
    wrap_run = wrap_tool = wrap_model = None  # type: ignore[assignment]


def _part(option: str, value: P | bool, kind: type[P], default: Callable[[], P] | None = None) -> P | None:
    if isinstance(value, bool):
        return (default or kind)() if value else None
    require(isinstance(value, kind), f"{option} takes True, False or {kind.__name__}(...), not {value!r}.")
    return value


def _on(option: str, part: P | None) -> P:
    require(part is not None, f"This harness was made with {option}=False. Turn that part on to use it.")
    assert part is not None
    return part
