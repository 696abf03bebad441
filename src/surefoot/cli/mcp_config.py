"""The MCP servers of a command: those in --mcp files, and those in a found file that the user agrees to."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from surefoot.cli import terminal
from surefoot.cli.consent import Consent, shown
from surefoot.core.errors import ConfigurationError, require
from surefoot.harness.mcp import MCPServer, config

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
    is_agreed = Consent("mcp", path, data).ask(
        "these MCP servers",
        lambda: describe(servers),
        "Use these servers",
        otherwise=f"To agree to its servers, run this in a terminal once, or pass --mcp {FOUND}.",
    )
    if not is_agreed:
        return []
    return [
        MCPServer(name, **config.expand(name, {**options, "trusted": False}))
        for name, options in servers.items()
    ]


def describe(servers: Mapping[str, Mapping[str, Any]]) -> list[str]:
    lines = []
    for name, options in servers.items():
        lines += [f"  {shown(name)}", *(f"    {line}" for line in _effects(options))]
    return [*lines, "Programs start at once, with your rights. Each tool call still needs your approval."]


def _effects(options: Mapping[str, Any]) -> Iterator[str]:
    if "command" in options:
        yield "runs      " + " ".join(map(shown, [options["command"], *options.get("args", ())]))
    else:
        yield f"contacts  {shown(options['url'])}"
    if "cwd" in options:
        yield f"in        {shown(options['cwd'])}"
    for name, value in options.get("env", {}).items():
        yield f"sets      {shown(name)}={shown(value)}"
    for name, value in options.get("headers", {}).items():
        yield f"sends     {shown(name)}: {shown(value)}"
    if variables := config.variables(options):
        yield f"reads     your variables {', '.join(variables)}"
