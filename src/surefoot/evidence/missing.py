"""Finds the required values that a call makes up although they are no ids: a day, an amount, an address.

A large model asks for those, and what it adds by itself is mostly sound. So only coaching uses this check. A
value can follow from words that do not spell it, so it counts as missing only when the user's words, once the
call's other values are taken out, leave nothing that could mean it. Only English is understood.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from surefoot.core.messages import ToolCall
from surefoot.core.model import ToolSpec
from surefoot.evidence.arguments import is_an_id, may_choose, role_of, user_gave
from surefoot.evidence.cues import FILLER, NAME
from surefoot.evidence.ledger import Ledger, Offer, leaves, words_of

_OPENING = "Before I can do that, please tell me"
_LONGEST = 2000  # Characters that are read of a prompt, and of a value.
_STEM = 4

_EXAMPLES = r"(?i)\be\.g|\b(?:such as|like|for example|one of|either|or)\b|[:('\"]"
_ENGLISH = r"(?i)\b(?:the|my|our|your|please|to|for|of|is|it|what|some|with|and|this|that|you|from|me an?)\b"
_FREE_HAND = (
    r"(?i)\b(?:any(?:thing|where| ?time| day| one\b| will do| is fine)|whatever|whichever|whenever|random\w*"
    r"|(?:an?|some) (?:example|dummy|made-up)|usual|default|suitable|(?:you|and) (?:choose|pick|decide)"
    r"|your choice|up to you|make up|invent)\b"
)
_FIGURE = (
    r"\d|\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|twenty|thirty|forty"
    r"|fifty|sixty|seventy|eighty|ninety|hundred|thousand|million|billion|first|second|third|\w+th|half|quarter"
    r"|same|last|latest|next|earliest)\b"
)
_DAY = (
    r"\b(?:\w*day|tomorrow|tonight|week\w*|month\w*|year\w*|now|current\w*|january|february|march|april|may"
    r"|june|july|august|september|october|november|december|christmas|easter)s?\b"
)
_HOUR = (
    r"\b(?:noon|mid(?:night|day)|morning|afternoon|evening|night|lunch\w*|dinner|hour|minute|now|asap)s?\b"
)
_AMOUNT = (
    r"\b(?:dozen|couple|pair|both|single|double\w*|twice|triple|all|every\w*|whole|full\w*|entire|rest"
    r"|remaining|balance|max\w*|min\w*|enough|owe\w*|total|up|down|off|hour|week|month|year|daily)s?\b"
)
# By the shape of a value: the words that could mean it.
_MEANINGS = (
    (rf"\d{{4}}-\d\d-\d\d|\d\d?/\d\d?/\d\d|^{_DAY}", f"{_FIGURE}|{_DAY}|{_HOUR}"),
    (rf"^\d\d?(?::\d\d| ?[ap]m\b)|^{_HOUR}$", f"{_FIGURE}|{_HOUR}"),
    (r"^\W?[\d.,]+\W?$", f"{_FIGURE}|{_AMOUNT}"),
)
_THE_MODELS_OWN = {
    *("title", "reason", "path", "file", "filename", "label", "tag", "tags", "keyword", "keywords", "topic"),
    *("limit", "offset", "page", "timeout", "max", "precision", "expression", "code", "sql", "unit", "units"),
    "key",
}
_ONLY_THE_USER_KNOWS = {
    *("name", "username", "address", "street", "city", "location", "destination", "origin", "recipient"),
    *("email", "phone", "password", "date", "day", "time", "size"),
}


@dataclass(frozen=True, slots=True)
class Missing:
    key: str
    about: str

    @property
    def label(self) -> str:
        return " ".join(words_of(self.key)) or self.key

    def __str__(self) -> str:
        about = re.split(r"(?<!e\.g)(?<!i\.e)\.(?:\s|$)", self.about.strip())[0]
        says_more = stems(about) - stems(self.label) and len(about) <= 80
        return f"the {self.label} ({about[:1].lower()}{about[1:]})" if says_more else f"the {self.label}"


def question_for(missing: Iterable[Missing]) -> str:
    return f"{_OPENING} {' and '.join(dict.fromkeys(map(str, missing)))}."


def missing_in(call: ToolCall, ledger: Ledger, offer: Offer) -> list[Missing]:
    """No value is asked for twice in a row, so a user who is asked needlessly can always go on."""
    spec = offer.specs.get(call.name)
    said = "\n".join(prompt[:_LONGEST] for prompt in ledger.prompts[-3:])
    if not spec or ledger.has_unread or not re.search(_ENGLISH, said) or re.search(_FREE_HAND, said):
        return []
    asked = "".join(reply.text for reply in ledger.replies[-1:] if reply.text.startswith(_OPENING))
    found = []
    for key, schema in _required(spec):
        missing = Missing(key, str(schema.get("description", "")))
        is_settled = schema.keys() & {"enum", "const", "default"} or "default" in missing.about.lower()
        value = call.arguments.get(key)
        if f"any {missing.label}" in said.lower() or re.search(
            rf"{re.escape(str(missing))}(?:\.| and )", asked
        ):
            continue
        if is_settled or type(value) not in (str, int, float):
            continue
        if _is_made_up(call, missing, said, ledger, offer):
            found.append(missing)
    return found


def _is_made_up(call: ToolCall, wanted: Missing, said: str, ledger: Ledger, offer: Offer) -> bool:
    key = wanted.key
    raw, role, names = call.arguments[key], role_of(key), set(words_of(key))
    value = (f"{raw:.15g}" if isinstance(raw, float) else str(raw)).strip()[:_LONGEST]
    if role in ("content", "prose") or (role != "id" and names & _THE_MODELS_OWN):
        return False
    # An example in a tool's description is what a small model copies, so it is no source.
    sources = replace(offer, specs={})
    if value and (ledger.source_of(value, sources) or ledger.came_up_before(value)):
        return False
    if is_an_id(role, value):
        return not (user_gave(value, ledger) or may_choose(call.name, key, offer))

    others = " ".join(str(item) for name, item in leaves(call.arguments) if name != key)
    explained = stems(f"{others} {' '.join(words_of(call.name))} {offer.specs[call.name].description} {key}")
    left = [word for word in re.findall(r"[^\W_]+", said) if stems(word) - explained]
    for shape, meanings in _MEANINGS:
        if re.search(shape, value.lower()):
            # A lookup's range is the model's to choose, and "a rose" and "off" need no figure.
            if value in ("0", "1") or offer.seems_to_read(call.name):
                return False
            return not re.search(meanings, " ".join(left).lower())
    # Such as "her address", or the parameter's own description.
    blank = stems(f"{' '.join(names)} {re.split(_EXAMPLES, wanted.about)[0]}") | {"user", "new"}
    if len(stems(value)) > 1 and stems(value) <= blank:
        return True
    if stems(" ".join(names)) & stems(value) and len(value.split()) > 1:
        return names <= _ONLY_THE_USER_KNOWS | {"new"}
    if any((stems(value) - blank or stems(value)) & s.read_with(stems) for s in ledger.everything(sources)):
        return False
    initials = "".join(word[0] for word in value.lower().split())
    has_name = any(name in left for name in re.findall(NAME, said)) or (
        len(initials) > 1 and any(word.lower().startswith(initials) and len(word) < 5 for word in left)
    )
    return not left or (bool(names & _ONLY_THE_USER_KNOWS) and not has_name)


def ids_needed(spec: ToolSpec) -> list[str]:
    return [key for key, _ in _required(spec) if role_of(key) == "id"]


def suppliers(key: str, lookups: Iterable[ToolSpec]) -> list[str]:
    """The lookups that may give a value, best first. One that needs the value itself cannot."""
    wanted = stems(" ".join(words_of(key))) - {"id", "numb"}
    usable = [spec for spec in lookups if key not in dict(_required(spec))]
    by_name = [spec.name for spec in usable if wanted & stems(" ".join(words_of(spec.name)))]
    described = [spec.name for spec in usable if wanted & stems(spec.description)]
    return list(dict.fromkeys(by_name + described))


def _required(spec: ToolSpec) -> Iterator[tuple[str, Mapping[str, Any]]]:
    properties = spec.parameters.get("properties", {})
    for key in spec.parameters.get("required", ()):
        if isinstance(schema := properties.get(key), Mapping):
            yield key, schema


def stems(text: str) -> set[str]:
    words = re.findall(r"[^\W_]+", text.lower())
    return {word[:_STEM] if word.isalpha() else word for word in words if word not in FILLER}
