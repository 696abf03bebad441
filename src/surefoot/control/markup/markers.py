"""Tags and tokens: how one is read, and what it stands for.

Call markup is told by its shape. The table lists only what shape cannot tell: reasoning, results and turns.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from surefoot.control.markup.values import BLANKS, Cursor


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


def _xml(*names: str) -> tuple[tuple[str, str], ...]:
    return tuple((f"<{name}>", f"</{name}>") for name in names)


# Reasoning tags that any model may be prompted to use. They may carry a namespace, as in <seed:think>.
THINK = _xml("think", "thinking", "THINK", "THINKING")
THOUGHT = _xml("thought", "reasoning", "reflection")
_REASONING = (
    *THINK,
    *THOUGHT,
    *_xml("seed:cot_budget_reflect"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel>", "<channel|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
)
_RESULTS = (
    *_xml("tool_response", "tool_result", "tool_results", "tool_output", "TOOL_RESPONSE"),
    *_xml("function_results", "function_result", "function_response"),
    *_xml("｜DSML｜function_results", "｜DSML｜tool_results"),
    ("[TOOL_RESULTS]", "[/TOOL_RESULTS]"),
    ("[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    ("<｜tool▁outputs▁begin｜>", "<｜tool▁outputs▁end｜>"),
    ("<｜tool▁output▁begin｜>", "<｜tool▁output▁end｜>"),
    ("```tool_outputs", "```"),
    ("```tool_output", "```"),
    ("<start_function_response>", "<end_function_response>"),
    ("<|tool_response>", "<tool_response|>"),
    ("<|tool_response|>", "<|/tool_response|>"),
    ("<|tool_response_start|>", "<|tool_response_end|>"),
    ("<|START_TOOL_RESULT|>", "<|END_TOOL_RESULT|>"),
)
# The tokens before and after a speaker's role.
_TURNS = (
    ("<|im_start|>", "<|im_sep|>"),
    ("<|start_header_id|>", "<|end_header_id|>"),
    ("<|header_start|>", "<|header_end|>"),
    ("<|im_assistant|>", "<|im_middle|>"),
    ("<|start_of_role|>", "<|end_of_role|>"),
    *(
        (tag, "")
        for tag in ("]~b]", "<start_of_turn>", "<|turn>", "<SPECIAL_11>", "<extra_id_1>", "<seed:bos>")
    ),
)
_SINGLES = {
    Role.CALL: "<tool_call> <function_calls> [TOOL_CALLS] <arg_key> functools ```tool_code ```tool_call",
    Role.CALL_END: "</tool_call> <|eom_id|> <|call|> <|calls|>",
    Role.HARMONY: "<|start|> <|channel|> to=functions.",
    Role.OTHER_TURN: """<|observation|> <|user|> <|system|> [INST] [SYSTEM_PROMPT] <｜User｜> <|im_user|>
        <|im_system|> <|USER_TOKEN|> <|SYSTEM_TOKEN|>""",
    Role.END: """<|im_end|> <|endoftext|> </s> <|eot_id|> <|end_of_text|> <|eot|> <|eom|> <|end|> <|return|>
        <｜end▁of▁sentence｜> <|end▁of▁sentence|> [e~[ <end_of_turn> <eos> <turn|> <|END_OF_TURN_TOKEN|>
        <|END_RESPONSE|> <SPECIAL_12> <seed:eos>""",
    # Beyond those shaped like <|two_words|>.
    Role.TOKEN: """<|assistant|> [gMASK] <sop> [/INST] [/SYSTEM_PROMPT] [TOOL_CONTENT] <|message|>
        <|constrain|> <|startoftext|> <|endofprompt|> ]~!b[ <bos> <|"|> <|think|> <|tool> <tool|> <|tool|>
        <|/tool|> <BOS_TOKEN> <EOS_TOKEN> <SPECIAL_10> <extra_id_0>""",
}
# Markup that is also ordinary XML or code, and so counts only as part of a call.
AMBIGUOUS = ("<invoke ", "<function=", "<execute>", "functools")
# Ordinary text that is an invented result when it comes straight after a call.
RESULT_LEADS = ("Observation:", "<observation>", "<result>", "<response>", "<output>")


def _entries() -> Iterator[Marker]:
    for role, tags in _SINGLES.items():
        yield from (Marker(role, tag) for tag in tags.split())
    for role, end_role, pairs in (
        (Role.REASONING, Role.REASONING_END, _REASONING),
        (Role.RESULT, Role.RESULT_END, _RESULTS),
        (Role.TURN, Role.TOKEN, _TURNS),
    ):
        for opener, closer in pairs:
            yield Marker(role, opener, closer)
            if closer not in ("", "```"):
                yield Marker(end_role, closer)
    yield from (Marker(Role.CALL, tag) for tag in (*AMBIGUOUS, "<parameter="))
    yield from (Marker(Role.STRIKE, tag) for tag in ("<s>", "<s "))


MARKERS = {marker.tag: marker for marker in _entries()}
# Markers that count only at the start of a line.
LINE_LEADS = tuple(sorted((tag for tag in MARKERS if tag.startswith(("`", "to="))), key=len, reverse=True))

_BRACKETED = tuple(tag for tag in MARKERS if tag[0] in "[]◁")
_TAG_START = re.compile(r"</?(?:[A-Za-z|｜][\w|｜▁/:\".-]{0,100})?")
_BRACKETS = {"[[": "]]", "[": "]", "<<<": ">>>", "<<": ">>", "⟦": "⟧", "【": "】", "✿": "✿"}
_BRACKET_TAG = re.compile(r"(?:/?[A-Za-z_]{0,40})?")
_TAG_REST = re.compile(r"""(?:"[^"<\n]{0,300}"?|'[^'<\n]{0,300}'?|[^<>{"'\n]){0,200}+""")
_ATTRIBUTE = re.compile(r"""([\w-]*)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s=]+))""")
_NAMESPACE = re.compile(r"^(</?)[\w-]+:")
_TOKEN = re.compile(r"<\|/?[A-Za-z0-9]+_[\w:/-]*\|>|</?｜[\w｜▁]+>", re.ASCII)
_WORDS = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")
_CALL_WORDS = frozenset({"tool", "tools", "function", "functions", "invoke", "call", "calls", "action"})
_CALL_TAG = re.compile(
    r"(?:tool|function)s? ?(?:calls?|use|request)(?: section| arguments?)?(?: begin| start| end)?$"
)
_CALL_TOKEN = re.compile(r"^dsml|^python (?:tag|start|end)|^(?:start|end) action|^tools (?:pre|suf)fix")
_OPENING_WORD = re.compile("begin|start|prefix", re.I)
_TAG_IN_WORDS = re.compile(
    r"\b(think|thinking|thought|reasoning|reflection|tool_[a-z]+)[\"'`*]{0,2}"
    r"(?=(?:(?:, \S+){0,3},? (?:and|or) \S+)?[ -](?:xml )?(?:tag|element)s?\b)"
)
_REASONING_ROLES = (Role.REASONING, Role.REASONING_END)

# Where a marker may begin, or the text ends in what may be the beginning of one.
START = r"<(?=[A-Za-z|｜/]|\Z)|\[(?=[A-Z/]|[eg](?:[~M]|\Z)|\Z)|◁|\](?=~|\Z)"
FUNCTOOLS = r"f(?<![A-Za-z0-9_]f)(?:unctools(?=\[)|(?:u|un|unc|unct|uncto|unctoo|unctool|unctools)?\Z)"
FIND = re.compile(START)


@dataclass(slots=True)
class Tag:
    """Anything shaped like a tag or a token: `<a b="c">`, `<|a|>`, `[A]` or `<|open|>a<|sep|>`."""

    stem: str  # how it and its like begin: `<parameter=`
    name: str
    closer: str
    closing: bool = False
    empty: bool = False  # it closes itself
    attributes: dict[str, str] = field(default_factory=dict)

    @property
    def is_token(self) -> bool:
        return self.stem.startswith((*_BRACKETS,)) or "|" in self.stem or "｜" in self.stem

    @property
    def words(self) -> list[str]:
        return [word.lower() for word in _WORDS.findall(self.name)]

    @property
    def label(self) -> str:
        """The name of the tool or parameter that the tag carries."""
        keys = ("", "name", "key", "tool", "tool_name", "function")
        return next((self.attributes[key] for key in keys if key in self.attributes), "")

    @property
    def speaks_of_calls(self) -> bool:
        return not _CALL_WORDS.isdisjoint(self.words) or self.frames_calls

    @property
    def frames_calls(self) -> bool:
        parts = (" ".join(_WORDS.findall(part)).lower() for part in self.name.split(":"))
        return any(_CALL_TAG.search(part) or (self.is_token and _CALL_TOKEN.search(part)) for part in parts)


def read_tag(cur: Cursor) -> Tag | None:
    """Take the tag that begins here. If there is none, the cursor is left anywhere."""
    start = cur.pos
    if opener := cur.take(*_BRACKETS):
        name = cur.run(_BRACKET_TAG)
        is_name = name.isupper() or any(word in name.lower() for word in ("tool", "call", "function"))
        if len(name) < 3 or not is_name or not (closer := cur.take(_BRACKETS[opener])):
            return None
        closing = name.startswith(("/", "END_")) or name == "END"
        return Tag(opener + name + closer, name.lstrip("/"), f"{opener}/{name}{closer}", closing)
    if cur.char() != "<":
        return None
    spelled = cur.take("<|open|>", "<|close|>")
    name = cur.run(_BRACKET_TAG) if spelled else cur.run(_TAG_START).lstrip("</")
    if name.endswith("｜") and cur.take(" "):
        name += " " + cur.run(_BRACKET_TAG)
    head = cur.text[start : cur.pos]
    rest = cur.run(_TAG_REST) if cur.peek(" ", "=") else ""
    # In `<function=f {...}>` the arguments begin before the tag ends.
    if not name or not (cur.take("<|sep|>" if spelled else ">") or (rest[:1] == "=" and cur.peek("{"))):
        return None
    if rest.strip(" /") and "=" not in rest:
        return None
    tag = Tag(head + (rest[:1] or ("" if spelled else ">")), name.strip("|｜/"), f"</{name}>")
    tag.empty = (name + rest).endswith("/")
    tag.attributes = {key: "".join(forms) for key, *forms in _ATTRIBUTE.findall(rest.removesuffix("/"))}
    if spelled:
        tag.closer, tag.closing = f"<|close|>{name}<|sep|>", spelled == "<|close|>"
    else:
        ends = ("end" in tag.words or "suffix" in tag.words) and (tag.is_token or tag.speaks_of_calls)
        tag.closing = ends or head.startswith(("</", "<|/")) or (name[-1] == "|" and name[0] != "|")
        if tag.is_token and _OPENING_WORD.search(name):
            tag.closer = _OPENING_WORD.sub("end", tag.stem)
    return tag


def read_marker(cur: Cursor) -> Marker | None:
    """Take the marker that begins here. If there is none, the cursor is left anywhere."""
    start, first = cur.pos, cur.char()
    if first == "f":
        return MARKERS["functools"] if cur.take("functools") and cur.peek("[") else None
    text = cur.run(_TAG_START) + cur.take(">", "=", " ") if first == "<" else cur.take(*_BRACKETED)
    if text in MARKERS:
        return MARKERS[text]
    cur.pos = start
    tag = read_tag(cur)
    if tag is None or (first != "<" and not tag.name.isupper()):
        return None
    if tag.frames_calls:
        return Marker(Role.CALL_END if tag.closing else Role.CALL, tag.stem)
    if _TOKEN.fullmatch(text):
        return Marker(Role.TOKEN, text)
    marker = MARKERS.get(_NAMESPACE.sub(r"\1", text[:-1]) + ">")
    return marker if marker and marker.role in _REASONING_ROLES and not tag.empty else None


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


def is_cut_marker(rest: str) -> bool:
    """Whether the last characters of a reply are unmistakably the first part of a marker."""
    if len(rest) <= 4 or not any(char in rest for char in "_|｜"):
        return False
    return bool(re.fullmatch(r"<[|｜][\w▁]+[|｜]?", rest)) or any(tag.startswith(rest) for tag in MARKERS)


_COMMON_CLOSERS = {closer for _, closer in THINK + THOUGHT}
ANALYSIS_END = "<|end|>"
_HARMONY_ENDS = (ANALYSIS_END, "<|start|>", "<|channel|>", "<|return|>", "<|call|>")


@dataclass(slots=True)
class Block:
    """An open reasoning block. `closer` is empty where the chat template opened it."""

    closer: str
    inner: set[str] = field(default_factory=set)  # closers of other blocks opened inside it

    def ends_at(self, marker: Marker) -> bool:
        if self.closer == ANALYSIS_END:
            return marker.tag in _HARMONY_ENDS
        if marker.role is Role.REASONING and marker.closer != (self.closer or "</think>"):
            self.inner.add(marker.closer)
        if marker.role is not Role.REASONING_END:
            return False
        if marker.tag in self.inner:
            self.inner.remove(marker.tag)
            return False
        # Models mix up </think> and </thinking>, but not the tags of different families.
        return not self.closer or marker.tag == self.closer or {marker.tag, self.closer} <= _COMMON_CLOSERS


def next_marker(cur: Cursor) -> Marker | None:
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


_WORD = re.compile(r"[\w.=:/-]{0,200}")
_OWN_ROLES = ("assistant", "model", "ai")
_OTHER_ROLES = ("user", "system", "developer", "tool", "tool_response", "ipython", "function", "observation")
_MOST_PARTS = 12


@dataclass(frozen=True, slots=True)
class Header:
    foreign: bool = False  # the model goes on to write somebody else's turn
    channel: str = ""
    recipient: str = ""


def is_foreign_turn(cur: Cursor, marker: Marker) -> bool:
    """From just after a token such as `<|im_start|>`. Takes the header of the model's own turn."""
    start = cur.pos
    role = cur.run(_WORD).lower()
    if role not in _OWN_ROLES:
        cur.pos = start
    elif marker.closer and cur.take(marker.closer):
        cur.take("\n\n")
    return role in _OTHER_ROLES


def read_harmony(cur: Cursor) -> Header | None:
    """From the header's first token to just after `<|message|>`. None if it is no header."""
    role = channel = recipient = ""
    for _ in range(_MOST_PARTS):
        cur.run(BLANKS)
        if cur.take("<|message|>"):
            foreign = role not in ("", "assistant") or recipient == "assistant"
            return Header(foreign, channel, recipient)
        token = cur.take("<|start|>", "<|channel|>", "<|constrain|>")
        word = cur.run(_WORD)
        if cur.ended:
            cur.pos = len(cur.text)
            return Header(recipient=recipient or ("" if not word.startswith("to=") else word[3:]))
        if word.startswith("to="):
            recipient = word[3:]
        elif token == "<|start|>":
            role = word
        elif token == "<|channel|>":
            channel = channel or word
        elif not token and word not in ("json", "code"):
            break
    return None


_SITES = re.compile(rf"{START}|functools(?=\[\s*\{{)|`(?=``tool_(?:code|call|output))|to=functions\.")
_ANY_TOKEN = re.compile(r"<[|｜][^\s<>|｜]{1,100}[|｜]>")
# These are ordinary XML unless a call goes on from them.
_IN_A_CALL = {
    "<invoke ": re.compile(r"name=[^<>]{1,200}>\s*(?:<parameter name=|</invoke>)"),
    "<execute>": re.compile(r"\s*<command>"),
}
_ENTITIES = {"<": "&lt;"} | {char: f"&#{ord(char)};" for char in "[]◁`ft"}


def defuse(text: str) -> str:
    """Write the first character of each marker and special token as an HTML entity: `&lt;|im_end|>`."""
    strikes = 0

    def replace(match: re.Match[str]) -> str:
        nonlocal strikes
        site = match[0]
        if site[0] in "<[]◁" and not _ANY_TOKEN.match(text, match.start()):
            cur = Cursor(text, match.start())
            marker = read_marker(cur)
            if marker is None or (
                marker.tag in _IN_A_CALL and not _IN_A_CALL[marker.tag].match(text, cur.pos)
            ):
                return site
            if marker.role is Role.STRIKE or (marker.tag == "</s>" and strikes):
                strikes += 1 if marker.role is Role.STRIKE else -1
                return site
        return _ENTITIES[site[0]] + site[1:]

    return _SITES.sub(replace, text)


def restore(text: str) -> str:
    """The text as it was before `defuse`, near enough to compare calls."""
    for char, entity in _ENTITIES.items():
        text = text.replace(entity, char)
    return text
