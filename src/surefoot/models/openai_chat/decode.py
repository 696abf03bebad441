"""Replies from Chat Completions, whole or streamed, with the quirks of its imitators."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from surefoot.core.errors import ModelConnectionError, ServerError
from surefoot.core.events import CallDelta, ReasoningDelta, TextDelta
from surefoot.core.messages import Message, Part, Reasoning, Text
from surefoot.core.model import FinishReason, ModelEvent, Response, Usage
from surefoot.models.failures import provider_error
from surefoot.models.framing import DONE
from surefoot.models.wire import read_call

_EARLY_ENDS: dict[str, FinishReason] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "filtered",
}


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    provider_data: dict[str, Any] | None = None


class ChatDecoder:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field: str | None = None
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}
        self._early_end: FinishReason | None = None
        self._has_ended = False
        self._usage: Usage | None = None
        self._model = ""

    def feed(self, value: Any) -> list[ModelEvent]:
        if value is DONE:
            self._has_ended = True
            return []
        if value.get("error"):
            raise provider_error(value)
        self._model = value.get("model") or self._model
        if usage := value.get("usage"):
            self._usage = _usage(usage)
        events: list[ModelEvent] = []
        for choice in value.get("choices") or ():
            if not choice.get("index"):
                self._choice(choice, events)
        return events

    def _choice(self, choice: dict[str, Any], events: list[ModelEvent]) -> None:
        if choice.get("error"):
            raise provider_error(choice)
        # Perplexity puts an empty delta beside a whole message, and the text so far beside real deltas.
        is_whole = bool(choice.get("message")) and (
            choice.get("delta") is None
            or (bool(choice.get("finish_reason")) and not (self._text or self._reasoning or self._calls))
        )
        delta = choice["message"] if is_whole else choice.get("delta") or {}
        for name in ("reasoning_content", "reasoning"):
            if (thought := delta.get(name)) and isinstance(thought, str):
                self._reasoning_field = name
                self._think(thought, events)
                break
        self._content(delta.get("content") or delta.get("refusal"), events)
        for call in delta.get("tool_calls") or ():
            events.append(self._call(call, is_whole=is_whole))
        reason = choice.get("finish_reason")
        if reason == "error":
            raise ServerError("The server ended the reply with an error. Try again later.")
        if reason or is_whole:
            self._has_ended = True
            self._early_end = _EARLY_ENDS.get(reason or "", self._early_end)

    def _content(self, content: Any, events: list[ModelEvent]) -> None:
        if isinstance(content, list):
            for block in content:
                if block.get("type") == "thinking":
                    thought = block["thinking"]
                    self._think(thought if isinstance(thought, str) else _texts(thought), events)
                else:
                    self._content(block.get("text"), events)
        elif content:
            self._text.append(content)
            events.append(TextDelta(content))

    def _think(self, text: str, events: list[ModelEvent]) -> None:
        self._reasoning.append(text)
        events.append(ReasoningDelta(text))

    def _call(self, delta: dict[str, Any], *, is_whole: bool) -> CallDelta:
        function, call_id, index = delta.get("function") or {}, delta.get("id") or "", delta.get("index")
        name, arguments = function.get("name") or "", function.get("arguments")
        arguments = (
            arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)
        )
        call = self._by_index.get(index) or (self._calls[-1] if index is None and self._calls else None)
        if call is None or is_whole or _begins_another(call, call_id, name, arguments):
            call = self._by_index[index] = _Call()
            self._calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        call.arguments.append(arguments)
        if delta.get("extra_content"):
            call.provider_data = {"extra_content": delta["extra_content"]}
        return CallDelta(call.name, arguments)

    def finish(self) -> Response:
        if not self._has_ended:
            raise ModelConnectionError("The stream closed before the reply was complete. Try again.")
        parts: list[Part] = []
        if reasoning := "".join(self._reasoning):
            replay = {"field": self._reasoning_field} if self._reasoning_field else None
            parts.append(Reasoning(reasoning, provider_data=replay))
        if self._text:
            parts.append(Text("".join(self._text)))
        for call in self._calls:
            # Some servers close the JSON of a call that was cut off, so valid JSON proves nothing.
            cut_off = self._early_end is not None and call is self._calls[-1]
            raw = "".join(call.arguments)
            parts.append(
                read_call(call.name, raw, call_id=call.id, cut_off=cut_off, provider_data=call.provider_data)
            )
        return Response(
            message=Message("assistant", tuple(parts), origin=self._origin),
            finish_reason=self._early_end or ("calls" if self._calls else "stop"),
            usage=self._usage,
            model=self._model,
        )


def _begins_another(call: _Call, call_id: str, name: str, arguments: str) -> bool:
    """Indexes may be missing or always 0. A new id begins a call, and without ids a fresh start does."""
    if call_id and call.id:
        return call_id != call.id and bool(name)
    if not (name and call.name):
        return False
    return name != call.name or (
        arguments[:1] in "{" and not read_call(name, "".join(call.arguments) or "?").problem
    )


def _texts(blocks: list[dict[str, Any]]) -> str:
    return "".join(block.get("text", "") for block in blocks)


def _usage(usage: dict[str, Any]) -> Usage:
    return Usage(
        input_tokens=usage.get("prompt_tokens") or 0,
        output_tokens=usage.get("completion_tokens") or 0,
        cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        reasoning_tokens=(usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
    )
