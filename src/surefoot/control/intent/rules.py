"""Cuts the ending of a reply into sentences and scores them. The last one that says anything decides."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from surefoot.control.intent.cues import Language, spaced

# Points. With the default threshold of 3, a firm cue is enough and a weak one needs support.
_FIRM, _WEAK, _OPEN_END, _NOW, _SHORT = 5, 1, 3, 1, 1

_QUOTED = r'`[^`]*`|"[^"]*"|“[^“”]*”|„[^„“]*“|«[^«»]*»|「[^「」]*」|(?<!\w)[\'‘](?:[^\'‘’]|\b[\'’]\b)*+[\'’]'
_ABBREVIATION = r"\b(Mrs?|Ms|Dra?|Sra?|St|vs|e\.g|i\.e|approx|[A-Z])\.(?= )"
_SENTENCE_END = r"(?<=[.!…])\s+(?![a-z\s])|(?<=[?:])\s+|(?<=\.\.\.)\s+|(?<=[。！？：])"
_HEADING = r"#{1,6} |\*\*(?:Step )?\d+\w?[.:] .*\*\*$"
_BLOCK = r"[-*•+] |\d+[.)] |[|>]"
_ACKNOWLEDGEMENT = (
    r"(?:[ ^]*(?:sure(?: thing)?|ok(?:ay)?|all ?right|certainly|of course|absolutely|got it|understood|great|"
    r"no problem|thanks|thank you|claro|vale|certo|bien sûr|d accord|gerne?|(?:alles )?klar|"
    r"好 的|は い))+[ ^]*\$ "
)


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
    return Sentence(spaced(text), end)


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
    return None


def _is_aside(sentence: Sentence, languages: Sequence[Language]) -> bool:
    return any(_find(kind, sentence, languages) for kind in ("asides", "conditions"))


def _find(kind: str, sentence: Sentence, languages: Sequence[Language]) -> str | None:
    return next(filter(None, (language.find(kind, sentence.words) for language in languages)), None)
