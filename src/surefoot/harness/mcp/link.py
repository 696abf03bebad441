"""Keeps a server connected for one event loop, replacing a connection that has died or hangs."""

from __future__ import annotations

import asyncio
import logging
import time
from typing import Any

from surefoot.harness.mcp.connection import Connection, NotDelivered
from surefoot.harness.mcp.target import MCPServerError, Target

_PROBE_SECONDS = 5.0
_RETRY_SECONDS = 30.0


class Link:
    def __init__(self, target: Target, start_timeout: float) -> None:
        self.users = 0
        self._target, self._start_timeout = target, start_timeout
        self._tasks: set[asyncio.Task[None]] = set()
        self._connection = self._connect()
        self._listed: dict[str, dict[str, Any]] | None = None
        self._failed_at: float | None = None
        self._is_in_doubt = False
        self._lock = asyncio.Lock()

    async def listed(self, *, required: bool) -> dict[str, dict[str, Any]]:
        """The server's tools. They stay on offer while it is down, since a call connects again."""
        if self._listed is not None:
            return self._listed
        if self._failed_at is not None and not required:
            # Try again now and then, without holding up the run.
            if not self._connection.is_open and time.monotonic() - self._failed_at > _RETRY_SECONDS:
                self._failed_at, self._connection = time.monotonic(), self._connect()
            if not self._connection.is_ready:
                return {}
        try:
            await self._ready(reconnect=self._failed_at is not None)
        except MCPServerError as error:
            is_news, self._failed_at = self._failed_at is None, time.monotonic()
            if required:
                raise
            if is_news:
                logging.getLogger("surefoot").warning("Going on without some tools. %s", error)
        return self._listed or {}

    async def call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            try:
                return await (await self._ready()).call(name, arguments)
            except NotDelivered:
                return await (await self._ready()).call(name, arguments)
        except (asyncio.CancelledError, MCPServerError):
            # One slow call is no reason to restart a server and lose its state. The next call checks.
            self._is_in_doubt = True
            raise

    async def close(self) -> None:
        self._connection.close()
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _ready(self, *, reconnect: bool = True) -> Connection:
        async with self._lock:
            old = self._connection
            patience = min(_PROBE_SECONDS, self._start_timeout)
            if self._is_in_doubt and old.is_ready and not await old.answers(patience):
                old.close()
            self._is_in_doubt = False
            if reconnect and not old.is_open:
                old.close()
                await asyncio.wait([old.task])  # It may hold a lock or a port.
                if not self.users:
                    raise MCPServerError(f"MCP server {self._target.name!r} was closed with its agent.")
                self._connection = self._connect()
            connection = self._connection
        await connection.started()
        self._listed = connection.listed
        return connection

    def _connect(self) -> Connection:
        connection = Connection(self._target, self._start_timeout)
        self._tasks.add(connection.task)
        connection.task.add_done_callback(self._tasks.discard)
        return connection
