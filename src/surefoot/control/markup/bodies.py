"""The ways in which a call is written between its family's tags.

A body reader returns None, after a short look, if the text is not of its kind. Once it is sure of the
kind, it returns the calls or raises `Broken`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from surefoot.control.markup.arguments import as_arguments, close_fence, open_fence, resolve_name
from surefoot.control.markup.cursor import BLANKS, Broken, Cursor
from surefoot.control.markup.values import read_object, read_value

NAME = re.compile(r"[\w.:/-]{0,200}")
NAME_KEYS = ("name", "tool_name", "tool", "action", "function", "recipient_name")
ARGUMENT_KEYS = ("arguments", "parameters", "params", "args", "input", "action_input", "tool_input")
OTHER_KEYS = ("id", "type", "index", "tool_call_id", "call_id")
ENVELOPE_KEYS = ("tool_calls", "function_call", "tool_call", "function")
_IDENTIFIER = re.compile(r"(?:[^\W\d][\w.-]{0,200})?")


@dataclass(slots=True)
class Draft:
    """A call as it was written, before it is checked against the tools."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    positional: list[Any] = field(default_factory=list)


@dataclass(slots=True)
class Context:
    """What a body reader may know, and where it notes the name of a call that may yet break."""

    schemas: Mapping[str, Mapping[str, Any]]
    execute_tool: str | None = None
    opens: tuple[str, ...] = ()
    closes: tuple[str, ...] = ()
    name: str | None = None

    def parameters(self, name: str) -> Mapping[str, Any]:
        properties = self.schemas.get(resolve_name(name, self.schemas) or "", {}).get("properties")
        return properties if isinstance(properties, Mapping) else {}


Body: TypeAlias = Callable[[Cursor, Context], list[Draft] | None]


def json_calls(cur: Cursor, context: Context) -> list[Draft] | None:
    """Objects that hold a name and arguments: alone, in a list, or one after another."""
    fenced = open_fence(cur)
    if not starts_json(cur):
        return None
    drafts: list[Draft] = []
    while True:
        value = read_object(cur, or_before=context.closes) if cur.char() == "{" else read_value(cur)
        drafts += drafts_from(value)
        while cur.take_spaced("}"):
            pass
        ahead = cur.fork()
        ahead.take_spaced(";", ",")
        ahead.run()
        if not starts_call(ahead):
            break
        cur.pos = ahead.pos
    cur.take(";")
    if fenced:
        close_fence(cur)
    return drafts


def starts_json(cur: Cursor) -> bool:
    ahead = cur.fork()
    ahead.take("[")
    return bool(ahead.take_spaced("{"))


def starts_call(cur: Cursor) -> bool:
    """Whether JSON begins here with a key that a call would have."""
    ahead = cur.fork()
    ahead.take("[")
    if not (ahead.take_spaced("{") and ahead.take_spaced('"', "'")):
        return False
    key = ahead.run(NAME)
    return key in (*NAME_KEYS, *ARGUMENT_KEYS, *OTHER_KEYS, *ENVELOPE_KEYS, "role")


def drafts_from(value: Any, *, strict: bool = False) -> list[Draft]:
    """`strict` is for JSON without markup, which must have a call's keys and no others."""
    if isinstance(value, list) and value:
        return [draft for item in value for draft in drafts_from(item, strict=strict)]
    if not isinstance(value, dict):
        raise Broken("syntax", 'A call must be a JSON object with "name" and "arguments".')
    rest = {key: item for key, item in value.items() if key not in OTHER_KEYS}
    for outer in ENVELOPE_KEYS:
        if isinstance(rest.get(outer), dict | list) and (
            not strict or rest.keys() <= {outer, "role", "content"}
        ):
            return drafts_from(rest[outer], strict=strict)
    name_key = next((key for key in NAME_KEYS if isinstance(rest.get(key), str)), None)
    if name_key is None:
        raise Broken("syntax", 'The call has no "name".')
    name = rest.pop(name_key)
    key = next((key for key in ARGUMENT_KEYS if key in rest), None)
    if strict and (key is None or len(rest) > 1 or _is_schema(rest[key])):
        raise Broken("syntax", "This is data.")
    if key is None:  # the arguments, if any, stand beside the name
        return [Draft(name, {key: item for key, item in value.items() if key != name_key} if rest else {})]
    return [Draft(name, as_arguments(rest[key]))]


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") == "object" and "properties" in value


def read_arguments(cur: Cursor) -> dict[str, Any]:
    fenced = open_fence(cur)
    arguments = as_arguments(read_value(cur))
    while cur.take_spaced("}"):
        pass
    if fenced:
        close_fence(cur)
    return arguments


@dataclass(frozen=True, slots=True, kw_only=True)
class Named:
    """A name, then its arguments as one value: `prefix name [id_tag id] separator {...}`."""

    prefix: tuple[str, ...] = ()
    separators: tuple[str, ...] = ()
    id_tag: str = ""

    def __call__(self, cur: Cursor, context: Context) -> list[Draft] | None:
        if self.prefix and not cur.take_spaced(*self.prefix):
            return None
        spaced = bool(cur.run(BLANKS))
        cur.run()
        name = cur.run(NAME)
        if self.id_tag and cur.take(self.id_tag):
            cur.run(NAME)
        separated = cur.take_spaced(*self.separators)
        if not name or (spaced and not separated and not self.prefix):
            return None
        if separated and cur.fork().take_spaced(*context.closes):
            return [Draft(name)]
        if not (cur.fork().take_spaced("{", "```") or (separated and not self.prefix)):
            return None
        context.name = name
        return [Draft(name, read_arguments(cur))]


def python_calls(cur: Cursor, context: Context) -> list[Draft] | None:
    """`[f(a=1), g()]`, or such calls on lines of their own, perhaps inside `print(...)`."""
    listed = cur.take_spaced("[")
    cur.run()
    if not starts_python(cur):
        return None
    drafts = []
    while True:
        printed = cur.take("print(")
        drafts.append(_python_call(cur, context))
        if printed:
            cur.expect(")")
        cur.take_spaced(",", ";")
        ahead = cur.fork()
        ahead.run()
        if not starts_python(ahead):
            cur.ended |= ahead.ended
            break
        cur.pos = ahead.pos
    if listed:
        cur.expect("]")
    return drafts


def starts_python(cur: Cursor) -> bool:
    ahead = cur.fork()
    return bool(ahead.run(_IDENTIFIER) and ahead.take("("))


def _python_call(cur: Cursor, context: Context) -> Draft:
    cur.run()
    draft = Draft(cur.run(_IDENTIFIER))
    cur.expect("(")
    context.name = draft.name
    while not cur.take_spaced(")"):
        cur.run()
        start = cur.pos
        key = cur.run(_IDENTIFIER)
        if key and cur.take_spaced("="):
            draft.arguments[key] = read_value(cur, python=True)
        elif cur.ended:
            raise cur.cut_off()
        else:
            cur.pos = start
            draft.positional.append(read_value(cur, python=True))
        if not cur.take_spaced(",") and not cur.fork().take_spaced(")"):
            raise cur.broken("',' or ')'")
    return draft
