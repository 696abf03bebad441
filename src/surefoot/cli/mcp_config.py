"""The MCP servers of a command: those in --mcp files, and those in a found file that the user agrees to."""

from __future__ import annotations

import hashlib
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from surefoot.cli import terminal
from surefoot.cli.storage import data_folder
from surefoot.core.errors import ConfigurationError, require
from surefoot.harness.mcp import MCPServer, config
from surefoot.harness.workspace.atomic import write_atomically

FOUND = ".mcp.json"

MCPFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--mcp", metavar="FILE", help="Use the MCP servers in this mcpServers JSON file. Repeatable."
    ),
]


def mcp_extensions(files: Sequence[Path] | None = None, *, folder: Path | None = None) -> list[MCPServer]:
    """The servers of `files`, and of `folder`'s .mcp.json. It may ask the user, so call it before the run."""
    servers: dict[str, MCPServer] = {}
    named = {os.path.realpath(os.path.expanduser(file)): file for file in files or ()}
    for file in named.values():
        for server in MCPServer.from_config(file):
            require(server.name not in servers, f"Two --mcp files have a server {server.name!r}. Rename one.")
            servers[server.name] = server
    # The file itself is not resolved: a link from another folder must not borrow its consent.
    found = (folder or Path.cwd()).resolve() / FOUND
    if os.path.isfile(found) and os.path.realpath(found) not in named:
        try:
            for server in _agreed_servers(found):
                servers.setdefault(server.name, server)
        except ConfigurationError as error:  # Nobody asked for this file, so it must not stop the command.
            terminal.note(f"Skipped {FOUND}. {error}", "yellow")
    return list(servers.values())


def _agreed_servers(path: Path) -> list[MCPServer]:
    data = config.read(path)  # Once, so that what runs is what was shown.
    servers = config.servers(config.decode(data))
    if not servers:
        return []
    record = data_folder() / "mcp-consent" / hashlib.sha256(os.fsencode(path)).hexdigest()
    digest = hashlib.sha256(data).hexdigest().encode()
    if (earlier := _recall(record)) != digest:
        require(
            sys.stdin and sys.stdin.isatty() and sys.stderr.isatty(),
            f"To agree to its servers, run this in a terminal once, or pass --mcp {FOUND}.",
        )
        if not _ask(path, servers, has_changed=earlier is not None):
            return []
        _remember(record, digest)
    return [
        MCPServer(name, **config.expand(name, {**options, "trusted": False}))
        for name, options in servers.items()
    ]


def _recall(record: Path) -> bytes | None:
    try:
        return record.read_bytes()
    except OSError:
        return None


def _remember(record: Path, digest: bytes) -> None:
    try:
        for folder in (record.parent.parent, record.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(record, digest, private=True)
    except OSError as error:
        terminal.note(f"Your answer holds for this run only: {error}. Set SUREFOOT_DATA_DIR.", "yellow")


def _ask(path: Path, servers: Mapping[str, Mapping[str, Any]], *, has_changed: bool) -> bool:
    lines = [f"{_shown(str(path))} {'has changed, and ' * has_changed}asks for these MCP servers:"]
    for name, options in servers.items():
        lines += [f"  {_shown(name)}", *(f"    {line}" for line in _effects(options))]
    lines.append("Programs start at once, with your rights. Each tool call still needs your approval.")
    print(terminal.inert("\n".join(lines)), file=sys.stderr)
    _drop_typed_ahead()
    print("Use these servers, now and until the file changes? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _drop_typed_ahead() -> None:
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _effects(options: Mapping[str, Any]) -> Iterator[str]:
    if "command" in options:
        yield "runs      " + " ".join(map(_shown, [options["command"], *options.get("args", ())]))
    else:
        yield f"contacts  {_shown(options['url'])}"
    if "cwd" in options:
        yield f"in        {_shown(options['cwd'])}"
    for name, value in options.get("env", {}).items():
        yield f"sets      {_shown(name)}={_shown(value)}"
    for name, value in options.get("headers", {}).items():
        yield f"sends     {_shown(name)}: {_shown(value)}"
    if variables := config.variables(options):
        yield f"reads     your variables {', '.join(variables)}"


def _shown(text: str) -> str:
    """Whole and on one line. Line breaks, invisible characters and padding could hide a part of it."""
    if text.isprintable() and "    " not in text:
        return shlex.quote(text)
    return ascii(text).replace("    ", r"\x20" * 4)
