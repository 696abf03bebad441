"""What the conversation shows of a turn's progress. Only calls and results count, never their wording."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

from surefoot.control.decision import TAKEOVER
from surefoot.control.frustration import Violation, ViolationType, type_of_names
from surefoot.core.messages import Message, ToolCall, ToolResult
from surefoot.core.tools import Tool

# A call that works and gives the same result may be a poll or a key press, so it gets this much room.
_MOST_EQUAL_CALLS = 10
_MOST_IDLE_STEPS = 16
_NEAR_REPEATS_TO_NOTE = 6
_FAILURES_TO_NOTE = 8
# What a model adds to make a call look new: a closing comment, or a count of its attempts.
_THROWAWAY = r'\s+(?:#|//) [^\W\d][^"\\]*(?=")|(?i:\b(?:attempt|(?<=\()(?:re)?try)\W{0,4}\d\d?\b)'


class Reader(Protocol):
    def read(self, message: Message, /) -> None: ...


R = TypeVar("R", bound=Reader)


class Following(Generic[R]):
    """Keeps a reader up to date with a growing history, so that each message is read once."""

    def __init__(self, factory: Callable[[], R]) -> None:
        self._factory = factory
        self._reader = factory()
        self._read: tuple[Message, ...] = ()

    def of(self, messages: Sequence[Message]) -> R:
        messages = tuple(messages)
        if messages[: len(self._read)] != self._read:
            self._reader, self._read = self._factory(), ()
        for message in messages[len(self._read) :]:
            self._reader.read(message)
        self._read = messages
        return self._reader


class Progress:
    """`violations` has one entry for each step in a row that brought nothing new.

    `tools` gives the traits by name. A tool changes things, unless it is read-only or among `lookups`.
    """

    def __init__(self, tools: Mapping[str, Tool], *, lookups: Collection[str] = ()) -> None:
        self._tools, self._lookups = tools, lookups
        self._calls: dict[str, ToolCall] = {}
        self._begin_turn()

    def _begin_turn(self) -> None:
        self.has_results = False
        self._latest: dict[str, ToolResult] = {}  # By call.
        self._since_change: set[str] = set()
        self._previous: tuple[list[str], str] = [], ""
        self._near_repeats = self._failures = 0
        self._forgive()

    def _forgive(self) -> None:
        self.violations: list[Violation] = []
        self.is_certain = False  # Whether the latest violation is a failure, which no poll explains.
        self._times: Counter[str] = Counter()

    def read(self, message: Message) -> None:
        if message.role == "assistant":
            self._calls = {call.id: call for call in message.calls}
        elif pairs := [(self._calls[r.call_id], r) for r in message.results if r.call_id in self._calls]:
            self._read_step(pairs)
        elif message.role == "user" and message.origin is None:
            self._begin_turn()
        elif message.role == "user" and TAKEOVER in message.text:
            self._forgive()

    @property
    def is_endless(self) -> bool:
        """Whether calls that work have repeated for longer than a wait would explain."""
        repeats = max(self._times.values(), default=0)
        return repeats + 1 >= _MOST_EQUAL_CALLS or len(self.violations) >= _MOST_IDLE_STEPS

    @property
    def suspicion(self) -> str | None:
        """A pattern that honest work shows too, so that it is worth one note and no more."""
        if self._near_repeats == _NEAR_REPEATS_TO_NOTE:
            return f"The last {self._near_repeats} calls differ in one word, and gave the same result."
        if self._failures == _FAILURES_TO_NOTE:
            return f"The last {self._failures} steps all failed."
        return None

    def earlier_result(self, call: ToolCall) -> ToolResult | None:
        """What this call gave when it last worked, if nothing has changed since."""
        result = self._latest[key] if (key := _identity(call)) in self._since_change else None
        return result if result and result.error is None else None

    def _read_step(self, pairs: Sequence[tuple[ToolCall, ToolResult]]) -> None:
        self.has_results = True
        self._failures = self._failures + 1 if all(result.error for _, result in pairs) else 0
        is_progress = is_new_attempt = False
        keys = [_identity(call) for call, _ in pairs]
        for key, (call, result) in zip(keys, pairs, strict=True):
            tool, earlier = self._tools.get(call.name), self._latest.get(key)
            self._latest[key] = result
            is_new = earlier is None or earlier.error != result.error
            # The text of an error often has a time or a request's id in it.
            is_new = is_new or bool(earlier and not result.error and earlier.content != result.content)
            if result.error:
                is_new_attempt |= is_new and _type_of(result) is not ViolationType.MALFORMED_TOOL
            elif tool and tool.polls:
                is_progress = True
                self._since_change.clear()  # Time has passed.
            else:
                is_progress |= is_new
                if is_new and not (tool and tool.read_only) and call.name not in self._lookups:
                    self._since_change.clear()
                self._since_change.add(key)
        self._compare(keys[0], pairs[0][1].content)
        if is_progress or is_new_attempt:
            self._forgive()
        if not is_progress:
            self._times.update(set(keys))
            self._add_violation(*next((pair for pair in pairs if pair[1].error), pairs[0]))

    def _compare(self, key: str, content: str) -> None:
        words, (before, earlier_content) = key.split(), self._previous
        self._previous = words, content
        is_alike = content == earlier_content and len(words) == len(before) >= 3
        is_near = is_alike and sum(map(str.__ne__, words, before)) == 1
        self._near_repeats = self._near_repeats + 1 if is_near else 1

    def _add_violation(self, call: ToolCall, result: ToolResult) -> None:
        """One for a whole batch, so that a wide batch is one attempt and not many."""
        tool = self._tools.get(call.name)
        self.is_certain = result.error is not None and not (tool and tool.polls)
        text = f"{call.name}: {result.content}" if result.error else f"{call.name} gave the same result again"
        self.violations.append(Violation(_type_of(result), text[:500], call.arguments))


def _identity(call: ToolCall) -> str:
    return call.name + re.sub(
        _THROWAWAY, "", json.dumps(call.arguments, sort_keys=True, separators=(",", ":"))
    )


def _type_of(result: ToolResult) -> ViolationType:
    if result.error is None:
        return ViolationType.INTENT_LOOP
    if result.error == "Unfounded":
        return ViolationType.MISSING_CONTEXT
    if result.error == "Denied":
        return ViolationType.PERMISSION_DENIED
    return type_of_names([result.error, *(result.error_bases or ())])
