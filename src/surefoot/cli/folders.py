"""Ties a conversation to its working directory, as an approval means something else in another one."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from surefoot.core.context import Context
from surefoot.core.errors import ConfigurationError, StoreError
from surefoot.core.model import Request
from surefoot.core.store import Entry, Store

KIND = "cli.folder"


class _Latest:
    def __init__(self) -> None:
        self.path: str | None = None

    def apply(self, entry: Entry) -> None:
        if entry.kind == KIND:
            self.path = entry.data.get("path")


class FolderRecord:
    """Logs the folder before a model call, and so before any tool call that comes of it."""

    def __init__(self, folder: Path) -> None:
        self._path = str(folder)

    def prepare(self, context: Context, request: Request) -> Request:
        if context.view(_Latest).path != self._path:
            context.record(KIND, {"path": self._path})
        return request


def folder_of(entries: Sequence[Entry]) -> str | None:
    """`None` for a conversation that no command has worked on."""
    return next((entry.data.get("path") for entry in reversed(entries) if entry.kind == KIND), None)


def folders_of(entries: Sequence[Entry]) -> list[str]:
    """Every folder in which a command has worked on the conversation."""
    paths = (entry.data.get("path") for entry in entries if entry.kind == KIND)
    return [path for path in paths if isinstance(path, str) and "\0" not in path]


async def latest_session(store: Store, folder: Path) -> str:
    for info in await store.sessions():
        with suppress(StoreError):  # A damaged conversation must not hide the rest.
            if folder_of(await store.read(info.session)) == str(folder):
                return info.session
    raise ConfigurationError("This folder has no conversation yet. Leave out --continue to start one.")
