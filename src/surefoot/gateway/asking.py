"""Asks the model until its reply will do, within a bound."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Protocol

from surefoot.control import IntentClassifier
from surefoot.control.extension import MAX_REDOS
from surefoot.control.judge import Objection, judge
from surefoot.control.repair import Repair
from surefoot.core.errors import ModelError
from surefoot.core.events import Intervention
from surefoot.core.messages import Message, ToolCall
from surefoot.core.model import Model, ModelEvent, Request, Response, Usage
from surefoot.gateway.arguments import Undecided, fault_of
from surefoot.gateway.failures import Refusal
from surefoot.gateway.writer import Writer
from surefoot.models.schemas import may_call
from surefoot.policies.base import no_response

_NO_CALL = Objection("announcement", "the reply made no call", "A tool call is required. Call the tool now.")
_CALL_ANOTHER = "You made that call before, and its result is above. Make a different tool call."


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
    def __init__(self, model: Model, *, max_nudges: int) -> None:
        self._model, self._repaired = model, Repair(model, hold=True)
        self._max_nudges = max_nudges
        self.classifier = IntentClassifier(cache=False)  # A cache would keep the clients' text.

    async def ask(self, asked: Request, writer: Writer, outlet: Outlet | None, tally: Tally) -> Response:
        request, nudges, redos = asked, 0, 0
        while True:
            try:
                response = await self._attempt(request, outlet, tally)
            except ModelError as error:
                if not error.interrupted or redos == MAX_REDOS or (outlet and outlet.has_sent_text):
                    raise
                redos += 1
                tally.note("redo", str(error))
            else:
                writer.count(response)
                response = _checked(asked, response, tally.note)
                if (objection := self._objection(asked, response)) is None or writer.has_foreign_output:
                    return response
                if nudges == self._max_nudges:
                    return _last_resort(response, objection, tally)
                nudges += 1
                tally.note("nudge", objection.detail)
                request = self._again(request, response, objection)
            (outlet or writer).abandon()

    async def _attempt(self, request: Request, outlet: Outlet | None, tally: Tally) -> Response:
        tally.attempts += 1
        start, response = len(tally.interventions), None
        async with aclosing(self._repaired.stream(request)) as events:
            async for event in events:
                if isinstance(event, Response):
                    response = event
                    tally.usage += event.usage or Usage()
                elif isinstance(event, Intervention):
                    tally.interventions.append(event)
                elif outlet:
                    await outlet.feed(event)
        if response is None:
            raise no_response(self._model)
        return replace(response, interventions=tuple(tally.interventions[start:]))

    def _objection(self, request: Request, response: Response) -> Objection | None:
        if response.finish_reason == "filtered":
            return None
        objection = judge(response, classifier=self.classifier if may_call(request) else None)
        if objection and objection.kind == "repeat" and must_call(request):  # An answer would not do.
            return replace(objection, feedback=_CALL_ANOTHER)
        return objection or (_NO_CALL if must_call(request) and not response.calls else None)

    def _again(self, request: Request, response: Response, objection: Objection) -> Request:
        said = [Message.assistant(response.text)] if response.text.strip() else []
        feedback = objection.feedback + (" None of your other calls ran either." if response.calls else "")
        request = replace(request, messages=[*request.messages, *said, Message.harness(feedback)])
        profile = self._model.profile
        can_force = profile.constrained_decoding and not profile.native_tools and not must_call(request)
        if objection.kind == "broken_call" and can_force:
            return replace(request, settings=replace(request.settings, tool_choice="required"))
        return request


def _checked(request: Request, response: Response, note: Callable[[str, str], None]) -> Response:
    """The reply without the calls that the client could not run, which the judge then sees as broken."""
    if not response.calls:
        return response
    tools = {tool.name: tool for tool in request.tools}
    parts, faults = [], []
    for part in response.message.parts:
        try:
            fault = fault_of(part, tools) if isinstance(part, ToolCall) else None
        except Undecided:
            fault = None
            note("call_unchecked", "the tool's schema is invalid, or too costly to apply")
        if fault:
            note("invalid_call", fault)
            faults.append(Intervention("malformed_call", fault))
        else:
            parts.append(part)
    message = replace(response.message, parts=tuple(parts))
    reason = "stop" if response.finish_reason == "calls" and not message.calls else response.finish_reason
    interventions = (*response.interventions, *faults)
    return replace(response, message=message, finish_reason=reason, interventions=interventions)


def _last_resort(response: Response, objection: Objection, tally: Tally) -> Response:
    """What is sound of the last reply, if that is anything. Nothing is made up."""
    tally.note("gave_up", objection.detail)
    if objection.kind == "announcement" or response.calls or response.finish_reason == "length":
        return response
    raise Refusal(
        502,
        "unusable_reply",
        f"The model gave no usable reply in {tally.attempts} attempts: {objection.detail}. "
        "Reword the request, raise the gateway's --max-nudges, or use another model.",
    )
