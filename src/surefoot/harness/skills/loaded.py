"""Keeps loaded skills in force: one whose result a request has lost moves into the instructions."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from dataclasses import replace

from surefoot.core.context import Context
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Request
from surefoot.core.store import Entry

_MAX_KEPT = 100_000  # Characters.


class Loaded:
    """The skills that a conversation has loaded. Their text is the log's, so a resumed run has it too."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}  # By call.
        self.results: dict[str, tuple[str, str]] = {}  # The call and its text, by name, oldest first.
        self.lost: set[str] = set()
        self.is_stuck = False  # A request was too long, and nothing has changed since.
        self._room = _MAX_KEPT

    def apply(self, entry: Entry) -> None:
        data = entry.data
        if entry.kind in ("turn", "result", "compaction.layout", "paging.limit"):
            self.is_stuck = False
        if entry.kind == "skills.loaded":
            self._names[data["call_id"]] = data["name"]
        elif entry.kind == "result" and (name := self._names.pop(data["call_id"], None)):
            if not data.get("error"):
                self.results.pop(name, None)
                self.results[name] = data["call_id"], data["content"]
        elif entry.kind == "skills.lost":
            self.lost.update(data["names"])
        elif entry.kind == "skills.refused":
            self.is_stuck = True
        elif entry.kind == "skills.room":
            self._room = data["length"]
        elif entry.kind == "turn":  # The next turn may have another model.
            self._room = _MAX_KEPT

    def kept(self, context: Context) -> dict[str, str]:
        """The lost skills that fit, newest first. They take about a quarter of the context at most."""
        room = min(self._room, context.model.profile.context_window or _MAX_KEPT)
        kept = {}
        for name, (_, text) in reversed(self.results.items()):
            if name in self.lost and len(text) <= room:
                kept[name] = text
                room -= len(text)
        return kept

    def reminder(self, context: Context) -> str:
        if not self.lost:
            return ""
        kept = self.kept(context)
        parts = [f"You loaded the skill {name}, which still applies:\n{kept[name]}" for name in sorted(kept)]
        if rest := sorted(self.lost - kept.keys()):
            parts.append(f"You loaded {', '.join(rest)} earlier. If you lack a skill's text, load it again.")
        return "".join(f"\n\n{part}" for part in parts)


def retry_shorter(context: Context) -> bool:
    """After a request was too long. Skills give way last, as nothing else can shorten instructions."""
    loaded = context.view(Loaded)
    length = sum(map(len, loaded.kept(context).values()))
    if not length:
        return False
    if loaded.is_stuck:
        context.record("skills.room", {"length": length // 2})
    else:
        context.record("skills.refused", {})
    return True


class Keeping(ModelWrapper):
    """A model that notices a loss, and mends that request. From the next one on, `prepare` does it."""

    def __init__(self, model: Model, context: Context, catalog: Callable[[], str]) -> None:
        super().__init__(model)
        self._context, self._catalog = context, catalog

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        return self.model.stream(self._mended(request))

    def _mended(self, request: Request) -> Request:
        context = self._context
        loaded = context.view(Loaded)
        watched = {name: result for name, result in loaded.results.items() if name not in loaded.lost}
        if not watched or not (catalog := self._catalog()):
            return request
        before = catalog + loaded.reminder(context)
        if before not in request.instructions:  # A call on the side, such as for a summary.
            return request
        lengths = {r.call_id: len(r.content) for message in request.messages for r in message.results}
        lost = [name for name, (call_id, text) in watched.items() if lengths.get(call_id, 0) < len(text)]
        if not lost:
            return request
        context.record("skills.lost", {"names": lost})
        after = catalog + context.view(Loaded).reminder(context)
        return replace(request, instructions=request.instructions.replace(before, after, 1))
