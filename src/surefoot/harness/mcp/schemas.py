"""Finds and mends input schemas that no provider would take. The codecs adapt those that are sound."""

from __future__ import annotations

from typing import Any
from urllib.parse import unquote

_MAX_DEPTH = 60
_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")


def check(node: Any, root: dict[str, Any], depth: int = 0) -> None:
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
        check(child, root, depth + 1)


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


def salvage(schema: Any) -> dict[str, Any]:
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
