"""Recognises single markers: by shape first, then by a look-up in the table of families."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from surefoot.control.markup.cursor import Cursor
from surefoot.control.markup.families import AMBIGUOUS, FAMILIES, THINK, THOUGHT


class Role(Enum):
    CALL = auto()
    CALL_END = auto()
    REASONING = auto()
    REASONING_END = auto()
    RESULT = auto()
    RESULT_END = auto()
    HARMONY = auto()
    TURN = auto()
    OTHER_TURN = auto()
    END = auto()
    TOKEN = auto()
    STRIKE = auto()  # HTML's <s>, whose closer is also an end-of-text token


@dataclass(frozen=True, slots=True)
class Marker:
    role: Role
    tag: str  # as the table has it, without a namespace
    closer: str = ""


def _entries() -> Iterator[Marker]:
    for family in FAMILIES:
        for role, tags in (
            (Role.CALL, family.opens + family.heads),
            (Role.CALL_END, [tag for tag in family.closes if tag not in AMBIGUOUS]),
            (Role.OTHER_TURN, family.others),
            (Role.END, family.ends),
            (Role.TOKEN, family.tokens),
        ):
            yield from (Marker(role, tag) for tag in tags)
        for role, end_role, pairs in (
            (Role.REASONING, Role.REASONING_END, family.reasoning + THINK + THOUGHT),
            (Role.RESULT, Role.RESULT_END, family.results),
            (Role.TURN, Role.TOKEN, family.turns),
        ):
            for opener, closer in pairs:
                yield Marker(role, opener, closer)
                if closer and closer not in AMBIGUOUS:
                    yield Marker(end_role, closer)
    yield from (Marker(Role.HARMONY, tag) for tag in ("<|start|>", "<|channel|>", "to=functions."))
    yield from (Marker(Role.STRIKE, tag) for tag in ("<s>", "<s "))


MARKERS = {marker.tag: marker for marker in _entries()}
LONGEST = 64
# Markers that count only at the start of a line.
LINE_LEADS = tuple(sorted((tag for tag in MARKERS if tag.startswith(("`", "to="))), key=len, reverse=True))

_BRACKETED = tuple(tag for tag in MARKERS if tag[0] in "[]◁")
_TAG_BODY = r"</?(?:[A-Za-z|｜][\w|｜▁/:\"-]{0,60})?"
_TAG = re.compile(_TAG_BODY)
_ATTRIBUTES = re.compile(r"[^<>\n]{0,200}")
_NAMESPACE = re.compile(r"^(</?)[\w-]+:")
_TOKEN = re.compile(r"<\|/?[A-Za-z0-9]+_[\w:/-]*\|>|</?｜[\w｜▁]+>", re.ASCII)
_TAG_IN_WORDS = re.compile(
    r"\b(think|thinking|thought|reasoning|reflection|tool_[a-z]+)[\"'`*]{0,2}"
    r"(?=(?:,? (?:and |or )?[\w\"'`]+(?= ?,| and | or )){0,3}(?:,? (?:and|or) [\w\"'`]+)?"
    r"[ -](?:xml )?(?:tag|element)s?\b)"
)
_REASONING_ROLES = (Role.REASONING, Role.REASONING_END)

# Where a marker may begin, or the text ends in what may be the beginning of one.
START = r"<(?=[A-Za-z|｜/]|\Z)|\[(?=[A-Z/]|[eg](?:[~M]|\Z)|\Z)|◁|\](?=~|\Z)"
FUNCTOOLS = r"f(?<![A-Za-z0-9_]f)(?:unctools(?=\[)|(?:u|un|unc|unct|uncto|unctoo|unctool|unctools)?\Z)"
FIND = re.compile(START)
_FRAGMENT = re.compile(rf"{_TAG_BODY}|\[/?[A-Za-z_~]{{0,20}}|\]~?!?b?|◁/?[a-z]{{0,5}}")


def read_marker(cur: Cursor) -> Marker | None:
    """Take the marker that begins here. If there is none, the cursor is left anywhere."""
    first = cur.char()
    if first == "f":
        return MARKERS["functools"] if cur.take("functools") and cur.peek("[") else None
    if first != "<":
        return MARKERS.get(cur.take(*_BRACKETED))
    tag = cur.run(_TAG) + cur.take(">", "=", " ")
    if tag in MARKERS:
        return MARKERS[tag]
    if _TOKEN.fullmatch(tag):
        return Marker(Role.TOKEN, tag)
    marker = MARKERS.get(_NAMESPACE.sub(r"\1", tag[:-1]) + ">")
    if marker is None or marker.role not in _REASONING_ROLES:
        return None
    if tag.endswith(" "):
        attributes = cur.run(_ATTRIBUTES)
        if "=" not in attributes or attributes.endswith("/") or not cur.take(">"):
            return None
    return marker if cur.text[cur.pos - 1] == ">" else None


def tag_name(tag: str) -> str:
    """The name that a tag's opener and closer share: "think" for `</think>`."""
    return tag.strip("<>/|｜[]◁▷`= ").lower()


def tags_in(text: str) -> frozenset[str]:
    """The names of the removable tags and tokens that a prompt mentions, to pass as `keep`."""
    names = set()
    for site in FIND.finditer(text):
        marker = read_marker(Cursor(text, site.start()))
        if marker and marker.role is not Role.STRIKE:
            names.add(tag_name(marker.tag))
    lowered = text.lower()
    if "tag" in lowered or "element" in lowered:
        names.update(_TAG_IN_WORDS.findall(lowered))
    return frozenset(names)


def peek_role(cur: Cursor) -> Role | None:
    """The role of the marker that begins here, if one does."""
    marker = read_marker(cur.fork())
    return marker.role if marker else None


def fragment(text: str) -> str:
    """The end of the text, if that could be the first part of a marker."""
    end = text[max(*map(text.rfind, "<[]◁"), 0) :]
    return end if _FRAGMENT.fullmatch(end) else ""


def is_cut_marker(rest: str) -> bool:
    """Whether the last characters of a reply are unmistakably the first part of a marker."""
    return (
        len(rest) > 4
        and any(char in rest for char in "_|｜")
        and any(tag.startswith(rest) for tag in MARKERS)
    )
