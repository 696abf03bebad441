"""Reads conversations for the page: of a long one the end first, and later only what is new."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from surefoot.core import ancestry
from surefoot.core.errors import StoreError
from surefoot.core.inspection import Exchange, Summary, exchanges, summarize
from surefoot.core.store import Entry, Store

PAGE = 160  # Entries. An ordinary step has four.
_ENOUGH = PAGE + PAGE // 4  # With room to go back to where a step begins.
_FIRST_GUESS = 50_000
_PAST_ANY_END = 1 << 24
_REMEMBERED = 64


class _AnyName:
    """Stands in for the store's names, which take too long to list."""

    def __contains__(self, name: object) -> bool:
        return True


@dataclass
class Log:
    """A conversation's entries from position `offset` on. `damage` says why the rest cannot be read."""

    name: str
    entries: Sequence[Entry]
    offset: int = 0
    damage: str = ""
    childless: set[str] = field(default_factory=set)  # Finished calls that are known to have no sub-agent.

    @property
    def length(self) -> int:
        return self.offset + len(self.entries)

    @property
    def is_whole(self) -> bool:
        return not (self.offset or self.damage)

    def at(self, position: int) -> Entry:
        return self.entries[position - self.offset]

    def possible_children(self, start: int, stop: int) -> dict[str, str]:
        """Where these entries' sub-agents would be, each with the id of its call. Most do not exist."""
        entries = self.entries[start - self.offset : stop - self.offset]
        return ancestry.children(self.name, entries, _AnyName())

    @cached_property
    def summary(self) -> Summary | None:
        """`None` until the whole log is loaded."""
        if self.damage:
            return Summary()
        return sound(summarize(self.entries)) if self.is_whole else None

    @property
    def exchanges(self) -> dict[int, Exchange]:
        """The model calls by position, up to the first damaged entry."""
        return self._record[0]

    @property
    def problem(self) -> str:
        return self.damage or self._record[1]

    @cached_property
    def _record(self) -> tuple[dict[int, Exchange], str]:
        found = {}
        try:
            for call in exchanges(self.entries if self.is_whole else ()):
                found[call.position] = call
        except StoreError as error:
            return found, str(error)
        return found, ""

    @cached_property
    def step_numbers(self) -> dict[int, int]:
        replies = [position for position, entry in enumerate(self.entries) if entry.kind == "reply"]
        return {position: number for number, position in enumerate(replies, 1)} if self.is_whole else {}

    @cached_property
    def result_positions(self) -> dict[str, int]:
        """By the id of the call."""
        entries = enumerate(self.entries, self.offset)
        return {str(entry.data.get("call_id")): at for at, entry in entries if entry.kind == "result"}


def sound(summary: Summary) -> Summary:
    """A damaged log can put a value of any type in its summary, and one run must not break a whole list."""
    texts = [summary.status, summary.agent, summary.model, summary.error]
    texts += [text for pair in (*summary.interventions, *summary.tool_errors) for text in pair]
    is_sound = (
        all(isinstance(text, str) for text in texts)
        and isinstance(summary.metadata, Mapping)
        and all(isinstance(charge.stated, float | int | None) for charge in summary.charges)
    )
    return summary if is_sound else Summary()


class Logs:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._known: dict[str, Log] = {}

    async def whole(self, name: str) -> Log:
        try:
            log = await self._caught_up(name) or Log(name, await self.store.read(name))
        except StoreError as error:
            return await self._readable_end(name, error)
        self._known.pop(name, None)
        if log.entries:
            self._known[name] = log
        if len(self._known) > _REMEMBERED:
            del self._known[next(iter(self._known))]
        return log

    async def end(self, name: str) -> Log:
        """At least the last page.

        A store cannot say how long a log is, but reading past its end costs next to nothing. So this comes
        from far beyond in small steps, and reads at most a fifth of a long log.
        """
        start = 0 if name in self._known else _FIRST_GUESS
        while start > _ENOUGH // 2:
            try:
                entries = await self.store.read(name, start=start)
            except StoreError:
                break
            if len(entries) >= _ENOUGH:
                return Log(name, entries, start)
            start = start + len(entries) - _ENOUGH if entries else start * 4 // 5
        return await self.whole(name)

    async def parent(self, name: str) -> str:
        """The conversation whose sub-agent this is, if any. A call's id may hold slashes too."""
        parent = name
        while parent := parent.rpartition("/")[0]:
            if ancestry.children(parent, (await self.whole(parent)).entries, {name}):
                break
        return parent

    async def _caught_up(self, name: str) -> Log | None:
        if (known := self._known.get(name)) is None:
            return None
        found = await self.store.read(name, start=known.length - 1)
        if not found or found[0].time != known.entries[-1].time:  # It was deleted, and may be another now.
            return None
        if len(found) == 1:
            return known
        return Log(name, [*known.entries, *found[1:]], childless=known.childless)

    async def _readable_end(self, name: str, error: StoreError) -> Log:
        """What follows the last damaged entry. If the store itself cannot be used, this fails too."""
        bad, good = 0, _PAST_ANY_END
        entries = await self.store.read(name, start=good)
        while good - bad > 1:
            middle = (bad + good) // 2
            try:
                entries, good = await self.store.read(name, start=middle), middle
            except StoreError:
                bad = middle
        return Log(name, entries, good, damage=str(error))
