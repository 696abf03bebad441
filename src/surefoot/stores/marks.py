"""The index that lets a database find conversations without reading them all.

A conversation gets a mark for each thing that it may be sought by. Marks only narrow a search, and the log
has the last word, so a mark too many does no harm. They are hashes, so that the index holds no content.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from surefoot.core.store import Entry, SessionInfo
from surefoot.stores.codec import to_bytes

ANYTHING = 0  # The mark of a conversation that a release without this index wrote to.


@dataclass(frozen=True, slots=True, kw_only=True)
class Probe:
    """One page of conversations, the latest first: those that have all `marks` and hold `needle`."""

    marks: Sequence[int]
    needle: str
    since: float
    until: float
    after: SessionInfo | None
    limit: int


@lru_cache(256)
def mark(kind: str, *values: str) -> int:
    digest = hashlib.blake2b(to_bytes("\0".join((kind, *values))), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def as_text(value: Any) -> str:
    """A value of metadata as a person types it."""
    return value if isinstance(value, str) else json.dumps(value)


def changes(entries: Sequence[Entry], *, is_first: bool) -> tuple[list[int], list[int]]:
    """The marks that a conversation gains with these entries, and those that it loses."""
    gained = {mark(*found) for entry in entries for found in _sought_by(entry)}
    edges = [entry.kind for entry in entries if entry.kind in ("turn", "end")]
    if edges and edges[-1] == "end":
        return [*gained], [mark("status", "unfinished")]
    if edges or is_first:
        return [*gained, mark("status", "unfinished")], []
    return [*gained], []


def _sought_by(entry: Entry) -> Iterator[tuple[str, ...]]:
    match entry.kind, entry.data:
        case "reply", {"interventions": [*items]} if items:
            for item in items:
                yield from _sought_by(Entry("intervention", item))
        case "result", {"error": str(), "name": str(name)}:
            yield from [("tool_error",), ("tool_error", name)]
        case "intervention" | "subagent.intervention", {"kind": str(kind)}:
            yield from [("intervention",), ("intervention", kind)]
        case "run", {"agent": str(agent), "metadata": dict(metadata)}:
            yield "agent", agent
            yield from (("metadata", str(key), as_text(value)) for key, value in metadata.items())
        case "end", {"status": str(status)}:
            yield "status", status
        case "failure", _:
            yield "status", "failed"
        case "approval", _:
            yield "status", "needs_approval"
        case "start", {"by": "caller"}:
            yield "status", "needs_results"
