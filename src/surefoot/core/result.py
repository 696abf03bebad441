"""How a run ends, and what it may ask of its caller."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, TypeAlias

from surefoot.core import money
from surefoot.core.errors import RunIncomplete, SurefootError, require
from surefoot.core.events import Intervention
from surefoot.core.messages import ToolCall
from surefoot.core.model import Usage

Always: TypeAlias = Literal["tool", "arguments"]


class Status(StrEnum):
    ANSWERED = "answered"
    PARTIAL = "partial"
    NEEDS_APPROVAL = "needs_approval"
    NEEDS_RESULTS = "needs_results"
    NEEDS_HELP = "needs_help"


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """The answer to the approval request with this `id`. It binds to the stored call and applies once."""

    id: str
    approved: bool
    reason: str = ""
    always: Always | None = None

    def __post_init__(self) -> None:
        require(isinstance(self.approved, bool), "approved must be True or False.")
        require(self.always in (None, "tool", "arguments"), 'always must be "tool" or "arguments".')


@dataclass(frozen=True, slots=True, kw_only=True)
class ApprovalRequest:
    """A call that waits for the caller's yes or no. `preview` is its diff or command, if the tool has one."""

    id: str
    call: ToolCall
    reason: str = ""
    preview: str = ""

    def approve(self, *, always: Always | None = None) -> Decision:
        """Allow the call. With the harness, `always` makes a standing rule for the tool or arguments."""
        return Decision(id=self.id, approved=True, always=always)

    def deny(self, reason: str = "") -> Decision:
        """Refuse the call. The model is told the reason."""
        return Decision(id=self.id, approved=False, reason=reason)


class ApprovalRequired(Exception):
    """Raised by a tool that cannot go on without approvals of its own, such as another agent.

    The run pauses. Once all are answered the tool is called again, with the answers in `context.decisions`.
    """

    def __init__(self, approvals: Sequence[ApprovalRequest]) -> None:
        require(approvals, "ApprovalRequired needs at least one request.")
        super().__init__(approvals)
        self.approvals = tuple(approvals)


@dataclass(frozen=True, slots=True, kw_only=True)
class HelpRequest:
    """What a person needs to know to get a run going again."""

    title: str
    tried: Sequence[str]
    problem: str
    suggestions: Sequence[str]
    can_skip: bool = False
    skip_consequence: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "tried", tuple(self.tried))
        object.__setattr__(self, "suggestions", tuple(self.suggestions))

    def render(self) -> str:
        """The request as plain text."""
        skip = "This step can be skipped." if self.can_skip else "This step cannot be skipped."
        sections = [
            self.title,
            "\n- ".join(["What I tried:", *self.tried]) if self.tried else "",
            f"The problem: {self.problem}",
            "\n- ".join(["Suggestions:", *self.suggestions]) if self.suggestions else "",
            f"{skip} {self.skip_consequence}".strip(),
        ]
        return "\n\n".join(filter(None, sections))

    def __str__(self) -> str:
        return self.render()


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """A claim or value in an answer, or a call that `must_call` asks for, and what backs it.

    `source` is `None` if nothing does. When it is "result", `call` is the call that gave that result.
    """

    kind: Literal["claim", "value", "call"]
    text: str
    source: Literal["result", "user", "instructions"] | None = None
    call: ToolCall | None = None


_PUBLIC_TEXTS = {
    Status.PARTIAL: "I could not finish this request, so I have no reliable answer.",
    Status.NEEDS_HELP: "I could not complete this request, and need help to go on.",
    Status.NEEDS_APPROVAL: "This request is waiting for approval.",
    Status.NEEDS_RESULTS: "This request is still being worked on.",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """The end of a run. `usage`, `steps` and `interventions` count from the prompt, across pauses."""

    status: Status
    text: str
    session: str
    output: Any = None
    usage: Usage = field(default_factory=Usage)
    steps: int = 0
    interventions: list[Intervention] = field(default_factory=list)
    approvals: list[ApprovalRequest] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    help: HelpRequest | None = None
    error: SurefootError | None = None
    evidence: list[Evidence] = field(default_factory=list)
    _charges: Sequence[money.Charge] = field(default=(), repr=False, compare=False)

    @property
    def usage_by_model(self) -> dict[str, Usage]:
        usages: dict[str, Usage] = {}
        for charge in self._charges:
            usages[charge.model] = usages.get(charge.model, Usage()) + (charge.usage or Usage())
        return usages

    @property
    def cost(self) -> float | None:
        """US dollars, with sub-agents and side calls. It is `None` if any call's price is unknown."""
        return money.cost_of(self._charges)

    @property
    def cost_by_model(self) -> dict[str, float | None]:
        return money.cost_by_model(self._charges)

    @property
    def public_text(self) -> str:
        """The text for a customer. Unlike `text`, it never holds a raw result, an error or arguments."""
        return self.text if self.status == Status.ANSWERED else _PUBLIC_TEXTS[self.status]

    def raise_for_status(self) -> Result:
        """Return this result if the run was answered. Otherwise raise its error, or `RunIncomplete`."""
        if self.status is not Status.ANSWERED:
            raise self.error or RunIncomplete(f"The run ended with status {self.status}: {self.text}")
        return self
