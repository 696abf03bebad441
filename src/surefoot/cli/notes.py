"""Removes the memory folder of a conversation that was deleted."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from surefoot.cli import terminal
from surefoot.core.store import Entry
from surefoot.harness.memory.folder import NoteFolder
from surefoot.harness.memory.journal import ROOT, Journal


def erase_notes(session: str, entries: Sequence[Entry], working_directories: Collection[str]) -> None:
    """Say what was removed, and what the user has to remove."""
    journal = Journal()
    try:
        for entry in entries:
            journal.apply(entry)
        if not journal.belongs_to(session):
            return
    except (KeyError, TypeError):
        terminal.note(f"The record of {session}'s notes is damaged. Look for them in {ROOT}.", "yellow")
        return
    paths = dict.fromkeys(Path(os.path.realpath(top), ROOT, journal.folder) for top in working_directories)
    found = [path for path in paths if os.path.lexists(path)]
    for path in found:
        try:
            NoteFolder(path.parent, path).erase(journal.notes)
        except (OSError, ValueError) as error:
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            terminal.note(f"Kept its notes in {path}. {cause}. Delete that folder yourself.", "yellow")
        else:
            terminal.note(f"Deleted its notes in {path}.")
    if journal.notes and not found:
        terminal.note(f"It had notes. Delete {ROOT}/{journal.folder} wherever the agent ran.", "yellow")
