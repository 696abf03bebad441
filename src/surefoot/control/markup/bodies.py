"""Calls written as JSON or as Python, whatever stands around them.

A reader returns None, after a short look, if the text is not of its kind. Once it is sure of the kind, it
returns the calls or raises `Broken`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from surefoot.control.markup.arguments import ARGUMENT_KEYS, as_arguments, fold, properties_of, resolve_name
from surefoot.control.markup.values import Broken, Cursor, ProblemKind, read_container, read_value, read_whole

NAME = re.compile(r"[\w.:/\\-]{0,200}")
_TOOL_WORDS = ("tool", "action", "function", "func", "api")
NAME_KEYS = ("name", "recipient_name", *(f"{word}_name" for word in _TOOL_WORDS), *_TOOL_WORDS)
OTHER_KEYS = ("id", "type", "index", "tool_call_id", "call_id")
_REMARK_KEYS = ("thought", "reason", "reasoning", "explanation")
_ENVELOPE_KEYS = ("tool_calls", "function_calls", "function_call", "tool_call", "function")
_FIRST_KEYS = (*NAME_KEYS, *ARGUMENT_KEYS, *OTHER_KEYS, *_REMARK_KEYS, *_ENVELOPE_KEYS, "role")
_NAME_FIELD = re.compile(rf"""["'](?:{"|".join(NAME_KEYS)})["']\s*:\s*["']([^"'\n]{{1,200}})["']""")
_GLIMPSE = 300
_IDENTIFIER = re.compile(r"(?:[^\W\d][\w.\\-]{0,200})?")
_WRAPPERS = {"[": "]", "\\[": "\\]", "(": ")", "{": "}", "**": "**", "`": "`", "'": "'", '"': '"'}
_WRAPPING = re.compile(r"(?:[\[({]\s{0,40}|[\\'\"`]|\*\*){0,5}")
_MOST_WRAPPERS = 8
SPELLED_OUT = ('func_name="', "func_name='", "func_name=")  # as in [func_name=f, params={...}]
GAP = re.compile(r"(?:\s|#[^\n]*)*+")  # white space and comments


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
class Draft:
    """A call as it was written, before it is checked against the tools."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    positional: list[Any] = field(default_factory=list)


@dataclass
class Context:
    """What a reader may know, and where it notes the name of a call that may yet break."""

    schemas: Mapping[str, Mapping[str, Any]]
    execute_tool: str | None = None
    name: str | None = None

    @cached_property
    def initials(self) -> set[str]:
        """How a call that begins with its name may begin, so that other lines need not be held back."""
        names = (*self.schemas, "functions", "tools", "default_api", "print", "call")
        return {name.partition("_")[0][:3] or "_" for name in names}

    def offers(self, name: str | None) -> bool:
        return resolve_name(name or "", self.schemas) is not None

    def schema(self, name: str) -> Mapping[str, Any]:
        return self.schemas.get(resolve_name(name, self.schemas) or "", {})

    def parameters(self, name: str) -> Mapping[str, Any]:
        return properties_of(self.schema(name))

    def takes(self, name: str, key: str) -> bool:
        return fold(key) in map(fold, self.parameters(name))


def json_calls(
    cur: Cursor, context: Context, *, strict: bool, alone: bool = False, ends: tuple[str, ...] = ()
) -> list[Draft] | None:
    """Objects that hold a name and arguments: alone, in a list, or one after another.

    `strict` is for what may be data, and `alone` reads one value. An end may stand in for the last brace.
    """
    ahead = cur.fork()
    ahead.take("[")
    if not (starts_call(cur, context) if strict else ahead.take_spaced("{")):
        return None
    drafts: list[Draft] = []
    while True:
        value = read_container(cur, ends=ends) if cur.char() == "{" else read_value(cur)
        try:
            drafts += drafts_from(value, context, strict=strict)
        except Broken:
            if strict:
                return None
            raise
        while cur.take_spaced("}"):
            pass
        ahead = next_item(cur)
        if alone or not starts_call(ahead, context):
            break
        cur.pos = ahead.pos
    cur.take(";")
    return drafts


def next_item(cur: Cursor) -> Cursor:
    """A cursor past what may stand between two calls."""
    ahead = cur.fork()
    ahead.take_spaced(";", ",")
    return ahead.ahead()


def starts_call(cur: Cursor, context: Context) -> bool:
    """Whether JSON begins here with a key that a call would have."""
    ahead = cur.fork()
    ahead.take("[")
    if not (ahead.take_spaced("{") and ahead.take_spaced('"', "'")):
        return False
    key = ahead.run(NAME).replace("\\", "")
    return key in _FIRST_KEYS or context.offers(key)


def drafts_from(value: Any, context: Context, *, strict: bool) -> list[Draft]:
    """`strict` is for JSON without markup, which must have a call's keys and no others."""
    if isinstance(value, list) and value:
        return [draft for item in value for draft in drafts_from(item, context, strict=strict)]
    if not isinstance(value, dict):
        raise Broken("syntax", 'A call must be a JSON object with "name" and "arguments".')
    rest = {key.replace("\\_", "_"): item for key, item in value.items() if key not in OTHER_KEYS}
    for outer in _ENVELOPE_KEYS:
        if isinstance(rest.get(outer), dict | list) and (
            not strict or rest.keys() <= {outer, "role", "content"}
        ):
            return drafts_from(rest[outer], context, strict=strict)
    name_key = next((key for key in NAME_KEYS if isinstance(rest.get(key), str)), None)
    if name_key is None:
        drafts = [Draft(name, item) for name, item in rest.items() if isinstance(item, dict)]
        if drafts and len(drafts) == len(rest) and all(fits(draft, context) for draft in drafts):
            return drafts  # each tool's name is the key of its arguments
        raise Broken("syntax", 'The call has no "name".')
    name = rest.pop(name_key)
    key = next((key for key in ARGUMENT_KEYS if key in rest), None)
    if key is None:  # the arguments, if any, stand beside the name
        labels = [name_key, *(key for key in OTHER_KEYS if not context.takes(name, key))]
        draft = Draft(name, {key: item for key, item in value.items() if key not in labels} if rest else {})
        if not strict or (rest and all(context.takes(name, key) for key in draft.arguments)):
            return [draft]
    elif not strict or (rest.keys() <= {key, *_REMARK_KEYS} and not _is_schema(rest[key])):
        return [Draft(name, as_arguments(rest[key]))]
    raise Broken("syntax", "This is data.")


def fits(draft: Draft, context: Context) -> bool:
    """Whether something that may be data names an offered tool and has arguments like that tool's."""
    if not context.offers(draft.name):
        return False
    if not draft.arguments:
        return bool(draft.positional) or not context.schema(draft.name).get("required")
    is_open = "properties" not in context.schema(draft.name)
    return is_open or any(context.takes(draft.name, key) or key == "arguments" for key in draft.arguments)


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") == "object" and "properties" in value


def name_in(text: str, start: int, end: int) -> str | None:
    """The name near the beginning of a JSON call that could not be read."""
    match = _NAME_FIELD.search(text, start, min(end, start + _GLIMPSE))
    return match[1] if match else None


def python_calls(cur: Cursor, context: Context, depth: int = 0) -> list[Draft] | None:
    """`f(a=1)` and runs of such calls, in any mix of brackets, quotes and `print(...)`."""
    if not called_name(cur):
        return None
    if depth > _MOST_WRAPPERS:
        raise Broken("too_deep", "The calls are nested too deeply. Write them as one list.")
    drafts = []
    while True:
        drafts += _wrapped_calls(cur, context, depth)
        cur.take_spaced(",", ";")
        ahead = cur.fork()
        ahead.run(GAP)
        if not called_name(ahead):
            ahead.run(_IDENTIFIER)
            cur.ended |= ahead.ended
            return drafts
        cur.pos = ahead.pos


def called_name(cur: Cursor) -> str:
    """The name of the Python call that begins here, if one does."""
    ahead = cur.fork()
    ahead.run(_WRAPPING)
    if ahead.take("print("):
        ahead.run(_WRAPPING)
    is_spelled_out = ahead.take(*SPELLED_OUT)
    name = ahead.run(_IDENTIFIER)
    return name if name and (is_spelled_out or ahead.take("(")) else ""


def _wrapped_calls(cur: Cursor, context: Context, depth: int) -> list[Draft]:
    start = cur.pos
    opener = cur.take("print(", *_WRAPPERS)
    if not opener:
        return [_python_call(cur, context)]
    cur.run()
    try:
        drafts = python_calls(cur, context, depth + 1) or []
        cur.expect(_WRAPPERS.get(opener, ")"))
    except Broken as error:
        if opener not in "'\"" or error.kind != "syntax":
            raise
        cur.pos = start  # a true string, whose quotes inside are escaped
        drafts = read_whole(read_value(cur), lambda inner: python_calls(inner, context, depth + 1) or [])
    return drafts


def _python_call(cur: Cursor, context: Context) -> Draft:
    cur.run()
    lead = cur.take(*SPELLED_OUT)
    draft = Draft(cur.run(_IDENTIFIER))
    context.name = draft.name
    if lead:
        cur.take('"', "'")
        cur.expect(",")
        cur.take_spaced(*ARGUMENT_KEYS)
        cur.expect("=")
        return Draft(draft.name, as_arguments(read_value(cur)))
    cur.expect("(")
    while not cur.take_spaced(")"):
        cur.run()
        start = cur.pos
        key = cur.run(_IDENTIFIER)
        if key and cur.take_spaced("=", ":"):
            draft.arguments[key] = read_value(cur, python=True)
        elif cur.ended:
            raise cur.cut_off()
        else:
            cur.pos = start
            draft.positional.append(read_value(cur, python=True))
        if not cur.take_spaced(",") and not cur.fork().take_spaced(")"):
            raise cur.broken("',' or ')'")
    match draft.positional:
        case [dict() as given] if not draft.arguments and fits(Draft(draft.name, given), context):
            return Draft(draft.name, given)
    return draft
