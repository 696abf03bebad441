"""What a suite file holds."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    model_validator,
)


def _listed(value: object) -> list[object]:
    items = value if isinstance(value, list) else [value]
    return [str(item).lower() if isinstance(item, bool) else item for item in items]


def _legible(text: str) -> str:
    if not any(map(str.isalnum, text)):
        raise ValueError("it needs a letter or a digit")
    return text


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", text):
        raise ValueError("use up to 64 letters, digits, _ and -")
    return text


def _by_tool(value: object) -> object:
    """A tool's name alone stands for a call with any arguments."""
    if isinstance(value, str):
        return {value: {}}
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return {name: {} for name in value}
    return value


Name = Annotated[str, AfterValidator(_name)]
Words = Annotated[str, AfterValidator(_legible)]
# One value, or a list of the ways to write it.
Spellings = Annotated[list[Words], BeforeValidator(_listed), Field(min_length=1)]
Calls = Annotated[dict[Name, dict[str, Spellings]], BeforeValidator(_by_tool)]
Scalar = Literal["string", "integer", "number", "boolean"]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Parameter(_Section):
    """With `type: array`, `items` and `enum` describe its items."""

    description: str = ""
    type: Literal[Scalar, "array"] = "string"
    optional: bool = False
    items: Scalar | None = None
    enum: Annotated[list[Any], Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_description(cls, value: object) -> object:
        return {"description": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.items and self.type != "array":
            raise ValueError("items describes an array, so add `type: array`")
        kinds: dict[str, list[type]] = {
            "string": [str],
            "integer": [int],
            "number": [int, float],
            "boolean": [bool],
        }
        for value in self.enum or ():
            if type(value) not in kinds[self._scalar()]:
                raise ValueError(
                    f"enum has {value!r}, which is no {self._scalar()}, so change it or the type"
                )
        return self

    def _scalar(self) -> str:
        return (self.items or "string") if self.type == "array" else self.type

    def json_schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = {"type": self._scalar(), **({"enum": self.enum} if self.enum else {})}
        if self.type == "array":
            schema = {"type": "array", "items": schema}
        return schema | ({"description": self.description} if self.description else {})


class Reply(_Section):
    """`when` looks at the arguments and `given` at the state. `set` and `add` change the state."""

    when: dict[str, Spellings] = {}
    given: dict[str, Spellings] = {}
    result: Any = None
    error: Words | None = None
    times: Annotated[int, Field(ge=1)] | None = None
    set: dict[str, Any] = {}
    add: dict[str, Any] = {}
    fixable: bool = False

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if ("result" in self.model_fields_set) == (self.error is not None):
            raise ValueError("give either result or error")
        return self


class MockTool(_Section):
    description: str = ""
    parameters: dict[str, Parameter] = {}
    replies: Annotated[list[Reply], Field(min_length=1)]
    read_only: bool = False
    polls: bool = False
    approval: bool = False

    @model_validator(mode="after")
    def _knows_its_parameters(self) -> Self:
        for name in (name for reply in self.replies for name in reply.when if name not in self.parameters):
            raise ValueError(f"a reply's `when` names {name!r}, so add that to parameters")
        numbers = [f"${name}" for name, item in self.parameters.items() if item.type in ("integer", "number")]
        for amount in (amount for reply in self.replies for amount in reply.add.values()):
            if type(amount) not in (int, float) and amount not in numbers:
                raise ValueError(
                    f"a reply's `add` has {amount!r}. Give a number, or $NAME of a number parameter"
                )
        return self

    def json_schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {name: item.json_schema() for name, item in self.parameters.items()},
            "required": [name for name, item in self.parameters.items() if not item.optional],
            "additionalProperties": False,
        }


class Turn(_Section):
    """What the user says, and what must hold once the agent has replied."""

    prompt: Words
    approve: bool | None = None
    expect: Annotated[list[Spellings], BeforeValidator(_listed)] = []
    each: dict[Words, Spellings] = {}
    reject: Annotated[list[Words], BeforeValidator(_listed)] = []
    calls: Calls = {}
    forbid: Calls = {}
    end_state: dict[str, Spellings] = {}
    nothing: bool = False
    asks: Annotated[list[Words], BeforeValidator(_listed)] = []
    admits: bool = False
    check: Words | None = None

    def has_check(self) -> bool:
        facts = self.expect or self.each or self.calls or self.forbid or self.end_state
        return bool(facts or self.nothing or self.asks or self.admits or self.check)


class Task(Turn):
    """A task is its own first turn. `then` holds the later ones."""

    id: Name
    kind: Words = "other"
    tools: Annotated[list[Name], BeforeValidator(_listed)] = []
    state: dict[str, Any] = {}
    then: list[Turn] = []

    @property
    def turns(self) -> list[Turn]:
        return [self, *self.then]

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not any(turn.has_check() for turn in self.turns):
            raise ValueError("it has no check that a right answer passes, so add expect, calls or end_state")
        if len(set(self.tools)) < len(self.tools):
            raise ValueError("tools names a tool twice")
        return self


class Suite(_Section):
    instructions: str = ""
    state: dict[str, Any] = {}
    tools: dict[Name, MockTool] = {}
    tasks: Annotated[list[Task], Field(min_length=1)]
    _checks: dict[str, Callable[..., object]] = PrivateAttr(default_factory=dict)

    @property
    def checks(self) -> dict[str, Callable[..., object]]:
        """The functions that the tasks name under `check`. The reader loads them."""
        return self._checks

    def first_state(self, task: Task) -> dict[str, Any]:
        return {**self.state, **task.state}
