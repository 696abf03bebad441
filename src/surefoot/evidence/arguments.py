"""A call that changes things does not run with a placeholder, or with an id that came from nowhere."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from surefoot.core.messages import ToolCall
from surefoot.evidence import cues
from surefoot.evidence.ledger import Ledger, Offer, leaves, mentions, squashed, words_of

_NAME = r"[A-Za-z][A-Za-z'_ -]{1,40}"
_PLACEHOLDER = (
    rf"(?i)<{_NAME}>|\[{_NAME}\]|\$?\{{\{{? ?{_NAME}\}}?\}}|(?:your|insert|enter)[_-][\w@.-]+|[\w-]+[_-]here|"
    r"your (?:\w+ )?(?:name|id|number|e-?mail|address)|placeholder\w*|YYYY-MM-DD|[\w+-]{0,6}x{3,}[x\W]*"
)
_PLACEHOLDER_IN_TEXT = (
    r"(?i)[<\[](?:(?:your|insert|customer|recipient|user)[ _][a-z_ ]{2,30}|\w+_id)[>\]](?!\()"
)
# With one of these words, a text in the form of a placeholder surely is one, unlike <div> or insert_row.
_SLOT_WORDS = {
    *(
        "your",
        "name",
        "id",
        "number",
        "email",
        "mail",
        "address",
        "phone",
        "date",
        "time",
        "user",
        "customer",
    ),
    *("recipient", "amount", "value", "key", "token", "password", "placeholder", "yyyy"),
}
_WHOSE = {"the", "my", "their", "user", "users", "customer", "customers", "s"}
_NO_VALUE = {"unknown", "tbd", "string", "na", "undefined", "example"}
_ID_WORDS = {
    *("id", "ids", "uuid", "sku", "iban", "ref"),
    *("reference", "phone", "email", "account", "number", "code"),
}
_NOT_A_RECORD = {
    *("line", "page", "port", "version", "country", "currency", "language", "locale", "zip", "postal"),
    *("status", "exit", "color", "new", "idempotency", "model", "timezone", "region", "of", "type", "name"),
    "title",
}
_PROSE = {"body", "message", "text", "subject", "command", "comment", "note", "summary", "description", "url"}
_CONTENT = {
    *("content", "old", "new", "pattern", "query", "format"),
    *("template", "html", "source", "regex", "task", "selector"),
}
_RUNS_CODE = {"run", "exec", "execute", "eval", "evaluate", "python", "interpreter"}
# Under a key that says it is an id. A plain word, such as "primary", names no record.
_LOOSE_ID_SHAPE = r"[\w#.:@+/-]*[\d_@][\w#.:@+/-]*|[A-Z]{5,}|[\d ()+-]+|[A-Z\d ]{10,}"
# Under any other key, where H264 or SHA256 is more likely a setting.
_SETTING = rf"[A-Z]\d{{3}}$|{cues.STANDARD}"
_ID_SHAPE = r"#?[A-Z]{1,5}-?\d{3,}[A-Z\d-]*|[A-Z]{1,5}-\d\d|[\w.+-]+@[\w-]+\.[\w.]+|\+\d[\d ()-]{7,}"
_CREATING = {"create", "add", "new", "register", "make", "insert", "open", "define", "start", "save"}


@dataclass(frozen=True, slots=True)
class Invented:
    """A model may insist on a value, as it may know better. It cannot insist on a sure placeholder."""

    key: str
    value: str
    is_placeholder: bool = False

    @property
    def is_slight(self) -> bool:
        """Whether it is as short as `17` or `row-2`.

        The first release's approval example sends such ids with no source, and must keep working.
        """
        return not self.is_placeholder and bool(re.fullmatch(r"(?:[a-z]+[_-])?\d\d?", self.value))

    def __str__(self) -> str:
        fault = "is a placeholder" if self.is_placeholder else "has no source in this conversation"
        return f"{self.key}={self.value!r} {fault}"


def insists(unfounded: Sequence[Invented], refused: Sequence[ToolCall]) -> bool:
    """Whether the model has been told of each of these values, and sends it all the same."""
    return all(
        not item.is_placeholder and any(mentions(call.raw_arguments, item.value) for call in refused)
        for item in unfounded
    )


def feedback_on(unfounded: list[Invented]) -> str:
    faults = "; ".join(map(str, unfounded[:5]))
    return f"The call did not run: {faults}. Look the real value up with a tool, or ask the user for it."


def check_arguments(call: ToolCall, ledger: Ledger, offer: Offer) -> list[Invented]:
    found = []
    for key, value in leaves(call.arguments) if call.name not in offer.read_only else ():
        if type(value) in (str, int) and (text := str(value).strip()):
            found.append(_check(call.name, key, text, ledger, offer))
    return list(dict.fromkeys(filter(None, found)))


def _check(tool: str, key: str, value: str, ledger: Ledger, offer: Offer) -> Invented | None:
    role = role_of(key)
    if role == "content" or (key == "code" and _RUNS_CODE & set(words_of(tool))):
        return None
    if role == "prose":
        blank = re.search(_PLACEHOLDER_IN_TEXT, value)
        return Invented(key, blank[0]) if blank and not _is_given(blank[0], ledger, offer, tool) else None
    if len(value) <= 60 and _is_placeholder(key, value, is_id=role == "id", reads=offer.seems_to_read(tool)):
        return None if _is_given(value, ledger, offer, tool) else Invented(key, value, is_placeholder=True)
    if (
        not is_an_id(role, value)
        or ledger.has_unread
        or offer.seems_to_read(tool)
        or may_choose(tool, key, offer)
    ):
        return None
    has_source = ledger.source_of(value, offer) or ledger.came_up_before(value) or user_gave(value, ledger)
    return None if has_source else Invented(key, value)


def is_an_id(role: str, value: str) -> bool:
    if role == "plain" or len(value) > 80:
        return False
    if role == "id":
        return bool(re.fullmatch(_LOOSE_ID_SHAPE, value))
    return bool(re.fullmatch(_ID_SHAPE, value)) and not re.match(_SETTING, value)


@lru_cache(maxsize=1024)
def role_of(key: str) -> str:
    """What a parameter's name says of its values."""
    words = words_of(key) or [""]
    if words[:1] == ["request"] and len(words) == 2:  # A key against repeats, which the caller makes up.
        return "plain"
    if words[-1] in _ID_WORDS and words != ["number"] and not _NOT_A_RECORD & set(words):
        return "id"
    if _CONTENT & set(words) and not _ID_WORDS & set(words):
        return "content"
    if words[-1] in _PROSE:
        return "prose"
    return "plain" if _NOT_A_RECORD & set(words) else "any"


def _is_placeholder(key: str, value: str, *, is_id: bool, reads: bool) -> bool:
    if is_id and not reads and squashed(value) in (*_NO_VALUE, squashed(key)):
        return True
    words = set(words_of(value))
    if is_id and not reads and words - _WHOSE and words - _WHOSE <= set(words_of(key)) and words & _WHOSE:
        return True  # Such as "the user's order number".
    if not re.fullmatch(_PLACEHOLDER, value):
        return False
    if re.match(r"(?i)(?:insert|enter)[_-]", value) and not is_id:  # Also how functions and files are named.
        return "here" in words or "your" in words
    is_spelled_out = value[0] in "<[{" and bool(re.search(r"[a-z][ _][a-z]", value, re.IGNORECASE))
    is_masked = value.lower().count("x") > 3
    return is_id or is_spelled_out or is_masked or bool(words & {*_SLOT_WORDS, *words_of(key)})


def _is_given(value: str, ledger: Ledger, offer: Offer, tool: str) -> bool:
    """Whether the user, a result or the schema's choices have these very characters, as in a template."""
    schema = offer.specs[tool].parameters if tool in offer.specs else {}
    if any(key in ("enum", "const", "default") and choice == value for key, choice in leaves(dict(schema))):
        return True
    return any(
        source.kind != "instructions" and value in source.text and source.gives(value)
        for source in ledger.sources
    )


def user_gave(value: str, ledger: Ledger) -> bool:
    """Whether the user gave its digits: 1042 may be ORD-1042, and a phone may gain its country's code."""
    if value.startswith("+"):
        digits = squashed(value)[-9:]
    elif short := re.fullmatch(r"#?[A-Za-z]{1,3}[-_]?0*(\d{2,})", value):
        digits = short[1]
    else:
        return False
    said = (re.sub(r"(?<=\d)[ ().-]+(?=\d)", "", prompt) for prompt in ledger.prompts)
    return any(digits in text and re.search(rf"{digits}(?!\d)", text) for text in said)


def may_choose(tool: str, key: str, offer: Offer) -> bool:
    """Whether the model may choose this id, as for `create_user(user_id)`."""
    name, words = words_of(tool) or [""], words_of(key)
    if name[0] in _CREATING and words in (["id"], ["code"], [name[-1], "id"], [name[-1], "code"]):
        return True
    schema = offer.specs[tool].parameters.get("properties", {}).get(key) if tool in offer.specs else None
    described = schema.get("description", "") if isinstance(schema, dict) else ""
    return bool(re.search(r"(?i)\b(?:choose|chosen|new|generate\w*|make up|your choice)\b", str(described)))
