"""Finds conversations by how they ended and what happened in them."""

from __future__ import annotations

import itertools
import math
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from surefoot.core import ancestry
from surefoot.core.errors import ConfigurationError, StoreError, require
from surefoot.core.inspection import STATUSES, UNREADABLE, Summary, summarize
from surefoot.core.store import Entry, SessionInfo, Store
from surefoot.stores.marks import Probe, as_text, mark

ANY = "any"
_PAGE = 100
_REMEMBERED = 5000
_LONGEST_NEEDLE = 100
_UNITS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_TEXT_FIELDS = ("text", "content", "raw_arguments", "message")


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    """What a conversation must have. An empty field asks for nothing.

    `intervention` is a kind and `tool_error` is a tool's name, and either may be "any". `since` and `until`
    bound the time of its last entry. `text` is sought in its name, messages, calls, results and errors.
    """

    status: str = ""
    intervention: str = ""
    tool_error: str = ""
    agent: str = ""
    model: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    since: float = 0.0
    until: float = math.inf
    text: str = ""
    subagents: bool = False

    def __post_init__(self) -> None:
        require(
            self.status in ("", *STATUSES),
            f"There is no status {self.status!r}. Use one of: {', '.join(STATUSES)}.",
        )

    def accepts(self, summary: Summary) -> bool:
        models = {summary.model, *(charge.model for charge in summary.charges)}
        return (
            self.status in ("", summary.status)
            and self.agent in ("", summary.agent)
            and self.model in ("", *models)
            and _is_among(self.intervention, summary.interventions)
            and _is_among(self.tool_error, summary.tool_errors)
            and all(
                k in summary.metadata and as_text(summary.metadata[k]) == v for k, v in self.metadata.items()
            )
        )

    def probe(self, after: SessionInfo | None) -> Probe:
        marks = [mark("metadata", key, value) for key, value in self.metadata.items()]
        if self.status not in ("", UNREADABLE):
            marks.append(mark("status", self.status))
        if self.agent:
            marks.append(mark("agent", self.agent))
        for kind, name in (("intervention", self.intervention), ("tool_error", self.tool_error)):
            if name:
                marks.append(mark(kind) if name == ANY else mark(kind, name))
        needle = _needle(self.text or self.model)
        return Probe(marks=marks, needle=needle, since=self.since, until=self.until, after=after, limit=_PAGE)


def _is_among(wanted: str, events: Sequence[tuple[str, str]]) -> bool:
    return not wanted or any(wanted in (ANY, name) for name, _ in events)


def _needle(text: str) -> str:
    """The longest piece that stored JSON holds as it is, and whose letter case a database can ignore."""

    def is_plain(sign: str) -> bool:
        return sign in " -" or (sign.isalnum() and (sign.isascii() or sign.lower() == sign.upper()))

    pieces = ("".join(signs) for is_kept, signs in itertools.groupby(text, is_plain) if is_kept)
    return max(pieces, key=len, default="")[:_LONGEST_NEEDLE]


def parse_time(text: str) -> float:
    """A date, a date and time, or an age such as "90m", "12h", "7d" or "2w"."""
    try:
        if text[:-1].isdecimal() and text[-1] in _UNITS:
            return datetime.now().timestamp() - int(text[:-1]) * _UNITS[text[-1]]
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        raise ConfigurationError(
            f'{text!r} is not a time. Write it like 2026-03-01, "2026-03-01 18:30", 12h or 7d.'
        ) from None


def parse_metadata(pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        require(pair.find("=") > 0, f"Write metadata as KEY=VALUE, such as tenant=acme, not {pair!r}.")
    return dict(pair.split("=", 1) for pair in pairs)


class Finder:
    """Searches one store, and remembers the summaries of conversations that have not changed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._summaries: dict[SessionInfo, Summary] = {}

    async def find(
        self, query: Query, *, after: SessionInfo | None = None
    ) -> AsyncIterator[tuple[SessionInfo, Summary]]:
        """The latest first. To go on from an earlier search, give its last conversation as `after`."""
        parents: dict[str, Sequence[Entry]] = {}
        async for info in self._candidates(query, after):
            if not query.subagents and await self._is_a_subagents(info.session, parents):
                continue
            summary = await self.summary(info)
            if query.accepts(summary) and (not query.text or await self._holds(info.session, query.text)):
                yield info, summary

    async def summary(self, info: SessionInfo) -> Summary:
        if (summary := self._summaries.get(info)) is None:
            entries = await self._read(info.session)
            if not entries:
                return Summary()
            summary = self._summaries[info] = summarize(entries)
            if len(self._summaries) > _REMEMBERED:
                del self._summaries[next(iter(self._summaries))]
        return summary

    async def _candidates(self, query: Query, after: SessionInfo | None) -> AsyncIterator[SessionInfo]:
        probe = getattr(self._store, "_probe", None)
        while probe and (page := await probe(query.probe(after))) is not None:
            for after in page:
                yield after
            if len(page) < _PAGE:
                return
        # A store without the index.
        for info in sorted(await self._store.sessions(), key=_order, reverse=True):
            if query.since <= info.updated < query.until and (after is None or _order(info) < _order(after)):
                yield info

    async def _is_a_subagents(self, session: str, parents: dict[str, Sequence[Entry]]) -> bool:
        parent = session.rpartition("/")[0]
        if parent and parent not in parents:
            parents[parent] = await self._read(parent)
        return bool(parent and ancestry.children(parent, parents[parent], {session}))

    async def _holds(self, session: str, text: str) -> bool:
        entries = (entry for entry in await self._read(session) if entry.kind not in ("run", "call"))
        texts = itertools.chain([session], *(_texts(entry.data) for entry in entries))
        return any(text.lower() in found.lower() for found in texts)

    async def _read(self, session: str) -> Sequence[Entry]:
        try:
            return await self._store.read(session)
        except StoreError:  # Opening it says why. The list goes on, so that the rest can be saved.
            return ()


def _order(info: SessionInfo) -> tuple[float, str]:
    return info.updated, info.session


def _texts(data: Mapping[str, Any]) -> Iterator[str]:
    for key, value in data.items():
        if isinstance(value, str) and key in _TEXT_FIELDS:
            yield value
        elif key in ("message", "parts", "error"):
            for item in value if isinstance(value, list) else [value]:
                yield from _texts(item) if isinstance(item, dict) else ()
