"""A client's request, as Surefoot's values and as it came."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeVar

from surefoot.core.messages import Document, Image, Message, Part, ToolCall
from surefoot.core.model import TOOL_CHOICE_MODES, Request
from surefoot.gateway.failures import invalid

T = TypeVar("T")
JSON = dict[str, Any]

_NAMES = {str: "a string", int: "a whole number", float: "a number", bool: "true or false"}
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
