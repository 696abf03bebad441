"""The memory tools, and the index that the model is shown."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from surefoot.control.markup import defuse
from surefoot.core.context import Context, ToolContext
from surefoot.core.errors import require
from surefoot.core.messages import Message
from surefoot.core.model import Request
from surefoot.core.threads import in_thread
from surefoot.core.tools import Tool, tool
from surefoot.harness.memory.folder import NoteFolder
from surefoot.harness.memory.journal import ROOT, Journal, record_note
from surefoot.harness.views import offset
from surefoot.harness.workspace.confine import printable, real_folder
from surefoot.harness.workspace.editing import lines_of, plain_line_ends, replace_once
from surefoot.harness.workspace.search import MAX_HITS, MAX_QUERY_LENGTH, Search

_SHARED = "shared/"
_INDEX_LENGTH = 1200


class FileMemory:
    """Gives each conversation a private folder of notes under `root`.

    `shared` is one more folder, relative to `root` or absolute, that conversations see as `shared/`.
    """

    def __init__(
        self, *, working_directory: str | os.PathLike[str] = ".", shared: str | os.PathLike[str] | None = None
    ) -> None:
        self.root = real_folder(working_directory, "The working directory") / ROOT
        self.shared: Path | None = None
        if shared is not None:
            require(isinstance(shared, str | os.PathLike), 'shared takes a folder, as in shared="team".')
            path = Path(os.path.normpath(self.root / os.path.expanduser(shared)))
            self.shared = path if path.is_relative_to(self.root) else Path(os.path.realpath(path))
            require(
                not self.root.is_relative_to(self.shared),
                'That shared folder holds every conversation\'s notes. Name another, as in shared="team".',
            )
        self._is_closed = False
        self._opening = threading.Lock()

    @cached_property
    def tools(self) -> list[Tool]:
        sharing = f" Other conversations see names under {_SHARED}." if self.shared else ""
        return [
            tool(self._write, name="memory_write", idempotent=True, description="Save a note." + sharing),
            tool(self._read, name="memory_read", read_only=True),
            tool(self._replace, name="memory_replace"),
            tool(self._delete, name="memory_delete"),
        ]

    def close(self) -> None:
        """Refuse any further use. The notes stay. This is never needed: no handle outlives a call."""
        self._is_closed = True

    async def prepare(self, context: Context, request: Request) -> Request:
        """Add the index to the history, so that what was sent before stays a prefix.

        Within a turn the model sees its own changes, unless the history has been shortened since.
        """
        journal = context.view(Journal)
        if self._is_closed or not (journal.folder or self.shared):
            return request
        history, shown = context.messages, request.messages
        moved = offset(history, shown)
        is_forgotten = moved < 0 and bool(journal.notes or journal.told) and not _shows(shown, journal.told)
        if context.steps and not is_forgotten:
            return request
        index = await in_thread(lambda: self._index(context))
        if index == journal.told and not (index and is_forgotten):
            return request
        context.record("memory.told", {"index": index})
        context.send(_notice(index))
        end = len(history) + moved
        return replace(request, messages=[*shown[:end], context.messages[-1], *shown[end:]])

    def _write(self, context: ToolContext, name: str, text: str) -> str:
        folder, note = self._locate(context, name)
        with folder.locked():
            self._save(context, folder, note, plain_line_ends(text))
        return f"Saved {name}."

    def _read(self, context: ToolContext, name: str = "", search: str = "") -> str:
        """Read, search or list notes."""
        if search.strip():
            return self._search(context, search)
        if name.strip() in ("", ".", "/", _SHARED):
            return "\n".join(printable(label) for label, _, _ in self._notes(context)) or "No notes."
        folder, note = self._existing(context, name)
        return folder.read(note) or "[The note is empty.]"

    def _replace(self, context: ToolContext, name: str, old: str, new: str) -> str:
        """Edit a note."""
        folder, note = self._existing(context, name)
        with folder.locked():
            self._save(context, folder, note, replace_once(folder.read(note), old, new))
        return f"Changed {name}."

    def _delete(self, context: ToolContext, name: str) -> str:
        """Delete a note."""
        folder, note = self._existing(context, name)
        with folder.locked():
            folder.delete(note)
            if folder.path != self.shared:
                context.record("memory.delete", {"name": note})
        return f"Deleted {name}."

    def _save(self, context: Context, folder: NoteFolder, note: str, text: str) -> None:
        if "\0" in text:
            raise ValueError("A note holds text, without NUL characters.")
        folder.write(note, text)
        if folder.path != self.shared:
            record_note(context, note, text)

    def _search(self, context: Context, query: str) -> str:
        search = Search(query[:MAX_QUERY_LENGTH])
        for label, folder, note in self._notes(context):
            if search.is_full:
                break
            search.add_name(printable(label))
            with suppress(OSError, ValueError):  # Somebody put a file there that is not a note.
                search.add_lines(printable(label), enumerate(lines_of(folder.read(note)), 1))
        lines = search.hits[:MAX_HITS] + ["[More matches not shown.]"] * search.is_full
        if not lines and (nearest := search.nearest()):
            lines = ["No line has that exact text. These have some of its words:", *nearest]
        if search.names:
            lines.append(f"Notes with that name: {', '.join(search.names)}")
        return "\n".join(lines) or "No matches."

    def _index(self, context: Context) -> str:
        try:
            labels = [printable(label) for label, _, _ in self._notes(context)]
        except OSError:  # The run can go on without notes, and the tools will name the cause.
            return ""
        lengths = accumulate(len(label) + 2 for label in labels)
        kept = sum(length <= _INDEX_LENGTH for length in lengths)
        return defuse(", ".join(labels[:kept])) + f" and {len(labels) - kept} more" * (kept < len(labels))

    def _notes(self, context: Context) -> Iterator[tuple[str, NoteFolder, str]]:
        self._check_open()
        if context.view(Journal).folder:
            own = self._own(context)
            yield from ((note, own, note) for note in own.names())
        if self.shared:
            shared = NoteFolder(self.root, self.shared)
            yield from ((_SHARED + note, shared, note) for note in shared.names())

    def _existing(self, context: Context, name: str) -> tuple[NoteFolder, str]:
        folder, note = self._locate(context, name)
        if not folder.has(note):
            raise FileNotFoundError(f"There is no note {name}. The notes: {self._index(context) or 'none'}.")
        return folder, note

    def _locate(self, context: Context, name: str) -> tuple[NoteFolder, str]:
        self._check_open()
        name = name.strip().removeprefix("./")
        if self.shared and name.startswith(_SHARED):
            folder, name = NoteFolder(self.root, self.shared), name.removeprefix(_SHARED)
        else:
            folder = self._own(context)
        return folder, folder.resolve(name)

    def _own(self, context: Context) -> NoteFolder:
        """The conversation's folder. A copy of a conversation gets a new one, filled from its log."""
        with self._opening:
            journal = context.view(Journal)
            if not journal.belongs_to(context.session):
                hint = "-".join(re.findall("[a-z0-9]+", context.session.lower()))[:32]
                name = f"{hint}_{os.urandom(8).hex()}"
                context.record("memory.folder", {"session": context.session, "folder": name})
            folder = NoteFolder(self.root, self.root / context.view(Journal).folder)
            if journal.notes and not folder.path.exists():
                folder.restore(journal.notes)
            return folder

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError("The memory has been closed. Go on without notes.")


def _notice(index: str) -> str:
    return f"[Your notes, for memory_read: {index or 'none'}]"


def _shows(messages: Sequence[Message], index: str) -> bool:
    return any(message.origin == "harness" and message.text == _notice(index) for message in messages)
