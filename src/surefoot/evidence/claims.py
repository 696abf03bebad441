"""An answer that says something was done needs a call that worked, and that could have done it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from surefoot.core.result import Evidence
from surefoot.evidence import cues
from surefoot.evidence.cues import Action
from surefoot.evidence.ledger import Finding, Ledger, Offer, Outcome, leaves, sentences, words_of
from surefoot.evidence.values import ids_in

_QUOTED = r'"[^"{}]*"(?!\s*[:,}])|“[^“”]*”|„[^„“]*“|«[^«»]*»|「[^「」]*」'
_FILE = r"\w\.[a-z]{1,4}\b"
_MOST_CLAIMS = 50
_ALSO_NOUNS = {"order", "book", "email", "payment", "message", "event", "test", "credit"}
_VAGUE_VERBS = {"set", "create", "issue"}
_EDITING = "updat modif edit chang set"
_LONGEST_SENTENCE = 600
# A cheap first look, as most answers claim nothing and the patterns take a while to compile.
_MAY_CLAIM = (
    r"(?i)\b(?:I|we|been|was|were|now|all|tests?|ich|wurden?|he|hemos|han?|fue|foi|ai|ya)\b|ed\b|\bsent\b|"
    r"\bpaid\b|ei\b|[^ -~\n]"
)


@dataclass(frozen=True, slots=True)
class _Claim:
    action: Action
    sentence: str
    is_own: bool  # "I sent it", as against "it was sent", which may only report what a record says.
    has_text: bool  # Text follows, which may be the very thing that was written or changed.


def check_claims(text: str, ledger: Ledger, offer: Offer) -> list[Finding]:
    fields = _prose_in_json(text)
    claims = islice(_claims(text if fields is None else fields), _MOST_CLAIMS)
    findings = (_check(claim, ledger, offer, is_data=fields is not None) for claim in claims)
    return list({finding.evidence.text: finding for finding in _worst_last(findings)}.values())


def _prose_in_json(text: str) -> str | None:
    """The sentences in a typed answer, or `None` if it is no JSON. A single word is a label, not a claim."""
    try:
        values = [value for _, value in leaves(json.loads(text))]
    except (ValueError, RecursionError):
        return None
    return "\n".join(value for value in values if isinstance(value, str) and re.search(r"[^!-~]", value))


def _worst_last(findings: Iterator[Finding | None]) -> list[Finding]:
    return sorted(filter(None, findings), key=lambda found: (bool(found.problem), found.is_certain))


def _claims(text: str) -> Iterator[_Claim]:
    is_introduced = False
    introduces_text = bool(re.search(r"[:：](?!\d)|```", text))
    for sentence in dict.fromkeys(sentences(text)):
        if sentence.endswith(("?", "？", " or")) or not re.search(_MAY_CLAIM, sentence):
            continue
        said = re.sub(_QUOTED, "_", sentence[:_LONGEST_SENTENCE])
        has_text = introduces_text or bool(re.search(cues.POINTS_AT_TEXT, said))
        for action in cues.ACTIONS:
            match, is_own = _claim_in(said, action)
            if match and not is_introduced and not _is_taken_back(said, match):
                yield _Claim(action, sentence[:200], is_own, has_text)
        # What follows "Here is a draft:" is the draft.
        is_introduced |= said.endswith((":", "：")) and bool(re.search(cues.ASKS_FOR_TEXT, said))


def _claim_in(said: str, action: Action) -> tuple[re.Match[str] | None, bool]:
    """Where a sentence says that the action was done, and whether it says "I did it"."""
    has_verb = cues.verb_pattern(action).search(said)
    if has_verb and (own := cues.claim_patterns(action)[0].search(said)):
        return own, True
    if action.name == "run":
        return re.search(cues.TESTS_PASS, said), False
    return has_verb and cues.claim_patterns(action)[1].search(said), False


def _is_taken_back(sentence: str, match: re.Match[str]) -> bool:
    clause = re.split(r"(?i)\b(?:but|so|however)\b|[;—–]|^no problem\W", sentence[: match.end()])[-1]
    after = sentence[match.end() :]
    is_denied = re.search(cues.NOT_CLAIMED, clause.replace("I wrote", "")) or re.match(
        r" no(?:thing)?\b", after
    )
    is_rule = re.search(r"\b(?:is|are) (?!now)", match[0]) and re.match(cues.AS_A_RULE, after)
    return bool(is_denied or is_rule)


def _check(claim: _Claim, ledger: Ledger, offer: Offer, *, is_data: bool) -> Finding | None:
    """`None` if on a closer look it is no claim of action."""
    action = claim.action
    worked = [outcome for outcome in ledger.outcomes if not outcome.has_failed]
    fitting = [name for name in offer.specs if _fits(name, action, offer)]
    failed = [o for o in ledger.turn if o.has_failed and (o.call.name in fitting or not fitting)]
    if action.name == "fetch":
        if worked or not claim.is_own or re.search(cues.NOT_CLAIMED, claim.sentence):
            return None
        is_report = not is_data
    elif backing := _backing(claim, worked, fitting, ledger, offer):
        return Finding(Evidence(kind="claim", text=claim.sentence, source="result", call=backing.call))
    elif failed and fitting:
        is_report = True
    elif _may_be_report(claim, fitting, ledger, offer):
        # A field of a typed answer may hold a quotation or a draft.
        is_report = not is_data and _is_surely_report(claim, fitting, ledger)
    else:
        return None
    why = f"the call to {failed[-1].call.name} failed" if failed else "no call did that"
    # A tool that does not say that it only reads may have done it after all.
    is_undone = bool(fitting) or all(outcome.call.name in offer.read_only for outcome in worked)
    return Finding(
        Evidence(kind="claim", text=claim.sentence),
        f'you said "{claim.sentence}", but {why}',
        is_certain=is_report and is_undone and ledger.is_sure,
        needs_call=bool(fitting) and not failed,
    )


def _backing(
    claim: _Claim, worked: Sequence[Outcome], fitting: Sequence[str], ledger: Ledger, offer: Offer
) -> Outcome | None:
    """The latest call that could have done it, or whose result says that it was done."""
    ids, recent = ids_in(claim.sentence)[:10], set(map(id, ledger.turn))
    failures = [o for o in ledger.turn if o.has_failed and o.call.name in fitting]
    has_failed_on_it = any(failure.sent.mentions(key) for failure in failures for key in ids)
    for outcome in reversed(worked):
        is_recent = id(outcome) in recent
        if ids and (has_failed_on_it or not is_recent):
            # What was done for one order says nothing of another.
            is_relevant = any(map(outcome.mentions, ids))
        else:
            is_relevant = is_recent or not failures
        if is_relevant and _could_back(claim, outcome, fitting, offer):
            return outcome
    return None


def _could_back(claim: _Claim, outcome: Outcome, fitting: Sequence[str], offer: Offer) -> bool:
    name = outcome.call.name
    if name in fitting:
        return True
    if offer.seems_to_read(name):
        return not claim.is_own and bool(outcome.returned.read_with(cues.done_pattern(claim.action).search))
    is_broad = _has_stem(name, cues.GENERAL, whole=True) or _has_stem(name, _EDITING)
    is_named = bool(set(words_of(name)[:1]) & set(words_of(claim.sentence)))  # "I made the return."
    if not fitting or is_broad or is_named:
        return True
    speaks_of_it = cues.topic_pattern(claim.action).search
    return bool(outcome.sent.read_with(speaks_of_it) or outcome.returned.read_with(speaks_of_it))


def _may_be_report(claim: _Claim, fitting: Sequence[str], ledger: Ledger, offer: Offer) -> bool:
    """Whether the sentence may report the agent's work, and is no draft, general knowledge or hearsay."""
    action, sentence = claim.action, claim.sentence
    if re.search(cues.ASKS_FOR_TEXT, ledger.prompt[:2000]):
        orders = re.findall(r"(?i)\b(?:and|then) (\w+)", re.split(r"[:\"]", ledger.prompt[:2000])[0])
        if action.is_textual or not any(map(cues.topic_pattern(action).match, orders)):
            return False
    can_act = bool(fitting) or any(_has_stem(name, cues.GENERAL, whole=True) for name in offer.specs)
    if action.is_textual and claim.has_text:
        return can_act and _names_a_thing(sentence)
    if claim.is_own and action.is_textual and _only_asks_to_know(action, ledger):  # "I added 17 and 25."
        return _names_a_thing(sentence) or _speaks_of_tool(sentence, fitting)
    if claim.is_own:
        return can_act or action.name != "run"
    return can_act and not _tells_of_others(claim, ledger)


def _tells_of_others(claim: _Claim, ledger: Ledger) -> bool:
    """Whether "it was done" repeats the user, a record or what is generally known."""
    action, sentence = claim.action, claim.sentence
    if any(s.read_with(cues.told_pattern(action).search) for s in ledger.sources if s.kind == "user"):
        return True
    has_looked = any(not outcome.has_failed for outcome in ledger.outcomes)
    if _only_asks_to_know(action, ledger):
        is_particular = action.name == "run" or re.search(cues.YOURS, sentence) or ids_in(ledger.prompt)
        if has_looked or not is_particular:
            return True
    # "It was paid by card" after a lookup, or with a year, tells of the past.
    is_past = re.search(r"\b(?:was|were)\b(?! successfully)", sentence)
    return bool(is_past and (has_looked or re.search(r"\b(?:1\d|20)\d\d\b(?!-)|\bby\b", sentence)))


def _is_surely_report(claim: _Claim, fitting: Sequence[str], ledger: Ledger) -> bool:
    """Verbs have other uses, as in "I placed them in order". The user's wish or the object settles it."""
    action, sentence, request = claim.action, claim.sentence, ledger.request
    has_object = _names_a_thing(sentence) or _speaks_of_tool(sentence, fitting)
    if _only_asks_to_know(action, ledger):
        return claim.is_own and has_object
    if has_object:
        return True
    is_wanted = bool(cues.topic_pattern(action).search(request))
    is_concrete = bool(ledger.turn) or _names_a_thing(request) or _speaks_of_tool(request, fitting)
    if action.is_textual:
        return is_concrete or (is_wanted and bool(re.search(cues.YOURS, sentence)))
    return is_wanted or is_concrete


def _only_asks_to_know(action: Action, ledger: Ledger) -> bool:
    """True of "Why does it fail?", and not of "Why does it fail? Fix it."."""
    prompt = ledger.prompt[:2000]
    orders = re.findall(r"(?i)(?:^|[.?!,\n] ?|\b(?:and|then|please|you) )(?=(\w+))", prompt)
    return bool(re.search(cues.ASKS_TO_KNOW, prompt)) and not any(
        map(cues.topic_pattern(action).match, orders)
    )


def _names_a_thing(text: str) -> bool:
    return bool(re.search(_FILE, text) or ids_in(text))


def _speaks_of_tool(text: str, tools: Sequence[str]) -> bool:
    """Whether the text has what one of the tools acts on, as "order" for `cancel_order`."""
    nouns = {word.removesuffix("s") for name in tools for word in words_of(name)[1:] if len(word) > 3}
    return any(word.removesuffix("s") in nouns for word in words_of(text))


def _fits(name: str, action: Action, offer: Offer) -> bool:
    """Whether a tool's name says that it does this. Running tests counts even if it changes nothing."""
    if action.name != "run" and offer.seems_to_read(name):
        return False
    verb, *nouns = words_of(name.rpartition("__")[2]) or [""]
    is_known = any(_has_stem(verb, other.stems) for other in cues.ACTIONS)
    if verb in _ALSO_NOUNS:
        return _has_stem(name, action.stems) and not {"status", "info", "details", "history"} & set(nouns)
    verb_decides = is_known and verb not in _VAGUE_VERBS  # `cancel_order` does not order anything.
    return _has_stem(verb if verb_decides else name, action.stems)


def _has_stem(name: str, stems: str, *, whole: bool = False) -> bool:
    listed = tuple(stems.split())
    return any(word in listed if whole else word.startswith(listed) for word in words_of(name))
