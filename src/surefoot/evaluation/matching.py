"""Compares text as a person would: case, accents, punctuation and the form of a number do not matter."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

# Scripts without spaces count character by character.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(
    rf"(?:(?<![\w)-])-)?(?:\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+)(?:\.\d+)?|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+"
)


def tokens(text: str) -> list[str]:
    """Words and numbers. "1,250.50" and "1250.5" give the same token."""
    letters = unicodedata.normalize("NFKD", text.casefold().replace("−", "-"))
    plain = "".join(char for char in letters if not unicodedata.combining(char))
    return [_number(token) if token[-1].isdigit() else token for token in _TOKEN.findall(plain)]


def _number(token: str) -> str:
    whole, _, fraction = token.replace(",", "").partition(".")
    return f"{whole.lstrip('0') or '0'}.{fraction}".rstrip("0").rstrip(".")


def places(text: str, spellings: Sequence[str]) -> list[int]:
    """Where the text has one of the spellings, as whole words. "A-17" is in "a17", and not in "A-170"."""
    words = tokens(text)
    return sorted(
        place for spelling in spellings for place in _runs(words, reduce(_join, tokens(spelling), ""))
    )


def _join(run: str, word: str) -> str:
    """Numbers stay apart, or "5, 6, 7" would hold 567."""
    return f"{run} {word}" if run[-1:].isdigit() and word[-1].isdigit() else run + word


def _runs(words: Sequence[str], wanted: str) -> Iterator[int]:
    for start in range(len(words)):
        run, end = "", start
        while end < len(words) and wanted.startswith(longer := _join(run, words[end])):
            run, end = longer, end + 1
        if run == wanted:
            yield start


def fits(arguments: Mapping[str, Any], wanted: Mapping[str, Sequence[str]]) -> bool:
    return all(name in arguments and places(str(arguments[name]), wanted[name]) for name in wanted)
