"""What callers use on a reply: the sanitizer, whole or streaming, and the parser of calls."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from os.path import commonprefix
from typing import Any

from surefoot.control.markup import markers
from surefoot.control.markup.arguments import coerce, plain_name, resolve_name
from surefoot.control.markup.bodies import CallProblem, Context, Draft, json_calls, python_calls
from surefoot.control.markup.frames import FORMATS, MODELS, Frame, Section
from surefoot.control.markup.markers import START, Role, defuse, read_marker, tag_name
from surefoot.control.markup.output import Delta
from surefoot.control.markup.places import read_action
from surefoot.control.markup.scanner import Rules, Scanner
from surefoot.control.markup.values import Broken, Cursor, unescape
from surefoot.core.batch import known_tools
from surefoot.core.errors import require
from surefoot.core.messages import ToolCall

_PASSES = 3
_SIGNS = ("<", "[", "{", "◁", "]~", "```", "Action:", "to=functions.")
_IN_REASONING = "The call was written inside reasoning, so it did not run. Write it after the reasoning."
_NOT_ACCEPTED = "The call is written in a format that is not accepted."
_SITES = rf"{START}|✿|\[(?=\s*[\w.]+\()|\{{(?=\s*[\"'])|Action:|func_name=|```tool_c|to=functions\."
_ENCODINGS = 3
_READS_PER_CHARACTER = 8


@dataclass(frozen=True, slots=True)
class Sanitized:
    """`stripped_count` counts the blocks and tokens removed; `reasoning` is the text of the reasoning."""

    content: str
    stripped_count: int = 0
    reasoning: str = ""

    @property
    def stripped(self) -> bool:
        return self.stripped_count > 0


class SanitizerStream:
    """One reply on its way through a `Sanitizer`. It belongs to one task at a time."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._finished = False

    def feed(self, chunk: str) -> list[Delta]:
        if self._finished:
            require(False, "This stream has finished. Call Sanitizer.stream() for the next reply.")
        return self._scanner.feed(chunk)

    def finish(self) -> list[Delta]:
        """Release whatever was held back."""
        if not self._finished:
            self._finished = True
            finish(self._scanner)
        return self._scanner.out.drain()


class Sanitizer:
    """Removes markup and leaves all else byte for byte.

    `model` names a format family, or a line of models, whose calls stay in the text. With `tools`, calls
    that have no markup are removed too. Tags named in `keep` stay.
    """

    def __init__(
        self,
        *,
        strip_think: bool = True,
        strip_thought: bool = True,
        preserve_code_blocks: bool = True,
        preserve_inline_code: bool = True,
        model: str | None = None,
        tools: Iterable[Any] = (),
        keep: Iterable[str] = (),
    ) -> None:
        self._rules = Rules(
            think=strip_think,
            thought=strip_thought,
            code_blocks=preserve_code_blocks,
            inline_code=preserve_inline_code,
            kept=frozenset() if model is None else _families(model),
            schemas=schemas_of(tools),
            keep=names_of(keep),
        )

    def sanitize(self, text: str) -> Sanitized:
        if is_plain(text) and not (self._rules.schemas and "(" in text):
            return Sanitized(text)
        scanner = finish(Scanner(self._rules), text)
        return Sanitized(scanner.out.since(0), scanner.count, "".join(scanner.out.reasoning))

    def has_leak(self, text: str) -> bool:
        """Whether the text holds anything that `sanitize` would remove."""
        return self.sanitize(text).stripped

    def stream(self, *, in_reasoning: bool = False, hold: bool = False) -> SanitizerStream:
        """`in_reasoning`: the chat template opened a reasoning block.

        `hold`: hold back what may be a call without markup, instead of showing and retracting it.
        """
        in_reasoning = in_reasoning and self._rules.think
        return SanitizerStream(Scanner(self._rules, in_reasoning=in_reasoning, guess=not hold))


def sanitize(text: str) -> str:
    """The text without tool markup, reasoning and special tokens."""
    return text if is_plain(text) else finish(Scanner(Rules()), text).out.since(0)


def is_plain(text: str) -> bool:
    if not isinstance(text, str):
        require(False, f"The text must be a str, not {type(text).__name__}.")
    return not any(map(text.__contains__, _SIGNS))


def finish(scanner: Scanner, rest: str = "") -> Scanner:
    """End the scan, and make sure that a second one would find nothing.

    A removal can change what is quoted further on, say by bringing two backticks onto one line.
    """
    scanner.push(rest, final=True)
    if not scanner.count:
        return scanner
    first = text = scanner.out.since(0)
    for _ in range(_PASSES):
        if is_plain(text):
            break
        again = Scanner(replace(scanner.rules, bare=False) if scanner.rules.schemas else scanner.rules)
        again.push(text, final=True)
        if not again.count:
            break
        text = again.out.since(0)
        scanner.count += again.count
    else:
        text = defuse(text)  # built to outlast any number of passes
    if text != first:
        same = len(commonprefix([first, text]))  # noqa: RUF071
        scanner.out.cut(same)
        scanner.out.write(text[same:])
    return scanner


def schemas_of(tools: Iterable[Any]) -> dict[str, Mapping[str, Any]]:
    """Each tool's parameters by its name, from specs, objects with a `spec`, or OpenAI-style dicts."""
    schemas = {}
    for tool in tools:
        spec = getattr(tool, "spec", tool)
        if isinstance(spec, Mapping):
            spec = spec["function"] if isinstance(spec.get("function"), Mapping) else spec
            name, schema = spec.get("name"), spec.get("parameters") or spec.get("input_schema")
        else:
            name, schema = getattr(spec, "name", None), getattr(spec, "parameters", None)
        if not isinstance(name, str):
            forms = "ToolSpec, @tool functions or OpenAI-style dicts"
            require(False, f"Give tools as a list of {forms}, not {tool!r}.")
        schemas[str(name)] = schema if isinstance(schema, Mapping) else {}
    return schemas


def names_of(tags: Iterable[str]) -> frozenset[str]:
    return frozenset(map(tag_name, [tags] if isinstance(tags, str) else tags))


def _families(model: str) -> frozenset[str]:
    names = sorted({*FORMATS, *MODELS})
    require(model in names, f"Unknown model family {model!r}. Use one of {', '.join(names)}.")
    return frozenset(MODELS.get(model, [model]))


class ParseStatus(StrEnum):
    """Whether a reply holds calls, is plain text, or tries to make a call that cannot be read."""

    CALLS = "calls"
    PLAIN = "plain"
    MALFORMED = "malformed"


@dataclass(frozen=True, slots=True, kw_only=True)
class ParsedCalls:
    """The calls in text order, the remaining text, and what was wrong with any others.

    `certain` says of each call whether it has markup or is the whole reply. Any other may be only an
    example, and `shown` is the text with those left in.
    """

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
    that are accepted. `execute_tool` names the tool that `<execute><command>` blocks call. Tags named in
    `keep` stay in the text, unless they hold a call to one of `tools`.
    """
    chosen = _formats(formats)
    if is_plain(text) and "(" not in text and execute_tool is None:
        return ParsedCalls(text=text, shown=text)
    schemas = schemas_of(tools)
    if execute_tool is not None and schemas:
        require(execute_tool in schemas, f"execute_tool={execute_tool!r} must name one of the tools offered.")
    rules = Rules(schemas=schemas, formats=chosen, execute_tool=execute_tool, keep=names_of(keep))
    scanner = finish(Scanner(rules), text)
    rest = scanner.out.since(0)
    calls: list[ToolCall] = []
    problems: list[CallProblem] = []
    certain: dict[str, bool] = {}  # by the call's id
    in_doubt = False
    for section in scanner.sections:
        is_certain = _is_certain(section, rest)
        in_doubt |= not is_certain
        for item in _judge([section], scanner):
            if isinstance(item, ToolCall):
                calls.append(item)
                certain[item.id] = is_certain
            else:
                problems.append(replace(item, certain=is_certain))
    reasoning = "".join(scanner.out.reasoning)
    if schemas:
        problems += _in_reasoning(scanner, reasoning)
    if calls:
        calls = _without_echoes(calls, [results] if isinstance(results, str) else results, scanner)
    return ParsedCalls(
        text=rest,
        calls=calls,
        problems=problems,
        reasoning=reasoning,
        certain=[certain[call.id] for call in calls],
        shown=finish(Scanner(replace(rules, doubtful=False)), text).out.since(0) if in_doubt else rest,
    )


def _is_certain(section: Section, rest: str) -> bool:
    """Whether a call has markup, or is all that the reply says. ReAct's "Thought:" is reasoning."""
    if not section.bare or not rest or rest.isspace():
        return True
    return section.family in ("react", "cohere") and rest[:40].lstrip().startswith(("Thought:", "Plan:"))


def _formats(formats: Iterable[str] | None) -> frozenset[str] | None:
    if formats is None:
        return None
    chosen = frozenset([formats] if isinstance(formats, str) else formats)
    unknown = sorted(chosen.difference(FORMATS))
    require(not unknown, f"Unknown formats {unknown}. Use {', '.join(FORMATS)}.")
    return chosen


def _judge(sections: list[Section], scanner: Scanner) -> Iterator[ToolCall | CallProblem]:
    for section in sections:
        for item in section.items:
            if isinstance(item, CallProblem):
                yield replace(item, name=resolve_name(item.name or "", scanner.rules.schemas) or item.name)
            elif scanner.rules.accepts(section):
                yield _check(item, scanner.context)
            else:
                yield CallProblem("syntax", item.name, _NOT_ACCEPTED)


def _check(draft: Draft, context: Context) -> ToolCall | CallProblem:
    name = resolve_name(draft.name, context.schemas)
    if name is None:
        written = plain_name(draft.name)[:200]
        offered = known_tools(written, context.schemas) if context.schemas else "No tools are offered."
        return CallProblem("unknown_tool", written, f"There is no tool named {written!r}. {offered}")
    schema, arguments = context.schemas[name], draft.arguments
    if "\\_" in draft.name:  # the whole call is escaped as Markdown
        arguments = json.loads(json.dumps(arguments).replace("\\\\_", "_"))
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
    if not is_plain(reasoning) or "(" in reasoning:
        inner = Scanner(replace(scanner.rules, think=False, thought=False))
        inner.push(reasoning, final=True)
        sections = sections + inner.sections
    names = {item.name: None for item in _judge(sections, scanner) if isinstance(item, ToolCall)}
    return [CallProblem("in_reasoning", name, _IN_REASONING) for name in names]


def _without_echoes(calls: list[ToolCall], results: Iterable[str], scanner: Scanner) -> list[ToolCall]:
    context, names = scanner.context, {call.name for call in calls}
    # A result may well advise `f(a=1)`, so that form is an echo only in a reply that has no markup either.
    follows = r"\([^)]|\s*\{" if any(section.bare for section in scanner.sections) else r"[:\d]*<"
    sites = re.compile("|".join([_SITES, *(rf"\b{re.escape(name)}(?={follows})" for name in names)]))
    echoes: set[str] = set()
    suspects: set[str] = set()
    for result in results:
        hidden = "\\u00" in result or "execute>" in result  # a call may not spell out its name
        named = {name for name in names if name in result}
        if not (named or hidden):
            continue
        try:
            written = (_check(draft, context) for draft in _calls_in(result, sites, context))
            echoes.update(_identity(call) for call in written if isinstance(call, ToolCall))
        except Tangled:
            suspects |= named
    return [call for call in calls if call.name not in suspects and _identity(call) not in echoes]


def _identity(call: ToolCall) -> str:
    return json.dumps([call.name, call.arguments], sort_keys=True)


class Tangled(Exception):
    """The result has too much broken markup to search in linear time."""


def _calls_in(result: str, sites: re.Pattern[str], context: Context) -> Iterator[Draft]:
    """The calls that are written in a tool result, in any format, quoted or not."""
    text = markers.restore(result)
    for _ in range(_ENCODINGS):
        allowance = _READS_PER_CHARACTER * len(text) + 100_000
        # Every site is tried, even inside another call, so that broken markup cannot hide a good one.
        for site in sites.finditer(text):
            cur = Cursor(text, site.start())
            with suppress(Broken):
                yield from _read(cur, context)
            allowance -= cur.pos - site.start()
            if allowance < 0:
                raise Tangled
        # A result that is JSON holds its markup escaped.
        if "\\" not in text:
            break
        text = unescape(text)


def _read(cur: Cursor, context: Context) -> list[Draft]:
    if drafts := json_calls(cur, context, strict=True) or python_calls(cur, context):
        return drafts
    marker = markers.MARKERS.get(cur.peek(*markers.LINE_LEADS)) or read_marker(cur.fork())
    if cur.take("Action:"):
        section = read_action(cur, context)
    elif marker and marker.role is Role.HARMONY:
        header = markers.read_harmony(cur)
        section = Frame(cur, context, sure=True).read(header.recipient) if header else None
    else:
        section = Frame(cur, context, sure=bool(marker and marker.role is Role.CALL)).read()
    return [item for item in section.items if isinstance(item, Draft)] if section else []
