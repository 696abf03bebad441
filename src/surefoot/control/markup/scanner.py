"""The one pass over a reply that both the parser and the sanitizer make.

`step` is the current mode. This file has the modes that follow Markdown; removal.py acts on markers.
"""

from __future__ import annotations

import re

from surefoot.control.markup import quoting
from surefoot.control.markup.bare import MAX_LEAD_IN, Place, read_bare
from surefoot.control.markup.cursor import BLANKS, Cursor
from surefoot.control.markup.families import RESULT_LEADS
from surefoot.control.markup.markers import (
    FUNCTOOLS,
    LINE_LEADS,
    MARKERS,
    START,
    Role,
    is_cut_marker,
    peek_role,
    read_marker,
)
from surefoot.control.markup.output import Delta
from surefoot.control.markup.reasoning import Block
from surefoot.control.markup.removal import Remover, Rules
from surefoot.core.events import ReasoningDelta, TextDelta

# A line is looked at only if it may begin with code, a call or a marker.
_PROSE_STOPS = re.compile(
    rf"{START}|{FUNCTOOLS}|`|\{{(?=[ \r\n]{{0,20}}(?:[\"']|\Z))|\n(?=[ \t>`~{{\[]"
    rf"|(?:[-*+]|[0-9]{{1,9}}[.)]) {{0,4}}[`~]|Action:|to=f|[^\n]{{0,14}}\Z)"
)
_NOT_PLAIN = re.compile(r"[<\[\]◁`{\n]|f(?:u[a-z]{0,7})?\Z")
_FENCE_STOPS = re.compile(r"\n(?=[ \t>]{0,80}(?:[`~]|\Z))")
_BLANK_LINE = re.compile(r"[^\S\n]*\n")
_LINE_END = re.compile(r"\n")
_INDENTED_STOPS = re.compile(r"\n|<")
_AFTER_BLANK_LINE = re.compile(r"\S[ \t\r]*\n\s*\n\Z")


class Scanner(Remover):
    def __init__(self, rules: Rules, *, in_reasoning: bool = False, guess: bool = False) -> None:
        super().__init__(rules, guess=guess)
        self.step = self._opening if in_reasoning else self.line
        self._fence = quoting.Fence("`", 3, 0)
        self._marks: list[int] = []  # lengths of the backtick runs that are open on this line
        self._bare_from = 0

    def feed(self, chunk: str) -> list[Delta]:
        if not self.waiting and chunk and not _NOT_PLAIN.search(chunk):
            if self.step in (self.prose, self._fenced) and self.out.pass_through(chunk):
                self.skip(chunk)
                return [TextDelta(chunk)]
            if self.step == self.thinking and self.out.reasoning:
                self.out.reasoning.append(chunk)
                self.skip(chunk)
                return [ReasoningDelta(chunk)]
        self.push(chunk)
        return self.out.drain(joinable=bool(self.waiting) or self.is_removing)

    def _opening(self, cur: Cursor) -> None:
        """The template opened a reasoning block, though the model may open it again."""
        ahead = cur.fork()
        ahead.run()
        if peek_role(ahead) in (Role.REASONING, Role.HARMONY):
            self.step = self.line
        else:
            self.begin_reasoning(Block(""))

    def line(self, cur: Cursor) -> None:
        """At the start of a line of the output."""
        start = cur.pos
        self._marks.clear()
        indent = quoting.indentation(cur)
        content = cur.pos
        if self.follows_call and cur.peek(*RESULT_LEADS):
            return self.drop_rest()
        if self.rules.code_blocks and (indent or 0) >= 4 and _AFTER_BLANK_LINE.search(self.out.tail(80)):
            cur.pos, self.step = start, self._indented
            return None
        if lead := cur.take(*LINE_LEADS):
            if not cur.peek("`") and self.act(cur, MARKERS[lead], content, cur.text[start:content]):
                return None
        elif self._bare_call(cur, start, content):
            return None
        cur.pos = start
        fence = quoting.read_fence(cur)
        if fence and self.rules.code_blocks:
            self._fence, self.step = fence, self._fenced
        else:
            cur.pos, self.step = content, self.prose
        return self.keep(cur.text[start : cur.pos])

    def _bare_call(self, cur: Cursor, start: int, content: int) -> bool:
        if not self.rules.bare or cur.char() not in "{[`A" or self.offset + content < self._bare_from:
            return False
        self.may_guess = True
        section = read_bare(cur, self.context, Place(self.out.tail(MAX_LEAD_IN), self.out.size))
        self.may_guess = False
        if section and (not section.bare or (self.rules.doubtful and section.family in self.rules.formats)):
            self.take_section(cur, section, content, cur.text[start:content])
            return True
        self._bare_from = self.offset + cur.pos
        return False

    def prose(self, cur: Cursor) -> None:
        text, start = cur.text, cur.pos
        if self.follows_call and (end := _BLANK_LINE.match(text, start)):
            cur.pos, self.step = end.end(), self.line
            self.keep(end[0])
            return
        match = _PROSE_STOPS.search(text, start)
        if match is None or match.start() > start or match[0] == "\n":
            at_line = match is not None and match[0] == "\n"
            cur.pos = match.start() + at_line if match else len(text)
            if self._marks and text.find("\n", start, cur.pos) >= 0:
                self._marks.clear()
            self.keep(text[start : cur.pos])
            if at_line:
                self.step = self.line
        elif match[0] == "`":
            self._backticks(cur)
        elif match[0] == "{":
            self._brace(cur)
        else:
            self._marker(cur)

    def _brace(self, cur: Cursor) -> None:
        """A JSON call may follow a finished sentence on the same line."""
        start = cur.pos
        is_free = not self._marks and quoting.ends_sentence(self.out.tail(2))
        if not (is_free and self._bare_call(cur, start, start)):
            cur.pos = start + 1
            self.keep("{")

    def _backticks(self, cur: Cursor) -> None:
        run = cur.run(quoting.TICKS)
        length = len(run)
        if length in self._marks:
            del self._marks[self._marks.index(length) :]
        elif length >= 3 and self.rules.code_blocks and quoting.opens_fence_in_line(cur, self.out.tail(8)):
            self._fence, self.step = quoting.Fence("`", length, 4), self._fenced
        elif length <= quoting.LONGEST_SPAN_MARK and self.rules.inline_code:
            self._marks.append(length)
        self.keep(run)

    def _marker(self, cur: Cursor) -> None:
        start = cur.pos
        marker = read_marker(cur)
        if marker is None:
            if cur.ended and not self._marks and is_cut_marker(cur.text[start:]):
                cur.pos = len(cur.text)
                return self.remove()
            cur.pos = start + 1
            return self.keep(cur.text[start])
        if self._marks:
            hugged = self.out.tail(2).rstrip(" ").endswith("`")
            end = quoting.span_end(cur, self._marks, multiline=hugged)
            if end is not None:
                cur.pos = end
                return self.keep(cur.text[start:end])
            self._marks.clear()
        end = cur.pos
        if not self.act(cur, marker, start):
            cur.pos = end
            self.keep(cur.text[start:end])
        return None

    def _fenced(self, cur: Cursor) -> None:
        match = (_LINE_END if self._fence.quoted else _FENCE_STOPS).search(cur.text, cur.pos)
        start, cur.pos = cur.pos, match.end() if match else len(cur.text)
        self.keep(cur.text[start : cur.pos])
        if match:
            self.step = self._fenced_line

    def _fenced_line(self, cur: Cursor) -> None:
        start = cur.pos
        if quoting.leaves_fence(cur, self._fence):
            self._marks.clear()
            self.step = self.line if cur.pos == start else self.prose
        else:
            self.step = self._fenced
        self.keep(cur.text[start : cur.pos])

    def _indented(self, cur: Cursor) -> None:
        """In indented code, which may also be a nested list: a token that ends the reply is no part of it."""
        start = cur.pos
        match = _INDENTED_STOPS.search(cur.text, start)
        if match is None or match.start() > start:
            cur.pos = match.start() if match else len(cur.text)
        elif match[0] == "\n":
            cur.pos, self.step = start + 1, self._indented_line
        else:
            marker = read_marker(cur)
            if (
                marker
                and marker.role is Role.END
                and marker.tag != "</s>"
                and not cur.text[start - 1].isspace()
            ):
                cur.run(BLANKS)
                if not cur.char():
                    return self.remove()
            cur.pos = start + 1
        return self.keep(cur.text[start : cur.pos])

    def _indented_line(self, cur: Cursor) -> None:
        indent = quoting.indentation(cur.fork())
        self.step = self._indented if indent is None or indent >= 4 else self.line
