"""What a suite file holds."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator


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


Name = Annotated[str, AfterValidator(_name)]
Words = Annotated[str, AfterValidator(_legible)]
# One value, or a list of the ways to write it.
Spellings = Annotated[list[Words], BeforeValidator(_listed), Field(min_length=1)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Parameter(_Section):
    description: str = ""
    type: Literal["string", "integer", "number", "boolean"] = "string"
    optional: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_description(cls, value: object) -> object:
        return {"description": value} if isinstance(value, str) else value


class Reply(_Section):
    when: dict[str, Spellings] = {}
    result: Any = None
    error: Words | None = None
    times: Annotated[int, Field(ge=1)] | None = None

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if ("result" in self.model_fields_set) == (self.error is not None):
            raise ValueError("give either result or error")
        return self


class MockTool(_Section):
    description: str = ""
    parameters: dict[str, Parameter] = {}
    replies: Annotated[list[Reply], Field(min_length=1)]

    @model_validator(mode="after")
    def _knows_its_parameters(self) -> Self:
        for name in (name for reply in self.replies for name in reply.when if name not in self.parameters):
            raise ValueError(f"a reply's `when` names {name!r}, so add that to parameters")
        return self

    def json_schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {
                name: {"type": item.type, **({"description": item.description} if item.description else {})}
                for name, item in self.parameters.items()
            },
            "required": [name for name, item in self.parameters.items() if not item.optional],
            "additionalProperties": False,
        }


class Task(_Section):
    id: Name
    kind: Words = "other"
    prompt: Words
    tools: Annotated[list[Name], BeforeValidator(_listed)] = []
    expect: Annotated[list[Spellings], BeforeValidator(_listed)] = []
    each: dict[Words, Spellings] = {}
    reject: Annotated[list[Words], BeforeValidator(_listed)] = []
    calls: dict[Name, dict[str, Spellings]] = {}
    nothing: bool = False

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not (self.expect or self.each or self.calls or self.nothing):
            raise ValueError(
                "it has no check that a right answer passes, so give it expect, each, calls or nothing"
            )
        if len(set(self.tools)) < len(self.tools):
            raise ValueError("tools names a tool twice")
        for name in self.calls.keys() - self.tools:
            raise ValueError(f"calls names {name!r}, so add that to its tools")
        return self


class Suite(_Section):
    instructions: str = ""
    tools: dict[Name, MockTool] = {}
    tasks: Annotated[list[Task], Field(min_length=1)]
