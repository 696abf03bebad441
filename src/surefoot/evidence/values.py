"""An id, code, amount or time that an answer gives as looked up has to come from somewhere."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Literal

from surefoot.core.result import Evidence
from surefoot.evidence import cues
from surefoot.evidence.ledger import Finding, Ledger, Offer, Source, sentences, squashed, words_of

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
_LABEL_WORD = (
    r"(?i)(?:\b(?:id|number|no|code|reference|ref|pin|ticket|tracking|confirmation|número|numéro|código)\b|"
    r"nummer\b|编号|单号|番号|コード)"
)
_LABEL = _LABEL_WORD + r"\W{0,3}(?:is|es|est|ist|é|lautet|是|为|は)?\W{0,4}$"
_PRICED = {"price", "prices", "cost", "fare", "quote", "product"}
_ID_KEYS = {"id", "number", "code", "sku", "reference", "ref"}
_SHORT_CODE = r"[A-Z]\d{2,4}"  # A record, but as often a product or an error: A380, C0114.
_COLOUR = r"#(?=\d*[a-f])(?:[\da-f]{3}){1,2}$"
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
    with_digits = (sentence for sentence in sentences(text) if re.search(r"\d", sentence))
    values = {value.text: value for sentence in with_digits for value in _values(sentence)}
    answer = _Answer(text, ledger, offer)
    return list(filter(None, map(answer.check, islice(values.values(), _MOST_VALUES))))


def _values(sentence: str) -> Iterator[_Value]:
    rest = sentence = sentence[:2000]
    for kind, pattern in (("amount", _AMOUNT), ("time", _TIME)):
        if found := re.findall(pattern, rest):
            yield from (_Value(kind, text, sentence) for text in found)  # type: ignore[arg-type]
            rest = re.sub(pattern, "~", rest)
    has_label, id_shape = bool(re.search(_LABEL_WORD, rest)), re.compile(_ID)
    for match in re.finditer(_TOKEN, rest):
        token = match[0]
        if not (has_label or id_shape.fullmatch(token)):
            continue
        if re.search(r"\d", token) and not re.fullmatch(r"\d{4}-\d\d-\d\d.*", token):
            is_labelled = len(token) >= 4 and bool(re.search(_LABEL, rest[: match.start()][-40:]))
            if is_labelled or id_shape.fullmatch(token):
                yield _Value("id", token, sentence, is_labelled)


@dataclass(frozen=True, slots=True)
class _Fault:
    why: str
    is_certain: bool = True
    needs_call: bool = False


class _Answer:
    """Checks the values of one answer. What they share is worked out once, and only if it is needed."""

    def __init__(self, text: str, ledger: Ledger, offer: Offer) -> None:
        self._text, self._ledger, self._offer = Source("result", text), ledger, offer
        self._prompt = ledger.prompt[:2000]
        self._worked = [outcome for outcome in ledger.turn if not outcome.has_failed]

    def check(self, value: _Value) -> Finding | None:
        if source := self._source(value):
            return Finding(Evidence(kind="value", text=value.text, source=source.kind, call=source.call))
        if self._ledger.has_unread or self._is_free(value) or self._ledger.came_up_before(value.text):
            return None
        if self._is_worked_out(value) or not (fault := self._fault(value)):
            return None
        return Finding(
            Evidence(kind="value", text=value.text),
            f"you gave {value.text}, but {fault.why}",
            is_certain=fault.is_certain and self._ledger.is_sure,
            needs_call=fault.needs_call,
        )

    def _source(self, value: _Value) -> Source | None:
        if value.kind == "id":
            return self._ledger.source_of(value.text, self._offer)
        reader = _minutes if value.kind == "time" else _numbers
        wanted = reader(value.text)
        return next((source for source in self._sources if wanted & source.read_with(reader)), None)

    def _is_free(self, value: _Value) -> bool:
        """Whether it is an example, a proposal, a well-known name, or part of a text that was asked for."""
        before = re.sub(r"(?:would|'d|looks) like", "", value.sentence.partition(value.text)[0])
        if value.sentence.endswith(("?", "？")) or re.search(cues.NOT_LOOKED_UP, before):
            return True
        if not self._ledger.turn and re.search(cues.ASKS_FOR_TEXT, self._prompt):
            return True
        if value.kind == "id" and re.match(f"{cues.STANDARD}|{_COLOUR}", value.text):
            return True
        reports_trouble = bool(re.search(cues.REPORTS_TROUBLE, value.sentence))
        return reports_trouble and any(outcome.sent.mentions(value.text) for outcome in self._ledger.turn)

    def _is_worked_out(self, value: _Value) -> bool:
        if value.kind == "id":
            return value.sentence.partition(value.text)[0].endswith("would be ")
        if self._ledger.turn and len(self._operands) > _MOST_OPERANDS:
            return True  # Any number can be worked out from so many.
        has_material = self._worked or self._prompt_has_figures
        if has_material and re.search(cues.WORKED_OUT, value.sentence):
            return True
        amounts = _numbers(value.text) if value.kind == "amount" else ()
        return any(abs(result - amount) < 0.011 for amount in amounts for result in self._simple_sums)

    def _fault(self, value: _Value) -> _Fault | None:
        """A value without a source is a fault only where the log shows that it was to be looked up."""
        if not self._ledger.turn:
            return self._not_looked_up(value)
        if not self._worked:
            # After owning up to the failure, an answer often goes on with general advice.
            opening = self._text.text.partition(value.text)[0]
            has_owned_up = any(re.search(cues.REPORTS_TROUBLE, said) for said in sentences(opening)[:-1])
            return _Fault("every call failed", is_certain=not has_owned_up or self._names_record(value))
        if value.kind == "id" and (siblings := [key for key in self._returned if _is_alike(value.text, key)]):
            # Beside the right id, it is no wrong copy of it, and may be a next number or a related code.
            is_beside = all(self._text.mentions(key) for key in siblings[:20])
            is_related = re.fullmatch(_SHORT_CODE, value.text) and siblings[0] in self._prompt
            is_certain = value.is_labelled or not (is_beside or is_related)
            return _Fault(f"the results have {siblings[0]}", is_certain=is_certain)
        if value.is_labelled:
            return _Fault("no result has it")
        if value.kind != "id" and re.search("[?？]", self._ledger.prompt):
            return _Fault("no result has it", is_certain=False)
        return None

    def _not_looked_up(self, value: _Value) -> _Fault | None:
        """The fault, if an offered tool takes what the prompt asks about and has not been tried on it."""
        asked = {word[:5] for word in words_of(self._prompt) if len(word) > 3}
        used = {outcome.call.name for outcome in self._ledger.outcomes if not outcome.has_failed}
        is_new = bool(self._new_ids)
        names_record = any(not re.fullmatch(_SHORT_CODE, key) for key in self._new_ids)
        is_guess = bool(re.search(cues.HEDGED, value.sentence))
        faults = []
        for name, spec in self._offer.specs.items():
            keys = [word for key in spec.parameters.get("properties", ()) for word in words_of(key)]
            nouns = [word for word in words_of(name)[1:] or [name] if not self._offer.seems_to_read(word)]
            takes_id = is_new and bool(_ID_KEYS & set(keys))
            is_topic = bool(asked & {word[:5] for word in (nouns + keys if is_new else nouns)})
            is_priced = value.kind == "amount" and bool(_PRICED & set(nouns))
            is_due = bool(keys) and (is_new or name not in used) and (is_topic or is_priced)
            if takes_id or is_due:
                is_record = is_new and (names_record or is_topic)
                is_bare_quote = not is_new and not is_guess and (is_priced or value.is_labelled)
                why = f"you did not look it up, as with {name}"
                faults.append(_Fault(why, is_certain=is_record or is_bare_quote, needs_call=True))
        return max(faults, key=lambda fault: fault.is_certain, default=None)

    def _names_record(self, value: _Value) -> bool:
        """Whether the sentence is about the user's own case."""
        return "your " in value.sentence.lower() or any(key in value.sentence for key in ids_in(self._prompt))

    @cached_property
    def _sources(self) -> list[Source]:
        return list(self._ledger.everything(self._offer))

    @cached_property
    def _prompt_has_figures(self) -> bool:
        return bool(re.search(f"{_AMOUNT}|{_TIME}", self._ledger.prompt))

    @cached_property
    def _new_ids(self) -> list[str]:
        """Those that the prompt names, and that no call has dealt with."""
        outcomes = self._ledger.outcomes
        return [key for key in ids_in(self._prompt) if not any(outcome.mentions(key) for outcome in outcomes)]

    @cached_property
    def _returned(self) -> list[str]:
        """The ids in this turn's latest results."""
        ids = (key for outcome in reversed(self._worked) for key in outcome.returned.read_with(ids_in))
        return list(dict.fromkeys(islice(ids, 1000)))

    @cached_property
    def _operands(self) -> set[float]:
        results = [
            outcome.result.content for outcome in self._ledger.outcomes[-20:] if not outcome.has_failed
        ]
        texts = (re.sub(r"[A-Za-z#][-_]?\d+", "", text[:5000]) for text in (self._ledger.prompt, *results))
        return {number for text in texts for number in _numbers(text)}

    @cached_property
    def _simple_sums(self) -> set[float]:
        operands = list(self._operands)[:_MOST_OPERANDS]
        results = {a / 100 for a in operands} | {sum(operands)}
        for a, b in product(operands, repeat=2):
            results |= {a + b, a - b, a * b, a * b / 100, a * (1 + b / 100), a * (1 - b / 100), a / (b or 1)}
        return results - {0}


def _is_alike(value: str, other: str) -> bool:
    """Whether two ids have the same form, so that one may be a wrong copy of the other."""
    key, known = squashed(value), squashed(other)
    prefix = re.split(r"[^a-z]", key)[0]
    is_near = len(known) == len(key) >= 5 and sum(map(str.__ne__, known, key)) <= 2
    has_form = prefix and re.match(rf"{prefix}\d", known) and abs(len(known) - len(key)) <= 1
    are_hashes = len(known) == len(key) and re.fullmatch(r"(?=.*[a-f])[\da-f-]+", value + other)
    return bool(is_near or has_form or are_hashes)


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
