"""A sample of the Berkeley Function Calling Leaderboard, read from its own wheel (Apache-2.0).

Calls are scored by the rules of the leaderboard's checker for Python.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from surefoot.agent import Agent
from surefoot.core.context import Context
from surefoot.core.errors import ConfigurationError, require
from surefoot.core.extension import Step, Stop
from surefoot.core.messages import ToolCall, new_id
from surefoot.core.model import ToolSpec
from surefoot.core.tools import Tool
from surefoot.evaluation.attempt import Attempt, raise_outage
from surefoot.evaluation.journal import digest
from surefoot.evaluation.mocks import Call
from surefoot.evaluation.suite import Suite, Task

RELEASE = "2026.3.23"
# Each kind, and the wheel's name for it.
KINDS = {
    "simple": "simple_python",
    "multiple": "multiple",
    "parallel": "parallel",
    "irrelevance": "irrelevance",
}
_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}

_PYTHON_TYPES: dict[str, type] = {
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


@dataclass(frozen=True, slots=True)
class Item:
    """`answers` has, for each wanted call, the possible values of each parameter. No call may be wanted."""

    task: Task
    instructions: str
    functions: list[dict[str, Any]]
    answers: list[dict[str, Any]]


def wheel_in(folder: Path) -> Path:
    """The wheel, which pip fetches once. It is never installed, and none of its code runs."""
    wheel = folder / f"bfcl_eval-{RELEASE}-py3-none-any.whl"
    if wheel.is_file():
        return wheel
    pip = ["pip", "download", "--no-deps", "--only-binary", ":all:", f"bfcl-eval=={RELEASE}"]
    remedy = f"Fetch it yourself with: {' '.join(pip)} --dest {folder}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as partial:
            command = [sys.executable, "-P", "-m", *pip, "--no-input", "--dest", partial]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            # Its other lines may hold an index's address, with a password.
            cause = "pip is missing" if "No module named pip" in done.stderr else "pip could not get it"
            require(not done.returncode, f"The leaderboard's data is in bfcl-eval, and {cause}. {remedy}")
            os.replace(Path(partial, wheel.name), wheel)
    except OSError as error:
        raise ConfigurationError(f"Cannot keep bfcl-eval in {folder}: {error.strerror}. {remedy}") from error
    return wheel


def sample(wheel: Path, size: int, seed: int) -> list[Item]:
    """The kinds take turns. With one seed, a smaller sample is the start of a larger one."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            kinds = [
                sorted(_items(archive, kind), key=lambda item: digest([seed, item.task.id])) for kind in KINDS
            ]
    except (OSError, zipfile.BadZipFile, zlib.error, LookupError, TypeError, ValueError) as error:
        raise ConfigurationError(f"{wheel} is damaged. Delete it, and it is fetched again.") from error
    items = [item for item in chain.from_iterable(zip_longest(*kinds)) if item]
    require(size <= len(items), f"The leaderboard has {len(items)} such items. Lower --sample.")
    return items[:size]


def _items(archive: zipfile.ZipFile, kind: str) -> Iterator[Item]:
    def rows(folder: str) -> list[Any]:
        lines = archive.read(f"bfcl_eval/{folder}/BFCL_v4_{KINDS[kind]}.json").splitlines()
        return [json.loads(line) for line in lines if line.strip()]

    truths = [] if kind == "irrelevance" else rows("data/possible_answer")
    answers = {row["id"]: row["ground_truth"] for row in truths}
    for row in rows("data"):
        system, user = (
            "\n\n".join(message["content"] for message in row["question"][0] if message["role"] == role)
            for role in ("system", "user")
        )
        task = Task(id=row["id"], kind=kind, prompt=user, check="bfcl")
        yield Item(task, system, row["function"], [] if kind == "irrelevance" else answers[row["id"]])


def json_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    """The leaderboard writes Python's names for types."""
    result = {key: value for key, value in schema.items() if key != "optional"}
    if "type" in schema:
        result["type"] = _TYPES.get(schema["type"], schema["type"])
    if "properties" in schema:
        result["properties"] = {name: json_schema(item) for name, item in schema["properties"].items()}
    if "items" in schema:
        result["items"] = json_schema(schema["items"])
    return result


class LeaderboardAttempt(Attempt):
    """No tool runs. The first reply that makes calls ends the run, and those calls are scored."""

    def __init__(self, item: Item) -> None:
        super().__init__(Suite(instructions=item.instructions, tasks=[item.task]), item.task)
        self._item = item
        self.definition = digest([self.definition, item.functions, item.answers])

    def tools(self) -> dict[str, Tool]:
        specs = (
            ToolSpec(tool_name(item["name"]), item["description"], json_schema(item["parameters"]))
            for item in self._item.functions
        )
        return {spec.name: Tool(spec=spec) for spec in specs}

    def extensions(self) -> list[object]:
        return [_UntilCalls()]

    async def converse(self, agent: Agent) -> tuple[str, str]:
        session = new_id("session")
        result = await agent.run(self.task.prompt, session=session)
        raise_outage(result)
        self.interventions.update(item.kind for item in result.interventions)
        first = next((message.calls for message in await agent.history(session) if message.calls), [])
        calls = _as_handed_over(first, result.calls)
        if not any(call.problem for call in calls):  # To the leaderboard, an unreadable reply has no calls.
            self.calls += [Call(call.name, call.arguments, None) for call in calls]
        written = "\n".join(f"{call.name} {call.raw_arguments}" for call in calls)
        return ("answered", written) if calls else (str(result.status), result.text)

    def judge(self, status: str, answer: str) -> str:
        if status == "error":
            return "the run ended as error"
        return fault(self.calls, self._item.functions, self._item.answers)


def _as_handed_over(written: Sequence[ToolCall], handed: Sequence[ToolCall]) -> list[ToolCall]:
    """A call that reached the caller counts as the caller got it, which is after any mending."""
    mended = {call.id: call.arguments for call in handed}
    return [replace(call, arguments=mended.get(call.id, call.arguments)) for call in written]


class _UntilCalls:
    def after_step(self, context: Context, step: Step) -> Stop | None:
        return Stop("The calls are made.") if step.response and step.response.calls else None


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
    kind = _PYTHON_TYPES[schema["type"]]
    inner = _PYTHON_TYPES[schema["items"]["type"]] if kind is list else None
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
