"""Writes a Responses reply, whole or as a stream."""

from __future__ import annotations

import time

from surefoot.core.messages import ToolCall, new_id
from surefoot.core.model import Response, Usage
from surefoot.gateway.chat.write import ChatWriter
from surefoot.gateway.failures import Refusal
from surefoot.gateway.inbound import JSON, Inbound
from surefoot.gateway.responses.read import ResponsesInbound
from surefoot.gateway.sealed import seal
from surefoot.gateway.writer import Kind, Piece, Writer
from surefoot.models.wire import argument_text, dumps

_CUT_SHORT = {"length": "max_output_tokens", "repetition": "max_output_tokens", "filtered": "content_filter"}
# The names of the events for a part and for its text.
_EVENTS = {
    "text": ("content_part", "output_text"),
    "reasoning": ("reasoning_summary_part", "reasoning_summary_text"),
}


class ResponsesWriter(Writer):
    """A reply has at most one message, since some clients take only the last one for the answer."""

    def __init__(self, inbound: Inbound, model: str) -> None:
        assert isinstance(inbound, ResponsesInbound)
        super().__init__(inbound, model)
        self._tools, body = inbound.toolbox.tools, inbound.body
        self._head: JSON = {
            "id": new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "error": None,
            "incomplete_details": None,
            "store": False,
            "tools": inbound.offered,
            "tool_choice": body.get("tool_choice") or "auto",
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            **{name: body.get(name) for name in ("metadata", "temperature", "top_p", "max_output_tokens")},
        }
        self._sequence = 0
        self._output: list[JSON] = []  # The items that are done.
        self._open: Kind | None = None
        self._item: JSON = {}
        self._said: list[str] = []
        self._afterthoughts: list[str] = []  # Reasoning that came once the message had begun.

    def _observe(self, value: JSON) -> None:
        """Nothing is relayed."""

    def _replay(self, piece: Piece) -> None:
        self._write(piece.kind, piece.text)

    def _write(self, kind: Kind, text: str) -> None:
        if kind == "reasoning" and self._open == "text":
            self._afterthoughts.append(text)
            return
        if self._open != kind:
            self._close()
            self._open_item(kind)
        self._said.append(text)
        self._text_event(kind, "delta", delta=text)

    def _open_item(self, kind: Kind) -> None:
        if kind == "text":
            message = {"id": new_id("msg"), "type": "message", "role": "assistant", "content": []}
            self._add(message | {"status": "in_progress"})
        else:
            self._add(_reasoning())
        self._open, self._said = kind, []
        self._event(f"response.{_EVENTS[kind][0]}.added", **self._place(kind), part=_part(kind, ""))

    def _close(self, status: str = "completed", **fields: str) -> None:
        if not (kind := self._open):
            return
        part = _part(kind, "".join(self._said))
        self._text_event(kind, "done", text=part["text"])
        self._event(f"response.{_EVENTS[kind][0]}.done", **self._place(kind), part=part)
        content: JSON = {"content": [part], "status": status} if kind == "text" else {"summary": [part]}
        self._done(self._item | content | fields)
        self._open = None

    def _text_event(self, kind: Kind, stage: str, **fields: object) -> None:
        if kind == "text":
            fields["logprobs"] = []
        self._event(f"response.{_EVENTS[kind][1]}.{stage}", **self._place(kind), **fields)

    def _place(self, kind: Kind | None = None) -> JSON:
        index = {"content_index" if kind == "text" else "summary_index": 0} if kind else {}
        return {"item_id": self._item["id"], "output_index": len(self._output), **index}

    def _add(self, item: JSON) -> None:
        self._item = item
        self._event("response.output_item.added", output_index=len(self._output), item=item)

    def _done(self, item: JSON) -> None:
        self._event("response.output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)

    def _event(self, kind: str, **fields: object) -> None:
        if not self._inbound.is_stream:
            return
        if not self._sequence and kind != "response.created":
            for opening in ("response.created", "response.in_progress"):
                self._event(opening, response=self._response("in_progress", usage=None))
        event = {"type": kind, "sequence_number": self._sequence, **fields}
        self._out.append(b"event: %s\ndata: %s\n\n" % (kind.encode(), dumps(event)))
        self._sequence += 1

    def _response(self, status: str, **fields: object) -> JSON:
        usage = self._total or self._usage_of(Usage())
        return (
            self._head
            | {"model": self._model, "status": status, "output": self._output, "usage": usage}
            | fields
        )

    def finish(self, response: Response) -> None:
        ended = self._end(response, seal(response.message))
        self._event(f"response.{ended['status']}", response=ended)

    def whole(self, response: Response) -> JSON:
        self.say("reasoning", response.message.reasoning)
        self._end_reasoning(seal(response.message))
        self.say("text", response.text)
        return self._end(response, None)

    def _end(self, response: Response, sealed: str | None) -> JSON:
        reason = None if response.calls else _CUT_SHORT.get(response.finish_reason)
        status = "incomplete" if reason else "completed"
        if self._open == "text":
            self._close(status)
            self.say("reasoning", "".join(self._afterthoughts))
        self._end_reasoning(sealed)
        for call in response.calls:
            self._call(call)
        return self._response(status, incomplete_details={"reason": reason} if reason else None)

    def _end_reasoning(self, sealed: str | None) -> None:
        if not sealed:
            self._close()
        elif self._open:
            self._close(encrypted_content=sealed)
        else:
            self._add(_reasoning() | {"encrypted_content": sealed})
            self._done(self._item)

    def _call(self, call: ToolCall) -> None:
        tool = self._tools.get(call.name)
        kind, identity = (tool.kind, tool.identity) if tool else ("function", {"name": call.name})
        item: JSON = {"call_id": call.id, "status": "in_progress"}
        if kind == "tool_search":
            item |= {"id": new_id("tsc"), "type": "tool_search_call", "execution": "client"}
            self._add(item | {"arguments": call.arguments})
            self._done(self._item | {"status": "completed"})
            return
        if kind == "custom":
            item |= {"id": new_id("ctc"), "type": "custom_tool_call", **identity}
            field, value = "input", argument_text(call.arguments.get("input"))
        else:
            item |= {"id": new_id("fc"), "type": "function_call", **identity}
            field, value = "arguments", dumps(call.arguments).decode()
        self._add(item | {field: ""})
        self._event(f"response.{item['type']}_{field}.delta", **self._place(), delta=value)
        self._event(f"response.{item['type']}_{field}.done", **self._place(), **{field: value})
        self._done(item | {field: value, "status": "completed"})

    def _usage_of(self, usage: Usage) -> JSON:
        cache = {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens}
        return {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": cache,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.total_tokens,
        }

    @staticmethod
    def error(refusal: Refusal) -> JSON:
        return ChatWriter.error(refusal)

    def fail(self, refusal: Refusal) -> None:
        # The SDK raises only at an event with an `error` object. A failed response has few codes.
        self._event("error", code=refusal.code, message=str(refusal), param=None, **self.error(refusal))
        code = "invalid_prompt" if refusal.status < 500 else "server_error"
        error = {"code": "rate_limit_exceeded" if refusal.status == 429 else code, "message": str(refusal)}
        self._event("response.failed", response=self._response("failed", error=error))


def _reasoning() -> JSON:
    return {"id": new_id("rs"), "type": "reasoning", "summary": []}


def _part(kind: Kind, text: str) -> JSON:
    if kind == "text":
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    return {"type": "summary_text", "text": text}
