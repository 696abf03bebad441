"""A server's tools as it lists them, the names and specs that they get here, and their results."""

from __future__ import annotations

import base64
import copy
import hashlib
import itertools
import json
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from surefoot.core.messages import Image
from surefoot.core.model import ToolSpec
from surefoot.core.tools import Tool

_MAX_DEPTH = 60
_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
# The formats that providers take. An image that one refuses would stay in the conversation.
_IMAGE_STARTS = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF.{4}WEBP",
}
_MAX_IMAGE_LENGTH = 5_000_000  # In base64.
_MAX_IMAGES = 20


class MCPToolError(Exception):
    """The server says that the call failed."""


def mend(listed: list[Any]) -> list[dict[str, Any]]:
    """Keep what is used, in a form that the SDK accepts: it refuses a whole page for one odd tool."""
    return [_mended(one) for one in listed if isinstance(one, dict) and isinstance(one.get("name"), str)]


def _mended(listed: dict[str, Any]) -> dict[str, Any]:
    schema, hints, description = (listed.get(key) for key in ("inputSchema", "annotations", "description"))
    hints = hints if isinstance(hints, dict) else {}
    return {
        "name": listed["name"],
        "description": description if isinstance(description, str) else "",
        "inputSchema": schema | {"type": "object"} if _has_shape(schema) else _salvage(schema),  # type: ignore[operator]
        "annotations": {hint: hints.get(hint) is True for hint in ("readOnlyHint", "idempotentHint")},
    }


def _has_shape(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    properties, required = schema.get("properties", {}), schema.get("required", [])
    return (
        isinstance(properties, dict)
        and all(isinstance(item, dict | bool) for item in properties.values())
        and isinstance(required, list)
        and all(isinstance(item, str) for item in [*required, schema.get("$schema", "")])
    )


def names_for(wanted: str) -> Iterator[str]:
    """Names that providers take, best first."""
    legal = re.sub(r"[^A-Za-z0-9_-]+", "_", wanted)
    legal = legal if re.match("[A-Za-z_]", legal) else f"_{legal}"
    if len(legal) <= 64:
        yield legal
    short = legal if len(legal) <= 57 else f"{legal[:20]}_{legal[-36:]}"
    for attempt in itertools.count():
        yield f"{short}_{hashlib.sha256(ascii((wanted, attempt)).encode()).hexdigest()[:6]}"


def make_tool(
    listed: Mapping[str, Any], function: Callable[..., Any], *, trusted: bool, timeout: float | None
) -> Tool:
    schema, hints = listed["inputSchema"], listed["annotations"]

    def checked_by(parameters: Mapping[str, Any]) -> Tool:
        return Tool(
            function,
            spec=ToolSpec("unnamed", listed["description"], parameters),
            approval=not trusted,
            read_only=trusted and hints["readOnlyHint"],
            idempotent=trusted and hints["idempotentHint"],
            timeout=timeout,
        )

    try:
        _check_schema(schema, schema)
        return checked_by(schema)
    except Exception as error:  # Whatever is wrong with it, the server checks its own arguments.
        logging.getLogger("surefoot").debug("MCP tool %r has an odd schema: %s", listed["name"], error)
    made = checked_by({})
    made.spec = replace(made.spec, parameters=_salvage(schema))
    return made


def named(tool: Tool, name: str) -> Tool:
    renamed = copy.copy(tool)
    renamed.spec = replace(tool.spec, name=name)
    return renamed


def _check_schema(node: Any, root: dict[str, Any], depth: int = 0) -> None:
    """Raise `ValueError` for what the metaschema lets through: a reference that leads nowhere, or depth."""
    if depth > _MAX_DEPTH:
        raise ValueError("it is nested too deeply")
    target, seen = node, set[int]()
    while isinstance(target, dict) and isinstance(target.get("$ref"), str):
        if id(target) in seen or len(seen) > _MAX_DEPTH:
            raise ValueError("its references go round in a circle")
        seen.add(id(target))
        target = _follow(target["$ref"], root)
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _check_schema(child, root, depth + 1)


def _follow(reference: str, root: dict[str, Any]) -> Any:
    start, *path = unquote(reference).split("/")
    found: Any = root if start == "#" else None
    try:
        for part in path:
            found = found[
                int(part) if isinstance(found, list) else part.replace("~1", "/").replace("~0", "~")
            ]
    except (LookupError, TypeError):
        found = None
    if found is None:
        raise ValueError(f"{reference} is not part of it")
    return found


def _salvage(schema: Any) -> dict[str, Any]:
    """What is sound in an invalid schema: the names, types and descriptions of its parameters."""
    schema = schema if isinstance(schema, dict) else {}
    properties = _salvaged(schema | {"type": "object"}, 0)["properties"]
    listed = schema.get("required")
    required = [name for name in properties if isinstance(listed, list) and name in listed]
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _salvaged(schema: Any, depth: int) -> dict[str, Any]:
    if not isinstance(schema, dict) or depth > 5:
        return {}
    kept: dict[str, Any] = {"type": schema["type"]} if schema.get("type") in _TYPES else {}
    for key, kind in (("description", str), ("enum", list)):
        if isinstance(schema.get(key), kind) and schema[key]:
            kept[key] = schema[key]
    if kept.get("type") == "array":
        kept["items"] = _salvaged(schema.get("items"), depth + 1)
    if kept.get("type") == "object":
        found = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
        kept["properties"] = {name: _salvaged(item, depth + 1) for name, item in found.items()}
    return kept


def result_of(result: Mapping[str, Any], redact: Callable[[str], str]) -> str | list[str | Image]:
    """What the model gets. Raises `MCPToolError` for a result that is marked as an error."""
    blocks, structured = result.get("content", ()), result.get("structuredContent")
    parts: list[str | Image] = []
    room = 0 if result.get("isError") else _MAX_IMAGES
    for block in blocks:
        if room and (image := _image(block)):
            parts.append(image)
            room -= 1
        elif text := _block(block):
            parts.append(text)
    texts = [block["text"] for block in blocks if block.get("text")]
    if structured is not None and not _repeats(structured, texts):
        text = json.dumps(structured, ensure_ascii=False)
        for block in blocks:
            if encoded := _encoded(block):
                text = text.replace(f'"{encoded}"', '"[the data above]"')
        parts.append(text)
    if any(isinstance(part, Image) for part in parts):
        return parts
    text = "\n".join(map(str, parts))
    if result.get("isError"):
        raise MCPToolError(redact(text) or "The server gave no reason.")  # Errors are logged.
    return text or "The call succeeded, with no output."


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Servers are meant to repeat structured content as text, but many give only a summary."""
    if not texts:
        return False
    values = [_parsed(text) for text in texts]
    forms = [*texts, *values, texts, values]
    # SDKs wrap a plain value, as in {"result": 3}, and give each item of a list a block.
    is_wrapped = isinstance(structured, dict) and len(structured) == 1
    return structured in forms or (is_wrapped and next(iter(structured.values())) in forms)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _encoded(block: Mapping[str, Any]) -> str:
    return str(block.get("data") or block.get("resource", {}).get("blob") or "")


def _image(block: Mapping[str, Any]) -> Image | None:
    """Servers mislabel images, and providers refuse those, so the first bytes decide."""
    encoded = _encoded(block)
    if len(encoded) <= _MAX_IMAGE_LENGTH:
        with suppress(ValueError):
            data = base64.b64decode(encoded)
            for media_type, start in _IMAGE_STARTS.items():
                if re.match(start, data):
                    return Image(data=data, media_type=media_type)
    return None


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
