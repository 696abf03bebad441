"""OpenAI Chat Completions, as a server speaks it: reads a request, and writes or streams the reply."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from itertools import groupby
from typing import Any

from surefoot.core.messages import (
    Document,
    Image,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    new_id,
)
from surefoot.core.model import TOOL_CHOICE_MODES, Request, Response, Settings, ToolSpec, Usage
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
from surefoot.models.wire import argument_text, dumps, read_call

_REASONS = {"stop": "stop", "calls": "tool_calls", "length": "length", "filtered": "content_filter"}
_REASONING = ("reasoning_content", "reasoning")
_OTHER_OUTPUT = ("audio", "images", "function_call")
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ChatInbound(Inbound):
    api = "chat"
    relayed_headers = ("openai-beta",)
    schema_field = "response_format"

    def __init__(self, body: JSON) -> None:
        super().__init__(body)
        if optional(body, "n", int) not in (None, 1):
            raise invalid(
                "The gateway checks one reply for each request, so n must be 1. Send more requests."
            )
        self.foreign += [name for name in ("functions", "audio", "web_search_options") if body.get(name)]
        optional(body, "stream_options", dict)
        self._instructions: list[str] = []
        for is_tool, run in groupby(objects(body, "messages"), lambda item: item[0].get("role") == "tool"):
            if is_tool:
                self._results(list(run))
            else:
                for raw, where in run:
                    self._message(raw, where)
        self._accept(
            Request(
                messages=self._messages,
                tools=self._tools(),
                instructions="\n\n".join(self._instructions),
                settings=self._settings(),
                output_schema=self._schema(),
            )
        )

    def _message(self, raw: JSON, where: str) -> None:
        role, parts = needed(raw, "role", str, where), self._content(raw, where)
        if role in ("system", "developer"):
            message = Message("system", tuple(parts))
            if not self.history:
                self.preamble.append(raw)
                self._instructions.append(_text(parts))
                return
        elif role == "assistant":
            message = Message("assistant", (*parts, *self._calls(raw, where)))
            for detail, _ in objects(raw, "reasoning_details", where):
                if is_sealed(detail.get("data")):
                    message = unseal(message, detail["data"])
                    raw = {name: value for name, value in raw.items() if name != "reasoning_details"}
        else:
            message = Message("user", tuple(parts))
            if role != "user":
                self.foreign.append(f"{where}role")
        self.history.append(raw)
        self._keep(message, raw)

    def _results(self, run: list[tuple[JSON, str]]) -> None:
        names, results, media = self._call_names(), [], []
        for raw, where in run:
            call_id, parts = needed(raw, "tool_call_id", str, where), self._content(raw, where)
            results.append(ToolResult(call_id=call_id, name=names.get(call_id, "tool"), content=_text(parts)))
            media += [part for part in parts if not isinstance(part, Text)]
            self.history.append(raw)
        self._messages.append(Message("tool", tuple(results)))
        if media:
            self._messages.append(Message("user", tuple(media), origin="harness"))

    def _content(self, raw: JSON, place: str) -> list[Part]:
        parts: list[Part] = []
        for block, where in blocks(raw, "content", place):
            kind = block.get("type")
            if kind in ("text", "refusal"):
                parts.append(Text(needed(block, kind, str, where)))
            elif kind == "image_url":
                image = block if isinstance(block.get(kind), str) else needed(block, kind, dict, where)
                url = image.get(kind) or needed(image, "url", str, f"{where}image_url.")
                parts += self._from_url(Image, str(url), where)
            elif kind == "file" and (file := needed(block, kind, dict, where)).get("file_data"):
                name = optional(file, "filename", str, where) or "document.pdf"
                parts += self._from_url(Document, needed(file, "file_data", str, where), where, name=name)
            else:
                self.foreign.append(where.rstrip("."))
        return parts

    def _from_url(self, kind: type[Image | Document], url: str, where: str, **named: Any) -> list[Part]:
        if not url.startswith("data:"):
            return [Image(url=url)] if kind is Image else self._media(kind, url, where, **named)
        header, _, data = url.partition(",")
        if not header.endswith(";base64"):
            return [kind(url=url, **named)]
        return self._media(kind, data, where, media_type=header[5:].partition(";")[0], **named)

    def _calls(self, raw: JSON, place: str) -> list[Part]:
        calls: list[Part] = []
        for call, where in objects(raw, "tool_calls", place):
            if call.get("type") not in (None, "function"):
                self.foreign.append(where.rstrip("."))
                continue
            function = needed(call, "function", dict, where)
            name, arguments = needed(function, "name", str, f"{where}function."), function.get("arguments")
            calls.append(read_call(name, argument_text(arguments), call_id=needed(call, "id", str, where)))
        return calls

    def _tools(self) -> list[ToolSpec]:
        tools = []
        for tool, where in objects(self.body, "tools"):
            if tool.get("type") not in (None, "function"):
                self.foreign.append(where.rstrip("."))
                continue
            function, where = needed(tool, "function", dict, where), f"{where}function."
            description = optional(function, "description", str, where) or ""
            schema = optional(function, "parameters", dict, where) or {"type": "object", "properties": {}}
            tools.append(ToolSpec(needed(function, "name", str, where), description, schema))
        return tools

    def _settings(self) -> Settings:
        body = self.body
        return Settings(
            temperature=optional(body, "temperature", float),
            top_p=optional(body, "top_p", float),
            max_tokens=optional(body, "max_completion_tokens", int) or optional(body, "max_tokens", int),
            stop=strings(body, "stop"),
            seed=optional(body, "seed", int),
            reasoning_effort=optional(body, "reasoning_effort", str),
            tool_choice=self._tool_choice(),
            parallel_tool_calls=optional(body, "parallel_tool_calls", bool),
        )

    def _tool_choice(self) -> str | None:
        choice = self.body.get("tool_choice")
        if choice is None or choice in TOOL_CHOICE_MODES:
            return choice
        if isinstance(choice, dict) and choice.get("type") == "function":
            return needed(
                needed(choice, "function", dict, "tool_choice."), "name", str, "tool_choice.function."
            )
        self.foreign.append("tool_choice")
        return None

    def _schema(self) -> JSON | None:
        wanted = optional(self.body, "response_format", dict) or {}
        if wanted.get("type") not in ("json_schema", "json_object"):
            return None
        described = optional(wanted, "json_schema", dict, "response_format.") or {}
        return optional(described, "schema", dict, "response_format.json_schema.") or {"type": "object"}


def _text(parts: list[Part]) -> str:
    return "\n".join(part.text for part in parts if isinstance(part, Text))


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
