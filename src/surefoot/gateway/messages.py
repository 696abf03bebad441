"""Anthropic Messages, as a server speaks it: reads a request, and writes or streams the reply."""

from __future__ import annotations

import re
from typing import Any

from surefoot.core.messages import Document, Image, Message, Part, Text, ToolCall, ToolResult, new_id
from surefoot.core.model import Request, Response, Settings, ToolSpec, Usage
from surefoot.gateway.failures import Refusal, invalid
from surefoot.gateway.protocol import (
    JSON,
    Inbound,
    Kind,
    Piece,
    Writer,
    blocks,
    is_sealed,
    needed,
    objects,
    optional,
    seal,
    strings,
    unseal,
    without,
)
from surefoot.models.wire import dumps, wire_id

# Signs thinking that no model signed. A provider would refuse such a block, so it is never sent on.
UNSIGNED = "surefoot.unsigned"
# Claude Code opens its prompt with this. It differs in each request, and only Anthropic's API takes it out.
_BILLING = re.compile(r"\Ax-anthropic-billing-header:(?: *[\w-]+=[^;\s]*;?)*\s*")

_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
_REASONS = {"stop": "end_turn", "calls": "tool_use", "length": "max_tokens", "filtered": "refusal"}
_ORDINARY_REASONS = (None, "end_turn", "stop_sequence", *_REASONS.values())
_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}
_TEXT: JSON = {"type": "text", "text": ""}
_THINKING: JSON = {"type": "thinking", "thinking": "", "signature": ""}


class MessagesInbound(Inbound):
    api = "messages"
    relayed_headers = ("anthropic-beta",)
    schema_field = "output_config"

    def __init__(self, body: JSON) -> None:
        super().__init__(body)
        self.foreign += [name for name in ("mcp_servers", "container") if body.get(name)]
        for raw, where in objects(body, "messages"):
            role = needed(raw, "role", str, where)
            if role not in ("user", "assistant", "system"):
                raise invalid(f"{where}role must be user or assistant.")
            (self._assistant if role == "assistant" else self._user)(raw, where)
        system = [block["text"] for block in _without_billing(body)]
        wanted = optional(optional(body, "output_config", dict) or {}, "format", dict, "output_config.") or {}
        self._accept(
            Request(
                messages=self._messages,
                tools=self._tools(),
                instructions="\n\n".join(system),
                settings=self._settings(),
                output_schema=optional(wanted, "schema", dict, "output_config.format."),
            )
        )

    def for_model(self, body: JSON) -> JSON:
        if "claude" in str(body.get("model")).lower():
            return body
        # The chat templates of other models often refuse a system message after the start.
        messages = [
            {"role": "user", "content": raw["content"]} if raw["role"] == "system" else raw
            for raw in body["messages"]
            if raw["role"] != "system" or raw.get("content")
        ]
        body = body | {"messages": messages}
        if any(_BILLING.match(block["text"]) for block, _ in blocks(body, "system")):
            body["system"] = _without_billing(body)
        return body

    def _assistant(self, raw: JSON, place: str) -> None:
        parts: list[Part] = []
        sealed, kept = None, []
        for block, where in blocks(raw, "content", place):
            if is_sealed(block.get("data")):
                sealed = block["data"]
            elif block.get("signature") != UNSIGNED:
                kept.append(block)
            if block.get("type") == "tool_use":
                name, arguments = needed(block, "name", str, where), needed(block, "input", dict, where)
                parts.append(ToolCall(name, arguments, id=needed(block, "id", str, where)))
            elif block.get("type") not in ("thinking", "redacted_thinking"):
                parts += self._part(block, where)
        if isinstance(raw.get("content"), list):
            raw = raw | {"content": kept}
        message = Message("assistant", tuple(parts))
        self.history.append(raw)
        self._keep(unseal(message, sealed) if sealed else message, raw)

    def _user(self, raw: JSON, place: str) -> None:
        self.history.append(raw)
        names, results, parts = self._call_names(), [], []
        for block, where in blocks(raw, "content", place):
            if block.get("type") != "tool_result":
                parts += self._part(block, where)
                continue
            call_id = needed(block, "tool_use_id", str, where)
            inner = [part for item, at in blocks(block, "content", where) for part in self._part(item, at)]
            parts += [part for part in inner if not isinstance(part, Text)]  # A result holds only text.
            result = ToolResult(
                call_id=call_id,
                name=names.get(call_id, "tool"),
                content="\n".join(part.text for part in inner if isinstance(part, Text)),
                error="ToolError" if block.get("is_error") else None,
            )
            results.append(result)
        message = Message(raw["role"], _spaced(parts))
        if results:
            self._messages += [Message("tool", tuple(results)), *([message] if parts else [])]
        else:
            self._keep(message, raw)

    def _part(self, block: JSON, where: str) -> list[Part]:
        if block.get("type") == "text":
            return [Text(needed(block, "text", str, where))]
        if block.get("type") in ("image", "document"):
            kind = Image if block["type"] == "image" else Document
            source, inside = needed(block, "source", dict, where), f"{where}source."
            title = optional(block, "title", str, where)
            named: dict[str, Any] = {"name": title} if title and kind is Document else {}
            if source.get("type") == "url":
                return [kind(url=needed(source, "url", str, inside), **named)]
            if source.get("type") == "text":
                return [Text(needed(source, "data", str, inside))]
            if source.get("type") == "base64":
                named["media_type"] = needed(source, "media_type", str, inside)
                return self._media(kind, needed(source, "data", str, inside), where, **named)
        self.foreign.append(where.rstrip("."))
        return []

    def _tools(self) -> list[ToolSpec]:
        tools = []
        for tool, where in objects(self.body, "tools"):
            if tool.get("type") in (None, "custom"):
                name, schema = needed(tool, "name", str, where), needed(tool, "input_schema", dict, where)
                tools.append(ToolSpec(name, optional(tool, "description", str, where) or "", schema))
            else:  # One of Anthropic's own, whose schema only the model knows.
                self.foreign.append(where.rstrip("."))
                if own := optional(tool, "name", str, where):
                    tools.append(ToolSpec(own))
        return tools

    def _settings(self) -> Settings:
        body = self.body
        choice = optional(body, "tool_choice", dict) or {}
        mode = optional(choice, "type", str, "tool_choice.")
        if mode not in (None, "auto", "none", "any", "tool"):
            raise invalid("tool_choice.type must be auto, none, any or tool.")
        if mode == "tool":
            mode = needed(choice, "name", str, "tool_choice.")
        return Settings(
            temperature=optional(body, "temperature", float),
            top_p=optional(body, "top_p", float),
            max_tokens=optional(body, "max_tokens", int),
            stop=strings(body, "stop_sequences"),
            tool_choice="required" if choice.get("type") == "any" else mode,
            parallel_tool_calls=False if choice.get("disable_parallel_tool_use") else None,
        )


def _without_billing(body: JSON) -> list[JSON]:
    """The blocks of the system prompt."""
    return [
        block | {"text": text}
        for block, where in blocks(body, "system")
        if (text := _BILLING.sub("", needed(block, "text", str, where)))
    ]


def _spaced(parts: list[Part]) -> tuple[Part, ...]:
    """Blocks of text are separate paragraphs, while neighbouring parts are joined as they are."""
    return tuple(
        Text(f"\n\n{part.text}")
        if index and isinstance(part, Text) and isinstance(parts[index - 1], Text)
        else part
        for index, part in enumerate(parts)
    )


class MessagesWriter(Writer):
    def __init__(self, inbound: Inbound, model: str) -> None:
        super().__init__(inbound, model)
        self._has_started = False
        self._index = -1
        self._open: JSON | None = None  # The start of the block that the client has open.
        self._text_start = _TEXT  # A text block opens only once there is something to put in it.

    def begin(self, *, is_relayed: bool) -> None:
        super().begin(is_relayed=is_relayed)
        self._start: JSON = {}
        self._ending: JSON = {"delta": {}}
        self._blocks: dict[object, JSON] = {}

    def _observe(self, value: JSON) -> None:
        kind = value.get("type")
        if kind == "message_start":
            self._start = value["message"]
            self._usage = self._start.get("usage") or {}
        elif kind == "message_delta":
            self._ending = value
            self._usage = self._usage | {name: n for name, n in (value.get("usage") or {}).items() if n}
        elif kind in ("message", None) and "content" in value:
            self._whole, self._usage = value, value.get("usage") or {}
            self._blocks = dict(enumerate(value["content"] or ()))
            self._ending = {"delta": {name: value.get(name) for name in ("stop_reason", "stop_sequence")}}
        elif kind not in ("message_stop", "ping"):
            self._queue(value)
        self.has_foreign_output = self._ending["delta"].get("stop_reason") not in _ORDINARY_REASONS

    def _queue(self, event: JSON) -> None:
        if event.get("type") == "content_block_start":
            self._blocks[event["index"]] = event["content_block"]
        if self._blocks.get(event.get("index"), {}).get("type") != "tool_use":
            delta = event.get("delta") or {}
            thought, text = delta.get("thinking") or "", delta.get("text") or ""
            self._pending.append(Piece(event, "reasoning" if thought else "text", thought or text))

    def _replay(self, piece: Piece) -> None:
        event, kind = piece.event, piece.event.get("type")
        block = self._blocks.get(event.get("index"))
        if block is None:
            self._event(event)
        elif kind == "content_block_start":
            self._close()
            if block["type"] == "text":
                self._text_start = block | _TEXT
            else:
                self._begin_block(block)
        elif kind == "content_block_stop":
            if self._open is block or block["type"] == "text":
                self._close(is_complete=self._open is block)
        elif block["type"] != "text":
            if self._open is block:
                self._event(event | {"index": self._index})
        elif piece.text or "text" not in event["delta"]:
            self._enter("text")
            delta = event["delta"] | ({"text": piece.text} if piece.text else {})
            self._event(event | {"index": self._index, "delta": delta})

    def _write(self, kind: Kind, text: str) -> None:
        name = "text" if kind == "text" else "thinking"
        self._enter(name)
        self._delta({"type": f"{name}_delta", name: text})

    def _enter(self, name: str) -> None:
        if self._open is None or self._open["type"] != name:
            self._begin_block(self._text_start if name == "text" else _THINKING)

    def _begin_block(self, block: JSON) -> None:
        self._close()
        self._open, self._index = block, self._index + 1
        self._event({"type": "content_block_start", "index": self._index, "content_block": block})

    def _delta(self, delta: JSON) -> None:
        self._event({"type": "content_block_delta", "index": self._index, "delta": delta})

    def _close(self, *, is_complete: bool = False) -> None:
        if self._open is None:
            return
        if self._open["type"] == "thinking" and not is_complete:
            self._delta({"type": "signature_delta", "signature": UNSIGNED})
        self._event({"type": "content_block_stop", "index": self._index})
        self._open = None

    def _event(self, event: JSON) -> None:
        if not self._has_started:
            self._has_started = True
            empty: JSON = {"content": [], "stop_reason": None, "stop_sequence": None}
            usage = self._start.get("usage") or self._total or self._usage_of(Usage())
            self._event(
                {"type": "message_start", "message": self._head(self._start) | empty | {"usage": usage}}
            )
        name = "".join(str(event.get("type")).split())
        self._out.append(b"event: %s\ndata: %s\n\n" % (name.encode(errors="replace"), dumps(event)))

    def _head(self, raw: JSON) -> JSON:
        return {"id": new_id("msg")} | raw | {"type": "message", "role": "assistant", "model": self._model}

    def abandon(self) -> None:
        while self._open and self._open["type"] != "text" and self._pending and not self._pending[0].text:
            self._replay(self._pending.popleft())  # The signature of the thinking that went out.
        self._close()
        super().abandon()

    def finish(self, response: Response) -> None:
        for piece in self._pending:
            self._replay(Piece(piece.event) if piece.kind == "text" else piece)
        for block in self._sealed(response):
            self._begin_block(block)
        for call in self._calls(response):
            self._begin_block(call | {"input": {}})
            self._delta({"type": "input_json_delta", "partial_json": dumps(call["input"]).decode()})
        self._close()
        delta = self._ending["delta"] | self._stop(response)
        self._event(self._ending | {"type": "message_delta", "delta": delta, "usage": self._total})
        self._event({"type": "message_stop"})

    def whole(self, response: Response) -> JSON:
        raw = [block for block in self._whole.get("content") or () if block["type"] != "tool_use"]
        known = "".join(block.get("thinking") or "" for block in raw)
        content: list[JSON] = []
        if thought := response.message.reasoning.removeprefix(known):
            content.append({"type": "thinking", "thinking": thought, "signature": UNSIGNED})
        if "".join(block["text"] for block in raw if block["type"] == "text") == response.text:
            content += raw
        else:
            content += [block for block in raw if block["type"] != "text"]
            content += [{"type": "text", "text": response.text}] if response.text else []
        content += [*self._sealed(response), *self._calls(response)]
        return self._head(self._whole) | {"content": content, "usage": self._total} | self._stop(response)

    def _sealed(self, response: Response) -> list[JSON]:
        data = None if self._is_relayed else seal(response.message)
        return [{"type": "redacted_thinking", "data": data}] if data else []

    def _calls(self, response: Response) -> list[JSON]:
        raw = {block.get("id"): without(block, "input") for block in self._blocks.values()}
        return [raw.get(call.id, {}) | _call(call) for call in response.calls]

    def _stop(self, response: Response) -> JSON:
        given = self._ending["delta"]
        if response.calls or given.get("stop_reason") in (None, "tool_use"):
            reason = "tool_use" if response.calls else _REASONS[response.finish_reason]
            return {"stop_reason": reason, "stop_sequence": None}
        return {"stop_reason": given["stop_reason"], "stop_sequence": given.get("stop_sequence")}

    def _usage_of(self, usage: Usage) -> JSON:
        return {
            "input_tokens": max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens),
            "output_tokens": usage.output_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
        }

    @staticmethod
    def error(refusal: Refusal) -> JSON:
        kind = _TYPES.get(refusal.status, "invalid_request_error" if refusal.status < 500 else "api_error")
        # Claude Code compacts its conversation only on these words.
        opening = "prompt is too long: " if refusal.code == "context_length_exceeded" else ""
        return {"type": "error", "error": {"type": kind, "message": f"{opening}{refusal}"}}

    def fail(self, refusal: Refusal) -> None:
        self._event(self.error(refusal))


def _call(call: ToolCall) -> JSON:
    return {"type": "tool_use", "id": wire_id(call.id, _ID), "name": call.name, "input": call.arguments}
