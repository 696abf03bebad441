"""Turns a URL into a store."""

from __future__ import annotations

import re
from collections.abc import Callable

from surefoot.core.errors import ConfigurationError, require
from surefoot.core.store import MemoryStore, Store
from surefoot.stores.postgres import PostgresStore
from surefoot.stores.sqlite import SQLiteStore


def _memory(url: str) -> Store:
    require(url.partition(":")[2] in ("", "//"), 'The store in memory takes no name. Write "memory:".')
    return MemoryStore()


def _sqlite(url: str) -> Store:
    rest = url.partition(":")[2]
    require(
        rest.startswith("///") and "?" not in rest,
        'Write "sqlite:///relative.db" (three slashes) or "sqlite:////absolute.db" (four), with no options.',
    )
    return SQLiteStore(rest.removeprefix("///"))


# By scheme: how to open such a URL, and an example for error messages.
_SCHEMES: dict[str, tuple[Callable[[str], Store], str]] = {
    "sqlite": (_sqlite, "sqlite:///runs.db"),
    "postgresql": (PostgresStore, "postgresql://user@host/database"),
    "memory": (_memory, "memory:"),
}
_ALIASES = {"postgres": "postgresql"}


def open_store(url: str) -> Store:
    """The store at "sqlite:///relative.db", "sqlite:////absolute.db", "postgresql://…" or "memory:"."""
    match = re.match(r"([a-zA-Z][\w+.-]+):", url) if isinstance(url, str) else None
    scheme = match[1].lower() if match else ""
    scheme = _ALIASES.get(scheme, scheme)
    if scheme in _SCHEMES:
        open_url, _ = _SCHEMES[scheme]
        return open_url(url)
    # The rest of the URL may hold a password, so it is not repeated.
    problem = f"There is no {match[1]!r} store" if match else "A store is named by a URL"
    examples = " or ".join(f'"{example}"' for _, example in _SCHEMES.values())
    raise ConfigurationError(f"{problem}. Write it like {examples}.")
