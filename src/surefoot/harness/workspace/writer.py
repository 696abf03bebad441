"""The tools that change files, and their previews."""

from __future__ import annotations

import os
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from surefoot.core.context import ToolContext, state_of
from surefoot.core.tools import Tool, tool
from surefoot.harness.workspace.changes import CHANGE, describe_change
from surefoot.harness.workspace.confine import check_new_name, errors_named, shown, write_atomically
from surefoot.harness.workspace.decoding import BinaryFileError, plain_line_ends
from surefoot.harness.workspace.editing import TextFile, replace, unified_diff
from surefoot.harness.workspace.losses import placeholder_in, unseen_part
from surefoot.harness.workspace.tree import Tree, would_uncover

_SETTINGS, _SERVERS = ".surefoot", ".mcp.json"
_MAX_LOGGED_DIFF = 50_000

# A preview is given only the arguments. The approval function runs just before it, and leaves the rest here.
_asking: ContextVar[ToolContext | None] = ContextVar("surefoot_asking", default=None)


def _always_ask(context: ToolContext) -> bool:
    _asking.set(context)
    return True


@dataclass(frozen=True, slots=True)
class _Change:
    file: Path
    name: str
    stored: TextFile | None  # None for a new file.
    after: str
    data: bytes
    note: str = ""

    def diff(self) -> str:
        return unified_diff(self.name, self.stored.text if self.stored else None, self.after)


class Writer:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()  # Two edits of one file must not both start from its old text.
        self.tools: list[Tool] = [
            tool(self.write_file, approval=_always_ask, preview=self._preview_write),
            tool(self.edit_file, approval=True, preview=lambda **given: self._editing(**given).diff()),
        ]

    def write_file(self, path: str, content: str, context: ToolContext | None = None) -> str:
        """Create a text file, or replace all the text of one that you have read."""
        with self._lock:
            return self._apply(self._writing(path, content, context), context, is_known=True)

    def edit_file(
        self, path: str, old: str, new: str, replace_all: bool = False, context: ToolContext | None = None
    ) -> str:
        """Replace text in a file. old must match exactly one place, unless replace_all is true."""
        with self._lock:
            change = self._editing(path, old, new, replace_all)
            is_known = False
            if context and change.stored:
                is_known = unseen_part(context, self._root, change.file, change.stored) is None
            return self._apply(change, context, is_known=is_known)

    def _preview_write(self, path: str, content: str) -> str:
        context = _asking.get()
        if context and context.call.arguments != {"path": path, "content": content}:
            context = None  # It is another call's. The write itself checks again in any case.
        return self._writing(path, content, context).diff()

    def _writing(self, path: str, content: str, context: ToolContext | None) -> _Change:
        with errors_named("That path"):
            file = Tree(self._root).visible(path)
        self._check_place(file)
        name = shown(self._root, file)
        with errors_named(name[:200]):
            try:
                os.stat(file)
            except FileNotFoundError:
                check_new_name(path)
                return self._checked(_Change(file, name, None, content, content.encode()))
        stored = self._open(file)
        after = plain_line_ends(content.removeprefix("\ufeff"))
        change = self._checked(_Change(file, name, stored, after, stored.encode(after)))
        if context and after != stored.text and (problem := unseen_part(context, self._root, file, stored)):
            raise ValueError(f"{name} was not overwritten, as {problem}.")
        return change

    def _editing(self, path: str, old: str, new: str, replace_all: bool = False) -> _Change:
        file = Tree(self._root).find(path)
        self._check_place(file)
        stored = self._open(file)
        after, note = replace(stored.text, old, new, everywhere=replace_all, advice=", or set replace_all")
        return self._checked(
            _Change(file, shown(self._root, file), stored, after, stored.encode(after), note)
        )

    def _open(self, file: Path) -> TextFile:
        name = shown(self._root, file)
        if file.is_dir():
            raise IsADirectoryError(f"{name} is a folder. Give the path of a file.")
        try:
            with errors_named(name):
                stored = TextFile(file)
        except BinaryFileError:
            raise BinaryFileError(f"{name} is a binary file. Only text files can be changed.") from None
        # Renaming a new file over it would succeed regardless.
        if not os.access(file, os.W_OK) or not file.stat().st_mode & 0o222:
            raise PermissionError(f"{name} is read-only.")
        return stored

    def _check_place(self, file: Path) -> None:
        if self._lies_in(file, _SETTINGS):
            raise PermissionError(f"{_SETTINGS}/ holds Surefoot's settings, which only the user may change.")

    def _lies_in(self, file: Path, name: str) -> bool:
        """Whether the file has that name or lies under it, or is where a link of that name leads."""
        if name in (part.casefold() for part in file.relative_to(self._root).parts):
            return True
        own = self._root / name
        links = [own, *own.iterdir()] if own.is_dir() else [own]
        return any(file.is_relative_to(os.path.realpath(link)) for link in links)

    def _checked(self, change: _Change) -> _Change:
        if would_uncover(self._root, change.file, change.data):
            raise PermissionError(
                f"That change to {change.name} would uncover files that are hidden now, and may hold "
                "secrets. Keep the rules that hide them, or ask the user to make the change."
            )
        if line := placeholder_in(change.stored.text if change.stored else "", change.after):
            raise ValueError(
                f"{change.name} was not written, as the line {line[:200]!r} stands in for text that would be "
                "lost. Give the text in full, or change only the parts that differ with edit_file."
            )
        return change

    def _apply(self, change: _Change, context: ToolContext | None, *, is_known: bool) -> str:
        """`is_known` says whether the model knows all of the file afterwards."""
        if context and self._lies_in(change.file, _SERVERS) and not _was_approved_by_itself(context):
            raise PermissionError(
                f"{_SERVERS} names programs to start, so a standing rule does not cover it. "
                "Ask the user to make the change, or to drop the rule and approve this one call."
            )
        before = change.stored.data if change.stored else None
        entry = describe_change(self._root, change.file, before, change.data)
        with errors_named(change.name):
            change.file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(change.file, change.data)
        if context:
            diff = change.diff()
            if len(diff) > _MAX_LOGGED_DIFF:
                diff = diff[:_MAX_LOGGED_DIFF] + "\n\\ The rest of this change is not shown\n"
            context.record(CHANGE, entry | {"known": is_known, "diff": diff})
        return f"{'Changed' if change.stored else 'Created'} {change.name}. {change.note}".rstrip()


def _was_approved_by_itself(context: ToolContext) -> bool:
    """An "always" also answers the other calls of its reply, which then have decisions that nobody made."""
    turn = state_of(context).conversation.turn
    if context.call.id not in turn.decisions or turn.step is None:
        return False
    for call in turn.step.calls:
        if call.id == context.call.id:
            break
        decision = turn.decisions.get(call.id)
        if decision and decision.always == "tool" and call.name == context.call.name:
            return False
    return True
