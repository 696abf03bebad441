"""What a page's address holds: a conversation's name, a position, and the filters of `sessions list`.

Names go in the query, where no browser or router reads meaning into slashes and dots.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import parse_qsl, urlencode

from surefoot.core.errors import ConfigurationError, require
from surefoot.core.store import SessionInfo
from surefoot.stores.search import Query, parse_metadata, parse_time

FILTERS = {
    "text": "Text",
    "status": "Status",
    "intervention": "Intervention",
    "tool_error": "Failed tool",
    "agent": "Agent",
    "model": "Model",
    "metadata": "Metadata",
    "since": "Since",
    "until": "Until",
    "subagents": "Sub-agents",
}
_MOST_DIGITS = 9


def link(path: str, **values: object) -> str:
    return _join(path, [(name, str(value)) for name, value in values.items() if value is not None])


def _join(path: str, pairs: Sequence[tuple[str, str]]) -> str:
    return f"{path}?{urlencode(pairs, errors='surrogatepass')}" if pairs else path


def time_filter(time: float) -> str:
    """As `parse_time` reads it."""
    return datetime.fromtimestamp(time).isoformat(sep=" ").removesuffix(" 00:00:00")


@dataclass(frozen=True, slots=True)
class Address:
    pairs: Sequence[tuple[str, str]] = ()

    @classmethod
    def parse(cls, query: bytes) -> Address:
        try:
            return cls(parse_qsl(query.decode(), errors="surrogatepass"))
        except UnicodeError:
            raise ConfigurationError("This address is not UTF-8. Follow a link from the list.") from None

    def get(self, name: str) -> str:
        return dict(self.pairs).get(name, "")

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.pairs if key == name]

    def position(self, name: str) -> int | None:
        if not (text := self.get(name)):
            return None
        is_number = text.isdecimal() and len(text) <= _MOST_DIGITS
        require(is_number, f"{name}= takes the position of an entry, such as 12.")
        return int(text)

    @property
    def filters(self) -> list[tuple[str, str]]:
        return [(name, value) for name, value in self.pairs if name in FILTERS]

    def query(self) -> Query:
        since, until = self.get("since").strip(), self.get("until").strip()
        return Query(
            status=self.get("status"),
            intervention=self.get("intervention"),
            tool_error=self.get("tool_error"),
            agent=self.get("agent"),
            model=self.get("model"),
            metadata=parse_metadata(self.all("metadata")),
            since=parse_time(since) if since else 0.0,
            until=parse_time(until) if until else math.inf,
            text=self.get("text"),
            subagents=bool(self.get("subagents")),
        )

    def after(self) -> SessionInfo | None:
        """The last run of the page before."""
        if not self.get("after"):
            return None
        try:
            updated = float(self.get("updated"))
        except ValueError:
            raise ConfigurationError("This is no page of the list. Start again from the latest.") from None
        return SessionInfo(session=self.get("after"), length=0, created=0.0, updated=updated)

    def changed(self, **values: str) -> Address:
        """These filters with some set, or dropped if they are empty."""
        kept = [(name, value) for name, value in self.filters if name not in values]
        return Address([*kept, *((name, value) for name, value in values.items() if value)])

    def link(self, path: str, **values: str) -> str:
        return _join(path, self.changed(**values).pairs)

    def link_without(self, path: str, name: str, value: str) -> str:
        return _join(path, [pair for pair in self.filters if pair != (name, value)])
