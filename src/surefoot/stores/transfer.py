"""Conversations as JSON Lines: a header, then one line for each entry and each inbox item."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from surefoot.core.conversation import Conversation
from surefoot.core.errors import StoreError, require
from surefoot.core.store import ENTRY_VERSION, Store
from surefoot.stores import shapes
from surefoot.stores.codec import dump_entry, load_entry
from surefoot.stores.family import Snapshot, read_family, write_family

FORMAT = "surefoot-conversation"
VERSION = 1
_LINE_END = re.compile(r"\r*\n|\r")  # Not splitlines(), which also splits at what a JSON string may hold.


async def export_session(store: Store, session: str) -> str:
    """A conversation, its waiting inbox items and its sub-agents' conversations, as ASCII JSON Lines."""
    lines: list[dict[str, Any]] = []
    for suffix, member in (await read_family(store, session)).items():
        where = {"sub": suffix} if suffix else {}
        lines += [where | dump_entry(entry) for entry in member.entries]
        lines += [where | {"inbox": True} | dump_entry(item) for item in member.inbox]
    header = {"format": FORMAT, "version": VERSION, "session": session, "entries": len(lines)}
    return "".join(json.dumps(line) + "\n" for line in (header, *lines))


async def import_session(store: Store, export: str | bytes, *, session: str | None = None) -> str:
    """Store an export under its own name, or as `session`, and return that name.

    It is checked in full before anything is written, and never replaces a conversation.
    """
    require(isinstance(export, str | bytes), "import_session() takes an export's content: path.read_bytes().")
    lines = _lines(export)
    if not lines:
        raise StoreError("The export is empty. Nothing was imported.")
    with _blaming(lines[0][0]):
        name, count = _header(json.loads(lines[0][1]))
    family = {"": Snapshot()}
    logs: dict[str, Conversation] = {}
    for number, line in lines[1:]:
        with _blaming(number):
            fields = json.loads(line)
            entry, suffix = load_entry(fields), fields.get("sub", "")
            if entry.version > ENTRY_VERSION:
                raise ValueError("a newer Surefoot wrote it, so upgrade")
            if not (isinstance(suffix, str) and suffix[:1] in ("", "/")):
                raise ValueError('"sub" must begin with a slash')
            if suffix not in logs:
                logs[suffix], family[suffix] = Conversation(store, name + suffix), Snapshot()
            shapes.check(entry, logs[suffix])
            (family[suffix].inbox if fields.get("inbox") else family[suffix].entries).append(entry)
    if count != len(lines) - 1 or "" not in logs:
        raise StoreError(
            f"The export should hold {count} entries, but has {len(lines) - 1} up to line {lines[-1][0]}. "
            "It was cut off or edited: export it again. Nothing was imported."
        )
    name = name if session is None else session
    await write_family(store, name, family)
    return name


def _lines(export: str | bytes) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    try:
        # JSON fixes its encodings, and this is how json.loads reads bytes. PowerShell's ">" writes UTF-16.
        text = export.decode(json.detect_encoding(export)) if isinstance(export, bytes) else export
    except UnicodeDecodeError as error:
        number = len(_LINE_END.split(error.object[: error.start].decode(error.encoding, "replace")))
        problem = f"it is not {error.encoding.upper()} text, so save the file as UTF-8"
        raise _bad_line(number, problem) from error
    lines = (line.lstrip("\ufeff").strip() for line in _LINE_END.split(text))
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def _header(fields: Any) -> tuple[str, int]:
    match fields:
        case {"format": str(name), "version": int(version)} if name == FORMAT and version > VERSION:
            raise ValueError(f"a newer Surefoot wrote it (version {version}), so upgrade")
        case {"format": str(name), "version": 1, "session": str(session), "entries": int(count)} if (
            name == FORMAT
        ):
            return session, count
    raise ValueError("this is not the header that `surefoot sessions export` writes")


@contextmanager
def _blaming(number: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        problem = str(error)
        if isinstance(error, json.JSONDecodeError):
            problem = f"each line must be one JSON object (column {error.colno}: {error.msg})"
        elif isinstance(error, RecursionError):
            problem = "it is nested too deeply"
        raise _bad_line(number, problem) from error


def _bad_line(number: int, problem: str) -> StoreError:
    return StoreError(f"Line {number} of the export: {problem}. Nothing was imported.")
