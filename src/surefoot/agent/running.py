"""One run of an agent: checks its options, waits for a run under way, and passes from agent to agent."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypedDict

from surefoot.assembly import Blueprint
from surefoot.control.holding import HeldEvents
from surefoot.control.output import TypedOutput
from surefoot.core import following, intake
from surefoot.core.context import RunState
from surefoot.core.conversation import Conversation
from surefoot.core.errors import ConfigurationError, ConflictError, require
from surefoot.core.extension import settle
from surefoot.core.generics import Deps
from surefoot.core.handoff import Handoffs
from surefoot.core.intake import Prompt
from surefoot.core.loop import Loop, Setup
from surefoot.core.messages import Message
from surefoot.core.model import Model, Settings
from surefoot.core.recording import without_secrets
from surefoot.core.result import Decision, Result
from surefoot.core.streaming import Event
from surefoot.core.tools import ToolLike, toolbox
from surefoot.policies.budget import budgets_of, using
from surefoot.policies.defaults import SharedBudget

if TYPE_CHECKING:
    from surefoot.agent import Agent
    from surefoot.harness.subagent import Assignment

Instructions: TypeAlias = str | Callable[[Deps], str | Awaitable[str]]
Emit: TypeAlias = Callable[[Event], None]

_TRIES_AT_ANSWERING = 3  # Each conflict means that another request has stored its answers first.


class RunOptions(TypedDict, Generic[Deps], total=False):
    """`decisions` answer `result.approvals`. `results` maps the id of each of `result.calls` to its value.

    `instructions`, `tools` and `metadata` add to the agent's own, and `model` and `max_steps` replace them.
    `history` has the earlier messages of a conversation that the store does not hold.
    """

    deps: Deps
    settings: Settings | Mapping[str, Any] | None
    decisions: Sequence[Decision]
    results: Mapping[str, Any]
    metadata: Mapping[str, Any] | None
    model: Model | str | None
    instructions: Instructions[Deps] | None
    tools: Sequence[ToolLike] | None
    max_steps: int | None
    history: Sequence[Message] | None


def _ignore(event: Event) -> None:
    pass


class Run:
    """One call of `run`, `stream` or `step`, from its options to its result."""

    def __init__(
        self,
        agent: Agent[Any, Any],
        prompt: Prompt | None,
        session: str,
        options: Mapping[str, Any],
        emit: Emit = _ignore,
        *,
        one_step: bool = False,
        is_detached: bool = False,
        hold: bool = False,
        assignment: Assignment | None = None,
    ) -> None:
        known = ["session", "output", *RunOptions.__annotations__]
        for option in options.keys() - known:
            raise TypeError(f"Unknown option {option!r}. A run takes {', '.join(known)}.")
        self._agent, self._session, self._options = agent, session, options
        self._held = HeldEvents(emit) if hold else None
        self._emit = self._held or emit
        self._one_step, self._assignment = one_step, assignment
        self._news = intake.News(
            prompt=None if prompt is None else intake.as_message(prompt),
            decisions=options.get("decisions") or (),
            results=options.get("results") or {},
            history=options.get("history") or (),
        )
        self._has_answers = bool(self._news.decisions or self._news.results)
        is_leased = is_detached or (self._has_answers and not (one_step or assignment))
        self._lease = following.new_lease() if is_leased else None
        self._has_begun = False

    async def to_the_end(self) -> Result:
        tries = 0
        while True:
            try:
                async with self._agent._logs().open(self._session) as log:
                    await self.wait_for_others(log)
                    result = await self.advance(log)
                    assert result is not None, "wrap_run() must return the result."
                    return result
            except ConflictError:
                tries += 1
                if self._has_begun or not self._has_answers or tries == _TRIES_AT_ANSWERING:
                    raise

    async def wait_for_others(self, log: Conversation) -> None:
        if log.turn.lease and log.turn.is_under_way:  # Taking over would lose its tool's result.
            emit = _ignore if self._news.prompt else self._emit
            await following.follow(log, emit, start=log.turn.leased_at, patience=0)

    async def advance(self, log: Conversation) -> Result | None:
        news: intake.News | None = self._news
        async with following.leased(log, self._lease) if self._lease else nullcontext():
            with self._held or nullcontext():
                while True:
                    holder = self._agent._holder(log)
                    with nullcontext() if holder is self._agent else self._first_agents_budgets():
                        result = await self._advance_as(holder, log, news)
                    if result or self._one_step or self._agent._holder(log) is holder:
                        return result
                    news = None

    @contextmanager
    def _first_agents_budgets(self) -> Iterator[None]:
        """Or the model could leave a budget behind by handing the conversation on."""
        with ExitStack() as stack:
            for budget in budgets_of(self._agent._model_for(self._options.get("model"))):
                if budget._current.get() is None:
                    stack.enter_context(using(budget))
            yield

    async def _advance_as(
        self, agent: Agent[Any, Any], log: Conversation, news: intake.News | None
    ) -> Result | None:
        options, deps = self._options, self._options.get("deps")
        own = options if agent is self._agent else {}  # An agent that takes over brings its own.
        model = agent._model_for(own.get("model"))
        blueprint = self._blueprint_for(agent, model, own.get("tools"))
        max_steps = (
            agent.max_steps if options.get("max_steps") is None else checked_steps(options["max_steps"])
        )
        sources = [*agent._instructions, checked_instructions(own.get("instructions"))]
        setup = Setup(
            instructions="\n\n".join(
                [await _instructions_from(source, deps) for source in sources if source]
            ),
            settings=agent._settings.merge(options.get("settings")),
            tools=blueprint.tools,
            tool_options=blueprint.tool_options,
            extensions=[
                *blueprint.parts,
                *agent._innermost,
                *(self._assignment.extensions if self._assignment else ()),
            ],
            record_raw=agent._record_raw and self._agent._record_raw,
        )
        about = {
            "raw": setup.record_raw,
            "options": blueprint.for_replay,
            "agent": agent.name,
            "model": model.profile.name,
            "max_steps": max_steps,
            "metadata": agent._metadata | checked_metadata(options.get("metadata")),
        }
        if options.get("output") is not None:
            about["own_output"] = True
        async with agent._lifetime.held():
            if news:
                # A caller has stored the edit already. If it does not fit, only that call may fail.
                news = replace(news, tools={} if self._assignment else setup.tools)
                await intake.receive(
                    log, news, is_repeatable=self._one_step, hide_errors=setup.tool_options.hide_errors
                )
            intake.sign(log, about, self._lease)
            await log.flush()
            self._has_begun = True
            is_watched = self._emit is not _ignore
            state = RunState(
                conversation=log,
                name=agent.name,
                max_steps=max_steps,
                deps=deps,
                model=model,
                emit=blueprint.output.with_partials(self._emit)
                if blueprint.output and is_watched
                else self._emit,
                held=self._held,
                instructions=setup.instructions,
                hide_errors=setup.tool_options.hide_errors,
            )
            return await Loop(setup, state).run(
                until=lambda: self._one_step or self._agent._holder(log) is not agent
            )

    def _blueprint_for(
        self, agent: Agent[Any, Any], model: Model, tools: Sequence[ToolLike] | None
    ) -> Blueprint:
        blueprint, changes = agent._blueprint, dict[str, Any]()
        if budgets_of(model) != blueprint.budget._budgets:  # Another model, with budgets around it.
            changes["budget"] = SharedBudget(model)
        if tools is not None:
            require_list("tools", tools)
            changes["tools"] = {**blueprint.tools, **toolbox(tools)}
        if (output := self._options.get("output")) is not None:
            changes["output"] = typed_output(output)
        elif agent is not self._agent and self._agent._blueprint.output:  # The type that the caller expects.
            changes["output"] = self._agent._blueprint.output
        if agent.handoffs:
            handoffs = Handoffs({other.name: other.description for other in agent.handoffs})
            changes["extensions"] = [*blueprint.extensions, handoffs]
        if changes:
            blueprint = replace(blueprint, **changes)
            blueprint.check()
        return blueprint


def typed_output(output: object) -> TypedOutput | None:
    return None if output in (None, str) else TypedOutput(output)


def require_list(option: str, value: object) -> None:
    require(isinstance(value, list | tuple), f"{option} takes a list, as in {option}=[one, another].")


def checked_steps(max_steps: int) -> int:
    require(type(max_steps) is int and max_steps >= 1, "max_steps must be a whole number, 1 or more.")
    return max_steps


def checked_instructions(instructions: Instructions[Any] | None) -> Instructions[Any]:
    require(
        isinstance(instructions or "", str) or callable(instructions),
        "instructions takes one string, or a function of the deps. Join several strings with newlines.",
    )
    return instructions or ""


async def _instructions_from(source: Instructions[Any], deps: Any) -> str:
    text = source if isinstance(source, str) else await settle(source(deps))
    require(
        isinstance(text, str),
        f"The function for instructions must return a string, not {type(text).__name__}.",
    )
    return text


def checked_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    if metadata is None:
        return {}
    require(
        isinstance(metadata, Mapping) and all(isinstance(key, str) for key in metadata),
        'metadata takes a dict with names as its keys, such as {"tenant": "acme"}.',
    )
    try:
        json.dumps(dict(metadata), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigurationError(
            f"The values of metadata must be JSON: {error}. Give them as text."
        ) from None
    stored: dict[str, Any] = without_secrets(metadata)
    return stored
