"""The phrases that the classifier looks for, and how they are matched."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields

from surefoot.core.errors import require

_CLAUSE_END = r"[,;(，、；（—–]|\s-+\s"


@dataclass(frozen=True, slots=True)
class IntentCues:
    """Phrases of one language. Each field is a list of phrases, or one string with commas between them.

    A phrase matches whole words, whatever their case and punctuation. A leading `^` ties it to the start
    of a clause, a final `$` to the end of the sentence, and a final `*` lets its last word go on.
    """

    language: str
    _: KW_ONLY
    announcements: Sequence[str] = ()
    """Announce work on their own: "one moment"."""
    openers: Sequence[str] = ()
    """Announce work when an action follows: "I'll"."""
    actions: Sequence[str] = ()
    """Verbs of work: "check"."""
    fillers: Sequence[str] = ()
    """May stand between an opener and its action: "quickly"."""
    hints: Sequence[str] = ()
    """Announce work only with a word for "now" or an open end: "^checking"."""
    now: Sequence[str] = ()
    """Say that the work starts at once."""
    colon_means_intent: Sequence[str] = ()
    """Ambiguous, but an announcement if the sentence ends in a colon: "^next"."""
    colon_means_answer: Sequence[str] = ()
    """Ambiguous, but the start of an answer if the sentence ends in a colon: "here is"."""
    exceptions: Sequence[str] = ()
    """Look like announcements and are not: "let me explain"."""
    conditions: Sequence[str] = ()
    """Put the work off: "once you", "tomorrow"."""
    asides: Sequence[str] = ()
    """May follow an announcement without delivering anything: "^this will"."""
    handovers: Sequence[str] = ()
    """Give the turn to the user: "let me know"."""
    free_word_order: bool = False
    """Whether an action may stand anywhere after its opener, as in German."""

    def __post_init__(self) -> None:
        for kind in KINDS:
            given = getattr(self, kind)
            phrases = tuple(given.split(",") if isinstance(given, str) else given)
            require(
                all(isinstance(phrase, str) and phrase.strip(" ^$*") for phrase in phrases),
                f"Each phrase in {kind} must be a string with a word in it. Remove the empty one.",
            )
            object.__setattr__(self, kind, phrases)


KINDS = tuple(field.name for field in fields(IntentCues) if field.default == ())


def spaced(sentence: str) -> str:
    """A sentence as " ^ its words $ ", in which to look for a phrase is to look for a substring."""
    return f" ^ {_words(re.sub(_CLAUSE_END, ' ^ ', sentence))} $ "


def _words(text: str) -> str:
    if not text.isascii():  # Chinese and Japanese have no spaces, so each of their characters is a word.
        text = "".join(f" {c} " if "\u3040" <= c <= "\u9fff" else c for c in text)
    return " ".join(re.findall(r"\w+|\^", text.lower()))


def _needle(phrase: str) -> str:
    phrase = phrase.strip()
    return f" {_words(phrase)}" + {"*": "", "$": " $ "}.get(phrase[-1], " ")


class Language:
    """All the cues of one language. Each kind is prepared when it is first needed."""

    def __init__(self, cues: Iterable[IntentCues]) -> None:
        self._cues = tuple(cues)
        self.is_latin = any(
            min(phrase.strip(" ^$*").replace(" ", "")) < "\u0250"
            for each in self._cues
            for kind in KINDS
            for phrase in getattr(each, kind)
        )
        self._needles: dict[str, tuple[str, ...]] = {}

    def find(self, kind: str, words: str) -> str | None:
        """A phrase of this kind that occurs in the `spaced` words."""
        return next((needle.strip(" ^$") for needle in self._of(kind) if needle in words), None)

    def without(self, kind: str, words: str) -> str:
        """The words, less every phrase of this kind."""
        for needle in self._of(kind):
            if needle in words:
                words = words.replace(needle, " ")
        return words

    def announcement(self, words: str) -> str | None:
        """The phrase by which these words firmly announce work."""
        bare = self.without("fillers", words)
        if found := self.find("announcements", words) or self.find("announcements", bare):
            return found
        anywhere = any(cues.free_word_order for cues in self._cues)
        for opener in self._of("openers"):
            for rest in bare.split(opener)[1:]:
                rest = f" {rest}"
                for action in self._of("actions"):
                    if action in rest if anywhere else rest.startswith(action):
                        return f"{opener.strip(' ^')} {action.strip()}"
        return None

    def _of(self, kind: str) -> tuple[str, ...]:
        if kind not in self._needles:
            self._needles[kind] = tuple(_needle(p) for cues in self._cues for p in getattr(cues, kind))
        return self._needles[kind]
