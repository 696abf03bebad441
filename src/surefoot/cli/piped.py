"""Reads what is piped into a command."""

from __future__ import annotations

import os
import stat
import sys
import threading

from surefoot.cli import terminal
from surefoot.core.errors import ConfigurationError, require
from surefoot.harness.workspace.decoding import BinaryFileError, as_text

MAX_BYTES = 10 * 2**20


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
        data = sys.stdin.buffer.read(MAX_BYTES + 1)
    finally:
        hint.cancel()
    require(
        len(data) <= MAX_BYTES,
        f"The piped input is over {MAX_BYTES >> 20} MB. Save it here, and name the file in the task.",
    )
    try:
        return as_text(data)
    except BinaryFileError:
        raise ConfigurationError("The piped input is binary. Convert it to text first.") from None
