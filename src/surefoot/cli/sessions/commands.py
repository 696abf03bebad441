"""`surefoot sessions`: looks after stored conversations."""

from __future__ import annotations

import asyncio
import math
import os
import sys
from collections.abc import Collection, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from shutil import get_terminal_size
from typing import Annotated, Any

import typer

from surefoot.cli import terminal
from surefoot.cli.assistant.resuming import folders_of
from surefoot.cli.options import StoreURL, default_store
from surefoot.cli.outcome import errors_as_json, print_json
from surefoot.cli.sessions.timeline import Timeline, counted
from surefoot.core import ancestry
from surefoot.core.errors import StoreError, require
from surefoot.core.inspection import NO_RECORD, STATUSES, Summary, dump_exchange, exchanges, summarize
from surefoot.core.money import dollars
from surefoot.core.store import Entry, SessionInfo, Store
from surefoot.harness.memory.folder import NoteFolder
from surefoot.harness.memory.journal import ROOT, Journal
from surefoot.stores import export_session, family, fork_session, import_session, search
from surefoot.stores.codec import dump_entry

sessions = typer.Typer(help="List, show, fork, export, import and delete conversations.")

Session = Annotated[str, typer.Argument(help="The conversation's name, as `list` shows it.")]
AsJSON = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_TABLE_ROWS = 50


def _filter(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, rich_help_panel="Filters", show_default=False)


@sessions.command("list")
def list_sessions(
    is_all: Annotated[bool, typer.Option("--all", help="Include sub-agents' conversations.")] = False,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, help=f"At most so many. A table has {_TABLE_ROWS}.")
    ] = None,
    status: Annotated[str, _filter("--status", "STATUS", f"One of: {', '.join(STATUSES)}.")] = "",
    intervention: Annotated[str, _filter("--intervention", "KIND", "Such as nudge, or any.")] = "",
    has_tool_error: Annotated[bool, _filter("--tool-error", "", "A tool call failed.")] = False,
    failed_tool: Annotated[str, _filter("--failed-tool", "NAME", "A call of this tool failed.")] = "",
    agent: Annotated[str, _filter("--agent", "NAME", "The agent's name.")] = "",
    model: Annotated[str, _filter("--model", "NAME", "A model that took part, without its provider.")] = "",
    metadata: Annotated[list[str] | None, _filter("--metadata", "KEY=VALUE", "Repeatable.")] = None,
    since: Annotated[
        str, _filter("--since", "TIME", "Updated since a date, a time, or an age such as 12h.")
    ] = "",
    until: Annotated[str, _filter("--until", "TIME", "Not updated since then.")] = "",
    text: Annotated[str, _filter("--text", "TEXT", "In its name, messages, calls, results or errors.")] = "",
    store: StoreURL = None,
    as_json: AsJSON = False,
) -> None:
    """List conversations, the latest first. With filters, those that pass them all."""
    most = limit or (None if as_json else _TABLE_ROWS)

    async def load(source: Store, query: search.Query) -> list[tuple[SessionInfo, Summary]]:
        found = []
        async for row in search.Finder(source).find(query):
            found.append(row)
            if most and len(found) > most:
                break
        return found

    with errors_as_json(as_json):
        times = {name: search.parse_time(time) for name, time in (("since", since), ("until", until)) if time}
        query = search.Query(
            status=status,
            intervention=intervention,
            tool_error=failed_tool or (search.ANY if has_tool_error else ""),
            agent=agent,
            model=model,
            metadata=search.parse_metadata(metadata or ()),
            since=times.get("since", 0.0),
            until=times.get("until", math.inf),
            text=text,
            subagents=is_all,
        )
        found = asyncio.run(load(default_store(store), query))
    if as_json:
        print_json([_fields(info) | _summary_fields(summary) for info, summary in found[:most]])
    elif found:
        _print_table(found[:most])
    elif query == search.Query(subagents=is_all):
        terminal.note("There are no conversations in this store.")
    else:
        terminal.note("No conversation in this store passes these filters.")
    if most and len(found) > most:
        terminal.note(f"These are the latest {most}. Raise --limit to see more.")


@sessions.command()
def show(
    session: Session,
    is_full: Annotated[bool, typer.Option("--full", help="Shorten nothing, and show reasoning.")] = False,
    is_raw: Annotated[
        bool, typer.Option("--raw", help="Add what each model call sent, and got back.")
    ] = False,
    store: StoreURL = None,
    as_json: AsJSON = False,
) -> None:
    """Draw a conversation as a timeline. The numbers on the left are positions for `fork --at`."""

    async def load(source: Store) -> tuple[family.Snapshot, dict[str, str]]:
        found = await family.snapshot(source, session)
        return found, ancestry.children(session, found.entries, await family.stored_names(source))

    with errors_as_json(as_json):
        found, children = asyncio.run(load(default_store(store)))
        calls = list(exchanges(found.entries)) if is_raw else []
    if as_json:
        entries, inbox = ([dump_entry(entry) for entry in part] for part in (found.entries, found.inbox))
        fields = {
            "session": session,
            **_summary_fields(summarize(found.entries)),
            "subagents": list(children),
        }
        raw = {"calls": [dump_exchange(call) for call in calls]} if is_raw else {}
        print_json(fields | {"entries": entries, "inbox": inbox} | raw)
    else:
        timeline = Timeline(session, children=children, is_full=is_full, calls=calls)
        timeline.draw(found.entries, found.inbox)
    if not all(call.sent for call in calls):
        terminal.note(NO_RECORD)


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


def _summary_fields(summary: Summary) -> dict[str, Any]:
    plain = ("status", "prompt", "steps", "usage", "cost", "agent", "model", "metadata", "error", "seconds")
    return {name: getattr(summary, name) for name in plain} | {
        "interventions": [kind for kind, _ in summary.interventions],
        "tool_errors": [{"tool": name, "error": error} for name, error in summary.tool_errors],
    }


def _fields(info: SessionInfo) -> dict[str, Any]:
    times = {
        key: datetime.fromtimestamp(getattr(info, key), UTC).isoformat() for key in ("created", "updated")
    }
    return asdict(info) | times


def _print_table(found: list[tuple[SessionInfo, Summary]]) -> None:
    from rich.cells import cell_len, set_cell_size

    rows = [["SESSION", "UPDATED", "STATUS", "STEPS", "COST", "PROMPT"]]
    for info, summary in found:
        # Names are never shortened, and keep their spaces, as they are there to be copied.
        name = info.session if info.session.isprintable() else terminal.one_line(info.session)
        updated = f"{datetime.fromtimestamp(info.updated):%Y-%m-%d %H:%M}"
        cost = "" if summary.cost is None else dollars(summary.cost)
        rows.append(
            [name, updated, terminal.one_line(summary.status), str(summary.steps), cost, summary.prompt]
        )
    if not any(row[4] for row in rows[1:]):
        rows = [[*row[:4], row[5]] for row in rows]
    widths = [max(cell_len(row[column]) for row in rows) + 2 for column in range(len(rows[0]) - 1)]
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


def erase_notes(session: str, entries: Sequence[Entry], working_directories: Collection[str]) -> None:
    """Say what was removed, and what the user has to remove."""
    journal = Journal()
    try:
        for entry in entries:
            journal.apply(entry)
        if not journal.belongs_to(session):
            return
    except (KeyError, TypeError):
        terminal.note(f"The record of {session}'s notes is damaged. Look for them in {ROOT}.", "yellow")
        return
    paths = dict.fromkeys(Path(os.path.realpath(top), ROOT, journal.folder) for top in working_directories)
    found = [path for path in paths if os.path.lexists(path)]
    for path in found:
        try:
            NoteFolder(path.parent, path).erase(journal.notes)
        except (OSError, ValueError) as error:
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            terminal.note(f"Kept its notes in {path}. {cause}. Delete that folder yourself.", "yellow")
        else:
            terminal.note(f"Deleted its notes in {path}.")
    if journal.notes and not found:
        terminal.note(f"It had notes. Delete {ROOT}/{journal.folder} wherever the agent ran.", "yellow")
