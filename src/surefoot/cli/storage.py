"""Where the commands keep conversations."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from surefoot.core.store import Store
from surefoot.stores import SQLiteStore, open_store

StoreURL = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="URL",
        envvar="SUREFOOT_STORE",
        help="Where conversations are kept, as in sqlite:///runs.db. By default, in your data folder.",
    ),
]


def data_folder() -> Path:
    import platformdirs

    chosen = os.environ.get("SUREFOOT_DATA_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_data_path("surefoot", appauthor=False)


def default_store(url: str | None = None) -> Store:
    """The store that `--store` or SUREFOOT_STORE names, or else the user's own."""
    url = url or os.environ.get("SUREFOOT_STORE")
    return open_store(url) if url else SQLiteStore(data_folder() / "sessions.db")
