"""Decides what becomes of a mended reply: accept it, ask again, or give up. Agent and gateway share this.

The less certain the sign, the less it may cost. A certain fault is asked for again a few times. A doubtful
one is asked about once, and if the model stands by its text, that text is the answer.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from surefoot.control.intent import IntentClassifier, announcement
from surefoot.control.synthesis import ASK_FOR_ANSWER, turn_start
from surefoot.core.errors import ModelError
from surefoot.core.messages import Message
from surefoot.core.model import Response
from surefoot.evidence.ledger import OBJECTION, Finding

# Interventions after which the model has to be asked again.
BROKEN_CALL_KINDS = ("malformed_call", "cut_off_call", "call_in_reasoning")
MAX_REDOS = 2
_MOST_CORRECTIONS = 2

RUNAWAY = "Your reply kept repeating itself, so it was stopped. Reply again, and repeat only what you must."
_MAY_STAND = "If that was your whole reply, or you are waiting for the user, reply with the one word DONE."
_ANNOUNCED = f"You said what you would do, but did not do it. If you meant to call a tool, do. {_MAY_STAND}"
_SHOWN = "Your reply shows a call to {name}, which did not run. If you meant to make it, send only the call. "
_BROKEN = "Your last call did not run: {details}. Send it again as a complete, valid tool call."
_EMPTY = "Your reply was empty. Call a tool if you need one, or give your final answer."
_NO_CALL = "A tool call is required. Call the tool now."

LONGEST_CONFIRMATION = 120
_CONFIRMATION = (
    r"\s*$|.*(?-i:\bDONE\b)|\W*(?:yes\W+)?(?:I(?:'m|’m| am) |all |that(?:'s|’s| is| was) )?"
    r"(?:done|finished|all|it|fertig|terminé|listo|hecho|pronto|完成|完了)\W*$"
    r"|.*\b(?:nothing (?:more |else )?to (?:add|do)|no (?:further |more )?(?:tool|action)s? (?:calls? "
    r")?(?:is |are )?needed)"
    r"|.*\b(?:previous|last|earlier) (?:reply|answer|message|response)\b.*\b(?:final|complete|stands)"
)

_UNSUPPORTED = (
    f"{OBJECTION}: {{problems}}. Put that right with a tool, or say truthfully what you do not know or did "
    f"not do."
)
TAKEOVER = (
    "You take over this task from another model. The calls above have run: do not repeat one that worked."
)

Fault = Literal[
    "broken_call",
    "runaway",
    "empty",
    "no_call",
    "shown_call",
    "announcement",
    "unsupported",
    "stuck",
    "out_of_steps",
]


@dataclass(frozen=True, slots=True)
class Accept:
    """With `earlier`, asking again brought nothing better, and that text is the answer."""

    earlier: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class AskAgain:
    """`tools` says whether the next reply must have a call, where the server can see to that, or must not.

    `answer` is set when the sign was doubtful. It is the result if the next model call fails.
    """

    fault: Fault
    detail: str
    feedback: str
    tools: Literal["unchanged", "required", "off"] = "unchanged"
    answer: str = ""


@dataclass(frozen=True, slots=True)
class GiveUp:
    fault: Fault
    detail: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Facts:
    """What is known apart from the reply. `asked` is what was asked again since calls last ran.

    `check` holds a text against the conversation, and `corrections` counts how often one failed in this turn.
    """

    prompt: str
    check: Callable[[str], Sequence[Finding]]
    corrections: int = 0
    asked: Sequence[AskAgain] = ()
    may_call: bool = True
    must_call: bool = False
    has_results: bool = False
    steps_left: float = math.inf


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """How often to ask again. Without a classifier, nothing is asked about on the strength of wording."""

    classifier: IntentClassifier | None
    max_nudges: int
    max_retries: int
    synthesis_tries: int = 0


def decide(reply: Response, facts: Facts, rules: Rules) -> Accept | AskAgain | GiveUp:
    verdict = _objection(reply, facts, rules)
    earlier = next((ask.answer for ask in facts.asked if ask.answer), "")
    if earlier and not reply.calls:
        # A model that now tries a call may try again. Anything else that is worse leaves the earlier text.
        may_go_on = isinstance(verdict, AskAgain) and verdict.fault in ("broken_call", "unsupported")
        is_worse = verdict is not None or reply.finish_reason in ("length", "filtered")
        if is_worse and not may_go_on and not any(f.problem and f.is_certain for f in facts.check(earlier)):
            return Accept(earlier)
    return verdict or Accept()


def _objection(reply: Response, facts: Facts, rules: Rules) -> AskAgain | GiveUp | None:
    if reply.finish_reason == "filtered":
        return None
    if broken := [note.detail.rstrip(".") for note in reply.interventions if note.kind in BROKEN_CALL_KINDS]:
        details = "; ".join(broken[:3])
        ask = AskAgain(
            fault="broken_call", detail=details, feedback=_BROKEN.format(details=details), tools="required"
        )
        return _within(rules.max_retries, ask, facts)
    if invented := [note.detail for note in reply.interventions if note.kind == "unfounded_argument"]:
        ask = AskAgain(fault="broken_call", detail=invented[0].rstrip("."), feedback=" ".join(invented[:3]))
        return _within(rules.max_retries, ask, facts)
    if reply.calls:
        return None
    if any(note.kind == "runaway_reply" for note in reply.interventions):
        ask = AskAgain(fault="runaway", detail="the reply repeated itself without end", feedback=RUNAWAY)
        return _within(min(1, rules.max_retries), ask, facts)
    if facts.must_call:
        ask = AskAgain(fault="no_call", detail="the reply made no call", feedback=_NO_CALL)
        return _within(rules.max_retries, ask, facts)
    if not reply.text.strip():
        return _nudge(AskAgain(fault="empty", detail="the reply was empty", feedback=_EMPTY), facts, rules)
    if reply.finish_reason == "length":
        return None
    return _unsupported(reply.text, facts, rules) or _by_wording(reply, facts, rules)


def _unsupported(text: str, facts: Facts, rules: Rules) -> AskAgain | GiveUp | None:
    """The model gets one chance to put an answer right, and a second if it has made calls in between."""
    faults = [finding for finding in facts.check(text) if finding.problem]
    if not faults:
        return None
    problems = "; ".join(finding.problem for finding in faults[:5])
    feedback, may_ask = _UNSUPPORTED.format(problems=problems), rules.max_retries > 0 and facts.steps_left > 0
    if not any(finding.is_certain for finding in faults):
        ask = AskAgain(fault="unsupported", detail=problems, feedback=f"{feedback} {_MAY_STAND}", answer=text)
        return ask if may_ask and not (facts.corrections or facts.asked) else None
    has_asked = any(ask.fault == "unsupported" and not ask.answer for ask in facts.asked)
    if has_asked or facts.corrections >= _MOST_CORRECTIONS or not may_ask:
        return GiveUp("unsupported", problems)
    if facts.may_call and facts.steps_left > 1 and any(f.needs_call and f.is_certain for f in faults):
        return AskAgain(fault="unsupported", detail=problems, feedback=feedback, tools="required")
    return AskAgain(fault="unsupported", detail=problems, feedback=feedback)


def _by_wording(reply: Response, facts: Facts, rules: Rules) -> AskAgain | GiveUp | None:
    if rules.classifier is None or not facts.may_call:
        return None
    may_doubt = rules.max_nudges > 0 and facts.steps_left > 0 and not facts.asked
    if shown := next((note.detail for note in reply.interventions if note.kind == "call_shown"), None):
        feedback = _SHOWN.format(name=shown) + _MAY_STAND
        detail = f"the reply showed a call to {shown}"
        ask = AskAgain(fault="shown_call", detail=detail, feedback=feedback, answer=reply.text)
        return ask if may_doubt else None
    kind = announcement(rules.classifier, reply.text, facts.prompt)
    detail = "the reply only announced work"
    if kind == "bare":
        return _nudge(AskAgain(fault="announcement", detail=detail, feedback=_ANNOUNCED), facts, rules)
    if kind == "doubtful" and may_doubt:
        return AskAgain(fault="announcement", detail=detail, feedback=_ANNOUNCED, answer=reply.text)
    return None


def _within(limit: int, ask: AskAgain, facts: Facts) -> AskAgain | GiveUp:
    if len(facts.asked) < limit and facts.steps_left > 0:
        return ask
    return GiveUp(ask.fault, ask.detail)


def _nudge(ask: AskAgain, facts: Facts, rules: Rules) -> AskAgain | GiveUp:
    """Nudge, and then ask for the answer with tools off. An announcement with no results has none to give."""
    is_time_to_answer = facts.has_results and facts.steps_left == 1
    if not (is_time_to_answer or any(earlier.tools == "off" for earlier in facts.asked)):
        verdict = _within(rules.max_nudges, ask, facts)
        if verdict is ask or (ask.fault == "announcement" and not facts.has_results):
            return verdict
    return synthesize(ask.fault, ask.detail, facts, rules)


def synthesize(fault: Fault, detail: str, facts: Facts, rules: Rules) -> AskAgain | GiveUp:
    tries = sum(earlier.tools == "off" for earlier in facts.asked)
    if tries < rules.synthesis_tries and facts.steps_left > 0:
        return AskAgain(fault=fault, detail=detail, feedback=ASK_FOR_ANSWER, tools="off")
    return GiveUp(fault, detail)


def may_reject(opening: str, check: Callable[[str], Sequence[Finding]], rules: Rules) -> bool:
    """Whether the opening of a reply reads like one that will not do."""
    is_announcement = rules.classifier is not None and rules.classifier.classify(opening).is_intent
    return is_announcement or any(finding.problem for finding in check(opening))


def may_redo(error: ModelError, redos: int) -> bool:
    """Whether to make a call again whose stream broke off."""
    return error.interrupted and redos < MAX_REDOS


def questioned_text(messages: Sequence[Message]) -> str | None:
    """The text that the model has just been asked about, if any."""
    has_asked = False
    for message in reversed(messages):
        if message.origin != "harness":
            return message.text if has_asked and message.role == "assistant" and not message.calls else None
        has_asked = has_asked or _MAY_STAND in message.text or OBJECTION in message.text
    return None


def meant_text(text: str, messages: Sequence[Message]) -> str:
    """A mere "done" after a nudge means the text before it. After further calls it means nothing."""
    if len(text) > LONGEST_CONFIRMATION or not re.match(_CONFIRMATION, text, re.IGNORECASE):
        return text
    was_nudged = text.strip() == "DONE" and any(
        _MAY_STAND in m.text for m in messages[turn_start(messages) :]
    )
    return questioned_text(messages) or ("" if was_nudged else text)


def as_partial(text: str, reason: str) -> str:
    return f"{text}\n\n(This answer is partial: {reason}.)".strip()
