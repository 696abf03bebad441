"""The Agent: a model, tools and extensions, and the ways to run them."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypedDict, TypeVar, Unpack, overload

from surefoot.assembly import Blueprint
from surefoot.control.extension import Control, with_evidence
from surefoot.control.holding import HeldEvents
from surefoot.control.output import TypedOutput
from surefoot.core import following, intake, records
from surefoot.core.ancestry import require_name
from surefoot.core.context import Context, RunState
from surefoot.core.conversation import Conversation, ConversationCache
from surefoot.core.errors import ConfigurationError, ConflictError, RunIncomplete, require
from surefoot.core.events import TextDelta
from surefoot.core.extension import settle
from surefoot.core.generics import Deps, Output, any_parameters
from surefoot.core.handoff import Handoffs, Holder
from surefoot.core.intake import Prompt
from surefoot.core.lifetime import Lifetime
from surefoot.core.loop import Loop, Setup, result_in
from surefoot.core.messages import Message, new_id
from surefoot.core.model import Model, Settings, as_model
from surefoot.core.options import require_flag, require_seconds
from surefoot.core.recording import without_secrets
from surefoot.core.result import Decision, Result
from surefoot.core.store import Entry, MemoryStore, Store
from surefoot.core.streaming import Event, RunStream
from surefoot.core.threads import run_blocking
from surefoot.core.tools import Tool, ToolLike, ToolOptions, tool_names, toolbox
from surefoot.models import resolve_model
from surefoot.policies import Policy
from surefoot.policies.defaults import SharedBudget, with_defaults

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from surefoot.harness.subagent import Assignment

T = TypeVar("T")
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


class Agent(Generic[Output, Deps]):
    """Runs a model with tools until it answers. One agent serves any number of runs, tasks and threads.

    `model` is a `Model` or a "provider:name" string. `policies` add to the default retry and timeout.
    `instructions` may be a function of a run's deps. `control=False` turns hardening off.
    With an `output` type, an answer comes validated as `result.output`.
    `must_call` names tools that must succeed before an answer counts. `escalate_to` is a stronger model,
    which takes a prompt over where hardening would give up. `metadata` is stored with each conversation, to
    find it by. `record_raw=False` leaves requests and unmended replies out of the log.
    `handoffs` are agents that the model may hand the conversation to, going by their `description`.
    """

    __class_getitem__ = any_parameters

    def __init__(
        self,
        model: Model | str = "local",
        *,
        tools: Sequence[ToolLike] = (),
        instructions: Instructions[Deps] = "",
        extensions: Sequence[object] = (),
        store: Store | str | None = None,
        max_steps: int = 50,
        policies: Sequence[Policy] = (),
        control: Control | bool = True,
        output: TypeForm[Output] | None = None,
        settings: Settings | Mapping[str, Any] | None = None,
        tool_options: ToolOptions | None = None,
        name: str = "agent",
        must_call: Sequence[str | Callable[..., Any]] = (),
        escalate_to: Model | str | None = None,
        metadata: Mapping[str, Any] | None = None,
        record_raw: bool = True,
        handoffs: Sequence[Agent[Any, Any]] = (),
        description: str = "",
    ) -> None:
        require_flag("record_raw", record_raw)
        require(isinstance(control, Control | bool), "control takes True, False or a Control.")
        for option, value in (("tools", tools), ("extensions", extensions), ("handoffs", handoffs)):
            _require_list(option, value)
        require(isinstance(name, str) and name, "name must be a string that is not empty.")
        require(isinstance(description, str), "description takes a sentence on what this agent is for.")
        require(isinstance(tool_options, ToolOptions | None), "tool_options takes a ToolOptions(...).")
        require(
            isinstance(store, str | None) or (hasattr(store, "inbox") and not isinstance(store, type)),
            'store takes a URL such as "sqlite:///runs.db", or a Store.',
        )
        if isinstance(store, str):
            from surefoot.stores import open_store

            store = open_store(store)
        self.name = name
        self.description = description
        self.model = _as_model("model", model)
        self.store: Store = MemoryStore() if store is None else store
        self.max_steps = _checked_steps(max_steps)
        self.handoffs = list(handoffs)
        self._default_store = self.store if store is None else None
        self._policies = policies
        self._guarded: tuple[object, Model] = self.model, with_defaults(self.model, policies)
        self._instructions = [_checked_instructions(instructions)]
        self._settings = Settings().merge(settings)
        self._metadata = _checked_metadata(metadata)
        self._record_raw = record_raw

        required = tool_names("must_call", must_call)
        require(
            control or not (required or escalate_to),
            "must_call and escalate_to need hardening: drop control=False.",
        )
        stronger = None if escalate_to is None else _as_model("escalate_to", escalate_to)
        self._blueprint = Blueprint(
            tools=toolbox(tools),
            tool_options=tool_options or ToolOptions(),
            extensions=extensions,
            output=_typed(output),
            control=Control() if control is True else control or None,
            must_call=required,
            stronger=stronger and with_defaults(stronger, policies),
            budget=SharedBudget(self._guarded[1]),
        )
        self._blueprint.check()
        self._team()
        self._innermost: Sequence[object] = ()
        self._lifetime = Lifetime(self._blueprint.parts)
        self._entered: dict[asyncio.AbstractEventLoop, list[AbstractAsyncContextManager[None]]] = {}
        self._conversations = ConversationCache(self.store)
        self._detached: set[asyncio.Task[Any]] = set()

    @overload
    async def run(
        self,
        prompt: Prompt | None = None,
        *,
        session: str | None = None,
        output: type[T],
        **options: Unpack[RunOptions[Deps]],
    ) -> Result[T]: ...
    @overload
    async def run(
        self,
        prompt: Prompt | None = None,
        *,
        session: str | None = None,
        output: None = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> Result[Output]: ...
    @overload
    async def run(
        self,
        prompt: Prompt | None = None,
        *,
        session: str | None = None,
        output: object,
        **options: Unpack[RunOptions[Deps]],
    ) -> Result: ...
    async def run(
        self, prompt: Prompt | None = None, *, session: str | None = None, **options: Any
    ) -> Result:
        """Run until there is an answer, or a request to the caller. Without a prompt, resume `session`."""
        return await _Run(self, prompt, session_name(session, prompt), options).to_the_end()

    @overload
    def run_sync(
        self,
        prompt: Prompt | None = None,
        *,
        session: str | None = None,
        output: type[T],
        **options: Unpack[RunOptions[Deps]],
    ) -> Result[T]: ...
    @overload
    def run_sync(
        self,
        prompt: Prompt | None = None,
        *,
        session: str | None = None,
        output: None = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> Result[Output]: ...
    @overload
    def run_sync(
        self,
        prompt: Prompt | None = None,
        *,
        session: str | None = None,
        output: object,
        **options: Unpack[RunOptions[Deps]],
    ) -> Result: ...
    def run_sync(self, prompt: Prompt | None = None, *, session: str | None = None, **options: Any) -> Result:
        """`run` for blocking code. It works in notebooks too, and Ctrl-C cancels the run."""
        result: Result = run_blocking(lambda: self.run(prompt, session=session, **options))
        return result

    @overload
    def stream(
        self,
        prompt: Prompt | None = None,
        *,
        session: str | None = None,
        detach: bool = False,
        hold: bool = False,
        output: None = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> RunStream[Output]: ...
    @overload
    def stream(
        self,
        prompt: Prompt | None = None,
        *,
        session: str | None = None,
        detach: bool = False,
        hold: bool = False,
        output: type[T] | object,
        **options: Unpack[RunOptions[Deps]],
    ) -> RunStream[T]: ...
    def stream(
        self,
        prompt: Prompt | None = None,
        *,
        session: str | None = None,
        detach: bool = False,
        hold: bool = False,
        **options: Any,
    ) -> RunStream:
        """`run`, with its events: `async with agent.stream(...) as run: async for event in run: ...`.

        Leaving the block early cancels the run. With `detach` it goes on, and `attach` can follow it.
        With `hold`, text that may be rejected is held back, and no `Retraction` comes.
        """
        require_flag("hold", hold)
        require_flag("detach", detach)
        name = session_name(session, prompt)
        return RunStream(
            name,
            lambda emit: _Run(self, prompt, name, options, emit, is_detached=detach, hold=hold).to_the_end(),
            detached=self._detached if detach else None,
        )

    def attach(self, session: str, *, timeout: float = 600) -> RunStream[Output]:
        """The events of a conversation's latest prompt from its start, until its result. It runs nothing.

        It works from any process, and raises `RunIncomplete` if the run has died. One that is not detached
        counts as dead after `timeout` seconds without a new entry.
        """
        require_name(session)
        require_seconds("timeout", timeout)

        async def watch(emit: Emit) -> Result:
            async with self._logs().open(session) as log:
                require(log.entries, f"There is no conversation {session!r} in this store to attach to.")
                await following.follow(log, emit, start=0, patience=timeout)
                holder = self._holder(log)
                state = RunState(
                    conversation=log, name=holder.name, max_steps=0, deps=None, model=self.model, emit=emit
                )
                if (result := result_in(context := Context(state))) is None:
                    raise RunIncomplete(
                        f"The run was interrupted. Resume it with agent.run(session={session!r})."
                    )
                if not (result.approvals or result.calls):
                    emit(TextDelta(result.text))
                result, typed = (
                    with_evidence(context, result),
                    self._blueprint.output or holder._blueprint.output,
                )
                return typed.typed(result) if typed else result

        return RunStream(session, watch)

    async def step(
        self,
        prompt: Prompt | None = None,
        *,
        session: str,
        output: object = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> Result[Output] | None:
        """Advance by one model call and its tools, from the log alone. `None` means there is more to do.

        It is safe to repeat: a prompt that equals the latest one is not sent again.
        """
        run = _Run(self, prompt, session_name(session, None), {**options, "output": output}, one_step=True)
        async with self._logs().open(session) as log:
            return await run.advance(log)

    async def send(self, message: Prompt, *, session: str) -> None:
        """Queue a message. A run under way sees it before its next model call; else the next run does."""
        entry = Entry("message", records.dump_message(intake.as_message(message)))
        await self.store.post(session_name(session, None), entry)

    async def history(self, session: str) -> list[Message]:
        """The messages of a conversation, oldest first."""
        async with self._logs().open(session_name(session, None)) as log:
            return list(log.messages)

    def as_tool(
        self,
        *,
        description: str | None = None,
        name: str | None = None,
        approval: bool | Callable[..., Any] = False,
        read_only: bool = False,
        timeout: float | None = None,
    ) -> Tool:
        """This agent as another agent's tool. Each call is a conversation of its own, with no time limit.

        `description` tells the calling model what to hand over. `read_only` is your word that no tool
        of this agent changes anything: it may then run in plan mode, and beside other calls.
        """
        from surefoot.harness.subagent import delegate

        async def work_on(assignment: Assignment, prompt: str | None, options: Mapping[str, Any]) -> Result:
            run = _Run(
                self,
                prompt,
                assignment.log.session,
                options,
                assignment.emit,
                hold=assignment.hold,
                assignment=assignment,
            )
            result = await run.advance(assignment.log)
            assert result is not None, "wrap_run() must return the result."
            return result

        return delegate(
            work_on,
            own_store=lambda: None if self.store is self._default_store else self.store,
            name=name or self.name,
            description=self.description if description is None else description,
            approval=approval,
            read_only=read_only,
            timeout=timeout,
        )

    async def __aenter__(self) -> Self:
        """Keep the extensions open between runs, such as a connection to a tool server."""
        held = self._lifetime.held()
        await held.__aenter__()
        self._entered.setdefault(asyncio.get_running_loop(), []).append(held)
        return self

    async def __aexit__(self, *exception: object) -> None:
        """The last to leave waits for the detached runs, so that a server's shutdown cuts none off."""
        loop = asyncio.get_running_loop()
        held = self._entered[loop].pop()
        try:
            if not self._entered[loop]:
                del self._entered[loop]
                if running := [task for task in list(self._detached) if task.get_loop() is loop]:
                    await asyncio.wait(running)
        finally:
            await held.__aexit__(None, None, None)

    def _logs(self) -> ConversationCache:
        if self._conversations.store is not self.store:
            self._conversations = ConversationCache(self.store)
        return self._conversations

    def _model_for(self, chosen: Model | str | None) -> Model:
        """The model with the policies around it. `self.model` may have been assigned since the last run."""
        if chosen is not None:
            return with_defaults(_as_model("model", chosen), self._policies)
        if self._guarded[0] is not self.model:
            self.model = _as_model("model", self.model)
            self._guarded = self.model, with_defaults(self.model, self._policies)
        return self._guarded[1]

    def _team(self) -> dict[str, Agent[Any, Any]]:
        """This agent and all that a conversation can be handed on to, by name."""
        team: dict[str, Agent[Any, Any]] = {self.name: self}
        for member in (queue := [self]):
            for other in member.handoffs:
                require(isinstance(other, Agent), "handoffs takes a list of Agents.")
                if other.name not in team:
                    queue.append(team.setdefault(other.name, other))
                require(
                    team[other.name] is other,
                    f"Two agents are named {other.name!r}. Give each its own name=.",
                )
        return team

    def _holder(self, log: Conversation) -> Agent[Any, Any]:
        return self._team().get(log.view(Holder).name or "", self) if self.handoffs else self


def _ignore(event: Event) -> None:
    pass


class _Run:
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
                    if log.turn.lease and log.turn.is_under_way:  # Taking over would lose its tool's result.
                        emit = _ignore if self._news.prompt else self._emit
                        await following.follow(log, emit, start=log.turn.leased_at, patience=0)
                    result = await self.advance(log)
                    assert result is not None, "wrap_run() must return the result."
                    return result
            except ConflictError:
                tries += 1
                if self._has_begun or not self._has_answers or tries == _TRIES_AT_ANSWERING:
                    raise

    async def advance(self, log: Conversation) -> Result | None:
        news: intake.News | None = self._news
        async with following.leased(log, self._lease) if self._lease else nullcontext():
            with self._held or nullcontext():
                while True:
                    holder = self._agent._holder(log)
                    result = await self._advance_as(holder, log, news)
                    if result or self._one_step or self._agent._holder(log) is holder:
                        return result
                    news = None

    async def _advance_as(
        self, agent: Agent[Any, Any], log: Conversation, news: intake.News | None
    ) -> Result | None:
        options, deps = self._options, self._options.get("deps")
        own = options if agent is self._agent else {}  # An agent that takes over brings its own.
        blueprint = self._blueprint_for(agent, own.get("tools"))
        model = agent._model_for(own.get("model"))
        max_steps = (
            agent.max_steps if options.get("max_steps") is None else _checked_steps(options["max_steps"])
        )
        sources = [*agent._instructions, _checked_instructions(own.get("instructions"))]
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
            "metadata": agent._metadata | _checked_metadata(options.get("metadata")),
        }
        async with agent._lifetime.held():
            if news:
                news = replace(news, tools=setup.tools)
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

    def _blueprint_for(self, agent: Agent[Any, Any], tools: Sequence[ToolLike] | None) -> Blueprint:
        blueprint, changes = agent._blueprint, dict[str, Any]()
        if tools is not None:
            _require_list("tools", tools)
            changes["tools"] = {**blueprint.tools, **toolbox(tools)}
        if (output := self._options.get("output")) is not None:
            changes["output"] = _typed(output)
        elif agent is not self._agent and self._agent._blueprint.output:  # The type that the caller expects.
            changes["output"] = self._agent._blueprint.output
        if agent.handoffs:
            handoffs = Handoffs({other.name: other.description for other in agent.handoffs})
            changes["extensions"] = [*blueprint.extensions, handoffs]
        if changes:
            blueprint = replace(blueprint, **changes)
            blueprint.check()
        return blueprint


async def step_on(agent: Agent[Any, Any], log: Conversation, deps: Any) -> Result | None:
    """`agent.step()` on a log as it was read, so that it conflicts with whatever was appended since."""
    return await _Run(agent, None, log.session, {"deps": deps}, one_step=True).advance(log)


def blueprint_of(agent: Agent[Any, Any]) -> Blueprint:
    return agent._blueprint


def session_name(session: str | None, prompt: Prompt | None) -> str:
    if session is None:
        require(prompt is not None, "Give a prompt, or the session= to resume.")
        return new_id("session")
    require_name(session)
    return session


def _as_model(option: str, model: Model | str) -> Model:
    return as_model(option, resolve_model(model) if isinstance(model, str) else model)


def _typed(output: object) -> TypedOutput | None:
    return None if output in (None, str) else TypedOutput(output)


def _require_list(option: str, value: object) -> None:
    require(isinstance(value, list | tuple), f"{option} takes a list, as in {option}=[one, another].")


def _checked_steps(max_steps: int) -> int:
    require(type(max_steps) is int and max_steps >= 1, "max_steps must be a whole number, 1 or more.")
    return max_steps


def _checked_instructions(instructions: Instructions[Any] | None) -> Instructions[Any]:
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


def _checked_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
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
