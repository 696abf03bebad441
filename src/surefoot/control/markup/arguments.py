"""Certain repairs to a call's name and arguments. Values convert by schema, never by their looks alone."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from surefoot.control.markup.values import MAX_DEPTH, Broken, Cursor, read_number, read_value, read_whole
from surefoot.core.errors import SurefootError

Schema: TypeAlias = Mapping[str, Any]

ARGUMENT_KEYS = ("arguments", "parameters", "params", "args", "kwargs", "input", "action_input", "tool_input")

_LABEL = re.compile(r"[A-Za-z_]{0,20}")
_NAMESPACE = re.compile(r"^(?:call:)?(?:(?:functions?|tools?|default_api)[./:])?")
_SUFFIX = re.compile(r"(?::[0-9]{0,9}|\.call|\(\))$")
_ENCODINGS = 3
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


class ArgumentsError(SurefootError, ValueError):
    """Arguments cannot be read with certainty. `cut_off` says that the text stops before its end."""

    def __init__(self, message: str, *, cut_off: bool = False) -> None:
        super().__init__(message)
        self.cut_off = cut_off


def repair_arguments(raw: str) -> dict[str, Any]:
    """Read a call's arguments, making only the repairs that have a single reading."""
    try:
        return as_arguments(raw)
    except Broken as error:
        raise ArgumentsError(error.detail, cut_off=error.kind == "cut_off") from None


def as_arguments(value: Any) -> dict[str, Any]:
    """Arguments from an object, from nothing, or from text that encodes either."""
    for _ in range(_ENCODINGS):
        if not isinstance(value, str):
            break
        value = read_whole(value, read_fenced) if value.strip() else None
    if value is None or value == []:
        return {}
    if not isinstance(value, dict):
        raise Broken("syntax", 'The arguments must be a JSON object, such as {"key": "value"}.')
    return value


def open_fence(cur: Cursor) -> bool:
    """Step into a fence around a value, if there is one."""
    fenced = bool(cur.take_spaced("```"))
    if fenced:
        cur.run(_LABEL)
    cur.run()
    return fenced


def close_fence(cur: Cursor) -> bool:
    """Step out of a fence. The end of the text closes it too."""
    if cur.take_spaced("```"):
        return True
    ahead = cur.ahead()
    ahead.take("``", "`")
    if ahead.char():
        return False
    cur.pos = ahead.pos
    return True


def read_fenced(cur: Cursor) -> Any:
    """A value that may have a fence around it, and surplus braces after it."""
    fenced = open_fence(cur)
    value = read_value(cur)
    while cur.take_spaced("}"):
        pass
    if fenced:
        close_fence(cur)
    return value


def resolve_name(name: str, offered: Collection[str]) -> str | None:
    """The offered tool that `name` certainly means: never one that it merely resembles."""
    if name in offered:
        return name
    name = name.partition("<|")[0].strip().replace("\\_", "_")
    return next((form for form in (name, _SUFFIX.sub("", name), plain_name(name)) if form in offered), None)


def plain_name(name: str) -> str:
    """A name without what formats put around it, as in `functions.search:0`."""
    return _NAMESPACE.sub("", _SUFFIX.sub("", name))


def coerce_arguments(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Repair what the schema shows to be wrong. Gives `arguments` itself if nothing is."""
    try:
        return coerce(arguments, schema)
    except Broken:
        return arguments


def coerce(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """As `coerce_arguments`, but raises `Broken` for text that encodes a value nested too deeply."""
    if _plainly_fits(arguments, schema):
        return arguments
    arguments = _unwrapped(arguments, _options([schema], schema))
    coerced: dict[str, Any] = _coerce(arguments, [schema], schema, 0)
    return coerced


def _plainly_fits(arguments: dict[str, Any], schema: Schema) -> bool:
    """The usual case, decided quickly: each argument is required, and is a scalar of the declared type."""
    fields, required = properties_of(schema), _list(schema.get("required"))
    for key, value in arguments.items():
        field = fields.get(key)
        is_scalar = type(value) in (str, int, float, bool)
        if not (
            is_scalar and key in required and type(field) is dict and field.get("type") == _TYPES[type(value)]
        ):
            return False
    return True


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
        value = _respelled(value, options)
    keys = list(value) if kind == "object" else range(len(value))
    items = [_coerce(value[key], _children(options, key), root, depth + 1) for key in keys]
    pairs = list(zip(keys, items, strict=True))
    if kind == "object":
        pairs = [(key, item) for key, item in pairs if not _is_unset(str(key), item, options, root)]
    if len(pairs) == len(value) and all(item is value[key] for key, item in pairs):
        return value
    return dict(pairs) if kind == "object" else items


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
        key = step.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, Mapping) else None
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
    return not any(
        isinstance(field, Mapping)
        and isinstance(tag := field.get("const"), str)
        and value.get(key, tag) != tag
        for key, field in properties_of(schema).items()
    )


def _children(options: list[Schema], key: str | int) -> list[Any]:
    if isinstance(key, int):
        fixed = [_list(option.get("prefixItems")) or _list(option.get("items")) for option in options]
        return [
            items[key] if key < len(items) else option.get("items")
            for option, items in zip(options, fixed, strict=True)
        ]
    named = [fields[key] for fields in map(properties_of, options) if key in fields]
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


def fold(key: str) -> str:
    """What `maxRows`, `max_rows` and `MAX-ROWS` have in common."""
    return re.sub(r"[\\_-]", "", key).casefold()


def properties_of(schema: Schema) -> Schema:
    properties = schema.get("properties")
    return properties if isinstance(properties, Mapping) else {}


def _unwrapped(arguments: dict[str, Any], options: list[Schema]) -> dict[str, Any]:
    """Arguments without a further "arguments" around them."""
    if len(arguments) != 1:
        return arguments
    [(key, value)] = arguments.items()
    fields = {fold(field) for option in options for field in properties_of(option)}
    if key not in ARGUMENT_KEYS or fold(key) in fields or not isinstance(value, dict | str):
        return arguments
    with suppress(Broken):
        inner = as_arguments(value)
        # A schema that lists nothing may take any key, so there only "arguments" is a wrapper.
        if key == "arguments" or fields.intersection(map(fold, inner)):
            return inner
    return arguments


def _respelled(value: dict[str, Any], options: list[Schema]) -> dict[str, Any]:
    """Put right each key that differs from just one absent property, and only in case or separators."""
    fields = {field for option in options for field in properties_of(option)}
    for key in [key for key in value if key not in fields] if fields else ():
        meant = [field for field in fields if fold(field) == fold(key)]
        if len(meant) == 1 and meant[0] not in value:
            value = {meant[0] if old == key else old: item for old, item in value.items()}
    return value


def _is_unset(key: str, value: Any, options: list[Schema], root: Schema) -> bool:
    """Whether an optional value says "nothing" in a way that its schema cannot take."""
    if value is not None and not (isinstance(value, str) and value.strip().lower() in ("", "null", "none")):
        return False
    if not options or any(key in _list(option.get("required")) for option in options):
        return False
    for field in _options(_children(options, key), root):
        types = _types(field)
        fits = not types or _TYPES[type(value)] in types
        if fits and ("enum" not in field or value in _list(field["enum"])):
            return False
    return any(key in properties_of(option) for option in options)
