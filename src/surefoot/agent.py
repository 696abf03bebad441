"""The Agent: a model, tools and extensions, put together with the defaults."""

from __future__ import annotations

import asyncio
import copy
import graphlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from surefoot.control.extension import Control, for_agent, switches_of
from surefoot.control.output import TypedOutput
from surefoot.control.paging import READER, Paging
from surefoot.core import intake, records
from surefoot.core.context import Context, RunState
from surefoot.core.conversation import Conversation, ConversationCache
from surefoot.core.errors import ConfigurationError, require
from surefoot.core.extension import Continue, Step, arrange, flatten
from surefoot.core.intake import Prompt
from surefoot.core.lifetime import Lifetime
from surefoot.core.loop import Loop, Setup
from surefoot.core.messages import Message, new_id
from surefoot.core.model import Model, Request, Settings
from surefoot.core.options import require_flag
from surefoot.core.recording import without_secrets
from surefoot.core.result import Decision, Result
from surefoot.core.store import Entry, MemoryStore, Store
from surefoot.core.streaming import Event, RunStream
from surefoot.core.threads import run_blocking
from surefoot.core.tools import FEW_TOOLS, Tool, ToolLike, ToolOptions, tool_names, toolbox
from surefoot.models import resolve_model
from surefoot.policies import Policy
from surefoot.policies.defaults import SharedBudget, with_defaults
from surefoot.telemetry import Tracing

if TYPE_CHECKING:
    from surefoot.harness.tool_search import ToolSearch


class RunOptions(TypedDict, total=False):
    """`decisions` answer `result.approvals`. `results` maps the id of each of `result.calls` to its value."""

    deps: Any
    settings: Settings | Mapping[str, Any] | None
    decisions: Sequence[Decision]
    results: Mapping[str, Any]
    metadata: Mapping[str, Any] | None


class Agent:
    """Runs a model with tools until it answers. One agent serves any number of runs, tasks and threads.

    `model` is a `Model` or a "provider:name" string. `policies` add to the default retry and timeout.
    `control=False` turns hardening off. With an `output` type, an answer comes validated as `result.output`.
    `must_call` names tools that must succeed before an answer counts. `escalate_to` is a stronger model,
    which takes a prompt over where hardening would give up. `metadata` is stored with each conversation, to
    find it by. `record_raw=False` leaves requests and unmended replies out of the log.
    """

    def __init__(
        self,
        model: Model | str = "local",
        *,
        tools: Sequence[ToolLike] = (),
        instructions: str = "",
        extensions: Sequence[object] = (),
        store: Store | str | None = None,
        max_steps: int = 50,
        policies: Sequence[Policy] = (),
        control: Control | bool = True,
        output: Any = None,
        settings: Settings | Mapping[str, Any] | None = None,
        tool_options: ToolOptions | None = None,
        name: str = "agent",
        must_call: Sequence[str | Callable[..., Any]] = (),
        escalate_to: Model | str | None = None,
        metadata: Mapping[str, Any] | None = None,
        record_raw: bool = True,
    ) -> None:
        require_flag("record_raw", record_raw)
        require(type(max_steps) is int and max_steps >= 1, "max_steps must be a whole number, 1 or more.")
        require(isinstance(control, Control | bool), "control takes True, False or a Control.")
        for option, value in (("tools", tools), ("extensions", extensions)):
            require(isinstance(value, list | tuple), f"{option} takes a list, as in {option}=[one, another].")
        require(
            isinstance(instructions or "", str), "instructions takes one string. Join several with newlines."
        )
        require(isinstance(name, str) and name, "name must be a string that is not empty.")
        require(isinstance(tool_options, ToolOptions | None), "tool_options takes a ToolOptions(...).")
        require(
            isinstance(store, str | None) or (hasattr(store, "inbox") and not isinstance(store, type)),
            'store takes a URL such as "sqlite:///runs.db", or a Store.',
        )
        self.name = name
        self.model = _as_model("model", model)
        self._guarded_model = with_defaults(self.model, policies)
        if isinstance(store, str):
            from surefoot.stores import open_store

            store = open_store(store)
        self.store: Store = MemoryStore() if store is None else store
        self._has_own_store = store is not None
        self.max_steps = max_steps

        options = tool_options or ToolOptions()
        extensions = arrange(extensions)
        required = tool_names("must_call", must_call)
        stronger = (
            None if escalate_to is None else with_defaults(_as_model("escalate_to", escalate_to), policies)
        )
        require(
            control or not (required or stronger),
            "must_call and escalate_to need hardening: drop control=False.",
        )
        chosen = control if isinstance(control, Control) else Control()
        hardening = [for_agent(chosen, must_call=required, escalate_to=stronger)] if control else []
        typed = [] if output in (None, str) else [TypedOutput(output)]
        paging = Paging(options.max_result_length, shrink=bool(control))
        inner = [*extensions, *typed, *hardening]
        if control and options.max_listed is not False:
            # It narrows a request before compaction measures it, and counts the tools after all are gathered.
            search = _LateToolSearch(options.max_listed, required)
            inner = [search, *inner, SimpleNamespace(tools=search.finder, tools_last=True)]
        parts = flatten([SharedBudget(self._guarded_model), paging, *inner])
        # Tracing goes outermost, where it sees how a run really ends.
        tracing = [part for part in parts if isinstance(part, Tracing)]
        parts = [*(tracing or [Tracing()]), *(part for part in parts if not isinstance(part, Tracing))]
        listed = [tool for part in parts if not callable(own := getattr(part, "tools", ())) for tool in own]
        self._setup = Setup(
            instructions=instructions or "",
            settings=Settings().merge(settings),
            tools=toolbox(tools),
            tool_options=options,
            extensions=parts,
            record_raw=record_raw,
        )
        self._metadata = _checked_metadata(metadata)
        # What a replay needs to harden as this agent does.
        own_options = {
            "control": switches_of(chosen) if control else False,
            "must_call": list(required),
            "escalates": bool(stronger),
            "max_result_length": options.max_result_length,
        }
        self._about = {"raw": record_raw, "options": own_options}
        # A clash of names fails here, not in a run.
        known = toolbox([*self._setup.tools.values(), *listed])
        if not any(callable(getattr(part, "tools", ())) for part in flatten(extensions)):
            for needed in [*required, *(name for tool in known.values() for name in tool.requires)]:
                require(needed in known, f"The required tool {needed!r} is not among: {', '.join(known)}.")
        try:
            graphlib.TopologicalSorter({name: tool.requires for name, tool in known.items()}).prepare()
        except graphlib.CycleError as error:
            circle = " needs ".join(reversed(error.args[1]))
            raise ConfigurationError(
                f"No tool can run first, as {circle}. Drop one of these requires."
            ) from None
        require(
            READER not in known,
            f"{READER!r} is the tool that pages through long results. "
            "Rename yours with tool(function, name=...).",
        )
        self._lifetime = Lifetime(parts)
        self._entered: dict[asyncio.AbstractEventLoop, list[AbstractAsyncContextManager[None]]] = {}
        self._conversations = ConversationCache(self.store)

    async def run(
        self, prompt: Prompt | None = None, *, session: str | None = None, **options: Unpack[RunOptions]
    ) -> Result:
        """Run until there is an answer, or a request to the caller. Without a prompt, resume `session`."""
        return await self._run(prompt, session_name(session, prompt), options, _ignore)

    def run_sync(
        self, prompt: Prompt | None = None, *, session: str | None = None, **options: Unpack[RunOptions]
    ) -> Result:
        """`run` for blocking code. It works in notebooks too, and Ctrl-C cancels the run."""
        return run_blocking(lambda: self.run(prompt, session=session, **options))

    def stream(
        self, prompt: Prompt | None = None, *, session: str | None = None, **options: Unpack[RunOptions]
    ) -> RunStream:
        """`run`, with its events: `async with agent.stream(...) as run: async for event in run: ...`."""
        name = session_name(session, prompt)
        return RunStream(name, lambda emit: self._run(prompt, name, options, emit))

    async def step(
        self, prompt: Prompt | None = None, *, session: str, **options: Unpack[RunOptions]
    ) -> Result | None:
        """Advance by one model call and its tools, from the log alone. `None` means there is more to do.

        It is safe to repeat: a prompt that equals the latest one is not sent again.
        """
        return await self._advance(prompt, session_name(session, None), options, _ignore, one_step=True)

    async def send(self, message: Prompt, *, session: str) -> None:
        """Queue a message. A run under way sees it before its next model call; else the next run does."""
        entry = Entry("message", records.dump_message(intake.as_message(message)))
        await self.store.post(session_name(session, None), entry)

    async def history(self, session: str) -> list[Message]:
        """The messages of a conversation, oldest first."""
        async with self._conversations.open(session_name(session, None)) as log:
            return list(log.messages)

    def as_tool(
        self,
        *,
        description: str,
        name: str | None = None,
        approval: bool = False,
        read_only: bool = False,
        timeout: float | None = None,
    ) -> Tool:
        """This agent as another agent's tool. Each call is a conversation of its own, with no time limit.

        `description` tells the calling model what to hand over. `read_only` is your word that no tool
        of this agent changes anything: it may then run in plan mode, and beside other calls.
        """
        from surefoot.harness.subagent import delegate

        return delegate(
            self._for_caller,
            name=name or self.name,
            description=description,
            approval=approval,
            read_only=read_only,
            timeout=timeout,
        )

    def _for_caller(self, store: Store, extension: object) -> Self:
        guest = copy.copy(self)
        guest._setup = replace(self._setup, extensions=[*self._setup.extensions, extension])
        if not self._has_own_store:
            guest.store, guest._conversations = store, ConversationCache(store)
        return guest

    async def __aenter__(self) -> Self:
        """Keep the extensions open between runs, such as a connection to a tool server."""
        held = self._lifetime.held()
        await held.__aenter__()
        self._entered.setdefault(asyncio.get_running_loop(), []).append(held)
        return self

    async def __aexit__(self, *exception: object) -> None:
        loop = asyncio.get_running_loop()
        held = self._entered[loop].pop()
        if not self._entered[loop]:
            del self._entered[loop]
        await held.__aexit__(None, None, None)

    async def _run(
        self, prompt: Prompt | None, session: str, options: RunOptions, emit: Callable[[Event], None]
    ) -> Result:
        result = await self._advance(prompt, session, options, emit, one_step=False)
        assert result is not None, "wrap_run() must return the result."
        return result

    async def _advance(
        self,
        prompt: Prompt | None,
        session: str,
        options: RunOptions,
        emit: Callable[[Event], None],
        *,
        one_step: bool,
    ) -> Result | None:
        for option in options.keys() - RunOptions.__annotations__.keys():
            known = ", ".join(RunOptions.__annotations__)
            raise TypeError(f"Unknown option {option!r}. A run takes session, {known}.")
        async with self._conversations.open(session) as log:
            return await self._advance_on(log, prompt, options, emit, one_step=one_step)

    async def _advance_on(
        self,
        log: Conversation,
        prompt: Prompt | None,
        options: RunOptions,
        emit: Callable[[Event], None],
        *,
        one_step: bool,
    ) -> Result | None:
        setup = replace(self._setup, settings=self._setup.settings.merge(options.get("settings")))
        about = self._about | {
            "agent": self.name,
            "model": self.model.profile.name,
            "max_steps": self.max_steps,
            "metadata": self._metadata | _checked_metadata(options.get("metadata")),
        }
        async with self._lifetime.held():
            await intake.receive(
                log,
                None if prompt is None else intake.as_message(prompt),
                options.get("decisions") or (),
                options.get("results") or {},
                about=about,
                is_repeatable=one_step,
                hide_errors=setup.tool_options.hide_errors,
            )
            state = RunState(
                conversation=log,
                name=self.name,
                max_steps=self.max_steps,
                deps=options.get("deps"),
                model=self._guarded_model,
                emit=emit,
                instructions=setup.instructions,
                hide_errors=setup.tool_options.hide_errors,
            )
            return await Loop(setup, state).run(one_step=one_step)


class _LateToolSearch:
    """Tool search, which an agent with few tools never imports."""

    def __init__(self, most: int | None, must_call: Sequence[str]) -> None:
        self._options = most, must_call

    @cached_property
    def _search(self) -> ToolSearch:
        from surefoot.harness.tool_search import ToolSearch

        return ToolSearch(*self._options)

    def finder(self, context: Context) -> list[Tool]:
        return self._search.tools(context) if len(context.tools) > FEW_TOOLS else []

    def prepare(self, context: Context, request: Request) -> Request:
        return self._search.prepare(context, request) if len(context.tools) > FEW_TOOLS else request

    def after_step(self, context: Context, step: Step) -> Continue | None:
        return self._search.after_step(context, step) if len(context.tools) > FEW_TOOLS else None


async def step_on(agent: Agent, log: Conversation, deps: Any) -> Result | None:
    """`agent.step()` on a log as it was read, so that it conflicts with whatever was appended since."""
    return await agent._advance_on(log, None, {"deps": deps}, _ignore, one_step=True)


def _as_model(option: str, model: Model | str) -> Model:
    model = resolve_model(model) if isinstance(model, str) else model
    require(
        hasattr(model, "stream") and hasattr(model, "profile"),
        f'{option} takes a string such as "openai:NAME", or an object with stream() and profile.',
    )
    return model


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


def setup_of(agent: Agent) -> Setup:
    return agent._setup


def session_name(session: str | None, prompt: Prompt | None) -> str:
    if session is None:
        require(prompt is not None, "Give a prompt, or the session= to resume.")
        return new_id("session")
    require(
        isinstance(session, str) and 0 < len(session) <= 256 and session.isprintable(),
        "session must be a string of 1 to 256 printable characters.",
    )
    return session


def _ignore(event: Event) -> None:
    pass
