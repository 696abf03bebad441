"""How a run ends, and what it may ask of its caller."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Generic, Literal, Self, TypeAlias

from surefoot.core import money
from surefoot.core.errors import RunIncomplete, SurefootError, require
from surefoot.core.events import Intervention
from surefoot.core.generics import Output
from surefoot.core.messages import ToolCall
from surefoot.core.model import Usage

Always: TypeAlias = Literal["tool", "arguments", "prefix"]


class Status(StrEnum):
    """How a run ended, or what it waits for."""

    ANSWERED = "answered"
    PARTIAL = "partial"
    NEEDS_APPROVAL = "needs_approval"
    NEEDS_RESULTS = "needs_results"
    NEEDS_HELP = "needs_help"


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """The answer to the approval request with this `id`. It binds to the stored call and applies once.

    `arguments` replace those that the model gave.
    """

    id: str
    approved: bool
    reason: str = ""
    always: Always | None = None
    arguments: Mapping[str, Any] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        require(isinstance(self.arguments, Mapping | None), "arguments takes a dict of the call's arguments.")
        require(isinstance(self.approved, bool), "approved must be True or False.")
        require(
            self.always in (None, "tool", "arguments", "prefix"),
            'always must be "tool" or "arguments", or for a command "prefix".',
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class ApprovalRequest:
    """A call that waits for the caller's yes or no. `preview` is its diff or command, if the tool has one.

    `path` names the sub-agents that lead to the call.
    """

    id: str
    call: ToolCall
    reason: str = ""
    preview: str = ""
    path: tuple[str, ...] = ()
    # Whether only the tool's own flag asks, so that a standing rule could answer the like of it.
    _is_routine: bool = field(default=False, repr=False, compare=False)

    def approve(
        self, *, always: Always | None = None, arguments: Mapping[str, Any] | None = None
    ) -> Decision:
        """Allow the call, with other `arguments` if you give them.

        With the harness, `always` makes a standing rule for the tool, the arguments, or a command's prefix.
        """
        return Decision(id=self.id, approved=True, always=always, arguments=arguments)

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
class Result(Generic[Output]):
    """The end of a run. `usage`, `steps` and `interventions` count from the prompt, across pauses.

    `agent` names the agent that has the conversation, which may be another after a handoff.
    """

    def __class_getitem__(cls, output: object) -> type[Self]:
        """The plain class, as pydantic would ignore the schema below on a parametrized dataclass."""
        return cls

    status: Status
    text: str
    session: str
    output: Output | None = None
    usage: Usage = field(default_factory=Usage)
    steps: int = 0
    interventions: list[Intervention] = field(default_factory=list)
    approvals: list[ApprovalRequest] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    help: HelpRequest | None = None
    error: SurefootError | None = None
    evidence: list[Evidence] = field(default_factory=list)
    agent: str = field(default="", compare=False)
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

    def to_dict(self) -> dict[str, Any]:
        """All of it as JSON values, with the error's type, message and fields."""
        from pydantic_core import to_jsonable_python

        def call(made: ToolCall) -> dict[str, Any]:
            return {"id": made.id, "name": made.name, "arguments": made.arguments}

        fields = {
            "status": str(self.status),
            "text": self.text,
            "public_text": self.public_text,
            "output": to_jsonable_python(self.output, fallback=str, inf_nan_mode="strings"),
            "session": self.session,
            "agent": self.agent,
            "steps": self.steps,
            "usage": asdict(self.usage),
            "usage_by_model": {name: asdict(usage) for name, usage in self.usage_by_model.items()},
            "cost": self.cost,
            "cost_by_model": self.cost_by_model,
            "evidence": [
                {"kind": e.kind, "text": e.text, "source": e.source, "call": e.call and call(e.call)}
                for e in self.evidence
            ],
            "interventions": [asdict(item) for item in self.interventions],
            "approvals": [
                {"id": a.id, "call": call(a.call), "reason": a.reason, "preview": a.preview}
                | ({"path": a.path} if a.path else {})
                for a in self.approvals
            ],
            "calls": [call(made) for made in self.calls],
            "help": self.help and asdict(self.help),
            "error": self.error and dict(self.error),
        }
        copied: dict[str, Any] = json.loads(json.dumps(fields))
        return copied

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> Any:
        """So that a web framework can send a result as it is."""
        from pydantic_core import core_schema

        as_json = core_schema.plain_serializer_function_ser_schema(cls.to_dict)
        return core_schema.json_or_python_schema(
            core_schema.dict_schema(), core_schema.is_instance_schema(cls), serialization=as_json
        )

    def raise_for_status(self) -> Self:
        """Return this result if the run was answered. Otherwise raise its error, or `RunIncomplete`."""
        if self.status is not Status.ANSWERED:
            raise self.error or RunIncomplete(f"The run ended with status {self.status}: {self.text}")
        return self
