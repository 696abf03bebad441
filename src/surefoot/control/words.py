"""Finds the part of a text that bears on a query."""

from __future__ import annotations

import re
from collections.abc import Sequence

_FILLER = (
    "a about an and any are as at be by can could did do does for from has have how i in is it its me my "
    "of on or our please that the their there this to was we were what when where which who why will with "
    "would you your"
)
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_MAX_KEYWORDS = 24


def keywords(query: str) -> list[str]:
    """The query's telling words, in lower case and cut to a stem, to be looked for as substrings."""
    filler = _FILLER.split()
    words: list[str] = []
    text = query[:2000].lower()
    for unspaced, word in re.findall(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]{{2,}})", text):
        if unspaced:  # Chinese and Japanese mark no word ends, so take each pair of characters.
            words += [unspaced[i : i + 2] for i in range(max(1, len(unspaced) - 1))]
        elif word not in filler:
            words.append(re.sub(r"(?<=\w{4})(?:ing|ed|ies|es|s)$", "", word))
    return list(dict.fromkeys(words))[:_MAX_KEYWORDS]


def excerpt(text: str, words: Sequence[str], limit: int) -> str:
    """At most `limit` characters of the text, from where it has the most of the words."""
    text = text.strip()
    if len(text) <= limit:
        return text
    # Windows overlap by half, so that words near each other share one.
    width = max(limit * 3 // 4, 40)
    start, most = 0, 0
    for offset in range(0, len(text) if words else 0, width // 2):
        window = text[offset : offset + width].lower()
        found = [word for word in words if word in window]
        if len(found) > most:
            start, most = offset + min(map(window.find, found)), len(found)
    # Go back to the start of the line, if that is near.
    earliest = max(0, start - limit // 5)
    start = max(earliest, text.rfind("\n", earliest, start) + 1)
    piece = "…" + text[start : start + limit] if start else text[: limit + 1]
    return piece if len(piece) <= limit else piece[: limit - 1].rstrip() + "…"
