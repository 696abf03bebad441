"""Mends a whole reply where the fix is certain, and reports what it could not mend."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

from surefoot.control.markup import (
    Sanitizer,
    coerce_arguments,
    parse_tool_calls,
    repair_arguments,
    resolve_name,
)
from surefoot.core.events import Intervention
from surefoot.core.messages import Part, Reasoning, Text, ToolCall
from surefoot.core.model import Request, Response, ToolSpec

# Kinds of intervention after which the model has to be asked again.
BROKEN_CALL_KINDS = ("malformed_call", "cut_off_call", "call_in_reasoning")


def mend(request: Request, response: Response) -> tuple[Response, list[Intervention]]:
    """A well-behaved reply comes back as the same object, with no interventions."""
    notes: list[Intervention] = []
    tools = {tool.name: tool for tool in request.tools}
    native = [call for raw in response.calls if (call := _mend_call(raw, tools, notes))]
    text, thought, recovered = _mend_text(request, response, notes)
    calls = native or recovered  # A server that parsed the calls may leave their markup in the text too.
    if calls and recovered and not native:
        notes.append(Intervention("call_recovered", ", ".join(call.name for call in recovered)))
    if request.settings.tool_choice == "none" or (not tools and calls):
        notes = [note for note in notes if note.kind not in (*BROKEN_CALL_KINDS, "call_recovered")]
        notes += [Intervention("call_dropped", f"{call.name}: tools are off") for call in calls]
        calls = []
    elif not (calls or text.strip() or _has_broken_call(notes)) and tools:
        notes += _call_in_reasoning(request, response.message.reasoning + thought)
    if not notes and text == response.text:
        return response, notes

    kept = [part for part in response.message.parts if not isinstance(part, Text | ToolCall)]
    parts: list[Part] = [*kept, *([Reasoning(thought)] if thought else []), *([Text(text)] if text else [])]
    reason = response.finish_reason
    if reason in ("stop", "calls"):
        reason = "calls" if calls else "stop"
    message = replace(response.message, parts=(*parts, *calls))
    return replace(response, message=message, finish_reason=reason), notes


def without_leftover_space(text: str, raw: str) -> str:
    """Drop leading white space, unless the model's own text began that way."""
    stripped = text.lstrip()
    return text if raw.startswith(text[: len(text) - len(stripped) + 1]) else stripped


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
    request: Request, response: Response, notes: list[Intervention]
) -> tuple[str, str, list[ToolCall]]:
    """The text to show, the reasoning that was in it, and the calls that were."""
    raw = response.text
    if not raw:
        return "", "", []
    parsed = parse_tool_calls(raw, request.tools, results=_results(request))
    if parsed.text != raw and parsed.text.strip() and _is_json(raw):
        return raw, "", []  # Any markup is inside its strings, and so is data.
    for problem in parsed.problems if request.tools else ():
        if problem.kind == "cut_off":
            notes.append(Intervention("cut_off_call", problem.detail))
        elif problem.kind in ("unknown_tool", "syntax", "too_deep"):
            notes.append(Intervention("malformed_call", problem.detail))
    if parsed.text == raw:
        return raw, "", list(parsed.calls)
    thought = Sanitizer().sanitize(raw).reasoning
    if thought or not (parsed.calls or _has_broken_call(notes)):
        notes.append(Intervention("markup_removed", "reasoning" if thought else "markup"))
    return without_leftover_space(parsed.text, raw).rstrip(), thought, list(parsed.calls)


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


def _results(request: Request) -> Iterator[str]:
    return (result.content for message in request.messages for result in message.results)
