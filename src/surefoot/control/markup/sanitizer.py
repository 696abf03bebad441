"""Removes tool markup, reasoning and special tokens from a reply, whole or as it streams."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from surefoot.control.markup.defuse import defuse
from surefoot.control.markup.families import FAMILIES
from surefoot.control.markup.markers import tag_name
from surefoot.control.markup.output import Delta
from surefoot.control.markup.removal import Rules
from surefoot.control.markup.scanner import Scanner
from surefoot.core.errors import require

_PASSES = 3
_SIGNS = ("<", "[", "{", "◁", "]~", "```tool_", "Action:", "to=functions.")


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
    that have no markup are removed too.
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
        if is_plain(text):
            return Sanitized(text)
        scanner = scan(text, self._rules)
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
    return text if is_plain(text) else scan(text, Rules()).out.since(0)


def is_plain(text: str) -> bool:
    if not isinstance(text, str):
        require(False, f"The text must be a str, not {type(text).__name__}.")
    return not any(map(text.__contains__, _SIGNS))


def scan(text: str, rules: Rules) -> Scanner:
    return finish(Scanner(rules), text)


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
        pairs = enumerate(zip(first, text, strict=False))
        same = next((at for at, (old, new) in pairs if old != new), min(len(first), len(text)))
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
            require(
                False,
                f"Give tools as a list of ToolSpec, @tool functions or OpenAI-style dicts, not {tool!r}.",
            )
        schemas[str(name)] = schema if isinstance(schema, Mapping) else {}
    return schemas


def names_of(tags: Iterable[str]) -> frozenset[str]:
    return frozenset(map(tag_name, [tags] if isinstance(tags, str) else tags))


def _families(model: str) -> frozenset[str]:
    names = {name for family in FAMILIES for name in (family.name, *family.models)}
    require(model in names, f"Unknown model family {model!r}. Use one of {', '.join(sorted(names))}.")
    return frozenset(family.name for family in FAMILIES if model in (family.name, *family.models))
