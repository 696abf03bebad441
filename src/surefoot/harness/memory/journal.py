"""What the log knows of a conversation's notes. A fork or an import gets its own copy from here."""

from __future__ import annotations

import re

from surefoot.core.context import Context
from surefoot.core.store import Entry
from surefoot.harness.workspace.editing import common_ends

ROOT = "agent-file-memory"
_FOLDER_NAME = re.compile(r"[a-z0-9-]{0,32}_[0-9a-f]{16}")


class Journal:
    def __init__(self) -> None:
        self.session: str | None = None
        self.folder = ""
        self.notes: dict[str, str] = {}
        self.told = ""

    def belongs_to(self, session: str) -> bool:
        """A copy's log names the folder of the original, and an imported one may name any path."""
        return self.session == session and bool(_FOLDER_NAME.fullmatch(self.folder))

    def apply(self, entry: Entry) -> None:
        data = entry.data
        if entry.kind == "memory.folder":
            self.session, self.folder = data["session"], data["folder"]
        elif entry.kind == "memory.write":
            old = self.notes.get(data["name"], "")
            self.notes[data["name"]] = old[: data["head"]] + data["text"] + old[len(old) - data["tail"] :]
        elif entry.kind == "memory.delete":
            self.notes.pop(data["name"], None)
        elif entry.kind == "memory.told":
            self.told = data["index"]


def record_note(context: Context, name: str, text: str) -> None:
    """Only what changed is stored, so that many small edits of a long note stay small."""
    head, tail = common_ends(context.view(Journal).notes.get(name, ""), text)
    change = {"head": head, "text": text[head : len(text) - tail], "tail": tail}
    context.record("memory.write", {"name": name, **change})
