"""An agent as another agent's tool. Its conversation is stored, so a call that is repeated resumes it."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import asdict, replace
from typing import Any, Protocol

from surefoot.core import ApprovalRequired, Decision, Entry, Store, StoreError, Usage, records
from surefoot.core.context import ToolContext, add_charges
from surefoot.core.errors import require
from surefoot.core.result import Result, Status
from surefoot.core.tools import Tool
from surefoot.harness import callers

MAX_DEPTH = 5
_MAX_NAME_LENGTH = 256
_ORIGIN, _COUNTED = "subagent.origin", "subagent.counted"
_depth: ContextVar[int] = ContextVar("surefoot_subagent_depth", default=0)


class Runner(Protocol):
    store: Store

    async def run(
        self,
        prompt: str | None = ...,
        *,
        session: str,
        deps: Any = ...,
        decisions: Sequence[Decision] = ...,
        results: Mapping[str, Any] = ...,
    ) -> Result: ...


class _Calls:
    """From the caller's log: when each call first started, and what has been counted for it."""

    def __init__(self) -> None:
        self.started: dict[str, Any] = {}
        self.counted: dict[str, Mapping[str, Any]] = {}

    def apply(self, entry: Entry) -> None:
        if entry.kind == "start":
            self.started.setdefault(entry.data["call_id"], entry.time)
        elif entry.kind == _COUNTED:
            self.counted[entry.data["call_id"]] = entry.data


def delegate(
    agent_for: Callable[[Store, object], Runner],
    *,
    name: str,
    description: str,
    approval: bool,
    read_only: bool,
    timeout: float | None,
) -> Tool:
    """The tool behind `Agent.as_tool`. `agent_for` takes the caller's store and one more extension."""
    require(
        isinstance(description, str) and description.strip(),
        "description must say which tasks the calling model should hand to this agent.",
    )

    async def ask(task: str, context: ToolContext) -> Any:
        """Run the sub-agent.

        Args:
            task: The whole task. The agent sees nothing else of this conversation.
        """
        require(task.strip(), "The task is empty. Say what the agent should do.")
        require(_depth.get() < MAX_DEPTH, f"Sub-agents nest at most {MAX_DEPTH} deep. Do this task yourself.")
        token = _depth.set(_depth.get() + 1)
        try:
            agent = agent_for(context.store, callers.CallersRules())
            session, has_begun = await _claim(agent.store, context)
            with callers.descending(context, name, session) as has_rules:
                # A rule is kept in one place, so that revoking it there ends it.
                decisions = [replace(d, always=None) if has_rules else d for d in context.decisions]
                result = await _run(agent, session, None if has_begun else task, decisions, context)
            if context._state.hide_errors and result.status in (Status.PARTIAL, Status.NEEDS_HELP):
                result = replace(result, text=result.public_text)  # Its own text may quote errors.
            return _report(name, result)
        finally:
            _depth.reset(token)

    return Tool(
        ask,
        name=name,
        description=description,
        approval=approval,
        read_only=read_only,
        idempotent=True,  # A repeat resumes, and the sub-agent's own log keeps its calls from running twice.
        timeout=math.inf if timeout is None else timeout,  # Its steps, model calls and tools have limits.
    )


async def _run(
    agent: Runner, session: str, task: str | None, decisions: Sequence[Decision], context: ToolContext
) -> Result:
    try:
        result = await agent.run(task, session=session, deps=context.deps, decisions=decisions)
        while result.status is Status.NEEDS_RESULTS:
            refusal = RuntimeError("Nobody can run this tool for a sub-agent. Go on without it.")
            refusals = {call.id: refusal for call in result.calls}
            result = await agent.run(session=session, deps=context.deps, results=refusals)
        return result
    finally:
        with suppress(StoreError):  # It must not hide what ended the run.
            _count(context, await agent.store.read(session))


async def _claim(store: Store, context: ToolContext) -> tuple[str, bool]:
    """The name of this call's conversation, and whether it has its prompt.

    A store can outlive the caller's, and providers reuse ids, so the name alone may be another call's.
    """
    origin = {"started": context.view(_Calls).started[context.call.id]}
    for attempt in itertools.count(1):
        session = _fitting(f"{context.session}/{context.call.id}" + f"~{attempt}" * (attempt > 1))
        if not (entries := await store.read(session)):
            await store.append(session, [Entry(_ORIGIN, origin)], expected=0)
            break
        if entries[0].kind == _ORIGIN and entries[0].data == origin:
            break
    return session, any(entry.kind == "turn" for entry in entries)


def _fitting(name: str) -> str:
    if len(name) <= _MAX_NAME_LENGTH and name.isprintable():
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]
    return "".join(filter(str.isprintable, name[: _MAX_NAME_LENGTH - 33])) + "~" + digest


def _count(context: ToolContext, entries: Sequence[Entry]) -> None:
    """Add what the caller has not counted yet. The two entries are stored together or not at all."""
    charges = records.charges_of(entries)
    sums = list(itertools.accumulate((charge.usage or Usage() for charge in charges), initial=Usage()))
    counted = context.view(_Calls).counted.get(context.call.id, {"calls": 0})
    if (done := counted.get("calls")) is None:  # An earlier release counted only tokens.
        done = sum(usage.total_tokens <= Usage(**counted["usage"]).total_tokens for usage in sums[1:])
    if charges[done:]:
        add_charges(context, charges[done:])
        context.record(
            _COUNTED, {"call_id": context.call.id, "usage": asdict(sums[-1]), "calls": len(charges)}
        )


def _report(name: str, result: Result) -> Any:
    if result.status is Status.NEEDS_APPROVAL:
        raise ApprovalRequired([callers.asked_by(name, one) for one in result.approvals])
    if result.status is Status.NEEDS_HELP:
        return f"{name} did not finish, and needs help:\n\n{result.text}"
    if result.status is Status.PARTIAL:
        return f"{name} did not finish. This answer is partial:\n\n{result.text}"
    return result.text if result.output is None else result.output
