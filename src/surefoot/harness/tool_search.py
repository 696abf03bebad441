"""Lists the tools that fit the task when all would be too many, and gives the model a way to find the rest.

Only the request is narrowed. The run keeps every tool, so a call to one that is not listed runs as any other.
"""

from __future__ import annotations

import itertools
import json
import math
import re
import threading
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from surefoot.core.context import Context, ToolContext
from surefoot.core.errors import ContextLengthError
from surefoot.core.extension import Continue, Step
from surefoot.core.model import Request, ToolSpec
from surefoot.core.store import Entry
from surefoot.core.tools import FEW_TOOLS, Tool, tool
from surefoot.evidence.cues import FILLER
from surefoot.evidence.ledger import Offer
from surefoot.evidence.missing import ids_needed, suppliers

if TYPE_CHECKING:
    import sqlite3

_MOST = 128  # What OpenAI accepts.
_MOST_COACHED = 10
_OPENING_SHARE = 0.6  # The first prompt leaves room, so that the list can grow without being rebuilt.
_FOR_OPENING, _FOR_FOLLOW_UP, _FOR_SEARCH = 20, 8, 5
_BEST = 2
_FRAME = 60  # Bytes around a tool in a request.
_LONGEST_QUERY = 200  # Words, from the two ends of a long prompt.
_WEAKEST = 0.1  # Of the best score.
_RELAYED = ("surefoot.harness.mcp", "surefoot.harness.subagent")  # These make the user's tools, not our own.

_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]{2,}")


def _words(text: str) -> list[str]:
    """Names come apart at _ and at humps, and stay whole too. Scripts without spaces give pairs."""
    text = _UNSPACED.sub(lambda run: f" {' '.join(map(''.join, itertools.pairwise(run[0])))} ", text)
    words = []
    for word in re.findall(r"[^\W_]+", text):
        parts = [] if word.islower() else _HUMP.split(word)
        words += [word, *parts] if len(parts) > 1 else [word]
    # Tool descriptions are terse, so filler is rare in them and would pass for telling words.
    return [word for word in map(str.lower, words) if word not in FILLER]


def _prose(schema: Any) -> Iterator[str]:
    """What a schema says in words: the names of parameters, their descriptions and their choices."""
    if isinstance(schema, Mapping):
        for key, value in schema.items():
            if key == "description" and isinstance(value, str):
                yield value
            elif key in ("properties", "enum") and isinstance(value, Mapping | list | tuple):
                yield from (item for item in value if isinstance(item, str))
            yield from _prose(value)
    elif isinstance(schema, list | tuple):
        for item in schema:
            yield from _prose(item)


class _Index:
    """BM25 over stemmed words, by SQLite's FTS5."""

    def __init__(self, specs: Sequence[ToolSpec]) -> None:
        import sqlite3

        self._names = [spec.name for spec in specs]
        self._rows = [
            [" ".join(_words(text)) for text in (s.name, s.description or "", " ".join(_prose(s.parameters)))]
            for s in specs
        ]
        self._lock = threading.Lock()
        database = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        weakref.finalize(self, database.close)
        self._database: sqlite3.Connection | None = database
        try:
            database.execute("CREATE VIRTUAL TABLE tools USING fts5(name, about, takes, tokenize=porter)")
        except sqlite3.OperationalError:  # An SQLite that was built without FTS5.
            self._database = None
        else:
            database.execute("BEGIN")
            database.executemany("INSERT INTO tools VALUES (?, ?, ?)", self._rows)
            database.execute("COMMIT")

    def rank(self, text: str) -> list[str]:
        """The tools that match, best first. One that the text names in full comes before all others."""
        words = list(dict.fromkeys(_words(text)))
        del words[_LONGEST_QUERY // 2 : -_LONGEST_QUERY // 2]
        scores = sorted(self._scores(words), key=lambda row: (-row[1], row[0])) if words else []
        spelled = set(re.findall(r"[A-Za-z0-9_-]+", text))
        named = [n for n in self._names if n in spelled and (len(_words(n)) > 1 or len(spelled) == 1)]
        matches = [self._names[row] for row, score in scores if score > _WEAKEST * scores[0][1]]
        return list(dict.fromkeys([*named, *matches]))

    def _scores(self, words: Sequence[str]) -> list[tuple[int, float]]:
        if self._database is None:
            return list(enumerate(len({*words} & {*" ".join(row).split()}) for row in self._rows))
        with self._lock:
            return self._database.execute(
                "SELECT rowid - 1, -bm25(tools, 3, 1.5, 1) FROM tools WHERE tools MATCH ?",
                [" OR ".join(f'"{word}"' for word in words)],
            ).fetchall()


def _size(spec: ToolSpec) -> int:
    text = json.dumps([spec.name, spec.description, spec.parameters], ensure_ascii=False, default=dict)
    return len(text.encode(errors="replace")) + _FRAME


def _is_own(one: Tool) -> bool:
    module = getattr(one.function, "__module__", None) or ""
    return module.startswith(("surefoot.harness.", "surefoot.control.")) and not module.startswith(_RELAYED)


class _Catalog:
    """One set of tools. Each fact about it is worked out once, and only if it is needed."""

    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self.tools = tools
        self.specs = [one.spec for one in tools.values()]

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {spec.name: _size(spec) for spec in self.specs}

    @cached_property
    def size(self) -> int:
        return sum(self.sizes.values())

    @cached_property
    def own(self) -> list[str]:
        return [name for name, one in self.tools.items() if _is_own(one)]

    @cached_property
    def required(self) -> list[str]:
        return list(dict.fromkeys(name for one in self.tools.values() for name in one.requires))

    @cached_property
    def index(self) -> _Index:
        return _Index([spec for spec in self.specs if spec.name not in self.own])

    @cached_property
    def finder(self) -> Tool:
        names = itertools.chain(["find_tools"], (f"find_tools_{number}" for number in itertools.count(2)))
        return tool(_find, name=next(name for name in names if name not in self.tools), read_only=True)

    def rank(self, text: str) -> list[str]:
        """The tools that fit. The best bring those that give the ids they need, which no user mentions."""
        ranked = self.index.rank(text)
        read_only = frozenset(name for name, one in self.tools.items() if one.read_only)
        names = ranked[:_BEST]
        for key in dict.fromkeys(key for name in names for key in ids_needed(self.tools[name].spec)):
            lookups = [
                self.tools[n].spec for n in self.index.rank(key) if Offer({}, "", read_only).seems_to_read(n)
            ]
            names = [*names, *suppliers(key, lookups)[:1]]
        return list(dict.fromkeys([*names, *ranked]))

    def size_of(self, names: Iterable[str]) -> int:
        return sum(self.sizes.get(name, 0) for name in names)


@dataclass(frozen=True, slots=True)
class _Room:
    count: float
    size: float  # Bytes.

    def holds(self, catalog: _Catalog, names: Collection[str]) -> bool:
        return len(names) <= self.count and catalog.size_of(names) <= self.size

    def fill(self, catalog: _Catalog, chosen: dict[str, None], names: Iterable[str]) -> None:
        """Add those of `names` that still fit. One place stays free, for the finder."""
        size = catalog.size_of(chosen)
        for name in names:
            if len(chosen) + 1 >= self.count:
                return
            if name in catalog.tools and name not in chosen and size + catalog.sizes[name] <= self.size:
                chosen[name] = None
                size += catalog.sizes[name]


@dataclass(slots=True)
class _Need:
    """A message from the user, or a search by the model, with the tools that it brings in."""

    text: str = ""
    is_opening: bool = False
    names: Sequence[str] | None = None


class _State:
    def __init__(self) -> None:
        self.listed: Sequence[str] = ()
        self.called: dict[str, None] = {}  # The latest last.
        self.needs: list[_Need] = []  # Of this turn.
        self.limits: dict[str, int] = {}  # By model, from requests that were too long.
        self.is_reported = False
        self.catalog: _Catalog | None = None  # Not from the log: the tools as they were last gathered.

    def apply(self, entry: Entry) -> None:
        data = entry.data
        match entry.kind:
            case "result":
                self.called.pop(data["name"], None)
                self.called[data["name"]] = None
            case "turn":
                self.needs, self.is_reported = [], False
            case "message" if data["role"] == "user" and data.get("origin") is None:
                text = " ".join(part["text"] for part in data["parts"] if part["type"] == "text")
                self.needs.append(_Need(text, is_opening=not self.listed))
            case "tool_search.found":
                self.needs.append(_Need(names=data["names"]))
            case "tool_search.listed":
                self.listed = data["names"]
            case "tool_search.limit":
                self.limits[data["model"]] = data["size"]
            case "intervention" if data["kind"] == "tool_search":
                self.is_reported = True


async def _find(context: ToolContext, query: str) -> str:
    """Find more tools, as only some are listed. If none fits, give a few keywords for what you need to do."""
    catalog = context.view(_State).catalog
    assert catalog
    names = catalog.rank(query)[: FEW_TOOLS if context.model.profile.coached else _FOR_SEARCH]
    if not names:
        samples = ", ".join(list(catalog.tools)[:: math.ceil(len(catalog.tools) / _FOR_FOLLOW_UP)])
        return f"No tool matches. Try other words, in the language of these names of tools: {samples}."
    context.record("tool_search.found", {"names": names})
    about = (" ".join((catalog.tools[name].spec.description or "").split())[:120] for name in names)
    return "You can now call these tools:\n" + "\n".join(map("{}: {}".format, names, about))


class ToolSearch:
    """`most` is a number of tools, or `None` to go by the model."""

    def __init__(self, most: int | None, must_call: Sequence[str]) -> None:
        self._most = most
        self._must_call = must_call
        self._latest: _Catalog | None = None

    def tools(self, context: Context) -> list[Tool]:
        state, specs = context.view(_State), [one.spec for one in context.tools.values()]
        known = (catalog for catalog in (state.catalog, self._latest) if catalog and catalog.specs == specs)
        catalog = state.catalog = self._latest = next(known, None) or _Catalog(context.tools)
        # A resumed run may owe the finder a call before the model has loaded and told its size.
        return [catalog.finder] if state.listed or self._room(context, state, catalog) else []

    def prepare(self, context: Context, request: Request) -> Request:
        state = context.view(_State)
        if not (catalog := state.catalog) or not (room := self._room(context, state, catalog)):
            return request
        specs = {spec.name: spec for spec in request.tools}
        chosen = self._choose(state, catalog, room, request.settings.tool_choice)
        names = list(dict.fromkeys([*(name for name in state.listed if name in specs), *chosen]))
        if not room.holds(catalog, names):
            # All that may go goes at once, so that the provider's prompt cache is seldom lost.
            names = [name for name in names if name in chosen]
        if names != state.listed:
            context.record("tool_search.listed", {"names": names})
        if names != state.listed or not state.is_reported:
            context.intervene("tool_search", f"{len(names) - 1} of {len(catalog.tools)} tools are listed")
        return replace(request, tools=tuple(specs[name] for name in names if name in specs))

    def after_step(self, context: Context, step: Step) -> Continue | None:
        """A request that was too long is tried again with fewer tools, if they were much of it."""
        if not isinstance(step.error, ContextLengthError):
            return None
        from surefoot.harness.compaction.sizes import size_of

        state = context.view(_State)
        if not (catalog := state.catalog):
            return None
        room = self._room(context, state, catalog)
        names = state.listed if room else list(catalog.tools)
        size = catalog.size_of(names)
        if 3 * size < size_of(context.messages) + len(context.instructions):
            return None
        smaller = _Room(room.count if room else _MOST, min(size, room.size if room else size) // 3)
        if not self._can_narrow(catalog) or smaller.size < catalog.size_of(catalog.own) // 3 + _FRAME:
            return None
        if catalog.size_of(self._choose(state, catalog, smaller, None)) >= size:
            return None
        context.record("tool_search.limit", {"model": context.model.profile.name, "size": smaller.size})
        context.intervene("tool_search", "the request was too long, so fewer tools are listed")
        return Continue()

    def _can_narrow(self, catalog: _Catalog) -> bool:
        return len(catalog.tools) - len(catalog.own) > (0 if self._most else FEW_TOOLS)

    def _room(self, context: Context, state: _State, catalog: _Catalog) -> _Room | None:
        """The room for tools, if they do not all fit in it."""
        profile = context.model.profile
        count = self._most or (_MOST_COACHED if profile.coached else _MOST)
        # At about four bytes a token, as many bytes as the window has tokens are a quarter of it.
        size = math.inf if self._most else profile.context_window or math.inf
        size = min(size, state.limits.get(profile.name, size))
        if len(catalog.tools) + bool(state.listed) <= count and (size == math.inf or catalog.size <= size):
            return None
        return _Room(count, size) if self._can_narrow(catalog) else None

    def _choose(self, state: _State, catalog: _Catalog, room: _Room, forced: str | None) -> dict[str, None]:
        """The tools that this step must have. The less one is needed, the less room it may take."""
        for need in state.needs:
            if need.names is None:
                count = min(_FOR_OPENING if need.is_opening else _FOR_FOLLOW_UP, _OPENING_SHARE * room.count)
                names = catalog.rank(need.text) or (list(catalog.tools) if need.is_opening else [])
                share: dict[str, None] = {}
                _Room(math.ceil(count) + 1, _OPENING_SHARE * room.size).fill(catalog, share, names)
                need.names = list(dict.fromkeys([*names[:1], *share]))
        # The model's latest search comes first, but never pushes out the best for the user's own words.
        needs = [need.names for need in reversed(state.needs) if need.names]
        asked = next((need.names for need in reversed(state.needs) if need.text and need.names), ())
        latest = needs[0] if needs else ()

        pinned = [*catalog.own, *self._must_call, *([forced] if forced else [])]
        chosen = dict.fromkeys(name for name in pinned if name in catalog.tools)
        most = max(room.count, _MOST)
        _Room(most, 3 * room.size).fill(catalog, chosen, latest[:1])
        wide = _Room(most, 2 * room.size)
        wide.fill(catalog, chosen, latest[: int(min(FEW_TOOLS, room.count - 1))])
        wide.fill(catalog, chosen, [*asked[:1], *reversed(state.called), *catalog.required])
        room.fill(catalog, chosen, itertools.chain(*needs))
        return chosen | {catalog.finder.name: None}
