"""Renders a model's Markdown. Nothing in it reaches the terminal as a code, and nothing is hidden."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from surefoot.cli.terminal import inert

_MAX_LENGTH = 100_000
_MAX_NESTING = 12  # Deeper, there is no room left on a line, and at 20 the parser drops text.
_FENCE = re.compile(r"^ {0,3}(`{3,}|~{3,})(.*)\n", re.MULTILINE)
# With HTML, images and references on, rich would leave out `List<T>`, addresses and definitions.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_PARSER.disable(["image", "reference"])


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        yield Syntax(code, self.lexer_name, theme=self.theme, word_wrap=True, padding=(0, 0, 0, 2))


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }


def render(text: str, console: Console) -> list[Text]:
    """The rows of the text, each no wider than the console."""
    rows = [
        Text.assemble(*((segment.text, segment.style or "") for segment in line))
        for line in console.render_lines(_renderable(inert(text)), pad=False)
    ]
    for row in rows:
        row.rstrip()
    return rows[next((index for index, row in enumerate(rows) if row), len(rows)) :]


def _renderable(text: str) -> RenderableType:
    tokens = _PARSER.parse(text) if len(text) <= _MAX_LENGTH else []
    if not tokens or max(token.level for token in tokens) > _MAX_NESTING:
        return Text(text, overflow="fold")
    for token in _walk(tokens):
        token.content = inert(token.content)  # Again, as entities and addresses have been decoded.
        if token.type == "softbreak":
            token.type = "hardbreak"
    page = _Markdown("", code_theme="ansi_dark", hyperlinks=False)
    page.parsed = tokens
    return page


def _walk(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from _walk(token.children or [])


class Draft:
    """A reply as it streams. Its end can be had at a cost that does not grow with its length."""

    def __init__(self) -> None:
        self._passed: list[str] = []  # What has left the window.
        self._window = ""
        self._fence = ""  # The line that opened the code block in which the window begins.

    def add(self, text: str) -> None:
        self._window += text

    def retract(self, length: int) -> None:
        if length > len(self._window):
            self._passed, self._window, self._fence = [], self.text, ""
        self._window = self._window[: max(0, len(self._window) - length)]

    @property
    def text(self) -> str:
        return "".join([*self._passed, self._window])

    def end(self, *, lines: int, length: int) -> str:
        """At most so many lines and characters, as Markdown that stands on its own."""
        window = self._window
        kept = "\n".join(window[-length:].split("\n")[-lines:])
        if gone := window[: len(window) - len(kept)]:
            for match in _FENCE.finditer(gone):
                if not self._fence:
                    self._fence = "" if "`" in match[2] else match[1] + match[2][:40] + "\n"
                elif not match[2].strip() and match[1].startswith(re.split("[^`~]", self._fence)[0]):
                    self._fence = ""
            self._passed.append(gone)
            self._window = kept
        return self._fence + kept
