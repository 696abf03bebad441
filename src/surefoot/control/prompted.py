"""Tools for a model that has no native ones: described in the prompt, with calls and results as text."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from surefoot.control.markup import defuse
from surefoot.core.messages import Message, Text, ToolCall, ToolResult
from surefoot.core.model import Profile, Request, ToolSpec

_HOW_TO_CALL = """\
You have access to the following tools:
<tools>
{tools}
</tools>

To use a tool, reply in exactly this format and with no other text:
<tool_call>[{{"name": "tool_name", "arguments": {{"argument": "value"}}}}]</tool_call>
Never guess what a tool would return. When you have what you need, answer in plain words."""


def with_prompted_tools(request: Request, profile: Profile) -> Request:
    """The same request with no trace of native tool calling."""
    messages = _alternating([message.cached("prompted", _as_text) for message in request.messages])
    instructions, schema = request.instructions, request.output_schema
    choice = request.settings.tool_choice
    if request.tools:
        schema = schema if choice == "none" else None  # It would keep the model from writing a call.
        # Also when tools are off, so that the server can reuse the prompt that it has read.
        listing = "\n".join(map(_describe, request.tools))
        instructions = f"{instructions}\n\n{_HOW_TO_CALL.format(tools=listing)}".strip()
    if request.tools and choice not in (None, "auto", "none"):
        allowed = [tool for tool in request.tools if choice in ("required", tool.name)]
        demand = "Call a tool now." if choice == "required" else f"Call {choice} now."
        messages = _alternating([*messages, Message.harness(demand)])
        if profile.constrained_decoding and not any("$defs" in tool.parameters for tool in allowed):
            schema = _call_schema(allowed)
    settings = replace(request.settings, tool_choice=None, parallel_tool_calls=None)
    return replace(
        request,
        messages=messages,
        tools=(),
        instructions=instructions,
        settings=settings,
        output_schema=schema,
    )


def _describe(tool: ToolSpec) -> str:
    noise = ("type", "additionalProperties", "$schema")
    parameters = {key: value for key, value in tool.parameters.items() if key not in noise}
    described = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return defuse(json.dumps(described, ensure_ascii=False, default=dict))


def _call_schema(tools: Sequence[ToolSpec]) -> Mapping[str, Any]:
    return {
        "anyOf": [
            {
                "type": "object",
                "properties": {"name": {"const": tool.name}, "arguments": tool.parameters},
                "required": ["name", "arguments"],
                "additionalProperties": False,
            }
            for tool in tools
        ]
    }


def _as_text(message: Message) -> Message:
    if message.role == "tool":
        return Message.harness("\n\n".join(map(_result, message.results)))
    if calls := message.calls:
        return Message("assistant", (Text(f"{message.text}\n{_calls(calls)}".strip()),))
    return message


def _calls(calls: Sequence[ToolCall]) -> str:
    listed = [{"name": call.name, "arguments": call.arguments} for call in calls]
    return f"<tool_call>{defuse(json.dumps(listed, ensure_ascii=False))}</tool_call>"


def _result(result: ToolResult) -> str:
    return f"<tool_response>\n{defuse(result.content)}\n</tool_response>"


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """Chat templates without tools often insist that user and assistant take turns."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role:
            merged[-1] = Message(message.role, (*merged[-1].parts, Text("\n\n"), *message.parts))
        else:
            merged.append(message)
    return merged
