"""Runs a suite's declared tools, and notes each call for the check.

Text is compared as a person would: case, accents, punctuation and the form of a number do not matter.
"""

from __future__ import annotations

import copy
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from surefoot.evaluation.suite import MockTool, Reply

# Scripts without spaces count character by character.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(
    rf"(?:(?<![\w)-])-)?(?:\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+)(?:\.\d+)?|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+"
)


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


def tokens(text: str) -> list[str]:
    """Words and numbers. "1,250.50" and "1250.5" give the same token."""
    letters = unicodedata.normalize("NFKD", text.casefold().replace("−", "-"))
    plain = "".join(char for char in letters if not unicodedata.combining(char))
    return [_number(token) if token[-1].isdigit() else token for token in _TOKEN.findall(plain)]


def _number(token: str) -> str:
    whole, _, fraction = token.replace(",", "").partition(".")
    return f"{whole.lstrip('0') or '0'}.{fraction}".rstrip("0").rstrip(".")


def places(text: str, spellings: Sequence[str]) -> list[int]:
    """Where the text has one of the spellings, as whole words. "A-17" is in "a17", and not in "A-170"."""
    words = tokens(text)
    return sorted(
        place for spelling in spellings for place in _runs(words, reduce(_join, tokens(spelling), ""))
    )


def _join(run: str, word: str) -> str:
    """Numbers stay apart, or "5, 6, 7" would hold 567."""
    return f"{run} {word}" if run[-1:].isdigit() and word[-1].isdigit() else run + word


def _runs(words: Sequence[str], wanted: str) -> Iterator[int]:
    for start in range(len(words)):
        run, end = "", start
        while end < len(words) and wanted.startswith(longer := _join(run, words[end])):
            run, end = longer, end + 1
        if run == wanted:
            yield start


def fits(arguments: Mapping[str, Any], wanted: Mapping[str, Sequence[str]]) -> bool:
    return all(name in arguments and places(str(arguments[name]), wanted[name]) for name in wanted)
