"""Requests, as Chat Completions wants them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from surefoot.core.messages import Document, Image, Message, Opaque, Reasoning, Text, ToolCall
from surefoot.core.model import TOOL_CHOICE_MODES, Request
from surefoot.models import schemas
from surefoot.models.history import paired
from surefoot.models.presets import Quirks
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
