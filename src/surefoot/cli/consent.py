"""What the user has agreed to, such as a project's file as it then was. It is kept outside the project."""

from __future__ import annotations

import hashlib
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from surefoot.cli import terminal
from surefoot.cli.storage import data_folder
from surefoot.core.errors import require
from surefoot.harness.workspace.atomic import write_atomically


class Consent:
    """To one `subject`, such as a path, with this `content`."""

    def __init__(self, kind: str, subject: str | Path, content: bytes = b"") -> None:
        self._record = data_folder() / f"{kind}-consent" / hashlib.sha256(os.fsencode(subject)).hexdigest()
        self._digest = hashlib.sha256(content).hexdigest().encode()
        self._subject = str(subject)

    @property
    def is_given(self) -> bool:
        try:
            return self._record.read_bytes() == self._digest
        except OSError:
            return False

    def give(self) -> None:
        for folder in (self._record.parent.parent, self._record.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self._record, self._digest, private=True)

    def ask(self, wish: str, details: Callable[[], Sequence[str]], question: str, *, otherwise: str) -> bool:
        """Ask, unless the user has agreed before. Without a terminal, it raises with `otherwise`."""
        if self.is_given:
            return True
        require(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty(), otherwise)
        has_changed = "has changed, and " if os.path.exists(self._record) else ""
        lines = [f"{shown(self._subject)} {has_changed}asks for {wish}:", *details()]
        print(terminal.inert("\n".join(lines)), file=sys.stderr)
        _drop_typed_ahead()
        print(f"{question}, now and until the file changes? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            return False
        try:
            self.give()
        except OSError as error:
            terminal.note(f"Your answer holds for this run only: {error}. Set SUREFOOT_DATA_DIR.", "yellow")
        return True


def _drop_typed_ahead() -> None:
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def shown(text: str) -> str:
    """Whole and on one line. Line breaks, invisible characters and padding could hide a part of it."""
    if text.isprintable() and "    " not in text:
        return shlex.quote(text)
    return ascii(text).replace("    ", r"\x20" * 4)
