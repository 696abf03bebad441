"""What extensions and tools may know of a run, and do to it."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Generic, Never, Protocol

from surefoot.core import records
from surefoot.core.conversation import Conversation, V
from surefoot.core.errors import ConfigurationError, require
from surefoot.core.events import Intervention
from surefoot.core.generics import Deps, any_parameters
from surefoot.core.messages import Message, ToolCall
from surefoot.core.model import Model, Profile, Request, Response, Usage, as_model, complete
from surefoot.core.money import Charge
from surefoot.core.recording import Recorder
from surefoot.core.result import Decision, Result, Status
from surefoot.core.store import Entry, MemoryStore, Store
from surefoot.core.tools import FromTheRun, Tool


class HeldText(Protocol):
    may_reject: Callable[[str], bool]


@dataclass(slots=True, kw_only=True)
class RunState:
    """What the loop shares with the contexts that it hands out."""

    conversation: Conversation
    name: str
    max_steps: int
    deps: Any
    model: Model
    emit: Callable[[Any], None]
    instructions: str = ""
    hide_errors: bool = False
    tools: Mapping[str, Tool] = field(default_factory=dict)
    recorder: Recorder | None = None
    held: HeldText | None = None  # Set when the run's reader cannot take text back.


def charge_for(response: Response, profile: Profile) -> Charge:
    """For a reply that is paid for, and does not enter the log."""
    name, provider = response.model or profile.name, records.provider_of(response, profile)
    return Charge(name, provider, response.usage, time.time(), response.cost)


def extension_entry(kind: str, data: Mapping[str, Any]) -> Entry:
    require("." in kind, f"An extension's entry kinds need a namespace: write 'mine.{kind}', not {kind!r}.")
    try:
        # Every store then gives back the same values, and later changes to `data` do not reach the log.
        return Entry(kind, json.loads(json.dumps(data, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"The data of a {kind!r} entry must be JSON: {error}.") from error


class Context(Generic[Deps]):
    """One run, as its extensions see it."""

    __class_getitem__ = any_parameters

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._conversation = state.conversation

    @property
    def name(self) -> str:
        """The agent's name."""
        return self._state.name

    @property
    def session(self) -> str:
        return self._conversation.session

    @property
    def store(self) -> Store:
        return self._conversation.store

    @property
    def deps(self) -> Deps:
        """Whatever the caller passed as `deps=`."""
        deps: Deps = self._state.deps
        return deps

    @property
    def model(self) -> Model:
        return self._state.model

    @property
    def tools(self) -> Mapping[str, Tool]:
        return self._state.tools

    @property
    def instructions(self) -> str:
        """The instructions of the latest request, with what extensions added."""
        return self._state.instructions

    @property
    def max_steps(self) -> int:
        return self._state.max_steps

    @property
    def steps(self) -> int:
        """Replies since the caller's prompt."""
        return self._conversation.turn.steps

    @property
    def messages(self) -> Sequence[Message]:
        """The whole history, oldest first."""
        return tuple(self._conversation.messages)

    @property
    def turn(self) -> Sequence[Message]:
        """The history from the caller's prompt on."""
        return self._conversation.messages[self._conversation.turn.start :]

    @property
    def prompt(self) -> Message:
        """The message that began this turn."""
        return self._conversation.messages[self._conversation.turn.start]

    def record(self, kind: str, data: Mapping[str, Any]) -> None:
        """Append a namespaced JSON entry to the log. It is stored before the run moves on."""
        self._conversation.append(extension_entry(kind, data))

    def view(self, factory: Callable[[], V]) -> V:
        """An object from `factory` whose `apply(entry)` has seen each entry of the log once, in order."""
        return self._conversation.view(factory)

    def send(self, message: str | Message) -> None:
        """Queue a message for the next model call. A string is logged as the harness's own."""
        self._conversation.add_message(Message.harness(message) if isinstance(message, str) else message)

    def intervene(self, kind: str, detail: str = "") -> None:
        """Report something that was done to keep the run on course."""
        self._conversation.add("intervention", {"kind": kind, "detail": detail})
        self._state.emit(Intervention(kind, detail))

    async def complete(self, request: Request, *, model: Model | str | None = None) -> Response:
        """Make a model call on the side, such as for a summary. Its usage counts towards the run's."""
        model = as_model("model", model) if isinstance(model, str) else model
        model = recorded(self, model) if model and model is not self.model else self.model
        response = await complete(model, request)
        self._conversation.add_charges([charge_for(response, model.profile)])
        return response

    def add_usage(self, usage: Usage) -> None:
        """Count tokens that were spent elsewhere on this run's behalf, such as by another agent."""
        self._conversation.add("usage", asdict(usage))

    def result(self, status: Status, text: str, **fields: Any) -> Result:
        """A result that carries this run's session, usage and interventions."""
        turn = self._conversation.turn
        return Result(
            status=status,
            text=text,
            session=self.session,
            agent=self.name,
            usage=turn.usage,
            _charges=tuple(turn.charges),
            steps=turn.steps,
            interventions=list(turn.interventions),
            **fields,
        )


def recorded(context: Context, model: Model) -> Model:
    """A model besides the agent's own, whose calls belong in the run's record too."""
    recorder = context._state.recorder
    return recorder.watch(model) if recorder else model


def state_of(context: Context) -> RunState:
    """For Surefoot's own parts."""
    return context._state


class _NoModel:
    profile = Profile()

    def stream(self, request: Request) -> Never:
        raise ConfigurationError(
            "This ToolContext belongs to no run, so it has no model. Pass model= to complete()."
        )


class ToolContext(Context[Deps], FromTheRun):
    """A tool gets this by annotating a parameter with it. The model never sees that parameter.

    To call such a tool in a test, make one with `ToolContext(deps=...)`.
    """

    def __init__(
        self,
        state: RunState | None = None,
        call: ToolCall | None = None,
        *,
        deps: Deps | None = None,
        session: str = "test",
    ) -> None:
        if state is None:
            log = Conversation(MemoryStore(), session)
            state = RunState(
                conversation=log,
                name="agent",
                max_steps=1,
                deps=deps,
                model=_NoModel(),
                emit=lambda event: None,
            )
        super().__init__(state)
        self.call = call or ToolCall("tool")

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this call, in any process, and for no other call."""
        return f"{self.session}:{self.call.id}"

    @property
    def decisions(self) -> list[Decision]:
        """The answers to the requests that this call raised with `ApprovalRequired`."""
        prefix = f"{self.call.id}/"
        return [
            replace(decision, id=key.removeprefix(prefix))
            for key, decision in self._conversation.turn.decisions.items()
            if key.startswith(prefix)
        ]
