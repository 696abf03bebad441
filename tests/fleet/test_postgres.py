from surefoot.stores import open_store
from surefoot.testing import check_store


async def test_the_contract_holds(database):
    await check_store(open_store(database))
