"""A conversation together with those of its sub-agents: reading, copying and forking them as one.

A fork is made such that no call can run in both branches.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from surefoot.core import records
from surefoot.core.ancestry import children, require_name
from surefoot.core.batch import OUTCOME_UNKNOWN, failure
from surefoot.core.conversation import Conversation
from surefoot.core.errors import ConflictError, StoreError, require
from surefoot.core.intake import dump_decision
from surefoot.core.messages import new_id
from surefoot.core.store import Entry, Store

FORK = "session.fork"
_LEFT = "This conversation is a fork, and the call stays with the original."


@dataclass(slots=True)
class Snapshot:
    """All that a store holds under one name."""

    entries: list[Entry] = field(default_factory=list)
    inbox: list[Entry] = field(default_factory=list)


async def stored_names(store: Store) -> set[str]:
    return {info.session for info in await store.sessions()}


async def snapshot(store: Store, session: str) -> Snapshot:
    """The log and the inbox as they were at one moment, though a run may be moving items between them."""
    entries = list(await store.read(session))
    while True:
        inbox = list(await store.inbox(session))
        if not (later := await store.read(session, start=len(entries))):
            break
        entries += later
    if not (entries or inbox):
        raise unknown(session)
    return Snapshot(entries, inbox)


def unknown(session: str) -> StoreError:
    return StoreError(f"There is no conversation {session!r} in this store. Check the name and the store.")


async def read_family(store: Store, session: str) -> dict[str, Snapshot]:
    """Parents first, by what follows `session` in their names: "", "/call_1", "/call_1/call_2"."""
    names, queue, family = await stored_names(store), [session], {}
    for name in queue:
        member = family[name.removeprefix(session)] = await snapshot(store, name)
        queue += children(name, member.entries, names)
    return family


async def write_family(store: Store, session: str, family: Mapping[str, Snapshot]) -> None:
    """Store new conversations. After a failure, none of them is left."""
    require_name(session)
    names = await stored_names(store)
    for name in (session + suffix for suffix in family):
        if name in names or await store.inbox(name):
            raise ConflictError(f"Conversation {name!r} already exists. Choose another name, or delete it.")
    written = []
    try:
        for suffix, member in reversed(list(family.items())):  # The parent last, so that it never lacks one.
            await store.append(session + suffix, member.entries, expected=0)
            written.append(session + suffix)
            for item in member.inbox:
                await store.post(session + suffix, item)
    except BaseException:
        for name in written:
            with suppress(StoreError):
                await store.delete(name)
        raise


async def delete_family(store: Store, session: str) -> dict[str, list[Entry]]:
    """Delete a conversation and its sub-agents'. Returns their logs, as far as they could be read."""
    names, queue = await stored_names(store), [session]
    logs: dict[str, list[Entry]] = {}
    for name in queue:
        logs[name] = []
        with suppress(StoreError):  # What cannot be read can still be deleted.
            logs[name] += await store.read(name)
        queue += children(name, logs[name], names)
    for name in reversed(queue):  # The parent last, so that a second try finds whatever is left.
        await store.delete(name)
    return logs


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
