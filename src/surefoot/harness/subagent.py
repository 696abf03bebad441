"""An agent as another agent's tool. Its conversation is stored, so a call that is repeated resumes it."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeAlias

from surefoot.core import (
    ApprovalRequest,
    Entry,
    Event,
    Store,
    StoreError,
    SubagentEvent,
    Usage,
    ancestry,
    records,
)
from surefoot.core.batch import TOOL_LOGGER, UNFINISHED, Abort, Shortfall, SubagentWaits, raised
from surefoot.core.context import ToolContext, state_of
from surefoot.core.conversation import Conversation
from surefoot.core.errors import require
from surefoot.core.result import Result, Status
from surefoot.core.tools import Tool
from surefoot.harness import callers

MAX_DEPTH = 5
_ORIGIN, _COUNTED = "subagent.origin", "subagent.counted"
_STAYS_DONE = "What it has done stays done, so check before you ask for the same again."
_depth: ContextVar[int] = ContextVar("surefoot_subagent_depth", default=0)


@dataclass(frozen=True, slots=True)
class Assignment:
    """What a sub-agent's run gets from its caller's."""

    log: Conversation
    emit: Callable[[Event], None]
    extensions: Sequence[object]
    hold: bool


WorkOn: TypeAlias = Callable[[Assignment, str | None, Mapping[str, Any]], Awaitable[Result]]


class _Calls:
    """From the caller's log: when each call first started, where it runs, and what is counted for it."""

    def __init__(self) -> None:
        self.started: dict[str, Any] = {}
        self.suffixes: dict[str, str] = {}
        self.counted: dict[str, Mapping[str, Any]] = {}

    def apply(self, entry: Entry) -> None:
        if entry.kind == "start":
            self.started.setdefault(entry.data["call_id"], entry.time)
        elif entry.kind == ancestry.CHILD:
            self.suffixes[entry.data["call_id"]] = entry.data["suffix"]
        elif entry.kind == _COUNTED:
            self.counted[entry.data["call_id"]] = entry.data


def delegate(
    work_on: WorkOn,
    *,
    own_store: Callable[[], Store | None],
    name: str,
    description: str,
    approval: bool | Callable[..., Any],
    read_only: bool,
    timeout: float | None,
) -> Tool:
    """The tool behind `Agent.as_tool`. `work_on` runs the agent with a prompt and options."""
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
            store = own_store()
            log = await _open(context.store if store is None else store, name, context)
            try:
                result = await _run(work_on, log, name, task, context)
            except Exception as error:
                if isinstance(error, StoreError) or not any(entry.kind == "start" for entry in log.entries):
                    raise
                return _failed_midway(name, error, context)
            finally:
                _count(context, name, log.entries)
        except StoreError as error:  # Told of it, the model would hand the task over a second time.
            raise Abort(error) from error
        finally:
            _depth.reset(token)
        return _report(name, result, hide_errors=state_of(context).hide_errors)

    return Tool(
        ask,
        name=name,
        description=description,
        approval=approval,
        read_only=read_only,
        idempotent=True,  # A repeat resumes, and the sub-agent's own log keeps its calls from running twice.
        timeout=math.inf if timeout is None else timeout,  # Its steps, model calls and tools have limits.
    )


async def _open(store: Store, name: str, context: ToolContext) -> Conversation:
    """This call's conversation. A store can outlive the caller's, so its name alone may be another call's."""
    calls, call_id, caller = context.view(_Calls), context.call.id, state_of(context).conversation
    origin = Entry(_ORIGIN, {"started": calls.started[call_id]})
    for attempt in itertools.count(1):
        suffix = ancestry.suffix_for(call_id, attempt)
        log = Conversation(store, ancestry.child_name(context.session, suffix), caller=caller)
        await log.catch_up()
        if not log.entries or (log.entries[0].kind, log.entries[0].data) == (origin.kind, origin.data):
            break
    if calls.suffixes.get(call_id) != suffix:
        context.record(ancestry.CHILD, {"call_id": call_id, "suffix": suffix, "name": name})
        await caller.flush()
    if not log.entries:
        log.append(origin)
    return log


async def _run(work_on: WorkOn, log: Conversation, name: str, task: str, context: ToolContext) -> Result:
    def emit(event: Event) -> None:
        path, inner = (event.path, event.event) if isinstance(event, SubagentEvent) else ((), event)
        state_of(context).emit(SubagentEvent((name, *path), inner, context.call.id))

    assignment = Assignment(log, emit, [callers.CallersRules()], hold=bool(state_of(context).held))
    with callers.descending(context, name, log.session) as has_rules:
        # A rule is kept in one place, so that revoking it there ends it.
        decisions = [replace(d, always=None) if has_rules else d for d in context.decisions]
        prompt = None if log.messages else task
        result = await work_on(assignment, prompt, {"deps": context.deps, "decisions": decisions})
        while result.status is Status.NEEDS_RESULTS:
            refusal = RuntimeError("Nobody can run this tool for a sub-agent. Go on without it.")
            refusals = {call.id: refusal for call in result.calls}
            result = await work_on(assignment, None, {"deps": context.deps, "results": refusals})
    return result


def _count(context: ToolContext, name: str, entries: Sequence[Entry]) -> None:
    """Add what the caller has not counted yet. The entries are stored together or not at all."""
    caller, charges = state_of(context).conversation, records.charges_of(entries)
    interventions = [item for entry in entries for item in records.interventions_in(entry)]
    sums = list(itertools.accumulate((charge.usage or Usage() for charge in charges), initial=Usage()))
    counted = context.view(_Calls).counted.get(context.call.id, {"calls": 0})
    if (done := counted.get("calls")) is None:  # An earlier release counted only tokens.
        done = sum(usage.total_tokens <= Usage(**counted["usage"]).total_tokens for usage in sums[1:])
    if charges[done:]:
        caller.add_charges(charges[done:])
    for item in interventions[counted.get("interventions", 0) :]:
        context.record(records.NESTED, {"kind": item.kind, "detail": item.detail, "path": [name, *item.path]})
    now = {"usage": asdict(sums[-1]), "calls": len(charges), "interventions": len(interventions)}
    context.record(_COUNTED, {"call_id": context.call.id, **now})


def _failed_midway(name: str, error: Exception, context: ToolContext) -> Shortfall:
    """The bare error would read as if nothing had happened."""
    what = "Tool %s raised %s in conversation %r", name, type(error).__name__, context.session
    logging.getLogger(TOOL_LOGGER).warning(*what, exc_info=error)
    told = raised(context.call, error, hide=state_of(context).hide_errors)
    content = f"{told.content}\n\n{name} had begun to use its tools. {_STAYS_DONE}"
    return Shortfall(told.error or "", content, told.error_bases)


def _report(name: str, result: Result, *, hide_errors: bool) -> Any:
    text = result.public_text if hide_errors else result.text  # Its own text may quote errors.
    if result.status is Status.NEEDS_APPROVAL:
        raise SubagentWaits([_asked_by(name, request) for request in result.approvals])
    if result.status is Status.NEEDS_HELP:
        return Shortfall("NeedsHelp", f"{name} did not finish, and needs help:\n\n{text}\n\n{_STAYS_DONE}")
    if result.status is Status.PARTIAL:
        return Shortfall(
            UNFINISHED, f"{name} did not finish. This answer is partial:\n\n{text}\n\n{_STAYS_DONE}"
        )
    return result.text if result.output is None else result.output


def _asked_by(name: str, request: ApprovalRequest) -> ApprovalRequest:
    return replace(request, reason=f"Asked by {name}. {request.reason}".strip(), path=(name, *request.path))
