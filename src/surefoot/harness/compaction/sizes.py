"""Sizes of messages and requests, in UTF-8 bytes. The extension converts them to tokens."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

from surefoot.core import Document, Image, Opaque, ToolResult
from surefoot.core.messages import Message, Part, ToolCall
from surefoot.core.model import Request, ToolSpec

_FRAME = 40  # Roles, ids and the template's tokens around a part.
_MEDIA = 4000


def size_of_text(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def clip(text: str, size: int) -> str:
    """At most `size` bytes of the beginning."""
    if size_of_text(text) <= size:
        return text
    return text[:size].encode(errors="replace")[: max(0, size - 3)].decode(errors="ignore") + "…"


def size_of(messages: Iterable[Message]) -> int:
    return sum(message.cached("compaction.size", _size_of_message) for message in messages)


def _size_of_message(message: Message) -> int:
    return sum(_FRAME + _size_of_part(part) for part in message.parts)


def _size_of_part(part: Part) -> int:
    if isinstance(part, ToolCall):
        return len(part.name) + size_of_text(json.dumps(part.arguments, ensure_ascii=False))
    if isinstance(part, ToolResult):
        return size_of_text(part.content)
    if isinstance(part, Image | Document):
        return _MEDIA
    return len(json.dumps(part.data, default=str)) if isinstance(part, Opaque) else size_of_text(part.text)


class Meter:
    """Measures a request by what was added since the last one."""

    def __init__(self) -> None:
        self._tools: tuple[Sequence[ToolSpec], int] = (), 0
        self._messages: tuple[Sequence[Message], int] = (), 0

    def reset(self) -> None:
        self._messages = (), 0

    def preamble(self, request: Request) -> int:
        if request.tools != self._tools[0]:
            listed = [[tool.name, tool.description, tool.parameters] for tool in request.tools]
            text = json.dumps(listed, ensure_ascii=False, default=dict)
            self._tools = request.tools, size_of_text(text) + 2 * _FRAME * len(listed)
        return self._tools[1] + size_of_text(request.instructions)

    def measure(self, request: Request) -> int:
        (before, size), now = self._messages, request.messages
        if not (0 < len(before) <= len(now) and now[0] is before[0] and now[len(before) - 1] is before[-1]):
            before, size = (), 0
        self._messages = now, size + size_of(now[len(before) :])
        return self.preamble(request) + self._messages[1]
