"""Reads one value as models write it: JSON, Python literals or Gemma's notation.

Only what has a single reading is accepted. Nothing is evaluated, and nothing is completed.
"""

from __future__ import annotations

import json
import math
import re
from typing import Any

from surefoot.control.markup.cursor import Broken, Cursor

MAX_DEPTH = 64

_WORD = re.compile(r"[\w.+$-]*")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,999})(\.[0-9]+)?([eE][+-]?[0-9]+)?")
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


def read_value(cur: Cursor, *, python: bool = False, depth: int = 0) -> Any:
    """`python` says that double-quoted strings have Python's escapes rather than JSON's."""
    cur.run()
    first = cur.char()
    if first in _CLOSERS:
        return _container(cur, python, depth + 1)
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


def read_whole(text: str) -> Any:
    """Read text that is one value and nothing else."""
    cur = Cursor(text)
    value = read_value(cur)
    expect_end(cur)
    return value


def expect_end(cur: Cursor) -> None:
    cur.run()
    if cur.char():
        cur.ended = False
        raise cur.broken("the end of the value")


def read_object(cur: Cursor, *, or_before: tuple[str, ...] = ()) -> dict[str, Any]:
    """Read a call's outer object, whose last brace a closing tag may stand in for."""
    found: dict[str, Any] = _container(cur, False, 1, or_before)
    return found


def _container(cur: Cursor, python: bool, depth: int, or_before: tuple[str, ...] = ()) -> Any:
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
        elif or_before and isinstance(value, dict) and cur.peek(*or_before):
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
        text = _unescape(body, _PYTHON_ESCAPES) if python or len(quote) == 3 else _unescape_json(body)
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
        return _unescape(body, _JSON_ESCAPES)
    return _ESCAPE.sub(lambda match: _QUOTE_ESCAPES.get(match[1], match[0]), body)


def _unescape(body: str, table: dict[str, str]) -> str:
    def replace(match: re.Match[str]) -> str:
        escape = match[1]
        if escape[0] in "01234567":
            return chr(int(escape, 8))
        return chr(int(escape[1:], 16)) if len(escape) > 1 else table.get(escape, match[0])

    return _ESCAPE.sub(replace, body)
