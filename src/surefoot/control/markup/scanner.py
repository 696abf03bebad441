"""The one pass over a reply that both the parser and the sanitizer make.

`step` is the current mode. The modes that act on markers come first, then those that follow Markdown.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from surefoot.control.markup import markers, places
from surefoot.control.markup.bodies import Context
from surefoot.control.markup.frames import Frame, Section
from surefoot.control.markup.markers import AMBIGUOUS, Block, Marker, Role, read_marker, tag_name
from surefoot.control.markup.output import Delta, Feeder
from surefoot.control.markup.values import BLANKS, Cursor, More
from surefoot.core.events import ReasoningDelta, TextDelta

_THOUGHT_TAGS = frozenset(tag for pair in markers.THOUGHT for tag in pair)
# A line is looked at only if it may begin with code, a call or a marker.
_PROSE_STOPS = re.compile(
    rf"{markers.START}|{markers.FUNCTOOLS}|`|\{{(?=[ \r\n]{{0,20}}(?:[\"']|\Z))|\n(?=[ \t>`~{{\[\\⟦【✿]|<<"
    r"|[\w.:/\\-]{1,200}+(?:\(|\s*+(?:[{`<\[]|\Z))"
    rf"|(?:[-*+]|[0-9]{{1,9}}[.)]) {{0,4}}[`~]|Action:|to=f|func_name=|[^\n]{{0,18}}\Z"
    rf"|{'|'.join(map(re.escape, places.CALL_LABELS))})"
)
_NOT_PLAIN = re.compile(r"[<\[\]◁`{\n]|f(?:u[a-z]{0,7})?\Z")
_FENCE_STOPS = re.compile(r"\n(?=[ \t>]{0,80}(?:[`~]|\Z))")
_BLANK_LINE = re.compile(r"[^\S\n]*\n")
_CUT_NAME = re.compile(r"[\w.-]*>?\s*\Z")
_LINE_END = re.compile(r"\n")
_INDENTED_STOPS = re.compile(r"\n|<")
_AFTER_BLANK_LINE = re.compile(r"\S[ \t\r]*\n\s*\n\Z")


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
    formats: frozenset[str] | None = None  # None also accepts frames of no known family
    schemas: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    execute_tool: str | None = None

    def accepts(self, section: Section) -> bool:
        return self.formats is None or section.is_in(self.formats)


class Scanner(Feeder):
    def __init__(self, rules: Rules, *, in_reasoning: bool = False, guess: bool = False) -> None:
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
        self._removed_at = 0  # where the output stood after the last removal
        self._awaited: dict[str, bool] = {}  # closers of openers that stayed; True if that began a line
        self._shows_turns = False  # the reply spells out a chat template
        self._may_resume = False
        self.step = self._opening if in_reasoning else self.line
        self._fence = places.Fence("`", 3, 0)
        self._marks: list[int] = []  # lengths of the backtick runs that are open on this line
        self._bare_from = 0

    def keep(self, text: str) -> None:
        self.out.write(text)
        if self.follows_call and text.strip():
            self.follows_call = False

    def remove(self, indent: str = "") -> None:
        """Count the text just read as removed."""
        self.out.cut(self.out.size)
        self.out.write(indent)
        self.count += 1
        self._removed_at = self.out.size
        self.step = self._join

    def drop_rest(self) -> None:
        self.remove()
        self._may_resume = self._answer_from is None and self.rules.think
        self.step = self._dropped

    def act(self, cur: Cursor, marker: Marker, start: int, indent: str = "") -> bool:
        """Handle the marker from `start` to the cursor. False if it is ordinary text after all."""
        before = self.out.tail(places.LOOK_BACK) + indent
        if marker.role is Role.CALL:
            return self._call(cur, marker, start, before, indent)
        if marker.role is Role.STRIKE or (marker.tag == "</s>" and self._strikes):
            self._strikes += 1 if marker.role is Role.STRIKE else -1
            return False
        if marker.role is Role.HARMONY:
            return self._harmony(cur, marker, start, before)
        if tag_name(marker.tag) in self.rules.keep or self._closes_content(marker, before):
            return False
        if marker.role in (Role.REASONING, Role.REASONING_END):
            return self._reasoning(cur, marker, before)
        if not self._is_leak(cur, marker, before):
            return False
        if marker.role is Role.RESULT and not self.sections:
            self.remove(indent)
            self._closer, self.step = marker.closer, self._result
        elif marker.role in (Role.RESULT, Role.OTHER_TURN) or (
            marker.role is Role.TURN and markers.is_foreign_turn(cur, marker)
        ):
            self.drop_rest()
        else:
            self.remove()
        return True

    def _is_at_edge(self, before: str) -> bool:
        """Whether nothing has been shown since the reply began, or since the last removal."""
        shown = self.out.size - self._removed_at
        return self.follows_call or (shown <= len(before) and not self.out.tail(shown).strip("\ufeff \t\r\n"))

    def _is_leak(self, cur: Cursor, marker: Marker, before: str) -> bool:
        """A leak stands at an edge of the reply, beside another leak, or between sentences."""
        if self._is_at_edge(before):
            is_token = marker.role is not Role.REASONING and not self.count
            return not (cur.peek(" tag", " token", " and <") or (is_token and places.is_subject(cur)))
        is_turn = marker.role in (Role.TURN, Role.OTHER_TURN, Role.HARMONY)
        if self._shows_turns and (is_turn or marker.role in (Role.END, Role.TOKEN)):
            return False
        if places.is_set_apart(before, cur) or (not marker.closer and places.ends_turn(before, cur)):
            return True
        is_block = places.starts_line(before) and not places.is_subject(cur)
        self._shows_turns |= is_turn and is_block
        if marker.closer:
            self._awaited[marker.closer] = is_block
        return False

    def _closes_content(self, marker: Marker, before: str) -> bool:
        """Whether the opener stayed. One that a sentence mentioned has no claim to a later line's start."""
        if marker.tag not in self._awaited:
            return False
        return self._awaited.pop(marker.tag) or not before.endswith("\n")

    def _call(self, cur: Cursor, marker: Marker, start: int, before: str, indent: str) -> bool:
        at_edge, closer = self._is_at_edge(before), "</" + marker.tag[1:]
        if not at_edge and places.is_in_data(before):
            self._awaited[closer] = False
            return False
        after, cur.pos = cur.fork(), start
        frame = Frame(cur, self.context, sure=True)
        section = frame.read()
        cur.pos = max(cur.pos, after.pos)
        is_offered = bool(section and any(self.context.offers(item.name) for item in section.items))
        in_element = not at_edge and places.is_in_element(before)
        if section and (is_offered or not frame.is_broken):
            is_mention = not frame.is_broken and places.is_in_sentence(before, cur)
            is_mention |= marker.tag in AMBIGUOUS and not is_offered and "/>" in section.source[:200]
        elif section is None and marker.tag in AMBIGUOUS:
            is_mention = not (marker.tag == "<function=" and _CUT_NAME.match(cur.text, after.pos))
        else:
            is_apart = at_edge or places.starts_line(before) or places.ends_sentence(before)
            is_cut = section is not None and cur.ended and bool(section.items[-1].name)
            is_closed = at_edge and after.fork().run(places.LINE).rstrip().endswith(closer)
            is_mention = (places.is_subject(after) and not is_closed) or not (is_apart or is_cut)
        is_wanted = in_element or tag_name(marker.tag) in self.rules.keep
        is_mention |= places.starts_quotation(before)  # somebody else's call
        if is_mention or (is_wanted and not is_offered) or (in_element and not self.rules.doubtful):
            self._awaited[closer] = section is None and places.starts_line(before)
            self.step = self.prose
            self.keep(indent + cur.text[start : cur.pos])
            return True
        section = frame.finish(section)
        section.bare = in_element
        self.take_section(cur, section, start, indent)
        return True

    def take_section(self, cur: Cursor, section: Section, start: int, indent: str = "") -> None:
        if section.is_in(self.rules.kept):
            self.keep(indent + cur.text[start : cur.pos])
            self.step = self.prose
        else:
            self.remove(indent)
        self.sections.append(section)
        self.follows_call = True

    def _harmony(self, cur: Cursor, marker: Marker, start: int, before: str) -> bool:
        after, cur.pos = cur.fork(), start
        header = markers.read_harmony(cur)
        if not (header and header.recipient and not places.is_in_data(before)):
            is_kept = tag_name(marker.tag) in self.rules.keep
            if is_kept or not self._is_leak(after, marker, before):
                return False
        if header is None:
            if marker.tag[0] != "<":
                return False
            cur.pos = after.pos
            cur.take("assistant")
            self.remove()
        elif header.foreign:
            self.drop_rest()
        elif header.recipient:
            frame = Frame(cur, self.context, sure=True)
            section = frame.finish(frame.read(header.recipient))
            section.family = "harmony"
            self.take_section(cur, section, start)
        elif header.channel == "analysis" and self.rules.think:
            self.begin_reasoning(Block(markers.ANALYSIS_END))
        else:
            self.remove()
        return True

    def _reasoning(self, cur: Cursor, marker: Marker, before: str) -> bool:
        if not (self.rules.thought if marker.tag in _THOUGHT_TAGS else self.rules.think):
            return False
        if marker.role is Role.REASONING:
            if not self._is_leak(cur, marker, before):
                return False
            if marker.tag == "<|channel>":
                cur.take("thought")
            self.begin_reasoning(Block(marker.closer))
            return True
        if places.is_in_sentence(before, cur) or places.is_joined_to_its_name(before, cur):
            return False
        # Reasoning may leave a quote open, so a closer that ends it at a line's start is never data.
        if not before.endswith("\n") and places.is_in_data(before):
            return False
        self._orphan(cur)
        return True

    def _orphan(self, cur: Cursor) -> None:
        """A closer without an opener: what stands before it was reasoning."""
        if self._answer_from is not None:
            ahead = cur.ahead()
            if not ahead.char() or markers.peek_role(ahead) is Role.END:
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
        marker = markers.next_marker(cur)
        is_quoted = marker and cur.text[start - 1] in '`"' and cur.char() == cur.text[start - 1]
        if marker and not is_quoted and self._block.ends_at(marker):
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
        elif marker := markers.next_marker(cur):
            if marker.role is Role.REASONING_END:
                self._orphan(cur)
            elif marker.role in (Role.REASONING, Role.TURN):
                self._may_resume = False

    def _join(self, cur: Cursor) -> None:
        """After a removal: take its line end along, and the blank lines before an answer."""
        tail = self.out.tail(places.LOOK_BACK)
        if places.starts_line(tail):
            ahead = cur.fork()
            ahead.run(BLANKS)
            if ahead.take("\n", "\r\n"):
                kept = tail.rstrip(" \t") if tail.strip() or self.out.size > len(tail) else ""
                self.out.cut(self.out.size - len(tail) + len(kept))
                self._removed_at, cur.pos = self.out.size, ahead.pos
                if not self.out.size:
                    return
            self.step = self.line
        elif self.follows_call and cur.peek(*markers.RESULT_LEADS):
            self.drop_rest()
        else:
            self.step = self.prose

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
        is_removing = self.step in (self.thinking, self._result, self._join)
        return self.out.drain(joinable=bool(self.waiting) or is_removing)

    def _opening(self, cur: Cursor) -> None:
        """The template opened a reasoning block, though the model may open it again."""
        if markers.peek_role(cur.ahead()) in (Role.REASONING, Role.HARMONY):
            self.step = self.line
        else:
            self.begin_reasoning(Block(""))

    def line(self, cur: Cursor) -> None:
        """At the start of a line of the output."""
        start = cur.pos
        self._marks.clear()
        indent = places.indentation(cur)
        content = cur.pos
        if self.follows_call and cur.peek(*markers.RESULT_LEADS):
            return self.drop_rest()
        if self.rules.code_blocks and (indent or 0) >= 4 and _AFTER_BLANK_LINE.search(self.out.tail(80)):
            cur.pos, self.step = start, self._indented
            return None
        if lead := cur.take(*markers.LINE_LEADS):
            if not cur.peek("`") and self.act(cur, markers.MARKERS[lead], content, cur.text[start:content]):
                return None
        elif (cur.char() != "<" or cur.peek("<<")) and self._bare_call(cur, start, content):
            return None
        cur.pos = start
        fence = places.read_fence(cur)
        if fence and self.rules.code_blocks:
            self._fence, self.step = fence, self._fenced
        else:
            cur.pos, self.step = content, self.prose
        return self.keep(cur.text[start : cur.pos])

    def _bare_call(self, cur: Cursor, start: int, content: int) -> bool:
        if not self.rules.bare or not cur.char().strip() or self.offset + content < self._bare_from:
            return False
        self.may_guess = True
        section = places.read_bare(cur, self.context, self.out.tail(places.MAX_LEAD_IN + 1))
        self.may_guess = False
        if section and not section.family:
            before = self.out.tail(places.LOOK_BACK) + cur.text[start:content]
            section.bare |= places.is_in_element(before)
            section = None if places.is_in_data(before) else section
        if section and (not section.bare or (self.rules.doubtful and self.rules.accepts(section))):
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
        else:
            self._marker(cur)

    def _backticks(self, cur: Cursor) -> None:
        run = cur.run(places.TICKS)
        length = len(run)
        if length in self._marks:
            del self._marks[self._marks.index(length) :]
        elif length >= 3 and self.rules.code_blocks and places.opens_fence_in_line(cur, self.out.tail(8)):
            self._fence, self.step = places.Fence("`", length, 4), self._fenced
        elif length <= places.LONGEST_SPAN_MARK and self.rules.inline_code:
            self._marks.append(length)
        self.keep(run)

    def _marker(self, cur: Cursor) -> None:
        """A call in JSON or in an unknown frame may follow a finished sentence on the same line."""
        start, before = cur.pos, self.out.tail(80)
        is_free = not self._marks and (places.starts_line(before) or places.ends_sentence(before))
        if is_free and cur.char() in "<{" and self._bare_call(cur, start, start):
            return None
        cur.pos, cur.ended = start, False
        marker = read_marker(cur)
        if marker is None:
            if cur.ended and not self._marks and markers.is_cut_marker(cur.text[start:]):
                cur.pos = len(cur.text)
                return self.remove()
            cur.pos = start + 1
            return self.keep(cur.text[start])
        if self._marks:
            hugged = self.out.tail(2).rstrip(" ").endswith("`")
            end = places.span_end(cur, self._marks, multiline=hugged)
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
        if places.leaves_fence(cur, self._fence):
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
            is_end = marker and marker.role is Role.END and marker.tag != "</s>"
            if is_end and not cur.text[start - 1].isspace() and cur.is_at_end():
                return self.remove()
            cur.pos = start + 1
        return self.keep(cur.text[start : cur.pos])

    def _indented_line(self, cur: Cursor) -> None:
        indent = places.indentation(cur.fork())
        self.step = self._indented if indent is None or indent >= 4 else self.line
