"""Reads a stored conversation back: its summary, and each model call as it was sent and answered."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from surefoot.core import money, records
from surefoot.core.conversation import Conversation, Turn
from surefoot.core.errors import StoreError, SurefootError
from surefoot.core.events import Intervention
from surefoot.core.messages import Document, Image, Message, Reasoning, Text, ToolCall, ToolResult
from surefoot.core.model import Profile, Request, Response, Settings, ToolSpec, Usage
from surefoot.core.recording import Record
from surefoot.core.result import Status
from surefoot.core.store import Entry, MemoryStore

FAILED, UNFINISHED, UNREADABLE = "failed", "unfinished", "unreadable"
STATUSES = (*map(str, Status), FAILED, UNFINISHED, UNREADABLE)
NO_RECORD = (
    "Some calls have no record of their request and raw reply: "
    "an earlier Surefoot stored them, or an agent with record_raw=False."
)
DAMAGE = (StoreError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(slots=True, kw_only=True)
class Summary:
    """A conversation at a glance. `status` and `error` are those of its latest prompt.

    Past a run's statuses it may be "failed" (an error ended it), "unfinished" (under way, or interrupted)
    or "unreadable". `seconds` leaves out waits for a prompt or an approval.
    """

    status: str = UNREADABLE
    prompt: str = ""
    steps: int = 0
    usage: Usage = field(default_factory=Usage)
    agent: str = ""
    model: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    error: str = ""
    seconds: float = 0.0
    interventions: list[tuple[str, str]] = field(default_factory=list)  # The kind, and the model.
    tool_errors: list[tuple[str, str]] = field(default_factory=list)  # The tool, and the kind of error.
    charges: list[money.Charge] = field(default_factory=list)

    @property
    def cost(self) -> float | None:
        return money.cost_of(self.charges)


def summarize(entries: Sequence[Entry]) -> Summary:
    summary, log = Summary(), Conversation(MemoryStore(), "")
    busy_since: float | None = None
    with suppress(*DAMAGE):
        for entry in entries:
            log.append(entry)
            _count(summary, entry)
            if busy_since is not None and entry.kind != "turn":
                summary.seconds += max(0.0, entry.time - busy_since)
            busy_since = None if entry.kind in ("end", "failure", "approval") else entry.time
        summary.charges = records.charges_of(entries)
        summary.usage = sum((charge.usage for charge in summary.charges if charge.usage), Usage())
        summary.prompt = next((m.text for m in log.messages if m.role == "user" and not m.origin), "")
        error = (log.turn.ending or log.turn.failure or {}).get("error")
        summary.error = error["message"] if error else ""
        summary.status = _status(log.turn)
    return summary


def _count(summary: Summary, entry: Entry) -> None:
    data = entry.data
    match entry.kind:
        case "run":
            summary.agent, summary.model, summary.metadata = data["agent"], data["model"], data["metadata"]
        case "reply":
            summary.steps += 1
            summary.model = data["model"]
            summary.interventions += [(item["kind"], summary.model) for item in data["interventions"]]
        case "intervention" | records.NESTED:
            summary.interventions.append((data["kind"], summary.model))
        case "result" if data.get("error") not in (None, "Denied"):
            summary.tool_errors.append((data["name"], data["error"]))


def _status(turn: Turn) -> str:
    if turn.ending:
        return str(turn.ending["status"])
    if turn.failure:
        return FAILED
    if turn.unanswered:
        return str(Status.NEEDS_APPROVAL)
    return str(Status.NEEDS_RESULTS) if turn.awaited else UNFINISHED


@dataclass(frozen=True, slots=True)
class Sent:
    """A request, which is only built when it is asked for: all of a long run's would be quadratic."""

    values: Sequence[Any]
    setup: Mapping[str, Any]
    head: Sequence[int | Message]
    history: Sequence[Message]
    tail: slice

    def _value(self, name: str) -> Any:
        return None if self.setup.get(name) is None else self.values[self.setup[name]]

    def _specs(self, name: str) -> tuple[ToolSpec, ...]:
        return tuple(ToolSpec(*self.values[number]) for number in self.setup.get(name) or ())

    @property
    def request(self) -> Request:
        head = [self.history[item] if isinstance(item, int) else item for item in self.head]
        return Request(
            messages=(*head, *self.history[self.tail]),
            tools=self._specs("tools"),
            instructions=self._value("instructions") or "",
            settings=Settings(**self._value("settings") or {}),
            output_schema=self._value("output_schema"),
            hosted_search=bool(self.setup.get("hosted_search")),
        )

    @property
    def profile(self) -> Profile:
        return Profile(**self._value("profile") or {})

    @property
    def briefing(self) -> str:
        """The agent's instructions, before tools were described in them."""
        return self._value("briefing") or ""

    @property
    def toolbox(self) -> list[tuple[ToolSpec, Mapping[str, Any]]]:
        """All the agent's tools with their traits, listed in the request or not."""
        traits = self._value("traits") or {}
        return [(spec, traits.get(spec.name, {})) for spec in self._specs("toolbox")]


@dataclass(frozen=True, slots=True, kw_only=True)
class Exchange:
    """One model call, found at `position` in the log.

    `reply` is as it came, or as much as came before `error`. `interventions` are the policies' own, such as
    retries. A side call is no step, as for a summary. Without a record, `sent` is `None` and `reply` is
    the mended one.
    """

    position: int
    sent: Sent | None
    reply: Response | None = None
    error: SurefootError | None = None
    interventions: Sequence[Intervention] = ()
    is_side: bool = False


def exchanges(entries: Sequence[Entry]) -> Iterator[Exchange]:
    """Every model call of a conversation, in order. Raises `StoreError` at a damaged entry."""
    log, record, is_told = Conversation(MemoryStore(), ""), Record(), False
    for position, entry in enumerate(entries):
        try:
            record.apply(entry)
            if entry.kind == "call" or (entry.kind == "reply" and not is_told):
                tail = slice(record.tail, len(log.messages))
                sent = Sent(record.values, record.setup, record.head, log.messages, tail)
                yield _exchange(entries, position, sent if record.about.get("raw") else None)
            is_told = entry.kind == "call" and not entry.data.keys() & {"side", "error"}
            log.append(entry)
        except DAMAGE as error:
            raise StoreError(
                f"Entry {position} ({entry.kind}) of the conversation is damaged: "
                f"{error.__cause__ or error!r}. Fork the conversation before that entry."
            ) from error


def _exchange(entries: Sequence[Entry], position: int, sent: Sent | None) -> Exchange:
    data = entries[position].data
    if entries[position].kind == "reply":
        logged = records.load_response(data)
        notes = () if sent else logged.interventions
        return Exchange(
            position=position, sent=sent, reply=replace(logged, interventions=()), interventions=notes
        )
    reply = None
    if raw := data.get("reply"):
        reply = Response(message=records.load_message(raw["message"]), finish_reason=raw["finish_reason"])
    elif "error" not in data and (after := entries[position + 1 : position + 2]) and after[0].kind == "reply":
        reply = replace(records.load_response(after[0].data), interventions=())
    return Exchange(
        position=position,
        sent=sent,
        reply=reply,
        error=records.load_error(data["error"]) if "error" in data else None,
        interventions=[Intervention(**item) for item in data.get("interventions", ())],
        is_side="side" in data,
    )


def dump_exchange(call: Exchange) -> dict[str, Any]:
    request = call.sent and call.sent.request
    return {
        "position": call.position,
        "side": call.is_side,
        "request": request and dump_request(request),
        "reply": call.reply and records.dump_message(call.reply.message),
        "finish_reason": call.reply and call.reply.finish_reason,
        "error": call.error and records.dump_error(call.error),
    }


def dump_request(request: Request) -> dict[str, Any]:
    fields = {name: value for name, value in asdict(replace(request, messages=())).items() if name != "relay"}
    return fields | {"messages": [records.dump_message(message) for message in request.messages]}


def request_parts(request: Request) -> dict[str, str]:
    """All of a request but its messages, as text for people."""
    settings = {name: value for name, value in asdict(request.settings).items() if value not in (None, {})}
    values = {
        "settings": settings,
        "output schema": request.output_schema,
        "hosted search": request.hosted_search,
        "tools": [asdict(spec) for spec in request.tools],
    }
    parts = {name: json.dumps(value, ensure_ascii=False) if value else "" for name, value in values.items()}
    return {"instructions": request.instructions, **parts}


def verbatim(message: Message) -> str:
    """A message as text, with a call's arguments as the model wrote them."""
    lines = []
    for part in message.parts:
        match part:
            case Text(text):
                lines.append(text)
            case Reasoning(text):
                lines.append(f"[reasoning] {text}")
            case ToolCall():
                lines.append(f"[call {part.name}] {part.raw_arguments}")
            case ToolResult():
                lines.append(f"[result of {part.name}] {part.content}")
            case Image() | Document():
                lines.append(f"[{part.media_type}]")
            case _:
                lines.append("[provider data]")
    return "\n".join(lines)
