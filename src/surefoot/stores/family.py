"""A conversation together with those of its sub-agents."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from surefoot.core.ancestry import children, require_name
from surefoot.core.errors import ConflictError, StoreError
from surefoot.core.store import Entry, Store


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
