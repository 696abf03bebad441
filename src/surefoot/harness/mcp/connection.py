"""Connects to a server through the official SDK, and replaces a connection that has died or hangs."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any, Self

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from surefoot.core.batch import OUTCOME_UNKNOWN
from surefoot.harness.mcp import oauth
from surefoot.harness.mcp.target import MCPServerError, Target
from surefoot.harness.mcp.tools import MCPToolError, mend

_MAX_TOOLS = 2000
_MAX_EVENT_BYTES = 64 * 2**20
_PROBE_SECONDS = 5.0
_RETRY_SECONDS = 30.0
_QUIET = logging.NullHandler()


class NotDelivered(MCPServerError):
    """The server has forgotten this connection, so the call did not run."""


class Link:
    """Keeps a server connected for one event loop."""

    def __init__(self, target: Target, start_timeout: float) -> None:
        self.users = 0
        self.instructions = ""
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
            if self._connection.is_ready:
                await self._connection.refresh(min(_PROBE_SECONDS, self._start_timeout))
                self._listed = self._connection.listed
            return self._listed
        if self._failed_at is not None and not required:
            # Try again now and then, without holding up the run.
            if not self._connection.is_open and time.monotonic() - self._failed_at > _RETRY_SECONDS:
                self._failed_at, self._connection = time.monotonic(), self._connect(may_ask=False)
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
        self._listed, self.instructions = connection.listed, connection.instructions
        return connection

    def _connect(self, *, may_ask: bool = True) -> Connection:
        connection = Connection(self._target, self._start_timeout, may_ask=may_ask)
        self._tasks.add(connection.task)
        connection.task.add_done_callback(self._tasks.discard)
        return connection


class Connection:
    """Starts at once, in a task of its own: the SDK's scopes must end in the task that began them."""

    def __init__(self, target: Target, start_timeout: float, *, may_ask: bool) -> None:
        self.listed: dict[str, dict[str, Any]] = {}
        self.instructions = ""
        self.is_open = True
        self.is_stale = False
        self._target = target
        self._sign_in = oauth.SignIn(target, may_ask=may_ask, waiting=self._clock_stopped)
        self._listing = asyncio.Lock()
        self._list_after = 0.0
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

    async def refresh(self, seconds: float) -> None:
        """List the tools again if they have changed. Should that fail, the old list serves for a while."""
        assert self._client
        async with self._listing:
            if not self.is_stale or time.monotonic() < self._list_after:
                return
            try:
                async with asyncio.timeout(seconds):
                    await self._list(self._client)
            except Exception:
                self._list_after = time.monotonic() + _RETRY_SECONDS

    async def call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        assert self._client
        try:
            result = await self._client.call_tool(name, arguments)
        except SessionNotFoundError:
            self.close()
            raise NotDelivered(self._say("has ended the session, so the call did not run.")) from None
        except OAuthError as error:
            raise MCPServerError(self._say(f"did not run the call: {oauth.explain(error)}.")) from None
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
                await self._serve_either_way()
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

    async def _serve_either_way(self) -> None:
        """As the specification advises, an address that refuses the first POST is tried with SSE."""
        try:
            await self._serve(sse=self._target.sse)
        except Exception:
            status = self._status
            if self._client or self._target.sse or status not in (400, 404, 405):
                raise
            try:
                await self._serve(sse=True)
            except Exception as error:
                if self._client or isinstance(_first(error), OAuthError):  # It does speak SSE.
                    raise
            self._status = status
            raise

    async def _serve(self, *, sse: bool) -> None:
        async with (
            Client(self._transport(sse=sse), cache=None, validate_tool_results=False) as client,
            anyio.create_task_group() as group,
        ):
            if (tools := client.server_capabilities.tools) and tools.list_changed:
                subscribed = asyncio.Event()
                group.start_soon(self._subscribe, client, subscribed)
                with anyio.move_on_after(1):  # A later subscription only costs a second listing.
                    await subscribed.wait()
            await self._list(client)
            self.instructions = client.instructions or ""
            self._client, self._scope.deadline = client, float("inf")
            self._settled.set()
            await anyio.sleep_forever()

    async def _subscribe(self, client: Client, subscribed: asyncio.Event) -> None:
        """The newest protocol tells of changes only on request. `_Incoming` sees them, as in the older."""
        pause = 1.0
        while self.is_open:
            try:
                async with client.listen(tools_list_changed=True) as changes:
                    self.is_stale = True  # Changes from before are not replayed.
                    subscribed.set()
                    async for _ in changes:
                        pause = 1.0
            except ListenNotSupportedError:
                return
            except Exception as error:
                logging.getLogger("surefoot").debug(
                    "MCP server %r stopped telling of changes (%s).", self._target.name, type(error).__name__
                )
            finally:
                subscribed.set()
            await anyio.sleep(pause)
            pause = min(2 * pause, _RETRY_SECONDS)

    async def _list(self, client: Client) -> None:
        listed: dict[str, dict[str, Any]] = {}
        cursor, seen = None, set[str | None]()
        self.is_stale = False  # First, so that a change in the meantime counts.
        try:
            while client.server_capabilities.tools is not None and cursor not in seen:
                seen.add(cursor)
                page = await client.list_tools(cursor=cursor)
                for tool in page.tools:
                    listed.setdefault(tool.name, tool.model_dump(by_alias=True))
                if len(listed) > _MAX_TOOLS:
                    raise MCPServerError(f"it lists more than {_MAX_TOOLS:,} tools")
                cursor = page.next_cursor or None
        except BaseException:
            self.is_stale = True
            raise
        self.listed = listed

    @contextmanager
    def _clock_stopped(self) -> Iterator[None]:
        """The time that a user takes to sign in is not the server's."""
        left = self._scope.deadline - anyio.current_time()
        self._scope.deadline = float("inf")
        try:
            yield
        finally:
            if self._client is None:
                self._scope.deadline = anyio.current_time() + left

    @asynccontextmanager
    async def _transport(self, *, sse: bool) -> AsyncIterator[Any]:
        target = self._target
        async with AsyncExitStack() as stack:
            if target.command:
                # The SDK adds only HOME, PATH and the like to `env`.
                program = StdioServerParameters(
                    command=target.command, args=list(target.args), env=dict(target.env), cwd=target.cwd
                )
                with open(self._stderr.start(), "w") as stderr:
                    incoming, outgoing = await stack.enter_async_context(stdio_client(program, stderr))
            elif sse:
                incoming, outgoing = await stack.enter_async_context(
                    sse_client(
                        str(target.url), httpx_client_factory=self._http, max_sse_event_size=_MAX_EVENT_BYTES
                    )
                )
            else:
                incoming, outgoing = await stack.enter_async_context(
                    streamable_http_client(
                        str(target.url),
                        http_client=await stack.enter_async_context(self._http()),
                        keep_open_on_network_error=True,
                        max_sse_event_size=_MAX_EVENT_BYTES,
                    )
                )
            yield _Incoming(incoming, self), outgoing

    def _http(self, *_: Any, **__: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers={name: value.strip() for name, value in self._target.headers.items()},
            auth=self._sign_in if self._target.may_sign_in else None,
            timeout=httpx2.Timeout(30, read=None),  # The tool's timeout bounds a call.
            event_hooks={"response": [self._note_status]},
        )

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" or self._target.sse:
            self._status = response.status_code

    def _explain(self, error: BaseException) -> str:
        error = _first(error)
        if isinstance(error, OAuthError):
            return oauth.explain(error)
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
            # The text of httpx's own error holds the whole address.
            detail = "" if isinstance(error, httpx2.HTTPStatusError) else f" ({error})"
            return f"HTTP {self._status}{detail}. Check its url"
        return str(error).rstrip(".") or type(error).__name__

    def _say(self, problem: str) -> str:
        said = " ".join(self._target.redact(self._stderr.text).split())[-400:]
        problem = " ".join(self._target.redact(problem).split())[:600]
        line = f"MCP server {self._target.name!r} {problem}" + f" Its stderr ends: {said}" * bool(said)
        return "".join(filter(str.isprintable, line))


def _first(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


class _Incoming:
    """The server's messages on their way to the SDK. Mends tool lists, and notices changes and the end."""

    def __init__(self, stream: Any, connection: Connection) -> None:
        self._stream, self._connection = stream, connection

    async def receive(self) -> Any:
        try:
            item = await self._stream.receive()
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            if self._connection.is_ready:  # While it starts, another transport may yet be tried.
                self._connection.is_open = False
            raise
        message = getattr(item, "message", None)
        # Noted here, it is known before the result of the call that caused it.
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            self._connection.is_stale = True
        result = getattr(message, "result", None)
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
