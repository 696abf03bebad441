"""Scores calls by the rules of the Berkeley Function Calling Leaderboard's checker for Python."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from surefoot.evaluation.mocks import Call

_TYPES: dict[str, type] = {
    "string": str,
    "integer": int,
    "float": float,
    "boolean": bool,
    "array": list,
    "tuple": list,
    "dict": dict,
    "any": str,
}
_OPTIONAL = ""  # Among the possible values, it says that the parameter may be left out.


def tool_name(name: str) -> str:
    """Providers refuse a dot, so the leaderboard writes an underscore for them."""
    return name.replace(".", "_")


def fault(
    calls: Sequence[Call], functions: Sequence[Mapping[str, Any]], answers: Sequence[Mapping[str, Any]]
) -> str:
    """Why these are not the wanted calls in some order, or "" if they are."""
    if len(calls) != len(answers):
        return f"it made {len(calls)} calls, not {len(answers)}"
    left = list(calls)
    for answer in answers:
        [(name, possible)] = answer.items()
        schema = next(item["parameters"] for item in functions if item["name"] == name)
        faults = [
            _call_fault(call, schema, possible) if call.name == tool_name(name) else f"it did not call {name}"
            for call in left
        ]
        if all(faults):
            return faults[0]
        del left[faults.index("")]
    return ""


def _call_fault(call: Call, schema: Mapping[str, Any], possible: Mapping[str, list[Any]]) -> str:
    needed = [*schema.get("required", ()), *(key for key in possible if _OPTIONAL not in possible[key])]
    for key in needed:
        if key not in call.arguments:
            return f"{call.name} lacks {key}"
    for key, value in call.arguments.items():
        if key not in schema["properties"] or key not in possible:
            return f"{call.name} has the unexpected {key}"
        if not _is_right(value, schema["properties"][key], possible[key]):
            return f"{call.name} has {key}={value!r}, not one of {possible[key]!r}"
    return ""


def _is_right(value: Any, schema: Mapping[str, Any], possible: list[Any]) -> bool:
    kind = _TYPES[schema["type"]]
    inner = _TYPES[schema["items"]["type"]] if kind is list else None
    if kind is float and type(value) is int and abs(value) < 1e300:
        value = float(value)
    if not _has_type(value, kind, possible):
        return False
    if type(value) is list and inner and not _has_item_types(value, inner, possible):
        return _type_of(possible) is list and value in possible
    if _type_of(possible) not in (None, kind):  # The answer names a variable, which must match exactly.
        return value in possible
    if kind is dict:
        return any(_dict_fits(value, option) for option in possible)
    if inner is dict:
        return any(len(value) == len(option) and all(map(_dict_fits, value, option)) for option in possible)
    if kind is list:
        return list(map(_plain, value)) in [list(map(_plain, option)) for option in possible]
    return _plain(value) in map(_plain, possible)


def _type_of(possible: list[Any]) -> type | None:
    return next((type(option) for option in possible if option != _OPTIONAL), None)


def _has_type(value: Any, kind: type, possible: list[Any]) -> bool:
    return type(value) in (kind, _type_of(possible))


def _has_item_types(value: list[Any], inner: type, possible: list[Any]) -> bool:
    return any(
        not isinstance(option, list) or all(_has_type(item, inner, option) for item in value)
        for option in possible
    )


def _dict_fits(value: Any, option: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(option, dict)
        and all(key in option and _plain(item) in map(_plain, option[key]) for key, item in value.items())
        and all(key in value or _OPTIONAL in option[key] for key in option)
    )


def _plain(value: Any) -> Any:
    """Case, spaces and some punctuation do not matter in text."""
    return re.sub(r"[ ,./\-_*^]", "", value).lower().replace("'", '"') if isinstance(value, str) else value
