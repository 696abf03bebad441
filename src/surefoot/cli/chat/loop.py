"""A chat from its greeting to its farewell."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from rich.text import Text

from surefoot.cli import terminal
from surefoot.cli.assistant.resuming import (
    find_conversation,
    require_same_folder,
    resume_command,
    working_directory,
)
from surefoot.cli.assistant.settings import with_settings
from surefoot.cli.chat.commands import COMPLETIONS, run_command
from surefoot.cli.chat.editor import Editor, as_message, is_command
from surefoot.cli.chat.state import Chat
from surefoot.cli.inputs import open_keyboard
from surefoot.cli.options import AgentOptions, default_store
from surefoot.cli.sessions.timeline import counted
from surefoot.core.conversation import Conversation
from surefoot.core.errors import ConfigurationError, ModelError, SurefootError
from surefoot.core.store import MemoryStore
from surefoot.core.threads import run_blocking

_RECAP_MESSAGES = 4


def converse(options: AgentOptions) -> None:
    store = default_store(options.store)
    log = run_blocking(lambda: find_conversation(options, store))
    require_same_folder(log)
    options = with_settings(options, log.entries)
    with open_keyboard() as keyboard:
        if keyboard is None:
            raise ConfigurationError("The chat needs the terminal. Run it in the foreground.")
        with closing(Chat(store, log.session, keyboard, options.base_url)) as chat:
            chat.configure(options)
            _greet(chat, log)
            run_blocking(lambda: chat.assistant.enter(log, options.mode))
            if log.turn.step and log.turn.approvals.keys() - log.turn.decisions.keys():
                with _surviving():
                    chat.turn(None)
            with suppress(EOFError):
                _take_turns(chat)
    if not isinstance(store, MemoryStore) and run_blocking(lambda: store.read(chat.session)):
        terminal.console().print(
            f"To resume: {resume_command('chat', chat.options, chat.session)}", style="dim"
        )


def _take_turns(chat: Chat) -> None:
    editor = Editor(COMPLETIONS)
    while True:
        status = ""
        with _surviving():
            status = _status(chat)
        with _surviving():
            if chat.waiting_commands:
                line = chat.waiting_commands.popleft()
            else:
                line = editor.read(status, chat.typing.take())
            if is_command(line):
                run_command(chat, line)
            elif line:
                chat.turn(as_message(line))


@contextmanager
def _surviving() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        terminal.note("Stopped.", "yellow")
    except SurefootError as error:
        terminal.error(str(error))
        if isinstance(error, ModelError):
            terminal.note("/resume tries again, and /model changes the model.", "dim")
        terminal.console().print()


def _status(chat: Chat) -> str:
    todos = chat.todos()
    progress = f"todos {sum(item.done for item in todos)}/{len(todos)}" if todos else ""
    return " · ".join(filter(None, (chat.options.model, f"{chat.mode()} mode", progress, "/help")))


def _greet(chat: Chat, log: Conversation) -> None:
    console = terminal.console()
    place = terminal.one_line(f"{chat.options.model} · {working_directory().name or '/'}")
    console.print(Text.assemble(("Surefoot", "bold cyan"), f" · {place}", (" · /help lists commands", "dim")))
    if chat.assistant.limits:
        terminal.note(chat.assistant.limits, "dim")
    said = [
        message
        for message in log.messages
        if message.text.strip()
        and (message.role == "assistant" or (message.role == "user" and not message.origin))
    ]
    if said:
        turns = counted(sum(message.role == "user" for message in said), "turn")
        terminal.note(f"Resuming {log.session}, after {turns}:", "dim")
        for message in said[-_RECAP_MESSAGES:]:
            mark = "›" if message.role == "user" else " "
            console.print(
                f"{mark} {terminal.one_line(message.text, max(console.width - 3, 20))}", style="dim"
            )
        if log.turn.ending is None and not log.turn.approvals.keys() - log.turn.decisions.keys():
            terminal.note("The last turn did not finish. /resume goes on with it.", "yellow")
    console.print()
