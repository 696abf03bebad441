"""Draws a turn as it happens, with the model's Markdown rendered.

A terminal cannot take back what has scrolled away. So a reply that may yet be retracted stays in a live
area no taller than the screen, which shows its end, and is printed whole once it stands.
"""

from __future__ import annotations

import re
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.cells import chop_cells
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.spinner import Spinner
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from surefoot.cli import terminal
from surefoot.cli.assistant.progress import CommandOutput, describe
from surefoot.cli.chat.editor import Typing
from surefoot.core import events
from surefoot.core.result import Result
from surefoot.core.streaming import Event, RunStream
from surefoot.harness import TodoItem

_TODO_ROWS = 8
_OUTPUT_ROWS = 4
_LIVE_OUTPUT_ROWS = 10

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


def _render(text: str, console: Console) -> list[Text]:
    """The rows of the text, each no wider than the console. Nothing reaches it as a code, or is hidden."""
    rows = [
        Text.assemble(*((segment.text, segment.style or "") for segment in line))
        for line in console.render_lines(_renderable(terminal.inert(text)), pad=False)
    ]
    for row in rows:
        row.rstrip()
    return rows[next((index for index, row in enumerate(rows) if row), len(rows)) :]


def _renderable(text: str) -> RenderableType:
    tokens = _PARSER.parse(text) if len(text) <= _MAX_LENGTH else []
    if not tokens or max(token.level for token in tokens) > _MAX_NESTING:
        return Text(text, overflow="fold")
    for token in _walk(tokens):
        token.content = terminal.inert(token.content)  # Again, as entities and addresses have been decoded.
        if token.type == "softbreak":
            token.type = "hardbreak"
    page = _Markdown("", code_theme="ansi_dark", hyperlinks=False)
    page.parsed = tokens
    return page


def _walk(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from _walk(token.children or [])


class _Draft:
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


def todo_rows(lines: Iterable[str]) -> list[Text]:
    """From the list as the todo tool writes it."""
    return [
        Text(f"  ✓ {line[4:]}", "dim green")
        if line.startswith("[x] ")
        else Text(f"  ○ {line[4:]}" if line.startswith("[ ] ") else f"  {line}")
        for line in map(terminal.one_line, lines)
    ]


def _command_lines(content: str) -> list[tuple[str, str]]:
    """How it ended, and the end of its output, which is where programs sum up."""
    *output, ending = [row for row in content.split("\n") if row.strip()] or [""]
    cut = ["…"] if len(output) > _OUTPUT_ROWS else []
    rows = [f"  {terminal.inert(row.rstrip().expandtabs(4))}" for row in (*cut, *output[-_OUTPUT_ROWS:])]
    title = f"← run_command: {terminal.one_line(ending.strip('[]'))}"
    return [(title, "dim" if ending == "[Exit code 0]" else "yellow"), *((row, "dim") for row in rows)]


class TurnView:
    """One turn, across its pauses for approval."""

    def __init__(self, todos: Iterable[TodoItem], typing: Typing) -> None:
        self._typing = typing
        self._output = CommandOutput()
        self._printed: deque[str] = deque(maxlen=_LIVE_OUTPUT_ROWS)
        self._output_rows: list[str] = []
        self._console = terminal.console()
        self._lock = threading.Lock()  # The live area is drawn from a thread of its own.
        self._draft = _Draft()
        self._drawn: tuple[object, list[Text]] = None, []
        self._todos = todo_rows(str(item) for item in todos if not item.done)
        self._has_new_todos = False
        self.shown: set[str] = set()  # The calls that the user has just read in full, to decide on them.
        self._activity, self._since = "", 0.0
        self._spinner = Spinner("dots", style="cyan")
        self.is_spaced = False  # Whether the last row printed is blank.

    async def watch(self, stream: RunStream) -> Result:
        self._activity, self._since = "working", time.monotonic()
        live = Live(console=self._console, get_renderable=self._frame, transient=True, refresh_per_second=10)
        try:
            with live:
                async with stream:
                    async for event in stream:
                        self._apply(event)
        finally:
            self._keep_todos()
            self._settle()
        return stream.result

    def space(self) -> None:
        """Leave one blank row."""
        if not self.is_spaced:
            self._console.print()

    def echo(self, line: str, remark: str) -> None:
        """Keep on the screen a line that was sent during the turn."""
        self._print(
            Text.assemble(("› ", "bold cyan"), (terminal.inert(line), "bold"), (f"  ({remark})", "dim"))
        )

    def _keep_todos(self) -> None:
        """The live list goes away with the live area, so one that has changed is printed for good."""
        if self._has_new_todos and self._todos:
            self.space()
            self._console.print(Text("\n").join([*self._todos, Text()]))
            self.is_spaced = True
        self._has_new_todos = False

    def _follow_output(self, event: Event) -> None:
        self._printed += self._output.take(event)
        if isinstance(event, events.ToolFinished | events.StepStarted):
            self._printed.clear()
        self._output_rows = [*self._printed, *self._output.unfinished][-_LIVE_OUTPUT_ROWS:]

    def _apply(self, event: Event) -> None:
        self._follow_output(event)
        match event:
            case events.TextDelta(text):
                with self._lock:
                    self._draft.add(text)
                self._activity = "writing"
            case events.Retraction(length):
                with self._lock:
                    self._draft.retract(length)
            case events.ReasoningDelta():
                self._activity = "thinking"
            case events.CallDelta(name):
                self._activity = f"preparing {name}"
            case events.StepStarted():
                self._settle()
                self._activity = "waiting for the model"
            case events.ToolStarted(call) | events.ToolFinished(call):
                self._settle()
                self._activity = f"running {call.name}"
        for text, style in self._lines(event):
            shown = Text(text, style)
            shown.truncate(self._console.width, overflow="ellipsis")
            self._print(shown)

    def _lines(self, event: Event) -> list[tuple[str, str]]:
        match event:
            case events.ToolStarted(call) if call.name == "todo" or call.id in self.shown:
                return []
            case events.ToolFinished(call, result) if call.name == "run_command" and not result.error:
                return _command_lines(result.content)
            case events.ToolFinished(call, result) if call.name == "todo" and not result.error:
                self._todos, self._has_new_todos = todo_rows(result.content.splitlines()), True
                return []
        line = describe(event)
        return [(terminal.one_line(line[0]), line[1])] if line else []

    def _print(self, text: Text) -> None:
        self._console.print(text)
        self.is_spaced = False

    def _settle(self) -> None:
        with self._lock:
            text, self._draft = self._draft.text, _Draft()
        if rows := _render(text, self._console) if text.strip() else []:
            self.space()
            self._console.print(Text("\n").join([*rows, Text()]))
            self.is_spaced = True

    def _frame(self) -> RenderableType:
        width, height = self._console.size
        with self._lock:
            end = self._draft.end(lines=2 * height, length=width * height)
        if self._drawn[0] != (end, width):
            self._drawn = (end, width), _render(end, self._console)
        seconds = time.monotonic() - self._since
        self._spinner.text = Text(
            terminal.one_line(f"{self._activity} · {seconds:.0f} s · Ctrl-C stops"), "dim"
        )
        status = self._spinner.render(time.monotonic())
        assert isinstance(status, Text)
        gap = [] if self.is_spaced else [Text()]
        reply = [*self._drawn[1], Text()] if self._drawn[1] else []
        output = [Text(row, "dim") for row in self._output_rows]
        parts = (*output, *gap, *reply, *self._todo_panel(), status, *self._typed_row(width))
        rows = [row.copy() for row in parts][-max(height - 2, 1) :]
        for row in rows:
            row.truncate(width, overflow="ellipsis")
        return Group(*rows)

    def _typed_row(self, width: int) -> list[Text]:
        if not (typed := self._typing.text):
            return []
        row = terminal.inert(typed[-width:].replace("\n", " ").expandtabs(1))
        end = chop_cells(row[::-1], max(width - 3, 2))[0][::-1]
        return [Text.assemble(("› ", "bold cyan"), (end, "bold"), (" ", "reverse"))]

    def _todo_panel(self) -> list[Text]:
        rows = self._todos
        if len(rows) <= _TODO_ROWS:
            return rows
        first_open = next((index for index, row in enumerate(rows) if row.plain.startswith("  ○")), 0)
        shown = rows[max(0, first_open - 1) :][: _TODO_ROWS - 1]
        return [*shown, Text(f"  … and {len(rows) - len(shown)} more", "dim")]
