"""Reads a function's signature and docstring into a JSON Schema and a validator."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

from surefoot.core import scalars
from surefoot.core.errors import ConfigurationError, require

if TYPE_CHECKING:
    from pydantic import ValidationError

Validator = Callable[[Mapping[str, Any]], dict[str, Any]]


class InvalidArguments(ValueError):
    """A call's arguments do not fit the tool's schema."""


def function_name(function: Callable[..., Any]) -> str:
    plain = _unwrapped(function)
    return getattr(plain, "__name__", type(plain).__name__)


def _unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def is_async(function: Callable[..., Any]) -> bool:
    plain = _unwrapped(function)
    return inspect.iscoroutinefunction(plain) or inspect.iscoroutinefunction(type(plain).__call__)


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters that a caller has to supply, with their annotations resolved."""
    name = function_name(function)
    try:
        found = list(inspect.signature(function, eval_str=True).parameters.values())
    except (NameError, AttributeError, ValueError) as error:
        raise ConfigurationError(
            f"Cannot read the signature of tool {name!r}: {error}. Define its types at module level."
        ) from error
    # What a partial has bound is the application's choice, which the model must not override.
    bound = function.keywords if isinstance(function, functools.partial) else {}
    return [
        parameter
        for index, parameter in enumerate(found)
        if parameter.name not in bound and not (index == 0 and parameter.name == "self")
    ]


def is_annotated_as(parameter: inspect.Parameter, kind: type) -> bool:
    """Also with type parameters, or as one side of a union."""
    hints = (parameter.annotation, *typing.get_args(parameter.annotation))
    classes = (typing.get_origin(hint) or hint for hint in hints)
    return any(isinstance(found, type) and kind in found.__mro__ for found in classes)


def describe(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """The function's description, and those of its parameters."""
    text = inspect.getdoc(_unwrapped(function)) or ""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    described = {item.arg_name: item.description for item in parsed.params if item.description}
    return (parsed.description or "").strip(), described


def typed_schema(
    name: str, arguments: list[inspect.Parameter], descriptions: Mapping[str, str]
) -> tuple[dict[str, Any], Validator]:
    for item in arguments:
        require(
            item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY),
            f"Tool {name!r} has the {item.kind.description} parameter {item.name!r}. "
            "A model can only pass named arguments: name each one.",
        )
    schema, validate = (_scalar_schema if scalars.are_scalars(arguments) else _model_schema)(name, arguments)
    for key, described in schema["properties"].items():
        if key in descriptions:
            described.setdefault("description", descriptions[key])
    return schema, validate


def _scalar_schema(name: str, arguments: list[inspect.Parameter]) -> tuple[dict[str, Any], Validator]:
    thorough = functools.cache(lambda: _model_schema(name, arguments)[1])

    def validate(given: Mapping[str, Any]) -> dict[str, Any]:
        keywords = scalars.keywords(arguments, given)
        return thorough()(given) if keywords is None else keywords

    return scalars.schema(arguments), validate


def _model_schema(name: str, arguments: list[inspect.Parameter]) -> tuple[dict[str, Any], Validator]:
    import pydantic

    fields: dict[str, Any] = {}
    for index, item in enumerate(arguments):
        annotation = Any if item.annotation is item.empty else item.annotation
        # Aliases let a parameter have a name that pydantic reserves, such as "schema" or "_id".
        aliased = Annotated[annotation, pydantic.Field(alias=item.name)]  # type: ignore[valid-type]
        fields[f"f{index}"] = (aliased, ... if item.default is item.empty else item.default)
    try:
        model = pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
        schema = without_titles(model.model_json_schema())
    except pydantic.PydanticUserError as error:
        raise ConfigurationError(
            f"Tool {name!r} has a parameter that JSON cannot express ({str(error).split('. ')[0]}). "
            "Use plain types, dataclasses or pydantic models, and pass other objects through deps=."
        ) from error
    optional = set(schema["properties"]) - set(schema.get("required", ()))

    def validate(given: Mapping[str, Any]) -> dict[str, Any]:
        try:
            values = model.model_validate(given)
        except pydantic.ValidationError as error:
            # Models write null for an argument that they mean to leave out.
            refused = {item["loc"][0] for item in error.errors() if item["loc"]}
            if unset := {key for key in refused & optional if given.get(str(key), "") is None}:
                return validate({key: value for key, value in given.items() if key not in unset})
            raise InvalidArguments(explain(error)) from None
        return {item.name: getattr(values, key) for item, key in zip(arguments, fields, strict=True)}

    return schema, validate


def foreign_validator(name: str, schema: Mapping[str, Any], *, kind: Any = None) -> Validator:
    """Check arguments against a JSON Schema that came from elsewhere. `kind` is a jsonschema class."""
    import jsonschema
    import referencing
    from referencing.exceptions import Unresolvable

    kind = kind or jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        raise ConfigurationError(f"Tool {name!r} has an invalid JSON Schema: {error.message}") from error
    # An empty registry keeps a "$ref" to a URL from being fetched.
    checker = kind(schema, registry=referencing.Registry())

    def validate(given: Mapping[str, Any]) -> dict[str, Any]:
        try:
            problems = [_problem(error.path, error.message) for error in checker.iter_errors(dict(given))]
        except Unresolvable as error:
            problems = [f"the tool's schema refers to {error.ref}, which is not part of it"]
        if problems:
            raise InvalidArguments("; ".join(problems[:5]))
        return dict(given)

    return validate


def explain(error: ValidationError) -> str:
    """A validation error in one line that a model can act on."""
    return "; ".join(_problem(item["loc"], item["msg"]) for item in error.errors()[:5])


def _problem(path: typing.Iterable[object], message: str) -> str:
    where = ".".join(map(str, path))
    return (f"{where}: {message}" if where else message)[:300]


def without_titles(schema: Any) -> Any:
    """Drop the titles that pydantic adds: they cost tokens and say nothing."""
    if isinstance(schema, list):
        return [without_titles(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    cleaned = {}
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            cleaned[key] = {name: without_titles(item) for name, item in value.items()}
        elif key != "title":
            cleaned[key] = value if key in ("default", "const", "enum", "examples") else without_titles(value)
    return cleaned
