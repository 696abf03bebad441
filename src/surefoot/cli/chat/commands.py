"""The slash commands."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rich.text import Text

from surefoot.cli import terminal
from surefoot.cli.chat.state import Chat
from surefoot.cli.chat.view import todo_rows
from surefoot.cli.credentials import provider_of
from surefoot.cli.timeline import counted, tokens
from surefoot.core.errors import require
from surefoot.core.inspection import summarize
from surefoot.core.messages import new_id
from surefoot.core.money import cost_of, dollars
from surefoot.core.threads import run_blocking
from surefoot.harness import Modes

_KEYS = {
    "Enter": "Send. Alt-Enter adds a line, and pasted lines stay together",
    "↑ ↓ Ctrl-R": "Earlier messages",
    "Ctrl-C": "Stop the turn, and keep the conversation",
    "Ctrl-D": "Leave",
}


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
    "/resume": _Command(_resume, "Go on with a turn that stopped or failed"),
    "/new": _Command(_new, "Start a new conversation"),
    "/help": _Command(_help, "Show commands and keys"),
    "/exit": _Command(_exit, "Leave"),
}
_ALIASES = {"/": "/help", "/quit": "/exit", "/clear": "/new", "/todo": "/todos"}
COMPLETIONS = {name: command.summary for name, command in _COMMANDS.items()} | dict.fromkeys(
    [*(f"/mode {name}" for name in Modes().names), "/rules drop all"], ""
)


def is_command(line: str) -> bool:
    """A path such as /etc/hosts begins a message, and so does pasted text of several lines."""
    return bool(re.fullmatch(r"/[a-z]*( .*)?", line))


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
