"""`surefoot sessions`: looks after stored conversations."""

from __future__ import annotations

import asyncio
import os
import sys
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from shutil import get_terminal_size
from typing import Annotated, Any

import typer

from surefoot.cli import terminal
from surefoot.cli.folders import folders_of
from surefoot.cli.notes import erase_notes
from surefoot.cli.report import errors_as_json, print_json
from surefoot.cli.storage import StoreURL, default_store
from surefoot.cli.timeline import Summary, Timeline, counted, summarize
from surefoot.core.errors import StoreError, require
from surefoot.core.store import SessionInfo, Store
from surefoot.stores import export_session, family, fork_session, import_session
from surefoot.stores.codec import dump_entry

sessions = typer.Typer(help="List, show, fork, export, import and delete conversations.")

Session = Annotated[str, typer.Argument(help="The conversation's name, as `list` shows it.")]
AsJSON = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_TABLE_ROWS = 50


@sessions.command("list")
def list_sessions(
    is_all: Annotated[bool, typer.Option("--all", help="Include sub-agents' conversations.")] = False,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, help=f"At most so many. A table has {_TABLE_ROWS}.")
    ] = None,
    store: StoreURL = None,
    as_json: AsJSON = False,
) -> None:
    """List conversations, the latest first."""

    async def load(source: Store) -> tuple[list[tuple[SessionInfo, Summary]], int]:
        infos = await source.sessions() if is_all else await family.top_level(source)
        shown = infos[: limit or (None if as_json else _TABLE_ROWS)]
        return [(info, await _summary(source, info.session)) for info in shown], len(infos)

    with errors_as_json(as_json):
        found, total = asyncio.run(load(default_store(store)))
    if as_json:
        print_json([_fields(info) | asdict(summary) for info, summary in found])
    elif found:
        _print_table(found)
    else:
        terminal.note("There are no conversations in this store.")
    if total > len(found):
        terminal.note(f"These are the latest {len(found)} of {total}. Raise --limit to see more.")


@sessions.command()
def show(
    session: Session,
    is_full: Annotated[bool, typer.Option("--full", help="Shorten nothing, and show reasoning.")] = False,
    store: StoreURL = None,
    as_json: AsJSON = False,
) -> None:
    """Draw a conversation as a timeline. The numbers on the left are positions for `fork --at`."""

    async def load(source: Store) -> tuple[family.Snapshot, list[str]]:
        found = await family.snapshot(source, session)
        return found, family.children(session, found.entries, await family.stored_names(source))

    with errors_as_json(as_json):
        found, children = asyncio.run(load(default_store(store)))
    if as_json:
        entries, inbox = ([dump_entry(entry) for entry in part] for part in (found.entries, found.inbox))
        summary = asdict(summarize(found.entries))
        print_json({"session": session, **summary, "subagents": children, "entries": entries, "inbox": inbox})
    else:
        Timeline(session, children=set(children), is_full=is_full).draw(found.entries, found.inbox)


@sessions.command()
def fork(
    session: Session,
    new: Annotated[str | None, typer.Argument(help="The copy's name. By default, a new one.")] = None,
    at: Annotated[
        int | None, typer.Option("--at", min=1, help="Keep only what comes before this position.")
    ] = None,
    store: StoreURL = None,
) -> None:
    """Copy a conversation, to take it another way, and print the copy's name."""
    print(terminal.inert(asyncio.run(fork_session(default_store(store), session, new=new, at=at))))


@sessions.command()
def export(
    session: Session,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new file to write, in place of stdout.")
    ] = None,
    store: StoreURL = None,
) -> None:
    """Write a conversation as JSON Lines, with those of its sub-agents."""
    text = asyncio.run(export_session(default_store(store), session))
    if output is None or str(output) == "-":
        sys.stdout.write(text)
    else:
        _write_new(output, text.encode())


@sessions.command("import")
def import_file(
    file: Annotated[Path, typer.Argument(help="What `export` wrote, or - for stdin.")],
    name: Annotated[str | None, typer.Option("--as", metavar="NAME", help="Give it another name.")] = None,
    store: StoreURL = None,
) -> None:
    """Store an exported conversation, and print its name."""
    try:
        content = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
    except OSError as error:
        raise StoreError(f"Cannot read {file}: {error.strerror}.") from error
    print(terminal.inert(asyncio.run(import_session(default_store(store), content, session=name))))


@sessions.command()
def delete(
    names: Annotated[list[str], typer.Argument(metavar="SESSION...", help="The conversations' names.")],
    store: StoreURL = None,
) -> None:
    """Erase conversations for good, with their notes and their sub-agents' conversations."""

    async def work(source: Store) -> None:
        known = await family.stored_names(source)
        for name in names:  # A slip in one name deletes nothing.
            if name not in known and not await source.inbox(name):
                raise family.unknown(name)
        for name in dict.fromkeys(names):
            logs = await family.delete_family(source, name)
            others = len(logs) - 1
            terminal.note(
                f"Deleted {name}{' and ' + counted(others, 'sub-agent conversation') if others else ''}."
            )
            for member, entries in logs.items():
                erase_notes(member, entries, folders_of(logs[name]) or [os.curdir])

    asyncio.run(work(default_store(store)))


async def _summary(store: Store, session: str) -> Summary:
    try:
        return summarize(await store.read(session))
    except StoreError:  # `show` says why. The list goes on, so that the rest can be saved.
        return Summary()


def _fields(info: SessionInfo) -> dict[str, Any]:
    times = {
        key: datetime.fromtimestamp(getattr(info, key), UTC).isoformat() for key in ("created", "updated")
    }
    return asdict(info) | times


def _print_table(found: list[tuple[SessionInfo, Summary]]) -> None:
    from rich.cells import cell_len, set_cell_size

    rows = [["SESSION", "UPDATED", "STATUS", "STEPS", "PROMPT"]]
    for info, summary in found:
        # Names are never shortened, and keep their spaces, as they are there to be copied.
        name = info.session if info.session.isprintable() else terminal.one_line(info.session)
        updated = f"{datetime.fromtimestamp(info.updated):%Y-%m-%d %H:%M}"
        rows.append([name, updated, terminal.one_line(summary.status), str(summary.steps), summary.prompt])
    widths = [max(cell_len(row[column]) for row in rows) + 2 for column in range(4)]
    room = max(get_terminal_size((120, 24)).columns - sum(widths), 12)
    for *cells, prompt in rows:
        line = "".join(map(set_cell_size, cells, widths)) + set_cell_size(
            terminal.one_line(prompt, room), room
        )
        print(line.rstrip())


def _write_new(path: Path, content: bytes) -> None:
    require(not os.path.lexists(path), f"{path} already exists. Name a new file, or remove that one.")
    is_ours = False
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            is_ours = True
            file.write(content)
    except OSError as error:
        if is_ours:
            path.unlink()
        raise StoreError(f"Cannot write {path}: {error.strerror}.") from error
