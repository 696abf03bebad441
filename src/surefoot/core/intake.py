"""Writes what a caller brings to a run into the log: a prompt, decisions, or results."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from surefoot.core import records
from surefoot.core.batch import OUTCOME_UNKNOWN, failure, raised, show_call, success
from surefoot.core.conversation import Conversation
from surefoot.core.errors import ConfigurationError, require
from surefoot.core.messages import Message, Part, Text, ToolCall
from surefoot.core.recording import introduce
from surefoot.core.result import Decision
from surefoot.core.signature import InvalidArguments
from surefoot.core.tools import Tool, check_arguments

Prompt: TypeAlias = str | Message | Sequence[str | Part]


def as_message(prompt: Prompt) -> Message:
    if not isinstance(prompt, Message):
        prompt = Message.user(*prompt) if isinstance(prompt, list | tuple) else Message.user(prompt)  # type: ignore[arg-type]
    require(prompt.role == "user", f"A prompt is a user message, not one with the role {prompt.role!r}.")
    require(
        any(not isinstance(part, Text) or part.text.strip() for part in prompt.parts),
        "The prompt is empty. Say what the agent should do.",
    )
    return prompt


@dataclass(frozen=True, slots=True, kw_only=True)
class News:
    """What a caller brings. `tools` are those that an approver's arguments can be checked against."""

    prompt: Message | None
    decisions: Sequence[Decision]
    results: Mapping[str, Any]
    history: Sequence[Message] = ()
    tools: Mapping[str, Tool] = field(default_factory=dict)


async def receive(log: Conversation, news: News, *, is_repeatable: bool, hide_errors: bool) -> None:
    prompt = news.prompt
    require(
        prompt is None or is_repeatable or not (news.decisions or news.results),
        "A new prompt drops the calls that wait. Give decisions= or results= without one.",
    )
    for decision in news.decisions:
        _accept_decision(log, decision, news.tools)
    _accept_results(log, news.results, hide_errors=hide_errors)
    if news.history:
        _accept_history(log, news)
    if prompt is None:
        await log.take_inbox()
        require(
            log.messages, f"There is no conversation {log.session!r} in this store. Start it with a prompt."
        )
    elif not (is_repeatable and log.turn.position < len(log.entries) and _has_begun_with(log, prompt)):
        _begin_turn(log, prompt)


def _has_begun_with(log: Conversation, prompt: Message) -> bool:
    return log.entries[log.turn.position].kind == "turn" and log.messages[log.turn.start :][:1] == [prompt]


def sign(log: Conversation, about: Mapping[str, Any], lease: Mapping[str, Any] | None) -> None:
    """Say in the log who runs it, if there is anything to run."""
    if log.turn.ending is None:
        introduce(log, about)
        # A run without a lease voids the last one, or it would seem to have died with that.
        if (lease or {}) != (log.turn.lease or {}) and not (log.turn.unanswered or log.turn.awaited):
            log.add("lease", lease or {})


def _accept_history(log: Conversation, news: News) -> None:
    history = news.history
    require(
        isinstance(history, list | tuple) and all(isinstance(message, Message) for message in history),
        "history takes a list of Messages, such as [Message.user(...), Message.assistant(...)].",
    )
    if log.messages:  # As when a run is resumed, or a request or a step is repeated.
        require(
            log.messages[: len(history)] == list(history),
            f"Conversation {log.session!r} already has another history in this store. "
            "Leave out history= to go on with that one, or session= to go on with yours.",
        )
        return
    require(news.prompt, "history holds what came before the prompt. Give the new message as the prompt.")
    open_calls: list[str] = []
    for index, message in enumerate([*history, Message.user()]):
        answered = [result.call_id for result in message.results]
        is_in_order = set(answered) <= set(open_calls) and bool(answered or not open_calls)
        require(
            is_in_order,
            f"Near history[{index}], the calls and results do not match. "
            'Follow each message that has calls with a Message("tool", ...) that has their results.',
        )
        open_calls = [key for key in open_calls if key not in answered] + [call.id for call in message.calls]
    for message in history:
        log.add_message(message)


def _begin_turn(log: Conversation, prompt: Message) -> None:
    """Start on a new prompt. Calls that the last turn left open get results, as providers insist on those."""
    if step := log.turn.step:
        for call in step.pending:
            if call.id in step.started:
                result = failure(call, "OutcomeUnknown", f"The user moved on first. {OUTCOME_UNKNOWN}")
            else:
                result = failure(call, "Denied", "The user moved on, so this call did not run.")
            log.add("result", records.dump_part(result))
    log.add("turn", {})
    log.add_message(prompt)


def _accept_decision(log: Conversation, decision: Decision, tools: Mapping[str, Tool]) -> None:
    """An answer that was given before is ignored, so that a caller may safely repeat itself."""
    require(isinstance(decision, Decision), "decisions= takes what approve() and deny() return.")
    require(
        decision.id in log.turn.approvals,
        f"Conversation {log.session!r} has no approval request {decision.id!r}. "
        "Resume it without decisions to see what it waits for.",
    )
    call = log.turn.approvals[decision.id].call
    edited = _edited(call, decision, None if "/" in decision.id else tools.get(call.name))
    if earlier := log.turn.decisions.get(decision.id):
        verdict = "approved" if earlier.approved else "denied"
        require(earlier.approved == decision.approved, f"Request {decision.id!r} was already {verdict}.")
        require(
            earlier.arguments == edited, f"Request {decision.id!r} was already approved with other arguments."
        )
        return
    data = dump_decision(decision, call)
    if edited is None:
        return log.add("decision", data)
    log.add("decision", data | {"arguments": edited, "proposed": call.arguments})
    shown = show_call(ToolCall(call.name, edited), 2000)
    log.add_message(Message.harness(f"The approver changed that call, so it was made as {shown}."))


def dump_decision(decision: Decision, call: ToolCall) -> dict[str, Any]:
    answer = {name: getattr(decision, name) for name in ("id", "approved", "reason", "always")}
    return answer | {"name": call.name, "arguments": call.arguments}


def _edited(call: ToolCall, decision: Decision, tool: Tool | None) -> dict[str, Any] | None:
    if decision.arguments is None or not decision.approved:
        return None
    try:
        edited: dict[str, Any] = json.loads(json.dumps(dict(decision.arguments), allow_nan=False))
        if tool:
            check_arguments(tool, edited)
    except (InvalidArguments, TypeError, ValueError) as error:
        raise ConfigurationError(
            f"The edited arguments do not fit {call.name}: {error}. Give all of them, as JSON values."
        ) from None
    return None if edited == call.arguments else edited


def _accept_results(log: Conversation, results: Mapping[str, Any], *, hide_errors: bool) -> None:
    turn = log.turn
    for call_id in results:
        require(
            call_id in turn.handed_over,
            f"Conversation {log.session!r} does not wait for a result of call {call_id!r}. "
            "Use the ids in result.calls.",
        )
    for call in turn.step.pending if turn.step else ():
        if call.id in results:
            value = results[call.id]
            failed = isinstance(value, Exception)
            result = raised(call, value, hide=hide_errors) if failed else success(call, value, log)
            log.add("result", records.dump_part(result))
