"""The tools that change files, and their previews."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from surefoot.core.tools import Tool, tool
from surefoot.harness.workspace.atomic import write_atomically
from surefoot.harness.workspace.confine import check_new_name, errors_named, shown
from surefoot.harness.workspace.decoding import BinaryFileError
from surefoot.harness.workspace.diff import unified_diff
from surefoot.harness.workspace.editing import TextFile, plain_line_ends, replace_once
from surefoot.harness.workspace.tree import Tree


@dataclass(frozen=True, slots=True)
class _Change:
    file: Path
    name: str
    before: str | None
    after: str
    data: bytes

    def diff(self) -> str:
        return unified_diff(self.name, self.before, self.after)

    def apply(self) -> str:
        with errors_named(self.name):
            self.file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.file, self.data)
        return f"{'Created' if self.before is None else 'Changed'} {self.name}."


class Writer:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()  # Two edits of one file must not both start from its old text.
        self.tools: list[Tool] = [
            tool(self.write_file, approval=True, preview=lambda **given: self._writing(**given).diff()),
            tool(self.edit_file, approval=True, preview=lambda **given: self._editing(**given).diff()),
        ]

    def write_file(self, path: str, content: str) -> str:
        """Create a text file, or replace all of its text."""
        with self._lock:
            return self._writing(path, content).apply()

    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace text in a file. old must match exactly one place."""
        with self._lock:
            return self._editing(path, old, new).apply()

    def _writing(self, path: str, content: str) -> _Change:
        with errors_named("That path"):
            file = Tree(self._root).visible(path)
        name = shown(self._root, file)
        with errors_named(name[:200]):
            try:
                os.stat(file)
            except FileNotFoundError:
                check_new_name(path)
                return _Change(file, name, None, content, content.encode())
        return self._changing(file, lambda _: plain_line_ends(content.removeprefix("\ufeff")))

    def _editing(self, path: str, old: str, new: str) -> _Change:
        return self._changing(Tree(self._root).find(path), lambda text: replace_once(text, old, new))

    def _changing(self, file: Path, change: Callable[[str], str]) -> _Change:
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
        after = change(stored.text)
        return _Change(file, name, stored.text, after, stored.encode(after))
