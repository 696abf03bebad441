"""Getting an answer out of what a run has gathered: from the model if it can, and else without it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from surefoot.control.extractor import BufferExtractor, Finding
from surefoot.control.markup import defuse, sanitize
from surefoot.core.messages import Message

ASK_FOR_ANSWER = (
    "Tools are off now. Using only what you have found, give your final answer in plain words, "
    "and say what is still unknown."
)
# What goes before and after the task.
FROM_FACTS = (
    "Here is some information.\n\n{facts}\n\n"
    "Use the information above, where it is relevant, to reply briefly to this:\n",
    "",
)


def findings(turn: Sequence[Message], *, without: Collection[str] = ()) -> list[Finding]:
    arguments = {call.id: call.arguments for message in turn for call in message.calls}
    return [
        Finding(result.name, result.content, result.error is None, arguments.get(result.call_id, {}))
        for message in turn
        for result in message.results
        if result.call_id not in without
    ]


def turn_start(messages: Sequence[Message]) -> int:
    """Where the user last spoke."""
    spoken = (
        i for i in reversed(range(len(messages))) if messages[i].role == "user" and not messages[i].origin
    )
    return next(spoken, 0)


def restated(
    messages: Sequence[Message], *, without: Collection[str] = (), frame: tuple[str, str] = FROM_FACTS
) -> list[Message]:
    """For a model that keeps imitating its own calls: the facts and then the task, with no call in sight.

    `without` names calls to leave out, by id.
    """
    if not any(message.results for message in messages):
        return list(messages)
    start = turn_start(messages)
    earlier = [m for m in messages[:start] if m.role != "tool" and not m.calls and m.text != ASK_FOR_ANSWER]
    notes = [f"\n\n{m.text}" for m in messages[start + 1 :] if m.role == "user" and m.text != ASK_FOR_ANSWER]
    facts = "\n\n".join(dict.fromkeys(map(_fact, findings(messages, without=without))))
    opening, closing = frame
    content = (opening.format(facts=defuse(facts)), *messages[start].parts, closing, *notes)
    return [*earlier, Message.user(*filter(None, content))]


def _fact(finding: Finding) -> str:
    asked = ", ".join(f"{key} {str(value)[:200]}" for key, value in finding.arguments.items())
    return f"{finding.name} for {asked or 'now'}:\n{finding.content.strip()}"


def fallback_text(extractor: BufferExtractor, turn: Sequence[Message]) -> str:
    return sanitize(defuse(extractor.extract(turn[0].text, None, findings(turn)).response))
