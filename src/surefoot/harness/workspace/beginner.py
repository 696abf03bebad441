"""The read-only tools, arranged for a model of one or two billion parameters.

Such a model invents paths, answers without looking, and rarely follows a search hit into its file.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

from surefoot.core.context import Context
from surefoot.core.model import Request
from surefoot.core.tools import tool
from surefoot.harness.workspace.decoding import BinaryFileError, read_lines
from surefoot.harness.workspace.search import Search
from surefoot.harness.workspace.tools import Workspace
from surefoot.harness.workspace.tree import Tree

_PASSAGES = 3
_LINES_BEFORE, _LINES_AFTER = 3, 6
_LINE_LENGTH = 200
_QUESTION_LENGTHS = range(
    13, 300
)  # A shorter prompt is small talk, and a longer one brings its own material.


class BeginnerWorkspace(Workspace):
    """An extension. Search takes no path and returns passages; `look_first` makes each turn look first."""

    def __init__(self, root: Path, *, look_first: bool) -> None:
        super().__init__(root, page_length=4000)
        self._look_first = look_first
        search = partial(self.search_files, path=".", regex=False)
        self.tools = [
            tool(search, description="Find the lines in files that contain some text.", read_only=True),
            tool(self.read_file, read_only=True),
            tool(self.list_files, read_only=True),
        ]

    def prepare(self, context: Context, request: Request) -> Request:
        question = context.prompt.text
        is_question = len(question) in _QUESTION_LENGTHS and "\n\n" not in question
        can_force = self._look_first and context.model.profile.constrained_decoding
        if context.steps or not (is_question and can_force):
            return request
        names_a_file = any(map(self._is_file, re.findall(r"[\w./-]*\w", question)))
        first = "read_file" if names_a_file else "search_files"
        return replace(request, settings=replace(request.settings, tool_choice=first))

    def _is_file(self, name: str) -> bool:
        with suppress(OSError):
            return Tree(self.root).visible(name).is_file()
        return False

    def _report(self, search: Search) -> list[str]:
        passages: list[str] = []
        shown: set[tuple[str, int]] = set()
        for line in search.hits or search.nearest():
            name, number = search.places[line]
            if (name, number) not in shown and len(passages) < _PASSAGES:
                around = self._around(name, number, line)
                text = "".join(text for at, text in around.items() if (name, at) not in shown)
                passages.append(f"In {name}:\n{text.strip()}\n")
                shown.update((name, at) for at in around)
        if not passages:
            return [*super()._report(search), "The files are:", *self.list_files().splitlines()[:30]]
        more = sum(search.places[line] not in shown for line in search.hits)
        return [*passages, *([f"[{more} more matches not shown.]"] if more else [])]

    def _around(self, name: str, number: int, hit: str) -> dict[int, str]:
        lines: dict[int, str] = {}
        with suppress(OSError, BinaryFileError):
            pieces = read_lines(Tree(self.root).visible(name))
            for at, text in takewhile(lambda piece: piece[0] <= number + _LINES_AFTER, pieces):
                if at >= number - _LINES_BEFORE:
                    lines.setdefault(at, text if len(text) <= _LINE_LENGTH else f"{text[:_LINE_LENGTH]}…\n")
        # The hit has the part of a long line that matched.
        if lines.get(number, "…\n").endswith("…\n"):
            lines[number] = hit.removeprefix(f"{name}:{number}: ") + "\n"
        return lines
