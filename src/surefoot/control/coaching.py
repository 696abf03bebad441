"""Leads a small model with prompted tools through a turn.

Such a model is at its best on a first message. After a result it copies its last call, or answers too early.
So it is asked afresh each time, with what is known so far, and a repeated call means that it is done.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise

from surefoot.control.markup import defuse
from surefoot.control.outcomes import Outcome, batches_of, subject
from surefoot.control.synthesis import ASK_FOR_ANSWER, restated, turn_start
from surefoot.core.events import Intervention
from surefoot.core.messages import Message, ToolCall
from surefoot.core.model import Profile, Request, Response

ASK_FOR_CALL = "Call a tool now."

_SMALL_CONTEXT = 16_384  # Tokens. Servers tell a model's size in no common way, so this stands in for it.
_MOST_FACTS = 1500  # Characters. Beyond that, reading everything again at each step takes too long.
_LONGEST_TASK = 600
_MOST_FAILURES = 3

_NEXT_STEP = "Now take the next step, using this result."
_AGAIN = "That may be temporary. Make the same call again."
_ANSWER_OR_CALL = (
    "If the result above answers the question, answer it in plain words. "
    "If not, call the tool that gets the missing fact."
)
_FROM_FAILURES = (
    "Notes:\n{facts}\n\nQuestion: ",
    "\nAnswer briefly. If the notes say that the thing asked about was not found, say so.",
)
_FROM_NOTHING = (
    "",
    "\n\n(Answer in one sentence. If you need a record for that, say that no record was found.)",
)
_SENTENCE_END = re.compile(r"\w{3}[.!:]\s|\d\.\s|\n")
_FIELD = re.compile(r"[\s*-]*[\w ]{1,30}: ")
_EXCUSES = {
    "tools_ignored": re.compile(r"\bI (?:don't|do not) have (?:the ability|(?:[\w-]+ )?access|real-time)"),
    "tools_blamed": re.compile(
        r"\A(?=.*\b(?:cannot|can't|not|[Nn]one|lacks)\b)"
        r".*\b(?:(?:provided|given|available) (?:tool|function)s|[Tt]he tool you|by the function)\b"
    ),
}


def is_small(profile: Profile) -> bool:
    return profile.context_window is not None and profile.context_window <= _SMALL_CONTEXT


def excuse(text: str) -> str | None:
    """Whether a reply pleads that it has no tools, or that none of them fits."""
    return next((kind for kind, cue in _EXCUSES.items() if cue.search(text[:200])), None)


def is_done(messages: Sequence[Message]) -> bool:
    """Whether more calls would get the model nowhere."""
    if messages and messages[-1].origin == "harness" and messages[-1].text == ASK_FOR_ANSWER:
        return True
    latest = list(batches_of(messages).values())[-_MOST_FAILURES:]
    return len(latest) == _MOST_FAILURES and not any(outcome.has_found for outcome in chain(*latest))


def for_answering(messages: Sequence[Message]) -> list[Message]:
    """The facts and the task. Failures that were overcome would only draw an apology."""
    batches = batches_of(messages)
    outcomes = list(chain(*batches.values()))
    if found := [index for index, batch in batches.items() if any(outcome.has_found for outcome in batch)]:
        overcome = [o.call for index, batch in batches.items() if index < found[-1] for o in batch]
        idle = [o.call.id for o in outcomes if not o.has_found and (o.is_invented or o.call in overcome)]
        return restated(messages, without=idle)
    start = turn_start(messages)
    task = messages[start].text.strip()
    has_own_facts = bool(_SENTENCE_END.search(task))
    is_missing = (
        task.endswith("?") and not has_own_facts and all(o.is_missing or o.is_invented for o in outcomes)
    )
    if _follows_excuse(messages):
        return [*messages[:start], Message.user(*messages[start].parts, *_FROM_NOTHING[1:] * is_missing)]
    if has_own_facts or not outcomes:
        return restated(messages)
    return restated(messages, frame=_FROM_NOTHING if is_missing else _FROM_FAILURES)


def for_calling(request: Request) -> Request:
    messages = request.messages
    if not (batches := batches_of(messages)):
        return replace(
            request, messages=[*messages[:-2], messages[-1]] if _follows_excuse(messages) else messages
        )
    outcomes, start = list(chain(*batches.values())), turn_start(messages)
    others = [tool for tool in request.tools if tool.name not in {o.call.name for o in outcomes}]
    is_lost = all(o.made_up and not o.has_found for o in outcomes) and len(batches) >= min(
        2, outcomes[-1].tries
    )
    # Only for a question: an order would send it to another tool that acts.
    if is_lost and others and messages[start].text.rstrip().endswith("?") and messages[-1].role == "tool":
        return replace(request, messages=messages[: start + 1], tools=others)
    return replace(request, messages=_with_facts(request, batches))


def _with_facts(request: Request, batches: Mapping[int, Sequence[Outcome]]) -> list[Message]:
    """The task with what is known, followed by the failures since then."""
    messages = request.messages
    start, latest = turn_start(messages), max(batches)
    known = {index: [o for o in batch if _is_fact(o)] for index, batch in batches.items()}
    end = max((index for index in batches if known[index]), default=start)
    failures = [o for o in batches[latest] if not _is_fact(o) and not (o.is_invented and end == latest)]
    hint = _hint(request, failures)

    lines = dict.fromkeys(map(_fact, chain(*known.values())))
    task, facts = messages[start], defuse("\n".join(lines))
    has_spoken = any(m.role == "assistant" and m.text and not m.calls for m in messages[start:end])
    is_short = len(task.text) <= _LONGEST_TASK
    is_brief = 0 < len(facts) <= _MOST_FACTS and not any(map(_is_passage, lines))
    if is_brief and is_short and not has_spoken:
        afresh = Message.user(f"{facts}\n\n", *task.parts, *_notes(messages[start : end + 1]))
        shown = [
            *messages[:start],
            afresh,
            *_exchange(failures if end == latest else []),
            *messages[end + 1 :],
        ]
    else:
        shown = list(messages)
        hint = hint or (f"Question: {task.text}\n{_ANSWER_OR_CALL}" if is_short else _ANSWER_OR_CALL)
    return [*shown, Message.harness(hint)] if hint and messages[-1].role == "tool" else shown


def review(request: Request, response: Response) -> tuple[Response, list[Intervention]]:
    """Drops the calls that were made before in this turn, as they might have side effects.

    Also notes a first reply that is an excuse.
    """
    if not response.calls:
        may_call = request.tools and request.settings.tool_choice != "none"
        is_first = turn_start(request.messages) == len(request.messages) - 1
        kind = excuse(response.text) if may_call and is_first else None
        return response, [Intervention(kind, "the reply was an excuse")] if kind else []
    outcomes = list(chain(*batches_of(request.messages).values()))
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


def _follows_excuse(messages: Sequence[Message]) -> bool:
    return turn_start(messages) == len(messages) - 3 and bool(
        excuse(messages[-2].text) and messages[-1].origin
    )


def _hint(request: Request, failures: Sequence[Outcome]) -> str:
    for failure in failures:
        mentioned = set(re.findall(r"[\w-]+", failure.result.content)) - {failure.call.name}
        names_another = any(tool.name in mentioned for tool in request.tools)
        if failure.may_be_temporary and not names_another and not failure.is_invented:
            return _AGAIN
    return _NEXT_STEP if failures else ""


def _is_fact(outcome: Outcome) -> bool:
    return outcome.has_found or not (outcome.has_failed or outcome.is_invented)


def _fact(outcome: Outcome) -> str:
    about = subject(outcome.call) or outcome.call.name
    return f"I already know this about {about}: {_in_words(outcome.result.content.strip())}"


def _is_passage(fact: str) -> bool:
    """Running text tends to hold the answer, and asking afresh would only invite more searches."""
    return not all(_FIELD.match(line) for line in fact.splitlines()[1:])


def _in_words(content: str) -> str:
    """A JSON record as a sentence, from which the model picks the right field more often."""
    try:
        value = json.loads(content) if len(content) <= _MOST_FACTS else None
    except (ValueError, RecursionError):
        return content
    record = value[0] if isinstance(value, list) and len(value) == 1 else value
    if not (isinstance(record, dict) and record):
        return content
    fields = {
        key: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for key, v in record.items()
    }
    return ", ".join(f"the {key} is {text}" for key, text in fields.items()) + "."


def _notes(messages: Sequence[Message]) -> list[str]:
    """What the harness said, except about replies that came to nothing."""
    notes = (
        note for before, note in pairwise(messages) if note.role == "user" and before.role != "assistant"
    )
    return [f"\n\n{note.text}" for note in notes]


def _exchange(outcomes: Sequence[Outcome]) -> list[Message]:
    calls, results = tuple(o.call for o in outcomes), tuple(o.result for o in outcomes)
    return [Message("assistant", calls), Message("tool", results)] if outcomes else []
