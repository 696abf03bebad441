"""Changes a text file, and leaves the rest of its bytes as they are."""

from __future__ import annotations

import codecs
import re
from collections import Counter, deque
from collections.abc import Sequence
from pathlib import Path

from surefoot.harness.workspace.confine import open_regular
from surefoot.harness.workspace.decoding import exact_encoding, mend

MAX_FILE_SIZE = 10_000_000
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_LINE_END = re.compile(r"\r\n|\r|\n")
_MAX_QUOTED = 1500


class TextFile:
    """`text` is the file as a reader sees it: no byte order mark, and "\\n" for every line end."""

    def __init__(self, path: Path) -> None:
        with open_regular(path) as file:
            data = file.read(MAX_FILE_SIZE + 1)
        if len(data) > MAX_FILE_SIZE:
            raise ValueError(f"The file is too large to change: the limit is {MAX_FILE_SIZE // 10**6} MB.")
        self._encoding = exact_encoding(data)
        self._errors = "surrogateescape" if self._encoding in ("utf-8", "cp1252") else "surrogatepass"
        try:
            raw = data.decode(self._encoding, self._errors)
        except UnicodeDecodeError:
            raise ValueError(f"The file is damaged {self._encoding}, so it is left as it is.") from None
        self._mark = "\ufeff" * raw.startswith("\ufeff")
        self._raw = raw[len(self._mark) :]
        self.text = _as_read(self._raw)

    def encode(self, text: str) -> bytes:
        """The bytes of this file with `text` as its text."""
        head, tail = common_ends(self.text, text)
        start, end = self._offset(head), self._offset(len(self.text) - tail)
        usual = Counter(_LINE_END.findall(self._raw)).most_common(1)
        line_end = usual[0][0] if usual else "\n"
        # Lines that stay between two changes keep their own bytes too.
        kept: dict[str, deque[str]] = {}
        for line in lines_of(self._raw[start:end]):
            kept.setdefault(_as_read(line), deque()).append(line)
        middle = "".join(
            kept[line].popleft() if kept.get(line) else line.replace("\n", line_end)
            for line in lines_of(text[head : len(text) - tail])
        )
        whole = self._mark + self._raw[:start] + middle + self._raw[end:]
        try:
            return whole.encode(self._encoding, self._errors)
        except UnicodeEncodeError as error:
            raise ValueError(
                f"The file is saved as {codecs.lookup(self._encoding).name}, which has no "
                f"{whole[error.start]!r}. Use other characters, or have the file converted to UTF-8."
            ) from None

    def _offset(self, position: int) -> int:
        """Where a position in `text` lies in the stored text, in which a line end may take two places."""
        for match in re.finditer("\r\n", self._raw):
            if match.start() >= position:
                break
            position += 1
        return position


def _as_read(raw: str) -> str:
    return mend(plain_line_ends(raw))


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def lines_of(text: str) -> list[str]:
    """Lines with their ends. `splitlines` would also split at form feeds and the like."""
    return _LINE.findall(text)


def common_ends(one: Sequence[str], other: Sequence[str]) -> tuple[int, int]:
    """How many items the two share at their start, and how many more at their end."""
    shortest = min(len(one), len(other))
    head = _shared_start(one, other, shortest)
    return head, _shared_start(one[::-1], other[::-1], shortest - head)


def _shared_start(one: Sequence[str], other: Sequence[str], limit: int) -> int:
    length = 0
    for step in (4096, 1):
        while length + step <= limit and one[length : length + step] == other[length : length + step]:
            length += step
    return length


def replace_once(text: str, old: str, new: str) -> str:
    """Replace the one place where `old` stands, or say how to find it."""
    old, new = plain_line_ends(old), plain_line_ends(new)
    if not old:
        raise ValueError("old is empty. Give the text to replace; to add text, repeat a neighbouring line.")
    if old == new:
        raise ValueError("old and new are the same, so nothing would change.")
    places = [text.find(old)]
    if places[0] < 0:
        raise ValueError(f"The old text is not in the file. {_hint(text, old)}")
    while len(places) <= 5 and (place := text.find(old, places[-1] + 1)) >= 0:
        places.append(place)
    if len(places) > 1:
        numbers = ", ".join(str(text.count("\n", 0, place) + 1) for place in places[:5])
        raise ValueError(
            f"The old text occurs more than once: at lines {numbers}{' and more' * (len(places) > 5)}. "
            "Add the text around it, so that it matches one place."
        )
    return text[: places[0]] + new + text[places[0] + len(old) :]


def _hint(text: str, old: str) -> str:
    """Quote the lines that look most like `old`. Most misses differ only in spaces or in a word."""
    lines, wanted = text.split("\n"), old.strip("\n").split("\n")
    anchor = max(wanted, key=lambda line: len(line.strip()))
    words = set(re.findall(r"\w+", anchor.lower()))
    scores = [len(words.intersection(re.findall(r"\w+", line.lower()))) for line in lines]
    if not words or max(scores) * 2 < len(words):
        return "Read the file again and copy the text exactly."
    start = max(0, scores.index(max(scores)) - wanted.index(anchor))
    quoted = "\n".join(lines[start : start + len(wanted)])[:_MAX_QUOTED]
    return f"Copy it exactly, with its spaces. The closest text is at line {start + 1}:\n{quoted}"
