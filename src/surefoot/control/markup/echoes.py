"""Finds the calls that are written in a tool result, in any format, quoted or not."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from surefoot.control.markup.bare import read_action
from surefoot.control.markup.bodies import Context, Draft, drafts_from, python_calls, starts_call
from surefoot.control.markup.cursor import Broken, Cursor
from surefoot.control.markup.defuse import restore
from surefoot.control.markup.headers import read_harmony
from surefoot.control.markup.markers import LINE_LEADS, MARKERS, START, Role, read_marker
from surefoot.control.markup.sections import Section, families_of, read_harmony_call, read_section
from surefoot.control.markup.values import read_value

_SITES = re.compile(rf"{START}|\[(?=\s*[\w.]+\()|\{{(?=\s*[\"'])|Action:|```tool_c|to=functions\.")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[\"'\\/nrt])")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_ENCODINGS = 3
_READS_PER_CHARACTER = 8


class Tangled(Exception):
    """The result has too much broken markup to search in linear time."""


def calls_in(result: str, context: Context) -> Iterator[Draft]:
    text = restore(result)
    for _ in range(_ENCODINGS):
        yield from _search(text, context)
        # A result that is JSON holds its markup escaped.
        text, escapes = _ESCAPE.subn(_unescape, text)
        if not escapes:
            break


def _unescape(match: re.Match[str]) -> str:
    escape = match[1]
    return chr(int(escape[1:], 16)) if len(escape) > 1 else _ESCAPES.get(escape, escape)


def _search(text: str, context: Context) -> Iterator[Draft]:
    allowance = _READS_PER_CHARACTER * len(text) + 100_000
    # Every site is tried, even inside another call, so that broken markup cannot hide a good one.
    for site in _SITES.finditer(text):
        cur = Cursor(text, site.start())
        with suppress(Broken):
            yield from _read(cur, context)
        allowance -= cur.pos - site.start()
        if allowance < 0:
            raise Tangled


def _read(cur: Cursor, context: Context) -> list[Draft]:
    section: Section | None = None
    if cur.char() == "{":
        return drafts_from(read_value(cur), strict=True) if starts_call(cur) else []
    marker = MARKERS.get(cur.peek(*LINE_LEADS)) or read_marker(cur.fork())
    if marker is None:
        if not cur.take("Action:"):
            return python_calls(cur, context) or []
        section = read_action(cur, context)
    elif marker.role is Role.CALL:
        section = read_section(cur, families_of(marker.tag, frozenset()), context)
    elif marker.role is Role.HARMONY and (header := read_harmony(cur)) and header.recipient:
        section = read_harmony_call(cur, header.recipient, context)
    return [item for item in section.items if isinstance(item, Draft)] if section else []
