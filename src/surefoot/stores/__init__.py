"""Where conversations are kept, and how they are copied and moved."""

from surefoot.stores.family import fork_session
from surefoot.stores.postgres import PostgresStore
from surefoot.stores.sqlite import SQLiteStore
from surefoot.stores.transfer import export_session, import_session
from surefoot.stores.urls import open_store

__all__ = ["PostgresStore", "SQLiteStore", "export_session", "fork_session", "import_session", "open_store"]
