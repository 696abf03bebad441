"""Writes what a caller brings to a run into the log: a prompt, decisions, or results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypeAlias

from surefoot.core import records
from surefoot.core.batch import OUTCOME_UNKNOWN, failure, raised, success
from surefoot.core.conversation import Conversation
from surefoot.core.errors import require
from surefoot.core.messages import Message, Part, Text
from surefoot.core.recording import introduce
from surefoot.core.result import Decision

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


async def receive(
    log: Conversation,
    prompt: Message | None,
    decisions: Sequence[Decision],
    results: Mapping[str, Any],
    *,
    is_repeatable: bool,
    hide_errors: bool,
    about: Mapping[str, Any] | None = None,
) -> None:
    require(
        prompt is None or is_repeatable or not (decisions or results),
        "A new prompt drops the calls that wait. Give decisions= or results= without one.",
    )
    _accept(log, decisions, results, hide_errors=hide_errors)
    if prompt is None:
        await log.take_inbox()
        require(
            log.messages, f"There is no conversation {log.session!r} in this store. Start it with a prompt."
        )
    elif not (is_repeatable and log.messages and log.messages[log.turn.start] == prompt):
        _begin_turn(log, prompt)
    if about and log.turn.ending is None:
        introduce(log, about)
    await log.flush()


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


def _accept(
    log: Conversation, decisions: Sequence[Decision], results: Mapping[str, Any], *, hide_errors: bool
) -> None:
    """Answers that were given before are ignored, so that a caller may safely repeat itself."""
    turn = log.turn
    for decision in decisions:
        require(isinstance(decision, Decision), "decisions= takes what approve() and deny() return.")
        require(
            decision.id in turn.approvals,
            f"Conversation {log.session!r} has no approval request {decision.id!r}. "
            "Resume it without decisions to see what it waits for.",
        )
        if earlier := turn.decisions.get(decision.id):
            require(
                earlier.approved == decision.approved,
                f"Request {decision.id!r} was already {'approved' if earlier.approved else 'denied'}.",
            )
        else:
            call = turn.approvals[decision.id].call
            log.add("decision", asdict(decision) | {"name": call.name, "arguments": call.arguments})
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
            result = raised(call, value, hide=hide_errors) if failed else success(call, value)
            log.add("result", records.dump_part(result))
