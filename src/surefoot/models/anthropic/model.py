"""Anthropic's Messages API: the model, and its replies."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from surefoot.core.events import CallDelta, ReasoningDelta, TextDelta
from surefoot.core.messages import Message, Opaque, Part, Reasoning, Text
from surefoot.core.model import FinishReason, ModelEvent, Profile, ProfileOption, Request, Response, Usage
from surefoot.models.anthropic.encode import MESSAGES, encode_request, generation_of
from surefoot.models.failures import provider_error
from surefoot.models.framing import DONE
from surefoot.models.http_model import HTTPModel, Outgoing, profile_for
from surefoot.models.keys import ApiKey, key_from_environment
from surefoot.models.remedies import Remedy
from surefoot.models.transport import host_of
from surefoot.models.wire import Decoder, argument_text, read_call

ANTHROPIC_URL = "https://api.anthropic.com"
MAX_CONTINUATIONS = 5

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_EARLY_ENDS: dict[str, FinishReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "schema_enforcement_failed": "length",
    "refusal": "filtered",
}
_STREAMED_FIELDS = ("text", "thinking", "signature", "partial_json")


class Anthropic(HTTPModel):
    """`base_url` has no version, as in https://api.anthropic.com. With one, the key is optional."""

    _path = "/v1/messages"
    _api = "messages"
    _remedies: Sequence[Remedy] = MESSAGES

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        streaming: bool = True,
        headers: Mapping[str, str] | None = None,
        proxy: str | None = None,
        profile: ProfileOption = None,
    ) -> None:
        base_url = base_url or os.environ.get("ANTHROPIC_BASE_URL") or ANTHROPIC_URL
        self._is_token = False
        if api_key is None:
            token = key_from_environment("ANTHROPIC_AUTH_TOKEN", required=False)
            is_required = not token and host_of(base_url) == host_of(ANTHROPIC_URL)
            key = key_from_environment("ANTHROPIC_API_KEY", required=is_required)
            api_key, self._is_token = key or token, not key
        self._generation = generation_of(name)
        default = Profile(
            provider="anthropic",
            constrained_decoding=self._generation.schemas,
            hosted_search=name.startswith("claude-"),
        )
        super().__init__(
            profile=profile_for(name, default, profile),
            base_url=base_url,
            api_key=api_key,
            streaming=streaming,
            headers=headers,
            proxy=proxy,
        )

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        """The server pauses a long run of searches. Sending the reply back lets it go on."""
        so_far: Response | None = None
        for _ in range(1 + MAX_CONTINUATIONS):
            decoder = self._decoder()
            sent = replace(request, messages=[*request.messages, so_far.message]) if so_far else request
            async with aclosing(self._call(sent, decoder)) as events:
                async for event in events:
                    if isinstance(event, Response):
                        so_far = _continued(so_far, event) if so_far else event
                    else:
                        yield event
            # A client of this same API goes on by itself.
            if not decoder.is_paused or (request.relay and request.relay.speaks(self._api)):
                break
        assert so_far is not None
        if decoder.is_paused:
            so_far = replace(so_far, finish_reason="length")
        if so_far.finish_reason in ("length", "filtered"):
            so_far = replace(so_far, message=_without_open_searches(so_far.message))
        yield so_far

    def _auth_headers(self, key: str) -> dict[str, str]:
        credential = {"x-api-key": key} if key and not self._is_token else super()._auth_headers(key)
        return credential | {"anthropic-version": "2023-06-01"}

    async def _outgoing(self, url: str, headers: dict[str, str], body: bytes) -> Outgoing:
        """The beta goes exactly when its field does, as a proxy may refuse either."""
        betas = headers.get("anthropic-beta", "")
        if b'"block_binding":{' in body and "thinking-binding-controls" not in betas:
            headers = headers | {"anthropic-beta": f"{betas},{_BINDING_BETA}".lstrip(",")}
        return url, headers, body

    def _encode(self, request: Request) -> bytes:
        return encode_request(
            request,
            model=self.profile.name,
            origin=self._origin,
            streaming=self.streaming,
            generation=replace(self._generation, schemas=self.profile.constrained_decoding),
        )

    def _decoder(self) -> MessagesDecoder:
        return MessagesDecoder(self._origin)


def _continued(first: Response, rest: Response) -> Response:
    message = replace(rest.message, parts=first.message.parts + rest.message.parts)
    usage = first.usage + rest.usage if first.usage and rest.usage else first.usage or rest.usage
    return replace(rest, message=message, usage=usage)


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
            return [CallDelta(start["name"], "", start.get("id") or "")]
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
                    events.append(CallDelta(block.start["name"], piece, block.start.get("id") or ""))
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


def _without_open_searches(message: Message) -> Message:
    """A server tool's call that never got its result would be refused in every later request."""
    blocks = [part.data for part in message.parts if isinstance(part, Opaque)]
    answered = {block.get("tool_use_id") for block in blocks}
    unanswered = [b for b in blocks if b["type"] == "server_tool_use" and b.get("id") not in answered]
    kept = tuple(part for part in message.parts if not (isinstance(part, Opaque) and part.data in unanswered))
    return replace(message, parts=kept)
