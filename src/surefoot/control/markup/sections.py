"""Reads a call with markup, from its first marker to its last."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache

from surefoot.control.markup.bodies import NAME_KEYS, Body, Context, Draft, read_arguments
from surefoot.control.markup.cursor import CUT_OFF, Broken, Cursor, ProblemKind
from surefoot.control.markup.families import FAMILIES, Family
from surefoot.control.markup.tagged import any_of

HARMONY = Family(name="harmony", closes=("<|call|>", "<|end|>"))
_NAME_FIELD = re.compile(rf"""["'](?:{"|".join(NAME_KEYS)})["']\s*:\s*["']([^"'\n]{{1,200}})["']""")
_GLIMPSE = 300


@dataclass(frozen=True, slots=True)
class CallProblem:
    """Why something that looked like a call is not one. `detail` can be shown to the model.

    `certain` is False where the text has no markup and stands amid prose, and so may be only an example.
    """

    kind: ProblemKind
    name: str | None = None
    detail: str = ""
    certain: bool = field(default=True, kw_only=True)


@dataclass(slots=True)
class Section:
    family: str
    items: list[Draft | CallProblem] = field(default_factory=list)
    bare: bool = False  # no markup shows that it is meant as a call


@cache
def families_of(tag: str, preferred: frozenset[str]) -> Sequence[Family]:
    found = [family for family in FAMILIES if tag in family.opens or tag in family.heads]
    return sorted(found, key=lambda family: family.name not in preferred)


def read_section(cur: Cursor, families: Sequence[Family], context: Context) -> Section | None:
    """Try each family's bodies. None if no call follows the marker at the cursor."""
    start = cur.pos
    for family in families:
        context.opens, context.closes = family.opens, family.closes
        cur.pos = start
        # Bounded, because a run of openers with no call after it is read again from each of them.
        for _ in range(3):
            if not cur.take_spaced(*family.opens):
                break
        inside = cur.pos
        for body in family.bodies:
            cur.pos, cur.ended = inside, False
            if items := _read_body(cur, body, family, context):
                _read_rest(cur, body, family, context, items, _sharing(family, families))
                return Section(family.name, items)
    return None


def _sharing(family: Family, families: Sequence[Family]) -> list[str]:
    """Where the opener is missing, the closer may be that of any family with this body."""
    return [tag for other in families if other.bodies[0] == family.bodies[0] for tag in other.closes]


def read_harmony_call(cur: Cursor, recipient: str, context: Context) -> Section:
    def body(cur: Cursor, context: Context) -> list[Draft]:
        context.name = recipient
        return [Draft(recipient, {} if cur.fork().take_spaced(*HARMONY.closes) else read_arguments(cur))]

    items = _read_body(cur, body, HARMONY, context)
    _take_closers(cur, HARMONY.closes)
    return Section(HARMONY.name, items)


def read_wreck(cur: Cursor, family: Family) -> Section:
    """Take markup that holds no call of any known kind."""
    closed = _recover(cur, family)
    _take_closers(cur, family.closes)
    if closed:
        return Section(family.name, [CallProblem("syntax", None, "The call markup holds no readable call.")])
    return Section(family.name, [CallProblem("cut_off", None, CUT_OFF)])


def name_in(text: str, start: int, end: int) -> str | None:
    """The name near the beginning of a JSON call that could not be read."""
    match = _NAME_FIELD.search(text, start, min(end, start + _GLIMPSE))
    return match[1] if match else None


def _read_body(cur: Cursor, body: Body, family: Family, context: Context) -> list[Draft | CallProblem]:
    start, context.name = cur.pos, None
    try:
        return list(body(cur, context) or ())
    except Broken as error:
        name = context.name or name_in(cur.text, start, cur.pos)
        _recover(cur, family)
        return [CallProblem(error.kind, name, error.detail)]


def _read_rest(
    cur: Cursor,
    body: Body,
    family: Family,
    context: Context,
    items: list[Draft | CallProblem],
    closes: list[str],
) -> None:
    while cur.fork().take_spaced(*family.heads):
        ahead = cur.fork()
        more = _read_body(ahead, body, family, context)
        if not more:
            break
        items += more
        cur.pos = ahead.pos
    _take_closers(cur, closes)


def _take_closers(cur: Cursor, closes: Collection[str]) -> None:
    ahead = cur.fork()
    if ahead.take_spaced("]", ">", ")") and ahead.fork().take_spaced(*closes):
        cur.pos = ahead.pos  # a surplus bracket
    while closer := cur.take_spaced(*closes):
        if closer == "```":  # another fence would be an opener
            return
    ahead = cur.fork()
    ahead.run()
    if ahead.char() and not ahead.peek(*closes) and ahead.ended:  # the text ends inside a closer
        cur.pos = len(cur.text)


def _recover(cur: Cursor, family: Family) -> bool:
    """Move to where a broken call ends. False if that is the end of the text."""
    match = any_of(*(family.closes or family.opens), "</think>").search(cur.text, cur.pos)
    if match is None:
        cur.starve()
    cur.pos = match.start() if match else len(cur.text)
    return match is not None
