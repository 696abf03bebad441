"""Shows a change as a unified diff."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher

from surefoot.harness.workspace.editing import common_ends, lines_of

_Step = tuple[str, int, int, int, int]
_CONTEXT = 3
_MAX_COMPARED = 2000  # Matching lines takes quadratic time, so a larger change is shown as one block.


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
