"""Plays recorded replies and results through today's hardening, with no model and no tool."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from surefoot.agent import Agent
from surefoot.core import records
from surefoot.core.batch import failure, show_call
from surefoot.core.context import Context
from surefoot.core.extension import Step, Stop
from surefoot.core.messages import Message, ToolCall, ToolResult
from surefoot.core.model import Request, Response, ToolSpec
from surefoot.core.result import Result, Status
from surefoot.core.store import Entry, MemoryStore
from surefoot.core.tools import Tool
from surefoot.testing.scripted import ScriptedModel

_SESSION = "replay"


@dataclass(frozen=True, slots=True)
class RecordedStep:
    """A reply as the model gave it, and a result for each of its calls."""

    reply: Message
    results: Sequence[ToolResult] = ()


@dataclass(frozen=True, slots=True)
class RecordedTurn:
    """A prompt and what followed. A turn that ends on a call was cut off by its recorder."""

    prompt: Message
    steps: Sequence[RecordedStep]

    @property
    def messages(self) -> list[Message]:
        messages = [self.prompt]
        for step in self.steps:
            if step.reply.calls:
                messages += [step.reply, Message("tool", tuple(step.results))]
            elif step.reply.text.strip():
                messages.append(step.reply)
        return messages


@dataclass(frozen=True, slots=True)
class Replayed:
    """What became of a turn. `difference` is the first way in which it left the recording, if any."""

    result: Result
    difference: str | None


async def replay(
    turns: Sequence[RecordedTurn], *, tools: Sequence[Tool] | None = None, **options: Any
) -> list[Replayed]:
    """Play each turn on top of the recorded ones before it, so that one difference causes no others.

    `tools` give the schemas and traits, and never run. Without them, each tool that was called is
    offered with an open schema. `options` go to `Agent`. A model that is asked again repeats itself.
    """
    if tools is None:
        names = dict.fromkeys(c.name for turn in turns for step in turn.steps for c in step.reply.calls)
        tools = [Tool(_never_runs, spec=ToolSpec(name, "", {"type": "object"})) for name in names]
    history: list[Entry] = []
    played = []
    for turn in turns:
        store, player = MemoryStore(), _Player(turn)
        await store.append(_SESSION, history, expected=0)
        model = ScriptedModel(player.reply, repeat_last=True, chunk_size=64)
        agent = Agent(model, tools=tools, extensions=[player], store=store, **options)
        result = await agent.run(turn.prompt, session=_SESSION)
        played.append(Replayed(result, player.difference(result)))
        history += [Entry("message", records.dump_message(message)) for message in turn.messages]
    return played


def _never_runs(**arguments: Any) -> None:
    raise AssertionError("A replay takes its results from the recording.")


class _Player:
    """Stands in for the model and, as an extension, for the tools."""

    def __init__(self, turn: RecordedTurn) -> None:
        self._steps = turn.steps
        self._asked = 0
        self._ran: list[ToolCall] = []
        self._unused: list[tuple[ToolCall, ToolResult]] = []

    def reply(self, request: Request) -> Response:
        step = self._steps[min(self._asked, len(self._steps) - 1)]
        self._asked += 1
        self._unused = list(zip(step.reply.calls, step.results, strict=True))
        return Response(message=step.reply, finish_reason="calls" if step.results else "stop")

    async def wrap_tool(
        self, context: Context, call: ToolCall, proceed: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        self._ran.append(call)
        for index, (recorded, _) in enumerate(self._unused):
            if recorded == call:
                return self._unused.pop(index)[1]
        return failure(call, "LookupError", "The recording has no result for this call.")

    def after_step(self, context: Context, step: Step) -> Stop | None:
        is_used_up = self._asked >= len(self._steps)
        return Stop("The recording ends here.") if is_used_up and step.results else None

    def difference(self, result: Result) -> str | None:
        recorded = [call for step in self._steps for call in step.reply.calls]
        for ran, expected in zip(self._ran, recorded, strict=False):
            if ran != expected:
                return f"{show_call(ran)} ran in place of {show_call(expected)}"
        if len(self._ran) > len(recorded):
            return f"{show_call(self._ran[len(recorded)])} ran, and had not before"
        if len(self._ran) < len(recorded):
            return f"{show_call(recorded[len(self._ran)])} did not run"
        if self._asked != len(self._steps):
            return f"the model was called {self._asked} times, not {len(self._steps)}"
        if result.status is not Status.ANSWERED:
            return f"the run ended as {result.status}"
        last = self._steps[-1].reply
        return None if last.calls or result.text == last.text else "the answer changed"
