"""What each kind of marker does to the text around it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from surefoot.control.markup.arguments import resolve_name
from surefoot.control.markup.bodies import Context
from surefoot.control.markup.cursor import BLANKS, Cursor, More
from surefoot.control.markup.families import AMBIGUOUS, FORMATS, RESULT_LEADS, THOUGHT
from surefoot.control.markup.feeder import Feeder
from surefoot.control.markup.headers import read_harmony, read_turn
from surefoot.control.markup.markers import FIND, LONGEST, Marker, Role, fragment, read_marker, tag_name
from surefoot.control.markup.quoting import (
    ends_empty_pair,
    is_in_sentence,
    is_joined_to_its_name,
    is_named,
    starts_line,
    starts_quotation,
)
from surefoot.control.markup.reasoning import ANALYSIS_END, Block, is_backticked, opens_block
from surefoot.control.markup.sections import (
    Section,
    families_of,
    read_harmony_call,
    read_section,
    read_wreck,
)

_THOUGHT_TAGS = frozenset(tag for pair in THOUGHT for tag in pair)
_HEAD_REST = re.compile(r"[\w.-]{0,200}(?:>\s{0,20}(?:</?[a-z]{0,10})?)?")


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    think: bool = True
    thought: bool = True
    code_blocks: bool = True
    inline_code: bool = True
    bare: bool = True
    doubtful: bool = True  # calls without markup are removed wherever they are found
    keep: frozenset[str] = frozenset()  # names of the tags that were asked for
    kept: frozenset[str] = frozenset()  # families whose calls stay in the text
    formats: frozenset[str] = frozenset(FORMATS)
    schemas: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    execute_tool: str | None = None


class Remover(Feeder):
    line: Callable[[Cursor], None]
    prose: Callable[[Cursor], None]

    def __init__(self, rules: Rules, *, guess: bool) -> None:
        super().__init__(guess=guess)
        self.rules = rules
        self.context = Context(rules.schemas, rules.execute_tool)
        self.count = 0
        self.sections: list[Section] = []
        self.drafted: list[Section] = []  # calls that proved to be in reasoning
        self.follows_call = False
        self._block = Block("")
        self._closer = ""
        self._answer_from: int | None = None  # where the output stood when reasoning last ended
        self._strikes = 0
        self._may_resume = False

    @property
    def is_removing(self) -> bool:
        return self.step in (self.thinking, self._result, self._join)

    def keep(self, text: str) -> None:
        self.out.write(text)
        if self.follows_call and text.strip():
            self.follows_call = False

    def remove(self, indent: str = "") -> None:
        """Count the text just read as removed."""
        self.out.cut(self.out.size)
        self.out.write(indent)
        self.count += 1
        self.step = self._join

    def drop_rest(self) -> None:
        self.remove()
        self._may_resume = self._answer_from is None and self.rules.think
        self.step = self._dropped

    def act(self, cur: Cursor, marker: Marker, start: int, indent: str = "") -> bool:
        """Handle the marker from `start` to the cursor. False if it is ordinary text after all."""
        before = self.out.tail(LONGEST)
        if marker.role not in (Role.CALL, Role.HARMONY) and tag_name(marker.tag) in self.rules.keep:
            return False
        match marker.role:
            case Role.CALL:
                return self._call(cur, marker, start, before, indent)
            case Role.HARMONY:
                return self._harmony(cur, marker, start, before)
            case Role.REASONING | Role.REASONING_END:
                return self._reasoning(cur, marker, before)
            case Role.STRIKE:
                self._strikes += 1
                return False
            case Role.END if marker.tag == "</s>" and self._strikes:
                self._strikes -= 1
                return False
            case Role.END | Role.TOKEN:
                if is_in_sentence(before, cur) and cur.peek(" token", " tag", " marker"):
                    return False
                self.remove()
                return True
        return self._boundary(cur, marker, before, indent)

    def _boundary(self, cur: Cursor, marker: Marker, before: str, indent: str) -> bool:
        if (
            ends_empty_pair(before)
            or is_named(before, cur)
            or (is_in_sentence(before, cur) and not self.follows_call)
        ):
            return False
        if marker.role is Role.RESULT and not self.sections:
            self.remove(indent)
            self._closer, self.step = marker.closer, self._result
        elif marker.role in (Role.RESULT, Role.OTHER_TURN) or (
            marker.role is Role.TURN and read_turn(cur, marker).foreign
        ):
            self.drop_rest()
        else:
            self.remove()
        return True

    def _call(self, cur: Cursor, marker: Marker, start: int, before: str, indent: str) -> bool:
        after = cur.fork()
        families = families_of(marker.tag, self.rules.kept or self.rules.formats)
        cur.pos = start
        section = read_section(cur, families, self.context)
        if section is None:
            if marker.tag in AMBIGUOUS and not _is_cut_head(after, marker):
                return False
            if is_named(before, after) or is_in_sentence(before, after):
                return False
            cur.pos = after.pos
            section = read_wreck(cur, families[0])
        if tag_name(marker.tag) in self.rules.keep and not any(
            resolve_name(item.name or "", self.rules.schemas) for item in section.items
        ):
            return False
        if starts_quotation(before) and section.family not in self.rules.kept:
            self.remove()  # somebody else's call
            return True
        self.take_section(cur, section, start, indent)
        return True

    def take_section(self, cur: Cursor, section: Section, start: int, indent: str = "") -> None:
        if section.family in self.rules.kept:
            self.keep(indent + cur.text[start : cur.pos])
            self.step = self.prose
        else:
            self.remove(indent)
        self.sections.append(section)
        self.follows_call = True

    def _harmony(self, cur: Cursor, marker: Marker, start: int, before: str) -> bool:
        after, cur.pos = cur.fork(), start
        header = read_harmony(cur)
        if header is None:
            if marker.tag[0] != "<" or is_named(before, after):
                return False
            cur.pos = after.pos
            cur.take("assistant")
            self.remove()
        elif header.foreign:
            self.drop_rest()
        elif header.recipient:
            self.take_section(cur, read_harmony_call(cur, header.recipient, self.context), start)
        elif header.channel == "analysis" and self.rules.think:
            self.begin_reasoning(Block(ANALYSIS_END))
        else:
            self.remove()
        return True

    def _reasoning(self, cur: Cursor, marker: Marker, before: str) -> bool:
        if not (self.rules.thought if marker.tag in _THOUGHT_TAGS else self.rules.think):
            return False
        if marker.role is Role.REASONING:
            if not opens_block(marker, before, cur):
                return False
            if marker.tag == "<|channel>":
                cur.take("thought")
            self.begin_reasoning(Block(marker.closer))
            return True
        if ends_empty_pair(before) or is_in_sentence(before, cur) or is_joined_to_its_name(before, cur):
            return False
        self._orphan(cur)
        return True

    def _orphan(self, cur: Cursor) -> None:
        """A closer without an opener: what stands before it was reasoning."""
        if self._answer_from is not None:
            ahead = cur.fork()
            ahead.run()
            ending = read_marker(ahead.fork())
            if not ahead.char() or (ending and ending.role is Role.END):
                return self.remove()  # a surplus closer must not cost the answer
        start = min(self._answer_from or 0, self.out.size)
        thought = self.out.since(start)
        self.out.cut(start)
        self.out.think(thought)
        self.drafted += self.sections
        self.sections.clear()
        self._answer_from, self.follows_call = start, False
        return self.remove()

    def begin_reasoning(self, block: Block) -> None:
        self.remove()
        self._block, self.step = block, self.thinking

    def thinking(self, cur: Cursor) -> None:
        start = cur.pos
        marker = _next_marker(cur)
        if marker and not is_backticked(cur, start) and self._block.ends_at(marker):
            if marker.role is Role.HARMONY:
                cur.pos = start
            self._answer_from, self.step = self.out.size, self._join
        else:
            self.out.think(cur.text[start : cur.pos])

    def _result(self, cur: Cursor) -> None:
        end = cur.text.find(self._closer, cur.pos)
        safe = len(cur.text) - (0 if cur.final else len(self._closer))
        if end >= 0:
            cur.pos, self.step = end + len(self._closer), self._join
        elif safe > cur.pos:
            cur.pos = safe
        else:
            raise More

    def _dropped(self, cur: Cursor) -> None:
        """After an invented result or turn, unless all that proves to have been reasoning."""
        if not self._may_resume:
            cur.pos = len(cur.text)
        elif marker := _next_marker(cur):
            if marker.role is Role.REASONING_END:
                self._orphan(cur)
            elif marker.role in (Role.REASONING, Role.TURN):
                self._may_resume = False

    def _join(self, cur: Cursor) -> None:
        """After a removal: take its line end along, and any marker that the two sides would form."""
        tail = self.out.tail(LONGEST)
        if starts_line(tail):
            ahead = cur.fork()
            ahead.run(BLANKS)
            if ahead.take("\n", "\r\n"):
                self.out.cut(self.out.size - len(tail) + len(tail.rstrip(" \t")))
                cur.pos = ahead.pos
            self.step = self.line
            return
        if self.follows_call and cur.peek(*RESULT_LEADS):
            self.drop_rest()
            return
        if head := fragment(tail):
            rest = cur.text[cur.pos : cur.pos + 4 * LONGEST]
            joined = Cursor(head + rest, final=cur.final or len(rest) == 4 * LONGEST)
            marker = read_marker(joined)
            if marker and marker.role is not Role.STRIKE and joined.pos > len(head):
                cur.pos += joined.pos - len(head)
                self.out.cut(self.out.size - len(head))
                self.count += 1
                return
        self.step = self.prose


def _next_marker(cur: Cursor) -> Marker | None:
    """Take the marker at the cursor, or else some text that holds none."""
    start = cur.pos
    match = FIND.search(cur.text, start)
    if match is None or match.start() > start:
        cur.pos = match.start() if match else len(cur.text)
        return None
    marker = read_marker(cur)
    if marker is None:
        cur.pos = start + 1
    return marker


def _is_cut_head(after: Cursor, marker: Marker) -> bool:
    """Whether the text ends within, or just after, a tag such as `<function=name>`."""
    if marker.tag != "<function=":
        return False
    ahead = after.fork()
    ahead.run(_HEAD_REST)
    return ahead.ended
