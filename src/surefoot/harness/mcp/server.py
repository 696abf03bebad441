"""The extension that offers an MCP server's tools."""

from __future__ import annotations

import asyncio
import fnmatch
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

from surefoot.control.markup import defuse
from surefoot.core import Context, Entry, Image
from surefoot.core.errors import import_extra, require
from surefoot.core.model import Request
from surefoot.core.threads import in_thread
from surefoot.core.tools import Tool
from surefoot.harness.mcp import config
from surefoot.harness.mcp.target import Target
from surefoot.harness.mcp.tools import make_tool, named, names_for, result_of

if TYPE_CHECKING:
    from surefoot.harness.mcp.connection import Link

_MAX_INSTRUCTIONS = 4000


class _Owners:
    """Whose each name is. It never passes to another tool, which would inherit its approvals."""

    def __init__(self) -> None:
        self.by_name: dict[str, tuple[str, str]] = {}

    def apply(self, entry: Entry) -> None:
        if entry.kind == "mcp.names":
            server, names = entry.data["server"], entry.data["names"]
            self.by_name.update({name: (server, tool) for name, tool in names.items()})


class MCPServer:
    """The tools of an MCP server: a `command` to start, or a `url` that speaks streamable HTTP or `sse`.

    Each call needs approval unless the server is `trusted`. `include` and `exclude` take the server's
    own tool names, with * as a wildcard. Names start with `prefix`, by default "NAME__". A run goes on
    without a server that does not start, unless it is `required`. Timeouts are in seconds.

    If the server asks for a sign-in, a browser opens: on a terminal, always with `oauth=True`, and never
    with `oauth=False`.
    """

    tools_last = True  # So that its names give way to all others.

    def __init__(
        self,
        name: str,
        *,
        command: str | os.PathLike[str] | None = None,
        args: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        sse: bool = False,
        oauth: bool | None = None,
        trusted: bool = False,
        include: Sequence[str] = ("*",),
        exclude: Sequence[str] = (),
        prefix: str | None = None,
        required: bool = False,
        timeout: float | None = None,
        start_timeout: float = 30.0,
    ) -> None:
        require(isinstance(name, str) and name.strip(), "An MCP server needs a name.")
        require(isinstance(trusted, bool), "trusted must be True or False.")
        require(isinstance(prefix, str | None), "prefix must be a string.")
        require(isinstance(cwd, str | os.PathLike | None), "cwd must be a path.")
        require(timeout is None or timeout > 0, "timeout must be a positive number of seconds.")
        require(start_timeout > 0, "start_timeout must be a positive number of seconds.")
        for option, patterns in (("include", include), ("exclude", exclude)):
            require(
                isinstance(patterns, list | tuple) and all(isinstance(one, str) for one in patterns),
                f'{option} takes a list of tool names, as in ["search", "get_*"].',
            )
        self.name, self.trusted = name, trusted
        self._target = Target(
            name=name,
            command=_plain(command),
            args=[_plain(arg) for arg in args] if isinstance(args, list | tuple) else _plain(args),
            env={} if env is None else env,
            cwd=_plain(cwd),
            url=url,
            headers={} if headers is None else headers,
            sse=sse,
            oauth=oauth,
        )
        self._include, self._exclude = tuple(include), tuple(exclude)
        self._prefix = f"{name}__" if prefix is None else prefix
        self._required, self._timeout, self._start_timeout = required, timeout, start_timeout
        self._links: dict[asyncio.AbstractEventLoop, Link] = {}
        self._made: tuple[object, dict[str, Tool]] = ({}, {})
        if find_spec("mcp") is None:  # Importing it takes long, so that waits for the first run.
            import_extra("mcp", "mcp")

    @classmethod
    def from_config(
        cls, source: str | os.PathLike[str] | Mapping[str, Any], *, trusted: Collection[str] = ()
    ) -> list[Self]:
        """The servers of an `mcpServers` JSON file, or of its content. `trusted` names servers to trust."""
        where = "the MCP configuration" if isinstance(source, Mapping) else os.fspath(source)
        with config.blaming(where):
            content = source if isinstance(source, Mapping) else config.decode(config.read(source))
            require(not isinstance(trusted, str | bool), 'trusted takes names, as in trusted=["docs"].')
            for name in set(trusted) - config.listed(content).keys():
                require(False, f"There is no server {name!r} to trust.")
            return [
                cls(name, **config.expand(name, {**options, "trusted": True} if name in trusted else options))
                for name, options in config.servers(content).items()
            ]

    def __repr__(self) -> str:
        return f"<MCPServer {self.name}>"

    async def __aenter__(self) -> Self:
        """Connects in the background, so that several servers start side by side."""
        # In a thread, as other runs share this loop.
        await in_thread(lambda: import_extra("surefoot.harness.mcp.connection", "mcp"))
        from surefoot.harness.mcp.connection import Link

        loop = asyncio.get_running_loop()
        if loop not in self._links:
            self._links[loop] = Link(self._target, self._start_timeout)
        self._links[loop].users += 1
        return self

    async def __aexit__(self, *exception: object) -> None:
        loop = asyncio.get_running_loop()
        self._links[loop].users -= 1
        if not self._links[loop].users:
            await self._links.pop(loop).close()

    async def tools(self, context: Context) -> list[Tool]:
        listed = await self._link.listed(required=self._required)
        source, made = self._made
        if listed is not source and listed != source:
            made = self._make(listed)
        self._made = listed, made
        owners, tools, new = context.view(_Owners).by_name, dict[str, Tool](), {}
        for own, tool in made.items():
            owner = (self.name, own)
            name = next(
                name
                for name in names_for(self._prefix + own)
                if name not in tools and name not in context.tools and owners.get(name, owner) == owner
            )
            tools[name] = named(tool, name)
            if name not in owners:
                new[name] = own
        if new:
            context.record("mcp.names", {"server": self.name, "names": new})
        return list(tools.values())

    def prepare(self, context: Context, request: Request) -> Request:
        """Add what the server says about its tools, marked as its words and not the user's."""
        text = self._link.instructions.strip()
        if not text or not self._made[1]:
            return request
        if len(text) > _MAX_INSTRUCTIONS:
            text = text[:_MAX_INSTRUCTIONS] + "…"
        quoted = "\n".join(f"> {line}" for line in defuse(text).splitlines())
        tools = f"its tools ({next(names_for(self._prefix))}*)" if self._prefix else "its tools"
        note = f"The MCP server {self.name!r} says this about {tools}:\n{quoted}"
        return replace(request, instructions=f"{request.instructions}\n\n{note}".lstrip("\n"))

    @property
    def _link(self) -> Link:
        return self._links[asyncio.get_running_loop()]

    def _make(self, listed: Mapping[str, Mapping[str, Any]]) -> dict[str, Tool]:
        for pattern in self._include:
            if listed and not any(_matches(own, [pattern]) for own in listed):
                logging.getLogger("surefoot").warning(
                    "MCP server %r has no tool %r. It has: %s.", self.name, pattern, ascii([*listed])[1:-1]
                )
        return {
            own: self._tool(own, one)
            for own, one in listed.items()
            if _matches(own, self._include) and not _matches(own, self._exclude)
        }

    def _tool(self, own: str, listed: Mapping[str, Any]) -> Tool:
        async def call(**arguments: Any) -> str | list[str | Image]:
            return result_of(await self._link.call(own, arguments), self._target.redact)

        return make_tool(listed, call, trusted=self.trusted, timeout=self._timeout)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
