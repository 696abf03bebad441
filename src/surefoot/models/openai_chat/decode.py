"""Replies from Chat Completions, whole or streamed, with the quirks of its imitators."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from surefoot.core.errors import ServerError
from surefoot.core.events import CallDelta, ReasoningDelta, TextDelta
from surefoot.core.messages import Opaque, Part, Reasoning, Text
from surefoot.core.model import FinishReason, ModelEvent, Usage
from surefoot.models.failures import provider_error
from surefoot.models.framing import DONE
from surefoot.models.wire import Decoder, argument_text, read_call

_EARLY_ENDS: dict[str, FinishReason] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "filtered",
    "sensitive": "filtered",
    "repetition": "repetition",
}
_FAILURES = ("error", "abort", "network_error", "insufficient_system_resource")


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    provider_data: dict[str, Any] | None = None


class ChatDecoder(Decoder):
    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field: str | None = None
        self._details: list[dict[str, Any]] = []
        self._replayed: dict[str, Any] = {}
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}

    def feed(self, value: Any) -> list[ModelEvent]:
        if value is DONE:
            self.has_ended = self.is_closed = True
            return []
        if value.get("error") or value.get("object") == "error":
            raise provider_error(value)
        self._model = value.get("model") or self._model
        if usage := value.get("usage") or (value.get("x_groq") or {}).get("usage"):
            self._usage = _usage(usage)
        events: list[ModelEvent] = []
        for choice in value.get("choices") or ():
            if not choice.get("index"):
                self._choice(choice, events)
        return events

    def _choice(self, choice: dict[str, Any], events: list[ModelEvent]) -> None:
        if choice.get("error"):
            raise provider_error(choice)
        reason, delta = choice.get("finish_reason"), choice.get("delta")
        # Perplexity puts an empty delta beside a whole message, and the text so far beside real deltas.
        is_whole = choice.get("message") is not None and (
            (delta is None or bool(reason)) and not (self._text or self._reasoning or self._calls)
        )
        delta = choice["message"] if is_whole else delta or {}
        if len(delta) > 1 or "content" not in delta:
            self._asides(delta, events)
        self._content(delta.get("content") or delta.get("refusal"), events)
        for call in delta.get("tool_calls") or ():
            events.append(self._call(call, is_whole=is_whole))
        if reason in _FAILURES:
            raise ServerError(f"The server ended the reply early ({reason}). Try again later.")
        if reason or is_whole:
            self.has_ended = True
            self._early_end = _EARLY_ENDS.get(reason or "", self._early_end)

    def _asides(self, delta: dict[str, Any], events: list[ModelEvent]) -> None:
        for name in ("reasoning_content", "reasoning"):
            if (thought := delta.get(name)) and isinstance(thought, str):
                self._reasoning_field = name
                self._think(thought, events)
                break
        self._details += delta.get("reasoning_details") or ()
        if delta.get("extra_content"):
            self._replayed["extra_content"] = delta["extra_content"]
        if delta.get("refusal"):
            self._early_end = "filtered"

    def _content(self, content: Any, events: list[ModelEvent]) -> None:
        if isinstance(content, str):
            if content:
                self._text.append(content)
                events.append(TextDelta(content))
            return
        for block in content or ():
            if block.get("type") == "thinking":
                thought = block["thinking"]
                self._think(thought if isinstance(thought, str) else _joined(thought, "text"), events)
            else:
                self._content(block.get("text"), events)

    def _think(self, text: str, events: list[ModelEvent]) -> None:
        self._reasoning.append(text)
        events.append(ReasoningDelta(text))

    def _call(self, delta: dict[str, Any], *, is_whole: bool) -> CallDelta:
        function, call_id, index = delta.get("function") or {}, delta.get("id") or "", delta.get("index")
        name, arguments = function.get("name") or "", argument_text(function.get("arguments"))
        call = self._by_index.get(index)
        if call is None and self._calls and (index is None or not (name or call_id)):
            call = self._calls[-1]
        if call is None or is_whole or _begins_another(call, call_id, name, arguments):
            call = self._by_index[index] = _Call()
            self._calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        call.arguments.append(arguments)
        if delta.get("extra_content"):
            call.provider_data = {"extra_content": delta["extra_content"]}
        return CallDelta(call.name, arguments)

    def _parts(self) -> list[Part]:
        parts: list[Part] = []
        if reasoning := "".join(self._reasoning):
            replay = {"field": self._reasoning_field} if self._reasoning_field else None
            parts.append(Reasoning(reasoning, provider_data=replay))
        if self._details:
            self._replayed["reasoning_details"] = _whole_details(self._details)
        if self._replayed:
            parts.append(Opaque({"chat_fields": self._replayed}))
        if self._text:
            parts.append(Text("".join(self._text)))
        for call in self._calls:
            raw = "".join(call.arguments)
            if call.name or raw:
                parts.append(read_call(call.name, raw, call_id=call.id, provider_data=call.provider_data))
        return parts


def _begins_another(call: _Call, call_id: str, name: str, arguments: str) -> bool:
    """Indexes may be missing or always 0. A new id begins a call, and without one a fresh start does."""
    if not (name and call.name):
        return False
    if name != call.name or (call_id and call.id and call_id != call.id):
        return True
    is_fresh = arguments.startswith("{") or not (arguments or call.id)
    return is_fresh and not read_call(name, "".join(call.arguments) or "?").problem


def _whole_details(pieces: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A signed block of reasoning is streamed in pieces, but is only valid whole."""
    details: list[dict[str, Any]] = []
    for (kind, _), group in groupby(pieces, lambda piece: (piece.get("type"), piece.get("index"))):
        run = list(group)
        if name := {"reasoning.text": "text", "reasoning.summary": "summary"}.get(kind or ""):
            known = {key: value for piece in run for key, value in piece.items() if value or value == 0}
            run = [known | {name: _joined(run, name)}]
        details += run
    return details


def _joined(blocks: list[dict[str, Any]], name: str) -> str:
    return "".join(block.get(name) or "" for block in blocks)


def _usage(usage: dict[str, Any]) -> Usage:
    read, written = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
    # Gemini and xAI count reasoning in the total only.
    unlisted = max(0, int(usage.get("total_tokens") or 0) - read - written)
    inputs, outputs = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    cached = inputs.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
    return Usage(
        input_tokens=read,
        output_tokens=written + unlisted,
        cached_tokens=int(cached or 0),
        cache_write_tokens=int(inputs.get("cache_write_tokens") or 0),
        reasoning_tokens=int(outputs.get("reasoning_tokens") or unlisted),
    )
