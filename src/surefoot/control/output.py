"""Typed output: asks for JSON, mends what is certain, and sends validation errors back to the model."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from surefoot.control.markup import repair_arguments
from surefoot.core.context import Context
from surefoot.core.errors import ConfigurationError, OutputError, require
from surefoot.core.events import PartialOutput, Retraction, StepStarted, TextDelta
from surefoot.core.extension import Continue, Step, Stop
from surefoot.core.model import Request
from surefoot.core.result import Result, Status
from surefoot.core.signature import explain, without_titles
from surefoot.core.store import Entry
from surefoot.core.streaming import Event

MAX_RETRIES = 2
_ASK = "Give your final answer as one JSON object, with no other text, that fits this JSON Schema:\n{schema}"
_AGAIN = "Your answer does not fit the schema: {problem}. Send only the corrected JSON object."


class _Retries:
    count = 0

    def apply(self, entry: Entry) -> None:
        if entry.kind == "turn":
            self.count = 0
        elif entry.kind == "intervention" and entry.data["kind"] == "output_retry":
            self.count += 1


class TypedOutput:
    def __init__(self, kind: Any) -> None:
        import pydantic

        require(
            not isinstance(kind, dict | str),
            "output takes a type, such as a pydantic model, a dataclass or a TypedDict, not a schema.",
        )
        try:
            self._adapter = pydantic.TypeAdapter(kind)
            schema = without_titles(self._adapter.json_schema())
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
            raise ConfigurationError(
                f"output={kind!r} is not a type that JSON can express ({str(error).splitlines()[0]}). "
                "Use a pydantic model, a dataclass or a plain type."
            ) from error
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        if "$ref" in schema:  # A recursive model.
            schema = definitions["$defs"][schema["$ref"].rpartition("/")[2]]
        # Providers want an object at the top.
        self._is_wrapped = schema.get("type") != "object"
        self._choices = {choice for choice in schema.get("enum", ()) if isinstance(choice, str)}
        if self._is_wrapped:
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
        self._schema = schema | definitions
        self._ask = _ASK.format(schema=json.dumps(self._schema, ensure_ascii=False))

    def prepare(self, context: Context, request: Request) -> Request:
        request = replace(request, instructions=f"{request.instructions}\n\n{self._ask}".strip())
        if not context.model.profile.constrained_decoding:
            return request
        if context.view(_Retries).count and request.tools:
            # Some servers cannot hold to a schema while tools are on.
            request = replace(request, settings=replace(request.settings, tool_choice="none"))
        return replace(request, output_schema=self._schema)

    def after_step(self, context: Context, step: Step) -> Continue | Stop | None:
        if not (step.is_answer and step.response):
            return None
        try:
            self._parse(step.response.text)
        except ValueError as problem:
            if context.view(_Retries).count >= MAX_RETRIES:
                return Stop(_partial(step.response.text), status=Status.PARTIAL, error=_error(problem))
            context.intervene("output_retry", str(problem))
            return Continue(_AGAIN.format(problem=problem))
        return None

    async def wrap_run(
        self, context: Context, proceed: Callable[[], Awaitable[Result | None]]
    ) -> Result | None:
        result = await proceed()
        return result and self.typed(result)

    def typed(self, result: Result) -> Result:
        if result.status is not Status.ANSWERED:
            return result
        try:
            return replace(result, output=self._parse(result.text))
        except ValueError as problem:  # Another extension ended the run with text of its own.
            return replace(result, status=Status.PARTIAL, text=_partial(result.text), error=_error(problem))

    def with_partials(self, emit: Callable[[Event], None]) -> Callable[[Event], None]:
        return _Partials(emit, is_wrapped=self._is_wrapped)

    def _parse(self, text: str) -> Any:
        import pydantic

        values: Iterable[Any] = [text.strip()] if text.strip() in self._choices else _values(text)
        for value in values:
            is_wrapper = self._is_wrapped and isinstance(value, dict) and value.keys() == {"value"}
            try:
                return self._adapter.validate_json(json.dumps(value["value"] if is_wrapper else value))
            except pydantic.ValidationError as error:
                raise ValueError(explain(error)) from None
        raise ValueError("it is not one complete JSON value")


class _Partials:
    """Passes a run's events on, and follows the text of a JSON answer with what it holds so far."""

    def __init__(self, emit: Callable[[Event], None], *, is_wrapped: bool) -> None:
        self._emit, self._is_wrapped = emit, is_wrapped
        self._text, self._parsed_length = "", 0
        self._last: Any = None

    def __call__(self, event: Event) -> None:
        self._emit(event)
        if isinstance(event, StepStarted):
            self._text, self._parsed_length = "", 0
        elif isinstance(event, Retraction):
            self._text, self._parsed_length = self._text[: max(0, len(self._text) - event.length)], 0
        elif isinstance(event, TextDelta):
            self._text += event.text
            # A long answer is parsed less often, which keeps the work in proportion to its length.
            if len(self._text) > self._parsed_length * 1.02:
                self._parsed_length = len(self._text)
                self._report()

    def _report(self) -> None:
        from pydantic_core import from_json

        if not (opener := re.search(r"[{\[]", self._text)):
            return
        try:
            value = from_json(self._text[opener.start() :], allow_partial="trailing-strings")
        except (ValueError, TypeError):
            return
        if self._is_wrapped and isinstance(value, dict):
            value = value.get("value")
        if value and value != self._last:
            self._last = value
            self._emit(PartialOutput(value))


def _values(text: str) -> Iterator[Any]:
    """Readings of the text as JSON: the whole, its only fenced block, or what its outer brackets enclose."""
    pieces = [text]
    if len(fenced := re.split(r"(?m)^```\w*[ \t\r]*$", text)) == 3:
        pieces.append(fenced[1])
    if opener := re.search(r"[{\[]", text):
        pieces.append(text[opener.start() : text.rfind("}" if opener[0] == "{" else "]") + 1])
    for piece in filter(str.strip, pieces):
        with suppress(ValueError, RecursionError):
            yield json.loads(piece)
        with suppress(ValueError):
            if piece.lstrip()[0] in "{[" and (mended := repair_arguments(f'{{"it": {piece}}}')).keys() == {
                "it"
            }:
                yield mended["it"]


def _partial(text: str) -> str:
    return f"{text}\n\n(This answer is partial: it does not have the requested form.)".strip()


def _error(problem: ValueError) -> OutputError:
    return OutputError(
        f"The answer does not fit the output type: {problem}. Simplify it, or try another model."
    )
