"""The text that is kept, and the events that bring a reader of the stream up to date with it."""

from __future__ import annotations

from io import StringIO
from typing import TypeAlias

from surefoot.control.markup.markers import fragment
from surefoot.core.events import ReasoningDelta, Retraction, TextDelta

Delta: TypeAlias = TextDelta | ReasoningDelta | Retraction

_MOST_HELD = 256
_MOST_FRAGMENTS = 4


class Output:
    def __init__(self) -> None:
        self._text = StringIO(newline="")
        self.size = 0
        self.reasoning: list[str] = []
        self._events: list[Delta] = []
        self._sent = 0  # beyond `size` while a guess is on show
        self._sound = 0  # how much of what was sent still stands

    def write(self, text: str) -> None:
        self.size += self._text.write(text)

    def since(self, start: int) -> str:
        self._text.seek(max(start, 0))
        return self._text.read()

    def tail(self, length: int) -> str:
        return self.since(self.size - length)

    def cut(self, size: int) -> None:
        """Keep only the first `size` characters, and disown any guess."""
        self.size = self._text.seek(self._text.truncate(size))
        self._sound = min(self._sound, size)

    def think(self, text: str) -> None:
        if text:
            self._send(self._settled())
            self.reasoning.append(text)
            self._events.append(ReasoningDelta(text))

    def pass_through(self, text: str) -> bool:
        """Write text that the caller sends itself. False, with nothing done, if others must go first."""
        if self._sent != self.size:
            return False
        self._sent = self._sound = self.size = self.size + self._text.write(text)
        return True

    @property
    def guessed(self) -> int:
        return max(self._sound - self.size, 0)

    def guess(self, text: str) -> None:
        """Show text that has not been judged yet. It will be written as it is, or cut."""
        if text:
            self._send(self.size)
            self._events.append(TextDelta(text))
            self._sent = self._sound = self._sent + len(text)

    def drain(self, *, joinable: bool = False) -> list[Delta]:
        """`joinable` says that a removal may come next, and take the last few characters with it."""
        self._send(self._settled() if joinable else self.size)
        events, self._events = self._events, []
        return events

    def _settled(self) -> int:
        if self._sound >= self.size:
            return self.size
        tail = rest = self.tail(_MOST_HELD)
        for _ in range(_MOST_FRAGMENTS):
            if not (end := fragment(rest)):
                break
            rest = rest[: -len(end)]
        unindented = rest.rstrip(" \t")
        if not unindented or unindented.endswith("\n"):
            rest = unindented
        return self.size - len(tail) + len(rest)

    def _send(self, end: int) -> None:
        if self._sound < self._sent:
            self._events.append(Retraction(self._sent - self._sound))
            self._sent = self._sound
        if self._sent < end:
            self._events.append(TextDelta(self.since(self._sent)[: end - self._sent]))
            self._sent = self._sound = end
