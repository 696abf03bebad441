"""Reads calls that have no markup: JSON, a Python list, a JSON fence and ReAct.

Data and examples look the same, so these count only at the start of a line or sentence, for an offered
tool, and in the right place.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from surefoot.control.markup.arguments import close_fence, open_fence, resolve_name
from surefoot.control.markup.bodies import (
    ARGUMENT_KEYS,
    NAME,
    Context,
    Draft,
    drafts_from,
    python_calls,
    read_arguments,
    starts_call,
)
from surefoot.control.markup.cursor import BLANKS, Broken, Cursor
from surefoot.control.markup.families import RESULT_LEADS
from surefoot.control.markup.markers import Role, peek_role
from surefoot.control.markup.sections import CallProblem, Section, name_in
from surefoot.control.markup.values import read_value

MAX_LEAD_IN = 200

_FENCES = ("```json", "```JSON", "```")
_AFTER_A_CALL = (Role.END, Role.CALL_END, Role.RESULT, Role.OTHER_TURN, Role.TURN)
_ARGUMENTS_FIELD = re.compile(rf"""["'](?:{"|".join(ARGUMENT_KEYS)})["']\s*:""")
# The end of a lead-in that presents an example, or of data that goes on in the next line.
_NOT_A_LEAD_IN = re.compile(
    r"(?:\b(?:for example|for instance|an example|e\.g\.|looks? like this"
    r"|(?:call|request|JSON) (?:looks|would))(?!\w)[^.\n]*"
    r"|\b(?:por ejemplo|un ejemplo|par exemple|un exemple|zum beispiel|ein beispiel|z\. ?B\.|por exemplo"
    r"|um exemplo)(?!\w)[^.\n]*|(?:例如|比如|示例|举例|例えば|たとえば|例[:：])[^。\n]*"
    r"|\b(?:ejemplo|exempl[eo]|beispiel|formato) ?:"
    r"|\b(?:example(?: [0-9])?|format|syntax|shape) ?:|[\[{(=]|[\]}\"],|\":)\s*\Z",
    re.I,
)


class _NoCall(Exception):
    """What was read is data or code."""


@dataclass(frozen=True, slots=True)
class Place:
    """What has been shown before the call."""

    lead_in: str  # its last characters
    length: int

    @property
    def is_first(self) -> bool:
        return self.length == len(self.lead_in) and not self.lead_in.strip()


def read_bare(cur: Cursor, context: Context, place: Place) -> Section | None:
    """From the start of a line. On None, no bare call begins before the cursor either."""
    context.opens, context.closes, context.name = (), (), None
    start = cur.pos
    if context.schemas and cur.take("Action:"):
        section = read_action(cur, context)
    else:
        family = _family(cur, context)
        if family is None or (family == "fenced_json" and place.length > MAX_LEAD_IN):
            return None
        section = _read_units(cur, context, family, place)
    if section is None or cur.pos == start or _NOT_A_LEAD_IN.search(place.lead_in):
        return None
    section.bare = section.family != "hermes"
    return section


def _family(cur: Cursor, context: Context) -> str | None:
    if starts_call(cur):
        return "llama_json"
    if not context.schemas:
        return None
    ahead = cur.fork()
    if ahead.take("["):
        ahead.run()
        return "pythonic" if _is_offered(ahead.run(NAME), context) and ahead.take("(") else None
    if ahead.take(*_FENCES):
        ahead.run()
        return "fenced_json" if starts_call(ahead) else None
    return None


def _read_units(cur: Cursor, context: Context, family: str, place: Place) -> Section | None:
    """Read calls that follow one another, then judge them by what comes after."""
    drafts: list[Draft] = []
    name = family
    while True:
        start = cur.pos
        try:
            drafts += _read_unit(cur, context, family)
        except _NoCall:
            return None
        except Broken as error:
            return _broken(cur, context, error, start, Section(name, list(drafts)), place)
        if family == "llama_json" and cur.text[start : cur.pos].lstrip("[{ \r\n").startswith('"tool"'):
            name = "tool_params"
        ahead = cur.fork()
        ahead.take_spaced(";", ",")
        gap = ahead.run()
        if _family(ahead, context) != family:
            break
        cur.pos = ahead.pos
    role = peek_role(ahead)
    if role is Role.CALL_END and family == "llama_json":
        return Section("hermes", list(drafts))  # only its opener is missing
    is_last = (
        not ahead.char() or role in _AFTER_A_CALL or ahead.peek(*RESULT_LEADS, "```tool_output", "<|start|>")
    )
    stands_first = place.is_first and "\n" in gap and family != "fenced_json"
    if (is_last or stands_first) and any(_is_offered(draft.name, context) for draft in drafts):
        return Section(name, list(drafts))
    return None


def _read_unit(cur: Cursor, context: Context, family: str) -> list[Draft]:
    if family == "pythonic":
        return python_calls(cur, context) or []
    fenced = open_fence(cur)
    drafts: list[Draft] = []
    while not drafts or (fenced and starts_call(cur)):
        value = read_value(cur)
        try:
            drafts += drafts_from(value, strict=True)
        except Broken:
            raise _NoCall from None
    cur.take("}")
    if fenced and not close_fence(cur):
        raise _NoCall
    return drafts


def _broken(
    cur: Cursor, context: Context, error: Broken, start: int, section: Section, place: Place
) -> Section | None:
    """Report a broken call only if it had named an offered tool and begun its arguments."""
    name = context.name
    if name is None and _ARGUMENTS_FIELD.search(cur.text, start, cur.pos):
        name = name_in(cur.text, start, cur.pos)
    # Further down a reply, bad syntax is more likely an example with placeholders.
    if error.kind == "syntax" and not place.is_first:
        return None
    if name is None or not _is_offered(name, context):
        return None
    section.items.append(CallProblem(error.kind, name, error.detail))
    cur.cut_off()  # nothing shows where it ends
    return section


def read_action(cur: Cursor, context: Context) -> Section | None:
    """From just after "Action:"."""
    start = cur.pos
    ahead = cur.fork()
    if open_fence(ahead) or ahead.peek("{", "["):
        return _action_json(cur, context) if starts_call(ahead) else None
    cur.run(BLANKS)
    tick = cur.take("`")
    name = cur.run(NAME)
    cur.take(tick)
    if not name or not cur.take_spaced("Action Input:"):
        cur.pos = start
        return None
    try:
        return Section("react", [_action_input(cur, name)])
    except Broken as error:
        cur.cut_off()  # nothing shows where it ends
        return Section("react", [CallProblem(error.kind, name, f"Action Input must be JSON. {error.detail}")])


def _action_input(cur: Cursor, name: str) -> Draft:
    ahead = cur.fork()
    if ahead.take_spaced('"', "'") and ahead.char() != "{":
        return Draft(name, positional=[read_value(cur)])
    return Draft(name, read_arguments(cur))


def _action_json(cur: Cursor, context: Context) -> Section | None:
    start = cur.pos
    try:
        drafts = _read_unit(cur, context, "react")
    except _NoCall:
        return None
    except Broken as error:
        return _broken(cur, context, error, start, Section("react"), Place("", 0))
    if not any(_is_offered(draft.name, context) for draft in drafts):
        return None
    return Section("cohere" if '"tool_name"' in cur.text[start : cur.pos] else "react", list(drafts))


def _is_offered(name: str, context: Context) -> bool:
    return resolve_name(name, context.schemas) is not None
