"""OpenAI's Responses API. Nothing is stored with the provider: each request carries the whole history."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from surefoot.core.events import CallDelta, ReasoningDelta, TextDelta
from surefoot.core.messages import Document, Image, Message, Opaque, Part, Reasoning, Text, ToolCall
from surefoot.core.model import TOOL_CHOICE_MODES, ModelEvent, ProfileOption, Request, Usage
from surefoot.models import schemas
from surefoot.models.failures import provider_error
from surefoot.models.history import merged_text, paired, without_origins
from surefoot.models.http_model import profile_for
from surefoot.models.keys import ApiKey
from surefoot.models.openai_model import OpenAIModel
from surefoot.models.providers import OPENAI, UNKNOWN, locate
from surefoot.models.remedies import JSON, SHARED, Remedy, without
from surefoot.models.wire import (
    DONE,
    Decoder,
    argument_text,
    dumps,
    media_url,
    merge,
    plain_text,
    read_call,
    result_text,
    splice,
    stated_cost,
    user_content,
    wire_id,
)

_OPENAI_MODEL = re.compile(r"gpt-\d|o\d")
_NO_SEARCH = re.compile(r"gpt-3|gpt-4(-|$)|gpt-4\.1-nano|o1|o3-mini")
# These cache only up to a breakpoint, which top-level instructions cannot carry.
_BREAKPOINTS = re.compile(r"gpt-(5\.([6-9]|\d\d)|[6-9])")
# What stands in Perplexity's Agent API for each of the retired Sonar models.
_SONAR: dict[str, dict[str, Any]] = {
    "sonar": {"model": "perplexity/sonar"},
    "sonar-pro": {"model": None, "preset": "low"},
    "sonar-reasoning-pro": {"model": None, "preset": "medium"},
    "sonar-deep-research": {"model": None, "preset": "high"},
}


def _no_breakpoints(body: JSON) -> None:
    for item in body["input"]:
        for block in item["content"] if isinstance(item.get("content"), list) else ():
            block.pop("prompt_cache_breakpoint", None)


class OpenAIResponses(OpenAIModel):
    """`base_url` ends in the version, as in https://api.openai.com/v1. With one, the key is optional."""

    _path = "/responses"
    _remedies = (
        Remedy("plain_reasoning", r"encrypted.content.{0,20} not supported", body=without("include")),
        Remedy("no_breakpoints", r"prompt_cache_breakpoint", body=_no_breakpoints),
        *SHARED,
    )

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
        preset, base_url, api_key = locate(base_url, api_key, profile)
        # An unknown host that serves OpenAI's models is taken for a gateway in front of OpenAI.
        self._preset = OPENAI if preset is UNKNOWN and _OPENAI_MODEL.match(name) else preset
        can_search = self._preset.name in ("xai", "perplexity") or (
            self._preset is OPENAI and not _NO_SEARCH.match(name)
        )
        super().__init__(
            profile=profile_for(name, replace(self._preset.profile(name), hosted_search=can_search), profile),
            base_url=base_url,
            api_key=api_key,
            streaming=streaming,
            headers=headers,
            proxy=proxy,
        )
        self._encrypts_reasoning = not name.startswith(("gpt-3", "gpt-4"))

    def _encode(self, request: Request) -> bytes:
        if self._preset.name == "perplexity":
            request = _for_perplexity(request, self.profile.name)
        return encode_request(
            request,
            model=self.profile.name,
            origin=self._origin,
            streaming=self.streaming,
            encrypts_reasoning=self._encrypts_reasoning,
            marks_instructions=self._preset.name in ("openai", "azure")
            and bool(_BREAKPOINTS.match(self.profile.name)),
            schema_with_tools=self._preset.quirks.schemas == "with_tools",
        )

    def _decoder(self) -> ResponsesDecoder:
        return ResponsesDecoder(self._origin)


# ---- Requests ----

MIN_OUTPUT_TOKENS = 16

_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


def encode_request(
    request: Request,
    *,
    model: str,
    origin: str,
    streaming: bool,
    encrypts_reasoning: bool,
    marks_instructions: bool,
    schema_with_tools: bool,
) -> bytes:
    settings = request.settings
    fields: dict[str, Any] = {
        "model": model,
        "instructions": request.instructions or None,
        "stream": streaming or None,
        "store": False,
        "include": ["reasoning.encrypted_content"] if encrypts_reasoning else None,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "max_output_tokens": settings.max_tokens and max(settings.max_tokens, MIN_OUTPUT_TOKENS),
        "reasoning": {"effort": settings.reasoning_effort} if settings.reasoning_effort else None,
    }
    # Tools are strict unless they say otherwise, which would make every optional argument required.
    tools = [{"type": "function", **schemas.function(tool), "strict": False} for tool in request.tools]
    if request.hosted_search:
        tools.append({"type": "web_search"})
    if tools:
        choice = settings.tool_choice
        is_named = choice is not None and choice not in TOOL_CHOICE_MODES
        fields["tools"] = tools
        fields["tool_choice"] = {"type": "function", "name": choice} if is_named else choice
        fields["parallel_tool_calls"] = settings.parallel_tool_calls
    if (schema := request.output_schema) is not None:
        if schemas.may_call(request) and not schema_with_tools:
            fields["instructions"] = schemas.with_schema(request.instructions, schema)
        else:
            closed = schemas.strict(schema, "openai")
            described = {"name": "output", "schema": closed or schema, "strict": closed is not None}
            fields["text"] = {"format": {"type": "json_schema", **described}}
    preamble = b""
    if marks_instructions and settings.extra.get("cache_control", True) and fields["instructions"]:
        block = {"type": "input_text", "text": fields.pop("instructions")}
        marked = block | {"prompt_cache_breakpoint": {"mode": "explicit"}}
        preamble = dumps({"role": "developer", "content": [marked]})

    def encode(message: Message) -> bytes:
        return b",".join(map(dumps, _items(message, is_own=message.origin == origin)))

    key = f"responses {origin}"
    history = [message.cached(key, encode) for message in paired(request.messages)]
    return splice(merge(fields, settings.extra), "input", [preamble, *history])


def _for_perplexity(request: Request, name: str) -> Request:
    """Its API has fewer fields, takes no search results back, and has `response_format` for a schema."""
    fields = {"store": None, "include": None, "parallel_tool_calls": None, **_SONAR.get(name, {})}
    if (schema := request.output_schema) is not None and not schemas.may_call(request):
        fields["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "output", "schema": schema},
        }
        request = replace(request, output_schema=None)
    return replace(
        request,
        messages=without_origins(request.messages),
        settings=replace(request.settings, extra=fields | dict(request.settings.extra)),
        hosted_search=request.hosted_search or name in _SONAR,  # Sonar never needed asking.
    )


def _items(message: Message, *, is_own: bool) -> list[Mapping[str, Any]]:
    if message.role == "tool":
        return [
            {"type": "function_call_output", "call_id": wire_id(r.call_id, _ID), "output": result_text(r)}
            for r in message.results
        ]
    if message.role == "assistant":
        return _output_items(message, is_own=is_own)
    parts = user_content(message.parts)
    return (
        [{"role": message.role, "content": plain_text(parts) or list(map(_content, parts))}] if parts else []
    )


def _content(part: Text | Image | Document) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": media_url(part), "detail": "auto"}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": part.name, "file_data": media_url(part)}


def _output_items(message: Message, *, is_own: bool) -> list[Mapping[str, Any]]:
    items: list[Mapping[str, Any]] = []
    heading: Mapping[str, Any] | None = None
    for part in merged_text(message.parts):
        if isinstance(part, Text):
            block = {"type": "output_text", "text": part.text, "annotations": []}
            items.append(
                {**heading, "content": [block]} if heading else {"role": "assistant", "content": part.text}
            )
            heading = None
        elif isinstance(part, ToolCall):
            items.append(_call(part, is_own=is_own))
        elif is_own and isinstance(part, Reasoning) and "item" in (data := part.provider_data or {}):
            items.append(data["item"])
        elif is_own and isinstance(part, Opaque) and "type" in part.data:
            if part.data["type"] == "message":
                heading = part.data
            else:
                items.append(part.data)
    while items and items[-1].get("type") == "reasoning":
        items.pop()  # Reasoning is refused without the item that it led to.
    return items


def _call(call: ToolCall, *, is_own: bool) -> dict[str, Any]:
    item = {
        "type": "function_call",
        "call_id": wire_id(call.id, _ID),
        "name": call.name,
        "arguments": dumps(call.arguments).decode(),
    }
    if is_own and call.provider_data and "item_id" in call.provider_data:
        item["id"] = call.provider_data["item_id"]
    return item


# ---- Replies. Deltas show progress; the reply is read from the finished items ----

_TEXT = ("response.output_text.delta", "response.refusal.delta")
_REASONING = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class ResponsesDecoder(Decoder):
    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._items: list[dict[str, Any]] = []
        self._calls: dict[object, tuple[str, str]] = {}  # The name and id at each index.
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
            name, call_id = self._calls.get(value.get("output_index"), ("", ""))
            return [CallDelta(name, value["delta"], call_id)]
        if kind == "response.output_item.added":
            item = value["item"]
            self._calls[value.get("output_index")] = item.get("name") or "", item.get("call_id") or ""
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
            self._usage, self._cost = _usage(usage), stated_cost(usage, self._origin)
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
