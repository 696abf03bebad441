"""Replies from Ollama's /api/chat: one object, or a line for each piece."""

from __future__ import annotations

from typing import Any

from surefoot.core.events import CallDelta, ReasoningDelta, TextDelta
from surefoot.core.messages import Part, Reasoning, Text, ToolCall
from surefoot.core.model import ModelEvent, Usage
from surefoot.models.failures import provider_error
from surefoot.models.wire import Decoder, argument_text, read_call


class OllamaDecoder(Decoder):
    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[ToolCall] = []

    def feed(self, value: Any) -> list[ModelEvent]:
        if value.get("error"):
            raise provider_error(value)
        events: list[ModelEvent] = []
        message = value.get("message") or {}
        if thought := message.get("thinking"):
            self._reasoning.append(thought)
            events.append(ReasoningDelta(thought))
        if text := message.get("content"):
            self._text.append(text)
            events.append(TextDelta(text))
        for call in message.get("tool_calls") or ():
            name, raw = call["function"]["name"], argument_text(call["function"].get("arguments"))
            self._calls.append(read_call(name, raw, call_id=call.get("id") or ""))
            events.append(CallDelta(name, raw))
        if value.get("done"):
            self.has_ended = self.is_closed = True
            self._early_end = "length" if value.get("done_reason") == "length" else None
            self._model = value.get("model") or ""
            if "eval_count" in value or "prompt_eval_count" in value:
                read, written = value.get("prompt_eval_count"), value.get("eval_count")
                self._usage = Usage(input_tokens=int(read or 0), output_tokens=int(written or 0))
        return events

    def _parts(self) -> list[Part]:
        reasoning, text = "".join(self._reasoning), "".join(self._text)
        return [*([Reasoning(reasoning)] if reasoning else []), *([Text(text)] if text else []), *self._calls]
