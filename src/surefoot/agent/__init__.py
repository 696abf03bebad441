"""The Agent: a model, tools and extensions, and the ways to run them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack, overload

from surefoot.agent.running import (
    Emit,
    Instructions,
    Run,
    checked_instructions,
    checked_metadata,
    checked_steps,
    require_list,
    typed_output,
)
from surefoot.agent.running import RunOptions as RunOptions
from surefoot.assembly import Blueprint
from surefoot.control.extension import Control, with_evidence
from surefoot.core import following, intake, records
from surefoot.core.ancestry import require_name
from surefoot.core.context import Context, RunState
from surefoot.core.conversation import Conversation, ConversationCache
from surefoot.core.errors import RunIncomplete, require
from surefoot.core.events import TextDelta
from surefoot.core.generics import Deps, Output, any_parameters
from surefoot.core.handoff import Holder
from surefoot.core.intake import Prompt
from surefoot.core.lifetime import Lifetime
from surefoot.core.loop import result_in
from surefoot.core.messages import Message, new_id
from surefoot.core.model import Model, Settings, as_model
from surefoot.core.options import require_flag, require_seconds
from surefoot.core.recording import Record
from surefoot.core.result import Result
from surefoot.core.store import Entry, MemoryStore, Store
from surefoot.core.streaming import RunStream
from surefoot.core.threads import run_blocking
from surefoot.core.tools import Tool, ToolLike, ToolOptions, tool_names, toolbox
from surefoot.models import resolve_model
from surefoot.policies import Policy
from surefoot.policies.defaults import SharedBudget, with_defaults

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from surefoot.harness.subagent import Assignment

T = TypeVar("T")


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

    if TYPE_CHECKING:  # A real property would break `mock.patch.object(agent, "model", ...)`.

        @property
        def model(self) -> Model: ...
        @model.setter
        def model(self, model: Model | str) -> None: ...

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
            require_list(option, value)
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
        self.max_steps = checked_steps(max_steps)
        self.handoffs = list(handoffs)
        self._default_store = self.store if store is None else None
        self._policies = policies
        self._guarded: tuple[object, Model] = self.model, with_defaults(self.model, policies)
        self._instructions = [checked_instructions(instructions)]
        self._settings = Settings().merge(settings)
        self._metadata = checked_metadata(metadata)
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
            output=typed_output(output),
            control=Control() if control is True else control or None,
            must_call=required,
            stronger=stronger and with_defaults(stronger, policies),
            budget=SharedBudget(self._guarded[1]),
        )
        self._blueprint.check()
        self._team()
        self._innermost: Sequence[object] = ()
        self._lifetime = Lifetime(self._blueprint.parts)
        self._entered: dict[asyncio.AbstractEventLoop, list[AsyncExitStack]] = {}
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
        return await Run(self, prompt, session_name(session, prompt), options).to_the_end()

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
        output: type[T],
        **options: Unpack[RunOptions[Deps]],
    ) -> RunStream[T]: ...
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
        output: object,
        **options: Unpack[RunOptions[Deps]],
    ) -> RunStream: ...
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
            lambda emit: Run(self, prompt, name, options, emit, is_detached=detach, hold=hold).to_the_end(),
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
                result = with_evidence(context, result)
                if log.view(Record).about.get("own_output"):  # A type that only that run knows.
                    return result
                typed = self._blueprint.output or holder._blueprint.output
                return typed.typed(result) if typed else result

        return RunStream(session, watch)

    @overload
    async def step(
        self,
        prompt: Prompt | None = None,
        *,
        session: str,
        output: type[T],
        **options: Unpack[RunOptions[Deps]],
    ) -> Result[T] | None: ...
    @overload
    async def step(
        self,
        prompt: Prompt | None = None,
        *,
        session: str,
        output: None = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> Result[Output] | None: ...
    @overload
    async def step(
        self,
        prompt: Prompt | None = None,
        *,
        session: str,
        output: object,
        **options: Unpack[RunOptions[Deps]],
    ) -> Result | None: ...
    async def step(
        self,
        prompt: Prompt | None = None,
        *,
        session: str,
        output: object = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> Result | None:
        """Advance by one model call and its tools, from the log alone. `None` means there is more to do.

        It is safe to repeat: a prompt that equals the latest one is not sent again.
        """
        run = Run(self, prompt, session_name(session, None), {**options, "output": output}, one_step=True)
        async with self._logs().open(session) as log:
            await run.wait_for_others(log)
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
            run = Run(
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
        async with AsyncExitStack() as held:
            for member in self._team().values():
                await held.enter_async_context(member._lifetime.held())
            self._entered.setdefault(asyncio.get_running_loop(), []).append(held.pop_all())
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
            await held.aclose()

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


async def step_on(agent: Agent[Any, Any], log: Conversation, deps: Any) -> Result | None:
    """`agent.step()` on a log as it was read, so that it conflicts with whatever was appended since."""
    return await Run(agent, None, log.session, {"deps": deps}, one_step=True).advance(log)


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
