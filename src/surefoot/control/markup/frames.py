"""Reads a call by its shape: a name and arguments inside any frame of tags or tokens."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from surefoot.control.markup import bodies
from surefoot.control.markup.arguments import (
    ARGUMENT_KEYS,
    as_arguments,
    close_fence,
    open_fence,
    read_fenced,
)
from surefoot.control.markup.bodies import NAME, OTHER_KEYS, CallProblem, Context, Draft, fits
from surefoot.control.markup.markers import START, Role, Tag, peek_role, read_tag
from surefoot.control.markup.values import CUT_OFF, Broken, Cursor, read_whole

# How each family's calls begin. Reading needs none of this: only `formats` and `model` do.
_FAMILIES = {
    "hermes": r"<tool_calls?>\s*(?:[{\[`]|[\w.]+\()|[{\[]\s*[{\"']",
    "smollm2": r"<tool_call>\s*[{\[`]",
    "qwen3_coder": r"(?:<tool_call>\s*)?<function[= ][^>{]*>\s*<",
    "glm": r"<tool_call>\s*[\w.:/-]+\s*[<{]",
    "name_params": r"<tool_call>\s*<name>",
    "execute": r"<execute>",
    "mistral_old": r"\[TOOL_CALLS\]\s*[{\[]",
    "mistral_args": r"\[TOOL_CALLS\]\s*\w",
    "llama_python_tag": r"<\|python_",
    "llama_function_tag": r"(?:<tool_call>\s*)?<function=[^<]*(?:\{|</function>)",
    "deepseek_v3": r"(?:<.tool▁calls?▁begin.>\s*)+function<",
    "deepseek_v31": r"(?:<.tool▁calls?▁begin.>\s*)++(?!function<)",
    "deepseek_dsml": r"<｜DSML｜",
    "kimi_k2": r"<\|tool_call(?:s_section)?_begin",
    "invoke_xml": r"<function_calls>|<invoke ",
    "minimax": r"<minimax:|<invoke ",
    "gemma_tool_code": r"```tool_",
    "functiongemma": r"<start_function_call>",
    "gemma4": r"<\|tool_call>",
    "granite": r"<\|tool_call\|>|<function_call>",
    "phi4": r"<\|tool_call\|>|functools",
    "cohere": r"<\|START_ACTION",
    "nemotron": r"<TOOLCALL>",
    "lfm2": r"<\|tool_call_start",
    "seed_oss": r"<seed:tool_call>|<function=",
}
FORMATS = (*_FAMILIES, "harmony", "llama_json", "pythonic", "tool_params", "fenced_json", "react")
MODELS = {
    "qwen": ("hermes", "qwen3_coder"),
    "mistral": ("mistral_old", "mistral_args"),
    "llama": ("llama_python_tag", "llama_function_tag", "llama_json", "pythonic"),
    "deepseek": ("deepseek_v3", "deepseek_v31", "deepseek_dsml"),
    "kimi": ("kimi_k2",),
    "gpt-oss": ("harmony",),
    "claude": ("invoke_xml",),
    "gemma": ("gemma_tool_code", "functiongemma", "gemma4"),
    "phi": ("phi4",),
}

_MOST_PARTS = 16
_HEAD_WORDS = frozenset({"name", "id", "sep", "type"})
_USUAL = Tag("<tool_call>", "tool_call", "</tool_call>")  # stands in for an opener that was lost
_LINE_ENDS = ("\r\n", "\n")
_TEXT = re.compile(r"[^<\n]{0,500}")


@dataclass(slots=True)
class Section:
    """The calls of one stretch of a reply. One with markup has its `source` in place of a `family`."""

    items: list[Draft | CallProblem] = field(default_factory=list)
    family: str = ""
    source: str = ""
    bare: bool = False  # nothing shows that it is meant as a call

    def is_in(self, families: Collection[str]) -> bool:
        if self.family:
            return self.family in families
        return any(re.match(_FAMILIES[name], self.source) for name in families if name in _FAMILIES)


class Frame:
    """Reads from a frame's first tag to its last.

    `sure` says that the first tag is call markup. Any other frame must name an offered tool.
    """

    def __init__(self, cur: Cursor, context: Context, *, sure: bool) -> None:
        self._cur = cur
        self._context = context
        self._sure = sure
        self._start = cur.pos
        self.open: dict[str, Tag] = {}  # by closer
        self._first: Tag | None = None
        self.is_broken = False

    @property
    def is_marked(self) -> bool:
        """Whether the frame speaks of a call, rather than being any XML element or a log's `[INFO]`."""
        first = self._first
        return self._sure or bool(first and (first.speaks_of_calls or {"|", "｜"}.intersection(first.stem)))

    def read(self, recipient: str = "") -> Section | None:
        """None if no call is here. After a broken one, the cursor stays at the fault until `finish`."""
        cur, section = self._cur, Section()
        if lead := cur.take("```tool_code", "```tool_call", "functools"):
            self._enter(Tag(lead, lead, "```" if lead[0] == "`" else "<|/tool_call|>"))
        while True:
            start, self._context.name, cur.ended = cur.pos, None, False
            try:
                drafts = self._call(recipient)
            except Broken as error:
                name = self._context.name or bodies.name_in(cur.text, start, cur.pos)
                section.items.append(CallProblem(error.kind, name, error.detail))
                self.is_broken = True
                break
            if not drafts:
                cur.pos = start
                break
            section.items += drafts
            stems = {tag.stem for tag in self.open.values()}
            self._leave()
            ahead = cur.ahead()
            following = read_tag(ahead) if 0 < len(self.open) < _MOST_PARTS and not recipient else None
            if not following or not (following.label or following.stem in stems):
                break
        section.source = cur.text[self._start : cur.pos]
        return section if section.items else None

    def finish(self, section: Section | None) -> Section:
        """Move past a broken call, or past markup that holds no call of any shape."""
        is_closed = (section and not self.is_broken) or self._recover()
        if is_closed:
            return section or Section(
                [CallProblem("syntax", None, "The call markup holds no readable call.")]
            )
        return section or Section([CallProblem("cut_off", None, CUT_OFF)])

    def _recover(self) -> bool:
        cur, closer = self._cur, (self._first or _USUAL).closer
        for site in re.compile(rf"{START}|{re.escape(closer)}").finditer(cur.text, cur.pos):
            cur.pos = site.start()
            if peek_role(cur) is Role.CALL_END or cur.peek(closer, "</think>", "<|end|>", "[TOOL_CALLS]"):
                self._leave()
                return True
        cur.cut_off()
        return False

    def _enter(self, tag: Tag) -> None:
        self._first = self._first or tag
        if not tag.empty:
            self.open[tag.closer] = tag

    def _leave(self) -> None:
        """Take the tags that close the call."""
        cur = self._cur
        while True:
            ahead = cur.fork()
            ahead.take_spaced("]", ">", ")")  # a surplus bracket
            ahead.run()
            start, role = ahead.pos, peek_role(ahead)
            if closer := ahead.take(*self.open, "</function>", "</invoke>"):
                self.open.pop(closer, None)
            elif not self._is_closer(read_tag(ahead), role):
                is_cut = ahead.ended and cur.text[start : start + 1] in ("<", "`")
                cur.pos = len(cur.text) if is_cut else cur.pos
                return
            elif self.open:
                self.open.popitem()
            cur.pos = ahead.pos

    def _is_closer(self, tag: Tag | None, role: Role | None) -> bool:
        if tag is None or role not in (None, Role.TOKEN):
            return role is Role.CALL_END
        return tag.closing and (tag.is_token or tag.speaks_of_calls)

    def _call(self, name: str) -> list[Draft] | None:
        """Step over tags and words until both a name and its arguments have shown."""
        cur, context = self._cur, self._context
        draft, last = Draft(name), None
        for _ in range(_MOST_PARTS):
            cur.run()
            context.name = draft.name or None
            if drafts := self._body(draft):
                return drafts
            ahead = cur.fork()
            tag, role = read_tag(ahead), peek_role(cur)
            if tag is None:
                cur.ended |= ahead.ended
                if not self._word(draft, last):
                    break
            elif self._ends_head(tag, role, ahead):
                is_named = self._sure or any(context.offers(t.label or t.name) for t in self.open.values())
                return [draft] if draft.name and is_named else None
            elif role not in (None, Role.CALL, Role.TOKEN):
                return None
            elif draft.name and self._is_parameter(tag, draft.name):
                return self._parameters(draft)
            else:
                cur.pos = ahead.pos
                if self._head(tag, draft):
                    return [draft]
                cur.take(": ")
            last = tag
        self._insist(draft)
        return None

    def _insist(self, draft: Draft) -> None:
        """Markup that has named its tool must not pass for text."""
        first = self._first
        is_meant = self._sure or (self.is_marked and first and (first.is_token or first.label))
        if is_meant and draft.name and (self._cur.ended or self._context.offers(draft.name)):
            raise self._cur.broken("the arguments, as a JSON object,")

    def _body(self, draft: Draft) -> list[Draft] | None:
        cur, context = self._cur, self._context
        if draft.name:
            if not cur.peek("{", "```") or not (self._sure or context.offers(draft.name)):
                return None
            draft.arguments |= as_arguments(read_fenced(cur))
            return [draft]
        if self._first is None:
            return None
        start = cur.pos
        fenced = open_fence(cur)
        drafts = bodies.python_calls(cur, context) or bodies.json_calls(
            cur, context, strict=not self._sure, ends=(*self.open,)
        )
        if not drafts:
            cur.pos = start
        elif fenced:
            close_fence(cur)
        return drafts

    def _word(self, draft: Draft, last: Tag | None) -> bool:
        """Take a name, an id, or the one value of a tag that is named after its tool."""
        cur, context = self._cur, self._context
        if last and not last.closing and last.name == draft.name:
            draft.positional.append(cur.run(_TEXT).strip())
            return bool(cur.peek(last.closer))
        if (last is None and draft.name) or (last and last.stem == "<execute>"):
            return False
        word = cur.run(NAME)
        is_filler = word == "function" or bool(last and {"id", "server"}.intersection(last.words))
        if context.offers(draft.name):
            return bool(word) and is_filler
        if not is_filler or (context.offers(word) and word == "function"):
            draft.name = word
        return bool(word)

    def _ends_head(self, tag: Tag, role: Role | None, after: Cursor) -> bool:
        """Whether a tag ends the call before any argument, unlike the `</name>` after its name."""
        if role in (Role.CALL_END, Role.END):
            return True
        is_end = tag.closing and not _HEAD_WORDS.intersection(tag.words)
        return is_end and not after.fork().take_spaced("{", *(f"<{key}>" for key in ARGUMENT_KEYS))

    def _head(self, tag: Tag, draft: Draft) -> bool:
        """Note a tag before the arguments. True if it is the whole call."""
        if tag.closing:
            self.open.pop(f"</{tag.name}>", None)
            return False
        self._enter(tag)
        context = self._context
        if tag.stem == "<execute>" and self._cur.take_spaced("<command>"):
            return self._command(draft)
        is_tool = not draft.name and context.offers(tag.name)
        if is_tool or (tag.label and not tag.stem.startswith("<param")):
            draft.name = tag.name if is_tool else tag.label
            for key, value in tag.attributes.items():
                is_label = not is_tool and value == tag.label and key in ("", "name", "tool", "tool_name")
                if not is_label and (key not in OTHER_KEYS or context.takes(draft.name, key)):
                    draft.arguments[key] = value
        return tag.empty and bool(draft.name)

    def _command(self, draft: Draft) -> bool:
        """The one argument of the tool that the caller named for `<execute>` blocks."""
        cur, context = self._cur, self._context
        context.name = draft.name = context.execute_tool or "execute"
        end = re.compile(r"</command>(?=\s*(?:</execute>|<command>|\Z))").search(cur.text, cur.pos)
        if end is None:
            raise cur.cut_off()
        text, cur.pos = cur.text[cur.pos : end.start()].strip(), end.end()
        cur.fork().run()  # more text may yet show that this was not the end
        if context.execute_tool is None:
            raise Broken("unknown_tool", "No tool takes <execute> blocks. Call a tool by its name.")
        if "command" in context.parameters(draft.name):
            draft.arguments["command"] = text
        else:
            draft.positional.append(text)
        return True

    def _is_parameter(self, tag: Tag, name: str) -> bool:
        if tag.closing or tag.stem in (opened.stem for opened in self.open.values()):
            return False
        if tag.label or "key" in tag.words or tag.name in self._context.parameters(name):
            return True
        return not (tag.is_token or tag.name in ARGUMENT_KEYS or _HEAD_WORDS.intersection(tag.words))

    def _parameters(self, draft: Draft) -> list[Draft] | None:
        """Arguments as text: `<parameter=k>v`, `<arg_key>k</arg_key><arg_value>v`, or `<k>v`."""
        cur, context = self._cur, self._context
        if not (self._sure or context.offers(draft.name)):
            return None
        ends = (*self.open, _USUAL.closer, *(tag.stem for tag in self.open.values() if tag.frames_calls))
        unseen = set(context.parameters(draft.name))
        while not cur.fork().take_spaced(*ends):
            cur.run()
            start = cur.pos
            tag = read_tag(cur)
            if tag is None or tag.closing:  # without its end, a call may have lost arguments
                cur.pos = start
                raise cur.broken("an argument or the end of the call")
            self._first = self._first or tag
            key, holder = self._key(tag, draft.name)
            if not (
                self._sure or draft.arguments or tag.label or fits(Draft(draft.name, {key: ""}), context)
            ):
                return None
            unseen.discard(key)
            value = draft.arguments[key] = "" if holder.empty else self._value(tag, holder, ends, unseen)
            if tag.attributes.get("string") == "false":
                with suppress(Broken):
                    draft.arguments[key] = read_whole(value)
        return [draft]

    def _key(self, tag: Tag, name: str) -> tuple[str, Tag]:
        """An argument's name, and the tag that holds its value."""
        cur = self._cur
        if (
            tag.label
            or "key" not in tag.words
            or not cur.fork().run(_TEXT)
            or self._context.takes(name, tag.name)
        ):
            return tag.label or tag.name, tag
        key = cur.run(_TEXT).strip()
        cur.expect(tag.closer)
        cur.run()
        holder = read_tag(cur)
        if holder is None:
            raise cur.broken("a value")
        return key, holder

    def _value(self, tag: Tag, holder: Tag, ends: tuple[str, ...], unseen: Collection[str]) -> str:
        """Nothing in a value is escaped, so a tag ends it only if what follows fits."""
        cur, start = self._cur, self._cur.pos
        if cur.take("<![CDATA["):
            value = cur.until("]]>")
            cur.expect(holder.closer)
            return value
        head = next((opened for opened in reversed(self.open.values()) if "sep" not in opened.words), _USUAL)
        padded = holder is tag and "string" not in tag.attributes  # the value may stand on lines of its own
        calls = parameters = 0  # opened inside the value
        stops = re.compile("|".join(map(re.escape, (holder.closer, tag.stem, head.stem, head.closer))))
        while match := stops.search(cur.text, cur.pos):
            found, at, cur.pos = match[0], match.start(), match.end()
            if found == head.stem:
                calls += _begins_call(cur.fork(at), tag.stem)
            elif calls:
                calls -= found == head.closer
            elif found == holder.closer:
                if _ends_value(cur.fork(), tag, ends, unseen if parameters else None):
                    value = cur.text[start:at]
                    return _trim(value) if padded and value.startswith(_LINE_ENDS) else value
                parameters = max(parameters - 1, 0)
            elif padded and cur.text[at - 1] == "\n" and _lost_closer(cur.fork(at), ends, unseen):
                cur.pos = at
                return _trim(cur.text[start:at])
            else:
                parameters += found == tag.stem
        raise cur.cut_off()


def _begins_call(ahead: Cursor, parameter: str) -> bool:
    tag = read_tag(ahead)
    if tag and not tag.label:
        ahead.run()
        ahead.run(NAME)
    return bool(tag and ahead.take_spaced(parameter))


def _ends_value(ahead: Cursor, tag: Tag, ends: tuple[str, ...], keys: Collection[str] | None) -> bool:
    ahead.run()
    if ahead.peek(*ends):
        return True
    following = read_tag(ahead)
    if following is None or following.closing or (tag.label and following.stem != tag.stem):
        return False
    return keys is None or (following.label or ahead.run(_TEXT).strip()) in keys


def _lost_closer(ahead: Cursor, ends: tuple[str, ...], unseen: Collection[str]) -> bool:
    """Whether the next argument, or the end of the last call, shows that a value's closer is missing."""
    tag = read_tag(ahead)
    if tag is None or not tag.closing:
        return tag is not None and tag.label in unseen
    if not ahead.take_spaced(*ends):
        return False
    return ahead.is_at_end() or bool(ahead.take_spaced(*(end for end in ends if "/" not in end)))


def _trim(value: str) -> str:
    line_end = "\r\n" if value.startswith("\r\n") else "\n"
    return value.removeprefix(line_end).removesuffix(line_end)
