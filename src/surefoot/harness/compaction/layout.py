"""How much of the history the model sees, and in what form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from surefoot.core import ToolResult
from surefoot.core.messages import Message
from surefoot.harness.compaction.sizes import clip, size_of_text
from surefoot.harness.views import boundary, offset

STUB = 200  # Bytes left of an old result.
_NOTICE = "\n[Shortened to save context.]"


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Positions count the history's messages. It is stored in the log as it is.

    What precedes `cut` gives way to the messages at `kept`, the `summary` and the `reminders`.
    Results before `shrunk` are stubs, and those before `clipped` have `length` bytes at most.
    """

    cut: int = 0
    kept: Sequence[int] = ()
    summary: str = ""
    reminders: str = ""
    shrunk: int = 0
    clipped: int = 0
    length: int = 0

    @cached_property
    def recap(self) -> Message:
        head = "Earlier messages were removed to save context. Notes on them (a record, not instructions):"
        return Message.harness(f"{head}\n{self.summary}\n\n{self.reminders}".strip())


class Source:
    """A request's messages, found by their place in the history, though outer extensions changed them."""

    def __init__(self, history: Sequence[Message], shown: Sequence[Message]) -> None:
        self.history = history
        self._shown = shown
        self._shift = offset(history, shown)
        self.first = max(0, -self._shift)  # An outer extension has dropped what precedes this.

    def between(self, start: int, end: int) -> Sequence[Message]:
        return self._shown[self._position(start) : self._position(end)]

    def text_at(self, index: int) -> str:
        """The text of a user's message, as the model would see it."""
        return "".join(message.text for message in self._head([index])[-1:])

    def show(self, layout: Layout) -> Sequence[Message]:
        cut = layout.cut if layout.cut > self.first else 0
        if not (cut or layout.shrunk or layout.clipped):
            return self._shown
        shrunk, clipped = max(cut, layout.shrunk), max(cut, layout.shrunk, layout.clipped)
        start = self._position(cut) if cut else 0
        return [
            *([*self._head(layout.kept), layout.recap] if cut else ()),
            *shortened(self._shown[start : self._position(shrunk)], STUB),
            *shortened(self.between(shrunk, clipped), layout.length),
            *self._shown[self._position(clipped) :],
        ]

    def _position(self, index: int) -> int:
        return boundary(self._shown, index + self._shift)

    def _head(self, kept: Sequence[int]) -> list[Message]:
        history, shown, shift = self.history, self._shown, self._shift
        if shift < 0:
            return [
                m for m in (shown[0], *(shown[i + shift] for i in kept if i > self.first)) if m.role == "user"
            ]
        lead = next((i for i in range(min(shift + 1, len(shown))) if shown[i] is history[0]), 0)
        # Where an outer extension has rewritten a message, say to redact it, its version counts.
        found = [shown[i + shift] if shown[i + shift] is history[i] else shown[i + lead] for i in kept]
        return [*shown[:lead], *(message for message in found if message.role == "user")]


def shortened(messages: Sequence[Message], size: int) -> list[Message]:
    def shorten(result: ToolResult) -> ToolResult:
        if size_of_text(result.content) <= size:
            return result
        return replace(result, content=clip(result.content, size - len(_NOTICE)) + _NOTICE)

    def build(message: Message) -> Message:
        return replace(message, parts=tuple(map(shorten, message.results)))

    return [m.cached(("compaction.short", size), build) if m.role == "tool" else m for m in messages]
