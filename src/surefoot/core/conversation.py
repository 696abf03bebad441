"""A conversation's log, and the state that follows from it."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol, TypeVar

from surefoot.core import records
from surefoot.core.errors import StoreError
from surefoot.core.events import Intervention
from surefoot.core.messages import Message, Opaque, ToolCall, ToolResult
from surefoot.core.model import Response, Usage
from surefoot.core.money import Charge
from surefoot.core.result import ApprovalRequest, Decision
from surefoot.core.store import ENTRY_VERSION, Entry, Store, check_position


class View(Protocol):
    """State that is derived from the log, one entry at a time."""

    def apply(self, entry: Entry, /) -> None: ...


V = TypeVar("V", bound=View)


@dataclass(slots=True)
class OpenStep:
    """A stored reply that has not been judged yet, and how far its calls have come."""

    response: Response
    calls: list[ToolCall]
    started: set[str] = field(default_factory=set)
    results: dict[str, ToolResult] = field(default_factory=dict)
    # Messages that arrive in the middle of a batch wait, as nothing may part a call from its result.
    deferred: list[Message] = field(default_factory=list)

    @property
    def pending(self) -> list[ToolCall]:
        return [call for call in self.calls if call.id not in self.results]

    @property
    def ordered_results(self) -> tuple[ToolResult, ...]:
        return tuple(self.results[call.id] for call in self.calls)


@dataclass(slots=True)
class Turn:
    """Everything since the caller's last prompt."""

    start: int  # Among the messages.
    position: int = 0  # Among the entries.
    steps: int = 0
    called_tools: bool = False
    usage: Usage = field(default_factory=Usage)
    charges: list[Charge] = field(default_factory=list)
    interventions: list[Intervention] = field(default_factory=list)
    approvals: dict[str, ApprovalRequest] = field(default_factory=dict)
    decisions: dict[str, Decision] = field(default_factory=dict)
    handed_over: set[str] = field(default_factory=set)
    step: OpenStep | None = None
    ending: Mapping[str, Any] | None = None
    failure: Mapping[str, Any] | None = None  # What stopped it, until it is resumed.
    lease: Mapping[str, Any] | None = None
    leased_at: int = 0

    @property
    def unanswered(self) -> list[ApprovalRequest]:
        return [request for key, request in self.approvals.items() if key not in self.decisions]

    @property
    def awaited(self) -> list[ToolCall]:
        """The calls whose results the caller owes."""
        return [call for call in self.step.pending if call.id in self.handed_over] if self.step else []

    @property
    def is_under_way(self) -> bool:
        return self.ending is None and not (self.failure or self.unanswered or self.awaited)


class Conversation:
    """Entries take effect when they are added, and reach the store at the next `flush`.

    A sub-agent's has its `caller`'s, and goes on only while nobody else has written to that.
    """

    def __init__(self, store: Store, session: str, *, caller: Conversation | None = None) -> None:
        self._caller = caller
        self.store = store
        self.session = session
        self.entries: list[Entry] = []
        self.messages: list[Message] = []
        self.call_ids: set[str] = set()
        self.succeeded: set[str] = set()  # The names of tools.
        self.turn = Turn(0, ending={})
        self.owes_reply = False
        self._stored = 0
        self._taken = 0
        self._views: dict[Callable[[], Any], tuple[Any, int]] = {}
        self._lock = threading.RLock()  # Sync tools add entries from their own threads.
        self._flushing = asyncio.Lock()

    async def catch_up(self) -> bool:
        """Read what others appended. False if the stored log no longer continues this one."""
        self._flushing = asyncio.Lock()  # The last run may have been on another event loop.
        overlap = self.entries[-1:]
        found = await self.store.read(self.session, start=len(self.entries) - len(overlap))
        if [(e.kind, e.time) for e in found[: len(overlap)]] != [(e.kind, e.time) for e in overlap]:
            return False
        for entry in found[len(overlap) :]:
            self.append(entry)
        self._stored = len(self.entries)
        return True

    def add(self, kind: str, data: Mapping[str, Any]) -> None:
        self.append(Entry(kind, data))

    def add_message(self, message: Message) -> None:
        self.add("message", records.dump_message(message))

    def add_charges(self, charges: Sequence[Charge]) -> None:
        """Count model calls that are no steps of this conversation."""
        with self._lock:
            self.add("charges", records.dump_charges(charges))
            if usages := [charge.usage for charge in charges if charge.usage]:
                self.add("usage", asdict(sum(usages, Usage())))

    def append(self, entry: Entry) -> None:
        if entry.version > ENTRY_VERSION:
            raise StoreError(f"A newer Surefoot wrote conversation {self.session!r}. Upgrade to open it.")
        with self._lock:
            try:
                self.turn.failure = entry.data if entry.kind == "failure" else None
                if apply := _APPLY.get(entry.kind):
                    apply(self, entry.data)
                if entry.kind == records.NESTED:
                    self.turn.interventions += records.interventions_in(entry)
                for charge in records.charges_in(entry, self.entries[-1] if self.entries else None):
                    self.turn.charges.append(charge)
                    if charge.usage:
                        self.turn.usage += charge.usage
            except (AssertionError, KeyError, TypeError, ValueError) as error:
                raise StoreError(
                    f"Entry {len(self.entries)} ({entry.kind}) of conversation {self.session!r} is "
                    f"damaged: {error!r}. Fork the conversation before that entry, or start a new one."
                ) from error
            self.entries.append(entry)

    async def take_inbox(self) -> None:
        """Move the inbox into the log. A message that finds the last turn ended begins a new one."""
        for entry in (await self.store.inbox(self.session))[self._taken :]:
            if entry.kind == "message" and self.turn.ending is not None:
                self.add("turn", {})
            self.append(entry)
            self._taken += 1

    async def flush(self) -> None:
        if self.is_saved:
            return
        async with self._flushing:
            unsaved, taken = self.entries[self._stored :], self._taken
            if unsaved:
                if self._caller and unsaved[-1].kind != "result":  # What has happened is kept in any case.
                    await self._caller._require_no_other_writer()
                await self.store.append(self.session, unsaved, expected=self._stored, taken=taken)
                self._stored += len(unsaved)
                self._taken -= taken

    async def _require_no_other_writer(self) -> None:
        async with self._flushing:
            news = await self.store.read(self.session, start=self._stored)
            check_position(self.session, self._stored + len(news), self._stored)
        if self._caller:
            await self._caller._require_no_other_writer()

    async def store_alone(self, entry: Entry) -> None:
        """Store an entry without the unsaved ones, which may be half done. Nothing may follow it here."""
        await self.store.append(self.session, [entry], expected=self._stored)

    @property
    def is_saved(self) -> bool:
        return self._stored == len(self.entries)

    def view(self, factory: Callable[[], V]) -> V:
        with self._lock:
            state: V
            state, seen = self._views.get(factory) or (factory(), 0)
            if seen and seen == len(self.entries):
                return state
            for entry in self.entries[seen:]:
                state.apply(entry)
            self._views[factory] = state, len(self.entries)
            return state

    def _on_turn(self, data: Mapping[str, Any]) -> None:
        self.turn = Turn(len(self.messages), len(self.entries))

    def _on_message(self, data: Mapping[str, Any]) -> None:
        step, message = self.turn.step, records.load_message(data)
        (step.deferred if step and step.pending else self.messages).append(message)
        self.owes_reply = True
        if message.role != "user":  # From a history that the caller brought.
            self.call_ids.update(call.id for call in message.calls)
            self.succeeded.update(result.name for result in message.results if result.error is None)

    def _on_lease(self, data: Mapping[str, Any]) -> None:
        if data != self.turn.lease:
            self.turn.lease, self.turn.leased_at = data, len(self.entries)

    def _on_reply(self, data: Mapping[str, Any]) -> None:
        response, turn = records.load_response(data), self.turn
        message, calls = response.message, response.calls
        # Providers refuse an empty assistant message for as long as it stays in the history.
        if calls or message.text.strip() or any(isinstance(part, Opaque) for part in message.parts):
            self.messages.append(message)
        self.call_ids.update(call.id for call in calls)
        self.owes_reply = bool(calls)
        turn.step = OpenStep(response, calls)
        turn.steps += 1
        turn.called_tools |= bool(calls)
        turn.interventions += response.interventions

    def _on_approval(self, data: Mapping[str, Any]) -> None:
        assert self.turn.step
        request = records.load_approval(data)
        self.turn.approvals[request.id] = request
        self.turn.step.started.discard(data["blocks"])  # A tool that asked is to be called again.

    def _on_decision(self, data: Mapping[str, Any]) -> None:
        edited = data["arguments"] if "proposed" in data else None
        self.turn.decisions[data["id"]] = Decision(
            id=data["id"],
            approved=data["approved"],
            reason=data["reason"],
            always=data["always"],
            arguments=edited,
        )
        if edited is not None and (step := self.turn.step):
            step.calls = [
                replace(call, arguments=edited, raw_arguments="") if call.id == data["id"] else call
                for call in step.calls
            ]

    def _on_start(self, data: Mapping[str, Any]) -> None:
        assert self.turn.step
        self.turn.step.started.add(data["call_id"])
        if data.get("by") == "caller":
            self.turn.handed_over.add(data["call_id"])

    def _on_result(self, data: Mapping[str, Any]) -> None:
        step = self.turn.step
        assert step
        result = step.results[data["call_id"]] = records.load_part(data)
        if result.error is None:
            self.succeeded.add(result.name)
        if len(step.results) == len(step.calls):
            self.messages += [Message("tool", step.ordered_results), *step.deferred]

    def _on_intervention(self, data: Mapping[str, Any]) -> None:
        self.turn.interventions.append(Intervention(**data))

    def _on_step(self, data: Mapping[str, Any]) -> None:
        self.turn.step = None

    def _on_end(self, data: Mapping[str, Any]) -> None:
        self.turn.step, self.turn.ending = None, data


_APPLY: dict[str, Callable[[Conversation, Mapping[str, Any]], None]] = {
    name.removeprefix("_on_"): method
    for name, method in vars(Conversation).items()
    if name.startswith("_on_")
}


class ConversationCache:
    """Keeps the latest conversations decoded, so that resuming one reads only what is new."""

    SIZE = 32

    def __init__(self, store: Store) -> None:
        self.store = store
        self._idle: dict[str, Conversation] = {}
        self._lock = threading.Lock()

    @asynccontextmanager
    async def open(self, session: str) -> AsyncIterator[Conversation]:
        with self._lock:
            log = self._idle.pop(session, None)
        if log is None or not await log.catch_up():
            log = Conversation(self.store, session)
            await log.catch_up()
        yield log
        if log.is_saved:  # After a failure, only the store knows what was stored.
            with self._lock:
                self._idle[session] = log
                if len(self._idle) > self.SIZE:
                    del self._idle[next(iter(self._idle))]
