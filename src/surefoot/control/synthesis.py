"""Getting an answer out of what a run has gathered: from the model if it can, and else without it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from surefoot.control.extractor import BufferExtractor, Finding
from surefoot.control.markup import defuse, sanitize
from surefoot.core.messages import Message
from surefoot.core.model import Request

ASK_FOR_ANSWER = (
    "Tools are off now. Using only what you have found, give your final answer in plain words, "
    "and say what is still unknown."
)
_RESTATED = BufferExtractor(max_summary_length=1500, include_disclaimer=False)


def findings(turn: Sequence[Message]) -> list[Finding]:
    arguments = {call.id: call.arguments for message in turn for call in message.calls}
    return [
        Finding(result.name, result.content, result.error is None, arguments[result.call_id])
        for message in turn
        for result in message.results
    ]


def without_tools(request: Request) -> Request:
    """The tools stay listed, which keeps the provider's prompt cache and the calls in the history valid."""
    return replace(request, settings=replace(request.settings, tool_choice="none"))


def restated(request: Request, turn: Sequence[Message]) -> Request:
    """For a model that keeps imitating its own calls: the facts and the task, with no call in sight."""
    facts = defuse(_RESTATED.extract(turn[0].text, None, findings(turn)).response)
    asked = [part for m in turn if m.role == "user" and m.origin is None for part in (*m.parts, "\n\n")]
    message = Message.user(f"{facts}\n\nThe task:\n", *asked, ASK_FOR_ANSWER)
    settings = replace(request.settings, tool_choice="none")
    return replace(request, messages=[message], tools=(), settings=settings)


def fallback_text(extractor: BufferExtractor, turn: Sequence[Message]) -> str:
    return sanitize(defuse(extractor.extract(turn[0].text, None, findings(turn)).response))
