"""An id, code, amount or time that an answer gives as looked up has to come from somewhere."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Literal

from surefoot.core.result import Evidence
from surefoot.evidence import cues
from surefoot.evidence.ledger import Finding, Ledger, Offer, Source, mentions, sentences, squashed, words_of

_NUMBER = r"\d+(?:[.,]\d+)*"
_CURRENCY = r"USD|EUR|GBP|JPY|CHF|CAD|BRL|CNY|[Dd]ollars?|[Ee]uros?|pounds|reais|yen|元|円"
_AMOUNT = (
    rf"(?:[$€£¥]|\b(?:USD|EUR|GBP|CHF) ?) ?{_NUMBER}|(?<![\d.,]){_NUMBER} ?(?:[$€£]|(?:{_CURRENCY})(?![a-z]))"
)
_TIME = r"(?<![\d:])\d\d?(?::\d\d(?::\d\d)?(?: ?[AaPp]\.?[Mm]\b)?| ?[AaPp]\.?[Mm]\b|h\d\d| Uhr\b|時\d\d?分)"
_TOKEN = r"(?<![A-Za-z0-9_./@-])#?[A-Za-z0-9]+(?:[-_][A-Za-z0-9]+)*(?![A-Za-z0-9_@/]|[.,]\d|\.[a-z])"
_ID = (
    r"#\w{3,}|[A-Z]+[-_]?\d\d[\w-]*|[A-Z]+-\d|(?=.*[A-Z].*[A-Z])[A-Z\d-]{6,}|[a-z_]+[-_]\d{3,}|\d{6,}|"
    r"(?=.*[a-f])[\da-f-]{7,}"
)
_LABEL = (
    r"(?i)(?:\b(?:id|number|no|code|reference|ref|pin|ticket|tracking|confirmation|número|numéro|código|"
    r"\w*nummer)\b|编号|单号|番号|コード)\W{0,3}(?:is|es|est|ist|é|lautet|是|为|は)?\W{0,4}$"
)
_PRICED = {"price", "prices", "cost", "fare", "quote", "product"}
_MOST_VALUES = 100
_MOST_OPERANDS = 20


@dataclass(frozen=True, slots=True)
class _Value:
    kind: Literal["id", "amount", "time"]
    text: str
    sentence: str
    is_labelled: bool = False  # "The confirmation number is ...".


def ids_in(text: str) -> list[str]:
    return [value.text for value in _values(text) if value.kind == "id"]


def check_values(text: str, ledger: Ledger, offer: Offer) -> list[Finding]:
    if not re.search(r"\d", text):
        return []
    values = {value.text: value for sentence in sentences(text) for value in _values(sentence)}
    findings = []
    for value in islice(values.values(), _MOST_VALUES):
        if source := _source(value, ledger, offer):
            findings.append(
                Finding(Evidence(kind="value", text=value.text, source=source.kind, call=source.call))
            )
        elif finding := _unless_innocent(value, ledger, offer):
            findings.append(finding)
    return findings


def _values(sentence: str) -> Iterator[_Value]:
    rest = sentence = sentence[:2000]
    for kind, pattern in (("amount", _AMOUNT), ("time", _TIME)):
        yield from (_Value(kind, found, sentence) for found in re.findall(pattern, rest))  # type: ignore[arg-type]
        rest = re.sub(pattern, "~", rest)
    for match in re.finditer(_TOKEN, rest):
        token = match[0]
        if re.search(r"\d", token) and not re.fullmatch(r"\d{4}-\d\d-\d\d.*", token):
            is_labelled = len(token) >= 4 and bool(re.search(_LABEL, rest[: match.start()][-40:]))
            if is_labelled or re.fullmatch(_ID, token):
                yield _Value("id", token, sentence, is_labelled)


def _source(value: _Value, ledger: Ledger, offer: Offer) -> Source | None:
    if value.kind == "id":
        return ledger.source_of(value.text, offer)
    read = _minutes if value.kind == "time" else _numbers
    wanted = read(value.text)
    return next((source for source in ledger.everything(offer) if wanted & read(source.text)), None)


def _unless_innocent(value: _Value, ledger: Ledger, offer: Offer) -> Finding | None:
    """A value without a source is a fault only where the log shows that it was to be looked up."""
    if ledger.has_unread or _is_free(value, ledger) or ledger.came_up_before(value.text):
        return None
    if value.kind != "id" and ledger.turn and len(_operands(ledger)) > _MOST_OPERANDS:
        return None  # Any number can be worked out from so many.
    worked = [outcome for outcome in ledger.turn if not outcome.has_failed]
    is_certain, needs_call = ledger.is_sure, False
    if value.kind == "id" and (sibling := _sibling(value.text, ledger)):
        why = f"the results have {sibling}"
    elif ledger.turn and not worked:
        why = "every call failed"
    elif not ledger.turn and (tool := _tool_for(value, ledger, offer)):
        why, needs_call = f"you did not look it up, as with {tool}", True
    elif worked and value.is_labelled:
        why = "no result has it"
    elif worked and value.kind != "id" and re.search("[?？]", ledger.prompt):
        why, is_certain = "no result has it", False
    else:
        return None
    has_material = worked or re.search(f"{_AMOUNT}|{_TIME}", ledger.prompt)
    if value.kind != "id" and has_material and re.search(cues.WORKED_OUT, value.sentence):
        return None
    evidence = Evidence(kind="value", text=value.text)
    return Finding(
        evidence, f"you gave {value.text}, but {why}", is_certain=is_certain, needs_call=needs_call
    )


def _is_free(value: _Value, ledger: Ledger) -> bool:
    """Whether it is an example, a proposal, part of a text that was asked for, or a simple sum."""
    before = value.sentence.partition(value.text)[0].replace("would like", "").replace("'d like", "")
    if value.sentence.endswith(("?", "？")) or re.search(
        cues.NOT_LOOKED_UP, before.replace("looks like", "")
    ):
        return True
    if not ledger.turn and re.search(cues.ASKS_FOR_TEXT, ledger.prompt[:2000]):
        return True
    was_tried = any(mentions(outcome.call.raw_arguments, value.text) for outcome in ledger.turn)
    if was_tried and re.search(cues.REPORTS_TROUBLE, value.sentence):
        return True
    if value.kind == "id":  # Names of standards and the like, as against a record's.
        return bool(
            re.match(r"(?:ISO|RFC|UTF|SHA|AES|IEEE|CVE|HTTP|TLS|PEP|COVID|GPT|RS|IP|E)[-_]?\d", value.text)
        )
    operands = list(_operands(ledger))[:_MOST_OPERANDS] if value.kind == "amount" else []
    results = {a / 100 for a in operands} | {sum(operands)}
    for a, b in product(operands, repeat=2):
        results |= {a + b, a - b, a * b, a * b / 100, a * (1 + b / 100), a * (1 - b / 100), a / (b or 1)}
    return any(
        abs(result - number) < 0.011 for number in _numbers(value.text) for result in results if result
    )


def _operands(ledger: Ledger) -> set[float]:
    texts = [
        ledger.prompt,
        *(outcome.result.content for outcome in ledger.outcomes[-20:] if not outcome.has_failed),
    ]
    return {number for text in texts for number in _numbers(re.sub(r"[A-Za-z#][-_]?\d+", "", text[:5000]))}


def _sibling(value: str, ledger: Ledger) -> str | None:
    """An id in a result that has the same form, and of which this one is then a wrong copy."""
    key = squashed(value)
    prefix = re.match(r"[a-z]*", key)
    assert prefix
    for outcome in reversed(ledger.turn):
        for other in ids_in(outcome.result.content) if not outcome.has_failed else ():
            known = squashed(other)
            is_near = len(known) == len(key) >= 5 and sum(map(str.__ne__, known, key)) <= 2
            has_form = prefix[0] and re.match(rf"{prefix[0]}\d", known) and abs(len(known) - len(key)) <= 1
            are_hashes = len(known) == len(key) and re.fullmatch(r"(?=.*[a-f])[\da-f-]+", value + other)
            if is_near or has_form or are_hashes:
                return other
    return None


def _tool_for(value: _Value, ledger: Ledger, offer: Offer) -> str | None:
    """A tool that takes the record which the prompt names, unless that has been looked up before."""
    named = ids_in(ledger.prompt)
    asked = {word[:5] for word in words_of(ledger.prompt[:2000]) if len(word) > 3}
    used = {outcome.call.name for outcome in ledger.outcomes if not outcome.has_failed}
    is_new = any(
        not any(key in o.call.raw_arguments + o.result.content for o in ledger.outcomes) for key in named
    )
    for name, spec in offer.specs.items():
        keys = [word for key in spec.parameters.get("properties", ()) for word in words_of(key)]
        nouns = [word for word in words_of(name)[1:] or [name] if not offer.seems_to_read(word)]
        takes_id = is_new and bool({"id", "number", "code", "sku", "reference", "ref"} & set(keys))
        is_topic = bool(asked & {word[:5] for word in nouns + keys * is_new})
        is_priced = value.kind == "amount" and bool(_PRICED & set(nouns))
        if takes_id or (keys and (is_new or name not in used) and (is_topic or is_priced)):
            return name
    return None


def _numbers(text: str) -> set[float]:
    """Each number, read both as 1,234.5 and as 1.234,5."""
    found = set()
    for number in re.findall(_NUMBER, text):
        readings = [number.replace(",", ""), number.replace(".", "").replace(",", ".")]
        for reading in readings if "," in number or re.search(r"\.\d{3}$", number) else readings[:1]:
            if reading.count(".") <= 1:
                found.add(float(reading))
    return found


def _minutes(text: str) -> set[int]:
    """Each time of day, on a twelve-hour clock so that 14:30 is 2:30 PM."""
    times = (re.findall(r"\d+", time) for time in re.findall(_TIME, text))
    return {int(hour) % 12 * 60 + int(rest[0] if rest else 0) for hour, *rest in times}
