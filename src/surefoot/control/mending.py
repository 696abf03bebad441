"""Mends a whole reply where the fix is certain, and reports what it could not mend."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from surefoot.control.decision import BROKEN_CALL_KINDS, meant_text
from surefoot.control.intent import waits_for_user
from surefoot.control.markup import (
    ParsedCalls,
    coerce_arguments,
    parse_tool_calls,
    repair_arguments,
    resolve_name,
)
from surefoot.control.markup.markers import Role, next_marker, tag_name
from surefoot.control.markup.values import Cursor
from surefoot.core.events import Intervention
from surefoot.core.messages import Part, Reasoning, Text, ToolCall, new_id
from surefoot.core.model import Request, Response, ToolSpec
from surefoot.core.tools import Tool

# The id tells a recovered call from a native one, also when a client of the gateway sends it back.
RECOVERED = "call_text"
_FLOOD_IN_A_ROW, _FLOOD_IN_ALL = 4, 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Background:
    """What the conversation and the tools' traits say about a reply's text."""

    tools: Mapping[str, Tool]
    has_native_calls: bool
    kept_tags: frozenset[str]
    results_naming: Callable[[Sequence[ToolCall]], list[str]]
    sanitize: bool
    keeps_calls: bool = False  # The caller reads calls out of the text itself.


def call_tags(text: str) -> frozenset[str]:
    """The names of the tags that frame calls in a text."""
    cursor, names = Cursor(text), set()
    while cursor.pos < len(text):
        if (marker := next_marker(cursor)) and marker.role in (Role.CALL, Role.CALL_END):
            names.add(tag_name(marker.tag))
    return frozenset(names)


def mend(request: Request, response: Response, background: Background) -> tuple[Response, list[Intervention]]:
    """A well-behaved reply comes back as the same object, with no interventions."""
    notes: list[Intervention] = []
    specs = {spec.name: spec for spec in request.tools}
    native = [call for raw in response.calls if (call := _mend_call(raw, specs, notes))]
    text, thought, recovered = _mend_text(request, response, background, notes)
    # A server that parsed the calls may leave their markup in the text too.
    calls = _without_floods(native or recovered, notes)
    if recovered and not native:
        notes.append(Intervention("call_recovered", ", ".join(call.name for call in calls)))
    if request.settings.tool_choice == "none" or (not specs and calls):
        about_calls = (*BROKEN_CALL_KINDS, "call_recovered", "call_shown")
        notes = [note for note in notes if note.kind not in about_calls]
        if background.keeps_calls:  # Some servers take calls out of the text even when no tools are offered.
            text = "\n".join(filter(None, (text, *map(_as_markup, calls))))
        else:
            notes += [Intervention("call_dropped", f"{call.name}: tools are off") for call in calls]
        calls = []
    elif not (calls or text.strip() or _has_broken_call(notes)) and specs:
        notes += _call_in_reasoning(request, response.message.reasoning + thought)
    if not (calls or _has_broken_call(notes)):
        text = meant_text(text, request.messages)
    if not notes and text == response.text:
        return response, notes
    return rebuilt(response, text, calls, thought), notes


def _as_markup(call: ToolCall) -> str:
    written = json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)
    return f"<tool_call>\n{written}\n</tool_call>"


def rebuilt(response: Response, text: str, calls: Sequence[ToolCall], thought: str = "") -> Response:
    kept = [part for part in response.message.parts if not isinstance(part, Text | ToolCall)]
    parts: list[Part] = [*kept, *([Reasoning(thought)] if thought else []), *([Text(text)] if text else [])]
    reason = response.finish_reason
    if reason in ("stop", "calls"):
        reason = "calls" if calls else "stop"
    return replace(response, message=replace(response.message, parts=(*parts, *calls)), finish_reason=reason)


def without_leftover_space(text: str, raw: str, *, has_reasoned: bool) -> str:
    """Drop the white space that markup, or a template after its reasoning, leaves before the text."""
    stripped = text.lstrip()
    if not raw.startswith(text[: len(text) - len(stripped) + 1]):
        return stripped
    return text.lstrip("\r\n") if has_reasoned else text


def _without_floods(calls: list[ToolCall], notes: list[Intervention]) -> list[ToolCall]:
    """A few equal calls may be meant. Of a flood one runs, and the model can ask for another after it."""
    if len(calls) < _FLOOD_IN_A_ROW:
        return calls
    keys = [(call.name, json.dumps(call.arguments, sort_keys=True)) for call in calls]
    copies = Counter(keys)
    floods = {key for key, run in groupby(keys) if len(list(run)) >= _FLOOD_IN_A_ROW}
    floods |= {key for key, count in copies.items() if count >= _FLOOD_IN_ALL}
    kept = []
    for key, call in zip(keys, calls, strict=True):
        if key in copies:
            kept.append(call)
            if key in floods:
                notes.append(
                    Intervention("repeated_call", f"kept one of {copies.pop(key)} calls to {call.name}")
                )
    return kept


def _has_broken_call(notes: list[Intervention]) -> bool:
    return any(note.kind in BROKEN_CALL_KINDS for note in notes)


def _mend_call(call: ToolCall, tools: Mapping[str, ToolSpec], notes: list[Intervention]) -> ToolCall | None:
    mended, is_cut_off = call, call.problem == "cut_off"
    if call.problem == "malformed":
        try:
            mended = replace(call, arguments=repair_arguments(call.raw_arguments), problem=None)
        except ValueError as error:
            is_cut_off = getattr(error, "cut_off", False)
    if is_cut_off:
        notes.append(Intervention("cut_off_call", f"the call to {call.name} was cut off before its end"))
        return None
    if name := resolve_name(call.name, tools):
        arguments = coerce_arguments(mended.arguments, tools[name].parameters)
        if name != mended.name or arguments is not mended.arguments:
            mended = replace(mended, name=name, arguments=arguments)
    if mended is not call:
        notes.append(Intervention("call_repaired", mended.name))
    return mended


def _mend_text(
    request: Request, response: Response, background: Background, notes: list[Intervention]
) -> tuple[str, str, list[ToolCall]]:
    """The text to show, the reasoning that was in it, and the calls that were."""
    raw = response.text
    if not raw:
        return "", "", []
    keep = background.kept_tags | call_tags(raw) if background.keeps_calls else background.kept_tags
    parsed = parse_tool_calls(raw, request.tools, keep=keep)
    if parsed.calls and (results := background.results_naming(parsed.calls)):
        parsed = parse_tool_calls(raw, request.tools, keep=keep, results=results)
    if parsed.text != raw and parsed.text.strip() and _is_json(raw):
        return raw, "", []  # Any markup is inside its strings, and so is data.
    for problem in parsed.problems if request.tools else ():
        if problem.certain and problem.kind == "cut_off":
            notes.append(Intervention("cut_off_call", problem.detail))
        elif problem.certain and problem.kind in ("unknown_tool", "syntax", "too_deep"):
            notes.append(Intervention("malformed_call", problem.detail))
    text, calls = _meant(parsed, background, notes, may_run=not response.calls)
    thought = parsed.reasoning
    if not (background.sanitize or calls or _has_broken_call(notes)):
        return raw, "", []
    if text != raw:
        text = text.rstrip()
        if thought or not (calls or _has_broken_call(notes)):
            notes.append(Intervention("markup_removed", "reasoning" if thought else "markup"))
    text = without_leftover_space(text, raw, has_reasoned=bool(response.message.reasoning))
    return text, thought, [replace(call, id=new_id(RECOVERED)) for call in calls]


def _meant(
    parsed: ParsedCalls, background: Background, notes: list[Intervention], *, may_run: bool
) -> tuple[str, list[ToolCall]]:
    """The text, and the calls that may run. A call without markup, amid prose, may only be shown."""
    certain = [call for call, is_certain in zip(parsed.calls, parsed.certain, strict=True) if is_certain]
    if (
        certain
        or not (parsed.calls and may_run)
        or background.has_native_calls
        or waits_for_user(parsed.text)
    ):
        return parsed.shown, certain
    tools = background.tools
    if acting := [call for call in parsed.calls if not (call.name in tools and tools[call.name].read_only)]:
        notes.append(Intervention("call_shown", acting[0].name))
        return parsed.shown, []
    return parsed.text, list(parsed.calls)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _call_in_reasoning(request: Request, reasoning: str) -> list[Intervention]:
    calls = parse_tool_calls(reasoning, request.tools).calls if reasoning else []
    return [
        Intervention("call_in_reasoning", f"the call to {call.name} was inside the reasoning")
        for call in calls[-1:]
    ]
