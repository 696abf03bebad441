"""What a browser's protocol has to do: read a request, and word a run's events."""

from __future__ import annotations

import base64
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias, TypeVar

from surefoot.core.messages import Document, Image, Message, Part, Text, ToolCall
from surefoot.core.result import ApprovalRequest, Decision, Status

if TYPE_CHECKING:
    from pydantic import BaseModel

M = TypeVar("M", bound="BaseModel")
Kind: TypeAlias = Literal["text", "reasoning"]
Outcome: TypeAlias = Literal["done", "failed", "denied"]

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Refusal(Exception):
    """A request that runs nothing. Its message is for the browser."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(slots=True)
class Asked:
    """All that is taken from a request. With neither a prompt nor decisions, it attaches.

    `calls` and `results` have the ids of what the browser shows already, so that nothing is shown twice.
    """

    prompt: Message | None = None
    prompt_id: str = ""
    decisions: Sequence[Decision] = ()
    calls: set[str] = field(default_factory=set)
    results: set[str] = field(default_factory=set)


class Protocol(ABC):
    """One request and its response. The constructor reads the body, which is `None` for a GET."""

    methods: ClassVar[tuple[str, ...]]
    headers: ClassVar[Mapping[str, str]] = {}

    def __init__(self, body: bytes | None) -> None:
        self.asked = Asked()
        self._written: list[str] = []

    def drain(self) -> str:
        written, self._written = self._written, []
        return "".join(written)

    def _write(self, data: str) -> None:
        self._written.append(f"data: {data}\n\n")

    @abstractmethod
    def chat_id(self, path: str) -> str: ...

    @abstractmethod
    def begin(self, turn: str) -> None:
        """`turn` is the same for every response to one prompt."""

    @abstractmethod
    def step(self, number: int) -> None:
        """What follows belongs to a new message of the model's."""

    @abstractmethod
    def open(self, kind: Kind) -> None: ...

    @abstractmethod
    def say(self, kind: Kind, text: str) -> None: ...

    @abstractmethod
    def close(self, kind: Kind) -> None: ...

    @abstractmethod
    def call(self, call: ToolCall) -> None: ...

    @abstractmethod
    def result(self, call_id: str, content: str, outcome: Outcome) -> None: ...

    @abstractmethod
    def finish(self, status: Status | None, approvals: Sequence[ApprovalRequest]) -> None:
        """`status` is `None` if there is no run to tell of. Each approval's id is that of a shown call."""

    @abstractmethod
    def fail(self, message: str) -> None: ...


def parse(model: type[M], body: bytes) -> M:
    from pydantic import ValidationError

    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:100] or "The body"
        raise Refusal(400, f"{place}: {first['msg'][:200]}.") from None


def prompt_of(parts: Sequence[Part]) -> Message:
    if not (kept := [part for part in parts if not isinstance(part, Text) or part.text.strip()]):
        raise Refusal(400, "The message is empty. Send some text or a file.")
    return Message.user(*kept)


def attachment(media_type: str, encoded: str | None, name: str | None = None) -> Image | Document:
    """`encoded` is `None` for a link, which would let the browser choose what a server fetches."""
    if encoded is None:
        raise Refusal(400, "A link to a file is not taken. Send its content, in base64.")
    if media_type not in (*_IMAGES, "application/pdf"):
        raise Refusal(400, "A file must be a PNG, JPEG, GIF, WebP or PDF.")
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        data = b""
    if not data:
        raise Refusal(400, "A file is empty, or is not valid base64.")
    if media_type in _IMAGES:
        return Image(media_type=media_type, data=data)
    return Document(data=data, name=name or "document.pdf")


def sendable(value: Any) -> Any:
    """Without NaN, which a browser's JSON lacks, and without half characters, which UTF-8 lacks."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"), parse_constant=str)
