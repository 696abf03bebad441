"""What the three protocols share: a client's request, and one reply to it out of the model's replies.

Signatures and encrypted reasoning pass through a client of another protocol sealed, as one opaque string.
"""

from __future__ import annotations

import base64
import json
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, TypeVar

from surefoot.core.errors import SurefootError
from surefoot.core.messages import Document, Image, Message, Opaque, Part, Reasoning, ToolCall
from surefoot.core.model import TOOL_CHOICE_MODES, Request, Response, Usage
from surefoot.core.records import dump_part, load_part
from surefoot.gateway.failures import Refusal, invalid
from surefoot.models.wire import dumps

T = TypeVar("T")
JSON = dict[str, Any]

_NAMES = {str: "a string", int: "a whole number", float: "a number", bool: "true or false"}

Kind = Literal["text", "reasoning"]

PREFIX = "surefoot.1."


_NAMES |= {list: "a list", dict: "an object"}


def optional(holder: Mapping[str, Any], name: str, kind: type[T], where: str = "") -> T | None:
    value = holder.get(name)
    if value is not None and type(value) is not kind and (kind, type(value)) != (float, int):
        raise invalid(f"{where}{name} must be {_NAMES[kind]}.")
    return value


def needed(holder: Mapping[str, Any], name: str, kind: type[T], where: str = "") -> T:
    if (value := optional(holder, name, kind, where)) is None:
        raise invalid(f"{where}{name} is missing. It must be {_NAMES[kind]}.")
    return value


def objects(holder: Mapping[str, Any], name: str, where: str = "") -> Iterator[tuple[JSON, str]]:
    """The objects of a list, each with its place for error messages."""
    for index, item in enumerate(optional(holder, name, list, where) or ()):
        if not isinstance(item, dict):
            raise invalid(f"{where}{name}[{index}] must be an object.")
        yield item, f"{where}{name}[{index}]."


def blocks(holder: Mapping[str, Any], name: str, where: str = "") -> Iterator[tuple[JSON, str]]:
    """Content that is a string or a list of blocks."""
    if isinstance(content := holder.get(name), str):
        return iter([({"type": "text", "text": content}, where)])
    if not isinstance(content, list | None):
        raise invalid(f"{where}{name} must be a string or a list.")
    return objects(holder, name, where)


def strings(holder: Mapping[str, Any], name: str) -> list[str] | None:
    value = [holder[name]] if isinstance(holder.get(name), str) else optional(holder, name, list)
    if not all(isinstance(item, str) for item in value or ()):
        raise invalid(f"{name} must be a list of strings.")
    return value


class Inbound:
    """Each protocol's subclass reads the body into `request`."""

    api: ClassVar[str]
    relayed_headers: ClassVar[tuple[str, ...]]
    schema_field: ClassVar[str]
    request: Request

    def __init__(self, body: JSON) -> None:
        if not needed(body, "messages", list):
            raise invalid("messages is empty. Send at least one message.")
        self.body = body
        self.is_stream = bool(optional(body, "stream", bool))
        self.preamble: list[JSON] = []  # The messages that became the instructions.
        self.history: list[JSON] = []  # The other messages.
        self.originals: dict[int, JSON] = {}  # By the id() of a Message that stands for exactly one.
        self.foreign: list[str] = []  # What only a server of the same protocol can take.
        self._messages: list[Message] = []

    def headers_from(self, headers: Mapping[str, str]) -> dict[str, str]:
        """The client's headers that go on to a server of the same protocol."""
        return {
            name: value
            for name in self.relayed_headers
            if (value := headers.get(name)) and value.isascii() and value.isprintable()
        }

    def for_model(self, body: JSON) -> JSON:
        """A body for a server of the same protocol, without what its model would trip over."""
        return body

    def _keep(self, message: Message, original: JSON) -> None:
        self._messages.append(message)
        self.originals[id(message)] = original

    def _call_names(self) -> dict[str, str]:
        latest = next((m for m in reversed(self._messages) if m.role == "assistant"), None)
        return {p.id: p.name for p in latest.parts if isinstance(p, ToolCall)} if latest else {}

    def _media(self, kind: type[Image | Document], data: str, where: str, **described: str) -> list[Part]:
        try:
            return [kind(data=base64.b64decode(data), **described)]
        except ValueError:
            raise invalid(f"The data of {where.rstrip('.')} is not valid base64.") from None

    def _accept(self, request: Request) -> None:
        choice = request.settings.tool_choice
        if choice not in (None, *TOOL_CHOICE_MODES, *(tool.name for tool in request.tools)):
            raise invalid("tool_choice names a tool that is not in tools.")
        self.request = request


@dataclass(slots=True)
class Piece:
    """An event of the model's stream. It is replayed, with all its fields, once its text is cleared to go."""

    event: JSON
    kind: Kind = "text"
    text: str = ""


class Writer(ABC):
    """Writes one reply to the client, out of one or more from the model."""

    def __init__(self, inbound: Inbound, model: str) -> None:
        self._inbound, self._model = inbound, model
        self._total: JSON = {}
        self._usage: JSON = {}
        self._out: list[bytes] = []
        self.begin(is_relayed=False)

    def begin(self, *, is_relayed: bool) -> None:
        """An attempt begins. `is_relayed` says that the model speaks the client's protocol."""
        self._is_relayed = is_relayed
        self._pending: deque[Piece] = deque()
        self._whole: JSON = {}
        self._total, self._usage = _added(self._total, self._usage), {}  # Coaching may ask twice in one.
        self.has_foreign_output = False  # Such as audio, which makes a reply without text a good one.

    def observe(self, value: JSON) -> None:
        holder = value if "model" in value else value.get("message") or value.get("response")
        if isinstance(holder, dict) and isinstance(name := holder.get("model"), str):
            self._model = name or self._model
        if self._is_relayed:
            self._observe(value)

    def count(self, response: Response) -> None:
        """Add an attempt's usage to the total."""
        self._model = response.model or self._model
        self._total = _added(self._total, self._usage or self._usage_of(response.usage or Usage()))
        self._usage = {}

    def say(self, kind: Kind, text: str) -> None:
        at = 0
        while at < len(text) and self._pending:
            piece = self._pending[0]
            if piece.text and (piece.kind != kind or not text.startswith(piece.text, at)):
                if piece.kind == kind and piece.text.startswith(text[at:]):
                    piece.text = piece.text[len(text) - at :]
                break  # Where markup was removed, the rest of the pieces wait for the end.
            self._replay(self._pending.popleft())
            at += len(piece.text)
        if at < len(text):
            self._write(kind, text[at:])

    def drain(self) -> bytes:
        """The events that were written since the last call."""
        data = b"".join(self._out)
        self._out.clear()
        return data

    def abandon(self) -> None:
        """The attempt will not do, and another follows."""
        self.begin(is_relayed=False)

    @abstractmethod
    def finish(self, response: Response) -> None:
        """End the stream, whose text has been said."""

    @abstractmethod
    def whole(self, response: Response) -> JSON: ...

    @staticmethod
    @abstractmethod
    def error(refusal: Refusal) -> JSON: ...

    @abstractmethod
    def fail(self, refusal: Refusal) -> None:
        """End the stream in an error."""

    @abstractmethod
    def _observe(self, value: JSON) -> None: ...

    @abstractmethod
    def _usage_of(self, usage: Usage) -> JSON: ...

    @abstractmethod
    def _replay(self, piece: Piece) -> None: ...

    @abstractmethod
    def _write(self, kind: Kind, text: str) -> None: ...


def without(holder: JSON, *names: str) -> JSON:
    rest = holder.copy()  # Quicker than a comprehension, and this runs for each chunk of a stream.
    for name in names:
        rest.pop(name, None)
    return rest


def _added(total: Any, more: Any) -> Any:
    if isinstance(total, dict) and isinstance(more, dict):
        return total | {name: _added(total.get(name), value) for name, value in more.items()}
    if type(total) in (int, float) and type(more) in (int, float):
        return total + more
    return total if more is None else more


def seal(message: Message) -> str | None:
    """`None` if the model will not need anything of this reply back."""
    signed = [part for part in message.parts if isinstance(part, Reasoning) and part.provider_data]
    kept = [part for part in message.parts if isinstance(part, Opaque) or part in signed]
    calls = [call.provider_data for call in message.calls]
    if calls:
        is_needed = bool(kept) or any(calls)
    else:
        is_needed = any("signature" in (part.provider_data or ()) for part in signed)
    if not is_needed:
        return None
    return PREFIX + base64.b64encode(dumps([message.origin, list(map(dump_part, kept)), calls])).decode()


def is_sealed(data: object) -> bool:
    return isinstance(data, str) and data.startswith(PREFIX)


def unseal(message: Message, data: str) -> Message:
    try:
        origin, dumped, calls = json.loads(base64.b64decode(data.removeprefix(PREFIX)))
        kept = [part for part in map(load_part, dumped) if isinstance(part, Reasoning | Opaque)]
        signatures = iter([dict(item) if item else None for item in calls])
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError, SurefootError):
        raise invalid(
            "A message's encrypted reasoning was changed. Send it unchanged, or leave it out."
        ) from None
    rest = [
        replace(part, provider_data=next(signatures, None)) if isinstance(part, ToolCall) else part
        for part in message.parts
        if not isinstance(part, Reasoning)
    ]
    return Message("assistant", (*kept, *rest), origin=str(origin))
