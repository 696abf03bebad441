"""One attempt at a task: the part that every contestant shares, and Surefoot's own."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surefoot.agent import Agent
from surefoot.core.context import Context
from surefoot.core.errors import BadRequestError, ModelError, ServerError, ToolCallingUnsupported
from surefoot.core.messages import Message, ToolCall, ToolResult
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Request, Response, Settings, ToolSpec, load
from surefoot.core.tools import Tool
from surefoot.evaluation.checks import check
from surefoot.evaluation.journal import Outcome, digest, digest_files
from surefoot.evaluation.mocks import Call, mock_function
from surefoot.evaluation.suite import Suite, Task
from surefoot.evaluation.transcript import Exchange, render
from surefoot.policies import Policy


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    temperature: float = 0.0
    max_tokens: int = 512
    max_steps: int = 10


def product_digest() -> str:
    """Changes with any code that can change an outcome."""
    root = Path(__file__).parent.parent
    return digest_files(root / p for p in ("agent.py", "core", "control", "models", "policies", "evaluation"))


def definition_of(suite: Suite, task: Task) -> str:
    tools = [suite.tools[name].model_dump() for name in task.tools if name in suite.tools]
    return digest([suite.instructions, task.model_dump(), tools])


class Attempt:
    """Holds a task's fresh tools, gathers what happens, and scores the end."""

    def __init__(self, suite: Suite, task: Task) -> None:
        self.task, self.instructions = task, suite.instructions
        self._definition = definition_of(suite, task)
        self.calls: list[Call] = []
        self.exchanges: list[Exchange] = []
        declared = {name: suite.tools[name] for name in task.tools if name in suite.tools}
        self.specs = {name: ToolSpec(name, t.description, t.json_schema()) for name, t in declared.items()}
        self.functions = {name: mock_function(name, tool, self.calls) for name, tool in declared.items()}
        self.interventions = Counter[str]()
        self.lacked_tools = False
        self._began = time.monotonic()

    def finish(self, status: str, answer: str) -> tuple[Outcome, str]:
        """The outcome and the transcript."""
        outcome = Outcome(
            task=self.task.id,
            kind=self.task.kind,
            status=status,
            answer=answer,
            problem=check(self.task, status=status, answer=answer, calls=self.calls),
            model_calls=len(self.exchanges),
            input_tokens=sum(exchange.input_tokens for exchange in self.exchanges),
            output_tokens=sum(exchange.output_tokens for exchange in self.exchanges),
            seconds=round(time.monotonic() - self._began, 2),
            interventions=dict(self.interventions),
            lacked_tools=self.lacked_tools,
            definition=self._definition,
        )
        return outcome, render(self.task, outcome, self.exchanges, self.calls)


async def solve(
    attempt: Attempt,
    model: Model,
    limits: Limits,
    *,
    hardening: bool,
    python_tools: Mapping[str, Tool] | None = None,
    policies: Iterable[Policy] = (),
) -> tuple[str, str]:
    """Run an agent on the task, and return its status and answer. An outage is raised, never scored."""
    mocks = {name: Tool(attempt.functions[name], spec=spec) for name, spec in attempt.specs.items()}
    tools = {**(python_tools or {}), **mocks}
    offered = [tools[name] for name in attempt.task.tools]
    await load(model)
    if offered and not (hardening or model.profile.native_tools):
        # The agent would refuse to run. A plain client's tools are dropped, which is the fairer baseline.
        attempt.lacked_tools, offered = True, []
    agent = Agent(
        _Recorded(model, attempt),
        tools=offered,
        instructions=attempt.instructions,
        extensions=[_PythonCalls(attempt)],
        max_steps=limits.max_steps,
        control=hardening,
        policies=list(policies),
        settings=Settings(temperature=limits.temperature, max_tokens=limits.max_tokens),
    )
    try:
        result = await agent.run(attempt.task.prompt)
    except ModelError as error:
        if _is_outage(error):
            raise
        attempt.lacked_tools |= isinstance(error, ToolCallingUnsupported)
        return "error", f"{type(error).__name__}: {error}"
    if isinstance(result.error, ModelError) and _is_outage(result.error):
        raise result.error
    attempt.interventions.update(item.kind for item in result.interventions)
    return str(result.status), result.text


def _is_outage(error: ModelError) -> bool:
    # Servers answer 500 to a reply that they cannot parse, and would do so at every resume.
    if isinstance(error, ServerError):
        return error.status not in (None, 500)
    return not isinstance(error, BadRequestError) or error.status == 404


class _PythonCalls:
    """Notes calls to the user's own tools. Declared tools note theirs."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    async def wrap_tool(
        self, context: Context, call: ToolCall, proceed: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        result = await proceed(call)
        if call.name not in self._attempt.functions:
            value: Any = result.content
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
            self._attempt.calls.append(Call(call.name, call.arguments, value))
        return result


class _Recorded(ModelWrapper):
    """Sits under the hardening, where it sees what really crosses to the model."""

    def __init__(self, model: Model, attempt: Attempt) -> None:
        super().__init__(model)
        self._attempt = attempt

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        head = [("tools", ", ".join(tool.name for tool in request.tools)), ("system", request.instructions)]
        exchange = Exchange(
            [part for part in head if part[1]] + [(m.role, _text(m)) for m in request.messages]
        )
        self._attempt.exchanges.append(exchange)
        try:
            async with aclosing(self.model.stream(request)) as events:
                async for event in events:
                    if isinstance(event, Response):
                        exchange.reply = _text(event.message)
                        if usage := event.usage:
                            exchange.input_tokens = usage.input_tokens
                            exchange.output_tokens = usage.output_tokens
                    yield event
        except ModelError as error:
            exchange.reply = f"({type(error).__name__}: {error})"
            raise


def _text(message: Message) -> str:
    parts = [
        message.reasoning and f"(reasoning) {message.reasoning}",
        message.text,
        *(f"(call) {call.name} {call.raw_arguments}" for call in message.calls),
        *(result.content for result in message.results),
    ]
    return "\n".join(filter(None, parts))
