"""A model that says what it is told to."""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from typing import TypeAlias

from surefoot.core.errors import require
from surefoot.core.events import CallDelta, ReasoningDelta, TextDelta
from surefoot.core.messages import Message, Part, Reasoning, Text, ToolCall
from surefoot.core.model import ModelEvent, Profile, Request, Response

Reply: TypeAlias = str | Part | Sequence[str | Part] | Response | Exception


class ScriptedModel:
    """Gives the replies in order, streamed in pieces of `chunk_size`, and keeps the `requests` it got.

    A reply is text, a `ToolCall`, a list of parts, a `Response`, an exception to raise, or a function
    from the request to one of those. With `repeat_last`, the script never runs out.
    """

    def __init__(
        self,
        *replies: Reply | Callable[[Request], Reply],
        repeat_last: bool = False,
        chunk_size: int = 8,
        profile: Profile | None = None,
    ) -> None:
        require(chunk_size >= 1, "chunk_size must be at least 1.")
        require(replies or not repeat_last, "repeat_last needs at least one reply.")
        self.profile = profile or Profile(provider="scripted", name="scripted")
        self.requests: list[Request] = []
        self._replies = replies
        self._repeat_last = repeat_last
        self._chunk_size = chunk_size
        self._lock = threading.Lock()

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        with self._lock:
            index = len(self.requests)
            self.requests.append(request)
        if index >= len(self._replies) and not self._repeat_last:
            raise AssertionError(
                f"The script has {len(self._replies)} replies, but this is request {index + 1}."
            )
        scripted = self._replies[min(index, len(self._replies) - 1)]
        reply = scripted(request) if callable(scripted) else scripted
        if isinstance(reply, Exception):
            raise reply
        if not isinstance(reply, Response):
            message = Message.assistant(*([reply] if isinstance(reply, str | Part) else reply))
            reply = Response(message=message, finish_reason="calls" if message.calls else "stop")
        for event in events_of(reply, self._chunk_size):
            yield event


def events_of(response: Response, size: int) -> Iterator[ModelEvent]:
    """The stream that ends in this response."""
    for part in response.message.parts:
        if isinstance(part, ToolCall):
            yield CallDelta(part.name, part.raw_arguments, part.id)
        elif isinstance(part, Text | Reasoning):
            delta = TextDelta if isinstance(part, Text) else ReasoningDelta
            yield from (delta(part.text[start : start + size]) for start in range(0, len(part.text), size))
    yield response
