"""A model wrapper that injects the faults seen in the field."""

from __future__ import annotations

import asyncio
import json
import random
from collections.abc import AsyncGenerator, Callable, Iterable
from dataclasses import replace
from enum import StrEnum

from surefoot.core.errors import ContextLengthError, ModelConnectionError, ProviderRateLimitError, require
from surefoot.core.events import TextDelta
from surefoot.core.messages import Message, Part, ToolCall, new_id
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Request, Response, complete
from surefoot.testing.scripted import events_of


class Fault(StrEnum):
    """The ways in which a `FaultyModel` can spoil a call."""

    ANNOUNCEMENT = "announcement"
    EMPTY_REPLY = "empty_reply"
    REPEATED_CALL = "repeated_call"
    JSON_CALL_IN_TEXT = "json_call_in_text"
    XML_CALL_IN_TEXT = "xml_call_in_text"
    THINK_BLOCK = "think_block"
    ORPHAN_THINK = "orphan_think"
    BROKEN_ARGUMENTS = "broken_arguments"
    TRAILING_COMMA = "trailing_comma"
    UNKNOWN_TOOL = "unknown_tool"
    CUT_OFF_CALL = "cut_off_call"
    RATE_LIMIT = "rate_limit"
    CONTEXT_LENGTH = "context_length"
    CLOSED_STREAM = "closed_stream"
    STALL = "stall"


class FaultyModel(ModelWrapper):
    """Spoils about `rate` of a model's calls with one of `faults`, the same way for the same `seed`.

    `injected` lists what was done. A fault that does not fit the reply is skipped. STALL (which hangs until
    a timeout) and CONTEXT_LENGTH (which only a long request can get over) are used only when asked for.
    """

    def __init__(
        self,
        model: Model | str,
        *,
        seed: int = 0,
        rate: float = 0.3,
        faults: Iterable[Fault | str] | None = None,
    ) -> None:
        super().__init__(model)
        chosen = (
            [f for f in Fault if f not in (Fault.STALL, Fault.CONTEXT_LENGTH)]
            if faults is None
            else [*faults]
        )
        require(0 <= rate <= 1, "rate must be from 0 to 1.")
        require(chosen and set(chosen) <= set(Fault), f"faults must be some of: {', '.join(Fault)}.")
        self.injected: list[Fault] = []
        self._faults = [Fault(fault) for fault in chosen]
        self._rate = rate
        self._random = random.Random(seed)

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        fault = self._random.choice(self._faults) if self._random.random() < self._rate else None
        if fault in (Fault.RATE_LIMIT, Fault.CONTEXT_LENGTH, Fault.CLOSED_STREAM, Fault.STALL):
            self.injected.append(fault)
            if fault is Fault.RATE_LIMIT:
                raise ProviderRateLimitError("Injected rate limit.", status=429, retry_after=0.01)
            if fault is Fault.CONTEXT_LENGTH:
                raise ContextLengthError("Injected context overflow.", status=400)
            yield TextDelta("So far, ")
            if fault is Fault.STALL:
                await asyncio.Event().wait()
            raise ModelConnectionError("Injected end of stream.")

        spoiled = _instead_of_reply(fault, request)
        if spoiled is None:
            response = await complete(self.model, request)
            spoiled = _spoil(fault, response)
        if fault and spoiled:
            self.injected.append(fault)
        for event in events_of(spoiled or response, 8):
            yield event


def _instead_of_reply(fault: Fault | None, request: Request) -> Response | None:
    """Faults that the model has to be asked again after. It is not called, so a script keeps its place."""
    if fault is Fault.EMPTY_REPLY:
        return Response(message=Message.assistant())
    if not request.tools:
        return None
    name = request.tools[0].name
    earlier = [call for message in request.messages[-3:] for call in message.calls]
    parts: dict[Fault | None, Part | str | None] = {
        Fault.ANNOUNCEMENT: "I'll check that now.",
        Fault.UNKNOWN_TOOL: ToolCall("no_such_tool"),
        Fault.BROKEN_ARGUMENTS: ToolCall(name, raw_arguments='{"value" "x" oops}', problem="malformed"),
        Fault.CUT_OFF_CALL: ToolCall(name, raw_arguments='{"value": "x', problem="cut_off"),
        Fault.REPEATED_CALL: replace(earlier[-1], id=new_id("call")) if earlier else None,
    }
    if (part := parts.get(fault)) is None:
        return None
    reason = "length" if fault is Fault.CUT_OFF_CALL else "stop"
    return Response(message=Message.assistant(part), finish_reason=reason)  # type: ignore[arg-type]


def _as_json(call: ToolCall) -> str:
    return f"<tool_call>\n{json.dumps({'name': call.name, 'arguments': call.arguments})}\n</tool_call>"


def _as_xml(call: ToolCall) -> str:
    values = {
        key: value if isinstance(value, str) else json.dumps(value) for key, value in call.arguments.items()
    }
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<function={call.name}>\n{parameters}</function>"


def _with_comma(call: ToolCall) -> ToolCall:
    raw = json.dumps(call.arguments)[:-1] + ",}"
    return replace(call, arguments={}, raw_arguments=raw, problem="malformed") if call.arguments else call


_CALL_FAULTS: dict[Fault | None, Callable[[ToolCall], str | Part]] = {
    Fault.JSON_CALL_IN_TEXT: _as_json,
    Fault.XML_CALL_IN_TEXT: _as_xml,
    Fault.TRAILING_COMMA: _with_comma,
}
_PREFIXES: dict[Fault | None, str] = {
    Fault.THINK_BLOCK: "<think>\nOne thing at a time.\n</think>\n\n",
    Fault.ORPHAN_THINK: "One thing at a time.\n</think>\n\n",
}


def _spoil(fault: Fault | None, response: Response) -> Response | None:
    """The same reply, badly put."""
    parts: list[str | Part]
    if fault in _PREFIXES:
        parts = [_PREFIXES[fault], *response.message.parts]
    elif fault in _CALL_FAULTS and response.calls:
        parts = [_CALL_FAULTS[fault](p) if isinstance(p, ToolCall) else p for p in response.message.parts]
    else:
        return None
    return replace(response, message=Message.assistant(*parts))
