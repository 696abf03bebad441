"""Messages and the parts they are made of. All are immutable, so views of them can be cached."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

from surefoot.core.errors import require

T = TypeVar("T")
Role: TypeAlias = Literal["system", "user", "assistant", "tool"]


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(8).hex()}"


@dataclass(frozen=True, slots=True)
class Text:
    """Words in a message."""

    text: str


@dataclass(frozen=True, slots=True)
class Reasoning:
    """What the model thought. `provider_data` holds what it takes to replay that, such as a signature."""

    text: str
    _: KW_ONLY
    provider_data: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class _Media:
    media_type: str
    data: bytes | None = field(default=None, repr=False)
    url: str | None = None

    def __post_init__(self) -> None:
        require(
            (self.data is None) != (self.url is None),
            f"{type(self).__name__} takes either data= (bytes) or url=, and not both.",
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Image(_Media):
    """A picture, as bytes or as a URL that the provider fetches."""

    media_type: str = "image/png"


@dataclass(frozen=True, slots=True, kw_only=True)
class Document(_Media):
    """A file such as a PDF, as bytes or as a URL that the provider fetches."""

    media_type: str = "application/pdf"
    name: str = "document.pdf"


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model asks for.

    `raw_arguments` is the text as the model wrote it. Where that could not be read, `arguments` is
    empty and `problem` says why: "cut_off" or "malformed". A call with a problem never runs.
    """

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    id: str = field(default_factory=lambda: new_id("call"), compare=False)
    raw_arguments: str = field(default="", compare=False, repr=False)
    problem: Literal["cut_off", "malformed"] | None = None
    provider_data: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not self.raw_arguments and self.problem is None:
            object.__setattr__(self, "raw_arguments", json.dumps(self.arguments, ensure_ascii=False))


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolResult:
    """What a call gave. On failure `error` names the kind, such as "FileNotFoundError".

    `error_bases` names the exception's base classes and its error code, if it has any.
    """

    call_id: str
    name: str
    content: str
    error: str | None = None
    error_bases: Sequence[str] | None = field(default=None, kw_only=True, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Opaque:
    """Provider data that Surefoot does not read. It is replayed unchanged, to its origin only."""

    data: Mapping[str, Any]


Part: TypeAlias = Text | Reasoning | Image | Document | ToolCall | ToolResult | Opaque


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation.

    `origin` says who wrote it where the role does not: "provider:model" for a reply, and "harness"
    for a user-role message that Surefoot wrote itself.
    """

    role: Role
    parts: tuple[Part, ...]
    _: KW_ONLY
    origin: str | None = None
    _views: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def user(cls, *content: str | Part) -> Message:
        return cls("user", _parts(content))

    @classmethod
    def assistant(cls, *content: str | Part) -> Message:
        return cls("assistant", _parts(content))

    @classmethod
    def harness(cls, text: str) -> Message:
        """A note to the model that is logged as the harness's own, never as the user's."""
        return cls("user", (Text(text),), origin="harness")

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def reasoning(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Reasoning))

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]

    def cached(self, key: Hashable, build: Callable[[Message], T]) -> T:
        """Return `build(self)`, computed once per key, so a long history is never encoded twice."""
        try:
            view: T = self._views[key]
        except KeyError:
            view = self._views[key] = build(self)
        return view


def _parts(content: tuple[str | Part, ...]) -> tuple[Part, ...]:
    for item in content:
        require(
            isinstance(item, str | Part),
            f"A message is made of strings and parts such as Image, not {type(item).__name__}.",
        )
    return tuple(Text(item) if isinstance(item, str) else item for item in content)
