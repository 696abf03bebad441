"""Checks calls against a client's schemas, in bounded time whatever those hold."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from time import thread_time
from typing import Any

from surefoot.core.messages import ToolCall
from surefoot.core.model import ToolSpec
from surefoot.core.signature import InvalidArguments, Validator, foreign_validator
from surefoot.models.wire import dumps

MAX_SCHEMA_BYTES = 64 * 1024
MAX_SECONDS = 0.1  # Of CPU for one call. References can make a small schema exponential.

# jsonschema gives the patterns of property names to Python's `re`, which can take for ever.
_BY_NAME_PATTERN = ("patternProperties", "additionalProperties", "unevaluatedProperties")
_deadline: ContextVar[float] = ContextVar("deadline")


class Undecided(Exception):
    """The schema is invalid, or too costly to apply."""


def validate(call: ToolCall, specs: Mapping[str, ToolSpec]) -> None:
    """Raises `InvalidArguments`, or `Undecided`."""
    schema = dumps(specs[call.name].parameters)
    if len(schema) > MAX_SCHEMA_BYTES or (check := _validator(schema)) is None:
        raise Undecided
    _deadline.set(thread_time() + MAX_SECONDS)
    try:
        check(call.arguments)
    except InvalidArguments:
        raise
    except Exception:
        raise Undecided from None


@lru_cache(maxsize=512)
def _validator(encoded: bytes) -> Validator | None:
    from jsonschema.validators import validator_for

    try:
        kind = _bounded(validator_for(json.loads(encoded)), b'"patternProperties"' in encoded)
        return foreign_validator("", json.loads(encoded, object_hook=_without_dialect), kind=kind)
    except Exception:
        return None


def _without_dialect(node: dict[str, Any]) -> dict[str, Any]:
    """A subschema that names its dialect would get jsonschema's own, unbounded class."""
    if isinstance(node.get("$schema"), str):
        del node["$schema"]
    return node


@cache
def _bounded(base: Any, has_name_patterns: bool) -> Any:
    from jsonschema import validators
    from referencing.exceptions import Unresolvable

    def timed(check: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        if thread_time() > _deadline.get():
            raise Undecided
        try:
            yield from check(*arguments) or ()
        except Unresolvable:
            raise Undecided from None

    keywords = base.VALIDATORS | {"pattern": _pattern}
    if has_name_patterns:
        keywords |= dict.fromkeys(_BY_NAME_PATTERN, lambda *_: ())
    extend: Callable[..., Any] = validators.extend
    kind = extend(base, {name: partial(timed, check) for name, check in keywords.items()})
    kind.check_schema = staticmethod(partial(base.check_schema, format_checker=None))
    return kind


def _pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[Any]:
    from jsonschema import ValidationError

    if isinstance(instance, str) and (matches := _matcher(pattern)) and not matches(instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


@lru_cache(maxsize=64)
def _matcher(pattern: str) -> Callable[[str], bool] | None:
    """Pydantic's engine never backtracks. What it cannot compile, such as a look-ahead, is not checked."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except SchemaError:
        return None
