"""Decides whether a mended reply will do, or what to tell the model when asking again."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from surefoot.control.coaching import ASK_FOR_CALL
from surefoot.control.intent import IntentClassifier
from surefoot.control.mending import BROKEN_CALL_KINDS
from surefoot.control.synthesis import ASK_FOR_ANSWER
from surefoot.core.model import Response

_BROKEN = "Your last call did not run: {details}. Send it again as a complete, valid tool call."
_ANNOUNCED = "You said what you would do, but did not do it. Call the tool now, or give your final answer."
_EMPTY = "Your reply was empty. Call a tool if you need one, or give your final answer."


@dataclass(frozen=True, slots=True)
class Objection:
    kind: Literal["broken_call", "repeat", "empty", "announcement"]
    detail: str
    feedback: str


_COACHED = {
    "repeated_call": Objection("repeat", "the reply only repeated earlier calls", ASK_FOR_ANSWER),
    "tools_ignored": Objection("announcement", "the reply ignored the tools", ASK_FOR_CALL),
    "tools_blamed": Objection("announcement", "the reply only said that no tool fits", ASK_FOR_ANSWER),
}


def judge(response: Response, *, classifier: IntentClassifier | None) -> Objection | None:
    """`None` accepts the reply. Without a classifier announcements pass, as suits a model with no tools."""
    if broken := [note.detail for note in response.interventions if note.kind in BROKEN_CALL_KINDS]:
        details = "; ".join(detail.rstrip(".") for detail in broken[:3])
        return Objection("broken_call", details, _BROKEN.format(details=details))
    if response.calls:
        return None
    if coached := [_COACHED[note.kind] for note in response.interventions if note.kind in _COACHED]:
        return coached[0]
    if not response.text.strip():
        return Objection("empty", "the reply was empty", _EMPTY)
    if classifier and response.finish_reason != "length" and classifier.classify(response.text).is_intent:
        return Objection("announcement", "the reply only announced work", _ANNOUNCED)
    return None
