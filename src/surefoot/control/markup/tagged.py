"""Bodies that put each argument, as plain text, between tags."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from surefoot.control.markup.bodies import NAME, Context, Draft, read_arguments
from surefoot.control.markup.cursor import Broken, Cursor
from surefoot.control.markup.values import read_whole

_KEY = re.compile(r"[^<>\"'\n]{0,200}")
_ATTRIBUTES = re.compile(r"[^<>\n]{0,200}")
_LINE_ENDS = ("\r\n", "\n")


@cache
def any_of(*options: str) -> re.Pattern[str]:
    return re.compile("|".join(re.escape(option) for option in options if option))


@dataclass(frozen=True, slots=True, kw_only=True)
class Tagged:
    """`call name> parameter key> value end_parameter ... end_call`.

    Where `call` is empty the name stands alone, and the family's own closer ends the call.
    """

    call: str = ""
    end_call: str = ""
    parameter: str
    after_key: tuple[str, ...] = (">",)
    end_parameter: str
    padded: bool = False  # a value may stand on lines of its own
    or_json: bool = False  # one JSON object may stand in for the parameters

    def __call__(self, cur: Cursor, context: Context) -> list[Draft] | None:
        name = self._name(cur)
        if name and self.call and cur.text.endswith("/>", 0, cur.pos):
            return [Draft(name)]
        ends = (self.end_call, *context.closes) if self.end_call else context.closes
        as_json = self.or_json and cur.fork().take_spaced("{")
        if not name or not (as_json or cur.fork().take_spaced(self.parameter, *ends)):
            return None
        context.name = name
        draft = Draft(name, read_arguments(cur) if as_json else {})
        unseen = set(context.parameters(name))
        while cur.take_spaced(self.parameter):
            key = _label(cur)
            is_json = 'string="false"' in cur.run(_ATTRIBUTES)
            for tag in self.after_key:
                cur.expect(tag)
            unseen.discard(key)
            draft.arguments[key] = self._value(cur, context, ends, unseen)
            if is_json:
                with suppress(Broken):
                    draft.arguments[key] = read_whole(draft.arguments[key])
        # Without its end, a call may have lost arguments.
        if not cur.fork().take_spaced(*ends, *context.opens):
            raise cur.broken(ends[0])
        if self.end_call:
            cur.take_spaced(self.end_call)
        return [draft]

    def _name(self, cur: Cursor) -> str:
        if not self.call:
            spaced = cur.run().startswith(" ")
            name = cur.run(NAME)
            # "<tool_call> and </tool_call>" calls no tool named "and".
            return "" if spaced and not cur.fork().take_spaced(self.parameter) else name
        if not cur.take_spaced(self.call):
            return ""
        name = _label(cur)
        return name if cur.take_spaced(">", "/>") else ""

    def _value(self, cur: Cursor, context: Context, ends: tuple[str, ...], unseen: Collection[str]) -> str:
        """Nothing in a value is escaped, so a tag ends it only if what follows fits."""
        start = cur.pos
        calls = parameters = 0  # opened inside the value
        opener, closer = self.call or context.opens[0], ends[0]
        tags = any_of(self.end_parameter, self.parameter, opener, closer)
        while match := tags.search(cur.text, cur.pos):
            tag, at = match[0], match.start()
            cur.pos = match.end()
            starts_line = cur.text[at - 1] == "\n"
            if tag == opener:
                ahead = cur.fork(at if self.call else cur.pos)
                calls += bool(self._name(ahead) and ahead.take_spaced(self.parameter))
            elif calls:
                calls -= tag == closer
            elif tag == self.end_parameter:
                if self._ends_value(cur.fork(), (*ends, *context.opens), unseen if parameters else None):
                    return self._trim(cur.text[start:at])
                parameters = max(parameters - 1, 0)
            elif starts_line and self.padded and self._lost_closer(cur.fork(), tag, context, unseen):
                cur.pos = at
                return self._trim(cur.text[start:at], closed=False)
            else:
                parameters += tag == self.parameter
        raise cur.cut_off()

    def _ends_value(self, ahead: Cursor, ends: tuple[str, ...], keys: Collection[str] | None) -> bool:
        if ahead.take_spaced(self.parameter):
            return keys is None or _label(ahead) in keys
        return bool(ahead.take_spaced(*ends))

    def _lost_closer(self, ahead: Cursor, tag: str, context: Context, unseen: Collection[str]) -> bool:
        if tag == self.parameter:
            return _label(ahead) in unseen
        if not ahead.take_spaced(*context.closes):
            return False
        ahead.run()
        return not ahead.char() or bool(ahead.peek(*context.opens))

    def _trim(self, value: str, *, closed: bool = True) -> str:
        if self.padded and (value.startswith(_LINE_ENDS) or not closed):
            line_end = "\r\n" if value.startswith("\r\n") else "\n"
            return value.removeprefix(line_end).removesuffix(line_end)
        return value


def _label(cur: Cursor) -> str:
    quote = cur.take('"', "'")
    label = cur.run(_KEY).strip()
    cur.take(quote)
    return label


def name_and_params(cur: Cursor, context: Context) -> list[Draft] | None:
    """`<name>f</name><params>...</params>`, which hold JSON or an element for each argument."""
    if not cur.take_spaced("<name>"):
        return None
    cur.run()
    context.name = name = cur.run(NAME)
    cur.expect("</name>")
    opener = cur.take_spaced("<params>", "<parameters>", "<arguments>")
    if not opener:
        if not cur.fork().take_spaced(*context.closes):
            raise cur.broken("<params>")
        return [Draft(name)]
    arguments: dict[str, Any] = {} if cur.fork().take_spaced("<") else read_arguments(cur)
    while not cur.take_spaced(opener.replace("<", "</")):
        cur.expect("<")
        key = cur.run(NAME)
        cur.expect(">")
        arguments[key] = cur.until(f"</{key}>")
    return [Draft(name, arguments)]


def command(cur: Cursor, context: Context) -> list[Draft] | None:
    """`<command>...</command>`: the one argument of the tool that the caller named for it."""
    if not cur.take_spaced("<command>"):
        return None
    context.name = name = context.execute_tool or "execute"
    start = cur.pos
    cur.until("</command>")
    while not cur.fork().take_spaced(*context.closes, "<command>"):
        ahead = cur.fork()
        ahead.run()
        if not ahead.char():
            break
        cur.until("</command>")
    text = cur.text[start : cur.pos - len("</command>")].strip()
    if context.execute_tool is None:
        raise Broken("unknown_tool", "No tool takes <execute> blocks. Call a tool by its name.")
    return [
        Draft(name, {"command": text}) if "command" in context.parameters(name) else Draft(name, {}, [text])
    ]
