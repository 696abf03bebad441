"""Runs a suite's declared tools, and notes each call for the check."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from surefoot.evaluation.matching import fits
from surefoot.evaluation.suite import MockTool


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


def mock_function(name: str, tool: MockTool, calls: list[Call]) -> Callable[..., Any]:
    """The tool for one attempt at one task. It adds its calls to `calls`."""
    used = Counter[int]()

    def answer(arguments: dict[str, Any]) -> Any:
        if not set(tool.json_schema()["required"]) <= arguments.keys() <= tool.parameters.keys():
            takes = ", ".join(tool.parameters) or "no arguments"
            raise ToolError(f"Wrong arguments. {name} takes: {takes}.", is_final=False)
        for index, reply in enumerate(tool.replies):
            if used[index] != reply.times and fits(arguments, reply.when):
                used[index] += 1
                if reply.error is not None:
                    raise ToolError(reply.error, is_final=reply.times is None)
                return copy.deepcopy(reply.result)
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
