"""Where conversations are kept."""

from surefoot.stores.sqlite import SQLiteStore
from surefoot.stores.urls import open_store

__all__ = ["SQLiteStore", "open_store"]
