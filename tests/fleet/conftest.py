"""Every test in this folder is marked `fleet`. One that stops a server need not start it again."""

from pathlib import Path

import pytest

from tests.support.services import Postgres, Temporal, Valkey


def pytest_itemcollected(item):
    if Path(__file__).parent in item.path.parents:
        item.add_marker(pytest.mark.fleet)


@pytest.fixture(scope="session")
def _postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def _valkey():
    with Valkey() as server:
        yield server


@pytest.fixture(scope="session")
def _temporal():
    with Temporal() as server:
        yield server


@pytest.fixture
def postgres(_postgres):
    _postgres.start()
    return _postgres


@pytest.fixture
def database(postgres):
    """The URL of an empty PostgreSQL database."""
    url = postgres.new_database()
    yield url
    if postgres.process:  # Deleting its files is far slower once they have reached the disk.
        postgres.sql(postgres.url, f"DROP DATABASE IF EXISTS {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture
def valkey(_valkey):
    _valkey.start()
    return _valkey


@pytest.fixture
def temporal(_temporal):
    _temporal.start()
    return _temporal


@pytest.fixture
def site(temporal, tmp_path):
    """A fleet on SQLite."""
    from tests.fleet.fleet_site import Site

    with Site(temporal, f"sqlite:///{tmp_path}/runs.db", tmp_path) as site:
        yield site
