"""What the place of something says about it.

A tag in code, in data or in a sentence is content, and one at an edge is a leak. A call without markup looks
like data or an example, so it counts only for an offered tool, and only where it begins or ends the reply.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from surefoot.control.markup import bodies
from surefoot.control.markup.arguments import (
    ARGUMENT_KEYS,
    as_arguments,
    close_fence,
    open_fence,
    read_fenced,
)
from surefoot.control.markup.bodies import GAP, NAME, CallProblem, Context, Draft
from surefoot.control.markup.frames import Frame, Section
from surefoot.control.markup.markers import RESULT_LEADS, Role, peek_role, read_marker
from surefoot.control.markup.values import BLANKS, Broken, Cursor, read_value

LOOK_BACK = 600  # how much of the text before a tag is judged
LONGEST_SPAN_MARK = 8  # a longer run of backticks opens no inline code
TICKS = re.compile(r"`*")

_MARGIN = re.compile(r"[ \t>]{0,80}")
_BULLET = re.compile(r"(?:[-*+] {0,4}|[0-9]{1,9}(?:[.)] {0,4})?)?")
_RUNS = {"`": TICKS, "~": re.compile(r"~*")}
_INFO = re.compile(r"[^`\n]{0,200}")
_LABEL = re.compile(r"[\w+-]{0,20}\r?")
_SPAN_STOPS = re.compile(r"`+|\n")
LINE = re.compile(r"[^\n]{0,500}")
_LINE_REST = re.compile(r"[ \t\r]*")
_WORD = re.compile(r"(?: [A-Za-z]{0,12})?")
_SENTENCE_ENDS = tuple(".!?。！？")
_JOINED_TO_A_TAG = ("-Tag", "标签", "標籤", "标记", "タグ", "トークン", " 标签", " 标记", " タグ")
_QUOTE_MARGIN = re.compile(r"(?:\A|\n) {0,3}(?:> ?)+\Z")
_DATA_LINE = re.compile(
    r"""\s*\|  # a table's row
    | \s*[0-9]{1,2}[.)]\ \Z  # a whole item of a numbered list
    | [+-](?![ -])  # a line of a diff
    | \s*(?:-\ )?[a-z_][\w.-]*(?::\ +|\ ?=\ ?)[\["'(]*\Z  # the value of a key
    | .*(?:\{[{%]|[=(\[,:]\ ?[rbf]?'[^']*\Z|["'“‘]\Z(?<=[\ (]["'“‘]))  # a template, or a string""",
    re.X,
)
_DATA_BLOCK = re.compile(
    r"(?:: [|>][+-]?\r?(?:\n(?:[ \t].*|\r?))*\n[ \t].*"  # a YAML block
    r"|^@@ .*(?:\n[ +-].*)+)\Z",  # a hunk of a diff
    re.M,
)
_ELEMENT = re.compile(r"^[ \t]*<([A-Za-z][\w:.-]*)(?: [^<>]*)?(?<!/)>", re.M)
_VOID_ELEMENTS = ("br", "hr", "img")
_LIKE_A_WORD = re.compile(r"(?:[a-z:=,-] |\w=|\n[0-9]{1,2}[.)] )\Z")
_LONGEST_RUN = 8

MAX_LEAD_IN = 200

_CALL_LABELS = ("Function call", "Function Call", "Tool call", "Tool Call")
CALL_LABELS = tuple(form.format(label) for label in _CALL_LABELS for form in ("{}:", "**{}:**", "**{}**:"))
_JSON_FENCES = ("```json", "```JSON", "```")
_FENCES = ("```python", "```py", "```plaintext", "```text", "```javascript", "```tool", *_JSON_FENCES)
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


def is_in_sentence(before: str, after: Cursor) -> bool:
    """Whether a tag stands like a word in the middle of a sentence."""
    if starts_line(before) or ends_sentence(before) or before[-1] not in " \"'“‘(*>/":
        return False
    ahead = after.fork()
    word = ahead.run(_WORD)
    if word:
        return word[1:2].islower() or word == " "
    return bool(ahead.peek(*".,;:!?)*\"'”’…", "</", "/<"))


def is_in_data(before: str) -> bool:
    """Whether a string literal, a table, a diff or YAML is open."""
    line = before.rpartition("\n")[2]
    quotes = line.count('"') - line.count('\\"') - len(re.findall(r'^[^"]*[0-9]"', line))  # 5" is a length
    if quotes % 2 or before.count('"' * 3) % 2:
        return True
    return bool(_DATA_LINE.match(line) or (line[:1] in tuple(" \t+-") and _DATA_BLOCK.search(before)))


def is_in_element(before: str) -> bool:
    """Whether an XML element that began a line of this paragraph is open."""
    paragraph = before.rpartition("\n\n")[2].rpartition("```")[2]
    return any(
        match[1] not in _VOID_ELEMENTS and f"</{match[1]}>" not in paragraph[match.end() :]
        for match in _ELEMENT.finditer(paragraph)
    )


def is_subject(after: Cursor) -> bool:
    """Whether a sentence goes on from the tag: "<eos> ends a turn"."""
    return after.fork().run(_WORD)[1:2].islower()


def is_set_apart(before: str, after: Cursor) -> bool:
    """Whether a tag in mid-reply stands between sentences or lines, and is not presented by a colon."""
    if is_in_data(before) or is_in_element(before):
        return False
    if starts_line(before):
        return before.endswith("\n") and not before.rstrip().endswith((":", "：")) and not is_subject(after)
    return ends_sentence(before) and not is_subject(after)


def ends_turn(before: str, after: Cursor) -> bool:
    """Whether a token ends the reply or a turn. One that is spaced like a word ends only a sentence."""
    if _LIKE_A_WORD.search(before[-5:]):
        return False
    ahead = after.fork()
    for _ in range(_LONGEST_RUN):
        ahead.run()
        if not ahead.char():
            return True
        marker = read_marker(ahead)
        if marker is None:
            return before[-1:].isalnum() and after.char() == "\n" and not is_in_data(before)
        if marker.role in (Role.TURN, Role.OTHER_TURN, Role.HARMONY, Role.CALL, Role.RESULT):
            break
    return not is_in_data(before)


def _is_first(lead_in: str) -> bool:
    return len(lead_in) <= MAX_LEAD_IN and not lead_in.strip()


def read_bare(cur: Cursor, context: Context, lead_in: str) -> Section | None:
    """From the start of a line or sentence. On None, no bare call begins before the cursor either."""
    context.name = None
    if context.schemas and cur.take(*CALL_LABELS):
        cur.run()
        family = _family(cur, context)
        section = _read_units(cur, context, family, lead_in) if family else None
    elif context.schemas and cur.take("Action:"):
        section = read_action(cur, context)
    elif family := _family(cur, context):
        section = _read_units(cur, context, family, lead_in)
    else:
        section = _read_frame(cur, context, lead_in) if context.schemas else None
    return None if section and section.bare and _NOT_A_LEAD_IN.search(lead_in) else section


def _family(cur: Cursor, context: Context) -> str | None:
    if bodies.starts_call(cur, context):
        return "llama_json"
    if not context.schemas or (cur.char().isalnum() and not cur.peek(*context.initials)):
        return None
    ahead = cur.fork()
    if fence := ahead.take(*_FENCES):
        ahead.run(GAP)
        if fence in _JSON_FENCES and bodies.starts_call(ahead, context):
            return "fenced_json"
    elif cur.char() == "`" and bodies.starts_call(cur.fork(cur.pos + 1), context):
        return "fenced_json"
    name = bodies.called_name(ahead)
    return "pythonic" if context.offers(name) or (name and cur.char() == "[") else None


def _read_units(cur: Cursor, context: Context, family: str, lead_in: str) -> Section | None:
    """Read calls that follow one another, then judge them by what comes after."""
    first = cur.char()
    # Code in quotes or in a fence is usually shown, so it counts only as the whole reply.
    is_quoted = first in "`'\"(*" and (family == "pythonic" or not cur.peek("```"))
    if (is_quoted and not _is_first(lead_in)) or (family == "fenced_json" and len(lead_in) > MAX_LEAD_IN):
        return None
    section = Section(family=family, bare=True)
    while True:
        start = cur.pos
        try:
            drafts = _read_unit(cur, context)
        except Broken as error:
            if family == "pythonic" and first != "[" and not _is_one_call(cur, start, error):
                return None
            return _broken(cur, context, error, start, section, lead_in)
        if not drafts:
            return None
        section.items += drafts
        if family == "llama_json" and cur.text[start : cur.pos].lstrip("[{ \r\n").startswith('"tool"'):
            section.family = "tool_params"
        ahead = bodies.next_item(cur)
        if _family(ahead, context) != family:
            break
        cur.pos = ahead.pos
    if peek_role(ahead) is Role.CALL_END and family == "llama_json":
        return Section(section.items, "hermes")  # only its opener is missing
    offered = [context.offers(item.name) for item in section.items]
    is_code = family == "pythonic" and first != "[" and not all(offered)
    if not any(offered) and family == "pythonic" and first == "[" and _is_first(lead_in):
        return section if all(map(_is_like_a_call, section.items)) and _is_placed(cur, False) else None
    may_lead = _is_first(lead_in) and not is_quoted and family != "fenced_json"
    return section if any(offered) and not is_code and _is_placed(cur, may_lead) else None


def _is_like_a_call(item: Draft | CallProblem) -> bool:
    """Unlike the values `[sqrt(2)]` and `[Point(x=1)]`."""
    return isinstance(item, Draft) and bool(item.arguments) and item.name.rpartition(".")[2][:1].islower()


def _is_placed(cur: Cursor, may_lead: bool) -> bool:
    """Whether the calls just read end the reply, or may lead it and end their line."""
    ahead = bodies.next_item(cur)
    if not ahead.char() or (may_lead and "\n" in cur.text[cur.pos : ahead.pos]):
        return True
    return peek_role(ahead) in _AFTER_A_CALL or bool(ahead.peek(*RESULT_LEADS, "```tool_output", "<|start|>"))


def _read_unit(cur: Cursor, context: Context) -> list[Draft] | None:
    fenced = open_fence(cur)
    cur.run(GAP)
    if not (drafts := bodies.python_calls(cur, context)):
        tick = cur.take("`")
        drafts = bodies.json_calls(cur, context, strict=True, alone=not fenced)
        if tick and not cur.take(tick):
            return None
    cur.take(".")
    return drafts if drafts and (not fenced or close_fence(cur)) else None


def _is_one_call(cur: Cursor, start: int, error: Broken) -> bool:
    """Whether broken Python is a call with named arguments, rather than code or a sentence about it."""
    if cur.text[start] == "`" or "=" not in cur.text[start : cur.pos]:
        return False
    if error.kind != "syntax":
        return True
    return cur.run(LINE).rstrip("; \r").endswith(")") and cur.is_at_end()


def _read_frame(cur: Cursor, context: Context, lead_in: str) -> Section | None:
    """A tag that the table does not know, or a tool's name, and then a call."""
    is_name = cur.peek(*context.initials) and context.offers(cur.fork().run(NAME))
    if not (is_name or cur.char() in "<[⟦【✿") or peek_role(cur) not in (None, Role.TOKEN):
        return None
    frame = Frame(cur, context, sure=False)
    section = frame.read()
    if section is None or not any(context.offers(item.name) for item in section.items):
        return None
    section.bare = not frame.is_marked
    if frame.is_broken:
        if section.bare and not (_is_first(lead_in) and cur.ended):
            return None
        return frame.finish(section)
    drafts = [item for item in section.items if isinstance(item, Draft)]
    if not any(bodies.fits(draft, context) or (draft.arguments and not section.bare) for draft in drafts):
        return None
    may_lead = _is_first(lead_in) and not frame.open
    return section if not section.bare or _is_placed(cur, may_lead) else None


def _broken(
    cur: Cursor, context: Context, error: Broken, start: int, section: Section, lead_in: str
) -> Section | None:
    """Report a broken call only if it had named an offered tool and begun its arguments."""
    name = context.name
    if name is None and _ARGUMENTS_FIELD.search(cur.text, start, cur.pos):
        name = bodies.name_in(cur.text, start, cur.pos)
    # Further down a reply, bad syntax is more likely an example with placeholders.
    if error.kind == "syntax" and not _is_first(lead_in):
        return None
    if not context.offers(name):
        return None
    section.items.append(CallProblem(error.kind, name, error.detail))
    cur.cut_off()  # nothing shows where it ends
    return section


def read_action(cur: Cursor, context: Context) -> Section | None:
    """From just after "Action:"."""
    start = cur.pos
    ahead = cur.fork()
    open_fence(ahead)
    if bodies.starts_call(ahead, context) or context.offers(bodies.called_name(ahead)):
        section = _read_units(cur, context, "react", "")
        if section and '"tool_name"' in cur.text[start : cur.pos]:
            section.family = "cohere"
        return section
    cur.run(BLANKS)
    tick = cur.take("`")
    name = cur.run(NAME)
    cur.take(tick)
    if not name or not cur.take_spaced("Action Input:"):
        cur.pos = start
        return None
    try:
        return Section([_action_input(cur, name)], "react", bare=True)
    except Broken as error:
        cur.cut_off()  # nothing shows where it ends
        problem = CallProblem(error.kind, name, f"Action Input must be JSON. {error.detail}")
        return Section([problem], "react", bare=True)


def _action_input(cur: Cursor, name: str) -> Draft:
    ahead = cur.fork()
    if ahead.take_spaced('"', "'") and ahead.char() != "{":
        return Draft(name, positional=[read_value(cur)])
    return Draft(name, as_arguments(read_fenced(cur)))
