"""The two ends of a scan: the chunks that wait to be read, and the text and events that come out."""

from __future__ import annotations

import re
from collections.abc import Callable
from io import StringIO
from typing import TypeAlias

from surefoot.control.markup.values import Cursor, More
from surefoot.core.events import ReasoningDelta, Retraction, TextDelta

Delta: TypeAlias = TextDelta | ReasoningDelta | Retraction

_MOST_HELD = 256
_ALWAYS_RETRY = 256
_AFTER_A_CLOSER = re.compile(r"(?:(?:calls?|CALL|[|｜]|function|execute)>|```|\}[}\]])\s*[^\s<}\],]")
_UNSAFE_TO_GUESS = re.compile(r"[<◁~]|\[(?:[A-Z/]|\Z)")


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
        """`joinable` says that a removal may come next, and take the line's indentation with it."""
        self._send(self._settled() if joinable else self.size)
        events, self._events = self._events, []
        return events

    def _settled(self) -> int:
        if self._sound >= self.size:
            return self.size
        tail = self.tail(_MOST_HELD)
        unindented = tail.rstrip(" \t")
        return self.size - (len(tail) - len(unindented) if unindented[-1:] in ("", "\n") else 0)

    def _send(self, end: int) -> None:
        if self._sound < self._sent:
            self._events.append(Retraction(self._sent - self._sound))
            self._sent = self._sound
        if self._sent < end:
            self._events.append(TextDelta(self.since(self._sent)[: end - self._sent]))
            self._sent = self._sound = end


class Feeder:
    """Runs `step` until it needs more text.

    A step changes nothing before it has read all that it needs, so it can simply be run again.
    """

    step: Callable[[Cursor], None]

    def __init__(self, *, guess: bool) -> None:
        self.out = Output()
        self.offset = -1  # of the buffer in the whole text
        self.may_guess = False  # set by a step that waits on what will probably be shown
        self.waiting = 0
        self._guess = guess
        self._guessing = False
        self._last = "\n"  # the buffer begins with the character before the unread text
        self._chunks: list[str] = []
        self._tried = 0
        self._credit = 0
        self._recent = ""

    def push(self, chunk: str, *, final: bool = False) -> None:
        self._chunks.append(chunk)
        self.waiting += len(chunk)
        if final or self._is_worth_trying(chunk):
            self._run(final)
        elif self._guessing:
            self._show(chunk)

    def skip(self, chunk: str) -> None:
        """Account for a chunk that needed no scanning."""
        self.offset += len(chunk)
        self._last = chunk[-1]

    def _is_worth_trying(self, chunk: str) -> bool:
        # A long call is read again when it has doubled, or seems to have closed. Credit bounds the
        # second kind of reading to twice the length of the stream.
        self._credit += 2 * len(chunk)
        recent, self._recent = self._recent + chunk, (self._recent + chunk)[-24:]
        if self._tried < _ALWAYS_RETRY or self.waiting >= 2 * self._tried:
            return True
        if self._credit >= self.waiting and _AFTER_A_CLOSER.search(recent):
            self._recent = ""
            self._credit -= self.waiting
            return True
        return False

    def _run(self, final: bool) -> None:
        text = self._last + "".join(self._chunks)
        cur = Cursor(text, 1, final=final)
        start = 1
        try:
            while start < len(text):
                cur.ended = self.may_guess = False
                self.step(cur)
                start = cur.pos
        except More:
            pass
        rest = text[start:]
        self.offset += start - 1
        self._last, self._chunks = text[start - 1], [rest] if rest else []
        self.waiting = self._tried = len(rest)
        self._guessing = self._guess and self.may_guess
        if self._guessing:
            self._show(rest, self.out.guessed)

    def _show(self, text: str, start: int = 0) -> None:
        match = _UNSAFE_TO_GUESS.search(text)
        self.out.guess(text[start : match.start() if match else None])
        self._guessing = match is None
