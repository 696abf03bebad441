"""Cuts the ending of a reply into sentences, leaving out what is only quoted."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass

from surefoot.control.intent.cues import spaced

_QUOTED = r'`[^`]*`|"[^"]*"|“[^“”]*”|„[^„“]*“|«[^«»]*»|「[^「」]*」|(?<!\w)[\'‘](?:[^\'‘’]|\b[\'’]\b)*+[\'’]'
_ABBREVIATION = r"\b(Mrs?|Ms|Dra?|Sra?|St|vs|e\.g|i\.e|approx|[A-Z])\.(?= )"
_SENTENCE_END = r"(?<=[.!…])\s+(?![a-z\s])|(?<=[?:])\s+|(?<=\.\.\.)\s+|(?<=[。！？：])"
_HEADING = r"#{1,6} |\*\*(?:Step )?\d+\w?[.:] .*\*\*$"
_BLOCK = r"[-*•+] |\d+[.)] |[|>]"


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
