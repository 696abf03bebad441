"""Turns one page of a log into the items that the templates draw."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from surefoot.core import records
from surefoot.core.events import Intervention
from surefoot.core.inspection import DAMAGE, Exchange, verbatim
from surefoot.core.messages import Message, ToolCall, ToolResult
from surefoot.core.model import Response, Usage
from surefoot.core.money import cost_of
from surefoot.core.result import Evidence
from surefoot.core.store import ENTRY_VERSION, Entry
from surefoot.stores.family import FORK
from surefoot.ui.logs import PAGE, Log, Logs

_MAX_DEPTH = 3  # Deeper sub-agents are a link away.
_NESTED_PAGE = 48
_LOOK_AHEAD = 40  # Entries past the page in which a rejected reply's successor is sought.
_STEP_ENDS = ("step", "end")
# Bookkeeping. What comes of it shows elsewhere.
_SILENT_KINDS, _SILENT_PREFIXES = ("run", "call"), ("control.", "subagent.")


@dataclass
class Item:
    """`kind` names the macro that draws it."""

    kind: ClassVar[str]
    position: int
    time: float


@dataclass
class Said(Item):
    kind = "said"
    message: Message


@dataclass
class Note(Item):
    kind = "note"
    label: str
    text: str = ""
    tone: str = ""
    data: Mapping[str, Any] | None = None


@dataclass
class Ending(Item):
    kind = "ending"
    status: str
    text: str = ""
    error_type: str = ""
    error: str = ""


@dataclass
class Aside(Item):
    """A model call that gave no step: it failed, or served something else, such as a summary."""

    kind = "aside"
    exchange: Exchange


@dataclass
class Change:
    """Interventions that led to the same outcome. Each pane is a label and a text."""

    interventions: list[Intervention]
    before: list[tuple[str, str]] = field(default_factory=list)
    feedback: str = ""
    after: tuple[str, str] | None = None


@dataclass
class Call:
    call: ToolCall
    started: float | None = None
    is_handed_over: bool = False
    result: ToolResult | None = None
    result_position: int | None = None
    seconds: float | None = None
    child: Timeline | None = None


@dataclass
class Step(Item):
    kind = "step"
    number: int | None
    reply: Response
    seconds: float | None
    cost: float | None
    attempts: list[Exchange]
    calls: dict[str, Call]
    mending: Change | None = None
    verdict: Change | None = None
    evidence: list[Evidence] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    is_answer: bool = False


@dataclass
class Timeline:
    """The entries from `start` up to `stop`."""

    log: Log
    start: int
    stop: int
    items: list[Item]

    @property
    def steps(self) -> list[Step]:
        return [item for item in self.items if isinstance(item, Step)]

    @property
    def most_seconds(self) -> float:
        times = [step.seconds for step in self.steps]
        times += [call.seconds for step in self.steps for call in step.calls.values()]
        return max(filter(None, times), default=0.0)

    @property
    def most_tokens(self) -> int:
        return max((step.reply.usage.total_tokens for step in self.steps if step.reply.usage), default=0)


async def load_timeline(logs: Logs, log: Log, start: int | None = None, depth: int = 0) -> Timeline:
    """The page that begins at `start`, or else the last one, with its sub-agents."""
    size = _NESTED_PAGE if depth else PAGE
    if start is None or start >= log.length:
        start = log.length - size
    first, stop = _step_start(log, start), _next_step_start(log, start + size)
    timeline = Timeline(log, first, stop, _Builder(log).build(first, stop))
    calls = {id: call for step in timeline.steps for id, call in step.calls.items()}
    for name, call_id in log.possible_children(first, stop).items():
        call = calls.get(call_id)
        if call is None or call.started is None or call_id in log.childless:
            continue
        child = await logs.whole(name)
        if not child.length:
            if call.result:
                log.childless.add(call_id)
        elif depth < _MAX_DEPTH:
            call.child = await load_timeline(logs, child, None, depth + 1)
        else:
            call.child = Timeline(child, child.length, child.length, [])
    return timeline


def _step_start(log: Log, position: int) -> int:
    """Pages are cut where a step begins, so that none parts a call from its result."""
    for earlier in range(position, log.offset, -1):
        if log.at(earlier - 1).kind in _STEP_ENDS:
            return earlier
    return _next_step_start(log, log.offset + 1) if log.offset else 0


def _next_step_start(log: Log, position: int) -> int:
    later = range(max(position, log.offset + 1), log.length)
    return next((start for start in later if log.at(start - 1).kind in _STEP_ENDS), log.length)


class _Builder:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._items: list[Item] = []
        self._step: Step | None = None
        self._attempts: list[Exchange] = []

    def build(self, start: int, stop: int) -> list[Item]:
        for position in range(start, stop):
            entry = self._log.at(position)
            try:
                self._add(position, entry)
            except DAMAGE:
                self._items.append(
                    Note(position, entry.time, "Unreadable entry", entry.kind, "bad", entry.data)
                )
        self._set_attempts_aside()
        return self._items

    def _add(self, position: int, entry: Entry) -> None:
        if entry.version > ENTRY_VERSION:
            raise ValueError("A newer Surefoot wrote it.")
        if exchange := self._log.exchanges.get(position):
            if exchange.is_side:
                self._items.append(Aside(position, entry.time, exchange))
            else:
                self._attempts.append(exchange)
        match entry.kind:
            case "message":
                self._on_message(position, entry)
            case "reply":
                self._on_reply(position, entry)
            case "start" | "result":
                self._on_call(position, entry)
            case "intervention":
                self._on_intervention(position, entry)
            case "end" | "failure":
                self._on_ending(position, entry)
            case _:
                self._on_other(position, entry)

    def _on_message(self, position: int, entry: Entry) -> None:
        message = records.load_message(entry.data)
        text = verbatim(message)
        if message.origin == "harness" and self._step and self._step.verdict:
            self._feed_back(self._step, self._step.verdict, text, position)
        else:
            self._items.append(Said(position, entry.time, message))

    def _on_reply(self, position: int, entry: Entry) -> None:
        reply, seconds = records.load_response(entry.data), entry.data.get("seconds")
        logged, cost = verbatim(reply.message), cost_of(records.charges_in(entry))
        step = Step(
            position,
            entry.time,
            number=self._log.step_numbers.get(position),
            reply=reply,
            seconds=None if seconds is None else float(seconds),
            cost=None if cost is None else float(cost),
            attempts=self._attempts,
            calls={call.id: Call(call) for call in reply.calls},
        )
        if reply.interventions:
            step.mending = Change(list(reply.interventions))
            raw = [_outcome(attempt) for attempt in self._attempts if attempt.sent]
            if raw and raw[-1][1] == logged:  # The last attempt was taken as it came.
                raw.pop()
            if raw:
                step.mending.before, step.mending.after = raw, ("The run went on with", logged)
        self._step, self._attempts = step, []
        self._items.append(step)

    def _on_call(self, position: int, entry: Entry) -> None:
        assert self._step
        call = self._step.calls[entry.data["call_id"]]
        if entry.kind == "start":
            call.started, call.is_handed_over = entry.time, entry.data.get("by") == "caller"
            return
        result: ToolResult = records.load_part(entry.data)
        assert isinstance(result.content, str)
        call.result, call.result_position = result, position
        if call.started is not None and result.error != "OutcomeUnknown":
            call.seconds = max(0.0, entry.time - call.started)
        if result.error == "Unfounded" and self._step.verdict:
            self._feed_back(self._step, self._step.verdict, result.content, position)

    def _on_intervention(self, position: int, entry: Entry) -> None:
        intervention = Intervention(**entry.data)
        if self._step is None:
            self._set_attempts_aside()
            self._items.append(Note(position, entry.time, intervention.kind, intervention.detail, "warn"))
        elif self._step.verdict:
            self._step.verdict.interventions.append(intervention)
        else:
            self._step.verdict = Change([intervention])

    def _feed_back(self, step: Step, verdict: Change, feedback: str, position: int) -> None:
        verdict.before = [("The model replied", verbatim(step.reply.message))]
        verdict.feedback = f"{verdict.feedback}\n\n{feedback}".strip()
        for later in range(position, min(position + _LOOK_AHEAD, self._log.length)):
            entry = self._log.at(later)
            if entry.kind == "reply":
                verdict.after = "Its next reply", _text_of(entry)
            if entry.kind in ("reply", "end"):
                break

    def _on_ending(self, position: int, entry: Entry) -> None:
        data, step = entry.data, self._step
        self._set_attempts_aside()
        if step is None and self._items and isinstance(last := self._items[-1], Step) and not last.calls:
            step = last  # The gateway closes its last step before the end.
        ending = Ending(position, entry.time, str(data["status"]) if entry.kind == "end" else "failed")
        if data["error"]:
            ending.error_type, ending.error = str(data["error"]["type"]), str(data["error"]["message"])
        if entry.kind == "end":
            text = str(data["text"])
            if step and text == step.reply.text:
                step.is_answer = True
            elif step and step.verdict and not step.verdict.feedback:
                step.verdict.before = [("The model replied", verbatim(step.reply.message))]
                step.verdict.after = "The caller got", text
            else:
                ending.text = text
            self._step = None
        self._items.append(ending)

    def _on_other(self, position: int, entry: Entry) -> None:
        if entry.kind in ("step", "turn"):
            self._step = None
        elif entry.kind == "control.evidence" and self._step:
            self._step.evidence = [records.load_evidence(item) for item in entry.data["items"]]
            assert all(isinstance(item.text, str) for item in self._step.evidence)
        elif entry.kind not in _SILENT_KINDS and not entry.kind.startswith(_SILENT_PREFIXES):
            previous = self._log.at(position - 1) if position > self._log.offset else None
            if note := _note(position, entry, previous):
                (self._step.notes if self._step else self._items).append(note)

    def _set_attempts_aside(self) -> None:
        for attempt in self._attempts:
            self._items.append(Aside(attempt.position, self._log.at(attempt.position).time, attempt))
        self._attempts = []


def _outcome(attempt: Exchange) -> tuple[str, str]:
    wrote = verbatim(attempt.reply.message) if attempt.reply else ""
    if attempt.error:
        return "The call failed", f"{wrote}\n\n{type(attempt.error).__name__}: {attempt.error}".strip()
    return "The model wrote", wrote


def _text_of(reply: Entry) -> str:
    try:
        return verbatim(records.load_response(reply.data).message)
    except DAMAGE:  # It is reported where it stands.
        return "[unreadable]"


def _note(position: int, entry: Entry, previous: Entry | None) -> Note | None:
    data, where = entry.data, (position, entry.time)
    if entry.kind == "approval":
        lines = [
            verbatim(Message.assistant(records.load_part(data["call"]))),
            data["reason"],
            data.get("preview"),
        ]
        return Note(*where, "Asked for approval", "\n".join(filter(None, lines)), "wait")
    if entry.kind == "decision":
        scope = "call" if data["always"] == "arguments" else data["always"]
        always = scope and f"always, for this {scope}"
        text = ", ".join(filter(None, (data.get("name", data["id"]), always, data["reason"])))
        return Note(*where, "Approved" if data["approved"] else "Denied", text, "wait")
    if entry.kind == "handoff.to":
        return Note(*where, "Handed over", f"to {data['name']}")
    if entry.kind == FORK:
        return Note(*where, "Forked", f"from {data['from']} at entry {data['at']}")
    if charges := records.charges_in(entry, previous):
        usage = sum((charge.usage for charge in charges if charge.usage), Usage())
        return Note(
            *where, "Other model calls", f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
        )
    if entry.kind == "usage":  # It sums up the entry before it.
        return None
    return Note(*where, entry.kind, data=data)


def marked(text: str, evidence: Sequence[Evidence]) -> Iterator[tuple[str, Evidence | None]]:
    """Cuts an answer into pieces, each with its evidence. In an overlap, what has no source wins."""
    spans: list[tuple[int, int, Evidence]] = []
    for item in sorted(evidence, key=lambda item: (item.source is not None, len(item.text))):
        if item.kind == "call" or not item.text:
            continue
        for found in re.finditer(rf"(?<![0-9A-Za-z]){re.escape(item.text)}(?![0-9])", text):
            if all(found.end() <= start or end <= found.start() for start, end, _ in spans):
                spans.append((found.start(), found.end(), item))
    done = 0
    for start, end, item in sorted(spans, key=lambda span: span[0]):
        yield text[done:start], None
        yield text[start:end], item
        done = end
    yield text[done:], None


@dataclass(frozen=True, slots=True)
class Landmark:
    position: int
    label: str
    tone: str


def landmarks(log: Log) -> list[Landmark]:
    """Where the whole run left its course."""
    found = []
    for position, entry in enumerate(log.entries, log.offset):
        match entry.kind, entry.data:
            case "reply", {"interventions": [*items]}:
                kinds = [item.get("kind") for item in items if isinstance(item, dict)]
                found += [Landmark(position, str(kind), "warn") for kind in kinds]
            case "intervention", {"kind": str(kind)}:
                found.append(Landmark(position, kind, "warn"))
            case "result", {"error": str(error), "name": str(name)} if error != "Denied":
                found.append(Landmark(position, f"{name}: {error}", "bad"))
            case "failure", {"error": {"type": str(kind)}}:
                found.append(Landmark(position, kind, "bad"))
    return found
