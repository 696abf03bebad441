"""The slash commands."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rich.text import Text

from surefoot.cli import terminal
from surefoot.cli.chat.state import Chat
from surefoot.cli.chat.view import todo_rows
from surefoot.cli.credentials import provider_of
from surefoot.cli.sessions.timeline import counted, tokens
from surefoot.core.errors import require
from surefoot.core.inspection import summarize
from surefoot.core.messages import new_id
from surefoot.core.money import cost_of, dollars
from surefoot.core.threads import run_blocking
from surefoot.harness import Modes
from surefoot.harness.workspace.changes import last_changes, undo

_KEYS = {
    "Enter": "Send. Alt-Enter adds a line, and pasted lines stay together",
    "Typing in a turn": "Enter sends it to the model, which sees it at its next step",
    "↑ ↓ Ctrl-R": "Earlier messages",
    "Ctrl-C": "Stop the turn, and keep the conversation",
    "Ctrl-D": "Leave",
}
_NO_CHANGES = "There are no file edits to {}. What commands change is not recorded."


@dataclass(frozen=True, slots=True)
class _Command:
    action: Callable[..., None]
    summary: str
    arguments: str = ""


def _mode(chat: Chat, name: str = "") -> None:
    if name:
        chat.set_mode(name)
    terminal.note(f"The mode is {chat.mode()}.")


def _model(chat: Chat, name: str = "", base_url: str | None = None) -> None:
    if name:
        # The server carries over within a provider only, as another one speaks another API.
        if base_url is None and provider_of(name) == provider_of(chat.options.model):
            base_url = chat.options.base_url
        chat.change_model(name, base_url)
    terminal.note(f"The model is {chat.options.model}. {chat.assistant.limits}")


def _todos(chat: Chat) -> None:
    for row in todo_rows(map(str, chat.todos())) or [Text("There are no todos.")]:
        terminal.console().print(row)


def _usage(chat: Chat) -> None:
    log = chat.log()
    whole = summarize(log.entries)
    for label, steps, usage, cost in (
        ("Last turn", log.turn.steps, log.turn.usage, cost_of(log.turn.charges)),
        ("Conversation", whole.steps, whole.usage, whole.cost),
    ):
        cached = f", {usage.cached_tokens:,} cached" if usage.cached_tokens else ""
        price = "" if cost is None else f", {dollars(cost)}"
        terminal.note(f"{label}: {counted(steps, 'step')}, {tokens(usage)}{cached}{price}")


def _rules(chat: Chat, verb: str = "", number: str = "") -> None:
    harness = chat.assistant.harness
    rules = dict(enumerate(run_blocking(lambda: harness.rules(chat, chat.session)), 1))
    if not verb:
        for line in [f"{key}. Always: {rule}" for key, rule in rules.items()] or ["There are no rules."]:
            terminal.note(terminal.visible(line))
        return
    chosen = [rule for key, rule in rules.items() if number in (str(key), "all")]
    require(verb == "drop" and chosen, "Write /rules drop all, or /rules drop N with a number from /rules.")
    for rule in chosen:
        run_blocking(partial(harness.revoke, chat, chat.session, rule))
        terminal.note(f"Dropped: {rule}")


def _diff(chat: Chat) -> None:
    root = chat.assistant.harness.working_directory
    files = run_blocking(lambda: last_changes(chat, chat.session, root))
    if not files:
        terminal.note(_NO_CHANGES.format("show"))
    for file in files:
        lines = terminal.visible(file.diff()).expandtabs(4).splitlines()
        rows = [Text(line, terminal.diff_style(number, line)) for number, line in enumerate(lines)]
        terminal.console().print(Text("\n").join(rows))


def _undo(chat: Chat) -> None:
    root = chat.assistant.harness.working_directory
    outcomes = run_blocking(lambda: undo(chat, chat.session, root))
    if not outcomes:
        terminal.note(_NO_CHANGES.format("take back"))
    for file, problem in outcomes:
        if problem:
            terminal.note(
                f"Left {file.name} alone: {problem}. /diff shows what the model did to it.", "yellow"
            )
        else:
            terminal.note(f"{'Removed' if file.is_new else 'Restored'} {file.name}.")


def _compact(chat: Chat) -> None:
    before, after = chat.compact()
    if after == before:
        terminal.note("A summary would be no shorter, so the conversation stays as it is.")
    else:
        terminal.note(f"Compacted {before:,} bytes of messages to {after:,}. The stored log stays whole.")


def _resume(chat: Chat) -> None:
    require(chat.log().turn.ending is None, "There is no unfinished turn to resume.")
    chat.turn(None)


def _new(chat: Chat) -> None:
    mode, chat.session = chat.mode(), new_id("session")
    if mode != chat.mode():
        chat.set_mode(mode)
    terminal.note("This is a new conversation.")


def _help(chat: Chat) -> None:
    rows = {f"{name} {command.arguments}": command.summary for name, command in _COMMANDS.items()} | _KEYS
    for label, meaning in rows.items():
        terminal.console().print(Text.assemble((f"  {label:<21}", "cyan"), meaning))


def _exit(chat: Chat) -> None:
    raise EOFError


_COMMANDS = {
    "/mode": _Command(_mode, "Show or set the mode: execute, or plan", "[NAME]"),
    "/model": _Command(_model, "Show or change the model", "[NAME] [URL]"),
    "/todos": _Command(_todos, "Show the todo list"),
    "/usage": _Command(_usage, "Show steps, tokens and cost"),
    "/rules": _Command(_rules, "Show or drop standing approvals", "[drop N]"),
    "/diff": _Command(_diff, "Show the last turn's file edits"),
    "/undo": _Command(_undo, "Take back the last turn's file edits"),
    "/compact": _Command(_compact, "Replace what the model remembers with a summary"),
    "/resume": _Command(_resume, "Go on with a turn that stopped or failed"),
    "/new": _Command(_new, "Start a new conversation"),
    "/help": _Command(_help, "Show commands and keys"),
    "/exit": _Command(_exit, "Leave"),
}
_ALIASES = {"/": "/help", "/quit": "/exit", "/clear": "/new", "/todo": "/todos"}
COMPLETIONS = {name: command.summary for name, command in _COMMANDS.items()} | dict.fromkeys(
    [*(f"/mode {name}" for name in Modes().names), "/rules drop all"], ""
)


def run_command(chat: Chat, line: str) -> None:
    name, *words = line.split()
    name = _ALIASES.get(name, name)
    require(
        name in _COMMANDS, f"There is no command {name}. See /help, or begin with a space to send it as text."
    )
    command = _COMMANDS[name]
    require(len(words) <= len(command.arguments.split()), f"Write it like this: {name} {command.arguments}")
    command.action(chat, *words)
    if command.action is not _resume:  # A turn leaves its own space.
        terminal.console().print()
