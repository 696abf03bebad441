"""What the codecs of all providers share."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from surefoot.core.messages import Document, Image, ToolCall, new_id
from surefoot.core.model import ModelEvent, Response

MAX_ARGUMENT_DEPTH = 64

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=dict).encode


class Decoder(Protocol):
    """Reads one reply, as a whole body or as the events of a stream. It does no I/O."""

    def feed(self, value: Any) -> list[ModelEvent]: ...

    def finish(self) -> Response:
        """Raises `ModelConnectionError` if nothing showed that the reply had ended."""


def dumps(value: Any) -> bytes:
    return _encode(value).encode(errors="replace")  # A lone surrogate would make the body invalid UTF-8.


def splice(fields: Mapping[str, Any], key: str, encoded_items: Iterable[bytes]) -> bytes:
    """A JSON object of the fields that are set, plus a list whose items were encoded before."""
    head = dumps({name: value for name, value in fields.items() if value is not None and name != key})
    return b'%s,"%s":[%s]}' % (head[:-1], key.encode(), b",".join(filter(None, encoded_items)))


def media_url(part: Image | Document) -> str:
    return part.url or f"data:{part.media_type};base64,{base64.b64encode(part.data or b'').decode()}"


def read_call(
    name: str,
    raw: str,
    *,
    call_id: str = "",
    cut_off: bool = False,
    provider_data: Mapping[str, Any] | None = None,
) -> ToolCall:
    """A call from its wire form. Arguments that are not a JSON object are kept raw, and never guessed at."""
    arguments: Any
    try:
        arguments = json.loads(raw) if raw.strip() else {}
    except (ValueError, RecursionError):
        arguments = None
    is_valid = isinstance(arguments, dict) and not cut_off and _is_shallow(arguments)
    return ToolCall(
        name,
        arguments if is_valid else {},
        id=call_id or new_id("call"),
        raw_arguments=raw,
        problem=None if is_valid else "cut_off" if cut_off else "malformed",
        provider_data=provider_data,
    )


def _is_shallow(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_ARGUMENT_DEPTH):
        children = (item for node in level for item in (node.values() if isinstance(node, dict) else node))
        if not (level := [item for item in children if isinstance(item, dict | list)]):
            return True
    return False
