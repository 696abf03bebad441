"""What the protocols' writers share: one reply to the client, out of one or more from the model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import Any, Literal

from surefoot.core.model import Response, Usage
from surefoot.gateway.failures import Refusal
from surefoot.gateway.inbound import JSON, Inbound

Kind = Literal["text", "reasoning"]


@dataclass(slots=True)
class Piece:
    """An event of the model's stream. It is replayed, with all its fields, once its text is cleared to go."""

    event: JSON
    kind: Kind = "text"
    text: str = ""


class Writer(ABC):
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
