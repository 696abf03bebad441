"""What a command reads: text that is piped in, and keys from the terminal even when stdin is a pipe."""

from __future__ import annotations

import codecs
import os
import select
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from rich.text import Text

from surefoot.cli import terminal
from surefoot.core.errors import ConfigurationError, require
from surefoot.harness.workspace.decoding import BinaryFileError, as_text

_MAX_PIPED = 10 * 2**20
_QUIET_SECONDS = 0.2


def piped_text(*, is_needed: bool) -> str:
    """Unless input is needed, only a pipe or a file counts: a job runner's socket may never close."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    mode = os.fstat(sys.stdin.fileno()).st_mode
    if not (is_needed or stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
        return ""
    hint = threading.Timer(
        3, terminal.note, ["Waiting for piped input to end. Add </dev/null if there is none."]
    )
    hint.start()
    try:
        data = sys.stdin.buffer.read(_MAX_PIPED + 1)
    finally:
        hint.cancel()
    require(
        len(data) <= _MAX_PIPED,
        f"The piped input is over {_MAX_PIPED >> 20} MB. Save it here, and name the file in the task.",
    )
    try:
        return as_text(data)
    except BinaryFileError:
        raise ConfigurationError("The piped input is binary. Convert it to text first.") from None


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
