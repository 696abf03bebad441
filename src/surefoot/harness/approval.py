"""Standing and automatic answers to approval requests. Asking and waiting are the loop's job."""

from __future__ import annotations

import copy
import json
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from surefoot.core import ApprovalRequest, Approve, Context, Deny, Entry, records
from surefoot.core.errors import require
from surefoot.core.messages import ToolCall
from surefoot.core.result import Result
from surefoot.harness import prefixes
from surefoot.harness.callers import Via, judging
from surefoot.harness.modes import SWITCH
from surefoot.harness.views import HasStore, ask, replay, store_of, takes
from surefoot.harness.workspace.commands import RUN_COMMAND

Predicate: TypeAlias = Callable[[ToolCall], object | Awaitable[object]]


@dataclass(frozen=True, slots=True, kw_only=True)
class StandingRule:
    """Approves calls of `tool`: those with exactly these `arguments`, or all if that is `None`.

    For a sub-agent's tool, `via` has the tool names of the sub-agents that lead to it.
    With a `prefix`, it approves only the commands that begin with those words.
    """

    id: str
    tool: str
    arguments: Mapping[str, Any] | None = None
    via: tuple[str, ...] = ()
    prefix: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.prefix:
            return f"{'/'.join([*self.via, self.tool])} with {shlex.join(self.prefix)} *"
        shown = "any arguments" if self.arguments is None else json.dumps(self.arguments, ensure_ascii=False)
        return f"{'/'.join([*self.via, self.tool])} with {shown}"


class _Rules:
    def __init__(self) -> None:
        self.rules: dict[tuple[Via, str, str | None], StandingRule] = {}
        self._nested: dict[str, ApprovalRequest] = {}

    def apply(self, entry: Entry) -> None:
        data = entry.data
        if entry.kind == "approval" and "/" in data["id"]:
            self._nested[data["id"]] = records.load_approval(data)
        elif entry.kind == "decision" and data["approved"] and data["always"]:
            nested = self._nested.get(data["id"])
            via = nested.path if nested else ()
            if (nested is None or nested._is_routine) and data["name"] != SWITCH:
                self._add(data, via)
        elif entry.kind == "approval.revoke":
            self.rules = {key: rule for key, rule in self.rules.items() if rule.id != data["id"]}

    def _add(self, decision: Mapping[str, Any], via: Via) -> None:
        rule = StandingRule(id=decision["id"], tool=decision["name"], via=via)
        always, arguments = decision["always"], decision["arguments"]
        is_prefix = always == "prefix" and rule.tool == RUN_COMMAND
        if always == "tool":
            self.rules[via, rule.tool, None] = rule
        elif is_prefix and (words := prefixes.suggestion(arguments.get("command"))):
            self.rules[via, rule.tool, shlex.join(words)] = replace(rule, prefix=words[:-1])
        else:
            rule = replace(rule, arguments=copy.deepcopy(arguments))
            self.rules[via, rule.tool, _canonical(arguments)] = rule

    def cover(self, call: ToolCall, via: Via = ()) -> bool:
        if (via, call.name, None) in self.rules or (via, call.name, _canonical(call.arguments)) in self.rules:
            return True
        own = [
            rule for rule in self.rules.values() if rule.prefix and (rule.via, rule.tool) == (via, call.name)
        ]
        return prefixes.covers([(*rule.prefix, prefixes.ANY) for rule in own], call.arguments.get("command"))


def _canonical(arguments: Mapping[str, Any]) -> str:
    """Equal for equal JSON values: key order does not count, 1.0 is 1, and true is not."""

    def number(text: str) -> float | int:
        return int(value) if (value := float(text)).is_integer() else value

    return json.dumps(json.loads(json.dumps(arguments), parse_float=number), sort_keys=True)


class Approval:
    """Keeps the standing rules that `approve(always=...)` makes, and applies automatic ones.

    A rule is a predicate on the call, sync or async. `deny` rules see every call and beat any approval;
    one that returns text gives the model that reason. `approve` rules see calls that need approval.
    Standing and `deny` rules reach the calls of sub-agents too.
    """

    def __init__(self, *, approve: Sequence[Predicate] = (), deny: Sequence[Predicate] = ()) -> None:
        for option, rules in (("approve", approve), ("deny", deny)):
            require(
                isinstance(rules, list | tuple) and all(takes(rule, 1) for rule in rules),
                f'{option} takes a list of functions, as in {option}=[lambda call: call.name == "refund"].',
            )
        self._approve, self._deny = tuple(approve), tuple(deny)

    async def rules(self, agent: HasStore, session: str) -> list[StandingRule]:
        """The standing rules of a conversation, oldest first."""
        return list((await replay(agent, session, _Rules)).rules.values())

    async def revoke(self, agent: HasStore, session: str, rule: StandingRule | str) -> None:
        """Drop a rule, given as such or by its id. A run under way asks again from its next batch."""
        key = rule.id if isinstance(rule, StandingRule) else rule
        require(
            any(standing.id == key for standing in await self.rules(agent, session)),
            f"Conversation {session!r} has no standing rule {key!r}. List them with rules().",
        )
        await store_of(agent, session).post(session, Entry("approval.revoke", {"id": key}))

    async def wrap_run(
        self, context: Context, proceed: Callable[[], Awaitable[Result | None]]
    ) -> Result | None:
        async def judge(call: ToolCall, via: Via) -> Approve | Deny | None:
            return await self._denial(call) or (Approve() if context.view(_Rules).cover(call, via) else None)

        with judging(context, judge):
            return await proceed()

    async def gate(self, context: Context, call: ToolCall) -> Approve | Deny | None:
        if self._deny and (denial := await self._denial(call)):
            return denial
        if not context.tools[call.name].approval:
            return None
        if context.view(_Rules).cover(call):
            return Approve()
        for rule in self._approve:
            verdict = await ask(rule, call)
            # "no" and Deny() are true as well, and must not approve.
            require(
                isinstance(verdict, bool | None), f"An approve rule gave {verdict!r}. Return True or False."
            )
            if verdict:
                return Approve()
        return None

    async def _denial(self, call: ToolCall) -> Deny | None:
        for rule in self._deny:
            if verdict := await ask(rule, call):
                return Deny(verdict if isinstance(verdict, str) else "A rule forbids this call.")
        return None
