"""Tools for a model that has no native ones: described in the prompt, with calls and results as text."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from surefoot.control.markup import defuse
from surefoot.control.synthesis import restated
from surefoot.core.events import Intervention
from surefoot.core.messages import Message, Text, ToolCall, ToolResult
from surefoot.core.model import Profile, Request, ToolSpec

_HOW_TO_CALL = """\
You have access to the following tools:
<tools>{tools}</tools>

To use tools, reply in this format and with no other text:
<tool_call>[{{"name": "func_name", "arguments": {{"argument1": "value1"}}}}]</tool_call>
Never guess what a tool would return. When you have what you need, answer in plain words."""


def with_prompted_tools(request: Request, profile: Profile, prose: Sequence[Message]) -> Request:
    """The same request with no trace of native tool calling. `prose` is its history, from `add_as_prose`."""
    choice, messages = request.settings.tool_choice, list(prose)
    plain = replace(
        request, tools=(), settings=replace(request.settings, tool_choice=None, parallel_tool_calls=None)
    )
    if not request.tools:
        return replace(plain, messages=messages)
    if choice == "none":
        return replace(plain, messages=as_prose(restated(request.messages)))

    schema = None  # It would keep the model from writing a call.
    if choice not in (None, "auto"):
        allowed = [tool for tool in request.tools if choice in ("required", tool.name)]
        add_as_prose(messages, Message.harness(f"Call {'a tool' if choice == 'required' else choice} now."))
        if profile.constrained_decoding and not any("$defs" in tool.parameters for tool in allowed):
            schema = _call_schema(allowed)
    listing = defuse(
        json.dumps([_describe(tool) for tool in request.tools], ensure_ascii=False, default=dict)
    )
    instructions = f"{request.instructions}\n\n{_HOW_TO_CALL.format(tools=listing)}".strip()
    return replace(plain, messages=messages, instructions=instructions, output_schema=schema)


def as_prose(messages: Sequence[Message]) -> list[Message]:
    prose: list[Message] = []
    for message in messages:
        add_as_prose(prose, message)
    return prose


def add_as_prose(prose: list[Message], message: Message) -> None:
    """Chat templates without tools often insist that user and assistant take turns, so equal roles merge."""
    if not message.parts:
        return
    message = message.cached("prompted", _as_text)
    if prose and prose[-1].role == message.role:
        message = Message(message.role, (*prose.pop().parts, Text("\n\n"), *message.parts))
    prose.append(message)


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


def prompted_notice(request: Request) -> Intervention | None:
    """It is given once, as a turn opens."""
    opens_a_turn = any(last.role == "user" and last.origin is None for last in request.messages[-1:])
    if request.tools and opens_a_turn:
        return Intervention("prompted_tools", "no native tools, so they are described in the prompt")
    return None
