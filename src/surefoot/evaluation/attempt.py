"""One attempt at a task: the part that every contestant shares, Surefoot's own, and its transcript."""

from __future__ import annotations

import copy
import inspect
import json
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from surefoot.agent import Agent
from surefoot.core.context import Context
from surefoot.core.errors import BadRequestError, ModelError, ServerError
from surefoot.core.messages import Message, ToolCall, ToolResult, new_id
from surefoot.core.model import (
    Model,
    ModelEvent,
    ModelWrapper,
    Request,
    Response,
    Settings,
    ToolSpec,
    load,
    priced,
)
from surefoot.core.money import cost_of_reply, total
from surefoot.core.result import Result
from surefoot.core.tools import Tool
from surefoot.evaluation.cache import Cached, ReplyCache, Savings
from surefoot.evaluation.checks import check
from surefoot.evaluation.journal import Outcome, digest, digest_files
from surefoot.evaluation.mocks import Call, mock_function
from surefoot.evaluation.own_agent import OwnAgent
from surefoot.evaluation.plain import PlainPrompted
from surefoot.evaluation.suite import Suite, Task, Turn
from surefoot.policies import Policy


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    temperature: float = 0.0
    max_tokens: int = 512
    max_steps: int = 10


def product_digest() -> str:
    """Changes with any code that can change an outcome."""
    root = Path(__file__).parent.parent
    parts = (
        "agent",
        "assembly.py",
        "core",
        "control",
        "evidence",
        "harness",
        "models",
        "policies",
        "evaluation",
    )
    return digest_files(root / part for part in parts)


def source_of(function: object) -> str | None:
    """Changes with the file that defines a function."""
    with suppress(TypeError, OSError):  # Not every callable has a file.
        inner: Any = getattr(function, "func", function)
        return digest_files([Path(inspect.getfile(inspect.unwrap(inner)))])
    return None


def definition_of(suite: Suite, task: Task) -> str:
    tools = [suite.tools[name].model_dump() for name in task.tools if name in suite.tools]
    checks = [source_of(suite.checks.get(turn.check)) for turn in task.turns if turn.check]
    return digest([suite.instructions, suite.state, task.model_dump(), tools, checks])


class Attempt:
    """Holds a task's fresh tools and its current turn, gathers what happens, and scores the end."""

    def __init__(self, suite: Suite, task: Task) -> None:
        self.task, self.instructions = task, suite.instructions
        self.turn: Turn = task
        self.definition, self._checks = definition_of(suite, task), suite.checks
        self.calls: list[Call] = []
        self.exchanges: list[Exchange] = []
        self.state = copy.deepcopy(suite.first_state(task))
        self.declared = {name: suite.tools[name] for name in task.tools if name in suite.tools}
        self.specs = {
            name: ToolSpec(name, t.description, t.json_schema()) for name, t in self.declared.items()
        }
        self.functions = {
            name: mock_function(name, tool, self.calls, self.state) for name, tool in self.declared.items()
        }
        self.interventions = Counter[str]()
        self.savings = Savings()
        self.lacked_tools = False
        self.asked_approval = False
        self._turns_done = self._earlier_calls = 0
        self._problem: str | None = None
        self._began = time.monotonic()

    def tools(self) -> dict[str, Tool]:
        return {
            name: Tool(
                self.functions[name],
                spec=self.specs[name],
                read_only=tool.read_only,
                polls=tool.polls,
                approval=tool.approval,
            )
            for name, tool in self.declared.items()
        }

    def extensions(self) -> list[object]:
        return [_PythonCalls(self)]

    async def converse(self, agent: Agent) -> tuple[str, str]:
        """Play the user, until a turn fails or the last one ends."""
        session = new_id("session")
        while True:
            result = await agent.run(self.turn.prompt, session=session)
            for _ in range(agent.max_steps):
                if not result.approvals or self.turn.approve is None:
                    break
                self.asked_approval = True
                decisions = [
                    item.approve() if self.turn.approve else item.deny() for item in result.approvals
                ]
                result = await agent.run(session=session, decisions=decisions)
            raise_outage(result)
            self.interventions.update(item.kind for item in result.interventions)
            if not self.next_turn(str(result.status), result.text):
                return str(result.status), result.text

    def next_turn(self, status: str, answer: str) -> bool:
        """Score the current turn, and move on if it is solved and another follows."""
        self._problem = self.judge(status, answer)
        if self._problem or self._turns_done == len(self.task.then):
            return False
        self.turn = self.task.then[self._turns_done]
        self._turns_done += 1
        self._earlier_calls, self._problem, self.asked_approval = len(self.calls), None, False
        return True

    def judge(self, status: str, answer: str) -> str:
        problem = check(
            self.task,
            turn=self.turn,
            status=status,
            answer=answer,
            calls=self.calls[self._earlier_calls :],
            earlier=self.calls[: self._earlier_calls],
            state=self.state,
            function=self._checks[self.turn.check] if self.turn.check else None,
        )
        if self.turn.approve is not None and not self.asked_approval:
            problem = problem or "no approval was asked for"
        return f"in turn {self._turns_done + 1}, {problem}" if problem and self.task.then else problem

    def finish(self, status: str, answer: str) -> tuple[Outcome, str]:
        """The outcome and the transcript."""
        if self._problem is None and self.next_turn(status, answer):
            self._problem = f"turn {self._turns_done + 1} was never run"
        outcome = Outcome(
            task=self.task.id,
            kind=self.task.kind,
            status=status,
            answer=answer,
            problem=self._problem or "",
            model_calls=len(self.exchanges),
            input_tokens=sum(exchange.input_tokens for exchange in self.exchanges),
            output_tokens=sum(exchange.output_tokens for exchange in self.exchanges),
            cost=total(exchange.cost for exchange in self.exchanges if not exchange.has_failed),
            seconds=round(time.monotonic() - self._began + self.savings.seconds, 2),
            interventions=dict(self.interventions),
            lacked_tools=self.lacked_tools,
            definition=self.definition,
            cached_calls=self.savings.calls,
            cached_seconds=round(self.savings.seconds, 2),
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
    cache: ReplyCache | None = None,
    agent: OwnAgent | None = None,
) -> tuple[str, str]:
    """Run an agent on the task, and return its last status and answer. An outage is raised, never scored."""
    tools = {**(python_tools or {}), **attempt.tools()}
    await load(model)
    model = _Recorded(priced(Cached(model, cache, attempt.savings) if cache else model), attempt)
    if not (hardening or model.profile.native_tools):
        attempt.lacked_tools, model = True, PlainPrompted(model)
    build = agent.adapted if agent else partial(Agent, control=hardening)
    built = build(
        model,
        tools=[tools[name] for name in attempt.task.tools or attempt.tools() if name in tools],
        instructions=attempt.instructions,
        extensions=attempt.extensions(),
        max_steps=limits.max_steps,
        policies=list(policies),
        settings=Settings(temperature=limits.temperature, max_tokens=limits.max_tokens),
    )
    try:
        return await attempt.converse(built)
    except ModelError as error:
        if _is_outage(error):
            raise
        return "error", f"{type(error).__name__}: {error}"


def raise_outage(result: Result) -> None:
    if isinstance(result.error, ModelError) and _is_outage(result.error):
        raise result.error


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
                        exchange.cost = cost_of_reply(event, self.profile)
                        if usage := event.usage:
                            exchange.input_tokens = usage.input_tokens
                            exchange.output_tokens = usage.output_tokens
                    yield event
        except ModelError as error:
            exchange.reply = f"({type(error).__name__}: {error})"
            exchange.has_failed = True
            raise


def _text(message: Message) -> str:
    parts = [
        message.reasoning and f"(reasoning) {message.reasoning}",
        message.text,
        *(f"(call) {call.name} {call.raw_arguments}" for call in message.calls),
        *(result.content for result in message.results),
    ]
    return "\n".join(filter(None, parts))


@dataclass(slots=True)
class Exchange:
    """One model call. `sent` holds (role, text) pairs, and `reply` is from before any repair."""

    sent: list[tuple[str, str]]
    reply: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    has_failed: bool = False


def render(task: Task, outcome: Outcome, exchanges: Sequence[Exchange], calls: Sequence[Call]) -> str:
    """What a model was sent and what it wrote, as text for a person."""
    verdict = "solved" if outcome.solved else f"not solved: {outcome.problem}"
    blocks = [f"Task {task.id} ({task.kind}), {verdict}\n" + "\n".join(turn.prompt for turn in task.turns)]
    earlier: list[tuple[str, str]] = []
    for number, exchange in enumerate(exchanges, 1):
        pairs = zip(earlier, exchange.sent, strict=False)
        same = next((i for i, (a, b) in enumerate(pairs) if a != b), min(len(earlier), len(exchange.sent)))
        heading = f"=== Model call {number}"
        if same:
            heading += f" (its first {same} parts are as before)"
        blocks.append(heading)
        blocks += [f"[{role}]\n{text}" for role, text in [*exchange.sent[same:], ("reply", exchange.reply)]]
        earlier = exchange.sent
    blocks.append("=== Tool calls")
    for call in calls:
        arguments, result = (
            json.dumps(v, ensure_ascii=False, default=str) for v in (call.arguments, call.result)
        )
        blocks.append(f"{call.name} {arguments} -> {result}")
    blocks.append(f"=== End: {outcome.status}\n{outcome.answer}\n")
    text = "\n\n".join(blocks).replace("\r\n", "\n")
    # People will `cat` this file.
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)
