"""An answer that says something was done needs a call that worked, and that could have done it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from surefoot.core.result import Evidence
from surefoot.evidence import cues
from surefoot.evidence.cues import Action
from surefoot.evidence.ledger import Finding, Ledger, Offer, Outcome, mentions, sentences, words_of
from surefoot.evidence.values import ids_in

_QUOTED = r'"[^"{}]*"(?!\s*[:,}])|“[^“”]*”|„[^„“]*“|«[^«»]*»|「[^「」]*」'
_FILE = r"\b[\w/-]+\.[a-z]{1,4}\b"
_LONGEST_SENTENCE = 600
# A cheap first look, as most answers claim nothing and the patterns take a while to compile.
_MAY_CLAIM = (
    r"(?i)\b(?:I|we|been|was|were|now|all|tests?|ich|wurden?|he|hemos|han?|fue|foi|ai|ya)\b|ed\b|^sent|"
    r"ei\b|[^ -~\n]"
)


@dataclass(frozen=True, slots=True)
class _Claim:
    action: Action
    sentence: str
    is_own: bool  # "I sent it", as against "it was sent", which may only report what a record says.
    has_text: bool  # Text follows, which may be the very thing that was written or changed.


def check_claims(text: str, ledger: Ledger, offer: Offer) -> list[Finding]:
    findings = (_check(claim, ledger, offer) for claim in _claims(text))
    return list({finding.evidence.text: finding for finding in _worst_last(findings)}.values())


def _worst_last(findings: Iterator[Finding | None]) -> list[Finding]:
    return sorted(filter(None, findings), key=lambda found: (bool(found.problem), found.is_certain))


def _claims(text: str) -> Iterator[_Claim]:
    is_introduced = False
    for sentence in dict.fromkeys(sentences(text)):
        if sentence.endswith(("?", "？", " or")) or not re.search(_MAY_CLAIM, sentence):
            continue
        said = re.sub(_QUOTED, "_", sentence[:_LONGEST_SENTENCE])
        has_text = bool(re.search(cues.POINTS_AT_TEXT, said) or re.search(r"[:：](?!\d)|```", text))
        for action in cues.ACTIONS:
            by_me, it_was = cues.claim_patterns(action)
            match = own = by_me.search(said)
            match = match or (
                re.search(cues.TESTS_PASS, said) if action.name == "run" else it_was.search(said)
            )
            if match and not is_introduced and not _is_taken_back(said, match):
                yield _Claim(action, sentence[:200], bool(own), has_text)
        # What follows "Here is a draft:" is the draft.
        is_introduced |= said.endswith((":", "：")) and bool(re.search(cues.ASKS_FOR_TEXT, said))


def _is_taken_back(sentence: str, match: re.Match[str]) -> bool:
    clause = re.split(r"(?i)\b(?:but|so|however)\b|[;—–]|^no problem\W", sentence[: match.end()])[-1]
    after = sentence[match.end() :]
    return bool(
        re.search(cues.NOT_CLAIMED, clause.replace("I wrote", "")) or re.match(r" (?:no|nothing)\b", after)
    )


def _check(claim: _Claim, ledger: Ledger, offer: Offer) -> Finding | None:
    """`None` if on a closer look it is no claim of action."""
    action = claim.action
    worked = [outcome for outcome in ledger.outcomes if not outcome.has_failed]
    fitting = [name for name in offer.specs if _fits(name, action, offer)]
    failed = [o for o in ledger.turn if o.has_failed and (o.call.name in fitting or not fitting)]
    if action.name == "fetch":
        if worked or not claim.is_own or re.search(cues.NOT_CLAIMED, claim.sentence):
            return None
    elif backing := _backing(claim, worked, fitting, ledger, offer):
        return Finding(Evidence(kind="claim", text=claim.sentence, source="result", call=backing.call))
    elif not _is_about_tools(claim, fitting, bool(failed and fitting), ledger, offer):
        return None
    why = f"the call to {failed[-1].call.name} failed" if failed else "no call did that"
    # A tool that does not say that it only reads may have done it after all.
    is_certain = bool(fitting) or all(outcome.call.name in offer.read_only for outcome in worked)
    return Finding(
        Evidence(kind="claim", text=claim.sentence),
        f'you said "{claim.sentence}", but {why}',
        is_certain=is_certain and ledger.is_sure,
        needs_call=bool(fitting) and not failed,
    )


def _backing(
    claim: _Claim, worked: Sequence[Outcome], fitting: Sequence[str], ledger: Ledger, offer: Offer
) -> Outcome | None:
    """The latest call that could have done it, or whose result says that it was done."""
    ids, recent = ids_in(claim.sentence), set(map(id, ledger.turn))
    failures = [o for o in ledger.turn if o.has_failed and o.call.name in fitting]
    has_failed_on_it = any(mentions(o.call.raw_arguments, key) for o in failures for key in ids)
    for outcome in reversed(worked):
        name, is_recent = outcome.call.name, id(outcome) in recent
        record = f"{outcome.call.raw_arguments} {outcome.result.content}"
        if name in fitting:
            could = True
        elif offer.seems_to_read(name):
            could = not claim.is_own and bool(cues.done_pattern(claim.action).search(outcome.result.content))
        else:
            is_broad = _has_stem(name, cues.GENERAL, whole=True) or _has_stem(
                name, "updat modif edit chang set"
            )
            is_named = words_of(name)[:1] and words_of(name)[0] in words_of(
                claim.sentence
            )  # "I made the return."
            could = (
                not fitting
                or is_broad
                or bool(is_named)
                or bool(cues.topic_pattern(claim.action).search(record))
            )
        if not could:
            continue
        # What was done for one order says nothing about another.
        if ids and (has_failed_on_it or not is_recent):
            if any(mentions(record, key) for key in ids):
                return outcome
        elif is_recent or not failures:
            return outcome
    return None


def _is_about_tools(
    claim: _Claim, fitting: Sequence[str], has_failed: bool, ledger: Ledger, offer: Offer
) -> bool:
    """Whether the sentence reports the agent's work, and is no draft, general knowledge or hearsay."""
    action, topic = claim.action, cues.topic_pattern(claim.action)
    if has_failed:
        return True
    if re.search(cues.ASKS_FOR_TEXT, ledger.prompt[:2000]):
        orders = re.findall(r"(?i)\b(?:and|then) (\w+)", re.split(r"[:\"]", ledger.prompt[:2000])[0])
        if action.is_textual or not any(map(topic.match, orders)):
            return False
    can_act = bool(fitting) or any(_has_stem(name, cues.GENERAL, whole=True) for name in offer.specs)
    if action.is_textual and claim.has_text:
        return can_act and bool(re.search(_FILE, claim.sentence) or ids_in(claim.sentence))
    if claim.is_own:
        return can_act or action.name != "run"
    was_told = any(cues.done_pattern(action).search(s.text) for s in ledger.sources if s.kind == "user")
    # "It was paid by card" after a lookup, or with a year, tells of the past.
    has_looked = any(not outcome.has_failed for outcome in ledger.outcomes)
    is_past = re.search(r"\b(?:was|were)\b(?! successfully)", claim.sentence)
    is_history = is_past and (has_looked or re.search(r"\b(?:1\d|20)\d\d\b(?!-)|\bby\b", claim.sentence))
    return can_act and not (was_told or is_history) and any(map(topic.search, ledger.talk[-3:]))


def _fits(name: str, action: Action, offer: Offer) -> bool:
    """Whether a tool's name says that it does this. Running tests counts even if it changes nothing."""
    if action.name != "run" and offer.seems_to_read(name):
        return False
    verb, *nouns = words_of(name.rpartition("__")[2]) or [""]
    is_known = any(_has_stem(verb, other.stems) for other in cues.ACTIONS)
    if verb in ("order", "book", "email", "payment", "message", "event", "test", "credit"):  # Also nouns.
        return _has_stem(name, action.stems) and not {"status", "info", "details", "history"} & set(nouns)
    return _has_stem(verb if is_known and verb not in ("set", "create", "issue") else name, action.stems)


def _has_stem(name: str, stems: str, *, whole: bool = False) -> bool:
    listed = tuple(stems.split())
    return any(word in listed if whole else word.startswith(listed) for word in words_of(name))
