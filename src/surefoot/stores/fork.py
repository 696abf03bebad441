"""Branches a conversation, such that no call can run in both branches."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from surefoot.core import records
from surefoot.core.ancestry import children
from surefoot.core.batch import OUTCOME_UNKNOWN, failure
from surefoot.core.conversation import Conversation
from surefoot.core.errors import StoreError, require
from surefoot.core.intake import dump_decision
from surefoot.core.messages import new_id
from surefoot.core.store import Entry, Store
from surefoot.stores.family import Snapshot, read_family, write_family

FORK = "session.fork"
_LEFT = "This conversation is a fork, and the call stays with the original."


async def fork_session(store: Store, session: str, *, new: str | None = None, at: int | None = None) -> str:
    """Copy a conversation, or its first `at` entries, under the name `new`, and return that name.

    A fork inherits no call that could still run. It takes the original's result where there is one, even
    from beyond `at`. Otherwise the model is told that the outcome is unknown.
    """
    original = await read_family(store, session)
    length = len(original[""].entries)
    require(
        at is None or (type(at) is int and 1 <= at <= length),
        f"Conversation {session!r} has {length} entries, so it cannot be forked at {at!r}.",
    )
    family: dict[str, Snapshot] = {}
    queue = [""]
    for suffix in queue:
        entries, inbox = original[suffix].entries, original[suffix].inbox
        cut = len(entries) if suffix or at is None else at
        copy = _branch(Conversation(store, session + suffix), entries, cut)
        # A waiting change of mode holds for both. A waiting message is a task, which only one may take up.
        settings = [item for item in inbox if "." in item.kind and cut == len(entries)]
        family[suffix] = Snapshot(copy, settings)
        queue += children(suffix, copy, original)
    new = new_id("session") if new is None else new
    await write_family(store, new, family)
    return new


def _branch(log: Conversation, entries: Sequence[Entry], cut: int) -> list[Entry]:
    if cut and entries[cut - 1].kind == "turn":  # A turn cannot go without its prompt.
        cut -= 1
    require(cut, f"There is nothing to fork before the first prompt of conversation {log.session!r}.")
    for entry in entries[:cut]:
        log.append(entry)
    with suppress(StoreError):  # Forking is the way around a damaged entry.
        for entry in entries[cut:]:
            if not (log.turn.step and log.turn.step.pending):
                break
            log.append(entry)
    turn = log.turn
    log.add(FORK, {"from": log.session, "at": len(log.entries)})
    for request in turn.unanswered:
        log.add("decision", dump_decision(request.deny(_LEFT), request.call))
    if turn.lease:  # The original's run does not write here, so nobody is to wait for it.
        log.add("lease", {})
    for left in turn.step.pending if turn.step else ():
        log.add("result", records.dump_part(failure(left, "OutcomeUnknown", f"{_LEFT} {OUTCOME_UNKNOWN}")))
    return log.entries
