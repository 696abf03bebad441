"""Keeps extensions open while any run needs them."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any


class _Holder:
    """Enters and exits in a task of its own, as cancel scopes must end in the task that began them."""

    def __init__(self, extensions: Sequence[Any], previous: _Holder | None) -> None:
        self.users = 0
        self.ready = asyncio.get_running_loop().create_future()
        self.release = asyncio.Event()
        self.task = asyncio.create_task(self._hold(extensions, previous))

    async def _hold(self, extensions: Sequence[Any], previous: _Holder | None) -> None:
        if previous:
            await asyncio.wait([previous.task])
        async with AsyncExitStack() as stack:
            for extension in extensions:
                await stack.enter_async_context(extension)
            self.ready.set_result(None)
            await self.release.wait()


class Lifetime:
    """The first user on an event loop enters the extensions, and the last exits them."""

    def __init__(self, extensions: Sequence[Any]) -> None:
        self._extensions = [extension for extension in extensions if hasattr(extension, "__aenter__")]
        self._holders: dict[asyncio.AbstractEventLoop, _Holder] = {}

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        if not self._extensions:
            yield
            return
        loop = asyncio.get_running_loop()
        holder = self._holders.get(loop)
        if holder is None or holder.release.is_set():
            holder = self._holders[loop] = _Holder(self._extensions, holder)
        holder.users += 1
        try:
            await asyncio.wait([holder.ready, holder.task], return_when=asyncio.FIRST_COMPLETED)
            if holder.task.done():
                holder.task.result()
            yield
        finally:
            holder.users -= 1
            if not holder.users:
                await self._close(loop, holder)

    async def _close(self, loop: asyncio.AbstractEventLoop, holder: _Holder) -> None:
        holder.release.set()
        if not holder.ready.done():
            holder.task.cancel()
        await asyncio.wait([holder.task])
        if self._holders.get(loop) is holder:
            del self._holders[loop]
        if not holder.task.cancelled():
            holder.task.result()
