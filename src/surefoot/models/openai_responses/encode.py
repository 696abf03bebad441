"""Requests, as the Responses API wants them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from surefoot.core.messages import Document, Image, Message, Opaque, Reasoning, Text, ToolCall
from surefoot.core.model import TOOL_CHOICE_MODES, Request
from surefoot.models import schemas
from surefoot.models.history import merged_text, paired
from surefoot.models.wire import (
    dumps,
    media_url,
    merge,
    plain_text,
    result_text,
    splice,
    user_content,
    wire_id,
)

MIN_OUTPUT_TOKENS = 16

_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


def encode_request(
    request: Request,
    *,
    model: str,
    origin: str,
    streaming: bool,
    encrypts_reasoning: bool,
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

    def encode(message: Message) -> bytes:
        return b",".join(map(dumps, _items(message, is_own=message.origin == origin)))

    key = f"responses {origin}"
    history = [message.cached(key, encode) for message in paired(request.messages)]
    return splice(merge(fields, settings.extra), "input", history)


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
