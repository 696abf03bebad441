"""Tools for a model that has no native ones: described in the prompt, with calls and results as text."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from surefoot.control import coaching
from surefoot.control.markup import defuse
from surefoot.core.messages import Message, Text, ToolCall, ToolResult
from surefoot.core.model import Profile, Request, ToolSpec

_HOW_TO_CALL = """\
You have access to the following tools:
<tools>{tools}</tools>

To use tools, reply in this format and with no other text:
<tool_call>[{{"name": "func_name", "arguments": {{"argument1": "value1"}}}}]</tool_call>
Never guess what a tool would return. When you have what you need, answer in plain words."""


def with_prompted_tools(request: Request, profile: Profile) -> Request:
    """The same request with no trace of native tool calling."""
    choice, messages = request.settings.tool_choice, list(request.messages)
    plain = replace(
        request, tools=(), settings=replace(request.settings, tool_choice=None, parallel_tool_calls=None)
    )
    if not request.tools:
        return replace(plain, messages=_as_prose(messages))
    is_forced, is_coached = choice not in (None, "auto", "none"), coaching.is_small(profile)
    if choice == "none" or (is_coached and not is_forced and coaching.is_done(messages)):
        return replace(plain, messages=_as_prose(coaching.for_answering(messages)))
    if is_coached:
        coached = coaching.for_calling(request)
        request, messages = request if is_forced else coached, list(coached.messages)

    schema = None  # It would keep the model from writing a call.
    if is_forced:
        allowed = [tool for tool in request.tools if choice in ("required", tool.name)]
        messages.append(
            Message.harness(coaching.ASK_FOR_CALL if choice == "required" else f"Call {choice} now.")
        )
        if profile.constrained_decoding and not any("$defs" in tool.parameters for tool in allowed):
            schema = _call_schema(allowed)
    listing = defuse(
        json.dumps([_describe(tool) for tool in request.tools], ensure_ascii=False, default=dict)
    )
    instructions = f"{request.instructions}\n\n{_HOW_TO_CALL.format(tools=listing)}".strip()
    return replace(plain, messages=_as_prose(messages), instructions=instructions, output_schema=schema)


def _describe(tool: ToolSpec) -> dict[str, Any]:
    """Flat, because small models copy a schema's "properties" level into their arguments."""
    required = tool.parameters.get("required", ())
    parameters = {
        name: schema
        if name in required or not isinstance(schema, Mapping) or "default" in schema
        else {**schema, "optional": True}
        for name, schema in tool.parameters.get("properties", {}).items()
    }
    shared = {key: tool.parameters[key] for key in ("$defs", "definitions") if key in tool.parameters}
    return {"name": tool.name, "description": tool.description, "parameters": parameters, **shared}


def _as_prose(messages: Sequence[Message]) -> list[Message]:
    return _alternating([message.cached("prompted", _as_text) for message in messages if message.parts])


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
    # No tags around it, as small models copy those into their next reply.
    return defuse(f"Result of {result.name}:\n{result.content}")


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """Chat templates without tools often insist that user and assistant take turns."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role:
            merged[-1] = Message(message.role, (*merged[-1].parts, Text("\n\n"), *message.parts))
        else:
            merged.append(message)
    return merged
