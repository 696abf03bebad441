"""Scores the ending of a reply. The last sentence that says anything decides."""

from __future__ import annotations

from collections.abc import Sequence

from surefoot.control.intent.cues import Language
from surefoot.control.intent.sentences import Sentence

# Points. With the default threshold of 3, a firm cue is enough and a weak one needs support.
_FIRM, _WEAK, _OPEN_END, _NOW, _SHORT = 5, 1, 3, 1, 1


def score(sentences: Sequence[Sentence], languages: Sequence[Language], *, short: bool) -> tuple[int, str]:
    """A score from 0 to 10, and the reason for it."""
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
            if not is_open and any(s.end == "?" or _handover(s, languages) for s in sentences[:index]):
                return 0, "waits for something asked of the user"
            return points + _OPEN_END * is_open + _SHORT * short, f"announces work ({phrase})"
        if not _is_aside(sentence, languages):
            return 0, "ends with a statement"
    return 0, "announces nothing"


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
        # "Give me a moment" asks for nothing.
        if language.find("handovers", sentence.words) and (
            phrase := language.find("handovers", language.without("asides", sentence.words))
        ):
            return phrase
    return None


def _is_aside(sentence: Sentence, languages: Sequence[Language]) -> bool:
    return any(_find(kind, sentence, languages) for kind in ("asides", "conditions"))


def _find(kind: str, sentence: Sentence, languages: Sequence[Language]) -> str | None:
    return next(filter(None, (language.find(kind, sentence.words) for language in languages)), None)
