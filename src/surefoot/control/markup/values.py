"""A cursor over text that may still be arriving, and the values that it reads: JSON, Python's and Gemma's.

The cursor raises `More` rather than let a decision rest on where a chunk happened to end. That is why
streamed text equals whole text. A value is accepted only if it has a single reading: nothing is evaluated,
and nothing is completed.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

ProblemKind: TypeAlias = Literal["unknown_tool", "cut_off", "syntax", "too_deep", "in_reasoning"]

SPACE = re.compile(r"[ \t\r\n]*")
BLANKS = re.compile(r"[ \t]*")
CUT_OFF = "The call was cut off before its end."
MAX_DEPTH = 64

_WORD = re.compile(r"[\w.+$-]*")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,999}|(?=\.[0-9]))(\.[0-9]*)?([eE][+-]?[0-9]+)?")
_CONSTANTS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_GEMMA_QUOTES = ("<escape>", '<|"|>')
_STRING_BODIES = {
    '"': re.compile(r'(?:[^"\\]++|\\.)*+', re.S),
    "'": re.compile(r"(?:[^'\\]++|\\.)*+", re.S),
    '"""': re.compile(r'(?:[^"\\]++|\\.|"(?!""))*+', re.S),
    "'''": re.compile(r"(?:[^'\\]++|\\.|'(?!''))*+", re.S),
}
_ESCAPE = re.compile(
    r"\\(u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[0-7]{1,3}|.)", re.S
)
_QUOTE_ESCAPES = {'"': '"', "'": "'"}
_COMMON_ESCAPES = {**_QUOTE_ESCAPES, "\\": "\\", "n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_PYTHON_ESCAPES = {**_COMMON_ESCAPES, "a": "\a", "v": "\v", "\n": ""}
_JSON_ESCAPES = {**_COMMON_ESCAPES, "/": "/"}
_STRICT = json.JSONDecoder(strict=False)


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

    def ahead(self) -> Cursor:
        """A cursor for looking ahead, past any white space."""
        ahead = self.fork()
        ahead.run()
        return ahead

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

    def is_at_end(self) -> bool:
        """Whether only white space is left."""
        return not self.ahead().char()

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


def read_value(cur: Cursor, *, python: bool = False, depth: int = 0) -> Any:
    """`python` says that double-quoted strings have Python's escapes rather than JSON's."""
    cur.run()
    first = cur.char()
    if first in _CLOSERS:
        return read_container(cur, python=python, depth=depth + 1)
    if first in ('"', "'"):
        return _string(cur, python=python or first == "'")
    if first == "<" and (quote := cur.take(*_GEMMA_QUOTES)):
        return cur.until(quote)
    start = cur.pos
    word = cur.run(_WORD)
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    if word == "r" and cur.peek('"', "'"):
        return _string(cur, python=True, raw=True)
    number = read_number(word)
    if number is None:
        if cur.ended and (read_number(word + "0") is not None or any(c.startswith(word) for c in _CONSTANTS)):
            raise cur.cut_off()
        cur.pos, cur.ended = start, cur.ended and not word
        raise cur.broken("a value")
    return number


def read_number(word: str) -> int | float | None:
    match = _NUMBER.fullmatch(word)
    if match is None:
        return None
    if match.lastindex is None:
        return int(word)
    return float(word) if math.isfinite(float(word)) else None


def read_whole(text: str, read: Callable[[Cursor], Any] = read_value) -> Any:
    """Read text that is one value and nothing else."""
    cur = Cursor(text)
    value = read(cur)
    if not cur.is_at_end():
        cur.ended = False
        raise cur.broken("the end of the value")
    return value


def read_container(cur: Cursor, *, python: bool = False, depth: int = 1, ends: tuple[str, ...] = ()) -> Any:
    """A tag in `ends` may stand in for the last brace of a call."""
    if depth > MAX_DEPTH:
        raise Broken("too_deep", f"Values are nested more than {MAX_DEPTH} levels deep.")
    closer = _CLOSERS[cur.text[cur.pos]]
    cur.pos += 1
    found: Any = {} if closer == "}" else []
    cur.run()
    while not cur.take(closer):
        if closer == "}":
            key = _key(cur, python)
            value = found[key] = read_value(cur, python=python, depth=depth)
        else:
            value = read_value(cur, python=python, depth=depth)
            found.append(value)
        cur.run()
        if cur.take(","):
            cur.run()
        elif closer == ")" and len(found) == 1 and cur.take(")"):
            return value  # brackets without a comma make no tuple
        elif ends and isinstance(value, dict) and cur.peek(*ends):
            break
        elif not cur.peek(closer):
            raise cur.broken(f"',' or '{closer}'")
    return found


def _key(cur: Cursor, python: bool) -> str:
    key = read_value(cur, python=python) if cur.char() in ('"', "'", "<") else cur.run(_WORD) or None
    if key is None:
        raise cur.broken("a key")
    cur.expect(":")
    return str(key)


def _string(cur: Cursor, *, python: bool, raw: bool = False) -> str:
    mark = cur.text[cur.pos]
    quote = cur.take(mark * 3, mark)
    body = cur.run(_STRING_BODIES[quote])
    if not cur.take(quote):
        raise cur.cut_off()
    if raw or "\\" not in body:
        return body
    try:
        text = unescape(body, _PYTHON_ESCAPES) if python or len(quote) == 3 else _unescape_json(body)
        return text.encode("utf-16", "surrogatepass").decode("utf-16")  # joins pairs, refuses halves
    except UnicodeError:
        raise Broken("syntax", "A string holds half of a \\u surrogate pair.") from None


def _unescape_json(body: str) -> str:
    try:
        return str(_STRICT.decode(f'"{body}"'))
    except ValueError:
        escapes = set(_ESCAPE.findall(body)) - _QUOTE_ESCAPES.keys()
    valid = {escape for escape in escapes if escape in _JSON_ESCAPES or len(escape) == 5}
    if valid and valid != escapes:
        # In "C:\new\dir" there is no telling whether \n is a line end.
        wrong = min(escapes - valid)
        raise Broken("syntax", f"A string holds the invalid escape \\{wrong}. Write a backslash as \\\\.")
    if valid:
        return unescape(body)
    return _ESCAPE.sub(lambda match: _QUOTE_ESCAPES.get(match[1], match[0]), body)


def unescape(body: str, table: dict[str, str] = _JSON_ESCAPES) -> str:
    def replace(match: re.Match[str]) -> str:
        escape = match[1]
        if escape[0] in "01234567":
            return chr(int(escape, 8))
        return chr(int(escape[1:], 16)) if len(escape) > 1 else table.get(escape, match[0])

    return _ESCAPE.sub(replace, body)
