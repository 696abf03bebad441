"""Surefoot's values as attributes of the OpenTelemetry GenAI semantic conventions."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, TypeAlias

from surefoot.core.messages import Document, Image, Message, Part, Reasoning, Text, ToolCall, ToolResult
from surefoot.core.model import Request, Response, Usage

Attributes: TypeAlias = dict[str, Any]

_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_FINISH_REASONS = {"calls": "tool_call", "filtered": "content_filter"}
_SETTINGS = {
    "temperature": "gen_ai.request.temperature",
    "top_p": "gen_ai.request.top_p",
    "max_tokens": "gen_ai.request.max_tokens",
    "stop": "gen_ai.request.stop_sequences",
    "seed": "gen_ai.request.seed",
    "reasoning_effort": "gen_ai.request.reasoning.level",
}
_USAGE_DETAILS = {
    "gen_ai.usage.cache_read.input_tokens": "cached_tokens",
    "gen_ai.usage.cache_write.input_tokens": "cache_write_tokens",
    "gen_ai.usage.cache_creation.input_tokens": "cache_write_tokens",  # Its former name.
    "gen_ai.usage.reasoning.output_tokens": "reasoning_tokens",
}


def of_model(provider: str, name: str) -> Attributes:
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": name}


def of_request(request: Request, *, content: bool) -> Attributes:
    found = {key: v for name, key in _SETTINGS.items() if (v := getattr(request.settings, name)) is not None}
    if request.output_schema:
        found["gen_ai.output.type"] = "json"
    if content:
        found |= of_input(request.messages)
        if request.instructions:
            found["gen_ai.system_instructions"] = _json([_part(Text(request.instructions))])
    return found


def of_response(response: Response, *, content: bool) -> Attributes:
    reason = _FINISH_REASONS.get(response.finish_reason, response.finish_reason)
    found: Attributes = {"gen_ai.response.finish_reasons": [reason]}
    return found | of_output(response.message, reason) if content else found


def of_usage(usage: Usage | None, *, since: Usage | None = None) -> Attributes:
    """Nothing, unless the provider reported something."""
    since = since or Usage()
    if usage is None or usage.total_tokens == since.total_tokens:
        return {}
    details = {key: getattr(usage, name) - getattr(since, name) for key, name in _USAGE_DETAILS.items()}
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens - since.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens - since.output_tokens,
        **{key: count for key, count in details.items() if count},
    }


def of_cost(cost: float | None) -> Attributes:
    """In US dollars. The conventions have no attribute for it."""
    return {} if cost is None else {"surefoot.cost": float(cost)}


def of_input(messages: Sequence[Message]) -> Attributes:
    encoded = (message.cached("telemetry", lambda m: _json(_message(m))) for message in messages)
    return {"gen_ai.input.messages": f"[{','.join(encoded)}]"}


def of_output(message: Message, finish_reason: str) -> Attributes:
    return {"gen_ai.output.messages": _json([_message(message) | {"finish_reason": finish_reason}])}


def encodable(text: str) -> str:
    """A lone surrogate would make an exporter drop the attribute, or its whole batch."""
    return text.encode(errors="backslashreplace").decode()


def _message(message: Message) -> dict[str, Any]:
    return {"role": message.role, "parts": [found for part in message.parts if (found := _part(part))]}


def _part(part: Part) -> dict[str, Any] | None:
    if isinstance(part, Text | Reasoning):
        return {"type": "text" if isinstance(part, Text) else "reasoning", "content": part.text}
    if isinstance(part, ToolCall):
        arguments = part.raw_arguments if part.problem else part.arguments
        return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": arguments}
    if isinstance(part, ToolResult):
        return {"type": "tool_call_response", "id": part.call_id, "response": part.content}
    if isinstance(part, Image | Document):  # The bytes are large, and a signed URL is a key.
        return {"type": type(part).__name__.lower(), "mime_type": part.media_type}
    return None


def _json(value: object) -> str:
    return encodable(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str))
