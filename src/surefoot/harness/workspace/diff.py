"""Shows a change as a unified diff."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher

from surefoot.harness.workspace.editing import common_ends, lines_of

_CONTEXT = 3
_MAX_COMPARED = 2000  # Matching lines takes quadratic time, so a larger change is shown as one block.


def unified_diff(name: str, before: str | None, after: str) -> str:
    """`before` is None for a new file. Every added line is shown, as somebody has to approve it."""
    old, new = lines_of(before or ""), lines_of(after)
    skip, tail = (max(0, shared - _CONTEXT) for shared in common_ends(old, new))
    old, new = old[skip : len(old) - tail], new[skip : len(new) - tail]
    lines = ["--- /dev/null\n" if before is None else f"--- a/{name}\n", f"+++ b/{name}\n"]
    if max(len(old), len(new)) <= _MAX_COMPARED:
        hunks = list(SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT))
    else:
        hunks = [[("replace", 0, len(old), 0, len(new))]]
    for hunk in hunks:
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = hunk[0], hunk[-1]
        lines.append(f"@@ -{_span(skip, old_start, old_end)} +{_span(skip, new_start, new_end)} @@\n")
        for kind, a, b, c, d in hunk:
            if kind == "equal":
                lines += _marked(" ", old[a:b])
                continue
            lines += _marked("-", old[a:b][:_MAX_COMPARED])
            if b - a > _MAX_COMPARED:
                lines.append(f"\\ {b - a - _MAX_COMPARED} more lines are removed\n")
            lines += _marked("+", new[c:d])
    return "".join(lines)


def _span(skip: int, start: int, end: int) -> str:
    return f"{skip + start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n")
