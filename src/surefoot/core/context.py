"""What extensions and tools may know of a run, and do to it."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from surefoot.core import records
from surefoot.core.conversation import Conversation, V
from surefoot.core.errors import ConfigurationError, require
from surefoot.core.events import Intervention
from surefoot.core.messages import Message, ToolCall
from surefoot.core.model import Model, Request, Response, Usage, complete
from surefoot.core.money import Charge
from surefoot.core.recording import Recorder
from surefoot.core.result import Decision, Result, Status
from surefoot.core.store import Entry, Store

if TYPE_CHECKING:
    from surefoot.core.tools import Tool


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


def extension_entry(kind: str, data: Mapping[str, Any]) -> Entry:
    require("." in kind, f"An extension's entry kinds need a namespace: write 'mine.{kind}', not {kind!r}.")
    try:
        # Every store then gives back the same values, and later changes to `data` do not reach the log.
        return Entry(kind, json.loads(json.dumps(data, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"The data of a {kind!r} entry must be JSON: {error}.") from error


class Context:
    """One run, as its extensions see it."""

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
    def deps(self) -> Any:
        """Whatever the caller passed as `deps=`."""
        return self._state.deps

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

    async def complete(self, request: Request, *, model: Model | None = None) -> Response:
        """Make a model call on the side, such as for a summary. Its usage counts towards the run's."""
        model = recorded(self, model) if model and model is not self.model else self.model
        response = await complete(model, request)
        name, provider = response.model or model.profile.name, records.provider_of(response, model.profile)
        add_charges(self, [Charge(name, provider, response.usage, time.time(), response.cost)])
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


def add_charges(context: Context, charges: Sequence[Charge]) -> None:
    context._conversation.add_charges(charges)


class ToolContext(Context):
    """A tool gets this by annotating a parameter with it. The model never sees that parameter."""

    def __init__(self, state: RunState, call: ToolCall) -> None:
        super().__init__(state)
        self.call = call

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
