"""Carries the rules of a calling agent down to the calls of its sub-agents."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias

from surefoot.core import Approve, Context, Deny
from surefoot.core.messages import ToolCall

Via: TypeAlias = tuple[str, ...]
Judge: TypeAlias = Callable[[ToolCall, Via], Awaitable[Approve | Deny | None]]


@dataclass(frozen=True, slots=True)
class _Caller:
    """`via` names the sub-agents that lead from the judge's run to the one of `session`."""

    judge: Judge
    session: str
    via: Via = ()


_callers: ContextVar[tuple[_Caller, ...]] = ContextVar("surefoot_callers", default=())


@contextmanager
def _holding(callers: tuple[_Caller, ...]) -> Iterator[None]:
    token = _callers.set(callers)
    try:
        yield
    finally:
        _callers.reset(token)


def _of(context: Context) -> list[_Caller]:
    """An agent that a plain tool runs inherits the variable too, but is nobody's sub-agent."""
    return [caller for caller in _callers.get() if caller.session == context.session]


@contextmanager
def judging(context: Context, judge: Judge) -> Iterator[None]:
    """Meanwhile, `judge` sees the calls of this run's sub-agents, at any depth."""
    with _holding((*_of(context), _Caller(judge, context.session))):
        yield


@contextmanager
def descending(context: Context, name: str, session: str) -> Iterator[bool]:
    """Around the run of a sub-agent. Gives whether any caller keeps rules for it."""
    callers = tuple(_Caller(caller.judge, session, (*caller.via, name)) for caller in _of(context))
    with _holding(callers):
        yield bool(callers)


class CallersRules:
    """Added to a sub-agent's extensions. As it is a gate, a pause or denial by another still wins."""

    async def gate(self, context: Context, call: ToolCall) -> Approve | Deny | None:
        verdicts = [await caller.judge(call, caller.via) for caller in _of(context) if caller.via]
        return next((v for kind in (Deny, Approve) for v in verdicts if isinstance(v, kind)), None)
