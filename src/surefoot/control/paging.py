"""Cuts long tool results in the request, and lets the model page through them. The log keeps them whole."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from surefoot.core.context import Context, ToolContext
from surefoot.core.errors import ContextLengthError
from surefoot.core.extension import Continue, Step
from surefoot.core.messages import Message, ToolResult
from surefoot.core.model import Request
from surefoot.core.store import Entry
from surefoot.core.tools import Tool, tool

READER = "read_result"
_SHORTEST = 500  # Cutting further would leave little but the notice.
_NOTICE = '\n[Cut at character {end} of {total}. For more: read_result(call_id="{id}", offset={end})]'


class _Sizes:
    def __init__(self) -> None:
        self.longest = 0
        self.limit: int | None = None

    def apply(self, entry: Entry) -> None:
        if entry.kind == "result":
            self.longest = max(self.longest, len(entry.data["content"]))
        elif entry.kind == "paging.limit":
            self.limit = entry.data["length"]
        elif entry.kind == "turn":
            self.limit = None


class Paging:
    """With `shrink`, a request that is refused as too long is tried again with shorter results."""

    def __init__(self, max_length: int, *, shrink: bool) -> None:
        self._max_length = max_length
        self._shrink = shrink
        self._reader = cache(lambda: tool(self.read_result, name=READER, read_only=True))

    def tools(self, context: Context) -> list[Tool]:
        return [self._reader()] if context.view(_Sizes).longest > self._limit(context) else []

    def read_result(self, context: ToolContext, call_id: str, offset: int) -> str:
        """Read on in a tool result that was cut."""
        results = (result for message in reversed(context.messages) for result in message.results)
        found = next((result for result in results if result.call_id == call_id), None)
        if found is None:
            raise LookupError("no result has that call_id; copy it from the notice")
        if not 0 <= offset < len(found.content):
            raise IndexError(f"offset must be from 0 to {len(found.content) - 1}")
        return _page(found, offset, self._limit(context))

    def prepare(self, context: Context, request: Request) -> Request:
        limit = self._limit(context)
        if context.view(_Sizes).longest <= limit:
            return request

        def cut(message: Message) -> Message:
            return replace(
                message, parts=tuple(replace(r, content=_page(r, 0, limit)) for r in message.results)
            )

        key = ("paged", limit)
        return replace(
            request, messages=[m.cached(key, cut) if m.role == "tool" else m for m in request.messages]
        )

    def after_step(self, context: Context, step: Step) -> Continue | None:
        limit = self._limit(context)
        for result in step.results:
            if len(result.content) > limit:
                context.intervene(
                    "result_cut", f"{result.name}: {len(result.content):,} characters to {limit:,}"
                )
        if self._shrink and isinstance(step.error, ContextLengthError):
            longest = min(limit, context.view(_Sizes).longest)
            if longest > _SHORTEST:
                length = max(_SHORTEST, longest // 3)
                context.record("paging.limit", {"length": length})
                context.intervene("result_cut", f"the request was too long, so results are cut to {length:,}")
                return Continue()
        return None

    def _limit(self, context: Context) -> int:
        # At about four characters a token, one result then takes a quarter of a small context at most.
        window = context.model.profile.context_window
        return min(
            self._max_length, window or self._max_length, context.view(_Sizes).limit or self._max_length
        )


def _page(result: ToolResult, offset: int, limit: int) -> str:
    """At most `limit` characters with the notice, so that a page is not cut in its turn."""
    total = len(result.content)
    if total - offset <= limit:
        return result.content[offset:]
    end = offset + max(1, limit - len(_NOTICE.format(end=total, total=total, id=result.call_id)))
    return result.content[offset:end] + _NOTICE.format(end=end, total=total, id=result.call_id)
