"""Converts values to the types that a JSON Schema asks for, and never by their looks alone."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from surefoot.control.markup.cursor import Broken
from surefoot.control.markup.values import MAX_DEPTH, read_number, read_whole

Schema: TypeAlias = Mapping[str, Any]

_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_PADDING = re.compile(r"^\+?0*(?=[0-9])")


def coerce_arguments(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Convert what the schema shows to be of the wrong type. Gives `arguments` itself if nothing is."""
    try:
        return coerce(arguments, schema)
    except Broken:
        return arguments


def coerce(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """As `coerce_arguments`, but raises `Broken` for text that encodes a value nested too deeply."""
    coerced: dict[str, Any] = _coerce(arguments, [schema], schema, 0)
    return coerced


def _coerce(value: Any, schemas: list[Any], root: Schema, depth: int) -> Any:
    """`schemas` are alternatives: a value that suits any of them stays as it is."""
    options = _options(schemas, root)
    if not options or depth > MAX_DEPTH:
        return value
    allowed = [_types(option) for option in options]
    if depth and all(allowed):
        value = _convert(value, set().union(*allowed))
    kind = _TYPES.get(type(value))
    if kind not in ("object", "array"):
        return value
    options = [option for option, types in zip(options, allowed, strict=True) if kind in types or not types]
    if kind == "object":
        options = [option for option in options if _is_tagged_for(option, value)]
    keys = list(value) if kind == "object" else range(len(value))
    items = [_coerce(value[key], _children(options, key), root, depth + 1) for key in keys]
    if all(item is value[key] for key, item in zip(keys, items, strict=True)):
        return value
    return dict(zip(keys, items, strict=True)) if kind == "object" else items


def _options(schemas: list[Any], root: Schema) -> list[Schema]:
    """Flatten references and unions. Each schema is visited once, so cycles end."""
    found: list[Schema] = []
    seen: set[int] = set()
    pending = list(schemas)
    while pending:
        schema = pending.pop()
        if id(schema) in seen or schema is False:
            continue
        seen.add(id(schema))
        if not isinstance(schema, Mapping):
            found.append({})
        elif "$ref" in schema:
            pending.append(_follow(schema["$ref"], root))
        elif "properties" not in schema and (
            union := _list(schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"))
        ):
            pending += union
        else:
            found.append(schema)
    return found


def _follow(reference: Any, root: Schema) -> Any:
    start, *path = str(reference).split("/")
    target: Any = root if start == "#" else None
    for step in path:
        target = (
            target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, Mapping) else None
        )
    return target


def _list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []


def _types(schema: Schema) -> set[str]:
    """The types that a schema allows; empty if it does not say."""
    stated = schema.get("type")
    types = {stated} if isinstance(stated, str) else set(map(str, _list(stated)))
    if not types:
        values = [schema["const"]] if "const" in schema else _list(schema.get("enum"))
        types = {_TYPES.get(type(value), "") for value in values}
    if not types and "properties" in schema:
        types = {"object"}
    if "number" in types:
        types.add("integer")
    if types and schema.get("nullable"):
        types.add("null")
    return types


def _is_tagged_for(schema: Schema, value: dict[str, Any]) -> bool:
    """False for a member of a tagged union whose tag the value does not carry."""
    properties = schema.get("properties")
    return not isinstance(properties, Mapping) or not any(
        isinstance(field, Mapping)
        and isinstance(tag := field.get("const"), str)
        and value.get(key, tag) != tag
        for key, field in properties.items()
    )


def _children(options: list[Schema], key: str | int) -> list[Any]:
    if isinstance(key, int):
        fixed = [_list(option.get("prefixItems")) or _list(option.get("items")) for option in options]
        return [
            items[key] if key < len(items) else option.get("items")
            for option, items in zip(options, fixed, strict=True)
        ]
    fields = [option.get("properties") for option in options]
    named = [
        properties[key] for properties in fields if isinstance(properties, Mapping) and key in properties
    ]
    return named or [option.get("additionalProperties") for option in options]


def _convert(value: Any, types: set[str]) -> Any:
    if _TYPES.get(type(value)) in types:
        return value
    if type(value) is int and "string" in types:
        return str(value)
    converted = _read(value) if isinstance(value, str) else value
    if isinstance(converted, float) and "number" not in types and abs(converted) < 2**53:
        converted = int(converted) if converted.is_integer() else converted
    return converted if _TYPES.get(type(converted)) in types else value


def _read(text: str) -> Any:
    word = text.strip()
    if word.startswith(("{", "[")):
        try:
            return read_whole(word)
        except Broken as error:
            if error.kind == "too_deep":
                raise
            return text
    number = read_number(_PADDING.sub("", word))
    return _WORDS.get(word.lower(), text) if number is None else number
