"""Tools whose parameters are all scalars, which need no pydantic until a call has to be coerced or refused.

Importing pydantic would take longer than importing all the rest of Surefoot.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def are_scalars(parameters: list[inspect.Parameter]) -> bool:
    return all(
        type(item.annotation) is type
        and item.annotation in _JSON_TYPES
        and (item.default is item.empty or type(item.default) is item.annotation)
        for item in parameters
    )


def schema(parameters: list[inspect.Parameter]) -> dict[str, Any]:
    """What pydantic would write, less the titles."""
    properties = {
        item.name: ({} if item.default is item.empty else {"default": item.default})
        | {"type": _JSON_TYPES[item.annotation]}
        for item in parameters
    }
    required = [item.name for item in parameters if item.default is item.empty]
    listed = {"required": required} if required else {}
    return {"additionalProperties": False, "properties": properties, **listed, "type": "object"}


def keywords(parameters: list[inspect.Parameter], given: Mapping[str, Any]) -> dict[str, Any] | None:
    """The arguments with their defaults, or `None` unless they fit exactly as they are."""
    values = {}
    for item in parameters:
        value = values[item.name] = given.get(item.name, item.default)
        if type(value) is not item.annotation:
            return None
    return values if given.keys() <= values.keys() else None
