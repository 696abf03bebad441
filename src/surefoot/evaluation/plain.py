"""The baseline for a model without native tools: the prompted loop that anyone would write first."""

from __future__ import annotations

import json
import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import asdict, replace

from surefoot.core.messages import Message, ToolCall
from surefoot.core.model import ModelEvent, ModelWrapper, Profile, Request, Response, complete

_PROMPT = """You have these tools:
{tools}

To call a tool, reply with one such block for each call, and nothing else:
<tool_call>{{"name": "TOOL_NAME", "arguments": {{"PARAMETER": "VALUE"}}}}</tool_call>
You then get the result. When you need no tool, reply in plain words."""
# A small model copies tags around a result into its reply, and after a bare result it repeats its call.
_RESULT = "Result of the tool call:"
_GO_ON = "If the result above answers the question, answer it in plain words. If not, call the next tool."
_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|(?=<tool_call>)|\Z)", re.DOTALL)


class PlainPrompted(ModelWrapper):
    """Lists the tools in the prompt, and reads well-formed calls. It mends nothing and never asks again."""

    @property
    def profile(self) -> Profile:
        return replace(self.model.profile, native_tools=True)

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        listed = "\n".join(json.dumps(asdict(tool), ensure_ascii=False) for tool in request.tools)
        parts = [request.instructions, listed and _PROMPT.format(tools=listed)]
        plain = replace(
            request,
            tools=(),
            instructions="\n\n".join(filter(None, parts)),
            messages=_as_text(request),
            # Without the stop, a model goes on to make up the result.
            settings=replace(
                request.settings, tool_choice=None, parallel_tool_calls=None, stop=[f"\n{_RESULT}"]
            ),
        )
        response = await complete(self.model, plain)
        yield _with_calls(response) if request.tools else response


def _as_text(request: Request) -> list[Message]:
    messages: list[Message] = []
    for message in request.messages:
        if message.calls:
            calls = [{"name": call.name, "arguments": call.arguments} for call in message.calls]
            blocks = [f"<tool_call>{json.dumps(call, ensure_ascii=False)}</tool_call>" for call in calls]
            message = Message.assistant("\n".join(filter(None, [message.text, *blocks])))
        elif message.results:
            blocks = [f"{_RESULT}\n{result.content}" for result in message.results]
            if messages and messages[-1].role == "user":  # Many templates want the roles to alternate.
                blocks.insert(0, messages.pop().text.removesuffix(f"\n\n{_GO_ON}"))
            message = Message.user("\n\n".join([*blocks, _GO_ON]))
        messages.append(message)
    return messages


def _with_calls(response: Response) -> Response:
    calls = []
    for block in _CALL.findall(response.text):
        with suppress(ValueError, RecursionError):
            value = json.loads(block)
            for item in value if isinstance(value, list) else [value]:
                match item:
                    case {"name": str(name)} if isinstance(item.get("arguments", {}), dict):
                        calls.append(ToolCall(name, item.get("arguments", {})))
    if not calls:
        return response
    before = response.text.partition("<tool_call>")[0].strip()
    return replace(
        response, message=Message.assistant(*filter(None, [before]), *calls), finish_reason="calls"
    )
