"""A position in text that may still be arriving.

Every reader looks at text through a Cursor, which raises `More` rather than let a decision rest on where
a chunk happened to end. That is why streamed text equals whole text.
"""

from __future__ import annotations

import re
from typing import Literal, TypeAlias

ProblemKind: TypeAlias = Literal["unknown_tool", "cut_off", "syntax", "too_deep", "in_reasoning"]

SPACE = re.compile(r"[ \t\r\n]*")
BLANKS = re.compile(r"[ \t]*")
CUT_OFF = "The call was cut off before its end."


class More(Exception):
    """The decision depends on text that has not arrived."""


class Broken(Exception):
    """The text began as a call or a value and did not go on as one."""

    def __init__(self, kind: ProblemKind, detail: str) -> None:
        self.kind = kind
        self.detail = detail


class Cursor:
    __slots__ = ("ended", "final", "pos", "text")

    def __init__(self, text: str, pos: int = 0, *, final: bool = True) -> None:
        self.text = text
        self.pos = pos
        self.final = final
        self.ended = False  # a reader wanted to look past the end of the whole text

    def fork(self, pos: int | None = None) -> Cursor:
        """A cursor for looking ahead."""
        return Cursor(self.text, self.pos if pos is None else pos, final=self.final)

    def starve(self) -> None:
        if not self.final:
            raise More
        self.ended = True

    def char(self) -> str:
        """The next character, or "" at the end."""
        if self.pos < len(self.text):
            return self.text[self.pos]
        self.starve()
        return ""

    def peek(self, *options: str) -> str:
        """The first of the options that comes next, or ""."""
        text, pos = self.text, self.pos
        left = len(text) - pos
        for option in options:
            if text.startswith(option, pos):
                return option
            if left < len(option) and option.startswith(text[pos:]):
                self.starve()
        return ""

    def take(self, *options: str) -> str:
        found = self.peek(*options)
        self.pos += len(found)
        return found

    def take_spaced(self, *options: str) -> str:
        """Take an option with the white space before it, or else take nothing."""
        start = self.pos
        self.run(SPACE)
        found = self.take(*options)
        if not found:
            self.pos = start
        return found

    def run(self, pattern: re.Pattern[str] = SPACE) -> str:
        """Take a run. The pattern must also match each beginning of what it matches, the empty one too."""
        match = pattern.match(self.text, self.pos)
        assert match is not None
        if match.end() == len(self.text):
            self.starve()
        self.pos = match.end()
        return match[0]

    def until(self, closer: str) -> str:
        """Take the text up to the closer, and the closer."""
        end = self.text.find(closer, self.pos)
        if end < 0:
            raise self.cut_off()
        found, self.pos = self.text[self.pos : end], end + len(closer)
        return found

    def expect(self, option: str) -> None:
        if not self.take_spaced(option):
            raise self.broken(option)

    def cut_off(self) -> Broken:
        self.starve()
        self.pos = len(self.text)
        return Broken("cut_off", CUT_OFF)

    def broken(self, expected: str) -> Broken:
        self.run(SPACE)
        if self.ended:
            return self.cut_off()
        return Broken("syntax", f"Expected {expected} but found {self.text[self.pos : self.pos + 20]!r}.")
