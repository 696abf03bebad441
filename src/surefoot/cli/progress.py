"""Shows a run's calls and interventions on stderr as they happen."""

from __future__ import annotations

import sys

from rich.status import Status
from rich.text import Text

from surefoot.cli import terminal
from surefoot.core.batch import show_call
from surefoot.core.events import Intervention, StepStarted, SubagentEvent, ToolFinished, ToolStarted
from surefoot.core.result import Result
from surefoot.core.streaming import Event, RunStream

_WIDTH = 160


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
    first, _, rest = content.strip().partition("\n")
    more = f" … {rest.count(chr(10)) + 2:,} lines" if rest else ""
    return terminal.one_line(first, 80) + more or "(nothing)"


async def watch(stream: RunStream) -> Result:
    spinner: Status | None = None
    retries: list[tuple[str, str]] = []
    try:
        async with stream:
            async for event in stream:
                # Not before the first step, as a model's download draws its own progress bars.
                if isinstance(event, StepStarted) and sys.stderr.isatty():
                    spinner = spinner or terminal.console().status("")
                    spinner.update(f"step {event.number}")
                    spinner.start()
                line = describe(event)
                if line and isinstance(event, Intervention) and event.kind == "retry":
                    # If they all fail, the error says the same in one line.
                    retries.append(line)
                    if spinner:
                        spinner.update(Text(line[0]))
                    continue
                for text, style in [*retries, *([line] if line else [])]:
                    terminal.note(text, style)
                retries.clear()
    finally:
        if spinner:
            spinner.stop()
    return stream.result
