"""The phrases that the classifier looks for, and how they score the last sentences of a reply."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields

from surefoot.core.errors import require

# Points. With the default threshold of 3, a firm cue is enough and a weak one needs support.
_FIRM, _WEAK, _OPEN_END, _NOW, _SHORT = 5, 1, 3, 1, 1

_QUOTED = r'`[^`]*`|"[^"]*"|“[^“”]*”|„[^„“]*“|«[^«»]*»|「[^「」]*」|(?<!\w)[\'‘](?:[^\'‘’]|\b[\'’]\b)*+[\'’]'
_ABBREVIATION = r"\b(Mrs?|Ms|Dra?|Sra?|St|vs|e\.g|i\.e|approx|[A-Z])\.(?= )"
_SENTENCE_END = r"(?<=[.!…])\s+(?![a-z\s])|(?<=[?:])\s+|(?<=\.\.\.)\s+|(?<=[。！？：])"
_HEADING = r"#{1,6} |\*\*(?:Step )?\d+\w?[.:] .*\*\*$"
_BLOCK = r"[-*•+] |\d+[.)] |[|>]"
# "Pick one and I'll book it."
_BARGAIN = (
    r" \^ (?:just )?(?:pick|choose|select|type|enter|drop|attach|click|name|sign in) .* and i (?:ll|will) "
)
_ACKNOWLEDGEMENT = (
    r"(?:[ ^]*(?:sure(?: thing)?|ok(?:ay)?|all ?right|certainly|of course|absolutely|got it|understood|great|"
    r"no problem|thanks|thank you|claro|vale|certo|bien sûr|d accord|gerne?|(?:alles )?klar|"
    r"好 的|は い))+[ ^]*\$ "
)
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
        """A phrase of this kind that occurs in the words of a `Sentence`."""
        for needle in self._of(kind):
            if needle in words:
                return needle.strip(" ^$")
        return None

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


@dataclass(frozen=True, slots=True)
class Sentence:
    """`end` is the last mark of the sentence: "?", ":", "…" or anything else.

    A block is a line of code, of a quotation, of a list or of a table: content, not talk about work.
    """

    words: str = ""
    end: str = ""
    is_block: bool = False


def ending(text: str, length: int) -> list[Sentence]:
    """The sentences in the last `length` characters. Headings and remarks in brackets are passed over."""
    start = max(0, len(text) - length)
    in_code = (text.count("```", 0, start) + text.count("~~~", 0, start)) % 2 == 1
    sentences: list[Sentence] = []
    for line in unicodedata.normalize("NFC", text[start:]).splitlines():
        line = line.strip()
        fences = line.count("```") + line.count("~~~")
        if in_code or fences:
            in_code ^= fences % 2 == 1
            sentences.append(Sentence(is_block=True))
        elif re.match(_BLOCK, line) or re.fullmatch(_QUOTED, line.rstrip(".")):
            sentences.append(Sentence(is_block=True))
        elif not re.match(_HEADING, line):
            line = re.sub(_ABBREVIATION, r"\1", re.sub(_QUOTED, " _ ", line))
            sentences += [
                _sentence(part)
                for part in re.split(_SENTENCE_END, line.replace("*", ""))
                if any(map(str.isalnum, part)) and not (part.startswith("(") and part.endswith(")"))
            ]
    return sentences


def _sentence(text: str) -> Sentence:
    text = unicodedata.normalize("NFKC", text)  # Also turns "…" into "..." and "？" into "?".
    marks = "".join(c for c in text[-8:] if c.isalnum() or c in ".:?!")
    end = "…" if marks.endswith("...") else "?" if marks.rstrip("!").endswith("?") else marks[-1:]
    # In " ^ its words $ ", to look for a phrase is to look for a substring.
    return Sentence(f" ^ {_words(re.sub(_CLAUSE_END, ' ^ ', text))} $ ", end)


def score(sentences: Sequence[Sentence], languages: Sequence[Language], *, short: bool) -> tuple[int, str]:
    """A score from 0 to 10, and the reason for it. The last sentence that says anything decides."""
    if all(sentence.words.isascii() for sentence in sentences):
        languages = [language for language in languages if language.is_latin]
    for index in reversed(range(len(sentences))):
        sentence = sentences[index]
        if sentence.is_block:
            return 0, "ends with a list, code or a quotation"
        if sentence.end == "?":
            return 0, "asks a question"
        if phrase := _handover(sentence, languages):
            return 0, f"hands over to the user ({phrase})"
        if sentence.end == ":" and (phrase := _find("colon_means_answer", sentence, languages)):
            return 0, f"introduces an answer ({phrase})"

        is_open = sentence.end in (":", "…") and index == len(sentences) - 1
        points, phrase = max(_cue(sentence, language, is_open=is_open) for language in languages)
        if points:
            # "What is your order number? I'll look it up." waits for the user.
            if not is_open and waits(sentences[:index], languages):
                return 0, "waits for something asked of the user"
            return points + _OPEN_END * is_open + _SHORT * short, f"announces work ({phrase})"
        if not _is_aside(sentence, languages):
            return 0, "ends with a statement"
    return 0, "announces nothing"


def waits(sentences: Sequence[Sentence], languages: Sequence[Language]) -> bool:
    """Whether any sentence asks something of the user."""
    return any(sentence.end == "?" or _handover(sentence, languages) for sentence in sentences)


def delivers(sentence: Sentence, languages: Sequence[Language]) -> bool:
    """Whether a sentence says anything beyond announcing work."""
    if re.fullmatch(_ACKNOWLEDGEMENT, sentence.words) or _find("asides", sentence, languages):
        return False
    return not any(_cue(sentence, language, is_open=True)[0] for language in languages)


def _cue(sentence: Sentence, language: Language, *, is_open: bool) -> tuple[int, str]:
    """The points that a sentence earns in one language, and the phrase that earns them."""
    words, bare = sentence.words, language.without("fillers", sentence.words)
    points, phrase = _FIRM, language.announcement(words)
    if not phrase:
        points, phrase = _WEAK, language.find("hints", bare) or language.find("openers", bare)
    if not phrase and is_open and sentence.end == ":":
        phrase = language.find("colon_means_intent", words)
    if not phrase or language.find("conditions", words):
        return 0, ""
    if language.find("exceptions", words + bare):
        points, phrase = _FIRM, _later_clause(words, language)
    return (points + _NOW * bool(language.find("now", words)), phrase) if phrase else (0, "")


def _later_clause(words: str, language: Language) -> str | None:
    """An exception does not reach a later clause with its own opener: "I will not guess, so I'll check"."""
    rest = words
    while language.find("exceptions", rest + language.without("fillers", rest)):
        if (start := rest.find(" ^ ", 1)) < 0:
            return None
        rest = rest[start:]
    return language.announcement(rest) if language.find("openers", rest) else None


def _handover(sentence: Sentence, languages: Sequence[Language]) -> str | None:
    for language in languages:
        words = language.without("asides", sentence.words)  # "Give me a moment" asks for nothing.
        if phrase := language.find("handovers", words + language.without("fillers", words)):
            return phrase
    return "and I will" if re.match(_BARGAIN, sentence.words) else None


def _is_aside(sentence: Sentence, languages: Sequence[Language]) -> bool:
    return any(_find(kind, sentence, languages) for kind in ("asides", "conditions"))


def _find(kind: str, sentence: Sentence, languages: Sequence[Language]) -> str | None:
    return next(filter(None, (language.find(kind, sentence.words) for language in languages)), None)
