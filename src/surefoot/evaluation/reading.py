"""Reads a suite from YAML or JSON. Every mistake is reported with its line."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from surefoot.core.errors import ConfigurationError, require
from surefoot.core.tools import Tool
from surefoot.evaluation.own_agent import OwnAgent
from surefoot.evaluation.suite import Suite, Task, Turn
from surefoot.harness.workspace.decoding import BinaryFileError, exact_encoding

BUILT_IN = Path(__file__).with_name("tasks.yaml")
NAMED = {"lookups": BUILT_IN, **{name: BUILT_IN.with_name(f"{name}.yaml") for name in ("jobs", "tuning")}}
MAX_BYTES = 2_000_000
MAX_DEPTH = 40
# JSON's scalars only: YAML's own rules would turn 12:30, 0042, 2031-05-06 and NO into other things.
# A tiny number stays text too, as a float would write it 5e-05.
_LITERAL = re.compile(r"true|false|null|-?(?!0\.0000)(0|[1-9]\d{0,30})(\.\d+)?")
_HASH = re.compile(r" #\w")
_WORDING = {
    "missing": "it is missing",
    "extra_forbidden": "there is no such field, so check its spelling and indentation",
    "model_type": "it should hold `name: value` lines",
    "dict_type": "it should hold `name: value` lines",
    "too_short": "it is empty",
}
Place = tuple[str | int, ...]


def find_suite(name: str | Path | None) -> Path:
    """The file of a suite. A user's file comes before a built-in suite of the same name."""
    path = Path(name or BUILT_IN).expanduser()
    if path.is_file() or str(name) not in NAMED:
        require(
            path.exists() or path.suffix or len(path.parts) > 1,
            f"There is no suite {str(name)!r}. Give a file, or one of: {', '.join(NAMED)}, bfcl.",
        )
        return path
    return NAMED[str(name)]


def read_suite(
    path: Path = BUILT_IN,
    *,
    python_tools: Mapping[str, Tool] | None = None,
    agent: OwnAgent | None = None,
    load_check: Callable[[str], object] | None = None,
) -> Suite:
    """Tasks may name `python_tools`, and always have the tools of `agent`. `load_check` finds MODULE:NAME."""
    lines: dict[Place, int] = {}
    data = _parse(path, lines)
    require(
        isinstance(data, dict),
        f"{path} is no suite. It needs `tasks:` with a list of tasks, each with an id, a prompt and a check.",
    )

    def mistake(place: Place, problem: str) -> ConfigurationError:
        line = next(lines[place[:end]] for end in range(len(place), -1, -1) if place[:end] in lines)
        return ConfigurationError(f"{path}, line {line}, {_describe(place, data)}: {problem}.")

    try:
        suite = Suite.model_validate(data)
    except ValidationError as error:
        # A misspelled field also shows as a missing one.
        first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        problem = _WORDING.get(first["type"], first["msg"].removeprefix("Value error, "))
        raise mistake(first["loc"], problem[0].lower() + problem[1:]) from error
    for task in suite.tasks if agent else ():
        # A mock stands in for the agent's tool in every task, so that the real one never runs by oversight.
        task.tools.extend(
            name for name in suite.tools if agent and name in agent.own_tools.keys() - task.tools
        )
    for place, problem in _broken_links(suite, python_tools or {}, agent):
        raise mistake(place, problem)
    for place, turn in (pair for index, task in enumerate(suite.tasks) for pair in _turns(task, index)):
        if turn.check:
            try:
                function = load_check(_beside(path, turn.check)) if load_check else None
            except ConfigurationError as error:
                raise mistake((*place, "check"), str(error).rstrip(".")) from error
            if not callable(function) or inspect.iscoroutinefunction(function):
                raise mistake((*place, "check"), "name a plain function, as in checks.py:is_polite")
            suite.checks[turn.check] = function
    return suite


def select(tasks: Sequence[Task], names: Sequence[str]) -> list[Task]:
    """The tasks with these ids or of these kinds. No names means all."""
    kinds = dict.fromkeys(task.kind for task in tasks)
    for name in set(names) - kinds.keys() - {task.id for task in tasks}:
        raise ConfigurationError(f"The suite has no task or kind {name!r}. Its kinds: {', '.join(kinds)}.")
    return [task for task in tasks if not names or task.id in names or task.kind in names]


def _broken_links(
    suite: Suite, python_tools: Mapping[str, Tool], agent: OwnAgent | None
) -> Iterator[tuple[Place, str]]:
    agent_tools = agent.tools if agent else {}
    for name in suite.tools.keys() & python_tools:
        yield ("tools", name), "--tools gives a tool of this name too, so remove one"
    seen = set()
    for index, task in enumerate(suite.tasks):
        if task.id.lower() in seen:  # Ids name files, and some file systems ignore case.
            yield ("tasks", index, "id"), "an earlier task has this id, so rename one"
        seen.add(task.id.lower())
        for name in task.tools:
            if not any(name in known for known in (suite.tools, python_tools, agent_tools)):
                problem = f"there is no tool {name!r}. Define it under `tools:`, or load it with --tools"
                yield ("tasks", index, "tools"), problem
        yield from _unknown_state(suite, task, index)
        for place, turn in _turns(task, index):
            for field, calls in (("calls", turn.calls), ("forbid", turn.forbid)):
                for name, arguments in calls.items():
                    if name not in task.tools and name not in agent_tools:
                        if agent and agent.has_unlisted_tools:
                            continue
                        yield (*place, field), f"{field} names {name!r}, so add that to its tools"
                    declared = suite.tools[name].json_schema() if name in suite.tools else None
                    known = declared or {**python_tools, **agent_tools}[name].spec.parameters
                    for key in arguments.keys() - known.get("properties", {}).keys():
                        yield (*place, field, name, key), "the tool has no such parameter"


def _turns(task: Task, index: int) -> Iterator[tuple[Place, Turn]]:
    yield ("tasks", index), task
    for number, turn in enumerate(task.then):
        yield ("tasks", index, "then", number), turn


def _unknown_state(suite: Suite, task: Task, index: int) -> Iterator[tuple[Place, str]]:
    state, problem = suite.first_state(task), "it has no first value, so give it one under `state:`"
    for place, turn in _turns(task, index):
        for key in turn.end_state.keys() - state.keys():
            yield (*place, "end_state", key), problem
    for name in filter(suite.tools.__contains__, task.tools):
        for number, reply in enumerate(suite.tools[name].replies):
            here = ("tools", name, "replies", number)
            for field in ("given", "set", "add"):
                for key in getattr(reply, field).keys() - state.keys():
                    yield (*here, field, key), problem
            for key in reply.add:
                if type(state[key]) not in (int, float):
                    yield (*here, "add", key), "its first value under `state:` must be a number"


def _beside(path: Path, spec: str) -> str:
    """A check's file is looked for beside the suite first."""
    source, _, name = spec.rpartition(":")
    near = path.parent / source
    return f"{near}:{name}" if source.endswith(".py") and near.is_file() else spec


def _describe(place: Place, data: Any) -> str:
    head = []
    if len(place) > 1 and place[0] == "tasks" and isinstance(place[1], int):
        task = data["tasks"][place[1]]
        head = [f"task {task.get('id', place[1] + 1) if isinstance(task, dict) else place[1] + 1}"]
    elif len(place) > 1 and place[0] == "tools":
        head = [f"tool {place[1]}"]
    fields = [part for part in place[2 if head else 0 :] if isinstance(part, str) and part != "[key]"]
    return ", ".join(filter(None, [*head, ".".join(fields)]))


def _parse(path: Path, lines: dict[Place, int]) -> Any:
    text = _text(path)
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML may not.
    try:
        node = yaml.compose(text, yaml.BaseLoader)
        return node and _value(node, (), lines, set())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = (
            ". Check the indentation, and put quotes around text with a colon" if error.note is None else ""
        )
        raise ConfigurationError(f"{path}, line {line}: {error.problem}{hint}.") from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigurationError(f"{path}, line {line}: remove the control character.") from error
    except RecursionError as error:
        raise ConfigurationError(f"{path} nests more than {MAX_DEPTH} levels deep. Flatten it.") from error


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        require(len(data) <= MAX_BYTES, f"{path} is over {MAX_BYTES // 10**6} MB. Split the suite.")
        return data.decode(exact_encoding(data), "replace").removeprefix("\ufeff")
    except OSError as error:
        raise ConfigurationError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except BinaryFileError as error:
        raise ConfigurationError(f"{path} is not text. Save the suite as YAML or JSON.") from error


def _value(node: yaml.Node, place: Place, lines: dict[Place, int], seen: set[int]) -> Any:
    lines.setdefault(place, node.start_mark.line + 1)
    if isinstance(node, yaml.ScalarNode):
        if node.style is None and _HASH.match(node.end_mark.buffer or "", node.end_mark.pointer):
            raise _refusal(node, "# would cut this text short. Put quotes around it, or a space after the #")
        if node.style is None and _LITERAL.fullmatch(node.value):
            return json.loads(node.value)
        # JSON writes an emoji as two escapes, which YAML leaves apart.
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if len(place) > MAX_DEPTH:
        raise RecursionError
    if id(node) in seen:
        raise _refusal(node, "an alias repeats this list or mapping. Write it out in each place")
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, (*place, index), lines, seen) for index, item in enumerate(node.value)]
    assert isinstance(node, yaml.MappingNode)
    mapping: dict[str, Any] = {}
    for key, item in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _refusal(key, "a name must be plain text. Put quotes around it")
        if key.value in mapping:
            raise _refusal(key, f"{key.value!r} is given twice. Remove one")
        if node.flow_style and item.value == "" and item.style is None:
            raise _refusal(key, f"{key.value!r} has no value. Put quotes around text with a comma")
        lines[*place, key.value] = key.start_mark.line + 1
        mapping[key.value] = _value(item, (*place, key.value), lines, seen)
    return mapping


def _refusal(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark, note="")
