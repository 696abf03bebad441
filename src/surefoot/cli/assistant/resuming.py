"""Takes a conversation up again: finds it, recalls its folder and model, and writes the command for that.

A conversation is tied to its folder, as an approval means something else in another.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from surefoot.cli.credentials import KEY
from surefoot.cli.options import AgentOptions, data_folder
from surefoot.core.ancestry import require_name
from surefoot.core.context import Context
from surefoot.core.conversation import Conversation
from surefoot.core.errors import ConfigurationError, StoreError, require
from surefoot.core.messages import new_id
from surefoot.core.model import Request
from surefoot.core.store import Entry, Store

KIND = "cli.folder"

_DEFAULTS = AgentOptions()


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


async def find_conversation(options: AgentOptions, store: Store) -> Conversation:
    """The conversation that the flags name, or a new one, as it is stored now."""
    name = options.session
    require(name is None or not options.latest, "Give --session or --continue, not both.")
    if name is not None:
        require_name(name)
    if options.latest:
        name = await latest_session(store, working_directory())
    return await read_conversation(store, name or new_id("session"))


async def read_conversation(store: Store, session: str) -> Conversation:
    log = Conversation(store, session)
    await log.catch_up()
    return log


def require_same_folder(log: Conversation) -> None:
    """Calls that are still open may only run where the model made them."""
    earlier = folder_of(log.entries)
    require(
        not (log.turn.step and log.turn.step.pending) or earlier in (None, str(working_directory())),
        f"Conversation {log.session!r} has calls waiting in {earlier}. Change to that folder to go on, "
        "or drop them by giving `surefoot run` a new task for it.",
    )


def resume_command(name: str, options: AgentOptions, session: str, *more: str) -> str:
    """It leaves out --mode, which is stored, and may have changed since."""
    words = ["cd", quoted(str(working_directory())), "&&"]
    if os.environ.get("SUREFOOT_DATA_DIR"):
        words.append(f"SUREFOOT_DATA_DIR={quoted(str(data_folder()))}")
    if not options.sends_key and os.environ.get(KEY):
        words.append(f"{KEY}=")
    words += [
        *map(quoted, program()),
        name,
        *_flags(options),
        *_rights(options.given),
        *map(quoted, ("--session", session, *more)),
    ]
    return " ".join(words)


def program() -> list[str]:
    started = os.path.abspath(sys.argv[0])
    if os.path.basename(started) != "surefoot":
        # -P, or the working directory's files would come before the libraries.
        return [sys.executable, "-P", "-m", "surefoot"]
    return ["surefoot" if shutil.which("surefoot") == started else started]


def _flags(options: AgentOptions) -> Iterator[str]:
    yield f"--model {quoted(options.model)}"
    for flag, variable, url in (
        ("--base-url", "SUREFOOT_BASE_URL", options.base_url),
        ("--search", "SUREFOOT_SEARCH", options.search),
        ("--store", "SUREFOOT_STORE", options.store),
    ):
        if url and may_hold_secret(url):
            yield f'{flag} "${{{variable}:?set it to the URL, which holds a secret}}"'
        elif url:
            yield f"{flag} {quoted(url)}"
    yield from (f"--tools {quoted(spec)}" for spec in options.tools or ())
    yield from (f"--mcp {quoted(str(file))}" for file in options.mcp or ())
    if options.escalate_to:
        yield f"--escalate-to {quoted(options.escalate_to)}"
    if options.profile:
        yield f"--profile {quoted(str(options.profile))}"
    if options.all_tools:
        yield "--all-tools"
    if options.max_steps != _DEFAULTS.max_steps:
        yield f"--max-steps {options.max_steps}"
    for name in ("timeout", "first_event_timeout", "idle_timeout", "command_timeout"):
        if (seconds := getattr(options, name)) != getattr(_DEFAULTS, name):
            yield f"--{name.replace('_', '-')} {seconds:g}"


def _rights(given: Mapping[str, Any]) -> Iterator[str]:
    """Only those from flags, so that a right which the settings take back does not live on."""
    for name in ("allow", "sandbox_read", "sandbox_write"):
        yield from (f"--{name.replace('_', '-')} {quoted(value)}" for value in given.get(name, ()))
    for name in ("yes", "sandbox_network", "trust_project"):
        if given.get(name):
            yield f"--{name.replace('_', '-')}"
    if "sandbox" in given:
        yield "--sandbox" if given["sandbox"] else "--no-sandbox"


def may_hold_secret(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return True
    names = [name for name, _ in parse_qsl(parts.query, keep_blank_values=True)]
    return "@" in parts.netloc or any(not re.fullmatch("api-version|sslmode", name) for name in names)


def quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
