"""Shows a run's calls, its commands' output and its interventions on stderr as they happen."""

from __future__ import annotations

import re
import sys

from rich.status import Status
from rich.text import Text

from surefoot.cli import terminal
from surefoot.core.batch import show_call
from surefoot.core.events import (
    Intervention,
    StepStarted,
    SubagentEvent,
    ToolFinished,
    ToolOutput,
    ToolStarted,
)
from surefoot.core.result import Result
from surefoot.core.streaming import Event, RunStream

_WIDTH = 160
_MAX_LINE = 2000
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


class CommandOutput:
    """Puts together the lines that running commands print, as text that a terminal cannot act on."""

    def __init__(self) -> None:
        self._unfinished: dict[tuple[str, ...], str] = {}

    def take(self, event: Event, path: tuple[str, ...] = ()) -> list[str]:
        """The lines that this event completes."""
        match event:
            case SubagentEvent(_, inner, call_id):
                return self.take(inner, (*path, call_id))
            case ToolOutput(call, text):
                key = (*path, call.id)
                *lines, rest = (self._unfinished.get(key, "") + text).split("\n")
                self._unfinished[key] = rest[-_MAX_LINE:]
                return [_output_row(line) for line in lines]
            case ToolFinished(call) if last := self._unfinished.pop((*path, call.id), ""):
                return [_output_row(last)]
        return []

    @property
    def unfinished(self) -> list[str]:
        return [_output_row(line) for line in self._unfinished.values() if line]


def _output_row(line: str) -> str:
    latest = line.rstrip().rpartition("\r")[2]  # A progress bar draws over its own line.
    return "  │ " + terminal.inert(_COLOUR.sub("", latest[:_MAX_LINE]).expandtabs(4))


def describe(event: Event) -> tuple[str, str] | None:
    """The line for an event, and its style."""
    match event:
        case ToolStarted(call):
            return f"→ {show_call(call, _WIDTH)}", "cyan"
        case ToolFinished(call, result) if result.error:
            return f"✗ {call.name}: {terminal.one_line(result.content, _WIDTH)}", "red"
        case ToolFinished(call, result):
            return f"← {call.name}: {_gist(result.content)}", "dim"
        case SubagentEvent(path, inner) if line := describe(inner):
            return f"  {terminal.one_line('/'.join(path))} {line[0]}", line[1]
        case Intervention(kind, detail):
            return f"! {kind}: {terminal.one_line(detail, _WIDTH)}".rstrip(": "), "yellow"
    return None


def _gist(content: str) -> str:
    lines = content.strip().split("\n")
    first = terminal.one_line(lines[0], 80)
    if len(lines) > 1:
        return f"{first} … {len(lines):,} lines"
    return first or "(nothing)"


def _print_output(text: str) -> None:
    """Not as a note, which would lose the indentation."""
    if sys.stderr.isatty():
        terminal.console().print(text, style="dim")
    else:
        print(text, file=sys.stderr, flush=True)


async def watch(stream: RunStream) -> Result:
    spinner: Status | None = None
    retries: list[tuple[str, str]] = []
    output = CommandOutput()
    try:
        async with stream:
            async for event in stream:
                # Not before the first step, as a model's download draws its own progress bars.
                if isinstance(event, StepStarted) and sys.stderr.isatty():
                    spinner = spinner or terminal.console().status("")
                    spinner.update(f"step {event.number}")
                    spinner.start()
                if rows := output.take(event):
                    _print_output("\n".join(rows))
                line = describe(event)
                if line and isinstance(event, Intervention) and event.kind == "retry":
                    # If they all fail, the error says the same in one line.
                    retries.append(line)
                    if spinner:
                        spinner.update(Text(line[0]))
                    continue
                for text, style in retries:
                    terminal.note(text, style)
                retries.clear()
                if line:
                    terminal.note(*line)
    finally:
        if spinner:
            spinner.stop()
    return stream.result
