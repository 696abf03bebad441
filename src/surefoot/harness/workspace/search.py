"""Searches for plain text, falling back to the query's words, or for a regular expression."""

from __future__ import annotations

import math
import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from surefoot.control.extractor import keywords

MAX_QUERY_LENGTH = 500
MAX_HITS = 40
_MAX_NEAR_HITS = 12
_MAX_NAMES = 10
_MAX_WORDS = 8
_HIT_LENGTH = 240
_MATCH_SECONDS = 2.0
_MAX_REPEATS = 100_000


class Search:
    """Takes in files one at a time, and keeps a bounded number of their lines."""

    def __init__(self, query: str) -> None:
        self._phrase = _fold(query.strip())
        self._words = keywords(self._phrase)[:_MAX_WORDS]
        self.hits: list[str] = []
        self.names: list[str] = []
        self.places: dict[str, tuple[str, int]] = {}  # The file and line number of each line that is kept.
        # The first lines that have each set of words, and how many lines have it.
        self._near: dict[tuple[str, ...], list[str]] = {}
        self._counts: Counter[tuple[str, ...]] = Counter()

    @property
    def is_full(self) -> bool:
        """Whether there are more hits than will be shown."""
        return len(self.hits) > MAX_HITS

    def add_name(self, name: str) -> None:
        if len(self.names) < _MAX_NAMES and self._phrase in _fold(name):
            self.names.append(name)

    def add_lines(self, name: str, pieces: Iterable[tuple[int, str]]) -> None:
        overlap, last_hit, last_near = "", 0, 0
        for number, piece in pieces:
            text = overlap + piece
            # A match may span two pieces of a long line.
            overlap = "" if piece[-1] == "\n" else piece[-2 * MAX_QUERY_LENGTH :]
            folded = _fold(text)
            if self._phrase in folded and number != last_hit:
                self.hits.append(f"{name}:{number}: {_around(self._phrase, text, folded)}")
                self.places[self.hits[-1]], last_hit = (name, number), number
                if self.is_full:
                    return
            elif not self.hits and (found := tuple([word for word in self._words if word in folded])):
                self._counts[found] += 1
                lines = self._near.setdefault(found, [])
                if len(lines) < _MAX_NEAR_HITS and (number != last_near or not lines):
                    lines.append(f"{name}:{number}: {_around(max(found, key=len), text, folded)}")
                    self.places[lines[-1]], last_near = (name, number), number

    def nearest(self) -> list[str]:
        """The lines with the most of the query's words. Rare words count for more."""
        lines_with = {
            word: sum(n for found, n in self._counts.items() if word in found) for word in self._words
        }
        ranked = sorted(
            self._near, key=lambda found: -sum(1 / math.log(2 + lines_with[word]) for word in found)
        )
        return list(islice((line for found in ranked for line in self._near[found]), _MAX_NEAR_HITS))


class PatternSearch(Search):
    """Matches a regular expression against each line. The standard `re` could not be stopped."""

    def __init__(self, query: str) -> None:
        import regex

        super().__init__(query)
        if _repeats(query) > _MAX_REPEATS:
            raise ValueError("The counts in {} are too large. Use smaller ones, or + and *.")
        try:
            self._pattern = regex.compile(query, regex.IGNORECASE)
        except (regex.error, RecursionError) as error:
            raise ValueError(
                f"query is not a valid regular expression: {error}. Mend it, or search without regex."
            ) from None

    def add_name(self, name: str) -> None:
        if len(self.names) < _MAX_NAMES and self._find(name, 0, name) is not None:
            self.names.append(name)

    def add_lines(self, name: str, pieces: Iterable[tuple[int, str]]) -> None:
        overlap, last_hit = "", 0
        for number, piece in pieces:
            if number != last_hit:
                text = overlap + piece.removesuffix("\n")
                # Starting at 1 keeps ^ from matching in the middle of a long line.
                position = self._find(text, 1 if overlap else 0, f"{name}:{number}")
                if position is not None:
                    self.hits.append(f"{name}:{number}: {_excerpt(text, position)}")
                    self.places[self.hits[-1]], last_hit = (name, number), number
                    if self.is_full:
                        return
            overlap = "" if piece[-1] == "\n" else piece[-2 * MAX_QUERY_LENGTH :]

    def _find(self, text: str, start: int, place: str) -> int | None:
        try:
            match = self._pattern.search(text, start, concurrent=True, timeout=_MATCH_SECONDS)
        except (TimeoutError, MemoryError):
            raise ValueError(
                f"The regular expression takes too long at {place}. Simplify it: avoid a repeat in a repeat."
            ) from None
        return match.start() if match else None


def _repeats(pattern: str) -> int:
    """A bound on how far counts such as {1000} unroll. That happens on compiling, which has no timeout."""
    of_groups, of_others = 1, 1
    for before, digits in re.findall(r"(?=(.)\{(\d+))", "".join(pattern.split())):
        # After a comment, which (?x) allows, there is no telling what a count belongs to.
        if before in ")}" or ("#" in pattern and "(?" in pattern):
            of_groups *= max(1, int(digits))
        else:
            of_others = max(of_others, int(digits))
    return of_groups * of_others


def _fold(text: str) -> str:
    """Evens out case, composed accents and no-break spaces."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def _around(needle: str, text: str, folded: str) -> str:
    """The line, or the part of a long one that holds the needle."""
    if len(text) <= _HIT_LENGTH:
        return text.strip()
    position = start = folded.find(needle)
    if len(folded) != len(text):  # Folding moved the characters, as it does with "ß".
        start = bisect_left(range(len(text)), position, key=lambda end: len(_fold(text[:end])))
    return _excerpt(text, start)


def _excerpt(text: str, position: int) -> str:
    if len(text) <= _HIT_LENGTH:
        return text.strip()
    start = max(0, position - _HIT_LENGTH // 3)
    end = start + _HIT_LENGTH
    before = "…" if start > 0 else ""
    after = "…" if end < len(text.rstrip()) else ""
    return before + text[start:end].strip() + after
