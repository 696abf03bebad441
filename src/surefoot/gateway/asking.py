"""Asks the model until its reply will do, within a bound.

Calls are checked against the client's schemas in bounded time, whatever those hold.
"""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from itertools import chain
from time import thread_time
from typing import Any, Protocol

from surefoot.control.decision import (
    Accept,
    AskAgain,
    Facts,
    GiveUp,
    Rules,
    as_partial,
    decide,
    may_redo,
    may_reject,
)
from surefoot.control.frustration import FrustrationTracker
from surefoot.control.mending import rebuilt
from surefoot.control.progress import Progress
from surefoot.control.repair import hardened
from surefoot.control.synthesis import turn_start
from surefoot.core.batch import refusal_of
from surefoot.core.errors import ModelError, PolicyError
from surefoot.core.events import Intervention, TextDelta
from surefoot.core.messages import Message, ToolCall
from surefoot.core.model import Model, ModelEvent, Profile, Request, Response, ToolSpec, Usage
from surefoot.core.signature import InvalidArguments, Validator, foreign_validator
from surefoot.evidence.arguments import feedback_on, insists
from surefoot.evidence.checks import Checks, unbacked
from surefoot.evidence.ledger import Finding, Ledger, Offer
from surefoot.gateway.failures import Refusal
from surefoot.gateway.protocol import Writer
from surefoot.gateway.traffic import Journal
from surefoot.models.schemas import may_call
from surefoot.models.wire import dumps
from surefoot.policies.base import no_response

_TOOL_WORDS = (
    *("tool", "function", "<invoke", "herramienta", "ferramenta", "outil", "fonction", "werkzeug"),
    *("funktion", "инструмент", "工具", "函数", "ツール", "関数", "도구"),
)

MAX_SCHEMA_BYTES = 64 * 1024
MAX_SECONDS = 0.1  # Of CPU for one call. References can make a small schema exponential.

# jsonschema gives the patterns of property names to Python's `re`, which can take for ever.
_BY_NAME_PATTERN = ("patternProperties", "additionalProperties", "unevaluatedProperties")
_deadline: ContextVar[float] = ContextVar("deadline")


class Outlet(Protocol):
    """Where deltas go, when the client asked for a stream."""

    @property
    def has_sent_text(self) -> bool: ...

    def feed(self, event: ModelEvent) -> Awaitable[None]: ...

    def abandon(self) -> None: ...


@dataclass(slots=True)
class Tally:
    """What one request took."""

    attempts: int = 0
    usage: Usage = field(default_factory=Usage)
    interventions: list[Intervention] = field(default_factory=list)
    journal: Journal | None = None

    def note(self, kind: str, detail: str = "") -> None:
        self.interventions.append(Intervention(kind, detail))
        if self.journal:
            self.journal.note(self.interventions[-1])


def must_call(request: Request) -> bool:
    return may_call(request) and request.settings.tool_choice not in (None, "auto")


@dataclass(frozen=True, slots=True, kw_only=True)
class Hardening:
    """The gateway's options. `stronger` takes a request over where the first model's replies will not do."""

    model: Model
    stronger: Model | None
    rules: Rules
    checks: Checks
    sanitize: bool


class Asker:
    """Answers one request."""

    def __init__(self, hardening: Hardening, request: Request, writer: Writer, tally: Tally) -> None:
        self._hardening, self._original, self._writer, self._tally = hardening, request, writer, tally
        self._offer = Offer({spec.name: spec for spec in request.tools}, request.instructions)
        self._ledger = Ledger()
        for message in request.messages:
            self._ledger.read(message)
        self._refused: list[ToolCall] = []
        self._checked: tuple[str, list[Finding]] | None = None

    def may_reject(self, text: str) -> bool:
        return may_reject(text, self._check, self._hardening.rules)

    async def ask(self, outlet: Outlet | None) -> Response:
        if (journal := self._tally.journal) is None:
            return await self._ask(outlet)
        try:
            response = await self._ask(outlet)
        except BaseException as error:
            journal.fail(error)
            raise
        journal.finish(response, is_partial=any(item.kind == "gave_up" for item in self._tally.interventions))
        return response

    async def _ask(self, outlet: Outlet | None) -> Response:
        request, stronger = self._original, self._hardening.stronger
        if stronger and _is_stuck(request):
            reason = "the calls make no progress"
        else:
            response, verdict = await self._ladder(self._hardening.model, request, outlet)
            if not (verdict and stronger):
                return await self._settle(response, verdict, outlet)
            reason = verdict.detail
            (outlet or self._writer).abandon()
        self._tally.note("escalation", f"{stronger.profile.name} takes over: {reason}")
        return await self._settle(*await self._ladder(stronger, request, outlet), outlet)

    async def _ladder(
        self, base: Model, request: Request, outlet: Outlet | None
    ) -> tuple[Response, GiveUp | None]:
        tally = self._tally
        base = tally.journal.watch(base) if tally.journal else base
        harden = partial(
            hardened,
            base,
            sanitize=self._hardening.sanitize,
            hold=True,
            streams=bool(outlet),
            check_arguments=self._hardening.checks.check_arguments,
        )
        may_read_calls = _may_read_calls(request)
        model = harden(keeps_calls=may_read_calls and _speaks_of_tools(request))
        asked: list[AskAgain] = []
        redos = 0
        facts = Facts(
            prompt=self._ledger.prompt,
            check=self._check,
            asked=asked,
            may_call=may_call(request),
            must_call=must_call(request),
        )
        while True:
            try:
                response = await _attempt(model, request, outlet, tally)
            except (ModelError, PolicyError) as error:
                if asked and asked[-1].answer:
                    return await self._earlier_answer(asked[-1].answer, outlet), None
                has_sent_text = outlet and outlet.has_sent_text
                if isinstance(error, PolicyError) or has_sent_text or not may_redo(error, redos):
                    raise
                redos += 1
                tally.note("redo", str(error))
            else:
                self._writer.count(response)
                response = self._without_refused_calls(response)
                verdict = (
                    Accept()
                    if self._writer.has_foreign_output
                    else decide(response, facts, self._hardening.rules)
                )
                if isinstance(verdict, Accept):
                    return await self._earlier_answer(
                        verdict.earlier, outlet
                    ) if verdict.earlier else response, None
                if isinstance(verdict, GiveUp):
                    return response, verdict
                asked.append(verdict)
                tally.note(
                    "unsupported_answer" if verdict.fault == "unsupported" else "nudge", verdict.detail
                )
                if verdict.fault == "empty" and may_read_calls:  # It may have been nothing but a call.
                    model = harden(keeps_calls=True)
                request = _again(request, self._original, response, verdict, base.profile)
            (outlet or self._writer).abandon()

    def _check(self, text: str) -> list[Finding]:
        """The last text is often checked again: once held, once whole, and once given up on."""
        if self._checked is None or self._checked[0] != text:
            self._checked = text, self._hardening.checks.of_answer(text, self._ledger, self._offer)
        return self._checked[1]

    def _without_refused_calls(self, response: Response) -> Response:
        """The reply without the calls that the client could not or should not run."""
        faults = {id(call): fault for call in response.calls if (fault := self._fault_of(call))}
        if not faults:
            return response
        self._refused += [call for call in response.calls if id(call) in faults]
        response = rebuilt(
            response, response.text, [call for call in response.calls if id(call) not in faults]
        )
        return replace(response, interventions=(*response.interventions, *faults.values()))

    def _fault_of(self, call: ToolCall) -> Intervention | None:
        specs = self._offer.specs
        try:
            if refusal := refusal_of(call, specs, partial(validate, specs=specs)):
                self._tally.note("invalid_call", refusal.content)
                return Intervention("malformed_call", refusal.content)
        except Undecided:
            self._tally.note("call_unchecked", "the tool's schema is invalid, or too costly to apply")
        invented = self._hardening.checks.of_call(call, self._ledger, self._offer)
        # A client that demands a call, or no second try, leaves the model no way to ask or to insist.
        may_ask = self._hardening.rules.max_retries > 0 and not must_call(self._original)
        if not invented or insists(invented, self._refused if may_ask else [call]):
            return None
        self._tally.note("unfounded_argument", "; ".join(map(str, invented)))
        return Intervention("unfounded_argument", f"{call.name}: {feedback_on(invented)}")

    async def _earlier_answer(self, text: str, outlet: Outlet | None) -> Response:
        """A doubt must not cost the answer, so a nudge that fails leaves the reply before it."""
        (outlet or self._writer).abandon()
        if outlet:
            await outlet.feed(TextDelta(text))
        return Response(message=Message.assistant(text))

    async def _settle(self, response: Response, verdict: GiveUp | None, outlet: Outlet | None) -> Response:
        """After giving up, what is sound of the last reply, if that is anything. Nothing is made up."""
        if verdict is None:
            return response
        self._tally.note("gave_up", verdict.detail)
        if verdict.fault == "unsupported" and response.text.lstrip()[:1] not in "{[":
            # The protocols have no status for this, so the text has to say it.
            notice = "\n\n" + as_partial("", unbacked(self._check(response.text)))
            if outlet:
                await outlet.feed(TextDelta(notice))
            return rebuilt(response, response.text + notice, [])
        is_sound = verdict.fault not in ("broken_call", "empty") and response.text.strip()
        if is_sound or response.calls or response.finish_reason == "length":
            return response
        raise Refusal(
            502,
            "unusable_reply",
            f"The model gave no usable reply in {self._tally.attempts} attempts: {verdict.detail}. "
            "Reword the request, raise the gateway's --max-nudges, or use another model.",
        )


def _may_read_calls(request: Request) -> bool:
    """A client with no native calls may describe its tools in the prompt, and read calls from the text."""
    return not (request.tools or any(message.calls for message in request.messages))


def _speaks_of_tools(request: Request) -> bool:
    texts = chain([request.instructions], (message.text for message in request.messages))
    return any(word in text for text in map(str.lower, texts) for word in _TOOL_WORDS)


def _is_stuck(request: Request) -> bool:
    """Whether an agent would end a run that has this history."""
    progress = Progress({})
    for message in request.messages[turn_start(request.messages) :]:
        progress.read(message)
    is_stuck = FrustrationTracker(history=progress.violations[:-1]).is_stuck
    return is_stuck and (progress.is_certain or progress.is_endless)


def _again(
    request: Request, original: Request, response: Response, ask: AskAgain, profile: Profile
) -> Request:
    said = [Message.assistant(response.text)] if response.text.strip() else []
    feedback = ask.feedback + (" None of your other calls ran either." if response.calls else "")
    request = replace(original, messages=[*request.messages, *said, Message.harness(feedback)])
    can_force = profile.constrained_decoding and not must_call(request)
    if ask.tools == "required" and can_force:
        return replace(request, settings=replace(request.settings, tool_choice="required"))
    return request


async def _attempt(model: Model, request: Request, outlet: Outlet | None, tally: Tally) -> Response:
    if tally.journal is None:
        return await _reply(model, request, outlet, tally)
    with tally.journal.attempt(request, model.profile) as replied:
        replied(response := await _reply(model, request, outlet, tally))
    return response


async def _reply(model: Model, request: Request, outlet: Outlet | None, tally: Tally) -> Response:
    tally.attempts += 1
    start, response = len(tally.interventions), None
    async with aclosing(model.stream(request)) as events:
        async for event in events:
            if isinstance(event, Response):
                response = event
                tally.usage += event.usage or Usage()
            elif isinstance(event, Intervention):
                tally.interventions.append(event)
            elif outlet:
                await outlet.feed(event)
    if response is None:
        raise no_response(model)
    return replace(response, interventions=tuple(tally.interventions[start:]))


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
