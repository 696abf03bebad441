"""A server's result, as text for the model."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any


class MCPToolError(Exception):
    """The server says that the call failed."""


def as_text(result: Mapping[str, Any]) -> str:
    """Raises `MCPToolError` for a result that is marked as an error."""
    blocks, structured = result.get("content", ()), result.get("structuredContent")
    parts = [text for block in blocks if (text := _block(block))]
    # Servers are meant to repeat structured content as text, so it would mostly be there twice.
    if structured is not None and not any(block.get("text") for block in blocks):
        parts.append(json.dumps(structured, ensure_ascii=False))
    text = "\n".join(parts)
    if result.get("isError"):
        raise MCPToolError(text or "The server gave no reason.")
    return text or "The call succeeded, with no output."


def _block(block: Mapping[str, Any]) -> str:
    match block:
        case {"type": "text", "text": text}:
            return str(text)
        case {"type": "resource", "resource": {"uri": uri} as resource}:
            text = resource["text"] if "text" in resource else _data(resource, resource["blob"])
            return f"Resource {uri}:\n{text}"
        case {"type": "resource_link", "uri": uri, "name": name}:
            return f"Link to {name}: {uri} {block.get('description', '')}".rstrip()
    return _data(block, block.get("data", ""))


def _data(block: Mapping[str, Any], encoded: str) -> str:
    kind = block.get("mimeType") or "binary data"
    if kind.startswith(("text/", "application/json")):
        with suppress(ValueError):
            return base64.b64decode(encoded).decode()
    return f"[{kind}, {len(encoded.rstrip('=')) * 3 // 4:,} bytes, not shown]"
