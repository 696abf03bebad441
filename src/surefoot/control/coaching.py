"""Leads a small model through a turn. `Profile.coached` switches it on.

Such a model is at its best on a first message. After a result it copies its last call, or answers too early.
So it is asked afresh each time, with what is known so far, and a repeated call means that it is done.
"""

from __future__ import annotations

import json
import re
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace

from surefoot.control.markup import defuse
from surefoot.control.mending import rebuilt
from surefoot.control.progress import Progress
from surefoot.control.synthesis import restated, turn_start
from surefoot.core.events import Intervention
from surefoot.core.messages import Message, ToolCall, ToolResult
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Request, Response, Usage, complete
from surefoot.core.tools import Tool

_MOST_FACTS = 1500  # Characters. Beyond that, reading everything again at each step takes too long.
_LONGEST_TASK = 600
_ANSWER_OR_CALL = (
    "If the result above answers the question, answer it in plain words. "
    "If not, call the tool that gets the missing fact."
)
_PENDING = r"(?i)\b(?:running|pending|queued|in.progress|waiting|not (?:yet|ready))\b"


class Coached(ModelWrapper):
    def __init__(self, model: Model, tools: Callable[[], Mapping[str, Tool]]) -> None:
        super().__init__(model)
        self._tools = tools

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        await self.load()
        turn = request.messages[turn_start(request.messages) :] if self.profile.coached else ()
        usage = None
        if request.settings.tool_choice in (None, "auto") and any(message.results for message in turn):
            response = await complete(self.model, replace(request, messages=_afresh(request.messages)))
            calls = self._new_calls(response.calls, turn)
            if len(calls) < len(response.calls):
                yield Intervention(
                    "repeated_call", "a call was made that way before, and nothing has changed"
                )
            if calls or not response.calls:
                yield rebuilt(response, response.text, calls)
                return
            request, usage = replace(request, messages=restated(request.messages), tools=()), response.usage
        async with aclosing(self.model.stream(request)) as events:
            async for event in events:
                if usage and isinstance(event, Response):
                    event = replace(event, usage=usage + (event.usage or Usage()))
                yield event

    def _new_calls(self, calls: Sequence[ToolCall], turn: Sequence[Message]) -> list[ToolCall]:
        progress = Progress(self._tools())
        for message in turn:
            progress.read(message)
        waiting = [call for call, result in _outcomes(turn) if re.search(_PENDING, result.content[:200])]
        return [call for call in calls if call in waiting or not progress.earlier_result(call)]


def _outcomes(turn: Sequence[Message]) -> list[tuple[ToolCall, ToolResult]]:
    calls = {call.id: call for message in turn for call in message.calls}
    return [(calls[r.call_id], r) for message in turn for r in message.results if r.call_id in calls]


def _afresh(messages: Sequence[Message]) -> list[Message]:
    """What is known and then the task, as one first message, while that is short."""
    start = turn_start(messages)
    task, outcomes = messages[start], _outcomes(messages[start:])
    facts = defuse("\n".join(dict.fromkeys(_fact(call, result) for call, result in outcomes)))
    if messages[-1].role != "tool" or outcomes[-1][1].error:
        return list(messages)
    if len(facts) > _MOST_FACTS or len(task.text) > _LONGEST_TASK:
        return [*messages, Message.harness(_ANSWER_OR_CALL)]
    return [
        *messages[:start],
        Message("user", Message.user(f"{facts}\n\n", *task.parts).parts, origin="harness"),
    ]


def _fact(call: ToolCall, result: ToolResult) -> str:
    values = (v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in call.arguments.values())
    about = ", ".join(value[:100] for value in values) or call.name
    return f"I already know this about {about}: {result.content.strip()}"
