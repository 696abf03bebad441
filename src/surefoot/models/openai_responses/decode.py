"""Replies from the Responses API. Deltas show progress; the reply is read from the finished items."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from surefoot.core.events import CallDelta, ReasoningDelta, TextDelta
from surefoot.core.messages import Opaque, Part, Reasoning, Text
from surefoot.core.model import ModelEvent, Usage
from surefoot.models.failures import provider_error
from surefoot.models.framing import DONE
from surefoot.models.wire import Decoder, argument_text, read_call

_TEXT = ("response.output_text.delta", "response.refusal.delta")
_REASONING = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class ResponsesDecoder(Decoder):
    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._items: list[dict[str, Any]] = []
        self._names: dict[object, str] = {}
        self._streamed: list[str] = []
        self._whole: list[Part] = []

    def feed(self, value: Any) -> list[ModelEvent]:
        if value is DONE:
            return []
        kind = value.get("type")
        if kind in _TEXT:
            self._streamed.append(value["delta"])
            return [TextDelta(value["delta"])]
        if kind in _REASONING:
            return [ReasoningDelta(value["delta"])]
        if kind == "response.function_call_arguments.delta":
            return [CallDelta(self._names.get(value.get("output_index"), ""), value["delta"])]
        if kind == "response.output_item.added":
            self._names[value.get("output_index")] = value["item"].get("name") or ""
        elif kind == "response.output_item.done":
            self._items.append(value["item"])
        elif kind == "error" or value.get("error"):
            raise provider_error(value)
        elif kind in _ENDS:
            return self._end(value["response"])
        elif kind is None and "output" in value:
            return self._end(value)
        return []

    def _end(self, response: dict[str, Any]) -> list[ModelEvent]:
        status = response.get("status")
        if response.get("error") or status in ("failed", "cancelled", "queued", "in_progress"):
            raise provider_error({"error": response.get("error") or f"the response is {status}"})
        if status == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason")
            self._early_end = "filtered" if reason == "content_filter" else "length"
        self._model = response.get("model") or ""
        if usage := response.get("usage"):
            self._usage = _usage(usage)
        self._whole = [part for item in response.get("output") or self._items for part in self._read(item)]
        self.has_ended = self.is_closed = True
        texts = [part.text for part in self._whole if isinstance(part, Text)]
        if self._streamed and not texts:
            self._whole.insert(0, Text("".join(self._streamed)))
        return [] if self._streamed else [TextDelta(text) for text in texts]

    def _read(self, item: dict[str, Any]) -> Iterator[Part]:
        kind = item["type"]
        if kind == "message":
            blocks = item.get("content") or ()
            if any(block.get("refusal") for block in blocks):
                self._early_end = "filtered"
            if item.get("id"):
                # The text that follows goes back under this id and phase.
                heading = {name: item[name] for name in ("type", "id", "phase") if item.get(name)}
                yield Opaque(heading | {"role": "assistant", "status": "completed"})
            if text := "".join(block.get("text") or block.get("refusal") or "" for block in blocks):
                yield Text(text)
        elif kind == "function_call":
            call = read_call(
                item["name"],
                argument_text(item.get("arguments")),
                call_id=item.get("call_id") or "",
                provider_data={"item_id": item["id"]} if item.get("id") else None,
            )
            yield (
                replace(call, arguments={}, problem="cut_off") if item.get("status") == "incomplete" else call
            )
        elif kind == "reasoning":
            blocks = item.get("content") or item.get("summary") or ()
            # An id alone points into the provider's store, where nothing was kept.
            is_replayable = item.get("encrypted_content") or item.get("content")
            replay = {name: value for name, value in item.items() if value and name != "status"}
            yield Reasoning(
                "\n\n".join(block.get("text") or "" for block in blocks),
                provider_data={"item": {"summary": []} | replay} if is_replayable else None,
            )
        else:
            yield Opaque(item)

    def _parts(self) -> list[Part]:
        return list(self._whole)


def _usage(usage: dict[str, Any]) -> Usage:
    inputs, outputs = usage.get("input_tokens_details") or {}, usage.get("output_tokens_details") or {}
    return Usage(
        input_tokens=int(usage.get("input_tokens") or 0),
        output_tokens=int(usage.get("output_tokens") or 0),
        cached_tokens=int(inputs.get("cached_tokens") or 0),
        cache_write_tokens=int(inputs.get("cache_write_tokens") or 0),
        reasoning_tokens=int(outputs.get("reasoning_tokens") or 0),
    )
