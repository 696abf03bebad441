"""Recovers tool calls that a model wrote as text."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from surefoot.control.markup.arguments import plain_name, resolve_name
from surefoot.control.markup.bodies import Context, Draft
from surefoot.control.markup.coerce import coerce
from surefoot.control.markup.cursor import Broken
from surefoot.control.markup.echoes import Tangled, calls_in
from surefoot.control.markup.families import FORMATS
from surefoot.control.markup.removal import Rules
from surefoot.control.markup.sanitizer import is_plain, names_of, scan, schemas_of
from surefoot.control.markup.scanner import Scanner
from surefoot.control.markup.sections import CallProblem, Section
from surefoot.core.errors import require
from surefoot.core.messages import ToolCall

_ALL_FORMATS = frozenset(FORMATS)
_IN_REASONING = "The call was written inside reasoning, so it did not run. Write it after the reasoning."


class ParseStatus(StrEnum):
    CALLS = "calls"
    PLAIN = "plain"
    MALFORMED = "malformed"


@dataclass(frozen=True, slots=True, kw_only=True)
class ParsedCalls:
    """The calls in text order, the remaining text, and what was wrong with any others."""

    text: str
    calls: list[ToolCall] = field(default_factory=list)
    problems: list[CallProblem] = field(default_factory=list)
    reasoning: str = ""
    certain: list[bool] = field(default_factory=list)
    shown: str = ""

    @property
    def status(self) -> ParseStatus:
        if self.calls:
            return ParseStatus.CALLS
        broken = any(problem.kind != "in_reasoning" for problem in self.problems)
        return ParseStatus.MALFORMED if broken else ParseStatus.PLAIN


def parse_tool_calls(
    text: str,
    tools: Iterable[Any],
    *,
    results: Iterable[str] = (),
    formats: Iterable[str] | None = None,
    execute_tool: str | None = None,
    keep: Iterable[str] = (),
) -> ParsedCalls:
    """Find the calls to `tools` in a reply.

    A call that is also written in one of `results` is an echo, and is dropped. `formats` limits the families
    that are accepted. `execute_tool` names the tool that `<execute><command>` blocks call.
    """
    chosen = _formats(formats)
    if is_plain(text) and execute_tool is None:
        return ParsedCalls(text=text, shown=text)
    schemas = schemas_of(tools)
    if execute_tool is not None and schemas:
        require(execute_tool in schemas, f"execute_tool={execute_tool!r} must name one of the tools offered.")
    rules = Rules(schemas=schemas, formats=chosen, execute_tool=execute_tool, keep=names_of(keep))
    scanner = scan(text, rules)
    rest = scanner.out.since(0)
    calls: list[ToolCall] = []
    problems: list[CallProblem] = []
    doubtful: set[int] = set()
    for section in scanner.sections:
        certain = _is_certain(section, rest)
        for item in _judge([section], scanner):
            if isinstance(item, ToolCall):
                calls.append(item)
                doubtful.update(() if certain else [id(item)])
            else:
                problems.append(replace(item, certain=certain))
    in_doubt = not all(_is_certain(section, rest) for section in scanner.sections)
    reasoning = "".join(scanner.out.reasoning)
    if schemas:
        problems += _in_reasoning(scanner, reasoning)
    if calls:
        calls = _without_echoes(calls, [results] if isinstance(results, str) else results, scanner.context)
    return ParsedCalls(
        text=rest,
        calls=calls,
        problems=problems,
        reasoning=reasoning,
        certain=[id(call) not in doubtful for call in calls],
        shown=scan(text, replace(rules, doubtful=False)).out.since(0) if in_doubt else rest,
    )


def _is_certain(section: Section, rest: str) -> bool:
    """Whether a call has markup, or is all that the reply says. ReAct's "Thought:" is reasoning."""
    if not section.bare or not rest or rest.isspace():
        return True
    return section.family in ("react", "cohere") and rest.lstrip().startswith(("Thought:", "Plan:"))


def _formats(formats: Iterable[str] | None) -> frozenset[str]:
    if formats is None:
        return _ALL_FORMATS
    chosen = frozenset([formats] if isinstance(formats, str) else formats)
    require(
        chosen <= _ALL_FORMATS, f"Unknown formats {sorted(chosen - _ALL_FORMATS)}. Use {', '.join(FORMATS)}."
    )
    return chosen


def _judge(sections: list[Section], scanner: Scanner) -> Iterator[ToolCall | CallProblem]:
    for section in sections:
        for item in section.items:
            if isinstance(item, CallProblem):
                yield replace(item, name=resolve_name(item.name or "", scanner.rules.schemas) or item.name)
            elif section.family in scanner.rules.formats:
                yield _check(item, scanner.context)
            else:
                yield CallProblem(
                    "syntax", item.name, "The call is written in a format that is not accepted."
                )


def _check(draft: Draft, context: Context) -> ToolCall | CallProblem:
    name = resolve_name(draft.name, context.schemas)
    if name is None:
        written = plain_name(draft.name)[:200]
        offered = (
            f"The tools are: {', '.join(context.schemas)}." if context.schemas else "No tools are offered."
        )
        return CallProblem("unknown_tool", written, f"There is no tool named {written!r}. {offered}")
    schema, arguments = context.schemas[name], draft.arguments
    if draft.positional:
        # The order of a schema's properties means nothing, so only a lone argument has a certain place.
        keys = schema.get("required") or list(context.parameters(name))
        if len(draft.positional) > 1 or len(keys) != 1 or keys[0] in arguments:
            return CallProblem("syntax", name, "Give each argument with its name, as in key=value.")
        arguments = {keys[0]: draft.positional[0], **arguments}
    try:
        return ToolCall(name, coerce(arguments, schema))
    except Broken as error:
        return CallProblem(error.kind, name, error.detail)


def _in_reasoning(scanner: Scanner, reasoning: str) -> list[CallProblem]:
    sections = scanner.drafted
    if not is_plain(reasoning):
        inner = Scanner(replace(scanner.rules, think=False, thought=False))
        inner.push(reasoning, final=True)
        sections = sections + inner.sections
    names = {item.name: None for item in _judge(sections, scanner) if isinstance(item, ToolCall)}
    return [CallProblem("in_reasoning", name, _IN_REASONING) for name in names]


def _without_echoes(calls: list[ToolCall], results: Iterable[str], context: Context) -> list[ToolCall]:
    names = {call.name for call in calls}
    echoes: set[str] = set()
    suspects: set[str] = set()
    for result in results:
        hidden = "\\u00" in result or "execute>" in result  # a call may not spell out its name
        named = {name for name in names if name in result}
        if not (named or hidden):
            continue
        try:
            written = (_check(draft, context) for draft in calls_in(result, context))
            echoes.update(_identity(call) for call in written if isinstance(call, ToolCall))
        except Tangled:
            suspects |= named
    return [
        call for call in calls if call.name not in suspects and not (echoes and _identity(call) in echoes)
    ]


def _identity(call: ToolCall) -> str:
    return json.dumps([call.name, call.arguments], sort_keys=True)
