"""Asks the person at the terminal, even when stdin is a pipe."""

from __future__ import annotations

import codecs
import os
import select
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from rich.text import Text

from surefoot.cli import terminal

_QUIET_SECONDS = 0.2


class Keyboard:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")  # A read may end in a character.

    def typed(self) -> str:
        """The keys that have come while it is `muted`. It does not wait for any."""
        if sys.platform == "win32":
            import msvcrt

            keys = ""
            while msvcrt.kbhit():
                keys += msvcrt.getwch()
            return keys
        data = b""
        with suppress(OSError):  # The terminal may be gone.
            while select.select([self._descriptor], [], [], 0)[0]:
                if not (more := os.read(self._descriptor, 65536)):
                    break
                data += more
        return self._decoder.decode(data)

    def ask(self, question: Text, *, strip: bool = True) -> str:
        """One line. Raises `EOFError` at Ctrl-D."""
        line = b""
        try:
            terminal.console().print(question, end="")
            line = os.read(self._descriptor, 4096)
        finally:
            if not line.endswith(b"\n"):
                terminal.console().print()
        if not line.endswith(b"\n"):
            raise EOFError
        text = line.decode(errors="replace")
        return text.strip() if strip else text

    def drop_typed_ahead(self) -> None:
        """Discard keys until none has come for a moment: they were not meant for the next question."""
        if sys.platform == "win32":
            import msvcrt

            while msvcrt.kbhit():
                msvcrt.getwch()
            return
        with self.muted():
            while select.select([self._descriptor], [], [], _QUIET_SECONDS)[0]:
                if not os.read(self._descriptor, 65536):
                    break

    @contextmanager
    def muted(self) -> Iterator[None]:
        """Keys are kept but not echoed, so that they do not break up what is being drawn."""
        if sys.platform == "win32":
            yield
            return
        import termios
        import tty

        before = termios.tcgetattr(self._descriptor)
        try:
            tty.setcbreak(self._descriptor, termios.TCSANOW)
            yield
        finally:
            with suppress(termios.error):  # The terminal may be gone.
                termios.tcsetattr(self._descriptor, termios.TCSANOW, before)


@contextmanager
def open_keyboard() -> Iterator[Keyboard | None]:
    """`None` if nobody could see a question, or answer it."""
    with ExitStack() as stack:
        descriptor = None
        if sys.stderr.isatty() and sys.stdin and sys.stdin.isatty():
            descriptor = sys.stdin.fileno()
        elif sys.stderr.isatty():
            with suppress(OSError):
                descriptor = stack.enter_context(open("/dev/tty", "rb", buffering=0)).fileno()
        yield None if descriptor is None or _is_in_background(descriptor) else Keyboard(descriptor)


def _is_in_background(descriptor: int) -> bool:
    with suppress(OSError, AttributeError):
        return os.tcgetpgrp(descriptor) != os.getpgrp()
    return False
