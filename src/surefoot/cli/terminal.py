"""Writes to the terminal. Text from a model or a tool stays text: no escape codes, no rich markup."""

from __future__ import annotations

import logging
import re
import sys
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

# Control characters other than tab and line feed, and the overrides that reorder what is shown.
_UNSAFE = re.compile("\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e]")


def inert(text: str) -> str:
    """The text with each control character spelled out, as in \\x1b."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, width: int | None = None) -> str:
    line = inert(" ".join(text[: width and width * 8].split()))
    return line if width is None or len(line) <= width else line[: width - 1] + "…"


@cache
def console() -> Console:
    """For progress, on stderr."""
    from rich.console import Console

    return Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def note(text: str, style: str | None = None) -> None:
    if sys.stderr.isatty():
        console().print(one_line(text), style=style)
    else:
        print(one_line(text), file=sys.stderr, flush=True)


def error(text: str) -> None:
    note(f"Error: {text}", "red")


class LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage(), "yellow")
