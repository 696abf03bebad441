"""JSON Schemas, in the dialects that providers take. Values are still validated against the originals."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal

from surefoot.core.errors import BadRequestError
from surefoot.core.model import Request, ToolSpec
from surefoot.models.wire import Encoded, dumps

MAX_SCHEMA_DEPTH = 64

Schema = dict[str, Any]
Dialect = Literal["openai", "anthropic"]

_MAPS = ("properties", "$defs", "definitions", "patternProperties")
_UNIONS = ("anyOf", "oneOf", "allOf")
_STRICT_KEYWORDS = {"type", "properties", "required", "items", "enum", "const", "anyOf", "$ref", "$defs"}
_STRICT_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_UNENFORCEABLE = ("allOf", "prefixItems", "patternProperties", "definitions")

_functions: dict[int, tuple[object, bytes]] = {}  # By id: a copy of the tool, and its JSON.


def function(tool: ToolSpec) -> Schema:
    return {"name": tool.name, "description": tool.description, "parameters": parameters(tool)}


def functions(tools: Iterable[ToolSpec]) -> Encoded:
    """The tools as Chat Completions and Ollama list them. Each is encoded again only if it has changed."""
    listed = Encoded()
    for tool in tools:
        was, encoded = _functions.get(id(tool), (None, b""))
        if was != (now := [tool.name, tool.description, tool.parameters]):
            if len(_functions) >= 1024:
                _functions.clear()
            encoded = dumps({"type": "function", "function": function(tool)})
            _functions[id(tool)] = json.loads(dumps(now)), encoded
        listed.append(encoded)
    return listed


def parameters(tool: ToolSpec) -> Schema:
    """An object at the root, with `properties` and no union; `items` on arrays; nothing beside a `$ref`."""
    return _parameters(dumps(tool.parameters or {}))


def with_schema(instructions: str, schema: Mapping[str, Any]) -> str:
    """For a schema that the server cannot enforce in this request."""
    text = json.dumps(json.loads(dumps(schema)), ensure_ascii=False)
    if text in instructions:
        return instructions
    return f"{instructions}\n\nYour final answer must be only JSON that fits this schema: {text}".lstrip()


def may_call(request: Request) -> bool:
    return bool(request.tools) and request.settings.tool_choice != "none"


def strict(schema: Mapping[str, Any], dialect: Dialect) -> Schema | None:
    """The schema as a strict mode takes it, or `None` if that would rule out answers that it allows."""
    return _strict(dumps(schema), dialect)


@lru_cache(maxsize=1024)
def _parameters(encoded: bytes) -> Schema:
    root = _inline_root(json.loads(encoded))
    root.pop("$schema", None)
    for union in _UNIONS:
        for branch in root.pop(union, ()):
            if isinstance(branch, dict):
                branch = _target(root, branch.get("$ref")) or branch
                root["properties"] = {**branch.get("properties", {}), **(root.get("properties") or {})}
    return _transform(root | {"type": "object", "properties": root.get("properties") or {}}, _portable)


def _portable(node: Schema) -> Schema:
    if node.get("type") == "array":
        node.setdefault("items", {})
    if "$ref" in node and len(node) > 1:
        reference = {"$ref": node.pop("$ref")}
        node.pop("type", None)  # The target has it, and some servers refuse it beside a union.
        return reference if "anyOf" in node or not node else node | {"anyOf": [reference]}
    return node


class _Unenforceable(Exception):
    pass


@lru_cache(maxsize=256)
def _strict(encoded: bytes, dialect: Dialect) -> Schema | None:
    root = _inline_root(json.loads(encoded))
    try:
        result = _transform(root, lambda node: _closed(node, dialect))
        if dialect == "anthropic":
            return None if _is_recursive(result) else result
    except _Unenforceable:
        return None
    return result if result.get("type") == "object" and "anyOf" not in result else None


def _closed(node: Schema, dialect: Dialect) -> Schema:
    if "$ref" in node:
        reference: Schema = {key: node[key] for key in ("$ref", "description") if key in node}
        return _portable(reference) if dialect == "openai" else reference
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    is_open = node.get("additionalProperties", "properties" not in node) is not False
    if (
        node.keys().isdisjoint(("type", "anyOf", "enum", "const"))
        or not node.keys().isdisjoint(_UNENFORCEABLE)
        or ("object" in kinds and is_open)
        or ("array" in kinds and not isinstance(node.get("items"), dict))
    ):
        raise _Unenforceable
    closed = {key: value for key, value in node.items() if key in _STRICT_KEYWORDS}
    if node.get("format") in _STRICT_FORMATS:
        closed["format"] = node["format"]
    if "object" in kinds:
        closed["additionalProperties"] = False
        if dialect == "openai":
            closed["required"] = list(closed.setdefault("properties", {}))
    # The model can still read the limits that the grammar cannot hold it to.
    silent = ("title", "description", "additionalProperties", "discriminator", "$schema")
    limits = {key: value for key, value in node.items() if key not in closed and key not in silent}
    if description := f"{node.get('description', '')} {dumps(limits).decode() if limits else ''}".strip():
        closed["description"] = description
    return closed


def _is_recursive(root: Schema) -> bool:
    def references(schema: Any) -> set[str]:
        found: list[Schema] = []

        def visit(node: Schema) -> Schema:
            found.append(node)
            return node

        _transform(schema, visit)
        return {node["$ref"] for node in found if "$ref" in node}

    graph = {f"#/$defs/{name}": references(schema) for name, schema in root.get("$defs", {}).items()}
    try:
        TopologicalSorter(graph | {"#": references(root)}).prepare()
    except CycleError:
        return True
    return False


def _target(root: Schema, reference: object) -> Schema | None:
    section, _, name = str(reference).removeprefix("#/").partition("/")
    target = root[section].get(name) if isinstance(root.get(section), dict) else None
    return target if isinstance(target, dict) else None


def _inline_root(root: Schema) -> Schema:
    if target := _target(root, root.get("$ref")):
        return target | {key: value for key, value in root.items() if key != "$ref"}
    return root


def _transform(node: Schema, change: Callable[[Schema], Schema], depth: int = 0) -> Schema:
    """Applies `change` to a copy of every subschema, innermost first."""
    if depth > MAX_SCHEMA_DEPTH:
        raise BadRequestError(f"A schema is nested more than {MAX_SCHEMA_DEPTH} levels deep. Flatten it.")

    def visit(child: Any) -> Any:
        return _transform(child, change, depth + 1) if isinstance(child, dict) else child

    copy = dict(node)
    for key, value in node.items():
        if key in _MAPS and isinstance(value, dict):
            copy[key] = {name: visit(child) for name, child in value.items()}
        elif key in (*_UNIONS, "prefixItems") and isinstance(value, list):
            copy[key] = [visit(child) for child in value]
        elif key in ("items", "additionalProperties"):
            copy[key] = visit(value)
    return change(copy)
