"""Replies from the Messages API, whole or streamed."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from surefoot.core.events import CallDelta, ReasoningDelta, TextDelta
from surefoot.core.messages import Message, Opaque, Part, Reasoning, Text
from surefoot.core.model import FinishReason, ModelEvent, Usage
from surefoot.models.failures import provider_error
from surefoot.models.framing import DONE
from surefoot.models.wire import Decoder, argument_text, read_call

_EARLY_ENDS: dict[str, FinishReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "schema_enforcement_failed": "length",
    "refusal": "filtered",
}
_STREAMED_FIELDS = ("text", "thinking", "signature", "partial_json")


@dataclass(slots=True)
class _Block:
    start: dict[str, Any]
    pieces: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def whole(self, name: str) -> str:
        return "".join(self.pieces[name])


class MessagesDecoder(Decoder):
    is_paused = False

    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._blocks: dict[object, _Block] = {}
        self._counts: dict[str, Any] = {}

    def feed(self, value: Any) -> list[ModelEvent]:
        kind = "message_stop" if value is DONE else value.get("type")
        if kind == "content_block_delta":
            return self._add(self._blocks[value["index"]], value["delta"])
        if kind == "content_block_start":
            return self._open(value["index"], value["content_block"])
        if kind == "message_start":
            return self._message(value["message"])
        if kind == "message_delta":
            self._count(value.get("usage"))
            return self._stop(value["delta"])
        if kind == "message_stop":
            self.has_ended = self.is_closed = True
        elif kind == "error" or value.get("error"):
            raise provider_error(value)
        elif kind in ("message", None) and "content" in value:
            self.has_ended = True
            return self._message(value) + self._stop(value)
        return []

    def _message(self, message: dict[str, Any]) -> list[ModelEvent]:
        self._model = message.get("model") or ""
        self._count(message.get("usage"))
        blocks = enumerate(message.get("content") or ())
        return [event for index, block in blocks for event in self._open(index, block)]

    def _open(self, index: object, start: dict[str, Any]) -> list[ModelEvent]:
        block = self._blocks[index] = _Block(start)
        if start["type"] == "tool_use":
            return [CallDelta(start["name"], "")]
        return self._add(block, start) if start["type"] in ("text", "thinking") else []

    def _add(self, block: _Block, delta: dict[str, Any]) -> list[ModelEvent]:
        events: list[ModelEvent] = []
        for name in _STREAMED_FIELDS:
            if piece := delta.get(name):
                block.pieces[name].append(piece)
                if name == "text":
                    events.append(TextDelta(piece))
                elif name == "thinking":
                    events.append(ReasoningDelta(piece))
                elif block.start["type"] == "tool_use":
                    events.append(CallDelta(block.start["name"], piece))
        return events

    def _stop(self, ending: dict[str, Any]) -> list[ModelEvent]:
        if not (reason := ending.get("stop_reason")):
            return []
        self.has_ended, self.is_paused, self._early_end = (
            True,
            reason == "pause_turn",
            _EARLY_ENDS.get(reason),
        )
        explanation = (ending.get("stop_details") or {}).get("explanation")
        if reason == "refusal" and explanation and not self._blocks:
            return self._open("refusal", {"type": "text", "text": explanation})
        return []

    def _count(self, usage: dict[str, Any] | None) -> None:
        if not usage:
            return
        counts = self._counts = self._counts | {name: value for name, value in usage.items() if value}
        read, written = counts.get("cache_read_input_tokens", 0), counts.get("cache_creation_input_tokens", 0)
        self._usage = Usage(
            input_tokens=int(counts.get("input_tokens", 0) + read + written),
            output_tokens=int(counts.get("output_tokens", 0)),
            cached_tokens=int(read),
            cache_write_tokens=int(written),
            reasoning_tokens=int(counts.get("output_tokens_details", {}).get("thinking_tokens") or 0),
        )

    def _parts(self) -> list[Part]:
        return [part for block in self._blocks.values() if (part := _part(block)) != Text("")]


def _part(block: _Block) -> Part:
    start = block.start
    if start["type"] == "text":
        return Text(block.whole("text"))
    if start["type"] == "thinking":
        signature = block.whole("signature")
        return Reasoning(
            block.whole("thinking"), provider_data={"signature": signature} if signature else None
        )
    raw = block.whole("partial_json")
    if start["type"] == "tool_use":
        return read_call(
            start["name"], raw or argument_text(start.get("input")), call_id=start.get("id") or ""
        )
    return Opaque(start | {"input": read_call("", raw).arguments} if raw else start)


def without_open_searches(message: Message) -> Message:
    """A server tool's call that never got its result would be refused in every later request."""
    blocks = [part.data for part in message.parts if isinstance(part, Opaque)]
    answered = {block.get("tool_use_id") for block in blocks}
    unanswered = [b for b in blocks if b["type"] == "server_tool_use" and b.get("id") not in answered]
    kept = tuple(part for part in message.parts if not (isinstance(part, Opaque) and part.data in unanswered))
    return replace(message, parts=kept)
