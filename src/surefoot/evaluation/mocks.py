"""Runs a suite's declared tools, and notes each call for the check."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from surefoot.evaluation.matching import fits
from surefoot.evaluation.suite import MockTool, Reply


class ToolError(Exception):
    """A declared tool failed. `is_final` is false where another try, or a mended call, can work."""

    def __init__(self, message: str, *, is_final: bool = True) -> None:
        super().__init__(message)
        self.is_final = is_final


@dataclass(frozen=True, slots=True)
class Call:
    """A call that reached its tool. `result` is the value, or the error's message."""

    name: str
    arguments: dict[str, Any]
    result: Any


def mock_function(name: str, tool: MockTool, calls: list[Call], state: dict[str, Any]) -> Callable[..., Any]:
    """The tool for one attempt at one task. It adds its calls to `calls`, and may change `state`."""
    used = Counter[int]()

    def answer(arguments: dict[str, Any]) -> Any:
        _check_arguments(name, tool, arguments)
        for index, reply in enumerate(tool.replies):
            if used[index] != reply.times and fits(arguments, reply.when) and fits(state, reply.given):
                used[index] += 1
                given = dict.fromkeys(tool.parameters) | arguments
                _change(state, reply, given)
                if reply.error is not None:
                    raise ToolError(reply.error, is_final=not (reply.times or reply.fixable))
                return _filled(reply.result, state | given)
        raise ToolError("Nothing matches these arguments.")

    def function(*ordered: Any, **named: Any) -> Any:
        arguments = dict(zip(tool.parameters, ordered, strict=False)) | named
        try:
            result = answer(arguments)
        except ToolError as error:
            calls.append(Call(name, arguments, str(error)))
            raise
        calls.append(Call(name, arguments, result))
        return result

    return function


def _check_arguments(name: str, tool: MockTool, arguments: dict[str, Any]) -> None:
    """For callers that do not check arguments against the schema themselves."""
    if not set(tool.json_schema()["required"]) <= arguments.keys() <= tool.parameters.keys():
        takes = ", ".join(tool.parameters) or "no arguments"
        raise ToolError(f"Wrong arguments. {name} takes: {takes}.", is_final=False)
    for key, value in arguments.items():
        parameter = tool.parameters[key]
        if value is None and parameter.optional:
            continue
        if parameter.type == "array" and not isinstance(value, list | tuple):
            raise ToolError(f"Wrong arguments. {key} takes a list.", is_final=False)
        items = value if parameter.type == "array" else [value]
        if parameter.enum and any(item not in parameter.enum for item in items):
            choices = ", ".join(map(str, parameter.enum))
            raise ToolError(f"Wrong arguments. {key} takes one of: {choices}.", is_final=False)


def _change(state: dict[str, Any], reply: Reply, arguments: dict[str, Any]) -> None:
    changes = _filled(reply.set, state | arguments)
    for key, amount in _filled(reply.add, arguments).items():
        try:
            total = round(float(state[key]) + float(amount or 0), 9)
        except (TypeError, ValueError):
            raise ToolError(f"Wrong arguments. {amount!r} is no number.", is_final=False) from None
        changes[key] = int(total) if total.is_integer() else total
    state.update(changes)


def _filled(value: Any, known: dict[str, Any]) -> Any:
    """A copy, in which each value `$name` is the argument or the state of that name."""
    if isinstance(value, dict):
        return {key: _filled(item, known) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, known) for item in value]
    if isinstance(value, str) and value.startswith("$"):
        return copy.deepcopy(known.get(value[1:], value))
    return value
