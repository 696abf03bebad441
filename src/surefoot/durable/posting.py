"""Writes what a caller brings into the store, where any worker finds it. All of it is safe to repeat."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from surefoot.core import intake
from surefoot.core.conversation import Conversation
from surefoot.core.errors import require
from surefoot.core.messages import Message
from surefoot.core.result import Decision
from surefoot.durable.ledger import RESUME, Ledger


def latest_prompt(log: Conversation) -> Message | None:
    return log.messages[log.turn.start] if log.turn.start < len(log.messages) else None


async def post(
    log: Conversation,
    prompt: Message | None,
    decisions: Sequence[Decision],
    results: Mapping[str, Any],
    *,
    hide_errors: bool,
) -> None:
    """It appends only where there is news, as an append would cost a busy worker its step."""
    if log.view(Ledger).is_cut_short:
        log.add(RESUME, {})
    # Without a prompt, receive() would move the inbox into the log.
    if prompt := prompt or latest_prompt(log):
        news = intake.News(prompt=prompt, decisions=decisions, results=results)
        await intake.receive(log, news, is_repeatable=True, hide_errors=hide_errors)
    else:
        require(
            not (decisions or results) and await _has_message(log),
            f"There is no conversation {log.session!r} in this store. Start it with a prompt.",
        )
    await log.flush()


async def is_finished(log: Conversation) -> bool:
    has_outcome = log.view(Ledger).outcome is not None
    if not has_outcome or log.turn.ending is None or await _has_message(log):
        return False
    return not await log.store.read(log.session, start=len(log.entries))


async def _has_message(log: Conversation) -> bool:
    return any(item.kind == "message" for item in await log.store.inbox(log.session))
