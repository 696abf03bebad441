"""The log's record of what the file tools changed, from which a turn can be shown or taken back."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from surefoot.core import records
from surefoot.core.messages import Message, new_id
from surefoot.core.store import Entry
from surefoot.harness.views import HasStore, replay
from surefoot.harness.workspace.confine import confine, printable, write_atomically
from surefoot.harness.workspace.decoding import as_text
from surefoot.harness.workspace.editing import common_ends, read_bytes, unified_diff

CHANGE, _UNDO = "workspace.change", "workspace.undo"
_Record = Mapping[str, Any]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def describe_change(root: Path, file: Path, before: bytes | None, after: bytes) -> dict[str, Any]:
    """The data of an entry, taken before the write. Of the old file it keeps only the part that differs."""
    head, tail = common_ends(before or b"", after)
    return {
        "id": new_id("change"),
        "root": str(root),
        "path": file.relative_to(root).as_posix(),
        "before": None if before is None else digest(before),
        "after": digest(after),
        "head": head,
        "tail": tail,
        "removed": base64.b64encode(before[head : len(before) - tail] if before else b"").decode(),
        "new_folders": sum(not folder.exists() for folder in file.parents),
    }


class _Turns:
    """The changes that still stand, by turn."""

    def __init__(self) -> None:
        self.turns: list[list[_Record]] = [[]]

    def apply(self, entry: Entry) -> None:
        if entry.kind == "turn" and self.turns[-1]:
            self.turns.append([])
        elif entry.kind == CHANGE:
            self.turns[-1].append(entry.data)
        elif entry.kind == _UNDO:
            self.turns = [[one for one in turn if one["id"] not in entry.data["ids"]] for turn in self.turns]


@dataclass(slots=True)
class ChangedFile:
    """One file's changes in one turn, oldest first."""

    root: Path
    path: str
    changes: list[_Record] = field(default_factory=list)

    @property
    def name(self) -> str:
        return printable(self.path)

    @property
    def is_new(self) -> bool:
        return self.changes[0]["before"] is None

    def diff(self) -> str:
        """The turn's changes as one, or each as it was made if somebody has changed the file too."""
        try:
            now = self._now()
            before = self._before(now)
            return unified_diff(self.name, None if before is None else as_text(before), as_text(now or b""))
        except (OSError, ValueError):
            return "".join(change["diff"] for change in self.changes)

    def restore(self) -> None:
        """Raises `ValueError` if that would lose somebody else's change."""
        file, now = self.root / self.path, self._now()
        if (None if now is None else digest(now)) == self.changes[0]["before"]:
            return
        if (before := self._before(now)) is not None:
            return write_atomically(file, before)
        file.unlink()
        with suppress(OSError):
            for folder in file.parents[: self.changes[0]["new_folders"]]:
                folder.rmdir()

    def _now(self) -> bytes | None:
        file = self.root / self.path
        if self.changes[0]["root"] != str(self.root):
            raise ValueError(f"the edit was made in {self.changes[0]['root']}")
        if confine(self.root, file) != file:
            raise ValueError("a link has taken its place")
        try:
            return read_bytes(file)
        except FileNotFoundError:
            return None

    def _before(self, data: bytes | None) -> bytes | None:
        for change in reversed(self.changes):
            if data is None or digest(data) != change["after"]:
                raise ValueError("it has changed since")
            if change["before"] is None:
                data = None
            else:
                removed = base64.b64decode(change["removed"])
                data = data[: change["head"]] + removed + data[len(data) - change["tail"] :]
        return data


async def last_changes(agent: HasStore, session: str, root: Path) -> list[ChangedFile]:
    """The files of the latest turn whose changes have not been taken back."""
    turns = (await replay(agent, session, _Turns)).turns
    files: dict[str, ChangedFile] = {}
    for change in next((turn for turn in reversed(turns) if turn), []):
        files.setdefault(change["path"], ChangedFile(root, change["path"])).changes.append(change)
    return list(files.values())


async def undo(agent: HasStore, session: str, root: Path) -> list[tuple[ChangedFile, str | None]]:
    """Take back `last_changes`, and tell the model. Each file comes with why it was left alone, if it was."""
    outcomes: list[tuple[ChangedFile, str | None]] = []
    for file in reversed(await last_changes(agent, session, root)):  # So that new folders empty in time.
        try:
            file.restore()
        except (OSError, ValueError) as error:
            outcomes.insert(0, (file, getattr(error, "strerror", None) or str(error)))
        else:
            outcomes.insert(0, (file, None))
    if restored := [file for file, problem in outcomes if problem is None]:
        ids = [change["id"] for file in restored for change in file.changes]
        await agent.store.post(session, Entry(_UNDO, {"ids": ids}))
        names = ", ".join(file.name for file in restored)
        note = Message.harness(f"The user took back your latest changes to: {names}.")
        await agent.store.post(session, Entry("message", records.dump_message(note)))
    return outcomes
