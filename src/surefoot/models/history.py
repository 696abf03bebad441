"""Makes any list of messages one that providers accept. One bad turn would draw a 400 for ever."""

from __future__ import annotations

import operator
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from surefoot.core.messages import Message, Part, Text, ToolCall, ToolResult

_NO_RESULT = "No result was recorded for this call. Its outcome is unknown."

_Links = tuple[str, ...] | None


def paired(messages: Sequence[Message]) -> list[Message]:
    """Each message with calls is followed by one with their results, in order, under ids used only once.

    Messages that are in order already come back as the same objects, so their encodings stay cached.
    """
    if not messages:
        return []
    checked = messages[0].cached("checked", lambda _: _Checked())
    start, used = checked.recall(messages)
    ordered, count, is_intact = list(messages[:start]), len(messages), True
    while start < count:
        message, end = messages[start], start + 1
        ids = message.cached("links", _links)
        if ids == ():
            ordered.append(message)
        elif (
            ids
            and end < count
            and messages[end].cached("links", _links) == ids
            and message.role == "assistant"
            and messages[end].role == "tool"
            and used.isdisjoint(ids)
        ):
            used.update(ids)
            ordered += (message, messages[end])
            end += 1
        else:
            while end < count and messages[end].role != "assistant":
                end += 1
            ordered += _mended(messages[start:end], used)
            is_intact = False
        start = end
    if is_intact:
        checked.remember(messages, used)
    return ordered


class _Checked:
    """The history that was last found in order, kept on its first message, so only what is new is checked."""

    def __init__(self) -> None:
        # Without the first message, as a cycle would keep the history in memory.
        self._latest: tuple[Sequence[Message], set[str]] | None = None

    def remember(self, messages: Sequence[Message], used: set[str]) -> None:
        self._latest = messages[1:], used

    def recall(self, messages: Sequence[Message]) -> tuple[int, set[str]]:
        """How many of these messages are known to be in order, and the ids that they use."""
        if latest := self._latest:
            rest, used = latest
            if len(rest) < len(messages) and all(map(operator.is_, rest, messages[1:])):
                return 1 + len(rest), set(used)
        return 0, set()


def without_origins(messages: Sequence[Message]) -> list[Message]:
    """The same history as if another model had written it, so that nothing opaque is replayed."""
    return [
        message.cached("foreign", lambda own: replace(own, origin=None))
        if message.role == "assistant" and message.origin
        else message
        for message in messages
    ]


def _links(message: Message) -> _Links:
    """The ids of a message's calls or results; `None` if it cannot be sent as it is."""
    calls, results = message.calls, message.results
    if message.role == "assistant":
        ids = tuple(call.id for call in calls)
        is_regular = not results and all(call.name and call.problem != "cut_off" for call in calls)
    elif message.role == "tool":
        ids = tuple(result.call_id for result in results)
        is_regular = 0 < len(results) == len(message.parts)
    else:
        ids, is_regular = (), not results
    return ids if is_regular and all(ids) and len(set(ids)) == len(ids) else None


def _mended(turn: Sequence[Message], used: set[str]) -> list[Message]:
    """`turn` is at most one assistant message, and what follows it up to the next."""
    waiting: dict[str, deque[ToolResult]] = defaultdict(deque)
    for message in turn:
        for result in message.results:
            waiting[result.call_id].append(result)
    mended: list[Message] = []
    if turn[0].role == "assistant":
        mended += _answered(turn[0], waiting, used)
        turn = turn[1:]
    if orphans := [result for results in waiting.values() for result in results]:
        mended.append(Message.harness("\n\n".join(f"Result of {r.name}: {r.content}" for r in orphans)))
    for message in turn:
        if rest := tuple(part for part in message.parts if not isinstance(part, ToolResult)):
            role = "user" if message.role == "tool" else message.role
            is_intact = rest == message.parts and role == message.role
            mended.append(message if is_intact else replace(message, role=role, parts=rest))
    return mended


def _answered(message: Message, waiting: dict[str, deque[ToolResult]], used: set[str]) -> list[Message]:
    parts: list[Part] = []
    results: list[Part] = []
    for part in message.parts:
        if isinstance(part, ToolCall):
            if part.problem == "cut_off" or not part.name:
                continue
            call_id = part.id
            while not call_id or call_id in used:
                call_id = f"{call_id or 'call'}_{len(used)}"
            used.add(call_id)
            missing = ToolResult(call_id=call_id, name=part.name, content=_NO_RESULT, error="OutcomeUnknown")
            found = waiting[part.id]
            results.append(replace(found.popleft(), call_id=call_id) if found else missing)
            parts.append(replace(part, id=call_id))
        elif not isinstance(part, ToolResult):
            parts.append(part)
    reply = replace(message, parts=tuple(parts))
    return [reply, Message("tool", tuple(results))] if results else [reply]


def merged_text(parts: Sequence[Part]) -> list[Part]:
    """Joins neighbouring texts and drops blank ones, which some APIs refuse."""
    merged: list[Part] = []
    run: list[str] = []
    for part in (*parts, None):
        if isinstance(part, Text):
            run.append(part.text)
            continue
        if (text := "".join(run)).strip():
            merged.append(Text(text))
        run.clear()
        if part is not None:
            merged.append(part)
    return merged
