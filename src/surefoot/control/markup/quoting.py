"""Tells quoted markup from live markup: Markdown code, and prose that merely mentions a tag."""

from __future__ import annotations

import re
from dataclasses import dataclass

from surefoot.control.markup.cursor import BLANKS, Cursor
from surefoot.control.markup.markers import Role, peek_role

LONGEST_SPAN_MARK = 8  # a longer run of backticks opens no inline code
TICKS = re.compile(r"`*")

_MARGIN = re.compile(r"[ \t>]{0,80}")
_BULLET = re.compile(r"(?:[-*+] {0,4}|[0-9]{1,9}(?:[.)] {0,4})?)?")
_RUNS = {"`": TICKS, "~": re.compile(r"~*")}
_INFO = re.compile(r"[^`\n]{0,200}")
_LABEL = re.compile(r"[\w+-]{0,20}\r?")
_SPAN_STOPS = re.compile(r"`+|\n")
_LINE_REST = re.compile(r"[ \t\r]*")
_WORD = re.compile(r"(?: [A-Za-z]{0,12})?")
_SENTENCE_ENDS = tuple(".!?。！？")
_ARTICLE = re.compile(r"(?:\b(?:a|an|the|A|An|The|opening|closing) |[\"'“‘(])\Z")
_KEPT_OPENER = re.compile(
    r"[ \"'“‘(]<[\w:]*(?:think|thought|reasoning|reflection|_)\w*>(?:\.\.\.|…| \.\.\. )?\Z"
)
_ABOUT_A_TAG = re.compile(r" (?:(?:tag|token|marker|block|element)s?|and|or|is|are)")
_JOINED_TO_A_TAG = ("-Tag", "标签", "標籤", "标记", "タグ", "トークン", " 标签", " 标记", " タグ")
_QUOTE_MARGIN = re.compile(r"(?:\A|\n) {0,3}(?:> ?)+\Z")


@dataclass(frozen=True, slots=True)
class Fence:
    mark: str
    length: int
    margin: int
    quoted: bool = False  # inside a block quote, whose end is the fence's too


def read_fence(cur: Cursor) -> Fence | None:
    """Take the opening of a fence, from the start of its line."""
    start = cur.pos
    quoted = ">" in cur.run(_MARGIN)
    cur.run(_BULLET)
    margin, mark = cur.pos - start, cur.char()
    if mark not in _RUNS or (length := len(cur.run(_RUNS[mark]))) < 3:
        return None
    ahead = cur.fork()
    info = ahead.run(_INFO)
    if (ahead.char() not in ("\n", "") and mark == "`") or info.startswith("<|"):
        return None
    return Fence(mark, length, margin, quoted)


def opens_fence_in_line(cur: Cursor, before: str) -> bool:
    """Whether the backticks just taken open a fence although text stands before them."""
    ahead = cur.fork()
    label = ahead.run(_LABEL).strip()
    return ahead.char() == "\n" and bool(label or before.rstrip().endswith(":"))


def leaves_fence(cur: Cursor, fence: Fence) -> bool:
    """From the start of a line. If the fence ends here, the cursor is left at its end."""
    start = cur.pos
    margin = cur.run(_MARGIN)
    if fence.quoted and ">" not in margin:
        cur.pos = start
        return True
    if len(margin) > fence.margin + 3 or (">" in margin and not fence.quoted):
        return False
    if len(cur.run(_RUNS[fence.mark])) < fence.length:
        return False
    ahead = cur.fork()
    ahead.run(_LINE_REST)
    return ahead.char() in ("\n", "") or peek_role(ahead) is Role.END


def indentation(cur: Cursor) -> int | None:
    """Take a line's indentation and give its width, or None for a blank line."""
    blanks = cur.run(BLANKS)
    return None if cur.char() in ("\r", "\n", "") else len(blanks) + 3 * blanks.count("\t")


def span_end(cur: Cursor, marks: list[int], *, multiline: bool) -> int | None:
    """The start of the run of backticks that closes one of the open `marks`."""
    ahead = cur.fork()
    while match := _SPAN_STOPS.search(cur.text, ahead.pos):
        ahead.pos = match.start()
        if match[0] != "\n":
            if len(ahead.run(TICKS)) in marks:
                return match.start()
            continue
        ahead.pos += 1
        if not multiline or indentation(ahead) is None:
            return None
    cur.starve()
    return None


def starts_line(before: str) -> bool:
    return before.rstrip(" \t\ufeff")[-1:] in ("", "\n")


def starts_quotation(before: str) -> bool:
    return bool(_QUOTE_MARGIN.search(before))


def ends_sentence(before: str) -> bool:
    return before.rstrip(" ").endswith(_SENTENCE_ENDS)


def is_joined_to_its_name(before: str, after: Cursor) -> bool:
    """Whether the word for "tag" follows, in a language that needs no space or article around it."""
    return bool(after.peek(*_JOINED_TO_A_TAG)) and not (starts_line(before) or ends_sentence(before))


def is_named(before: str, after: Cursor) -> bool:
    """Whether the words around a tag speak of it: "a <think> tag", "<think> and </think>"."""
    if is_joined_to_its_name(before, after):
        return True
    ahead = after.fork()
    if _ABOUT_A_TAG.fullmatch(ahead.run(_WORD)) and ahead.char() in (" ", ".", ",", ":", "\n", ""):
        return not ends_sentence(before)
    empty = after.peek("...</", "…</", " ... </", "</")
    return bool(empty or _ARTICLE.search(before)) and is_in_sentence(before, after)


def ends_empty_pair(before: str) -> bool:
    """Whether a closing tag completes a mention such as "<think>...</think>"."""
    return bool(_KEPT_OPENER.search(before))


def is_in_sentence(before: str, after: Cursor) -> bool:
    """Whether a tag stands like a word in the middle of a sentence."""
    if starts_line(before) or ends_sentence(before) or before[-1] not in " \"'“‘(*>/":
        return False
    ahead = after.fork()
    word = ahead.run(_WORD)
    if word:
        return word[1:2].islower() or word == " "
    return bool(ahead.peek(*".,;:!?)*\"'”’…", "</", "/<"))
