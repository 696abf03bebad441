import pytest

from surefoot.core import MemoryStore
from surefoot.stores import SQLiteStore
from surefoot.testing import check_store


async def test_memory():
    await check_store(MemoryStore())


@pytest.mark.parametrize("fsync", [False, True])
async def test_sqlite(tmp_path, fsync):
    store = SQLiteStore(tmp_path / "runs.db", fsync=fsync)
    await check_store(store)
    assert await store.sessions() == []


class NeverConflicts(MemoryStore):
    async def append(self, session, entries, *, expected, taken=0):
        await super().append(session, entries, expected=len(await self.read(session)), taken=taken)


class KeepsItems(MemoryStore):
    async def append(self, session, entries, *, expected, taken=0):
        await super().append(session, entries, expected=expected)


class ListsOldestFirst(MemoryStore):
    async def sessions(self):
        return (await super().sessions())[::-1]


@pytest.mark.parametrize(
    ("store", "rule"),
    [(NeverConflicts, "wrong position"), (KeepsItems, "oldest items"), (ListsOldestFirst, "latest first")],
)
async def test_a_faulty_store_is_told_which_rule_it_breaks(store, rule):
    with pytest.raises(AssertionError, match=rule):
        await check_store(store())
