"""Asks the model until its reply will do, within a bound."""

from __future__ import annotations

from collections.abc import Awaitable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from surefoot.control import IntentClassifier
from surefoot.control.decision import AskAgain, Facts, GiveUp, Rules, decide, may_redo
from surefoot.control.repair import hardened
from surefoot.control.synthesis import turn_start
from surefoot.core.batch import refusal_of
from surefoot.core.errors import ModelError, PolicyError
from surefoot.core.events import Intervention, TextDelta
from surefoot.core.messages import Message, ToolCall
from surefoot.core.model import Model, ModelEvent, Request, Response, Usage
from surefoot.gateway.arguments import Undecided, validate
from surefoot.gateway.failures import Refusal
from surefoot.gateway.writer import Writer
from surefoot.models.schemas import may_call
from surefoot.policies.base import no_response


class Outlet(Protocol):
    """Where deltas go, when the client asked for a stream."""

    has_sent_text: bool

    def feed(self, event: ModelEvent) -> Awaitable[None]: ...

    def abandon(self) -> None: ...


@dataclass(slots=True)
class Tally:
    """What one request took."""

    attempts: int = 0
    usage: Usage = field(default_factory=Usage)
    interventions: list[Intervention] = field(default_factory=list)

    def note(self, kind: str, detail: str = "") -> None:
        self.interventions.append(Intervention(kind, detail))


def must_call(request: Request) -> bool:
    return may_call(request) and request.settings.tool_choice not in (None, "auto")


class Asker:
    def __init__(self, model: Model, *, max_nudges: int, nudges: bool, sanitize: bool) -> None:
        self._model, self._sanitize = model, sanitize
        # A cache would keep the clients' text.
        self.classifier = IntentClassifier(cache=False) if nudges else None
        self._rules = Rules(classifier=self.classifier, max_nudges=max_nudges, max_retries=max_nudges)

    async def ask(self, original: Request, writer: Writer, outlet: Outlet | None, tally: Tally) -> Response:
        model = hardened(self._model, sanitize=self._sanitize, hold=True)
        request, redos = original, 0
        asked: list[AskAgain] = []
        facts = Facts(
            prompt=request.messages[turn_start(request.messages)].text if request.messages else "",
            asked=asked,
            may_call=may_call(request),
            must_call=must_call(request),
        )
        while True:
            try:
                response = await _attempt(model, request, outlet, tally)
            except (ModelError, PolicyError) as error:
                if asked and asked[-1].answer:
                    return await _earlier_answer(asked[-1].answer, writer, outlet)
                has_sent_text = outlet and outlet.has_sent_text
                if isinstance(error, PolicyError) or has_sent_text or not may_redo(error, redos):
                    raise
                redos += 1
                tally.note("redo", str(error))
            else:
                writer.count(response)
                response = _checked(original, response, tally)
                if (verdict := decide(response, facts, self._rules)) is None or writer.has_foreign_output:
                    return response
                if isinstance(verdict, GiveUp):
                    return _last_resort(response, verdict, tally)
                asked.append(verdict)
                tally.note("nudge", verdict.detail)
                request = self._again(request, response, verdict)
            (outlet or writer).abandon()

    def _again(self, request: Request, response: Response, ask: AskAgain) -> Request:
        said = [Message.assistant(response.text)] if response.text.strip() else []
        feedback = ask.feedback + (" None of your other calls ran either." if response.calls else "")
        request = replace(request, messages=[*request.messages, *said, Message.harness(feedback)])
        profile = self._model.profile
        can_force = profile.constrained_decoding and not profile.native_tools and not must_call(request)
        if ask.tools == "required" and can_force:
            return replace(request, settings=replace(request.settings, tool_choice="required"))
        return request


async def _attempt(model: Model, request: Request, outlet: Outlet | None, tally: Tally) -> Response:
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


async def _earlier_answer(text: str, writer: Writer, outlet: Outlet | None) -> Response:
    """A doubt must not cost the answer, so a nudge that fails leaves the reply before it."""
    (outlet or writer).abandon()
    if outlet:
        await outlet.feed(TextDelta(text))
    return Response(message=Message.assistant(text))


def _checked(request: Request, response: Response, tally: Tally) -> Response:
    """The reply without the calls that the client could not run, which then count as broken."""
    if not response.calls:
        return response
    specs = {spec.name: spec for spec in request.tools}
    check = partial(validate, specs=specs)
    parts, faults = [], []
    for part in response.message.parts:
        try:
            refusal = refusal_of(part, specs, check) if isinstance(part, ToolCall) else None
        except Undecided:
            refusal = None
            tally.note("call_unchecked", "the tool's schema is invalid, or too costly to apply")
        if refusal:
            tally.note("invalid_call", refusal.content)
            faults.append(Intervention("malformed_call", refusal.content))
        else:
            parts.append(part)
    message = replace(response.message, parts=tuple(parts))
    reason = "stop" if response.finish_reason == "calls" and not message.calls else response.finish_reason
    interventions = (*response.interventions, *faults)
    return replace(response, message=message, finish_reason=reason, interventions=interventions)


def _last_resort(response: Response, verdict: GiveUp, tally: Tally) -> Response:
    """What is sound of the last reply, if that is anything. Nothing is made up."""
    tally.note("gave_up", verdict.detail)
    is_sound = verdict.fault not in ("broken_call", "empty") and response.text.strip()
    if is_sound or response.calls or response.finish_reason == "length":
        return response
    raise Refusal(
        502,
        "unusable_reply",
        f"The model gave no usable reply in {tally.attempts} attempts: {verdict.detail}. "
        "Reword the request, raise the gateway's --max-nudges, or use another model.",
    )
