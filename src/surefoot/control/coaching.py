"""Leads a small model with prompted tools through a turn.

Such a model is at its best on a first message. After a result it copies its last call, or answers too early.
So it is asked afresh each time, with what is known so far, and a repeated call means that it is done.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from surefoot.control.markup import defuse
from surefoot.control.synthesis import ASK_FOR_ANSWER, restated, turn_start
from surefoot.core.events import Intervention
from surefoot.core.messages import Message, ToolCall, ToolResult
from surefoot.core.model import Profile, Request, Response

_SMALL_CONTEXT = 16_384  # Tokens. Servers tell a model's size in no common way, so this stands in for it.
_MOST_FACTS = 1500  # Characters. Beyond that, reading everything again at each step takes too long.
_LONGEST_TASK = 600
_LONGEST_ERROR = 200
_MOST_FAILURES = 3
_FINAL_ERRORS = ("Denied", "OutcomeUnknown")

_NEXT_STEP = "Now take the next step, using this result."
_AGAIN = "That may be temporary. Make the same call again."
_ANSWER_OR_CALL = (
    "If the result above answers the question, answer it in plain words. "
    "If not, call the tool that gets the missing fact."
)
_SAYS_ERROR = re.compile(r"""\W*(?:error|failed)\b(?!["']?: ?(?:null|false|none|0|"")\W)""", re.I)
_SAYS_TEMPORARY = re.compile(
    r"temporar|try again|retry|timed? ?out|unavailable|busy|rate.?limit|connection|\b(?:429|50[0234])\b",
    re.I,
)


@dataclass(frozen=True, slots=True)
class _Outcome:
    """`is_invented` means that none of the call's values came from the user or from an earlier result."""

    call: ToolCall
    result: ToolResult
    is_invented: bool

    @property
    def has_failed(self) -> bool:
        content = self.result.content
        return bool(self.result.error or (len(content) <= _LONGEST_ERROR and _SAYS_ERROR.match(content)))

    @property
    def tries(self) -> int:
        """How often the same call is worth making in all."""
        if not self.has_failed or self.result.error in _FINAL_ERRORS:
            return 1
        return 3 if _SAYS_TEMPORARY.search(self.result.content[:_LONGEST_ERROR]) else 2


def is_small(profile: Profile) -> bool:
    return profile.context_window is not None and profile.context_window <= _SMALL_CONTEXT


def is_done(messages: Sequence[Message]) -> bool:
    """Whether more calls would get the model nowhere."""
    if messages and messages[-1].origin == "harness" and messages[-1].text == ASK_FOR_ANSWER:
        return True
    latest = list(_batches(messages).values())[-_MOST_FAILURES:]
    return len(latest) == _MOST_FAILURES and all(outcome.has_failed for batch in latest for outcome in batch)


def for_answering(messages: Sequence[Message]) -> list[Message]:
    """The facts and the task. Failures that do not bear on the task would only draw an apology."""
    outcomes = [outcome for batch in _batches(messages).values() for outcome in batch]
    mended = {outcome.call.name for outcome in outcomes if not outcome.has_failed}
    beside_the_point = [
        outcome.call.id
        for outcome in outcomes
        if outcome.has_failed and outcome.is_invented and (outcome.call.name in mended or len(outcomes) > 1)
    ]
    return restated(messages, without=beside_the_point)


def for_calling(messages: Sequence[Message]) -> list[Message]:
    """The task with what is known, followed by the failures since then."""
    if not (batches := _batches(messages)):
        return list(messages)
    start, last = turn_start(messages), batches[max(batches)]
    task = messages[start]
    known = [outcome for batch in batches.values() for outcome in batch if not outcome.has_failed]
    end = max((index for index, batch in batches.items() if any(o in known for o in batch)), default=start)
    facts = defuse("\n".join(dict.fromkeys(map(_fact, known))))
    has_spoken = any(m.role == "assistant" and m.text and not m.calls for m in messages[start:end])
    is_short = len(task.text) <= _LONGEST_TASK

    failures = [
        o for o in last if o.has_failed and not (o.is_invented and end in batches.keys() & {max(batches)})
    ]
    hints = [_AGAIN if any(o.tries > 2 for o in failures) else _NEXT_STEP] if failures else []
    if known and is_short and len(facts) <= _MOST_FACTS and not has_spoken:
        notes = [f"\n\n{note}" for note in _notes(messages[start : end + 1])]
        unmended = _exchange(failures) if end == max(batches) else []
        shown = [*messages[:start], Message.user(f"{facts}\n\n", *task.parts, *notes), *unmended]
        shown += messages[end + 1 :]
    else:
        shown = list(messages)
        hints = hints or [f"Question: {task.text}\n{_ANSWER_OR_CALL}" if is_short else _ANSWER_OR_CALL]
    return [*shown, *map(Message.harness, hints if messages[-1].role == "tool" else ())]


def without_repeats(request: Request, response: Response) -> tuple[Response, list[Intervention]]:
    """The reply less the calls that it has made before in this turn. They might have side effects."""
    outcomes = [outcome for batch in _batches(request.messages).values() for outcome in batch]
    kept: list[ToolCall] = []
    notes = []
    for call in response.calls:
        earlier = [outcome for outcome in outcomes if outcome.call == call]
        if call in kept or (earlier and len(earlier) >= earlier[-1].tries):
            notes.append(Intervention("repeated_call", f"{call.name} was called that way before"))
        else:
            kept.append(call)
    if not notes:
        return response, notes
    parts = (*(part for part in response.message.parts if not isinstance(part, ToolCall)), *kept)
    reason = "stop" if response.finish_reason == "calls" and not kept else response.finish_reason
    return replace(response, message=replace(response.message, parts=parts), finish_reason=reason), notes


def _batches(messages: Sequence[Message]) -> dict[int, list[_Outcome]]:
    """This turn's outcomes, by the position of their results."""
    start = turn_start(messages)
    batches: dict[int, list[_Outcome]] = {}
    calls: dict[str, ToolCall] = {}
    heard = "".join(message.text for message in messages[: start + 1]).casefold()
    for index, message in enumerate(messages[start:], start):
        calls |= {call.id: call for call in message.calls}
        pairs = [(calls[result.call_id], result) for result in message.results if result.call_id in calls]
        if pairs:
            batches[index] = [_Outcome(call, result, _is_invented(call, heard)) for call, result in pairs]
            heard += "".join(result.content for _, result in pairs).casefold()
    return batches


def _is_invented(call: ToolCall, heard: str) -> bool:
    words = re.findall(r"[^\W_]+", " ".join(_values(call.arguments)).casefold())
    return bool(words) and not any(word in heard for word in words if len(word) > 1)


def _values(arguments: dict[str, Any]) -> Iterator[str]:
    for value in arguments.values():
        yield (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:100]


def _fact(outcome: _Outcome) -> str:
    subject = ", ".join(_values(outcome.call.arguments)) or outcome.call.name
    return f"I already know this about {subject}: {outcome.result.content.strip()}"


def _notes(messages: Sequence[Message]) -> list[str]:
    """What the harness said, except about replies that came to nothing."""
    return [
        note.text for before, note in pairwise(messages) if note.role == "user" and before.role != "assistant"
    ]


def _exchange(outcomes: Sequence[_Outcome]) -> list[Message]:
    if not outcomes:
        return []
    calls, results = tuple(o.call for o in outcomes), tuple(o.result for o in outcomes)
    return [Message("assistant", calls), Message("tool", results)]
