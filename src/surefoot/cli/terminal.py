"""Writes to the terminal. Text from a model or a tool stays text: no escape codes, no rich markup."""

from __future__ import annotations

import logging
import re
import sys
from functools import cache
from typing import TYPE_CHECKING

from surefoot.core.batch import TOOL_LOGGER

if TYPE_CHECKING:
    from rich.console import Console

# Control characters other than tab and line feed, and the overrides that reorder what is shown.
_UNSAFE = re.compile("\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e]")
_NOT_PLAIN = re.compile("[^\t\n -~]")
# Fillers and variation selectors, which count as printable.
_BLANK = re.compile("[\u034f\u115f\u1160\u2800\u3164\uffa0\ufe00-\ufe0e\U000e0100-\U000e01ef]")
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", "\\": "dim"}
# The library's messages name its Python arguments.
_FLAGS = {
    ", or pass api_key=": "",
    " or api_key.": ".",
    "metadata:, or name it in Skills(extra_fields=...)": "the field metadata",
    "aise max_steps": "aise --max-steps",
    "Timeout(total=...)": "--timeout",
    "Timeout(first_event=...)": "--first-event-timeout",
    "Timeout(idle=...)": "--idle-timeout",
    "a base_url": "a URL",
    "the base_url": "the URL",
    "give the base URL": "give the --base-url",
    "takes no base URL": "takes no --base-url",
    "Resume it without decisions": "Resume it without --approve or --deny",
}


def inert(text: str) -> str:
    """The text with each control character spelled out, as in \\x1b."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def visible(text: str) -> str:
    """Stricter than `inert`, for what a person approves: characters that take no room are spelled out too."""
    return _NOT_PLAIN.sub(lambda match: _spelled(match[0]), text)


def _spelled(char: str) -> str:
    return char if char.isprintable() and not _BLANK.match(char) else ascii(char)[1:-1]


def one_line(text: str, width: int | None = None) -> str:
    line = inert(" ".join(text[: width and width * 8].split()))
    return line if width is None or len(line) <= width else line[: width - 1] + "…"


def diff_style(number: int, line: str) -> str:
    """For a line of a unified diff, whose first two lines name the file."""
    return "bold" if number < 2 else _DIFF_STYLES.get(line[:1], "")


@cache
def console() -> Console:
    """For progress, on stderr."""
    from rich.console import Console
    from rich.theme import Theme

    theme = Theme({"markdown.code": "cyan"})  # Without the black ground, which blots a light terminal.
    return Console(stderr=True, theme=theme, markup=False, emoji=False, highlight=False, soft_wrap=True)


def note(text: str, style: str | None = None) -> None:
    if sys.stderr.isatty():
        console().print(one_line(text), style=style)
    else:
        print(one_line(text), file=sys.stderr, flush=True)


def with_flags(message: str) -> str:
    for argument, flag in _FLAGS.items():
        message = message.replace(argument, flag)
    return message


def error(text: str) -> None:
    note(f"Error: {with_flags(text)}", "red")


class LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.name != TOOL_LOGGER:  # The commands show a tool's failure where it happens.
            note(with_flags(record.getMessage()), "yellow")
