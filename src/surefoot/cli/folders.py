"""Ties a conversation to its model, and to its folder, as an approval means something else in another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from surefoot.core.context import Context
from surefoot.core.errors import ConfigurationError, StoreError
from surefoot.core.model import Request
from surefoot.core.store import Entry, Store

KIND = "cli.folder"


def working_directory() -> Path:
    try:
        return Path.cwd().resolve()
    except OSError as error:
        raise ConfigurationError("The working directory is gone. Change to one that exists.") from error


class _Latest:
    def __init__(self) -> None:
        self.data: Mapping[str, Any] = {}

    def apply(self, entry: Entry) -> None:
        if entry.kind == KIND:
            self.data = entry.data


class FolderRecord:
    """Logs the folder and the model before a model call, and so before any tool call that comes of it."""

    def __init__(self, folder: Path, model: Mapping[str, Any], *, sandbox: bool = False) -> None:
        self._data = {"path": str(folder), "model": model, "sandbox": sandbox}

    def prepare(self, context: Context, request: Request) -> Request:
        if context.view(_Latest).data != self._data:
            context.record(KIND, self._data)
        return request


def _last_record(entries: Sequence[Entry]) -> Mapping[str, Any]:
    return next((entry.data for entry in reversed(entries) if entry.kind == KIND), {})


def model_of(entries: Sequence[Entry]) -> Mapping[str, Any] | None:
    model = _last_record(entries).get("model")
    return model if isinstance(model, Mapping) else None


def was_sandboxed(entries: Sequence[Entry]) -> bool:
    return _last_record(entries).get("sandbox") is True


def folder_of(entries: Sequence[Entry]) -> str | None:
    """`None` for a conversation that no command has worked on."""
    return _last_record(entries).get("path")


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
