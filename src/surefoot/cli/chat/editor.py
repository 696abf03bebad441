"""Where the user types: the line between turns, and the one under a turn that is running."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import SimpleLexer
from prompt_toolkit.styles import Style

from surefoot.cli import terminal
from surefoot.cli.options import data_folder

_STYLE = Style.from_dict(
    {
        "prompt": "bold ansicyan",
        "typed": "bold",
        "bottom-toolbar": "noreverse ansibrightblack",
        "completion-menu": "bg:default ansicyan",
        "completion-menu.meta.completion": "bg:default ansibrightblack",
    }
)
# One key: a terminal's sequence, as for an arrow, or Alt with a key, or a character.
_KEY = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1bO.|\x1b[\r\n]|\r\n|.", re.DOTALL)


def is_command(line: str) -> bool:
    """A path such as /etc/hosts begins a message, and so does pasted text of several lines."""
    return bool(re.fullmatch(r"/[a-z]*( .*)?", line))


def as_message(line: str) -> str:
    """A space lets a message begin like a command."""
    return line.removeprefix(" ") if line.startswith(" /") else line


class Typing:
    """What is typed during a turn. The line editor cannot share the screen with the turn's live area."""

    def __init__(self) -> None:
        self.text = ""

    def add(self, keys: str) -> str:
        """Gives what Enter has sent, if anything. Lines that come at once were pasted, and stay together."""
        sent: list[str] = []
        for key in _KEY.findall(keys):
            if key in ("\r", "\n", "\r\n"):
                sent.append(self.take())
            elif key in ("\x1b\r", "\x1b\n"):
                self.text += "\n"
            elif key in ("\x7f", "\b"):
                self.text = self.text[:-1]
            elif key == "\x15":  # Ctrl-U
                self.text = ""
            elif key == "\x17":  # Ctrl-W
                kept = self.text.rstrip().rpartition(" ")[0]
                self.text = f"{kept} " if kept else ""
            elif key == "\t" or key[0] >= " ":
                self.text += key
        return "\n".join(sent).rstrip()

    def take(self) -> str:
        text, self.text = self.text, ""
        return text


class Editor:
    """`completions` maps each whole line that can be completed to its description."""

    def __init__(self, completions: Mapping[str, str]) -> None:
        self._session: PromptSession[str] = PromptSession(
            [("class:prompt", "› ")],
            multiline=True,
            prompt_continuation="  ",
            key_bindings=_keys(),
            history=_history(),
            completer=_Commands(completions),
            reserve_space_for_menu=4,
            lexer=SimpleLexer("class:typed"),
            style=_STYLE,
        )

    def read(self, status: str, begun: str = "") -> str:
        """Raises `EOFError` at Ctrl-D. Ctrl-C discards what was typed, and what was `begun` before."""
        while True:
            try:
                text = self._session.prompt(bottom_toolbar=terminal.one_line(status), default=begun)
            except KeyboardInterrupt:
                begun = ""
                if not self._session.default_buffer.text:
                    terminal.note("Ctrl-D or /exit leaves the chat.", "dim")
            else:
                return _valid(text).rstrip()


def _valid(text: str) -> str:
    """Bytes that are not UTF-8 arrive as lone surrogates."""
    return text.encode(errors="replace").decode()


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)  # In a search, Enter takes the match.
    def send(event: KeyPressEvent) -> None:
        event.current_buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return keys


class _Commands(Completer):
    def __init__(self, lines: Mapping[str, str]) -> None:
        self._lines = lines

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if typed.startswith("/"):
            for line, description in self._lines.items():
                if line.startswith(typed) and (" " in line) == (" " in typed):
                    yield Completion(line, -len(typed), display_meta=description)


class _PrivateHistory(FileHistory):
    def create(self) -> None:
        os.close(os.open(self.filename, os.O_RDWR | os.O_CREAT, 0o600))

    def store_string(self, string: str) -> None:
        with suppress(OSError):  # A full disk must not cost the user their message.
            self.create()
            super().store_string(_valid(string))


def _history() -> History:
    history = _PrivateHistory(data_folder() / "chat-history")
    try:
        data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        history.create()
    except OSError as error:
        terminal.note(f"What you type is not kept for next time: {error}. Set SUREFOOT_DATA_DIR.", "yellow")
        return InMemoryHistory()
    return history
