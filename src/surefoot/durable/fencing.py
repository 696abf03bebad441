"""Shuts an attempt out of the store once a later one has taken over."""

from __future__ import annotations

from temporalio import activity

from surefoot.core.conversation import Conversation
from surefoot.core.errors import ConflictError, StoreError
from surefoot.durable.ledger import TAKEOVER, Attempt, Ledger
from surefoot.durable.workflow import MAX_ATTEMPTS, TAKEOVER_SUFFIX

_SUPERSEDED = "A later attempt has taken over."


def current_attempt() -> Attempt:
    """A takeover is a new activity to Temporal, but here it counts as more tries at the old one."""
    info = activity.info()
    original = info.activity_id.removesuffix(TAKEOVER_SUFFIX)
    earlier = 0 if original == info.activity_id else MAX_ATTEMPTS
    return Attempt(str(info.workflow_run_id), int(original), earlier + info.attempt)


async def claim(log: Conversation, attempt: Attempt, *, must_fence: bool) -> Ledger:
    """A takeover entry stops an earlier attempt either way: it reads the entry, or its append conflicts."""
    if not (log.entries or await log.store.inbox(log.session)):
        raise StoreError(
            f"The worker's store has no conversation {log.session!r}. Give workers and submitters the "
            "same store, and give each agent a name of its own."
        )
    if log.view(Ledger).is_superseded(attempt):
        raise ConflictError(_SUPERSEDED)
    if must_fence:
        log.add(TAKEOVER, attempt._asdict())
        await log.flush()
    return log.view(Ledger)
