"""Requests, as Chat Completions wants them."""

from __future__ import annotations

from typing import Any

from surefoot.core.messages import Document, Image, Message, Reasoning, Text, ToolCall
from surefoot.core.model import TOOL_CHOICE_MODES, Request, ToolSpec
from surefoot.models.wire import dumps, media_url, splice


def encode_request(
    request: Request, *, model: str, origin: str, streaming: bool, max_tokens_field: str
) -> bytes:
    settings = request.settings
    fields: dict[str, Any] = {
        "model": model,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        max_tokens_field: settings.max_tokens,
        "stop": settings.stop,
        "seed": settings.seed,
        "reasoning_effort": settings.reasoning_effort,
    }
    if streaming:
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
    if request.tools:
        fields["tools"] = [_tool(tool) for tool in request.tools]
        fields["tool_choice"] = _tool_choice(settings.tool_choice)
        fields["parallel_tool_calls"] = settings.parallel_tool_calls
    if request.output_schema is not None:
        schema = {"name": "output", "schema": request.output_schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}

    def encode(message: Message) -> bytes:
        return b",".join(map(dumps, _messages(message, is_own=message.origin == origin)))

    key = ("chat", origin)
    system = dumps({"role": "system", "content": request.instructions}) if request.instructions else b""
    history = [message.cached(key, encode) for message in request.messages]
    return splice(fields | dict(settings.extra), "messages", [system, *history])


def _tool(tool: ToolSpec) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _tool_choice(choice: str | None) -> object:
    if choice is None or choice in TOOL_CHOICE_MODES:
        return choice
    return {"type": "function", "function": {"name": choice}}


def _messages(message: Message, *, is_own: bool) -> list[dict[str, Any]]:
    if message.role == "tool":
        return [{"role": "tool", "tool_call_id": r.call_id, "content": r.content} for r in message.results]
    if message.role == "assistant":
        return _assistant(message, is_own=is_own)
    if all(isinstance(part, Text) for part in message.parts):
        return [{"role": message.role, "content": message.text}]
    content = [_content(part) for part in message.parts if isinstance(part, Text | Image | Document)]
    return [{"role": message.role, "content": content}]


def _content(part: Text | Image | Document) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": media_url(part)}}
    return {"type": "file", "file": {"filename": part.name, "file_data": media_url(part)}}


def _assistant(message: Message, *, is_own: bool) -> list[dict[str, Any]]:
    calls = [_call(call, is_own=is_own) for call in message.calls]
    if not calls and not message.text.strip():
        return []
    encoded: dict[str, Any] = {"role": "assistant", "content": message.text or None}
    if calls:
        encoded["tool_calls"] = calls
    for part in message.parts:
        if is_own and isinstance(part, Reasoning) and part.provider_data:
            encoded[part.provider_data["field"]] = part.text
    return [encoded]


def _call(call: ToolCall, *, is_own: bool) -> dict[str, Any]:
    # Never the raw text: servers parse old arguments, and would refuse broken ones for ever.
    function = {"name": call.name, "arguments": dumps(call.arguments).decode()}
    return {
        "id": call.id,
        "type": "function",
        "function": function,
        **((is_own and call.provider_data) or {}),
    }
