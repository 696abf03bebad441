"""Changes a text file, leaves the rest of its bytes as they are, and shows the change as a diff."""

from __future__ import annotations

import codecs
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from pathlib import Path

from surefoot.harness.workspace.confine import open_regular
from surefoot.harness.workspace.decoding import exact_encoding
from surefoot.harness.workspace.decoding import plain_line_ends as plain_line_ends

MAX_FILE_SIZE = 10_000_000
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_LINE_END = re.compile(r"\r\n|\r|\n")
_UNDECODED = re.compile("[\ud800-\udfff]")
_MAX_QUOTED = 1500

_BLANKS = " \t\u00a0\u2007\u202f"  # The last three are no-break spaces.
_GAP = re.compile(f"([{_BLANKS}]+)")
_TOKEN = re.compile(f"[{_BLANKS}]+|\n|[^{_BLANKS}\n]+")
_TAB_WIDTHS = (4, 8, 2)

_Step = tuple[str, int, int, int, int]
_CONTEXT = 3
_MAX_COMPARED = 2000  # Matching lines takes quadratic time, so a larger change is shown as one block.


def read_bytes(path: Path) -> bytes:
    with open_regular(path) as file:
        data = file.read(MAX_FILE_SIZE + 1)
    if len(data) > MAX_FILE_SIZE:
        raise ValueError(f"The file is too large to change: the limit is {MAX_FILE_SIZE // 10**6} MB.")
    return data


class TextFile:
    """`text` is the file as a reader sees it: no byte order mark, and "\\n" for every line end."""

    def __init__(self, path: Path) -> None:
        self.data = data = read_bytes(path)
        self._encoding = exact_encoding(data)
        self._errors = (
            "surrogatepass" if self._encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
        )
        try:
            raw = data.decode(self._encoding, self._errors)
        except UnicodeDecodeError:
            raise ValueError(f"The file is damaged {self._encoding}, so it is left as it is.") from None
        self._mark = "\ufeff" if raw.startswith("\ufeff") else ""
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
            data = whole.encode(self._encoding, self._errors)
        except UnicodeEncodeError as error:
            raise ValueError(
                f"The file is saved as {codecs.lookup(self._encoding).name}, which has no "
                f"{whole[error.start]!r}. Use other characters, or have the file converted to UTF-8."
            ) from None
        again = (self._mark + self._raw).encode(self._encoding, self._errors)
        if again == self.data:
            return data
        # Shift JIS has two codes for some characters, and Python writes only one of them.
        stored = dict(zip(again.splitlines(keepends=True), self.data.splitlines(keepends=True), strict=True))
        return b"".join(stored.get(line, line) for line in data.splitlines(keepends=True))

    def _offset(self, position: int) -> int:
        """Where a position in `text` lies in the stored text, in which a line end may take two places."""
        for match in re.finditer("\r\n", self._raw):
            if match.start() >= position:
                break
            position += 1
        return position


def _as_read(raw: str) -> str:
    return _UNDECODED.sub("\ufffd", plain_line_ends(raw))


def lines_of(text: str) -> list[str]:
    """Lines with their ends. `splitlines` would also split at form feeds and the like."""
    return _LINE.findall(text)


def common_ends(one: Sequence[object], other: Sequence[object]) -> tuple[int, int]:
    """How many items the two share at their start, and how many more at their end."""
    shortest = min(len(one), len(other))
    head = _shared_start(one, other, shortest)
    return head, _shared_start(one[::-1], other[::-1], shortest - head)


def _shared_start(one: Sequence[object], other: Sequence[object], limit: int) -> int:
    length = 0
    for step in (4096, 1):
        while length + step <= limit and one[length : length + step] == other[length : length + step]:
            length += step
    return length


def replace_once(text: str, old: str, new: str) -> str:
    """Replace the one place where `old` stands, or say how to find it."""
    return replace(text, old, new, everywhere=False)[0]


def replace(text: str, old: str, new: str, *, everywhere: bool, advice: str = "") -> tuple[str, str]:
    """The new text, and what the model should know about the match. `advice` is for one that is ambiguous."""
    old, new = plain_line_ends(old), plain_line_ends(new)
    if not old:
        raise ValueError("old is empty. Give the text to replace; to add text, repeat a neighbouring line.")
    if old == new:
        raise ValueError("old and new are the same, so nothing would change.")
    is_exact = old in text
    if is_exact and everywhere:
        return text.replace(old, new), _places(text.count(old))
    matches = _exact_matches(text, old) if is_exact else _loose_matches(text, old, new)
    if not matches:
        raise ValueError(f"The old text is not in the file. {_hint(text, old)}")
    if len(matches) > 1 and not everywhere:
        numbers = ", ".join(str(text.count("\n", 0, start) + 1) for start, _, _ in matches[:5])
        more = " and more" if len(matches) > 5 else ""
        raise ValueError(
            f"The old text occurs more than once: at lines {numbers}{more}. "
            f"Add the text around it, so that it matches one place{advice}."
        )
    pieces, done = [], 0
    for start, end, adapted in matches:
        pieces += [text[done:start], new if adapted is None else adapted]
        done = end
    after = "".join(pieces) + text[done:]
    if is_exact:
        return after, ""
    if after == text:
        raise ValueError("The file's tabs or no-break spaces differ from those in old. Copy them exactly.")
    note = "The file's tabs or no-break spaces differed from those in old, and were kept."
    return after, f"{_places(len(matches))} {note}" if everywhere else note


def _places(count: int) -> str:
    return "Replaced 1 place." if count == 1 else f"Replaced {count} places."


def _exact_matches(text: str, old: str) -> list[tuple[int, int, str | None]]:
    """The first six, overlapping ones included."""
    matches: list[tuple[int, int, str | None]] = []
    start = -1
    while len(matches) <= 5 and (start := text.find(old, start + 1)) >= 0:
        matches.append((start, start + len(old), None))
    return matches


def _loose_matches(text: str, old: str, new: str) -> list[tuple[int, int, str | None]]:
    """The places that differ from `old` only by tabs or no-break spaces, each with `new` in its own style."""
    if not old.strip():
        return []
    gap = f"(?<![{_BLANKS}])[{_BLANKS}]++"
    pattern = "".join(gap if _GAP.fullmatch(token) else re.escape(token) for token in _TOKEN.findall(old))
    matches: list[tuple[int, int, str | None]] = []
    for match in re.finditer(pattern, text):
        begins_line = match.start() == 0 or text[match.start() - 1] == "\n"
        for width in _TAB_WIDTHS:
            if _looks_the_same(old, match[0], width, begins_line):
                matches.append((*match.span(), _in_style_of(match[0], old, new, width, begins_line)))
                break
    return matches


def _looks_the_same(old: str, found: str, width: int, begins_line: bool) -> bool:
    """Indentation must be equally deep, as it has meaning. Elsewhere a tab stands for any run of spaces."""
    for given, stored in zip(_TOKEN.findall(old), _TOKEN.findall(found), strict=True):
        is_equally_wide = len(given.expandtabs(width)) == len(stored.expandtabs(width))
        if not is_equally_wide and (begins_line or "\t" not in given + stored):
            return False
        begins_line = given == "\n"
    return True


def _in_style_of(found: str, old: str, new: str, width: int, begins_line: bool) -> str:
    """`new` with the file's own blanks where it repeats `old`, and indented as the file is."""
    given, stored, wanted = _TOKEN.findall(old), _TOKEN.findall(found), _TOKEN.findall(new)
    tokens = list(wanted)
    for at, to, length in SequenceMatcher(None, given, wanted).get_matching_blocks():
        tokens[to : to + length] = stored[at : at + length]
    indents = {given[index]: stored[index] for index in _indents(given, begins_line)}
    has_tabs = any("\t" in indent for indent in indents.values())
    is_restyled = any(("\t" in one) != ("\t" in other) for one, other in indents.items())
    for index in _indents(wanted, begins_line):
        indent = wanted[index]
        if indent in indents:
            indent = indents[indent]
        elif is_restyled:
            depth = len(indent.expandtabs(width))
            indent = "\t" * (depth // width) + " " * (depth % width) if has_tabs else " " * depth
        tokens[index] = indent
    return "".join(tokens)


def _indents(tokens: list[str], begins_line: bool) -> Iterator[int]:
    for index, token in enumerate(tokens):
        if begins_line and _GAP.fullmatch(token):
            yield index
        begins_line = token == "\n"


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
    if quoted != old.strip("\n") and [line.rstrip() for line in quoted.split("\n")] == [
        line.rstrip() for line in wanted
    ]:
        return f"It differs by spaces at the ends of lines. Copy them too, from line {start + 1}:\n{quoted}"
    return f"Copy it exactly, with its spaces. The closest text is at line {start + 1}:\n{quoted}"


def unified_diff(name: str, before: str | None, after: str) -> str:
    """`before` is None for a new file. Every added line is shown, as somebody has to approve it."""
    old, new = lines_of(before or ""), lines_of(after)
    lines = ["--- /dev/null\n" if before is None else f"--- a/{name}\n", f"+++ b/{name}\n"]
    for hunk in _hunks(old, new):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = hunk[0], hunk[-1]
        lines.append(f"@@ -{_span(old_start, old_end)} +{_span(new_start, new_end)} @@\n")
        for kind, a, b, c, d in hunk:
            if kind == "equal":
                lines += _marked(" ", old[a:b])
                continue
            lines += _marked("-", old[a:b][:_MAX_COMPARED])
            if b - a > _MAX_COMPARED:
                lines.append(f"\\ {b - a - _MAX_COMPARED} more lines are removed\n")
            lines += _marked("+", new[c:d])
    return "".join(lines)


def _hunks(old: list[str], new: list[str]) -> list[list[_Step]]:
    """Only the part between the first and the last change is compared."""
    if old == new:
        return []
    head, tail = common_ends(old, new)
    old_end, new_end = len(old) - tail, len(new) - tail
    hunks: list[list[_Step]] = [[("replace", head, old_end, head, new_end)]]
    if max(old_end, new_end) - head <= _MAX_COMPARED:
        groups = SequenceMatcher(None, old[head:old_end], new[head:new_end]).get_grouped_opcodes(_CONTEXT)
        hunks = [[(k, a + head, b + head, c + head, d + head) for k, a, b, c, d in group] for group in groups]
    start, after = max(0, head - _CONTEXT), min(tail, _CONTEXT)
    hunks[0].insert(0, ("equal", start, head, start, head))
    hunks[-1].append(("equal", old_end, old_end + after, new_end, new_end + after))
    return hunks


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n")
