"""Shows what waits for approval, whole, and asks about it."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence

from rich.cells import chop_cells
from rich.text import Text

from surefoot.cli import terminal
from surefoot.cli.keyboard import Keyboard
from surefoot.core.result import Always, ApprovalRequest, Decision

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", "\\": "dim"}


def show_request(request: ApprovalRequest) -> int:
    """Print it on stderr, and return how many rows that took. A margin marks each row as the model's."""
    title = terminal.one_line(terminal.visible(f"{request.call.name} needs approval. {request.reason}"))
    body = request.preview or json.dumps(request.call.arguments, indent=2, ensure_ascii=False)
    lines = terminal.visible(body).removesuffix("\n").split("\n")
    if not sys.stderr.isatty():
        print(title, *(f"| {line}" for line in lines), sep="\n", file=sys.stderr)
        return len(lines) + 1
    console, rows = terminal.console(), [Text.assemble(("╭ ", "yellow"), (title, "bold yellow"))]
    is_diff = body.startswith("--- ") and request.call.name != "run_command"
    for number, line in enumerate(lines):
        style = "" if not is_diff else "bold" if number < 2 else _DIFF_STYLES.get(line[:1], "")
        for index, piece in enumerate(chop_cells(line.expandtabs(4), max(console.width - 2, 2)) or [""]):
            rows.append(Text.assemble(("┆ " if index else "│ ", "yellow"), (piece, style)))
    for row in rows:
        console.print(row)
    return len(rows)


def decide(requests: Sequence[ApprovalRequest], keyboard: Keyboard) -> list[Decision]:
    """Ask about each. Raises `EOFError` if the user leaves them open."""
    decisions: list[Decision] = []
    allowed: set[object] = set()
    for request in requests:
        tool = request.path, request.call.name
        is_covered = tool in allowed and _scope(request)
        decisions.append(request.approve() if is_covered else _ask(request, keyboard))
        if decisions[-1].always == "tool":
            allowed.add(tool)
    return decisions


def _scope(request: ApprovalRequest) -> Always | None:
    """What "always" would cover. No rule answers a gate that gives its own reason."""
    if not request._is_routine:
        return None
    return "arguments" if request.call.name == "run_command" else "tool"


def _ask(request: ApprovalRequest, keyboard: Keyboard) -> Decision:
    rows, scope = show_request(request), _scope(request)
    if rows >= terminal.console().height - 1:
        terminal.note(
            f"│ ↑ That is {rows:,} rows, more than the screen shows. Scroll up to read it.", "yellow"
        )
    choices = {"y": "yes, once", "a": "", "n": "no"}
    if scope:
        choices["a"] = f"always {'this command' if scope == 'arguments' else request.call.name}"
    question = Text("╰ ", "yellow")
    for key, meaning in choices.items():
        if meaning:
            question.append(f"[{key}]", "bold").append(f" {meaning}  ", "default")
    question.append("› ", "bold")
    while True:
        keyboard.drop_typed_ahead()
        word, _, rest = keyboard.ask(question).partition(" ")
        word = word.lower().rstrip(",:")
        if word in ("y", "yes") and not rest:
            return request.approve()
        if word in ("a", "always") and scope and not rest:
            return request.approve(always=scope)
        if word in ("n", "no"):
            return request.deny(rest.strip() or keyboard.ask(Text("  Tell the model why, or press Enter › ")))
