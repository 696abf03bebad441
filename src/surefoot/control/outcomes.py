"""What came of each call in a turn. Tools often report trouble in words rather than by raising."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from surefoot.control.synthesis import turn_start
from surefoot.core.messages import Message, ToolCall, ToolResult

_LONGEST_NOTICE = 200  # A longer result is content, whatever words it has.
_NEVER_AGAIN = ("Denied", "OutcomeUnknown")
_ERROR = re.compile(r"""\W*(?:error|failed)\b(?!["']?: ?(?:null|false|none|0|"")\W)""", re.I)
_MISSING = r"not ?found|\bno (?:\w+ ){0,2}(?:found|match|such|records?|results?|with|named|has)\b"
_NOTHING = re.compile(rf'\[\]$|\{{"\w+": ?\[\](?:, ?"\w+": ?0)*\}}$|.{{0,60}}(?:{_MISSING})', re.I)
_UNKNOWN = re.compile(rf"(?:Lookup|Key)Error|.*(?:unknown|not exist|{_MISSING})", re.I)
_TEMPORARY = re.compile(r"temporar|again|retry|timed? ?out|busy|rate.?limit|\b(?:429|50[0234])\b", re.I)
_MISTAKE = re.compile(
    r"(?:Lookup|Key|Value|Type|Permission|Found)Error|invalid|unknown|\b(?:not?|use|must)\b", re.I
)


@dataclass(frozen=True, slots=True)
class Outcome:
    """`made_up` is the share of the call's words that came from neither the user nor an earlier result."""

    call: ToolCall
    result: ToolResult
    made_up: float

    @property
    def is_invented(self) -> bool:
        return self.made_up == 1

    @property
    def has_failed(self) -> bool:
        return bool(self.result.error) or self._says(_ERROR)

    @property
    def has_found(self) -> bool:
        return not (self.has_failed or self.is_missing)

    @property
    def is_missing(self) -> bool:
        """The tool worked, and what the call asked for is not there."""
        return self._says(_UNKNOWN if self.has_failed else _NOTHING)

    @property
    def may_be_temporary(self) -> bool:
        """A failure that says so, or does not blame the call."""
        text = self.result.content[:_LONGEST_NOTICE]
        return self.tries > 1 and bool(
            _TEMPORARY.search(text) or not (self.is_missing or _MISTAKE.search(text))
        )

    @property
    def tries(self) -> int:
        """How often the same call is worth making in all."""
        if not self.has_failed or self.result.error in _NEVER_AGAIN:
            return 1
        return 3 if _TEMPORARY.search(self.result.content[:_LONGEST_NOTICE]) else 2

    def _says(self, pattern: re.Pattern[str]) -> bool:
        return len(self.result.content) <= _LONGEST_NOTICE and bool(pattern.match(self.result.content))


def batches_of(messages: Sequence[Message]) -> dict[int, list[Outcome]]:
    """The latest turn's outcomes, by the position of their results."""
    start = turn_start(messages)
    batches: dict[int, list[Outcome]] = {}
    calls: dict[str, ToolCall] = {}
    heard = {word for message in messages[: start + 1] for word in _words(message.text)}
    for index, message in enumerate(messages[start:], start):
        calls |= {call.id: call for call in message.calls}
        if pairs := [
            (calls[result.call_id], result) for result in message.results if result.call_id in calls
        ]:
            batches[index] = [Outcome(call, result, _made_up(call, heard)) for call, result in pairs]
            # An error that quotes an invented value does not make it real.
            for call, result in pairs:
                heard |= _words(result.content) - _words(subject(call))
    return batches


def subject(call: ToolCall) -> str:
    """The call's values, in short."""
    values = (v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in call.arguments.values())
    return ", ".join(value[:100] for value in values)


def _made_up(call: ToolCall, heard: set[str]) -> float:
    words = _words(subject(call))
    return len(words - heard) / max(1, len(words))


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"[^\W_]+", text.casefold())}
