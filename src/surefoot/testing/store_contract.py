"""What every store must do, as checks that run under any test framework."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from surefoot.agent import Agent
from surefoot.core.errors import ConflictError
from surefoot.core.messages import ToolCall, new_id
from surefoot.core.result import Status
from surefoot.core.store import Entry, SessionInfo, Store
from surefoot.core.tools import tool
from surefoot.stores import export_session, import_session
from surefoot.testing.scripted import ScriptedModel

_Names = Callable[[str], str]


async def check_store(store: Store) -> None:
    """Raise an error that names the first rule which `store` breaks.

    The checks use conversations of their own and delete them again, so the store need not be empty.
    """
    for check in _CHECKS:
        await _run(check, store)


async def _run(check: Callable[[Store, _Names], Awaitable[None]], store: Store) -> None:
    prefix, used = new_id("contract"), set()

    def name(suffix: str) -> str:
        used.add(prefix + suffix)
        return prefix + suffix

    try:
        await check(store, name)
    except Exception as error:
        rule = check.__name__.strip("_").replace("_", " ")
        raise AssertionError(f"{type(store).__name__} breaks a rule: {rule}. {error!r}") from error
    finally:
        for session in used:
            await store.delete(session)


def _same(found: object, wanted: object) -> None:
    if found != wanted:  # Not `assert`, which -O would take out.
        raise AssertionError(f"Expected {wanted!a:.300}, but got {found!a:.300}.")


def _notes(count: int, label: object = "") -> list[Entry]:
    return [Entry("test.note", {"label": label, "number": number}) for number in range(count)]


async def _holds(store: Store, session: str, log: Sequence[Entry], inbox: Sequence[Entry] = ()) -> None:
    _same(list(await store.read(session)), list(log))
    _same(list(await store.inbox(session)), list(inbox))


async def _listed(store: Store, *sessions: str) -> list[SessionInfo]:
    return [info for info in await store.sessions() if info.session in sessions]


async def _appends(
    store: Store, session: str, entries: Sequence[Entry], expected: int, taken: int = 0
) -> bool:
    try:
        await store.append(session, entries, expected=expected, taken=taken)
    except ConflictError:
        return False
    return True


async def _an_unknown_conversation_is_empty(store: Store, name: _Names) -> None:
    await store.delete(name("a"))
    await store.append(name("a"), [], expected=0)
    await _holds(store, name("a"), [])
    _same(await _listed(store, name("a")), [])


async def _entries_come_back_in_order_from_any_start(store: Store, name: _Names) -> None:
    notes = _notes(1200, "x" * 500)
    await store.append(name("a"), notes[:1], expected=0)
    await store.append(name("a"), notes[1:], expected=1)
    for start in (0, 1, 1199, 1200, 5000):
        _same(list(await store.read(name("a"), start=start)), notes[start:])


async def _any_json_comes_back_unchanged(store: Store, name: _Names) -> None:
    data = {
        "text": ["", "\0", "\ud83d", "\udc80x", "é😀\u2028\r\n", "'); --", "\\u0000", "x" * 1_000_000],
        "numbers": [0, -1, 2**70, 0.1, 1.0, 1e300, True, None],
        "z\0": {"b": [], "a": {}},
    }
    entry = Entry("test.é", data, time=1_700_000_000.1234567, version=7)
    await store.append(name("a"), [entry], expected=0)
    await store.post(name("a"), entry)
    for found in (await store.read(name("a")), await store.inbox(name("a"))):
        _same(repr(list(found)), repr([entry]))  # Also the order of keys, and 1.0 against 1 and True.


async def _names_are_taken_literally(store: Store, name: _Names) -> None:
    logs = {
        name(suffix): _notes(1, suffix)
        for suffix in ("a", "A", "a ", "a/b", "%", "_", "'\"\\", "é", "e\u0301")
    }
    for session, notes in logs.items():
        await store.append(session, notes, expected=0)
    for session in (name("%"), name("a")):
        await store.delete(session)
        logs[session] = []
    for session, notes in logs.items():
        await _holds(store, session, notes)


async def _a_wrong_position_is_a_conflict_and_changes_nothing(store: Store, name: _Names) -> None:
    notes, items = _notes(2), _notes(1, "item")
    _same(await _appends(store, name("a"), notes, 1), False)
    await store.append(name("a"), notes, expected=0)
    await store.post(name("a"), items[0])
    for expected in (0, 1, 3):
        _same(await _appends(store, name("a"), _notes(2), expected, taken=1), False)
    await _holds(store, name("a"), notes, items)


async def _an_append_takes_the_oldest_items_of_its_own_inbox(store: Store, name: _Names) -> None:
    items = _notes(3)
    for item in items:
        await store.post(name("b"), item)
        await store.post(name("a"), item)
    await _holds(store, name("a"), [], items)
    await store.append(name("a"), items[:2], expected=0, taken=2)
    await store.post(name("a"), items[0])
    await _holds(store, name("a"), items[:2], [items[2], items[0]])
    await _holds(store, name("b"), [], items)


async def _the_list_has_the_latest_first(store: Store, name: _Names) -> None:
    await store.append(name("a"), [Entry("test.note", {}, time=10.5)], expected=0)
    await store.append(name("b"), [Entry("test.note", {}, time=20.5)], expected=0)
    await store.append(name("a"), [Entry("test.note", {}, time=time) for time in (25.5, 30.5)], expected=1)
    await store.post(name("c"), Entry("test.note", {}))
    wanted = [
        SessionInfo(session=name("a"), length=3, created=10.5, updated=30.5),
        SessionInfo(session=name("b"), length=1, created=20.5, updated=20.5),
    ]
    _same(await _listed(store, name("a"), name("b"), name("c")), wanted)


async def _a_deleted_conversation_is_gone_and_its_name_is_free(store: Store, name: _Names) -> None:
    notes = _notes(3)
    await store.append(name("a"), notes, expected=0)
    await store.post(name("a"), notes[0])
    await store.delete(name("a"))
    await _holds(store, name("a"), [])
    _same(await _listed(store, name("a")), [])
    _same(await _appends(store, name("a"), notes, 3), False)
    await store.append(name("a"), notes[:1], expected=0)
    await _holds(store, name("a"), notes[:1])


async def _one_of_several_racing_writers_wins(store: Store, name: _Names) -> None:
    batches = [_notes(3, writer) for writer in range(8)]
    won = await asyncio.gather(*(_appends(store, name("a"), batch, 0) for batch in batches))
    _same(sum(won), 1)
    await _holds(store, name("a"), batches[won.index(True)])


async def _threads_with_their_own_event_loops_lose_nothing(store: Store, name: _Names) -> None:
    session = name("a")

    async def write(writer: int) -> None:
        for note in _notes(10, writer):
            await store.post(session, note)
            while not await _appends(store, session, [note], len(await store.read(session))):
                pass

    await asyncio.gather(*(asyncio.to_thread(asyncio.run, write(writer)) for writer in range(4)))
    for found in (await store.read(session), await store.inbox(session)):
        for writer in range(4):
            _same([e.data["number"] for e in found if e.data["label"] == writer], list(range(10)))


async def _a_cancelled_append_is_all_or_nothing_and_never_late(store: Store, name: _Names) -> None:
    notes = _notes(20, "x" * 20_000)
    for attempt, delay in enumerate((0, 0.0002, 0.001, 0.005)):
        session = name(str(attempt))
        task = asyncio.create_task(store.append(session, notes, expected=0))
        await asyncio.sleep(delay)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        stored = notes if await store.read(session) else []
        await asyncio.sleep(0.02)
        await _holds(store, session, stored)


async def _a_paused_run_can_be_exported_imported_and_resumed(store: Store, name: _Names) -> None:
    paid = []

    @tool(approval=True)
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return "Paid."

    first = Agent(ScriptedModel(ToolCall("pay", {"amount": 5})), tools=[pay], store=store)
    paused = await first.run("Pay 5.", session=name("a"))
    await first.send("Thank you.", session=name("a"))
    await import_session(store, await export_session(store, name("a")), session=name("b"))
    await _holds(store, name("b"), await store.read(name("a")), await store.inbox(name("a")))
    second = Agent(ScriptedModel("It is paid."), tools=[pay], store=store)
    result = await second.run(session=name("b"), decisions=[paused.approvals[0].approve()])
    _same((result.status, paid), (Status.ANSWERED, [5]))


_CHECKS = (
    _an_unknown_conversation_is_empty,
    _entries_come_back_in_order_from_any_start,
    _any_json_comes_back_unchanged,
    _names_are_taken_literally,
    _a_wrong_position_is_a_conflict_and_changes_nothing,
    _an_append_takes_the_oldest_items_of_its_own_inbox,
    _the_list_has_the_latest_first,
    _a_deleted_conversation_is_gone_and_its_name_is_free,
    _one_of_several_racing_writers_wins,
    _threads_with_their_own_event_loops_lose_nothing,
    _a_cancelled_append_is_all_or_nothing_and_never_late,
    _a_paused_run_can_be_exported_imported_and_resumed,
)
