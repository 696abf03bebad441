"""Approves what the user allowed in advance. Shows the rest, whole, and asks about it."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase

from rich.cells import chop_cells
from rich.text import Text

from surefoot.cli import terminal
from surefoot.cli.inputs import Keyboard
from surefoot.cli.options import AgentOptions
from surefoot.core.errors import require
from surefoot.core.messages import ToolCall
from surefoot.core.result import Always, ApprovalRequest, Decision
from surefoot.harness import Approval, prefixes
from surefoot.harness.workspace.commands import RUN_COMMAND


def allowed_in_advance(options: AgentOptions) -> Approval:
    """A rule of one word names tools. Any rule also names a command, which may end in ` *`."""
    rules = [_words_of(rule) for rule in options.allow or ()]
    if options.yes:
        rules.append([prefixes.ANY])
    tools = [words[0] for words in rules if len(words) == 1]
    require(
        options.sandbox
        or "sandbox" in options.given
        or not any(fnmatchcase(RUN_COMMAND, name) for name in tools),
        f"{'--yes' if options.yes else 'A rule for all of run_command'} would let any command run with your "
        "rights. Add --sandbox, or --no-sandbox if this machine is a sandbox already.",
    )

    def is_allowed(call: ToolCall) -> bool:
        if any(fnmatchcase(call.name, name) for name in tools):
            return True
        return call.name == RUN_COMMAND and prefixes.covers(rules, call.arguments.get("command"))

    return Approval(approve=[is_allowed])


def _words_of(rule: str) -> list[str]:
    words, *others = prefixes.parse(rule) or [[]]
    require(
        words and not others and prefixes.ANY not in words[:-1],
        f"The rule {rule!r} is neither a tool nor one plain command. Write it as edit_file, 'make test' or "
        "'pytest *', with a * only at its end.",
    )
    return words


def show_request(request: ApprovalRequest) -> int:
    """Print it on stderr, and return how many rows that took. A margin marks each row as the model's."""
    title = terminal.one_line(terminal.visible(f"{request.call.name} needs approval. {request.reason}"))
    body = request.preview or json.dumps(request.call.arguments, indent=2, ensure_ascii=False)
    lines = terminal.visible(body).removesuffix("\n").split("\n")
    if not sys.stderr.isatty():
        print(title, *(f"| {line}" for line in lines), sep="\n", file=sys.stderr)
        return len(lines) + 1
    console, rows = terminal.console(), [Text.assemble(("╭ ", "yellow"), (title, "bold yellow"))]
    is_diff = body.startswith("--- ") and request.call.name != RUN_COMMAND
    for number, line in enumerate(lines):
        style = terminal.diff_style(number, line) if is_diff else ""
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
    return "arguments" if request.call.name == RUN_COMMAND else "tool"


def _ask(request: ApprovalRequest, keyboard: Keyboard) -> Decision:
    rows, scope = show_request(request), _scope(request)
    if rows >= terminal.console().height - 1:
        terminal.note(
            f"│ ↑ That is {rows:,} rows, more than the screen shows. Scroll up to read it.", "yellow"
        )
    choices = {"y": "yes, once", "a": "", "p": "", "n": "no"}
    if scope:
        choices["a"] = f"always {'this command' if scope == 'arguments' else request.call.name}"
    if scope == "arguments" and (words := prefixes.suggestion(request.call.arguments.get("command"))):
        choices["p"] = f"always {terminal.visible(shlex.join(words[:-1]))} *"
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
        if word == "p" and choices["p"] and not rest:
            return request.approve(always="prefix")
        if word in ("n", "no"):
            return request.deny(rest.strip() or keyboard.ask(Text("  Tell the model why, or press Enter › ")))
