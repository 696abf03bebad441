"""Asks before a project's file takes effect, as .mcp.json would. Answers are kept outside the project."""

from __future__ import annotations

import hashlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from surefoot.cli import terminal
from surefoot.cli.options import data_folder
from surefoot.core.errors import ConfigurationError, require
from surefoot.harness.mcp import MCPServer, config
from surefoot.harness.workspace.confine import write_atomically

FOUND = ".mcp.json"


class Consent:
    """To one `subject`, such as a path, with this `content`."""

    def __init__(self, kind: str, subject: str | Path, content: bytes = b"") -> None:
        self._record = data_folder() / f"{kind}-consent" / hashlib.sha256(os.fsencode(subject)).hexdigest()
        self._digest = hashlib.sha256(content).hexdigest().encode()
        self._subject = str(subject)

    @property
    def is_given(self) -> bool:
        try:
            return self._record.read_bytes() == self._digest
        except OSError:
            return False

    def give(self) -> None:
        for folder in (self._record.parent.parent, self._record.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self._record, self._digest, private=True)

    def ask(self, wish: str, details: Callable[[], Sequence[str]], question: str, *, otherwise: str) -> bool:
        """Ask, unless the user has agreed before. Without a terminal, it raises with `otherwise`."""
        if self.is_given:
            return True
        require(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty(), otherwise)
        has_changed = "has changed, and " if os.path.exists(self._record) else ""
        lines = [f"{shown(self._subject)} {has_changed}asks for {wish}:", *details()]
        print(terminal.inert("\n".join(lines)), file=sys.stderr)
        _drop_typed_ahead()
        print(f"{question}, now and until the file changes? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            return False
        try:
            self.give()
        except OSError as error:
            terminal.note(f"Your answer holds for this run only: {error}. Set SUREFOOT_DATA_DIR.", "yellow")
        return True


def _drop_typed_ahead() -> None:
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def shown(text: str) -> str:
    """Whole and on one line. Line breaks, invisible characters and padding could hide a part of it."""
    if text.isprintable() and "    " not in text:
        return shlex.quote(text)
    return ascii(text).replace("    ", r"\x20" * 4)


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
