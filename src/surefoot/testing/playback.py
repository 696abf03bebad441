"""Plays a conversation's recorded replies and results through today's hardening. No tool runs."""

from __future__ import annotations

import itertools
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from surefoot.agent import Agent
from surefoot.control.extension import Control
from surefoot.control.paging import READER
from surefoot.core import records
from surefoot.core.batch import failure, show_call
from surefoot.core.context import Context
from surefoot.core.errors import ModelError, PolicyError, StoreError, require
from surefoot.core.events import Intervention
from surefoot.core.extension import Continue, Step, Stop
from surefoot.core.inspection import Exchange, exchanges
from surefoot.core.messages import Message, ToolCall, ToolResult
from surefoot.core.model import Model, ModelEvent, Profile, Request, Response, ToolSpec, load
from surefoot.core.options import require_count
from surefoot.core.result import Result, Status
from surefoot.core.store import Entry, MemoryStore, Store
from surefoot.core.threads import run_blocking
from surefoot.core.tools import Tool, ToolOptions
from surefoot.models import resolve_model
from surefoot.policies import Retry
from surefoot.policies.defaults import with_defaults
from surefoot.stores import family, import_session, open_store
from surefoot.testing.scripted import events_of

# A replay decides these afresh. Any other kind came from an extension that it does not run, and is copied.
HARDENING_KINDS = {
    *("call_dropped", "call_in_reasoning", "call_recovered", "call_repaired", "call_shown", "cut_off_answer"),
    *("cut_off_call", "escalation", "help_request", "malformed_call", "markup_removed", "nudge", "redo"),
    *("partial_answer", "prompted_tools", "repeated_call", "result_cut", "runaway_reply", "stuck"),
    *("synthesis", "tools_blamed", "tools_ignored", "unfounded_argument", "unsupported_answer"),
    "missing_value",
}
_SESSION = "replay"
_USED_UP = "The recording ends here."


@dataclass(frozen=True, slots=True)
class Replayed:
    """What became of one prompt. `result` is `None` if an error ended it, as it had before.

    With `kept_course`, the replies, the calls and the ending are the same, whatever the interventions.
    """

    prompt: str
    result: Result | None
    interventions: list[Intervention]
    difference: str | None
    kept_course: bool


@dataclass(frozen=True, slots=True)
class Replay:
    """`difference` is the first way in which the replay left the recording, or `None`.

    Without `has_record`, the log held only mended replies and no tool schemas, so the replay shows less.
    """

    turns: list[Replayed]
    has_record: bool

    @property
    def interventions(self) -> list[Intervention]:
        return [item for turn in self.turns for item in turn.interventions]

    @property
    def difference(self) -> str | None:
        return next((turn.difference for turn in self.turns if turn.difference), None)

    @property
    def result(self) -> Result | None:
        """That of the last prompt."""
        return self.turns[-1].result


def replay(
    source: Store | str | Path,
    session: str | None = None,
    *,
    model: Model | str | None = None,
    from_step: int = 1,
    **options: Any,
) -> Replay:
    """Replay `session` of a store or a store's URL. Without a session, `source` is the path of an export.

    With a `model`, that answers from step `from_step` on, and its calls get the recorded results.
    `options` go to `Agent` in place of the recorded ones, as `control=` or `must_call=` do.
    """

    async def work() -> Replay:
        store, name = await _opened(source, session)
        return await play(
            (await family.snapshot(store, name)).entries, model=model, from_step=from_step, **options
        )

    return run_blocking(work)


async def _opened(source: Store | str | Path, session: str | None) -> tuple[Store, str]:
    if session is not None:
        require(not isinstance(source, Path), "An export holds one conversation. Leave out the session.")
        return (open_store(str(source)) if isinstance(source, str | Path) else source), session
    require(isinstance(source, str | Path), "Name the conversation to replay: replay(store, session).")
    try:
        export = Path(str(source)).read_bytes()
    except OSError as error:
        raise StoreError(
            f"Cannot read that export: {error.strerror}. For a store, name a session too."
        ) from None
    store = MemoryStore()
    return store, await import_session(store, export)


async def play(
    entries: Sequence[Entry], *, model: Model | str | None = None, from_step: int = 1, **options: Any
) -> Replay:
    """Play each prompt on top of the recorded ones before it, so that one difference causes no others."""
    require_count("from_step", from_step)
    require(model or from_step == 1, "from_step says where another model takes over. Give model= too.")
    other = (
        None if model is None else with_defaults(resolve_model(model) if isinstance(model, str) else model)
    )
    calls = [call for call in exchanges(entries) if not call.is_side]
    turns = [turn for turn in _turns(entries, calls) if turn.steps[0].calls]
    require(turns, "No model call was made in this conversation, so there is nothing to replay.")
    steps = sum(len(turn.steps) for turn in turns)
    require(
        from_step <= steps, f"The conversation has {steps} steps, so none can be taken over at {from_step}."
    )
    names = dict.fromkeys(call.name for made in calls if made.reply for call in made.reply.calls)
    guessed = options.pop("tools", None) or [
        Tool(_never_runs, spec=ToolSpec(n, "", {"type": "object"})) for n in names
    ]
    played = []
    for turn in turns:
        player = _Player(turn, guessed, other, from_step)
        played.append(await player.play(entries[: turn.start], options))
    return Replay(played, has_record=all(call.sent for call in calls))


@dataclass(slots=True)
class _Step:
    """The model calls that led to one reply, and what followed it."""

    number: int
    calls: list[Exchange] = field(default_factory=list)
    reply: Response | None = None
    results: list[tuple[ToolCall, ToolResult]] = field(default_factory=list)
    interventions: list[Intervention] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    was_asked_again: bool = False  # By hardening, and not by another extension.

    @property
    def kinds(self) -> list[str]:
        return [item.kind for item in self.interventions if item.kind in HARDENING_KINDS]


@dataclass(slots=True)
class _Turn:
    start: int
    steps: list[_Step]
    about: Mapping[str, Any]
    prompts: list[Message] = field(default_factory=list)
    ending: Mapping[str, Any] | None = None
    fatal: set[int] = field(default_factory=set)  # The positions of calls whose error stopped the run.

    def read(self, entry: Entry) -> None:
        step, data = self.steps[-1], entry.data
        match entry.kind:
            case "run":
                self.about = data
            case "message":
                (step.messages if step.reply else self.prompts).append(records.load_message(data))
            case "reply":
                step.reply = records.load_response(data)
                step.interventions += step.reply.interventions
            case "result" if step.reply:
                call = next(call for call in step.reply.calls if call.id == data["call_id"])
                step.results.append((call, records.load_part(data)))
            case "intervention":
                step.interventions.append(Intervention(**data))
            case "control.asked":
                step.was_asked_again = True
            case "failure":
                self.fatal.update(call.position for call in step.calls[-1:])
            case "end":
                self.ending = data


def _turns(entries: Sequence[Entry], calls: Sequence[Exchange]) -> list[_Turn]:
    turns = [_Turn(0, [_Step(1)], {})]
    at, number = {call.position: call for call in calls}, 1
    for position, entry in enumerate(entries):
        if entry.kind == "turn":
            turns.append(_Turn(position, [_Step(number)], turns[-1].about))
        steps = turns[-1].steps
        if position in at:
            if steps[-1].reply:
                steps.append(_Step(number))
            steps[-1].calls.append(at[position])
        turns[-1].read(entry)
        number += entry.kind == "reply"
    return turns[1:]


def _never_runs(**arguments: Any) -> None:
    raise AssertionError("A replay takes its results from the recording.")


class _Player:
    """Stands in for the model and, as an extension, for the tools and the other extensions."""

    def __init__(self, turn: _Turn, guessed: Sequence[Tool], other: Model | None, from_step: int) -> None:
        self._turn, self._guessed, self._other, self._from_step = turn, guessed, other, from_step
        self._index = self._tries = 0  # Of the step under way, and of its model calls.
        self._is_fatal = False
        self._toolbox: tuple[object, list[Tool]] = None, []
        self._unused = [pair for step in turn.steps for pair in step.results]

    async def play(self, history: Sequence[Entry], options: Mapping[str, Any]) -> Replayed:
        turn, store = self._turn, MemoryStore()
        await store.append(_SESSION, history, expected=0)
        agent = Agent(self, extensions=[self], store=store, **self._options() | dict(options))
        for message in turn.prompts[1:]:
            await agent.send(message, session=_SESSION)
        prompt: Message | None = turn.prompts[0]
        while True:
            self._is_fatal = False
            try:
                result = await agent.run(prompt, session=_SESSION)
            except (ModelError, PolicyError):
                if self._is_taken_over:
                    raise
                result = None
            if not (self._is_fatal and self._tries < len(self._step.calls)):
                break
            prompt = None  # The recorded run was resumed after this error.
        entries = await store.read(_SESSION)
        again = _turns(entries, list(exchanges(entries)))[-1]
        interventions = [item for step in again.steps for item in step.interventions]
        difference = next(_differences(turn, again, in_interventions=True), None)
        kept_course = not any(_differences(turn, again, in_interventions=False))
        return Replayed(turn.prompts[0].text, result, interventions, difference, kept_course)

    def _options(self) -> dict[str, Any]:
        about = self._turn.about
        recorded = about.get("options", {})
        switches = recorded.get("control", {})
        longest = recorded.get("max_result_length", ToolOptions().max_result_length)
        return {
            "max_steps": about.get("max_steps", 50),
            "control": switches is not False and Control(**switches),
            "must_call": recorded.get("must_call", []),
            "escalate_to": self if recorded.get("escalates") else None,
            "tool_options": ToolOptions(max_result_length=longest, max_listed=False),
            "policies": [Retry(max_attempts=1)],
        }

    @property
    def _step(self) -> _Step:
        """A model that is asked more often than it was repeats itself."""
        return self._turn.steps[min(self._index, len(self._turn.steps) - 1)]

    @property
    def _call(self) -> Exchange:
        return self._step.calls[min(self._tries, len(self._step.calls) - 1)]

    @property
    def _is_taken_over(self) -> bool:
        return self._other is not None and self._step.number >= self._from_step

    @property
    def profile(self) -> Profile:
        if self._other and self._is_taken_over:
            return self._other.profile
        return self._call.sent.profile if self._call.sent else Profile(name="recording")

    async def load(self) -> None:
        if self._other and self._is_taken_over:
            await load(self._other)

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        return self._other.stream(request) if self._other and self._is_taken_over else self._recorded()

    async def _recorded(self) -> AsyncGenerator[ModelEvent, None]:
        call = self._call
        self._tries += 1
        for event in itertools.chain(
            call.interventions, events_of(call.reply, sys.maxsize) if call.reply else ()
        ):
            if not (call.error and isinstance(event, Response)):
                yield event
        if error := call.error:
            self._is_fatal = call.position in self._turn.fatal
            raise error if isinstance(error, ModelError | PolicyError) else ModelError(str(error))

    def tools(self, context: Context) -> Sequence[Tool]:
        if not (sent := self._call.sent):
            return self._guessed
        if self._toolbox[0] is not sent.setup:
            tools = [
                Tool(_never_runs, spec=spec, **traits) for spec, traits in sent.toolbox if spec.name != READER
            ]
            for tool in tools:
                tool._validate = dict  # The real tool's own check is in the recorded result.
            self._toolbox = sent.setup, tools
        return self._toolbox[1]

    def prepare(self, context: Context, request: Request) -> Request:
        return replace(request, instructions=sent.briefing) if (sent := self._call.sent) else request

    async def wrap_tool(
        self, context: Context, call: ToolCall, proceed: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        own = [pair for pair in self._step.results if pair[0] == call and not self._is_taken_over]
        for index, pair in enumerate(self._unused):
            if pair[0] == call and (not own or any(pair is other for other in own)):
                return self._unused.pop(index)[1]
        earlier = [result for step in self._turn.steps for made, result in step.results if made == call]
        return (
            earlier[-1]
            if earlier
            else failure(call, "LookupError", "The recording has no result for this call.")
        )

    def after_step(self, context: Context, step: Step) -> Continue | Stop | None:
        recorded, is_taken_over = self._step, self._is_taken_over
        if step.error:  # If the run went on, an extension such as compaction had mended the request.
            goes_on = not (is_taken_over or self._is_fatal) and self._tries < len(recorded.calls)
            return Continue() if goes_on else None
        is_last = self._index >= len(self._turn.steps) - 1
        self._index, self._tries = self._index + 1, 0
        if is_taken_over:
            return None
        for item in recorded.interventions:
            if (
                item.kind not in HARDENING_KINDS
                and recorded.reply
                and item not in recorded.reply.interventions
            ):
                context.intervene(item.kind, item.detail)
        if is_last:
            return self._ending(step, recorded)
        is_overruled = step.is_answer and not recorded.was_asked_again
        for message in recorded.messages:
            if is_overruled or not message.origin:
                context.send(message)
        return Continue() if is_overruled else None

    def _ending(self, step: Step, recorded: _Step) -> Stop | None:
        """Hardening has let this step pass, so an ending that the log has in its place is not hardening's."""
        ending = self._turn.ending
        if step.is_answer and ending and not recorded.kinds:
            return Stop(ending["text"], status=Status(ending["status"]))
        return Stop(ending["text"] if ending else _USED_UP) if step.results else None


def _differences(recorded: _Turn, replayed: _Turn, *, in_interventions: bool) -> Iterator[str]:
    for before, now in zip(recorded.steps, replayed.steps, strict=False):
        where = f"Step {before.number}"
        if before.reply and now.reply and before.reply.calls != now.reply.calls:
            yield f"{where} calls {_calls(now.reply)}, and had called {_calls(before.reply)}."
        elif before.reply and now.reply and before.reply.text != now.reply.text:
            yield f"{where} says {now.reply.text[:200]!r}, and had said {before.reply.text[:200]!r}."
        if in_interventions and sorted(before.kinds) != sorted(now.kinds):
            yield f"{where} draws {_listed(now.kinds)}, and had drawn {_listed(before.kinds)}."
    was, is_now = recorded.ending, replayed.ending
    if len(replayed.steps) < len(recorded.steps) or (was and len(replayed.steps) > len(recorded.steps)):
        yield f"It ends at step {replayed.steps[-1].number}, and had at step {recorded.steps[-1].number}."
    elif was and is_now and is_now["text"] != was["text"]:
        yield f"It ends with {is_now['text'][:200]!r}, and had with {was['text'][:200]!r}."


def _calls(reply: Response) -> str:
    return " and ".join(map(show_call, reply.calls)) or "nothing"


def _listed(kinds: Sequence[str]) -> str:
    return " and ".join(kinds) or "no intervention"
