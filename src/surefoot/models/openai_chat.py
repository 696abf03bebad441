"""OpenAI's Chat Completions API, and the many servers that imitate it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from surefoot.core.errors import ServerError
from surefoot.core.events import CallDelta, ReasoningDelta, TextDelta
from surefoot.core.messages import Document, Image, Message, Opaque, Part, Reasoning, Text, ToolCall
from surefoot.core.model import TOOL_CHOICE_MODES, FinishReason, ModelEvent, ProfileOption, Request, Usage
from surefoot.models import schemas
from surefoot.models.failures import RejectedCall, provider_error
from surefoot.models.history import paired
from surefoot.models.http_model import profile_for, sized
from surefoot.models.keys import ApiKey
from surefoot.models.openai_model import OpenAIModel
from surefoot.models.providers import Quirks, known_remedies, locate
from surefoot.models.remedies import CHAT
from surefoot.models.wire import (
    DONE,
    Decoder,
    argument_text,
    dumps,
    media_url,
    merge,
    opens_reasoning,
    plain_text,
    read_call,
    result_text,
    splice,
    stated_cost,
    user_content,
    wire_id,
)


class OpenAIChat(OpenAIModel):
    """`base_url` ends in the version, as in http://localhost:8080/v1. With one, the key is optional."""

    _path = "/chat/completions"
    _api = "chat"
    _remedies = CHAT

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
        self._preset, base_url, api_key = locate(base_url, api_key, profile)
        super().__init__(
            profile=profile_for(name, self._preset.profile(name), profile),
            base_url=base_url,
            api_key=api_key,
            streaming=streaming,
            headers=headers,
            proxy=proxy,
        )
        self._quirks, self._learnt = self._preset.quirks, known_remedies(self._preset, name)
        if self._preset.name == "openrouter" and re.match("~?anthropic/", name):
            self._quirks = replace(self._quirks, asks_for_caching=True)
        self._is_known = self._preset.probe is None

    async def load(self) -> None:
        """Ask a self-hosted server what it can do."""
        if self._is_known:
            return
        if self._preset.probe == "models":
            facts = await self._probe(self._endpoint.url("/models"))
        else:
            root = self._endpoint.base_url.partition("?")[0].rstrip("/").removesuffix("/v1")
            facts = await self._probe(f"{root}/props")
        if facts is not None:
            self._read_props(facts)
            if "chat_template_caps" in facts:  # llama-server gives the model's size in its listing.
                facts = await self._probe(self._endpoint.url("/models")) or {}
            self._read_listing(facts)
            self._is_known = True

    def _read_props(self, props: Mapping[str, Any]) -> None:
        """llama-server drops tools silently when the chat template has none, and says so only here."""
        if not isinstance(caps := props.get("chat_template_caps"), dict):
            return
        has_tools = caps.get("supports_tools", True) and caps.get("supports_tool_calls", True)
        self._quirks = replace(self._quirks, named_tool_choice=False)
        self._set_window((props.get("default_generation_settings") or {}).get("n_ctx"))
        self.profile = replace(
            self.profile,
            native_tools=self.profile.native_tools and bool(has_tools),
            constrained_decoding=True,
            opens_reasoning=self.profile.opens_reasoning or opens_reasoning(props.get("chat_template")),
        )

    def _read_listing(self, listing: Mapping[str, Any]) -> None:
        listed = listing["data"] if isinstance(listing.get("data"), list) else []
        for entry in filter(lambda entry: isinstance(entry, dict), listed):
            if entry.get("id") == self.profile.name:
                self._set_window(entry.get("max_model_len"))
            if (entry.get("id") == self.profile.name or len(listed) == 1) and isinstance(
                entry.get("meta"), dict
            ):
                self.profile = sized(self.profile, entry["meta"].get("n_params"))

    def _set_window(self, size: object) -> None:
        if isinstance(size, int) and size > 0:
            self.profile = replace(
                self.profile, context_window=min(size, self.profile.context_window or size)
            )

    def _encode(self, request: Request) -> bytes:
        return encode_request(
            request,
            model=self.profile.name,
            origin=self._origin,
            streaming=self.streaming,
            quirks=self._quirks,
        )

    def _decoder(self) -> ChatDecoder:
        return ChatDecoder(self._origin)


# ---- Requests ----

# Ids that Surefoot made up always go in the form that every server takes.
_ANY_ID = re.compile(r"(?!call_[0-9a-f]{16}$)[\w.:-]{1,40}", re.ASCII)


def encode_request(request: Request, *, model: str, origin: str, streaming: bool, quirks: Quirks) -> bytes:
    settings, instructions = request.settings, request.instructions
    fields: dict[str, Any] = {
        "model": model,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        quirks.max_tokens_field: settings.max_tokens,
        "stop": settings.stop or None,
        "reasoning_effort": settings.reasoning_effort,
        "cache_control": {"type": "ephemeral"} if quirks.asks_for_caching else None,
    }
    if quirks.seed_field:
        fields[quirks.seed_field] = settings.seed
    if streaming:
        fields |= {
            "stream": True,
            "stream_options": {"include_usage": True} if quirks.stream_options else None,
        }
    if (schema := request.output_schema) is not None:
        if quirks.schemas == "never" or (quirks.schemas == "alone" and schemas.may_call(request)):
            instructions = schemas.with_schema(instructions, schema)
        else:
            closed = schemas.strict(schema, "openai") if quirks.strict_schemas else None
            described = {"name": "output", "schema": closed or schema, **({"strict": True} if closed else {})}
            fields["response_format"] = {"type": "json_schema", "json_schema": described}
    if request.tools and ("response_format" not in fields or quirks.schemas == "with_tools"):
        fields |= _tools(request, quirks)
    system = dumps({"role": "system", "content": instructions}) if instructions else b""
    history = _history(paired(request.messages), origin, quirks)
    return splice(merge(fields, settings.extra), "messages", [system, *history])


def _tools(request: Request, quirks: Quirks) -> dict[str, Any]:
    tools = request.tools
    choice: object = (name := request.settings.tool_choice)
    if name is not None and name not in TOOL_CHOICE_MODES:
        if quirks.named_tool_choice:
            choice = {"type": "function", "function": {"name": name}}
        else:
            tools, choice = [tool for tool in tools if tool.name == name] or tools, "required"
    return {
        "tools": schemas.functions(tools),
        "tool_choice": choice,
        "parallel_tool_calls": request.settings.parallel_tool_calls,
    }


def _history(messages: Sequence[Message], origin: str, quirks: Quirks) -> list[bytes]:
    def encode(message: Message) -> bytes:
        return b",".join(map(dumps, encode_message(message, is_own=message.origin == origin, quirks=quirks)))

    key = f"chat {origin} {quirks.documents}"
    return [message.cached(key, encode) for message in messages]


def encode_message(message: Message, *, is_own: bool, quirks: Quirks) -> list[dict[str, Any]]:
    """`is_own` says that the model that is to read the message also wrote it."""
    if message.role == "tool":
        return [
            {"role": "tool", "tool_call_id": wire_id(result.call_id, _ANY_ID), "content": result_text(result)}
            for result in message.results
        ]
    if message.role == "assistant":
        return _assistant(message, is_own=is_own)
    parts = user_content(message.parts)
    content = plain_text(parts) or [_content(part, quirks) for part in parts]
    return [{"role": message.role, "content": content}] if parts else []


def _content(part: Text | Image | Document, quirks: Quirks) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image) or quirks.documents == "image_url":
        return {"type": "image_url", "image_url": {"url": media_url(part)}}
    if quirks.documents == "document_url":
        return {"type": "document_url", "document_url": media_url(part)}
    return {"type": "file", "file": {"filename": part.name, "file_data": media_url(part)}}


def _assistant(message: Message, *, is_own: bool) -> list[dict[str, Any]]:
    calls = [_call(call, is_own=is_own) for call in message.calls]
    text = message.text if message.text.strip() else None
    if not (calls or text):
        return []
    encoded: dict[str, Any] = {"role": "assistant", "content": text}
    if calls:
        encoded["tool_calls"] = calls
    for part in message.parts if is_own else ():
        if isinstance(part, Reasoning) and (name := (part.provider_data or {}).get("field")):
            encoded[name] = part.text
        elif isinstance(part, Reasoning) and (part.provider_data or {}).get("block"):
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": part.text}]}
            encoded["content"] = [thought, {"type": "text", "text": text}] if text else [thought]
        elif isinstance(part, Opaque):
            encoded |= part.data.get("chat_fields", {})
    return [encoded]


def _call(call: ToolCall, *, is_own: bool) -> dict[str, Any]:
    # Never the raw text: servers parse old arguments, and would refuse broken ones for ever.
    function = {"name": call.name, "arguments": dumps(call.arguments).decode()}
    encoded = {"id": wire_id(call.id, _ANY_ID), "type": "function", "function": function}
    if is_own and call.provider_data and "extra_content" in call.provider_data:
        encoded["extra_content"] = call.provider_data["extra_content"]
    return encoded


# ---- Replies ----

_EARLY_ENDS: dict[str, FinishReason] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "repetition": "repetition",
}
# Gemini writes "content_filter: RECITATION", and some proxies pass on its own word alone.
_FILTERED = re.compile(
    r"content_filter|sensitive|safety|recitation|blocklist|prohibited|spii|^language|refusal"
)
_BROKEN_CALL = re.compile(r"function_call_filter|malformed_function_call|unexpected_tool_call")
_FAILURES = ("error", "abort", "network_error", "insufficient_system_resource")


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    repeats: bool = True  # Each piece so far has begun with the one before it.
    provider_data: dict[str, Any] | None = None

    def add(self, piece: str) -> str:
        """Returns what seems new in the piece."""
        if not piece:
            return ""
        before = self.pieces[-1] if self.pieces else ""
        self.repeats = self.repeats and piece.startswith(before)
        self.pieces.append(piece)
        return piece[len(before) :] if self.repeats else piece

    def is_whole(self) -> bool:
        texts = self.pieces[-1:] if self.repeats else self.pieces
        return bool(texts) and not read_call(self.name, "".join(texts)).problem

    def read(self) -> ToolCall:
        """Pieces are joined. Only if that gives no JSON can the server have sent something twice."""
        raw = "".join(self.pieces)
        call = read_call(self.name, raw, call_id=self.id, provider_data=self.provider_data)
        if not call.problem or len(self.pieces) < 2:
            return call
        last, once = self.pieces[-1], raw[: (raw + raw).find(raw, 1)]
        if self.repeats or last.startswith(raw[: -len(last)]):
            raw = last
        elif once != raw:
            raw = once
        elif self.pieces[0] == "{}" and self.pieces[1].startswith("{"):
            raw = raw[2:]  # A placeholder came first.
        return read_call(self.name, raw, call_id=self.id, provider_data=self.provider_data)


class ChatDecoder(Decoder):
    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._replay: dict[str, Any] | None = None  # The form in which the reasoning goes back.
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
            self._usage, self._cost = _usage(usage), stated_cost(usage, self._origin)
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
        if reason or is_whole:
            self._end(reason or "")

    def _end(self, reason: str) -> None:
        reason = reason.lower()
        if reason in _FAILURES:
            raise ServerError(f"The server ended the reply early ({reason}). Try again later.")
        if _BROKEN_CALL.search(reason):
            raise RejectedCall("The server dropped the model's malformed function call.", retryable=True)
        self.has_ended = True
        self._early_end = "filtered" if _FILTERED.search(reason) else _EARLY_ENDS.get(reason, self._early_end)

    def _asides(self, delta: dict[str, Any], events: list[ModelEvent]) -> None:
        for name in ("reasoning_content", "reasoning"):
            if (thought := delta.get(name)) and isinstance(thought, str):
                self._replay = {"field": name}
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
                thought, self._replay = block["thinking"], {"block": "thinking"}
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
        if delta.get("extra_content"):
            call.provider_data = {"extra_content": delta["extra_content"]}
        return CallDelta(call.name, call.add(arguments), call.id)

    def _parts(self) -> list[Part]:
        parts: list[Part] = []
        if reasoning := "".join(self._reasoning):
            parts.append(Reasoning(reasoning, provider_data=self._replay))
        if self._details:
            self._replayed["reasoning_details"] = _whole_details(self._details)
        if self._replayed:
            parts.append(Opaque({"chat_fields": self._replayed}))
        if self._text:
            parts.append(Text("".join(self._text)))
        return parts + [call.read() for call in self._calls if call.name or call.pieces]


def _begins_another(call: _Call, call_id: str, name: str, arguments: str) -> bool:
    """Indexes may be missing or always 0. A new id begins a call, and without one a fresh start does."""
    if not (name and call.name):
        return False
    if name != call.name or (call_id and call.id and call_id != call.id):
        return True
    is_fresh = arguments.startswith("{") or not (arguments or call.id)
    return is_fresh and call.is_whole()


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
