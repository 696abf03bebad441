"""What the commands tell the model: a few words of their own, and the project's AGENTS.md files."""

from __future__ import annotations

import os
from pathlib import Path

from surefoot.cli import terminal
from surefoot.harness.workspace.decoding import read_text
from surefoot.harness.workspace.tree import Tree, repository_top

# The smallest models stop using their tools when they are told more than this.
FOR_READING = (
    "You answer questions about the files in the user's folder. Look in the files before you answer."
)
FOR_WORKING = (
    "You work on the files in the user's folder. Look in the files before you answer or change them."
)
_NAMES = ("AGENTS.md", "CLAUDE.md")  # Of each folder, the first that exists.
_MAX_BYTES = 10_000_000


def folder_instructions(folder: Path, *, limit: int) -> str:
    """The instruction files from the repository's root down to `folder`, in `limit` characters in all.

    Nobody named these files, so a bad one is skipped with a note.
    """
    folder = Path(os.path.realpath(folder))
    places = [folder, *folder.parents]
    root = repository_top(folder)
    sections: list[str] = []
    seen: set[Path] = set()
    room = limit
    for place in places[: places.index(root) + 1]:  # The nearest file matters most, so it gets room first.
        file = next((place / name for name in _NAMES if os.path.lexists(place / name)), None)
        if file is None:
            continue
        label = Path(os.path.relpath(file, folder)).as_posix()
        try:
            real = _target(file, root)
            text = "" if real in seen else _read(real)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            terminal.note(f"Skipped {label}. {str(cause).rstrip('.')}.", "yellow")
            continue
        seen.add(real)
        if not text:
            continue
        if len(text) <= room:
            sections.append(f"From {label}:\n{text}")
        elif room:
            terminal.note(f"{label} is long, so the model gets its first {room:,} characters.", "yellow")
            sections.append(f"From {label}:\n{text[:room]}\n[The rest is in {label}.]")
        else:
            terminal.note(f"Skipped {label}. Nearer files take all of {limit:,} characters.", "yellow")
        room = max(0, room - len(text))
    if len(sections) > 1:
        sections.insert(0, "Where these files disagree, the later one holds.")
    return "\n\n".join(reversed(sections))


def _target(file: Path, root: Path) -> Path:
    """The real file. A link must lead to other instructions, or to what the model could read anyway."""
    real = Path(os.path.realpath(file))
    if real.name in _NAMES and real.is_relative_to(root):  # People ignore their personal ones on purpose.
        return real
    # Its own folder is the bound: the repository may be a whole home folder.
    if not real.is_relative_to(file.parent):
        raise PermissionError("It links to a file outside its folder")
    try:
        return Tree(file.parent).visible(real)
    except PermissionError:
        raise PermissionError("It links to a file that is hidden from the model") from None


def _read(file: Path) -> str:
    if file.stat().st_size > _MAX_BYTES:
        raise ValueError(f"It is larger than {_MAX_BYTES // 10**6} MB")
    return read_text(file).strip()
