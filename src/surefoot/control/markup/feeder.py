"""Buffers chunks for a scanner, so that waiting for more text costs linear time."""

from __future__ import annotations

import re
from collections.abc import Callable

from surefoot.control.markup.cursor import Cursor, More
from surefoot.control.markup.output import Output

_ALWAYS_RETRY = 256
_AFTER_A_CLOSER = re.compile(r"(?:(?:calls?|CALL|[|｜]|function|execute)>|```|\}[}\]])\s*[^\s<}\],]")
_UNSAFE_TO_GUESS = re.compile(r"[<◁~]|\[(?:[A-Z/]|\Z)")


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
