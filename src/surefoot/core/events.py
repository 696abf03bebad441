"""What a stream yields on the way to its end. Later releases may add kinds: ignore those you do not know."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from surefoot.core.messages import ToolCall, ToolResult

if TYPE_CHECKING:
    from surefoot.core.streaming import Event


@dataclass(frozen=True, slots=True)
class TextDelta:
    """The next piece of a reply's text."""

    text: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta:
    """The next piece of the model's reasoning, which is no part of its answer."""

    text: str


@dataclass(frozen=True, slots=True)
class CallDelta:
    """A piece of a call's arguments. It shows progress only; the whole call comes with the response.

    `id` is the provider's. A call that came with none, or with one already used, gets another once whole.
    """

    name: str
    text: str
    id: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class PartialOutput:
    """The typed output so far, as JSON values that are not yet validated. Each replaces the one before."""

    value: Any


@dataclass(frozen=True, slots=True)
class Retraction:
    """Take back the last `length` characters of text: they were reasoning, a call or a rejected reply."""

    length: int


@dataclass(frozen=True, slots=True)
class Intervention:
    """Something that Surefoot did to keep a run on course. `kind` is stable; `detail` is for people."""

    kind: str
    detail: str = ""

    @property
    def path(self) -> tuple[str, ...]:
        """The names of the sub-agents that lead to where it happened. It is empty for the run's own."""
        return ()


@dataclass(frozen=True, slots=True)
class SubagentIntervention(Intervention):
    path: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class StepStarted:
    """A model call begins. Text and retractions that follow belong to it."""

    number: int


@dataclass(frozen=True, slots=True)
class ToolStarted:
    """A call has passed its gates, and its tool is about to run."""

    call: ToolCall


@dataclass(frozen=True, slots=True)
class ToolOutput:
    """What a running command has printed lately. It shows progress only, and may skip some of the output."""

    call: ToolCall
    text: str


@dataclass(frozen=True, slots=True)
class ToolFinished:
    """A call has its result. A call that was refused finishes without having started."""

    call: ToolCall
    result: ToolResult


@dataclass(frozen=True, slots=True)
class SubagentEvent:
    """An event of a sub-agent's run. `path` names the sub-agents that lead to it, from the call `call_id`."""

    path: tuple[str, ...]
    event: Event
    call_id: str
