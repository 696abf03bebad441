"""Certain repairs to a call's name and arguments."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from surefoot.control.markup.cursor import Broken, Cursor
from surefoot.control.markup.values import expect_end, read_value
from surefoot.core.errors import SurefootError

_LABEL = re.compile(r"[A-Za-z_]{0,20}")
_SURPLUS = re.compile(r"[\s}]*")
_NAMESPACE = re.compile(r"^(?:functions?|tools?|default_api)[./:]")
_SUFFIX = re.compile(r"(?::[0-9]{1,9}|\.call|\(\))$")
_ENCODINGS = 3


class ArgumentsError(SurefootError, ValueError):
    """Arguments cannot be read with certainty. `cut_off` says that the text stops before its end."""

    def __init__(self, message: str, *, cut_off: bool = False) -> None:
        super().__init__(message)
        self.cut_off = cut_off


def repair_arguments(raw: str) -> dict[str, Any]:
    """Read a call's arguments, making only the repairs that have a single reading."""
    try:
        return as_arguments(raw)
    except Broken as error:
        raise ArgumentsError(error.detail, cut_off=error.kind == "cut_off") from None


def as_arguments(value: Any) -> dict[str, Any]:
    """Arguments from an object, from nothing, or from text that encodes either."""
    for _ in range(_ENCODINGS):
        if not isinstance(value, str):
            break
        value = _decode(value) if value.strip() else None
    if value is None or value == []:
        return {}
    if not isinstance(value, dict):
        raise Broken("syntax", 'The arguments must be a JSON object, such as {"key": "value"}.')
    return value


def open_fence(cur: Cursor) -> bool:
    """Step into a fence around a value, if there is one."""
    fenced = bool(cur.take_spaced("```"))
    if fenced:
        cur.run(_LABEL)
    cur.run()
    return fenced


def close_fence(cur: Cursor) -> bool:
    """Step out of a fence. The end of the text closes it too."""
    if cur.take_spaced("```"):
        return True
    ahead = cur.fork()
    ahead.run()
    ahead.take("``", "`")
    if ahead.char():
        return False
    cur.pos = ahead.pos
    return True


def _decode(text: str) -> Any:
    cur = Cursor(text)
    fenced = open_fence(cur)
    value = read_value(cur)
    cur.run(_SURPLUS)
    if fenced:
        close_fence(cur)
    expect_end(cur)
    return value


def resolve_name(name: str, offered: Collection[str]) -> str | None:
    """The offered tool that `name` certainly means: never one that it merely resembles."""
    if name in offered:
        return name
    name = name.partition("<|")[0].strip()
    return next((form for form in (name, _SUFFIX.sub("", name), plain_name(name)) if form in offered), None)


def plain_name(name: str) -> str:
    """A name without what formats put around it, as in `functions.search:0`."""
    return _NAMESPACE.sub("", _SUFFIX.sub("", name))
