"""The tools, and the wording of what they return."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from itertools import islice, takewhile
from time import monotonic

from surefoot.core.errors import require
from surefoot.core.tools import Tool, tool
from surefoot.harness.workspace.commands import CommandRunner, Shell
from surefoot.harness.workspace.confine import confine, errors_named, real_folder, shown
from surefoot.harness.workspace.decoding import BinaryFileError, read_lines
from surefoot.harness.workspace.sandbox import Jail, Sandbox
from surefoot.harness.workspace.search import MAX_HITS, MAX_QUERY_LENGTH, PatternSearch, Search
from surefoot.harness.workspace.tree import Tree
from surefoot.harness.workspace.writer import Writer

_MAX_LISTED = 200
_MAX_COUNTED = 5000
_SEARCH_SECONDS = 30


class Workspace:
    """Tools that list, read and search the files under `root`. Pass `tools` to an agent.

    `page_length` is the most characters that one call returns, not counting its notices. `write` adds
    tools that change files, and `shell` one that runs commands; each of their calls needs approval.
    `pass_env` names the variables that commands inherit although they look secret.
    With `sandbox`, commands can write only here, and reach neither the network nor secrets.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] = ".",
        *,
        write: bool = False,
        shell: bool = False,
        page_length: int = 8000,
        command_timeout: float = 120.0,
        pass_env: Sequence[str] = (),
        sandbox: Sandbox | bool = False,
    ) -> None:
        self.root = real_folder(root, "The workspace")
        require(
            type(page_length) is int and page_length >= 500,
            "page_length must be a whole number, 500 or more.",
        )
        require(type(write) is bool and type(shell) is bool, "write and shell take True or False.")
        require(isinstance(sandbox, Sandbox | bool), "sandbox takes True, False or a Sandbox(...).")
        self._page_length = page_length
        runner = CommandRunner(timeout=command_timeout, pass_env=pass_env, max_length=page_length)
        self.tools: list[Tool] = [
            tool(function, read_only=True)
            for function in (self.list_files, self.read_file, self.search_files)
        ]
        if write:
            self.tools += Writer(self.root).tools
        if shell:
            jail = Jail(self.root, Sandbox() if sandbox is True else sandbox) if sandbox else None
            self.tools.append(Shell(self.root, runner, jail).tool)

    def list_files(self, path: str = ".") -> str:
        """List the files in a folder and its subfolders."""
        tree = Tree(self.root)
        start = tree.find(path)
        if not start.is_dir():
            return shown(self.root, start)
        entries = list(islice(tree.walk(start), _MAX_COUNTED))
        names = self._fit(
            shown(self.root, entry) + ("/" if is_folder else "") for entry, is_folder in entries[:_MAX_LISTED]
        )
        # A folder needs no line of its own when its files have theirs.
        opened = {shown(self.root, entry.parent) + "/" for entry, _ in entries[: len(names)]}
        lines = [name for name in names if name not in opened] or ["No files."]
        if rest := entries[len(names) :]:
            folders = list(dict.fromkeys(shown(self.root, entry.parent) + "/" for entry, _ in rest))
            count = f"At least {len(rest)}" if len(entries) == _MAX_COUNTED else len(rest)
            places = ", ".join(folders[:5])
            if len(folders) > 5:
                places += " and others"
            lines.append(
                f"[{count} more not shown, in {places}. "
                "List a subfolder, or find a file by name with search_files.]"
            )
        if tree.ignored:
            lines.append(f"[{tree.ignored} hidden by .gitignore.]")
        if tree.unreadable:
            lines.append(f"[{tree.unreadable} left out: not readable, or linked to something off limits.]")
        return "\n".join(lines)

    def read_file(self, path: str, start_line: int = 1) -> str:
        """Read a text file."""
        file = Tree(self.root).find(path)
        name = shown(self.root, file)
        if file.is_dir():
            raise IsADirectoryError(f"{name} is a folder. Call list_files to see its files.")
        if start_line < 0:
            raise ValueError("start_line must be 1 or more.")
        try:
            with errors_named(name):
                return self._page(read_lines(file), max(1, start_line))
        except BinaryFileError:
            raise BinaryFileError(f"{name} is a binary file. Only text files can be read.") from None

    def search_files(self, query: str, path: str = ".", regex: bool = False) -> str:
        """Find the lines in files that contain some text, or with regex match a regular expression."""
        if not query.strip() or len(query) > MAX_QUERY_LENGTH:
            raise ValueError(f"query must be a few words to look for, at most {MAX_QUERY_LENGTH} characters.")
        tree = Tree(self.root)
        search = PatternSearch(query) if regex else Search(query)
        start = tree.find(path)
        deadline, skipped = monotonic() + _SEARCH_SECONDS, 0
        for entry, is_folder in tree.walk(start) if start.is_dir() else [(start, False)]:
            if search.is_full or monotonic() > deadline:
                break
            if is_folder:
                continue
            name = shown(self.root, entry)
            search.add_name(name)
            try:
                lines = read_lines(confine(self.root, entry) if entry.is_symlink() else entry)
                search.add_lines(name, takewhile(lambda _: monotonic() <= deadline, lines))
            except (OSError, BinaryFileError):
                skipped += 1
        report = self._report(search)
        if skipped + tree.unreadable:
            report.append(f"[{skipped + tree.unreadable} not searched: binary or not readable.]")
        if monotonic() > deadline:
            report.append(f"[Stopped after {_SEARCH_SECONDS} seconds. Search a smaller folder.]")
        return "\n".join(report)

    def _report(self, search: Search) -> list[str]:
        lines = self._fit(search.hits[:MAX_HITS])
        if len(lines) < len(search.hits):
            lines.append("[More matches not shown. Use a longer query or a smaller folder.]")
        if not lines and (nearest := self._fit(search.nearest())):
            lines = ["No line has that exact text. These have some of its words:", *nearest]
        if search.names:
            lines.append(f"Files with that name: {', '.join(search.names)}")
        return lines or ["No matches. Try other words, or call list_files."]

    def _page(self, pieces: Iterable[tuple[int, str]], start: int) -> str:
        page: list[str] = []
        room, number, line_start = self._page_length, 0, 0
        for number, piece in pieces:
            if number < start:
                continue
            if len(piece) > room:
                if number == start:
                    return "".join(page) + piece[:room] + _cut_notice(start, self._page_length)
                more = f"[Lines {start}-{number - 1}. For more, call read_file with start_line={number}.]"
                return "".join(page[:line_start]) + more
            page.append(piece)
            room -= len(piece)
            if piece[-1] == "\n":
                line_start = len(page)
        if number and not page:
            raise ValueError(f"The file ends at line {number}. Use a start_line from 1 to {number}.")
        return "".join(page) or "[The file is empty.]"

    def _fit(self, lines: Iterable[str]) -> list[str]:
        """As many of the lines as fit on a page, and at least one."""
        kept: list[str] = []
        room = self._page_length
        for line in lines:
            room -= len(line) + 1
            if room < 0 and kept:
                break
            kept.append(line)
        return kept


def _cut_notice(number: int, length: int) -> str:
    return (
        f"\n[Line {number} is cut at {length} characters; search_files finds text in the rest of it. "
        f"For any later lines, call read_file with start_line={number + 1}.]"
    )
