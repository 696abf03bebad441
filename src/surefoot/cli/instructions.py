"""What the commands tell the model: a few words of their own, and the folder's AGENTS.md."""

from __future__ import annotations

import os
from pathlib import Path

from surefoot.cli import terminal
from surefoot.harness.workspace.confine import confine
from surefoot.harness.workspace.decoding import BinaryFileError, read_lines

# The smallest models stop using their tools when they are told more than this.
FOR_READING = (
    "You answer questions about the files in the user's folder. Look in the files before you answer."
)
FOR_WORKING = (
    "You work on the files in the user's folder. Look in the files before you answer or change them."
)
FILE = "AGENTS.md"


def folder_instructions(folder: Path, *, limit: int) -> str:
    """Up to `limit` characters of AGENTS.md. Nobody named the file, so a bad one is skipped with a note."""
    if not os.path.lexists(folder / FILE):
        return ""
    pieces, length = [], 0
    try:
        for _, piece in read_lines(confine(folder, FILE)):
            pieces.append(piece)
            if (length := length + len(piece)) > limit:
                break
    except (OSError, BinaryFileError) as error:
        is_outside = isinstance(error, PermissionError) and error.errno is None
        cause = "It links to a file outside this folder" if is_outside else getattr(error, "strerror", error)
        terminal.note(f"Skipped {FILE}. {str(cause).rstrip('.')}.", "yellow")
        return ""
    text = "".join(pieces)
    if length > limit:
        terminal.note(f"{FILE} is long, so the model gets its first {limit:,} characters.", "yellow")
        text = f"{text[:limit]}\n[The rest is in {FILE}.]"
    return f"From {FILE}:\n{text.strip()}" if text.strip() else ""
