"""Where a reasoning block begins and ends."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from surefoot.control.markup.cursor import Cursor
from surefoot.control.markup.families import THINK, THOUGHT
from surefoot.control.markup.markers import START, Marker, Role, read_marker
from surefoot.control.markup.quoting import ends_sentence, indentation, is_in_sentence, is_named, starts_line

_STOPS = re.compile(rf"{START}|\n")
_COMMON_CLOSERS = {closer for _, closer in THINK + THOUGHT}
ANALYSIS_END = "<|end|>"
_HARMONY_ENDS = (ANALYSIS_END, "<|start|>", "<|channel|>", "<|return|>", "<|call|>")


@dataclass(slots=True)
class Block:
    """An open reasoning block. `closer` is empty where the chat template opened it."""

    closer: str
    inner: set[str] = field(default_factory=set)  # closers of other blocks opened inside it

    def ends_at(self, marker: Marker) -> bool:
        if self.closer == ANALYSIS_END:
            return marker.tag in _HARMONY_ENDS
        if marker.role is Role.REASONING and marker.closer != (self.closer or "</think>"):
            self.inner.add(marker.closer)
        if marker.role is not Role.REASONING_END:
            return False
        if marker.tag in self.inner:
            self.inner.remove(marker.tag)
            return False
        # Models mix up </think> and </thinking>, but not the tags of different families.
        return not self.closer or marker.tag == self.closer or {marker.tag, self.closer} <= _COMMON_CLOSERS


def is_backticked(cur: Cursor, start: int) -> bool:
    return start > 0 and cur.text[start - 1] == "`" and cur.char() == "`"


def opens_block(marker: Marker, before: str, after: Cursor) -> bool:
    """Whether an opening tag is meant, rather than mentioned or part of a type such as List<thought>."""
    if starts_line(before):
        return not (after.fork().take(" tag", " token") and is_named(before, after))
    if is_named(before, after):
        return False
    spaced = is_in_sentence(before, after)
    if not spaced and (ends_sentence(before) or marker.tag[:2] in ("<|", "◁t")):
        return True
    if marker.tag.startswith("<think") and after.peek("\n", "\r\n"):
        return True
    return _is_closed(after.fork(), marker, same_paragraph=spaced)


def _is_closed(cur: Cursor, opener: Marker, *, same_paragraph: bool) -> bool:
    """The look ends at the next opener, so no text is searched twice."""
    block = Block(opener.closer)
    while match := _STOPS.search(cur.text, cur.pos):
        if match[0] == "\n":
            cur.pos = match.end()
            if (indentation(cur) is None and same_paragraph) or (same_paragraph and cur.peek("```")):
                return False
            continue
        cur.pos = match.start()
        marker = read_marker(cur)
        if marker is None:
            cur.pos = match.end()
        elif marker.role is Role.REASONING:
            return False
        elif block.ends_at(marker) and not is_backticked(cur, match.start()):
            return True
    cur.starve()
    return False
