"""Writes a Chat Completions reply, whole or as a stream."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from typing import Any

from surefoot.core.messages import Reasoning, ToolCall, new_id
from surefoot.core.model import Response, Usage
from surefoot.gateway.failures import Refusal
from surefoot.gateway.inbound import JSON, Inbound
from surefoot.gateway.sealed import seal
from surefoot.gateway.writer import Kind, Piece, Writer, without
from surefoot.models.wire import dumps

_REASONS = {"stop": "stop", "calls": "tool_calls", "length": "length", "filtered": "content_filter"}
_REASONING = ("reasoning_content", "reasoning")
_OTHER_OUTPUT = ("audio", "images", "function_call")
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ChatWriter(Writer):
    def __init__(self, inbound: Inbound, model: str) -> None:
        super().__init__(inbound, model)
        self._head: JSON = {"id": new_id("chatcmpl"), "created": int(time.time())}
        self._identity: JSON = {}  # Fixed by the first chunk, whichever attempts follow.

    def begin(self, *, is_relayed: bool) -> None:
        super().begin(is_relayed=is_relayed)
        self._extras: JSON = {}
        self._ending: JSON = {}
        self._calls: dict[object, JSON] = {}
        self._other_calls: list[JSON] = []
        self._other_indexes: list[object] = []

    def _observe(self, value: JSON) -> None:
        extras = without(value, "choices", "usage")
        self._extras |= extras
        self._usage = value.get("usage") or self._usage
        for choice in (value.get("choices") or ())[:1]:
            delta = choice.get("delta") or choice.get("message") or {}
            self.has_foreign_output |= any(map(delta.get, _OTHER_OUTPUT))
            for call in delta.get("tool_calls") or ():
                self._observe_call(call)
            rest = without(choice, "delta", "message", "index", "finish_reason")
            if choice.get("finish_reason"):
                self._ending = {"finish_reason": choice["finish_reason"]}
            if not self._inbound.is_stream:
                self._whole = choice if choice.get("message") else {}
            elif choice.get("finish_reason") and not any(delta.values()):
                self._ending |= rest
            else:
                self._queue(extras, rest, without(delta, "role", "tool_calls"))

    def _observe_call(self, call: JSON) -> None:
        if call.get("type") not in (None, "", "function"):
            self._other_indexes.append(call.get("index"))
        elif call.get("id") or call.get("index") not in self._other_indexes:
            self._calls.setdefault(call.get("id"), without(call, "index"))
            return
        self._other_calls.append(call)
        self.has_foreign_output = True

    def _queue(self, extras: JSON, choice: JSON, delta: JSON) -> None:
        thought = {
            name: delta.pop(name) for name in _REASONING if delta.get(name) and type(delta[name]) is str
        }
        name = "refusal" if delta.get("refusal") else "content"
        text = delta.pop(name, None)
        text = text if isinstance(text, str) else ""
        rest = {"extras": extras, "choice": choice, "delta": delta}
        if thought:
            carried = {"extras": extras, "choice": {}, "delta": {}} if text else rest
            self._pending.append(
                Piece(carried | {"names": thought}, "reasoning", next(iter(thought.values())))
            )
        if text or (not thought and _says_more(rest)):
            self._pending.append(Piece(rest | {"names": [name] if text else []}, "text", text))

    def _replay(self, piece: Piece) -> None:
        event = piece.event
        delta = event["delta"] | dict.fromkeys(event["names"], piece.text)
        self._choice(delta, event["choice"], event["extras"])

    def _write(self, kind: Kind, text: str) -> None:
        self._choice({"content" if kind == "text" else "reasoning_content": text})

    def _choice(self, delta: JSON, rest: JSON | None = None, extras: JSON | None = None) -> None:
        if not self._identity:
            delta = {"role": "assistant"} | delta
        self._chunk(
            {"choices": [{"index": 0, "delta": delta, "finish_reason": None, **(rest or {})}]}, extras
        )

    def _chunk(self, fields: JSON, extras: JSON | None = None) -> None:
        self._identity = self._identity or self._identify("chat.completion.chunk")
        chunk = (extras or self._extras) | self._identity | {"model": self._model} | fields
        self._out.append(b"data: %s\n\n" % dumps(chunk))

    def _identify(self, kind: str) -> JSON:
        return {name: self._extras.get(name) or own for name, own in self._head.items()} | {"object": kind}

    def finish(self, response: Response) -> None:
        for piece in self._pending:
            if _says_more(piece.event):
                self._replay(Piece(piece.event | {"names": ()}))
        if sealed := self._sealed(response):
            self._choice(sealed)
        for index, call in enumerate(response.calls):
            self._choice({"tool_calls": [{"index": index} | self._call(call)]})
        for other in self._other_calls:
            index = len(response.calls) + self._other_indexes.index(other.get("index"))
            self._choice({"tool_calls": [other | {"index": index}]})
        self._choice({}, self._ending | {"finish_reason": self._reason(response)})
        if (self._inbound.body.get("stream_options") or {}).get("include_usage"):
            self._chunk({"choices": [], "usage": self._total})
        self._out.append(b"data: [DONE]\n\n")

    def whole(self, response: Response) -> JSON:
        raw = self._whole.get("message") or {}
        message = raw | {"role": "assistant"} | self._sealed(response)
        if response.text and not raw.get("refusal"):
            message["content"] = response.text
        elif raw.get("content") != "":
            has_other = response.calls or raw.get("refusal") or self.has_foreign_output
            message["content"] = None if has_other else ""
        if any(isinstance(part, Reasoning) for part in response.message.parts):
            name = next((name for name in _REASONING if raw.get(name)), _REASONING[0])
            message[name] = response.message.reasoning
        if calls := [*map(self._call, response.calls), *self._other_calls]:
            message["tool_calls"] = calls
        elif raw.get("tool_calls"):
            del message["tool_calls"]
        choice = self._whole | {"index": 0, "message": message, "finish_reason": self._reason(response)}
        fields = {"model": self._model, "choices": [choice], "usage": self._total}
        return self._extras | self._identify("chat.completion") | fields

    def _sealed(self, response: Response) -> JSON:
        if self._is_relayed or not (data := seal(response.message)):
            return {}
        return {"reasoning_details": [{"type": "reasoning.encrypted", "data": data, "index": 0}]}

    def _call(self, call: ToolCall) -> JSON:
        raw = self._calls.get(call.id, {})
        function = (raw.get("function") or {}) | {"name": call.name, "arguments": _arguments(call)}
        return raw | {"id": call.id, "type": "function", "function": function}

    def _reason(self, response: Response) -> Any:
        if response.calls or self._other_calls:
            return "tool_calls"
        given = self._ending.get("finish_reason")
        return _REASONS[response.finish_reason] if given in (None, "tool_calls") else given

    def _usage_of(self, usage: Usage) -> JSON:
        return {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }

    @staticmethod
    def error(refusal: Refusal) -> JSON:
        kind = _TYPES.get(refusal.status, "invalid_request_error" if refusal.status < 500 else "server_error")
        return {"error": {"message": str(refusal), "type": kind, "param": None, "code": refusal.code}}

    def fail(self, refusal: Refusal) -> None:
        self._out.append(b"data: %s\n\n" % dumps(self.error(refusal)))


def _says_more(event: JSON) -> bool:
    """Whether a chunk holds anything besides its text."""
    return any(event["choice"].values()) or any(event["delta"].values())


def _arguments(call: ToolCall) -> str:
    with suppress(ValueError, RecursionError):
        if dumps(json.loads(call.raw_arguments)) == dumps(call.arguments):
            return call.raw_arguments
    return dumps(call.arguments).decode()
