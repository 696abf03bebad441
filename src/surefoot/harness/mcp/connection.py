"""One connection to a server, through the official SDK."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from surefoot.core.batch import OUTCOME_UNKNOWN
from surefoot.harness.mcp.content import MCPToolError
from surefoot.harness.mcp.listing import mend
from surefoot.harness.mcp.target import MCPServerError, Target

_MAX_TOOLS = 2000
_QUIET = logging.NullHandler()


class NotDelivered(MCPServerError):
    """The server has forgotten this connection, so the call did not run."""


class Connection:
    """Starts at once, in a task of its own: the SDK's scopes must end in the task that began them."""

    def __init__(self, target: Target, start_timeout: float) -> None:
        self.listed: dict[str, dict[str, Any]] = {}
        self.is_open = True
        self._target = target
        self._client: Client | None = None
        self._problem = "it was closed"
        self._status = 0
        self._stderr = _Tail()
        self._settled = asyncio.Event()
        # Unlike Task.cancel(), this lets the SDK finish ending the process.
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + start_timeout)
        self.task = asyncio.create_task(self._hold(start_timeout))

    @property
    def is_ready(self) -> bool:
        return self.is_open and self._client is not None

    async def started(self) -> None:
        await self._settled.wait()
        if self._client is None:
            raise MCPServerError(self._say(f"is not available: {self._problem}."))

    def close(self) -> None:
        self.is_open = False
        self._scope.cancel()

    async def answers(self, seconds: float) -> bool:
        assert self._client
        try:
            async with asyncio.timeout(seconds):
                await self._client.list_tools()  # The newest protocol has no ping.
        except Exception:
            return False
        return True

    async def call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        assert self._client
        try:
            result = await self._client.call_tool(name, arguments)
        except SessionNotFoundError:
            self.close()
            raise NotDelivered(self._say("has ended the session, so the call did not run.")) from None
        except ConnectionClosedError as error:
            if self._target.command:  # Over HTTP, other calls may be doing fine.
                self.close()
                await asyncio.wait([self.task])
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise MCPServerError(self._say(f"is not available: {self._explain(error)}.")) from None
            raise MCPServerError(self._say(f"broke off during the call. {OUTCOME_UNKNOWN}")) from None
        except MCPError as error:
            raise MCPToolError(self._target.redact(self._explain(error))) from None
        except Exception as error:
            problem = f"gave no usable result ({type(error).__name__}). {OUTCOME_UNKNOWN}"
            raise MCPServerError(self._say(problem)) from None
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)

    async def _hold(self, start_timeout: float) -> None:
        # Without a handler, Python prints the SDK's tracebacks, as for a server that prints a banner.
        for name in ("mcp", "client"):
            logging.getLogger(name).addHandler(_QUIET)
        try:
            with self._scope:
                async with Client(self._transport(), cache=None, validate_tool_results=False) as client:
                    await self._list(client)
                    self._client, self._scope.deadline = client, float("inf")
                    self._settled.set()
                    await anyio.sleep_forever()
            if self.is_open:
                self._problem = f"it did not answer within {start_timeout:g} s"
        except Exception as error:
            self._problem = self._explain(error)
        finally:
            self.is_open = False
            try:
                await self._stderr.finish()
            finally:
                self._settled.set()

    async def _list(self, client: Client) -> None:
        cursor, seen = None, set[str | None]()
        while client.server_capabilities.tools is not None and cursor not in seen:
            seen.add(cursor)
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                self.listed.setdefault(tool.name, tool.model_dump(by_alias=True))
            if len(self.listed) > _MAX_TOOLS:
                raise MCPServerError(f"it lists more than {_MAX_TOOLS:,} tools")
            cursor = page.next_cursor or None

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        target = self._target
        async with AsyncExitStack() as stack:
            if target.command:
                # The SDK adds only HOME, PATH and the like to `env`.
                program = StdioServerParameters(
                    command=target.command, args=list(target.args), env=dict(target.env), cwd=target.cwd
                )
                with open(self._stderr.start(), "w") as stderr:
                    incoming, outgoing = await stack.enter_async_context(stdio_client(program, stderr))
            else:
                http = httpx2.AsyncClient(
                    headers={name: value.strip() for name, value in target.headers.items()},
                    timeout=httpx2.Timeout(30, read=None),  # The tool's timeout bounds a call.
                    event_hooks={"response": [self._note_status]},
                )
                await stack.enter_async_context(http)
                incoming, outgoing = await stack.enter_async_context(
                    streamable_http_client(
                        str(target.url),
                        http_client=http,
                        keep_open_on_network_error=True,
                        max_sse_event_size=64 * 2**20,
                    )
                )
            yield _Incoming(incoming, self), outgoing

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = response.status_code

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError) and self._target.command:
            return "it exited"
        if isinstance(cause := error.__cause__ or error, httpx2.TransportError):
            return f"{self._target.host} cannot be reached ({str(cause) or type(cause).__name__})"
        if isinstance(error, OSError):
            advice = (
                "Put its arguments in args" if " " in str(error.filename) else "Check its command and cwd"
            )
            return f"{error.filename!r}: {error.strerror}. {advice}"
        if self._status in (401, 403):
            return f"HTTP {self._status}. Check the key in its headers"
        if self._status >= 400 and self._client is None:
            return f"HTTP {self._status} ({error}). Check its url"
        return str(error).rstrip(".") or type(error).__name__

    def _say(self, problem: str) -> str:
        said = " ".join(self._target.redact(self._stderr.text).split())[-400:]
        problem = " ".join(self._target.redact(problem).split())[:600]
        line = f"MCP server {self._target.name!r} {problem}" + f" Its stderr ends: {said}" * bool(said)
        return "".join(filter(str.isprintable, line))


class _Incoming:
    """The server's messages on their way to the SDK. Mends tool lists, and notices the end."""

    def __init__(self, stream: Any, connection: Connection) -> None:
        self._stream, self._connection = stream, connection

    async def receive(self) -> Any:
        try:
            item = await self._stream.receive()
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            self._connection.is_open = False
            raise
        result = getattr(getattr(item, "message", None), "result", None)
        if isinstance(result, dict) and isinstance(result.get("tools"), list):
            result["tools"] = mend(result["tools"])
        return item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


class _Tail:
    """Drains a pipe and keeps the end, so that a chatty server neither blocks nor fills memory."""

    def __init__(self) -> None:
        self._data = b""
        self._thread: threading.Thread | None = None

    def start(self) -> int:
        """The descriptor to write to."""
        reading, writing = os.pipe()
        self._thread = threading.Thread(target=self._drain, args=(reading,), daemon=True)
        self._thread.start()
        return writing

    def _drain(self, descriptor: int) -> None:
        with open(descriptor, "rb", buffering=0) as pipe:
            while chunk := pipe.read(65_536):
                self._data = (self._data + chunk)[-16_384:]

    async def finish(self) -> None:
        for _ in range(20):  # A child of the server may keep the pipe open.
            if self._thread and self._thread.is_alive():
                await asyncio.sleep(0.01)

    @property
    def text(self) -> str:
        return self._data.decode(errors="replace")
