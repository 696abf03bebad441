"""Runs the real `surefoot` command in a pseudo-terminal, and reads the screen as a person would."""

import os
import time
from functools import cached_property

import pexpect
import pyte

from tests.support.command import SUREFOOT

ENTER, CTRL_C, CTRL_D, UP, LEFT = "\r", "\x03", "\x04", "\x1b[A", "\x1b[D"
PATIENCE = 60


class _Screen(pyte.HistoryScreen):
    def write_process_input(self, data):
        self.answer(data)  # The line editor asks where the cursor is.

    __getattribute__ = object.__getattribute__  # The wrapper is for paging, and is slow.


class Terminal:
    """`raw` holds all that the command wrote, and `text` what can be seen, scrollback included."""

    def __init__(self, *arguments, cwd, env=None, rows=30, columns=100, program=SUREFOOT):
        inherited = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "NO_COLOR")}
        self.process = pexpect.spawn(
            program[0],
            [*program[1:], *arguments],
            cwd=cwd,
            env=inherited | {"TERM": "xterm-256color", "PYTHONUTF8": "1"} | (env or {}),
            dimensions=(rows, columns),
            encoding="utf-8",
            codec_errors="surrogateescape",
        )
        self.process.delaybeforesend = None
        self.process.ptyproc.delayafterclose = 0.01
        self.screen = _Screen(columns, rows, history=100_000)
        self.screen.answer = self.send
        self._stream, self.raw = pyte.Stream(self.screen), ""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.close(force=True)
        assert "Traceback" not in self.raw, self.text

    @property
    def rows(self):
        rows = [*self.screen.history.top, *(self.screen.buffer[y] for y in range(self.screen.lines))]
        return [[row[x] for x in range(self.screen.columns)] for row in rows]

    @cached_property
    def text(self):
        return "\n".join("".join(cell.data for cell in row).rstrip() for row in self.rows).rstrip()

    @property
    def line(self):
        """What is left of the cursor."""
        cursor = self.screen.cursor
        return "".join(self.screen.buffer[cursor.y][x].data for x in range(cursor.x))

    def cell(self, text):
        """The first cell of the last place that shows `text`, with its colour and weight."""
        for row in reversed(self.rows):
            if (at := "".join(cell.data or " " for cell in row).find(text)) >= 0:
                return row[at]
        raise AssertionError(f"{text!r} is not on the screen:\n{self.text}")

    def send(self, keys):
        self.process.send(keys)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            is_open = self._read()
            assert condition() or (is_open and time.monotonic() < deadline), f"Waited in vain:\n{self.text}"

    def see(self, text, times=1):
        self.until(lambda: self.text.count(text) >= times)

    def ready(self):
        """Wait for the chat's empty prompt."""
        self.until(lambda: self.line == "› " and not self.screen.cursor.hidden and self._is_editing())

    def type(self, keys):
        """Send a line from the chat's prompt, and wait until it has been taken."""
        self.ready()
        before = self._prompts_ended()
        self.send(keys + ENTER)
        self.until(lambda: self._prompts_ended() > before)

    def say(self, keys):
        """Send a line, wait for the next prompt, and return what was shown in between."""
        self.ready()
        top = len(self.screen.history.top) + self.screen.cursor.y
        self.type(keys)
        self.ready()
        end = len(self.screen.history.top) + self.screen.cursor.y
        return "\n".join(self.text.split("\n")[top + 1 : end]).strip("\n")

    def answer(self, question, keys):
        """Wait until the cursor stands behind a question, and answer it."""
        self.until(lambda: question in self.line and self.line.endswith(("› ", "] ")))
        before = len(self.raw)
        self.send(keys + ENTER)
        self.until(lambda: "\n" in self.raw[before:])

    def wait(self):
        """The exit code."""
        self.until(lambda: self.process.flag_eof)
        return self.process.wait()

    def leave(self):
        self.ready()
        self.send(CTRL_D)
        return self.wait()

    def _is_editing(self):
        return self.raw.rfind("\x1b[?2004h") > self.raw.rfind("\x1b[?2004l")  # Bracketed paste is on.

    def _prompts_ended(self):
        return self.raw.count("\x1b[?2004l")

    def _read(self):
        try:
            data = self.process.read_nonblocking(1 << 16, timeout=0.05)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.raw += data
        self._stream.feed(data)
        vars(self).pop("text", None)
        return True
