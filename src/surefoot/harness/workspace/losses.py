"""Refuses the writes that would lose text: of a file that the model has not seen, or with a placeholder."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surefoot.control.paging import READER
from surefoot.core.context import Context
from surefoot.core.store import Entry
from surefoot.harness.workspace.changes import CHANGE, digest
from surefoot.harness.workspace.editing import TextFile, lines_of

_NEXT_PAGE = re.compile(r"\[Lines \d+-\d+\. For more, call read_file with start_line=\d+\.\]\Z")
_CUT_LINE = re.compile(r"\n\[Line \d+ is cut at \d+ characters;[^\n]*\Z")
# What read_file, paging and compaction put in the place of text.
_NOTICE = re.compile(
    r"\[(Lines \d+-\d+\. For more, call read_file|Line \d+ is cut at \d+ characters"
    r"|Cut at character \d+ of \d+\. For more|Shortened to save context\.).*\]"
)
_ASIDE = re.compile(r"(?:#|//|/\*|\{/\*|<!--|--|;|%|\[|\(|<|\.\.\.|…).*")
_FILLER = (
    "the|a|all|of|and|is|are|as|in|to|from|this|your|here|goes|go|keep|remains?|stays?|left|for|above|below"
)
_LEFT_OUT = re.compile(
    r"\b(unchanged|omitted|truncated|elided|brevity|as before|(remains?|stays?) the same)\b"
)
_THE_REST = re.compile(r"\b(rest|remainder|remaining|existing|previous|original|other|same|more)\b")
_PART = re.compile(
    r"\b(code|file|contents?|text|lines|entries|rows|items|functions?|methods?|class(es)?|imports|tests"
    r"|implementation|logic|config|configuration|settings|sections?|document|module|script|body)\b"
)


@dataclass(frozen=True, slots=True)
class _Read:
    tool: str
    path: str
    start: int
    content: str


class _Seen:
    """What the model has read and written, in order. Going by the log makes it hold across processes."""

    def __init__(self) -> None:
        self.events: list[_Read | Entry] = []
        self._calls: dict[str, dict[str, Any]] = {}
        self._unsent: dict[str, _Read] = {}  # By call id, as are the next.
        self._cut: dict[str, _Read] = {}

    def apply(self, entry: Entry) -> None:
        data = entry.data
        if entry.kind == CHANGE:
            self.events.append(entry)
            name = Path(data["path"]).name
            self._unsent = {key: read for key, read in self._unsent.items() if Path(read.path).name != name}
        elif entry.kind == "result":
            self._take(data)
        elif entry.kind == "intervention" and data["kind"] == "result_cut":
            # The log has all of a result that was too long, but the model was sent only its start.
            for key, read in list(self._unsent.items()):
                if data["detail"].startswith(f"{read.tool}: {len(read.content):,} "):
                    self._cut[key] = self._unsent.pop(key)
        elif entry.kind == "message":  # A caller's history brings its calls and results this way.
            for part in data["parts"]:
                self._take(part)
        elif entry.kind == "reply":
            # A write in the same reply as a read was written without its result.
            self.events += self._unsent.values()
            self._unsent = {}
            for part in data["message"]["parts"]:
                self._take(part)

    def _take(self, part: Any) -> None:
        if part.get("type") == "call":
            self._calls[part["id"]] = part["arguments"]
            return
        arguments = self._calls.pop(part.get("call_id"), None)
        if not arguments or part.get("error"):
            return
        if isinstance(arguments.get("path"), str) and "\0" not in arguments["path"]:
            start = str(arguments.get("start_line", 1)).removesuffix(".0")
            number = max(1, int(start)) if start.isdecimal() else 1
            self._unsent[part["call_id"]] = _Read(part["name"], arguments["path"], number, part["content"])
        elif part["name"] == READER:
            key = str(arguments.get("call_id"))
            if key in self._cut and self._cut[key].content.endswith(part["content"]):
                self._unsent[key] = self._cut.pop(key)


def unseen_part(context: Context, root: Path, file: Path, stored: TextFile) -> str | None:
    """Why the model cannot know all that the file holds now, with the remedy. `None` if it does."""
    lines = lines_of(stored.text)
    seen: set[int] = set()
    has_changed, has_cut_line = False, False
    for event in _events_of(context, root, file):
        if isinstance(event, Entry):
            has_changed = event.data["after"] != digest(stored.data)
            seen = set(range(len(lines))) if event.data["known"] and not has_changed else set()
        elif (shown := _shown(event, lines)) is not None:
            seen.update(shown)
            has_changed = False
        elif _CUT_LINE.search(event.content):
            has_cut_line = True
        elif event.tool == "read_file":  # Under another name, a reader is known only by its results.
            seen, has_changed = set(), True
    missing = next((index for index in range(len(lines)) if index not in seen), None)
    if missing is None or not stored.text.strip():
        return None
    if has_cut_line:
        return "it has a line that is too long to be read whole. Change it with edit_file"
    if has_changed:
        return "it has changed since you last saw it. Read it again, or use edit_file"
    if not seen:
        return "you have not read all of it. Do that with read_file first, or use edit_file"
    return (
        f"you have read only part of it. Use edit_file, or call read_file with start_line={missing + 1} "
        "and read on to the end"
    )


def _events_of(context: Context, root: Path, file: Path) -> Iterator[_Read | Entry]:
    for event in context.view(_Seen).events:
        if isinstance(event, Entry):
            path = Path(event.data["root"], event.data["path"])
        else:
            path = Path(os.path.realpath(root / event.path))
        if path == file:
            yield event


def _shown(read: _Read, lines: list[str]) -> range | None:
    """The lines that a result showed, if they still stand there."""
    page = _NEXT_PAGE.sub("", read.content)
    start = read.start - 1
    end = start + len(lines_of(page))
    is_last = page == read.content
    if "".join(lines[start:end]) != page or (is_last and end != len(lines)):
        return None
    return range(start, end)


def placeholder_in(before: str, after: str) -> str | None:
    """A new line that stands in for text, such as "# ... rest of the file unchanged"."""
    old = Counter(filter(None, map(str.strip, before.split("\n"))))
    new = Counter(filter(None, map(str.strip, after.split("\n"))))
    # Where nothing goes, such a line is only a line.
    removes_text = (old - new).total() >= 2
    added, is_example = new - old, False
    for line in map(str.strip, after.split("\n")):
        if line.startswith("```"):
            is_example = not is_example
        if is_example or line not in added:
            continue
        if _NOTICE.fullmatch(line) or (removes_text and _is_elision(line)):
            return line
    return None


def _is_elision(line: str) -> bool:
    if len(line) > 120 or not _ASIDE.fullmatch(line):
        return False
    words = " ".join(re.findall(r"[^\W\d]+|\.\.\.|…", line.lower()))
    is_left_out, is_the_rest = _LEFT_OUT.search(words), _THE_REST.search(words)
    if words.startswith(("...", "…")) or words.endswith(("...", "…")):
        bare = words.strip(".… ")
        # "# Stop the other workers..." is a comment, and "# ... other workers ..." is not.
        if _THE_REST.match(bare.removeprefix("the ").removeprefix("keep ")) or _LEFT_OUT.fullmatch(bare):
            return True
        if is_left_out and (is_the_rest or _PART.search(words)):
            return True
    # Otherwise it must say nothing else: "# Leave the original file unchanged if this fails" does.
    others = re.sub(rf"\b({_FILLER})\b|[.…]", "", _PART.sub("", _THE_REST.sub("", _LEFT_OUT.sub("", words))))
    if others.strip():
        return False
    if is_left_out:
        return bool(is_the_rest or _PART.search(words) or "brevity" in words)
    return bool(is_the_rest and _PART.search(words) and re.search(r"\b(rest of|here)\b", words))
