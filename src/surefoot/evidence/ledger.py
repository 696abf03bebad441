"""What a conversation shows: which calls worked, and where a value came from."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar, cast

from surefoot.core.messages import Document, Image, Message, Opaque, ToolCall, ToolResult
from surefoot.core.model import ToolSpec
from surefoot.core.result import Evidence

# Opens the harness's feedback, which quotes unsupported values and so must not become their source.
OBJECTION = "Your answer is not backed by this conversation"
_ERROR_NOTICE = r"""(?is)\s*(?:\w*error: (?!none|0\b)|\{\s*"error":\s*(?:"\w|\{"|true)).{0,300}$"""
_LOOKUPS = {
    *("get", "list", "read", "search", "find", "look", "lookup", "fetch", "check", "query", "view", "show"),
    *("describe", "retrieve", "calculate", "count", "grep", "think", "inspect", "browse", "recommend"),
    *("suggest", "validate", "status", "info", "details", "history", "buscar", "consultar", "obtener"),
}
_CHANGES = {
    *("set", "update", "change", "edit", "delete", "clear"),
    *("reset", "save", "send", "add", "create", "mark"),
}

_LONGEST_KEY = 200

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Offer:
    """The tools and instructions that the model was given. The gateway knows of no `read_only` tools."""

    specs: Mapping[str, ToolSpec]
    instructions: str = ""
    read_only: frozenset[str] = frozenset()

    def seems_to_read(self, name: str) -> bool:
        """Many tools that only read do not say so, but their name does."""
        first, *rest = words_of(name.rpartition("__")[2]) or [""]
        is_lookup = first in _LOOKUPS or (bool(rest) and rest[-1] in _LOOKUPS and first not in _CHANGES)
        return name in self.read_only or (is_lookup and not {"and", "or", "in", "out", "to"} & set(rest))


@dataclass(frozen=True, slots=True)
class Finding:
    """Something that was checked. `problem` says what is wrong, if anything, in words for the model."""

    evidence: Evidence
    problem: str = ""
    is_certain: bool = True
    needs_call: bool = False


@dataclass(frozen=True)
class Outcome:
    call: ToolCall
    result: ToolResult

    @cached_property
    def has_failed(self) -> bool:
        """A result that only reads like an error counts, but makes nothing certain: see `Ledger.is_sure`."""
        content = self.result.content
        reads_like_error = re.match(_ERROR_NOTICE, content[:400])
        return self.result.error is not None or bool(reads_like_error)

    @cached_property
    def sent(self) -> Source:
        return Source("result", self.call.raw_arguments, self)

    @cached_property
    def returned(self) -> Source:
        return Source("result", self.result.content, self)

    def mentions(self, value: str) -> bool:
        return self.sent.mentions(value) or self.returned.mentions(value)


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """A text that values may come from. It can be megabytes long, so what is read from it is kept."""

    kind: Literal["result", "user", "instructions"]
    text: str
    outcome: Outcome | None = None
    _readings: dict[object, object] = field(default_factory=dict, repr=False)

    @property
    def call(self) -> ToolCall | None:
        return self.outcome.call if self.outcome else None

    def read_with(self, reader: Callable[[str], _T]) -> _T:
        if reader not in self._readings:
            self._readings[reader] = reader(self.text)
        return cast(_T, self._readings[reader])

    def mentions(self, value: str) -> bool:
        return squashed(value)[:_LONGEST_KEY] in self.read_with(squashed) and mentions(self.text, value)

    def gives(self, value: str) -> bool:
        """An error that quotes a made-up value does not make it real."""
        outcome = self.outcome
        return not (outcome and outcome.has_failed and outcome.sent.mentions(value))


@dataclass(slots=True)
class Ledger:
    """Reading a message is cheap. Text is indexed when a value is first looked for, and only once."""

    outcomes: list[Outcome] = field(default_factory=list)
    turn: list[Outcome] = field(default_factory=list)
    prompt: str = ""
    prompts: list[str] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    turn_start: int = 0  # In `sources`.
    replies: list[Source] = field(default_factory=list)  # Those that the user has seen and answered.
    has_unread: bool = False  # A picture, a file or a hosted search may hold any value.
    _last_reply: str = ""
    _calls: dict[str, ToolCall] = field(default_factory=dict)
    _index: dict[str, Source] = field(default_factory=dict)
    _indexed: int = 0
    _squashed: str = ""  # The first `_joined` sources in one text.
    _joined: int = 0

    def read(self, message: Message) -> None:
        for part in message.parts:
            if isinstance(part, ToolCall):
                self._calls[part.id] = part
            elif isinstance(part, ToolResult) and part.call_id in self._calls:
                outcome = Outcome(self._calls.pop(part.call_id), part)
                self.outcomes.append(outcome)
                self.turn.append(outcome)
                self.sources.append(outcome.returned)
            elif isinstance(part, Image | Document) or (isinstance(part, Opaque) and _is_search(part)):
                self.has_unread = True
        if message.role == "tool" or not (text := message.text):
            return
        if message.role == "assistant":
            self._last_reply = text
        elif message.role == "user" and message.origin is None:
            self.replies.append(Source("result", self._last_reply))
            self._last_reply = ""
            self.prompt, self.turn, self.turn_start = text, [], len(self.sources)
            self.prompts.append(text)
            self.sources.append(Source("user", text))
        elif OBJECTION not in text:
            self.sources.append(Source("instructions", text))

    @property
    def request(self) -> str:
        """What the user wants. A prompt such as "yes, please" leans on the exchange before it."""
        texts = [*self.prompts[-2:], *(reply.text for reply in self.replies[-1:])]
        return "\n".join(text[:2000] for text in texts)

    @property
    def is_sure(self) -> bool:
        """Whether each failure in this turn was raised, rather than read from a result's wording."""
        return all(outcome.result.error or not outcome.has_failed for outcome in self.turn)

    def source_of(self, value: str, offer: Offer) -> Source | None:
        """Where a value came from, whatever its case and punctuation."""
        for source in self.sources[self._indexed :]:
            self._index.update(dict.fromkeys(_tokens(source.text), source))
        self._indexed = len(self.sources)
        key = squashed(value)
        if (known := self._index.get(key)) and known.gives(value):
            return known
        for source in self.everything(offer) if self._may_have(value) else _offered(offer):
            if source.mentions(value) and source.gives(value):
                self._index[key] = source
                return source
        return None

    def came_up_before(self, value: str) -> bool:
        """Whether the user has seen a value, or a tool has had its say on it, in an earlier turn.

        That does not back the value, but it was questioned then, or could have been.
        """
        earlier = self.sources[: self.turn_start] if self._may_have(value) else []
        return any(source.mentions(value) for source in earlier + self.replies)

    def everything(self, offer: Offer) -> Iterator[Source]:
        instructions, *schemas = _offered(offer)
        yield instructions
        yield from reversed(self.sources)
        # What a call that worked was given now exists, such as a new name.
        yield from (outcome.sent for outcome in self.outcomes if not outcome.has_failed)
        yield from schemas

    def _may_have(self, value: str) -> bool:
        """Rules a value out with one search, rather than one for each source."""
        new, self._joined = self.sources[self._joined :], len(self.sources)
        sent = [source.outcome.sent for source in new if source.outcome]
        self._squashed += " ".join(source.read_with(squashed) for source in new + sent)
        return squashed(value)[:_LONGEST_KEY] in self._squashed


def _offered(offer: Offer) -> Iterator[Source]:
    yield Source("instructions", offer.instructions)
    for spec in offer.specs.values():
        yield Source("instructions", f"{spec.description} {json.dumps(spec.parameters, default=dict)}")


def _is_search(part: Opaque) -> bool:
    return "search" in str(part.data)[:200]


def _tokens(text: str) -> list[str]:
    """The squashed words of a text. An email address also counts as one."""
    joined = text.casefold().replace("-", "").replace("_", "")
    addresses = [word for word in re.findall(r"[\w.+@]+", joined) if "@" in word] if "@" in text else []
    return [*re.findall(r"\w+", joined), *map(squashed, addresses)]


def squashed(value: str) -> str:
    return re.sub(r"[\W_]+", "", value.casefold())


def mentions(text: str, value: str) -> bool:
    """Whether the text has the value, with any separators. A17 is in "a-17", and not in "A171"."""
    key = squashed(value)[:_LONGEST_KEY]
    pattern = r"[\W_]{0,3}".join(key) + (r"(?!\d)" if key[-1:].isdigit() else "")
    matches = re.finditer(pattern, lowered := text.casefold())
    return any(not (key[:1].isdigit() and lowered[m.start() - 1 : m.start()].isdigit()) for m in matches)


def words_of(name: str) -> list[str]:
    """The words of a name in snake case or camel case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value in JSON, with the key that it stands under."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from leaves(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, key)
    else:
        yield key, value


def sentences(text: str) -> list[str]:
    """The sentences of a reply, without code blocks and quoted lines."""
    prose = re.sub(r"(?ms)^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|^>[^\n]*", "", text.replace("\\n", "\n"))
    parts = re.split(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s+|(?<=[。！？])|\n", prose.replace("’", "'"))
    return [part.replace("*", "").strip() for part in parts if part.strip()]
